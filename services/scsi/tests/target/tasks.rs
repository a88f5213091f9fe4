//! Ordering, scarce buffers, task management and the loss of a nexus.

use bareib_scsi::{Attribute, Command, Function, FunctionResponse, Lun, QUEUE_DEPTH};

use bareib_test_drive::{Drive, extent, noise};
use bareib_test_rigs::scsi::*;

fn with(attribute: Attribute, mut command: Command) -> Command {
    command.attribute = attribute;
    command
}

fn scarce() -> Rig {
    Rig::with("serial:S1", Drive::new(BLOCKS, BLOCK), 0)
}

#[test]
fn attributes_decide_what_reaches_the_drive() {
    let mut rig = Rig::usual();
    rig.drive.is_paused = true;
    let attributes =
        [Attribute::Simple, Attribute::Ordered, Attribute::Simple, Attribute::HeadOfQueue];
    for (block, attribute) in attributes.into_iter().enumerate() {
        rig.begin(0, with(attribute, read(block, 1)), &[]);
    }
    rig.begin(1, read(4, 1), &[]);
    assert_eq!(rig.drive.held.len(), 3);
    rig.finish();
    let order =
        [0, 3, 4, 1, 2].map(|block| bareib_platform::BlockOperation::Read(extent(block, 1)));
    assert_eq!(rig.drive.seen, order);
    assert_eq!(rig.run(0, with(Attribute::Unsupported, read(0, 1)), &[]).result(), 0x05_4900);
}

#[test]
fn two_buffers_carry_a_full_queue_of_writes_with_unsolicited_data() {
    let mut rig = scarce();
    let data = noise(3, 600 * BLOCK);
    for index in 0..QUEUE_DEPTH {
        rig.queue(0, write(index % 8 * 600, 600, 64 << 10), &data, false);
        // Earlier writes get to solicit, and their data then lies behind this one's.
        rig.initiators[0].is_silent = index % 3 == 0;
        rig.pass();
    }
    rig.finish();
    assert!(rig.initiators[0].outcomes.values().all(|outcome| outcome.result() == GOOD));
    assert!(rig.drive.data[..4800 * BLOCK] == data.repeat(8));
}

#[test]
fn dormant_tasks_that_hold_every_buffer_are_turned_away() {
    let mut rig = scarce();
    let data = [1; 4 * BLOCK];
    let first = rig.queue(0, write(0, 4, BLOCK), &data, false);
    let later = [4, 8, 12]
        .map(|at| rig.queue(0, with(Attribute::Ordered, write(at, 4, BLOCK)), &data, false));
    rig.finish();
    assert_eq!(rig.result_of(0, first), Some(GOOD));
    assert_eq!(
        later.map(|tag| rig.result_of(0, tag).unwrap()),
        [GOOD, TASK_SET_FULL, TASK_SET_FULL]
    );
    assert_eq!(rig.drive.data.iter().rposition(|&byte| byte == 1), Some(8 * BLOCK - 1));
    assert_eq!(rig.scsi.counters().scsi_task_set_full, 2);
}

#[test]
fn more_pieces_than_a_client_may_submit_wait_their_turn() {
    let mut rig = Rig::with("serial:S1", Drive::new(BLOCKS, BLOCK), 32);
    rig.drive.is_paused = true;
    for index in 0..QUEUE_DEPTH {
        rig.begin(0, read(0, if index < 2 { 1024 } else { 1 }), &[]);
    }
    assert_eq!((rig.drive.held.len(), rig.scsi.room(&rig.initiators[0].nexus)), (128, 0));
    rig.finish();
    assert!(rig.initiators[0].outcomes.values().all(|outcome| outcome.result() == GOOD));
}

#[test]
fn an_abort_ends_only_when_the_drive_has_finished() {
    for function in [None, Some(Function::AbortTaskSet), Some(Function::ClearTaskSet)] {
        let mut rig = Rig::usual();
        rig.drive.is_paused = true;
        let tags = [0, 0, 1].map(|who| (who, rig.begin(who, write(0, 1, BLOCK), &[1; BLOCK])));
        assert_eq!(rig.manage(0, Lun(0), function.unwrap_or(Function::AbortTask(tags[0].1))), None);
        rig.settle();
        assert!(rig.initiators[0].answers.is_empty() && rig.initiators[0].outcomes.is_empty());
        rig.finish();
        assert_eq!(rig.initiators[0].answers, [FunctionResponse::Complete]);
        let second = if function.is_some() { ABORTED } else { GOOD };
        assert_eq!(
            tags.map(|(who, tag)| rig.result_of(who, tag).unwrap()),
            [ABORTED, second, GOOD]
        );
    }
}

#[test]
fn an_abort_does_not_wait_for_data_that_never_comes() {
    let mut rig = Rig::usual();
    let tag = rig.queue(0, write(0, 1024, 0), &[1; 1024 * BLOCK], false);
    rig.pass();
    rig.initiators[0].is_silent = true;
    rig.manage(0, Lun(0), Function::AbortTask(tag));
    rig.settle();
    assert_eq!(rig.initiators[0].answers, [FunctionResponse::Complete]);
    assert_eq!((rig.result_of(0, tag), rig.storage.usage().buffers), (Some(ABORTED), 0));
    assert_eq!(rig.drive.seen, []);
}

#[test]
fn functions_that_cannot_be_done_are_answered_at_once() {
    let mut rig = Rig::usual();
    assert_eq!(rig.manage(0, Lun(0), Function::AbortTask(9)), Some(FunctionResponse::NoSuchTask));
    assert_eq!(
        rig.manage(0, Lun(1), Function::LogicalUnitReset),
        Some(FunctionResponse::NoSuchUnit)
    );
    let answers = [(); 5].map(|()| rig.manage(0, Lun(1), Function::TargetReset));
    assert_eq!(answers, [None, None, None, None, Some(FunctionResponse::Rejected)]);
}

#[test]
fn a_reset_waits_for_every_nexus_and_tells_each() {
    for (function, attention) in
        [(Function::LogicalUnitReset, 0x06_2903), (Function::TargetReset, POWER_ON)]
    {
        let mut rig = Rig::usual();
        rig.drive.is_paused = true;
        let tag = rig.begin(1, write(0, 1, BLOCK), &[1; BLOCK]);
        rig.manage(0, Lun(0), function);
        rig.settle();
        assert_eq!(rig.initiators[0].answers, []);
        rig.finish();
        assert_eq!((rig.initiators[0].answers.len(), rig.result_of(1, tag)), (1, Some(ABORTED)));
        for who in 0..3 {
            assert_eq!([rig.result(who, "00"), rig.result(who, "00")], [attention, GOOD]);
        }
    }
}

#[test]
fn a_new_nexus_waits_for_the_writes_of_the_one_it_replaces() {
    let mut rig = Rig::usual();
    rig.drive.is_paused = true;
    rig.begin(0, write(0, 1, BLOCK), &[1; BLOCK]);
    rig.open(0).unwrap();
    rig.open(0).unwrap();
    rig.begin(0, read(0, 0), &[]);
    rig.begin(0, write(0, 1, BLOCK), &[2; BLOCK]);
    assert_eq!((rig.drive.held.len(), rig.initiators[0].outcomes.len()), (1, 0));
    assert_eq!(rig.result(1, "00"), GOOD);
    rig.finish();
    assert_eq!((rig.drive.data[0], rig.storage.usage().clients), (2, 3));
    rig.close_all();
}
