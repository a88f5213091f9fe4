//! The kinds of hardware watchdog, each as a list of steps.

use bareib_platform::PciFunction;
use heapless::Vec;

use super::device::Action::{self, *};
use super::device::Operation::{self, *};
use super::device::{Device, Step};
use crate::Function;
use crate::chipset::Chipset;
use crate::firmware::{Fields, Firmware};
use crate::register::{OpenRegister, Register, Space};

/// The value of a step that writes the countdown.
const COUNTDOWN: u16 = u16::MAX;

/// An action, an operation, which register, a value and a mask.
type Row = (Action, Operation, u8, u16, u32);

/// One that was added to the machine on purpose comes first. The firmware's table usually
/// describes the TCO, and knows better how this board needs it driven.
pub(super) fn find(firmware: &Firmware, chipset: Chipset) -> Option<Device> {
    // SAFETY: the firmware names these registers as its watchdog's.
    let described = || wdat(firmware.table(b"WDAT"), &|register| unsafe { register.open() });
    chipset.i6300esb.and_then(i6300esb).or_else(described).or_else(|| tco(&chipset.intel_lpc?))
}

/// Microsoft's "Hardware Watchdog Timers Design Specification".
fn wdat(table: Fields<'_>, open: &dyn Fn(Register) -> Option<OpenRegister>) -> Option<Device> {
    const ENABLED: u8 = 1 << 0;
    const PRESERVE: u8 = 1 << 7;

    (table.byte(60) & ENABLED != 0).then_some(())?;
    let [period_millis, most, least, entries] =
        [48, 52, 56, 64].map(|offset| table.number(offset, 4) as u32);
    let mut steps = Vec::new();
    for entry in table.array(68, 24).take(entries as usize) {
        let action = match entry.byte(0) {
            0x01 => Feed,
            0x06 => SetCountdown,
            0x08 => IsRunning,
            0x09 => Start,
            0x0b => Stop,
            0x11 => ChooseReset,
            0x20 => HasFired,
            0x21 => ForgetFiring,
            _ => continue,
        };
        let write = if entry.byte(1) & PRESERVE == 0 { Write } else { Update };
        let given = Some(entry.number(16, 4) as u32);
        let (operation, value) = match entry.byte(1) & !PRESERVE {
            0 => (Compare, given),
            2 => (write, given),
            3 => (write, None),
            _ => return None,
        };
        // The beat may not use configuration space.
        let register = open(entry.register(4).filter(|it| it.space() != Space::Config)?)?;
        let (mask, shift) =
            (entry.number(20, 4) as u32, Some(entry.byte(6)).filter(|&it| it < 32)?);
        steps.push(Step { action, operation, register, value, mask, shift }).ok()?;
    }
    Some(Device { name: "ACPI WDAT", period_millis, counts: least..=most, steps })
}

/// The TCO timer of Intel's chipsets from ICH6 to the 9 series and C610 (ICH9 datasheet, 13.9).
/// Later ones keep it elsewhere, and have no root complex register block.
fn tco(lpc: &Function) -> Option<Device> {
    const RELOAD: u8 = 0;
    const CONTROL: u8 = 1;
    const INITIAL: u8 = 2;
    const GENERAL: u8 = 3;
    const HALTED: u16 = 1 << 11;
    /// Writing bit 8 back would raise an NMI.
    const HALT_MASK: u32 = 1 << 11 | 1 << 8;
    const NO_REBOOT: u32 = 1 << 5;
    const ROWS: [Row; 7] = [
        (Feed, Write, RELOAD, 1, 1),
        (SetCountdown, Update, INITIAL, COUNTDOWN, 0x3ff),
        (IsRunning, Compare, CONTROL, 0, HALTED as u32),
        (Start, Update, CONTROL, 0, HALT_MASK),
        (Stop, Update, CONTROL, HALTED, HALT_MASK),
        (ChooseReset, Update, GENERAL, 0, NO_REBOOT),
        // A strap on the board can hold the bit.
        (CanReset, Compare, GENERAL, 0, NO_REBOOT),
    ];

    let [power_base, acpi_control, root_complex] = [0x40, 0x44, 0xf0].map(|it| lpc.read_config(it));
    let (ports, block) = (u64::from(power_base & 0xff80), u64::from(root_complex & !0x3fff));
    (ports != 0 && acpi_control & 1 << 7 != 0 && block != 0 && root_complex & 1 != 0)
        .then_some(())?;
    let port = |offset| open(Space::Port, ports + 0x60 + offset, 2);
    let registers = [port(0)?, port(8)?, port(0x12)?, open(Space::Memory, block + 0x3410, 4)?];
    // It ticks every 0.6 s, and resets the machine when it has run out twice.
    let steps = steps(&ROWS, &registers).collect();
    Some(Device { name: "Intel TCO", period_millis: 1200, counts: 4..=1023, steps })
}

/// The watchdog of Intel's 6300ESB, which hypervisors offer.
fn i6300esb(mut function: Function) -> Option<Device> {
    const FIRST_STAGE: u8 = 0;
    const SECOND_STAGE: u8 = 1;
    const RELOAD: u8 = 2;
    const MODE: u8 = 3;
    const LOCK: u8 = 4;
    const RELOAD_NOW: u16 = 1 << 8;
    const TIMED_OUT: u16 = 1 << 9;
    const ENABLED: u16 = 1 << 1;
    /// Reset at the end of the second stage, tick at 1 kHz, and raise no interrupt.
    const RESET_ONLY: u16 = 0b11;
    /// Each write to a register in memory must follow these two.
    const fn unlock(action: Action, key: usize) -> Row {
        (action, Write, RELOAD, [0x80, 0x86][key], !0)
    }
    const ROWS: [Row; 17] = [
        unlock(Feed, 0),
        unlock(Feed, 1),
        (Feed, Write, RELOAD, RELOAD_NOW, !0),
        unlock(SetCountdown, 0),
        unlock(SetCountdown, 1),
        (SetCountdown, Write, FIRST_STAGE, COUNTDOWN, !0),
        unlock(SetCountdown, 0),
        unlock(SetCountdown, 1),
        (SetCountdown, Write, SECOND_STAGE, COUNTDOWN, !0),
        (IsRunning, Compare, LOCK, ENABLED, ENABLED as u32),
        (Start, Write, LOCK, ENABLED, !0),
        (Stop, Write, LOCK, 0, !0),
        (ChooseReset, Write, MODE, RESET_ONLY, !0),
        (HasFired, Compare, RELOAD, TIMED_OUT, TIMED_OUT as u32),
        unlock(ForgetFiring, 0),
        unlock(ForgetFiring, 1),
        (ForgetFiring, Write, RELOAD, TIMED_OUT | RELOAD_NOW, !0),
    ];

    let base = function.map_bar(0)?.address();
    let memory = |offset, bytes| open(Space::Memory, base + offset, bytes);
    let (mode, lock) = (function.config_register(0x60, 2)?, function.config_register(0x68, 1)?);
    let registers = [memory(0, 4)?, memory(4, 4)?, memory(0xc, 2)?, mode, lock];
    let steps = steps(&ROWS, &registers).collect();
    Some(Device { name: "i6300ESB", period_millis: 2, counts: 1..=0xf_ffff, steps })
}

fn open(space: Space, address: u64, bytes: u8) -> Option<OpenRegister> {
    // SAFETY: the chipset's own configuration says that its watchdog is there.
    unsafe { Register::new(space, address, bytes)?.open() }
}

fn steps(rows: &[Row], registers: &[OpenRegister]) -> impl Iterator<Item = Step> {
    rows.iter().map(|&(action, operation, register, value, mask)| Step {
        action,
        operation,
        register: registers[usize::from(register)],
        value: (value != COUNTDOWN).then_some(value.into()),
        mask,
        shift: 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Enabled, with a step that feeds, one that is not needed, and one that sets the countdown.
    fn table() -> std::vec::Vec<u8> {
        let mut table = vec![0; 48];
        table.extend([600_u32, 1023, 2, 1, 3].map(u32::to_le_bytes).as_flattened());
        for (action, instruction) in [(0x01, 0x02), (0x04, 0x01), (0x06, 0x83)] {
            table.extend([action, instruction, 0, 0, 1, 16, 3, 2, 0x60, 4, 0, 0, 0, 0, 0, 0]);
            table.extend([1, 0, 0, 0, 0xff, 3, 0, 0]);
        }
        table
    }

    fn parse(table: &[u8], word: *mut u32) -> Option<Device> {
        wdat(Fields(table), &|_| Some(OpenRegister::in_ram(word)))
    }

    #[test]
    fn a_table_becomes_its_steps_unless_it_is_disabled() {
        let (mut table, word) = (table(), &mut 0);
        let device = parse(&table, word).unwrap();
        assert_eq!((device.period_millis, device.counts), (600, 2..=1023));
        let steps =
            device.steps.iter().map(|it| (it.action, it.operation, it.value, it.mask, it.shift));
        assert!(
            steps.eq([(Feed, Write, Some(1), 0x3ff, 3), (SetCountdown, Update, None, 0x3ff, 3)])
        );
        table[60] = 0;
        assert!(parse(&table, word).is_none());
    }

    #[test]
    fn a_damaged_table_is_refused_or_can_be_run() {
        let (mut random, word, mut accepted) = (fastrand::Rng::with_seed(5), &mut 0, 0);
        for _ in 0..20_000 {
            let mut table = table();
            (0..6).for_each(|_| table[random.usize(48..140)] = random.u8(..));
            table.truncate(random.usize(..400));
            if let Some(device) = parse(&table, word) {
                accepted += usize::from(device.start(random.u32(1..=3600)));
                device.stop();
            }
        }
        assert!((1..20_000).contains(&accepted));
    }
}
