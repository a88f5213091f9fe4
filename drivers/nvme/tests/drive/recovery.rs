//! Drives that report errors, stop answering, return corrupt data or vanish.

use std::time::Duration;

use bareib_drive::{Drive, Fault, Opcode, Profile, Status};
use bareib_nvme::LONGEST_STALL;
use bareib_platform::BlockOperation::Flush;
use bareib_platform::{BlockDevice, BlockError, DriveState};

use crate::lab::{Lab, SECOND, profile, read, write};

const ABORT_NOTICE: &str = "a request has taken 30 s; the drive is asked to abort it";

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
    let timeout = "the drive did not finish a request in time";
    for (fault, cause, seconds) in [
        (Fault::Hang, timeout, 60),
        (Fault::Lose(Opcode::WRITE), timeout, 60),
        (Fault::Fatal, "the drive reports a fatal error", 1),
        // The head, the queue, the slot and its generation.
        (Fault::Garble(1 << 15), impossible, 0),
        (Fault::Garble(1 << 16), impossible, 0),
        (Fault::Garble(1 << 39), impossible, 0),
        (Fault::Garble(1 << 40), impossible, 0),
        // A wrong phase tag hides all that follows it.
        (Fault::Garble(1 << 48), timeout, 60),
    ] {
        lab.notices.clear();
        lab.drive().inject(fault);
        let losses = lab.driver.cache_losses();
        let (results, took) = burst(&mut lab);
        assert_eq!((results, took.as_secs()), (vec![Ok(()); 10], seconds), "{fault:?}");
        let abort = (cause == timeout).then_some(ABORT_NOTICE);
        let expected = abort.into_iter().chain([cause, "the drive has started again"]);
        assert_eq!(lab.notices, expected.collect::<Vec<_>>());
        let new_losses = lab.driver.cache_losses() - losses;
        assert_eq!(new_losses, u64::from(fault == Fault::Fatal), "a reset alone keeps the cache");
    }
    let counters = lab.driver.counters();
    assert_eq!((counters.nvme_timeouts, counters.nvme_impossible_completions), (3, 4));
}

#[test]
fn a_stuck_command_is_aborted_and_sent_again_without_a_reset() {
    let mut lab = Lab::started(Profile::default());
    for (count, (opcode, operation)) in
        (1..).zip([(Opcode::WRITE, write(0, 1)), (Opcode::FLUSH, Flush)])
    {
        lab.drive().inject(Fault::Stick(opcode));
        let start = lab.now();
        assert_eq!((lab.run(operation), (lab.now() - start).as_secs()), (Ok(()), 30));
        assert_eq!((lab.driver.counters().nvme_aborts, lab.driver.starts()), (count, 1));
    }
}

#[test]
fn a_slow_drive_is_left_alone_however_long_its_queue() {
    let latency = 25 * SECOND..=25 * SECOND;
    let mut lab = Lab::started(Profile::default());
    (lab.drive().profile.latency, lab.drive().profile.is_sequential) = (latency, true);
    let (results, took) = burst(&mut lab);
    assert_eq!((results, took.as_secs()), (vec![Ok(()); 10], 250));
    assert_eq!((lab.driver.counters().nvme_aborts, lab.driver.starts()), (0, 1));
}

#[test]
fn a_long_reset_hands_requests_back_as_not_ready_and_counts_as_a_failure_only_after_130_s() {
    for (start_seconds, state) in [(100, DriveState::Ready), (200, DriveState::Failed)] {
        let mut lab = Lab::started(profile(|it| it.version = (2, 0)));
        lab.drive().profile.start_time = start_seconds * SECOND;
        lab.drive().inject(Fault::Fatal);
        let (results, took) = burst(&mut lab);
        assert_eq!((results, took.as_secs()), (vec![Err(BlockError::NotReady); 10], 11));
        let took = lab.run_until(|lab| lab.driver.state() != DriveState::Starting);
        assert_eq!(
            (lab.driver.state(), took.as_secs()),
            (state, start_seconds.min(130) as u64 - 10)
        );
    }
}

#[test]
fn a_lost_command_is_noticed_amid_others_that_succeed() {
    let mut lab = Lab::started(Profile::default());
    lab.drive().inject(Fault::Lose(Opcode::WRITE));
    lab.submit(9, write(0, 1));
    let start = lab.now();
    while !lab.completions.iter().any(|done| done.tag == 9) {
        assert!(lab.now() - start < 62 * SECOND);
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
        (slow(100, 60), &[Fault::Hang]),
        (Profile::default(), &[Fault::Remove]),
        (Profile::default(), &[Fault::Fatal, Fault::NeverReady]),
        (profile(|it| it.has_function_reset = false), &[Fault::Wedge]),
    ] {
        let mut lab = Lab::started(profile);
        faults.iter().for_each(|&fault| lab.drive().inject(fault));
        let (results, took) = burst(&mut lab);
        let is_given_up =
            |it: &Outcome| matches!(it, Err(BlockError::Unavailable | BlockError::NotReady));
        assert!(results.iter().all(is_given_up), "{faults:?}: {results:?}");
        assert!(took <= LONGEST_STALL, "{faults:?}: {took:?}");
        lab.await_state(DriveState::Failed);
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
    assert_eq!((results, took.as_secs()), (vec![Err(BlockError::Unavailable); 10], 60));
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
fn a_loss_of_power_or_a_fatal_status_counts_as_a_loss_of_the_cache_if_there_is_one() {
    let mishaps: [fn(&mut Drive); 2] = [Drive::cut_power, |it| it.inject(Fault::Fatal)];
    for (mishap, has_cache) in mishaps.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut lab = Lab::started(profile(|it| it.has_volatile_cache = has_cache));
        assert_eq!((lab.run(write(0, 8)), lab.driver.cache_losses()), (Ok(()), 0));
        mishap(&mut lab.drive());
        assert_eq!((lab.run(Flush), lab.driver.cache_losses()), (Ok(()), has_cache.into()));
    }
}

#[test]
fn a_loss_of_power_in_the_middle_of_a_reset_is_noticed_too() {
    let mut lab = Lab::started(Profile::default());
    lab.drive().inject(Fault::Hang);
    lab.submit(1, Flush);
    lab.await_state(DriveState::Starting);
    lab.drive().cut_power();
    assert_eq!((lab.finish().result, lab.driver.cache_losses()), (Ok(()), 1));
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
