//! The settings of the machine below a node. Only the bare-metal image acts on them.

use core::ops::RangeInclusive;

use super::Settings;
use super::keys::{Key, choose, switch};

const CONSOLES: [&str; 4] = ["com1", "com2", "spcr", "screen"];
const BAUD_RATES: [u32; 5] = [9600, 19_200, 38_400, 57_600, 115_200];
const WATCHDOG_SECONDS: RangeInclusive<u32> = 5..=600;

/// What `console`, `baud`, `watchdog` and `on-fault` say.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MachineSettings {
    /// One for each of [`CONSOLES`].
    consoles: [bool; CONSOLES.len()],
    /// The rate of every serial port, if one is given.
    pub baud: Option<u32>,
    /// How long the machine may hang, or zero for no watchdog.
    pub watchdog_seconds: u32,
    /// Whether a reset follows the report of a bug, an exception or a hang.
    pub reboots_on_fault: bool,
}

impl Default for MachineSettings {
    fn default() -> Self {
        Self { consoles: [true; _], baud: None, watchdog_seconds: 30, reboots_on_fault: true }
    }
}

impl MachineSettings {
    /// Whether `console` includes the one with this name, in any case.
    pub fn uses_console(&self, name: &str) -> bool {
        console_called(name).is_some_and(|index| self.consoles[index])
    }
}

fn console_called(name: &str) -> Option<usize> {
    CONSOLES.iter().position(|known| known.eq_ignore_ascii_case(name))
}

pub(super) const MACHINE_KEYS: [Key<Settings>; 4] = [
    Key {
        name: "console",
        expected: "all, or any of com1, com2, spcr and screen, parted by commas",
        set: |settings, value| {
            let is_all = value.eq_ignore_ascii_case("all");
            settings.machine.consoles = [is_all; _];
            for name in value.split(',').filter(|_| !is_all) {
                settings.machine.consoles[console_called(name.trim())?] = true;
            }
            Some(())
        },
    },
    Key {
        name: "baud",
        expected: "9600, 19200, 38400, 57600 or 115200",
        set: |settings, value| {
            let baud = value.parse().ok().filter(|it| BAUD_RATES.contains(it));
            baud.map(|it| settings.machine.baud = Some(it))
        },
    },
    Key {
        name: "watchdog",
        expected: "off, or a time from 5s to 600s",
        set: |settings, value| {
            let seconds = match switch(value) {
                Some(false) => Some(0),
                _ => value
                    .strip_suffix(['s', 'S'])?
                    .parse()
                    .ok()
                    .filter(|it| WATCHDOG_SECONDS.contains(it)),
            };
            seconds.map(|it| settings.machine.watchdog_seconds = it)
        },
    },
    Key {
        name: "on-fault",
        expected: "reboot or halt",
        set: |settings, value| {
            choose(value, &[("reboot", true), ("halt", false)])
                .map(|it| settings.machine.reboots_on_fault = it)
        },
    },
];
