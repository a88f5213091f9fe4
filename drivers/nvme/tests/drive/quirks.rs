//! Drives that break the specification, and are known by their PCI identity.

use std::time::Duration;

use bareib_drive::{Fault, Profile, Violation};
use bareib_nvme::LONGEST_STALL;
use bareib_platform::{
    BlockDevice, BlockError, BlockOperation, DriveState, PciFunction, Registers,
};

use crate::lab::{Lab, SECOND, extent, profile, write};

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
        ((0x1c5c, 0x1d59), false),
    ] {
        let lab = Lab::started(profile(|it| it.pci_id = id));
        assert_eq!(lab.notices[0].ends_with("queue depth 1"), is_serial);
        assert_eq!(lab.driver.disks()[0].max_zero_blocks > 0, is_serial);
    }
}

#[test]
fn a_drive_that_reads_all_ranges_of_a_deallocation_finds_only_the_one() {
    let mut lab = Lab::started(profile(|it| it.reads_all_ranges = true));
    // Each leaves a list of pages behind, which must not pass for ranges.
    let buffer = lab.buffer(128 << 10, 7);
    lab.submit_at(0, write(0, 256), buffer, 0);
    assert_eq!(lab.finish().result, Ok(()));
    for round in 0..2 {
        let mut count = 0;
        while lab.driver.has_room() {
            lab.submit_at(
                0,
                BlockOperation::Deallocate(extent(2 * count + 128 * round, 1)),
                None,
                0,
            );
            count += 1;
        }
        assert_eq!(count, 32);
        (0..count).for_each(|_| assert_eq!(lab.finish().result, Ok(())));
    }
    assert_eq!(lab.drive().counters().deallocations, 64);
    let firsts: Vec<_> = lab.drive().contents(1, 0, 128 << 10).into_iter().step_by(512).collect();
    assert_eq!(firsts, [[0, 7].repeat(32), vec![7; 64]].concat().repeat(2));
}

#[test]
fn a_function_reset_has_the_waits_that_drives_need() {
    let millis = Duration::from_millis;
    let slow = |id| profile(|it| (it.pci_id, it.function_reset_time) = (id, millis(350)));
    for profile in [
        slow((0x8086, 0x0953)),
        slow((0x8086, 0x0a54)),
        slow((0x025e, 0xf1ac)),
        profile(|it| it.function_reset_absence = 50 * SECOND),
        profile(|it| it.pending_time = millis(1500)),
    ] {
        let mut lab = Lab::started(profile);
        [Fault::Fatal, Fault::Wedge].into_iter().for_each(|fault| lab.drive().inject(fault));
        lab.submit(1, write(0, 1));
        lab.await_state(DriveState::Starting);
        lab.run_until(|lab| lab.driver.state() != DriveState::Starting);
        assert_eq!(lab.driver.state(), DriveState::Ready, "{:?}", lab.notices);
        assert_eq!(lab.drive().counters().function_resets, 1);
    }
}

#[test]
fn a_drive_that_must_be_disabled_before_a_function_reset_is() {
    let id = (0x144d, 0xa804);
    let profile = profile(|it| (it.pci_id, it.must_stop_before_function_reset) = (id, true));
    let mut lab = Lab::new(profile, 0);
    // It stays enabled when it does not become ready.
    lab.drive().inject(Fault::NeverReady);
    lab.run_until(|lab| lab.drive().counters().function_resets == 1);
    lab.drive().repair();
    lab.await_state(DriveState::Ready);
    lab.assert_said("the drive did not become ready");
}

#[test]
fn qemu_s_drive_is_known_to_ignore_fua() {
    for (id, ignores_fua) in
        [((0x1b36, 0x0010), true), ((0x8086, 0x5845), true), ((0x144d, 0xa808), false)]
    {
        let lab = Lab::started(profile(|it| it.pci_id = id));
        assert_eq!(lab.driver.disks()[0].ignores_fua, ignores_fua);
    }
}
