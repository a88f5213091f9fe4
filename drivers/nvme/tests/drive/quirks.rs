//! Drives that break the specification, and are known by their PCI identity.

use std::time::Duration;

use bareib_drive::{Fault, Profile, Violation};
use bareib_nvme::LONGEST_STALL;
use bareib_platform::{BlockDevice, BlockError, DriveState, PciFunction, Registers};

use crate::lab::{Lab, profile, write};

fn pm1725a() -> Profile {
    profile(|it| {
        (it.pci_id, it.reset_pause) = ((0x144d, 0xa822), Duration::from_millis(2300));
        (it.max_queue_entries, it.hides_queue_entries) = (64, true);
    })
}

#[test]
fn a_drive_that_needs_a_pause_after_a_reset_gets_it_and_still_fails_requests_in_time() {
    let mut lab = Lab::started(pm1725a()).reboot_warm();
    lab.await_state(DriveState::Ready);
    for (fault, expected) in [(Fault::Hang, Ok(())), (Fault::Stall, Err(BlockError::Unavailable))] {
        lab.drive().inject(fault);
        let start = lab.now();
        assert_eq!(lab.run(write(0, 1)), expected);
        assert!(lab.now() - start <= LONGEST_STALL);
    }
    lab.await_state(DriveState::Ready);

    let registers = lab.machine.devices()[1].map_bar(0).unwrap();
    registers.write32(0x14, 0);
    registers.read32(0x1c);
    assert_eq!(lab.drive().take_violations(), [Violation::ReadTooSoon]);
}

#[test]
fn a_known_drive_is_not_believed_about_its_queue_or_write_zeroes() {
    let lab = Lab::started(pm1725a());
    lab.assert_said("queue depth 63");
    assert_eq!(lab.driver.disks()[0].max_zero_blocks, 0);

    for (id, is_serial) in [
        ((0x1217, 0x8760), true),
        ((0x106b, 0x2001), true),
        ((0x2646, 0x502f), false),
        ((0x8086, 0x5845), false),
    ] {
        let lab = Lab::started(profile(|it| it.pci_id = id));
        assert_eq!(lab.notices[0].ends_with("queue depth 1"), is_serial);
        assert_eq!(lab.driver.disks()[0].max_zero_blocks > 0, is_serial);
    }
}
