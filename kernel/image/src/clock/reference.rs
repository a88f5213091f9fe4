//! The PC's two counters of known rate, against which the TSC's rate is measured.

use x86_64::instructions::port::Port;

use super::measure::{Counter, measure};
use crate::cpu;
use crate::firmware::Firmware;

/// Some have 32 bits, of which the low 24 behave the same.
pub(super) const PM_TIMER: Counter = Counter { bits: 24, max_hz: 3_579_545 };
pub(super) const PIT: Counter = Counter { bits: 16, max_hz: 1_193_182 };

/// Channel 2 drives only the speaker, so it raises no interrupt.
const PIT_CHANNEL_2_PORT: u16 = 0x42;
const PIT_COMMAND_PORT: u16 = 0x43;
const PIT_CHANNEL_2_LATCH: u8 = 0x80;
/// Low byte then high byte, as a rate generator.
const PIT_CHANNEL_2_FREE_RUNNING: u8 = 0xb4;
const SYSTEM_CONTROL_PORT: u16 = 0x61;
const CHANNEL_2_GATE: u8 = 0x01;
/// Of the other bits, one is the speaker and the rest are read-only.
const NMI_MASKS: u8 = 0x0c;

/// The TSC's rate by ACPI's power management timer.
pub(super) fn by_pm_timer(firmware: &Firmware) -> Option<u64> {
    // SAFETY: the firmware names this register as the timer, and reading that has no effect.
    let timer = unsafe { firmware.fadt().pm_timer()?.open() }?;
    Some(measure(PM_TIMER, cpu::tsc, || timer.read())?.tsc_hz(PM_TIMER.max_hz))
}

/// The TSC's rate by the programmable interval timer.
pub(super) fn by_pit() -> Option<u64> {
    // SAFETY: only the ports above are passed. They are the PIT's on every PC that has one, and
    // nothing's otherwise.
    let input = |port| unsafe { Port::<u8>::new(port).read() };
    // SAFETY: as for `input`.
    let output = |port, value| unsafe { Port::<u8>::new(port).write(value) };

    output(SYSTEM_CONTROL_PORT, input(SYSTEM_CONTROL_PORT) & NMI_MASKS | CHANNEL_2_GATE);
    output(PIT_COMMAND_PORT, PIT_CHANNEL_2_FREE_RUNNING);
    // A period of zero stands for 65536.
    output(PIT_CHANNEL_2_PORT, 0);
    output(PIT_CHANNEL_2_PORT, 0);
    let read = || {
        output(PIT_COMMAND_PORT, PIT_CHANNEL_2_LATCH);
        let remaining = u16::from_le_bytes([input(PIT_CHANNEL_2_PORT), input(PIT_CHANNEL_2_PORT)]);
        u32::from(!remaining)
    };
    Some(measure(PIT, cpu::tsc, read)?.tsc_hz(PIT.max_hz))
}
