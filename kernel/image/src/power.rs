//! Resetting the machine, and switching it off. Interrupts must be off for both.

use core::arch::asm;

use spin::Once;
use x86_64::VirtAddr;
use x86_64::instructions::tables::lidt;
use x86_64::structures::DescriptorTablePointer;

use crate::clock::{pause, wait_for};
use crate::firmware::{Fadt, Firmware};
use crate::register::{OpenRegister, Register};

/// How long each way to reset is given before the next is tried.
const RESET_MILLIS: u32 = 500;
const HANDOVER_MILLIS: u32 = 3000;
const POWER_OFF_MILLIS: u32 = 10_000;

// SAFETY: this is the chipset's reset control on a PC that has one, and is used only to reset.
const RESET_CONTROL: OpenRegister = unsafe { OpenRegister::port(0xcf9) };
const HARD_RESET: u32 = 0b010;
/// The reset happens as this bit rises.
const START_RESET: u32 = 0b100;
// SAFETY: likewise, for the keyboard controller's command port.
const KEYBOARD_COMMAND: OpenRegister = unsafe { OpenRegister::port(0x64) };
const PULSE_RESET_LINE: u32 = 0xfe;

/// PM1's status bits, each cleared by a one. A pending event could switch the machine on again.
const ALL_EVENTS: u32 = 0xc731;
const ACPI_MODE: u32 = 1 << 0;
const SLEEP_TYPE_SHIFT: u32 = 10;
const SLEEP_ENABLE: u32 = 1 << 13;
/// The sleep control register has the same two fields, this much lower.
const REDUCED_SHIFT: u32 = 8;

static ACPI_RESET: Once<(OpenRegister, u8)> = Once::new();

/// Finds the firmware's way to reset now, because a failing image cannot map anything.
pub(crate) fn prepare(firmware: &Firmware) {
    if let Some((register, value)) = firmware.fadt().reset()
        && let Some(register) = open(Some(register))
    {
        ACPI_RESET.call_once(|| (register, value));
    }
}

pub(crate) fn open(register: Option<Register>) -> Option<OpenRegister> {
    // SAFETY: the firmware names each of these registers for the use that it is put to here.
    unsafe { register?.open() }
}

pub(crate) fn reset() -> ! {
    if let Some(&(register, value)) = ACPI_RESET.get() {
        register.write(value.into());
        pause(RESET_MILLIS);
    }
    RESET_CONTROL.write(HARD_RESET);
    RESET_CONTROL.write(HARD_RESET | START_RESET);
    pause(RESET_MILLIS);
    KEYBOARD_COMMAND.write(PULSE_RESET_LINE);
    pause(RESET_MILLIS);
    // SAFETY: with no gates the exception becomes a triple fault, after which nothing runs.
    unsafe {
        lidt(&DescriptorTablePointer { limit: 0, base: VirtAddr::zero() });
        asm!("ud2", options(noreturn))
    }
}

/// Has the firmware hand the fixed hardware over. Returns whether that is now ours.
pub(crate) fn enter_acpi_mode(fadt: Fadt<'_>) -> bool {
    let [control, _] = fadt.pm1_control().map(open);
    let is_ours = || control.is_some_and(|control| control.read() & ACPI_MODE != 0);
    if let Some((port, command)) = fadt.enable_command().filter(|_| !is_ours()) {
        open(Some(port)).inspect(|port| port.write(command.into()));
        wait_for(HANDOVER_MILLIS, &mut &is_ours);
    }
    is_ours()
}

/// The registers that switch the machine off, open so that a failing image can use them too.
pub(crate) struct SoftOff {
    types: [u32; 2],
    sleep_control: Option<OpenRegister>,
    controls: [Option<OpenRegister>; 2],
    statuses: [Option<OpenRegister>; 2],
}

impl SoftOff {
    pub(crate) fn find(firmware: &Firmware) -> Result<Self, &'static str> {
        let types = firmware.soft_off_types().ok_or("ACPI has no _S5 object")?;
        let fadt = firmware.fadt();
        let (sleep_control, controls) = (open(fadt.sleep_control()), fadt.pm1_control().map(open));
        sleep_control.or(controls[0]).ok_or("ACPI names no sleep register")?;
        let types = types.map(|sleep_type| u32::from(sleep_type) << SLEEP_TYPE_SHIFT);
        Ok(Self { types, sleep_control, controls, statuses: fadt.pm1_status().map(open) })
    }

    pub(crate) fn request(&self) {
        if let Some(control) = self.sleep_control {
            return control.write((self.types[0] | SLEEP_ENABLE) >> REDUCED_SHIFT);
        }
        self.statuses.iter().flatten().for_each(|status| status.write(ALL_EVENTS));
        // Some chipsets need the type before the command.
        for command in [0, SLEEP_ENABLE] {
            for (control, sleep_type) in self.controls.iter().zip(self.types) {
                control.inspect(|control| {
                    control
                        .write(control.read() & !(0xf << SLEEP_TYPE_SHIFT) | sleep_type | command)
                });
            }
        }
    }
}

/// Returns only if the machine stays on, with the reason.
pub(crate) fn switch_off(firmware: &Firmware) -> &'static str {
    let soft_off = match SoftOff::find(firmware) {
        Ok(soft_off) => soft_off,
        Err(cause) => return cause,
    };
    if soft_off.sleep_control.is_none() {
        // Many chipsets obey even if the firmware does not answer.
        enter_acpi_mode(firmware.fadt());
    }
    soft_off.request();
    pause(POWER_OFF_MILLIS);
    "the machine ignores ACPI's request"
}
