//! ACPI's fixed power button (ACPI 6.5, 4.8.2.2.1).
//!
//! The chipset latches a press, so the button is polled and ACPI's interrupt (SCI) stays masked.
//! That interrupt is level-triggered, and shared with events that only bytecode could clear.

use core::time::Duration;

use bareib_platform::Instant;
use spin::Once;

use crate::firmware::Firmware;
use crate::power::{SoftOff, enter_acpi_mode, open};
use crate::register::OpenRegister;

/// In the status register, where a one clears it, and in the enable register.
const PRESSED: u32 = 1 << 8;
const POLL_PERIOD: Duration = Duration::from_secs(1);

/// For an image that has halted: the firmware no longer answers a button that was taken from it.
static TAKEN: Once<(PowerButton, SoftOff)> = Once::new();

#[derive(Clone, Debug)]
pub(crate) struct PowerButton {
    /// PM1a's and PM1b's. The bit may be in either.
    statuses: [Option<OpenRegister>; 2],
    pub(crate) poll_at: Instant,
}

impl PowerButton {
    /// Takes the button from the firmware, or says why it cannot be had.
    pub(crate) fn take(firmware: &Firmware) -> Result<Self, &'static str> {
        let fadt = firmware.fadt();
        if !fadt.has_fixed_power_button() {
            return Err("ACPI describes no fixed one");
        }
        if !enter_acpi_mode(fadt) {
            return Err("it does not enter ACPI mode");
        }
        let mut button = Self { statuses: fadt.pm1_status().map(open), poll_at: Instant::ZERO };
        // The press that switched the machine on may still be latched.
        button.take_press(Instant::ZERO);
        fadt.pm1_enable().into_iter().filter_map(open).for_each(|enable| enable.write(PRESSED));
        if let Ok(soft_off) = SoftOff::find(firmware) {
            TAKEN.call_once(|| (button.clone(), soft_off));
        }
        Ok(button)
    }

    /// Whether the button has been pressed since the last call.
    pub(crate) fn take_press(&mut self, now: Instant) -> bool {
        self.poll_at = now + POLL_PERIOD;
        // A register that is listed but absent reads as all ones.
        let shows_press = |value: u32| value & PRESSED != 0 && value != u32::from(u16::MAX);
        let pressed = self.statuses.iter().flatten().filter(|status| shows_press(status.read()));
        pressed.map(|status| status.write(PRESSED)).count() > 0
    }
}

/// Switches the machine off at once if the button has been pressed. Returns whether the button is
/// ours to watch.
pub(crate) fn obey_while_halted() -> bool {
    let Some((button, soft_off)) = TAKEN.get() else { return false };
    if button.clone().take_press(Instant::ZERO) {
        soft_off.request();
    }
    true
}
