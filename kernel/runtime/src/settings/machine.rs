//! The settings of the machine below a node. Only the bare-metal image acts on them, but for `card`.

use core::ops::RangeInclusive;

use bareib_platform::PciAddress;

use super::NodeSettings;
use super::keys::{Key, choose, parse_switch};

const CONSOLES: [&str; 4] = ["com1", "com2", "spcr", "screen"];
const BAUD_RATES: [u32; 5] = [9600, 19_200, 38_400, 57_600, 115_200];
const WATCHDOG_SECONDS: RangeInclusive<u32> = 5..=600;

/// What `card`, `console`, `baud`, `watchdog`, `on-fault`, `p-state` and `numa` say.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MachineSettings {
    /// The card to use, if that is not left to the driver.
    pub card: Option<PciAddress>,
    /// One for each of [`CONSOLES`].
    consoles: [bool; CONSOLES.len()],
    /// The rate of every serial port, if one is given.
    pub baud: Option<u32>,
    /// How long the machine may hang, or zero for no watchdog.
    pub watchdog_seconds: u32,
    /// Whether a reset follows the report of a bug, an exception or a hang.
    pub reboots_on_fault: bool,
    /// Whether the CPU is asked for its highest P-state.
    pub wants_highest_p_state: bool,
    /// Whether memory on the card's NUMA node is used first.
    pub wants_near_memory: bool,
}

impl Default for MachineSettings {
    fn default() -> Self {
        Self {
            card: None,
            consoles: [true; _],
            baud: None,
            watchdog_seconds: 30,
            reboots_on_fault: true,
            wants_highest_p_state: true,
            wants_near_memory: true,
        }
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

/// Reads `[SEGMENT:]BUS:DEVICE.FUNCTION`, all in hexadecimal.
fn pci_address(text: &str) -> Option<PciAddress> {
    let number = |digits: &str, limit: u16| {
        let is_plain = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        u16::from_str_radix(digits, 16).ok().filter(|&it| is_plain && it <= limit)
    };
    let (rest, function) = text.split_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (segment, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let (bus, device, function) = (number(bus, 0xff)?, number(device, 0x1f)?, number(function, 7)?);
    Some(PciAddress::new(number(segment, u16::MAX)?, bus as u8, device as u8, function as u8))
}

pub(super) const MACHINE_KEYS: [Key<NodeSettings>; 7] = [
    Key {
        name: "p-state",
        expected: "highest or firmware",
        set: |settings, value| {
            choose(value, &[("highest", true), ("firmware", false)])
                .map(|it| settings.machine.wants_highest_p_state = it)
        },
    },
    Key::switch("numa", |settings, value| {
        parse_switch(value).map(|it| settings.machine.wants_near_memory = it)
    }),
    Key {
        name: "card",
        expected: "auto, or a PCI address such as 03:00.0 or 0000:03:00.0",
        set: |settings, value| {
            let is_auto = value.eq_ignore_ascii_case("auto");
            settings.machine.card = if is_auto { None } else { Some(pci_address(value)?) };
            Some(())
        },
    },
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
            let seconds = match parse_switch(value) {
                Some(false) => Some(0),
                _ => value
                    .strip_suffix(['s', 'S'])?
                    .trim_end()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_the_log_and_lspci_print_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let segment = if random.bool() { 0 } else { random.u16(..) };
            let address = PciAddress::new(segment, random.u8(..), random.u8(..32), random.u8(..8));
            let text = address.to_string();
            assert_eq!(pci_address(&text), Some(address));
            assert_eq!(pci_address(&text.to_uppercase()[5..]) == Some(address), segment == 0);
        }
    }

    #[test]
    fn a_part_that_is_missing_or_too_large_is_refused() {
        for text in ["1", "03:00", "00.0", "100:00.0", "03:20.0", "03:00.8", "+3:00.0", "0:0:3:0.0"]
        {
            assert_eq!(pci_address(text), None, "{text}");
        }
    }
}
