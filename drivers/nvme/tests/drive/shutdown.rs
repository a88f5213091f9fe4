//! Shutting down a drive that is not running. The simulation has those that are.

use std::task::Poll;
use std::time::Duration;

use bareib_drive::{Fault, Profile};
use bareib_platform::{BlockDevice, DriveState};

use crate::lab::{Lab, SECOND, profile, write};

/// Returns whether all went well, how many shutdowns the drive has seen, and the whole seconds.
fn shut_down(mut lab: Lab) -> (bool, u64, u64) {
    let start = lab.now();
    loop {
        lab.machine.poll_drives();
        let progress = lab.driver.poll_shutdown(lab.now());
        assert_eq!(lab.drive().take_violations(), []);
        if let Poll::Ready(outcome) = progress {
            assert!(!lab.drive().could_touch_buffers());
            return (
                outcome.is_ok(),
                lab.drive().counters().shutdowns,
                (lab.now() - start).as_secs(),
            );
        }
        assert!(lab.now() - start < 100 * SECOND);
        lab.machine.subnet().advance_to(lab.now() + Duration::from_millis(2));
    }
}

#[test]
fn a_drive_that_is_still_starting_is_waited_for_a_while() {
    let slow = |seconds| Lab::new(profile(|it| it.start_time = seconds * SECOND), 0);
    assert_eq!(shut_down(slow(3)), (true, 1, 3));
    assert_eq!(shut_down(slow(60)), (false, 0, 10));
}

#[test]
fn a_drive_that_has_failed_gets_one_more_start_so_that_it_can_save_its_cache() {
    // One that ignores its reset is still waiting to be given a function level reset.
    for (fault, shutdowns, seconds) in
        [(Fault::Stall, 1, 0), (Fault::Wedge, 1, 0), (Fault::Remove, 0, 0)]
    {
        let mut lab = Lab::started(Profile::default());
        lab.drive().inject(fault);
        assert!(lab.run(write(0, 1)).is_err());
        assert_eq!(shut_down(lab), (false, shutdowns, seconds), "{fault:?}");
    }
}

#[test]
fn a_drive_that_cannot_be_driven_holds_nothing_up() {
    for profile in [profile(|it| it.table_bar = None), profile(|it| it.smallest_page_shift = 4)] {
        let mut lab = Lab::new(profile, 0);
        lab.run_for(100 * SECOND);
        assert_eq!((lab.driver.state(), shut_down(lab)), (DriveState::Failed, (false, 0, 0)));
    }
}
