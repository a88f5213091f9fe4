//! The PC's counters of known rate, against which the TSC's rate is measured.

use core::ops::RangeInclusive;

use bareib_platform::Registers;
use x86_64::instructions::port::Port;

use super::measure::{Counter, measure};
use crate::firmware::Firmware;
use crate::{Mmio, cpu};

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

const HPET_CUSTOMARY_ADDRESS: u64 = 0xfed0_0000;
const HPET_PERIOD_OFFSET: usize = 0x04;
const HPET_CONFIGURATION_OFFSET: usize = 0x10;
const HPET_COUNTER_OFFSET: usize = 0xf0;
const HPET_ENABLED: u32 = 1 << 0;
/// From 1 GHz to the 10 MHz that its specification asks for.
const HPET_PERIOD_FEMTOS: RangeInclusive<u32> = 1_000_000..=100_000_000;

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

/// The TSC's rate by the high precision event timer.
pub(super) fn by_hpet(firmware: &Firmware) -> Option<u64> {
    let address = match firmware.table(b"HPET").number(44, 8) {
        0 => HPET_CUSTOMARY_ADDRESS,
        named => named & !0x3ff,
    };
    // SAFETY: the firmware, or else the PC's custom, puts the timer there. Nothing is written
    // unless it shows a timer's period.
    let hpet = unsafe { Mmio::map(address, 0x400) }.ok()?;
    let period =
        Some(hpet.read32(HPET_PERIOD_OFFSET)).filter(|it| HPET_PERIOD_FEMTOS.contains(it))?;
    let counter = Counter { bits: 32, max_hz: 10_u64.pow(15) / u64::from(period) };
    hpet.write32(HPET_CONFIGURATION_OFFSET, hpet.read32(HPET_CONFIGURATION_OFFSET) | HPET_ENABLED);
    Some(measure(counter, cpu::tsc, || hpet.read32(HPET_COUNTER_OFFSET))?.tsc_hz(counter.max_hz))
}
