//! Turning off the IOMMUs that firmware has left on, as it does to protect memory during boot.
//!
//! Devices are given physical addresses and plain interrupt messages, which such an IOMMU refuses.

use bareib_platform::Registers;

use crate::firmware::{Fields, Firmware};
use crate::report::{OrFatal, fatal};
use crate::{Mmio, clock};

const FIRST_ENTRY_OFFSET: usize = 48;
const TIMEOUT_MILLIS: u32 = 1000;

// Intel VT-d, chapters 8 and 11.
const INTEL_UNIT: u64 = 0;
const COMMAND_OFFSET: usize = 0x18;
const STATUS_OFFSET: usize = 0x1c;
const TRANSLATION: u32 = 1 << 31;
const INTERRUPT_REMAPPING: u32 = 1 << 25;
/// The other bits of the status, written as a command, would start something.
const LASTING_STATUS: u32 = 0x96ff_ffff;
const PROTECTION_OFFSET: usize = 0x64;
const IS_PROTECTING: u32 = 1 << 0;

// AMD-Vi, chapters 3 and 5. One unit may be listed once in each format.
const AMD_UNITS: [u8; 3] = [0x10, 0x11, 0x40];
const CONTROL_OFFSET: usize = 0x18;
const AMD_ENABLED: u32 = 1 << 0;

/// Returns what was found, for the log.
pub(crate) fn turn_off(firmware: &Firmware) -> &'static str {
    let (dmar, ivrs) = (firmware.table(b"DMAR"), firmware.table(b"IVRS"));
    let mut outcome = if dmar.0.is_empty() && ivrs.0.is_empty() { "no IOMMU" } else { "IOMMU off" };
    let mut visit = |entry: Fields<'_>, stop: fn(&Mmio) -> Option<bool>| {
        let address = entry.number(8, 8);
        if address == 0 {
            return;
        }
        // SAFETY: the firmware says that an IOMMU's registers are there.
        let unit = unsafe { Mmio::map(address & !0xfff, 4096) }.or_fatal("cannot reach an IOMMU");
        match stop(&unit) {
            Some(true) => outcome = "IOMMU turned off",
            Some(false) => {}
            None => fatal(format_args!(
                "the IOMMU at {address:#x} stays on; turn off DMA protection in the firmware"
            )),
        }
    };
    for entry in dmar.list(FIRST_ENTRY_OFFSET, 2).filter(|it| it.number(0, 2) == INTEL_UNIT) {
        visit(entry, stop_intel);
    }
    for entry in ivrs.list(FIRST_ENTRY_OFFSET, 2).filter(|it| AMD_UNITS.contains(&it.byte(0))) {
        visit(entry, stop_amd);
    }
    outcome
}

/// Returns whether the unit was on, or `None` if it still is.
fn stop_intel(unit: &impl Registers) -> Option<bool> {
    let mut was_on = false;
    // The command register takes one change at a time.
    for (status, bit, command, kept) in [
        (STATUS_OFFSET, TRANSLATION, COMMAND_OFFSET, LASTING_STATUS),
        (STATUS_OFFSET, INTERRUPT_REMAPPING, COMMAND_OFFSET, LASTING_STATUS),
        (PROTECTION_OFFSET, IS_PROTECTING, PROTECTION_OFFSET, 0),
    ] {
        was_on |= clear(unit, status, bit, command, kept)?;
    }
    Some(was_on)
}

fn stop_amd(unit: &impl Registers) -> Option<bool> {
    clear(unit, CONTROL_OFFSET, AMD_ENABLED, CONTROL_OFFSET, u32::MAX)
}

/// If the register at `status` has `bit`, writes its other `kept` bits to the one at `command`.
fn clear(
    unit: &impl Registers,
    status: usize,
    bit: u32,
    command: usize,
    kept: u32,
) -> Option<bool> {
    let value = unit.read32(status);
    // A unit that is listed but absent reads as all ones.
    if value & bit == 0 || value == u32::MAX {
        return Some(false);
    }
    unit.write32(command, value & kept & !bit);
    clock::wait_for(TIMEOUT_MILLIS, &mut || unit.read32(status) & bit == 0).then_some(true)
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    /// An Intel unit, with the protected regions that QEMU's lacks.
    #[derive(Default)]
    struct Unit {
        status: Cell<u32>,
        protection: Cell<u32>,
        writes: RefCell<Vec<(usize, u32)>>,
    }

    impl Registers for Unit {
        fn size_bytes(&self) -> usize {
            4096
        }

        fn read32(&self, offset: usize) -> u32 {
            if offset == 0x1c { self.status.get() } else { self.protection.get() }
        }

        fn write32(&self, offset: usize, value: u32) {
            self.writes.borrow_mut().push((offset, value));
            if offset == 0x18 { self.status.set(value) } else { self.protection.set(value >> 31) }
        }

        fn write64(&self, _: usize, _: u64) {
            unreachable!()
        }
    }

    fn stop(status: u32, protection: u32) -> (Option<bool>, Vec<(usize, u32)>) {
        let unit = Unit { status: status.into(), protection: protection.into(), ..Unit::default() };
        (stop_intel(&unit), unit.writes.take())
    }

    #[test]
    fn each_function_is_stopped_by_a_command_of_its_own_that_starts_nothing() {
        let commands = vec![(0x18, 0x0600_0000), (0x18, 0x0400_0000), (0x64, 0)];
        assert_eq!(stop(0xc700_0000, 0x8000_0001), (Some(true), commands));
        assert_eq!(stop(0, 0x8000_0001), (Some(true), vec![(0x64, 0)]));
    }

    #[test]
    fn a_unit_that_is_off_or_absent_is_left_alone() {
        assert_eq!([stop(0, 0), stop(!0, !0)], [(Some(false), vec![]), (Some(false), vec![])]);
    }
}
