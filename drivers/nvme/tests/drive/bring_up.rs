//! Starting drives of every kind, in every condition.

use std::time::Duration;

use bareib_drive::{Fault, Limits, Namespace, Opcode, Profile, Status};
use bareib_platform::{BlockDevice, BlockError, BlockOperation, DriveState};

use crate::lab::{Lab, SECOND, extent, profile, read, write};

fn numbers(lab: &Lab) -> Vec<u32> {
    lab.driver.disks().iter().map(|disk| disk.namespace.0).collect()
}

#[test]
fn a_drive_is_described_left_unwritten_and_then_left_alone() {
    let mut lab = Lab::started(profile(|it| it.serial = " S 1\u{7}\0\0".into()));
    assert_eq!(
        lab.notices,
        [
            "Modelled drive, serial S 1?, firmware 1.0, a volatile write cache, queue depth 256",
            "namespace 1: 2097152 blocks of 512 bytes"
        ]
    );
    assert_eq!(lab.driver.disks()[0].physical_block_bytes, 4096);
    let before = lab.drive().counters().clone();
    lab.run_for(100 * SECOND);
    assert_eq!((lab.driver.poll_at(), before.changes), (None, 0));
    assert_eq!(*lab.drive().counters(), before);
    assert!(bareib_nvme::is_supported(&lab.machine.devices()[1]));
    assert!(!bareib_nvme::is_supported(&lab.machine.function()));
}

#[test]
fn namespaces_are_found_with_or_without_a_list_and_unusable_ones_are_named() {
    for (version, refuses_inactive) in
        [((1, 0), false), ((1, 0), true), ((1, 1), true), ((2, 0), false)]
    {
        let mut lab = Lab::started(profile(|it| {
            (it.version, it.refuses_inactive) = (version, refuses_inactive);
            it.namespace_numbers = u32::MAX - 1;
            it.namespaces = [(2, 512), (3, 512), (5, 8192), (6, 256), (9, 4096), (700, 4096)]
                .map(|(id, block_bytes)| Namespace::new(id, 8 << 40, block_bytes))
                .into();
            it.namespaces[1].metadata_bytes = 8;
            it.namespaces[4].blocks = 1 << 51;
        }));
        assert_eq!(numbers(&lab), [2, 700]);
        lab.assert_said("namespace 3 is not used: it is formatted with 8 bytes of metadata");
        lab.assert_said("namespace 5 is not used: its blocks have 2^13 bytes");
        lab.assert_said("namespace 6 is not used: its blocks have 2^8 bytes");
        lab.assert_said("namespace 9 is not used: its format or size is impossible");
        lab.disk = 1;
        assert_eq!(lab.run(write(7, 1)), Ok(()));
        assert_eq!(lab.drive().contents(700, 7 * 4096, 4096), [1; 4096]);
        assert_eq!(lab.drive().contents(2, 0, 1 << 16), [0; 1 << 16]);
    }
}

#[test]
fn a_drive_may_have_no_namespace_or_too_many() {
    assert_eq!(numbers(&Lab::started(profile(|it| it.namespaces.clear()))), []);
    let many = (1..=40).map(|index| Namespace::new(index * 100_000_000, 1 << 20, 512));
    let lab = Lab::started(profile(|it| it.namespaces = many.collect()));
    assert_eq!((numbers(&lab).len(), lab.driver.counters().nvme_notices_dropped), (32, 0));
    lab.assert_said("namespaces from 3300000000 on are not used: the limit is 32 a drive");
}

#[test]
fn limits_are_the_lesser_of_the_drives_and_the_drivers() {
    let limits = |change: fn(&mut Profile)| {
        let disk = Lab::started(profile(change)).driver.disks()[0].clone();
        [disk.max_transfer_blocks, disk.max_zero_blocks, disk.max_deallocate_blocks]
    };
    assert_eq!(limits(|it| it.transfer_shift = 0), [256, 16384, 524_288]);
    assert_eq!(limits(|it| it.transfer_shift = 255), [256, 16384, 524_288]);
    assert_eq!(limits(|it| it.transfer_shift = 1), [16, 16, 524_288]);
    assert_eq!(limits(|it| (it.has_deallocate, it.has_write_zeroes) = (false, false)), [256, 0, 0]);
    assert_eq!(
        limits(|it| it.limits = Some(Limits { zeroes_shift: 7, range_blocks: 99 })),
        [256, 1024, 99]
    );
}

#[test]
fn a_write_protected_namespace_says_so() {
    let mut lab = Lab::started(profile(|it| it.namespaces[0].is_write_protected = true));
    assert!(lab.driver.disks()[0].is_write_protected);
    assert_eq!((lab.run(write(0, 1)), lab.run(read(0, 1))), (Err(BlockError::Device), Ok(())));
}

#[test]
fn a_drive_that_cannot_be_driven_fails_with_one_notice_of_its_cause() {
    let cases = [
        (
            profile(|it| it.table_bar = None),
            "the drive cannot be used: it has no usable MSI-X table",
        ),
        (profile(|it| it.smallest_page_shift = 4), "the drive lacks 4 KiB memory pages"),
        (profile(|it| it.max_queue_entries = 1), "the drive sent an impossible queue size"),
        (profile(|it| it.doorbell_shift = 15), "the drive sent an impossible doorbell stride"),
        (
            profile(|it| it.namespaces.push(it.namespaces[0].clone())),
            "the drive sent an impossible list of namespaces",
        ),
    ];
    for (profile, cause) in cases {
        let mut lab = Lab::new(profile, 0);
        lab.run_for(200 * SECOND);
        assert_eq!(lab.notices, [cause]);
        assert_eq!((lab.driver.state(), lab.driver.has_room()), (DriveState::Failed, false));
        assert!(lab.driver.counters().nvme_failures <= 12, "attempts grow further apart");
    }
}

#[test]
fn a_start_that_fails_at_any_step_is_tried_again() {
    let steps = [
        (Opcode::IDENTIFY, "Identify"),
        (Opcode::SET_FEATURES, "Set Features"),
        (Opcode::CREATE_COMPLETION_QUEUE, "Create I/O Completion Queue"),
        (Opcode::CREATE_SUBMISSION_QUEUE, "Create I/O Submission Queue"),
    ];
    let commands = steps.into_iter().flat_map(|(opcode, name)| {
        let refusal = format!("refused {name}: status type 0, code 0x06");
        [
            (Fault::Fail(opcode, Status::INTERNAL_ERROR), refusal),
            (Fault::Lose(opcode), format!("did not finish {name}")),
        ]
    });
    let others = [
        (Fault::NeverReady, "did not become ready"),
        (Fault::Fatal, "reports a fatal error"),
        (Fault::Remove, "read as all ones"),
    ];
    for (fault, cause) in commands.chain(others.map(|(fault, cause)| (fault, cause.into()))) {
        let mut lab = Lab::new(Profile::default(), 0);
        lab.drive().inject(fault);
        lab.await_state(DriveState::Failed);
        lab.assert_said(&cause);
        lab.drive().repair();
        lab.await_state(DriveState::Ready);
        assert_eq!(lab.run(write(0, 8)), Ok(()), "{fault:?}");
    }
}

#[test]
fn a_drive_gets_all_the_time_that_it_asks_for() {
    let mut lab = Lab::new(profile(|it| it.start_time = 120 * SECOND), 0);
    lab.run_until(|lab| lab.driver.state() != DriveState::Starting);
    assert_eq!((lab.driver.state(), lab.driver.counters().nvme_failures), (DriveState::Ready, 0));

    let mut lab = Lab::new(profile(|it| (it.version, it.start_time) = ((2, 0), 200 * SECOND)), 0);
    lab.await_state(DriveState::Ready);
    assert_eq!(lab.driver.counters().nvme_failures, 0);
}

#[test]
fn a_warm_reboot_at_any_moment_takes_the_drive_over() {
    for millis in (0..260).step_by(20) {
        let mut lab = Lab::new(profile(|it| it.latency = Duration::ZERO..=SECOND / 200), millis);
        lab.run_for(Duration::from_millis(millis));
        let mut lab = lab.reboot_warm();
        lab.await_state(DriveState::Ready);
        (0..20).for_each(|tag| lab.submit(tag, read(0, 8)));
        lab.submit(20, BlockOperation::Deallocate(extent(0, 8)));
        lab.run_for(SECOND / 1000);
        assert!(lab.drive().could_touch_buffers());
        let mut lab = lab.reboot_warm();
        assert!(!lab.drive().could_touch_buffers(), "the old queues are memory with other uses");
        lab.await_state(DriveState::Ready);
        assert_eq!((lab.run(write(0, 8)), lab.driver.counters().nvme_failures), (Ok(()), 0));
    }
}
