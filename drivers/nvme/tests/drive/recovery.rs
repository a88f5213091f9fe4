//! Drives that report errors, stop answering, lie or vanish.

use std::time::Duration;

use bareib_drive::{Fault, Opcode, Profile, Status};
use bareib_nvme::LONGEST_STALL;
use bareib_platform::BlockOperation::Flush;
use bareib_platform::{BlockDevice, BlockError, DriveState};

use crate::lab::{Lab, SECOND, profile, read, write};

type Outcome = Result<(), BlockError>;

/// Writes ten blocks at once, each full of its tag. Returns their results, and the time they took.
fn burst(lab: &mut Lab) -> (Vec<Outcome>, Duration) {
    (1..=10).for_each(|tag| lab.submit(tag, write(tag.into(), 1)));
    let took = lab.run_until(|lab| lab.completions.len() == 10);
    let completions = std::mem::take(&mut lab.completions);
    let mut results = vec![None; 10];
    for done in completions {
        let data = &done.buffer.unwrap()[..512];
        assert!(
            done.result.is_err() || lab.drive().contents(1, u64::from(done.tag) * 512, 512) == data
        );
        results[done.tag as usize - 1] = Some(done.result);
    }
    (results.into_iter().map(Option::unwrap).collect(), took)
}

#[test]
fn an_error_reaches_its_own_request_and_is_logged_once_in_a_while() {
    let mut lab = Lab::started(Profile::default());
    for (opcode, operation, status, error) in [
        (Opcode::READ, read(0, 1), Status::READ_ERROR, BlockError::Medium),
        (Opcode::READ, read(0, 1), Status::ACCESS_DENIED, BlockError::Device),
        (Opcode::WRITE, write(0, 1), Status::WRITE_FAULT, BlockError::Medium),
        (Opcode::WRITE, write(0, 1), Status::CAPACITY_EXCEEDED, BlockError::NoSpace),
        (Opcode::FLUSH, Flush, Status::INTERNAL_ERROR, BlockError::Device),
        (Opcode::FLUSH, Flush, Status::NOT_READY, BlockError::Device),
    ] {
        lab.drive().inject(Fault::Fail(opcode, status));
        assert_eq!((lab.run(operation), lab.run(operation)), (Err(error), Ok(())));
    }
    assert_eq!(lab.notices[2..], ["Read failed on namespace 1: status type 2, code 0x81"]);
    let counters = lab.driver.counters();
    assert_eq!(
        (counters.nvme_command_errors, counters.nvme_retries, counters.nvme_failures),
        (6, 0, 0)
    );
}

#[test]
fn an_error_that_may_pass_is_retried_once() {
    let mut lab = Lab::started(Profile::default());
    for (failures, expected) in [(1, Ok(())), (2, Err(BlockError::Device))] {
        (0..failures)
            .for_each(|_| lab.drive().inject(Fault::Fail(Opcode::READ, Status::NOT_READY)));
        assert_eq!(lab.run(read(0, 1)), expected);
    }
    assert_eq!(lab.driver.counters().nvme_commands, 4);
}

#[test]
fn a_reset_hides_each_passing_fault_from_the_requests() {
    let mut lab = Lab::started(Profile::default());
    let impossible = "the drive sent an impossible completion";
    for (fault, cause, seconds) in [
        (Fault::Hang, "the drive did not finish a request in time", 8),
        (Fault::Lose(Opcode::WRITE), "the drive did not finish a request in time", 8),
        (Fault::Fatal, "the drive reports a fatal error", 1),
        // The head, the queue, the place and its generation.
        (Fault::Garble(1 << 15), impossible, 0),
        (Fault::Garble(1 << 16), impossible, 0),
        (Fault::Garble(1 << 39), impossible, 0),
        (Fault::Garble(1 << 40), impossible, 0),
        // A wrong phase tag hides all that follows it.
        (Fault::Garble(1 << 48), "the drive did not finish a request in time", 8),
    ] {
        lab.notices.clear();
        lab.drive().inject(fault);
        let (results, took) = burst(&mut lab);
        assert_eq!((results, took.as_secs()), (vec![Ok(()); 10], seconds), "{fault:?}");
        assert_eq!(lab.notices, [cause, "the drive has started again"]);
        assert_eq!(lab.run(Flush), Ok(()), "a controller reset keeps the cache");
    }
    let counters = lab.driver.counters();
    assert_eq!((counters.nvme_timeouts, counters.nvme_impossible_completions), (3, 4));
}

#[test]
fn a_lost_command_is_noticed_amid_others_that_succeed() {
    let mut lab = Lab::started(Profile::default());
    lab.drive().inject(Fault::Lose(Opcode::WRITE));
    lab.submit(9, write(0, 1));
    let start = lab.now();
    while !lab.completions.iter().any(|done| done.tag == 9) {
        assert!(lab.now() - start < 9 * SECOND);
        if lab.driver.has_room() {
            lab.submit(1, read(0, 1));
        }
        lab.run_for(SECOND / 10);
    }
    assert!(lab.completions.iter().all(|done| done.result.is_ok()));
}

#[test]
fn a_lasting_fault_fails_requests_in_time_and_the_drive_returns_once_it_is_over() {
    let slow =
        |start, stop| profile(|it| (it.start_time, it.stop_time) = (start * SECOND, stop * SECOND));
    for (profile, faults) in [
        (Profile::default(), &[Fault::Stall][..]),
        (slow(8, 1), &[Fault::Stall]),
        (slow(5, 4), &[Fault::Stall]),
        (slow(60, 60), &[Fault::Hang]),
        (Profile::default(), &[Fault::Remove]),
        (Profile::default(), &[Fault::Fatal, Fault::NeverReady]),
        (profile(|it| it.has_function_reset = false), &[Fault::Wedge]),
    ] {
        let mut lab = Lab::started(profile);
        faults.iter().for_each(|&fault| lab.drive().inject(fault));
        let (results, took) = burst(&mut lab);
        assert_eq!(results, [Err(BlockError::Unavailable); 10], "{faults:?}");
        assert!(took <= LONGEST_STALL && LONGEST_STALL < 30 * SECOND, "{faults:?}: {took:?}");
        assert_eq!(lab.driver.state(), DriveState::Failed);
        lab.drive().repair();
        lab.await_state(DriveState::Ready);
        assert_eq!(lab.drive().counters().changes, 0, "no failed write is carried out later");
        assert_eq!(burst(&mut lab).0, [Ok(()); 10]);
    }
}

#[test]
fn a_drive_that_stalls_again_fails_requests_at_their_first_timeout() {
    let mut lab = Lab::started(Profile::default());
    lab.drive().inject(Fault::Stall);
    burst(&mut lab);
    lab.await_state(DriveState::Ready);
    let (results, took) = burst(&mut lab);
    assert_eq!((results, took.as_secs()), (vec![Err(BlockError::Unavailable); 10], 8));
}

#[test]
fn a_command_that_always_hangs_the_drive_is_tried_twice() {
    let mut lab = Lab::started(Profile::default());
    (0..3).for_each(|_| lab.drive().inject(Fault::Lose(Opcode::WRITE)));
    lab.submit(9, write(0, 1));
    lab.run_until(|lab| lab.driver.starts() == 2);
    assert_eq!(lab.run(read(0, 1)), Ok(()));
    assert_eq!(lab.finish().result, Err(BlockError::Unavailable));
    lab.await_state(DriveState::Ready);
    assert_eq!(lab.driver.counters().nvme_commands, 3);
}

#[test]
fn a_drive_that_ignores_a_controller_reset_gets_a_function_reset() {
    let mut lab = Lab::started(Profile::default());
    lab.drive().inject(Fault::Wedge);
    assert!(burst(&mut lab).1 <= LONGEST_STALL);
    lab.await_state(DriveState::Ready);
    lab.assert_said("the drive did not finish its reset");
    assert_eq!(lab.drive().counters().function_resets, 1);
    assert_eq!(burst(&mut lab).0, [Ok(()); 10]);
}

#[test]
fn the_first_flush_after_a_drive_lost_its_power_fails_if_writes_may_be_lost() {
    for (has_cache, was_flushed, is_in_flight) in
        [(true, false, false), (true, false, true), (true, true, false), (false, false, true)]
    {
        let mut lab = Lab::started(profile(|it| it.has_volatile_cache = has_cache));
        assert_eq!(lab.run(write(0, 8)), Ok(()));
        if was_flushed {
            assert_eq!(lab.run(Flush), Ok(()));
        }
        lab.drive().cut_power();
        let is_safe = was_flushed || !has_cache;
        assert_eq!(
            lab.run(if is_in_flight { Flush } else { read(0, 1) }).is_ok(),
            is_safe || !is_in_flight
        );
        assert_eq!(lab.run(Flush).is_ok(), is_safe);
        assert_eq!(lab.run(Flush), Ok(()));
    }
}

#[test]
fn a_loss_of_power_in_the_middle_of_a_reset_is_noticed_too() {
    let mut lab = Lab::started(Profile::default());
    assert_eq!(lab.run(write(0, 8)), Ok(()));
    lab.drive().inject(Fault::Hang);
    lab.submit(1, Flush);
    lab.await_state(DriveState::Starting);
    lab.drive().cut_power();
    assert_eq!(lab.finish().result, Err(BlockError::Unavailable));
}

#[test]
fn nothing_is_retried_on_a_drive_that_has_come_back_as_another() {
    let changes: [fn(&mut Profile); 2] =
        [|it| it.serial = "OTHER".into(), |it| it.namespaces[0].block_bytes = 4096];
    for change in changes {
        let mut lab = Lab::started(Profile::default());
        lab.drive().inject(Fault::Fatal);
        change(&mut lab.drive().profile);
        assert_eq!(burst(&mut lab).0, [Err(BlockError::Unavailable); 10]);
        assert_eq!((lab.driver.state(), lab.drive().counters().changes), (DriveState::Ready, 0));
    }
}

#[test]
fn a_machine_that_stood_still_does_not_blame_its_drive() {
    let mut lab = Lab::started(Profile::default());
    lab.submit(1, write(0, 1));
    lab.driver.ring();
    for _ in 0..2 {
        lab.machine.poll_drives();
        lab.machine.subnet().advance_to(lab.now() + 60 * SECOND);
    }
    assert_eq!((lab.finish().result, lab.driver.counters().nvme_failures), (Ok(()), 0));
}
