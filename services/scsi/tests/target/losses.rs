//! Initiators whose data has been lost, with a drive's cache or in a restart.

use bareib_test_drive::Drive;
use bareib_test_rigs::scsi::*;

/// Both are hardware errors, which Linux does not retry.
const WRITES_LOST: u32 = 0x04_0c00;
const UNIT_FAILURE: u32 = 0x04_3e01;
const FLUSH: &str = "35";
const READ_CAPACITY: &str = "25";

fn ram() -> Rig {
    Rig::with("ram:64K", Drive::new(8, BLOCK), 16)
}

#[test]
fn a_failed_flush_fails_on_every_path_and_session_of_a_writer_until_it_logs_out() {
    let mut rig = Rig::write_back();
    rig.log_in("iqn.other", 1, false);
    assert_eq!(rig.result(3, READ_CAPACITY), GOOD);
    assert_eq!(rig.run(3, write(0, 1, 0), &[1; BLOCK]).result(), GOOD);
    rig.drive.fails_flushes = true;
    assert_eq!(rig.result(0, FLUSH), WRITES_LOST);
    rig.drive.fails_flushes = false;
    assert_eq!(rig.result(0, FLUSH), GOOD, "it had not written");
    for (isid, is_resumed) in [(1, true), (2, false)] {
        rig.log_in("iqn.other", isid, is_resumed);
        assert_eq!([rig.result(3, FLUSH), rig.result(3, FLUSH)], [WRITES_LOST; 2]);
    }
    rig.log_out();
    rig.log_in("iqn.other", 3, false);
    assert_eq!([rig.result(3, READ_CAPACITY), rig.result(3, FLUSH)], [GOOD; 2]);
}

#[test]
fn a_session_from_before_a_restart_gets_errors_from_a_ram_disk_as_often_as_it_returns() {
    let mut rig = ram();
    for _ in 0..2 {
        rig.log_in("iqn.old", 1, true);
        assert_eq!(rig.result(3, READ_CAPACITY), GOOD);
        assert_eq!(rig.read_and_write(), [UNIT_FAILURE; 2]);
    }
    assert!(rig.log()[0].starts_with("a session is from before the restart: its data is gone"));
    rig.log_out();
    rig.log_in("iqn.old", 1, false);
    assert_eq!((rig.result(3, READ_CAPACITY), rig.read_and_write()), (GOOD, [GOOD; 2]));
}

#[test]
fn so_does_one_that_looks_new_but_goes_straight_to_its_blocks() {
    let mut rig = ram();
    assert_eq!(rig.run(0, write(0, 128, 0), &[1; 128 * BLOCK]).result(), GOOD);
    for first in [read(0, 1), write(0, 1, 0)] {
        rig.log_in("iqn.old", 1, false);
        assert_eq!(rig.result(3, "12 01 80 00ff"), GOOD);
        assert_eq!(rig.run(3, first, &[2; BLOCK]).result(), UNIT_FAILURE);
        assert_eq!((rig.result(3, "00"), rig.read_and_write()), (GOOD, [UNIT_FAILURE; 2]));
    }
    rig.log_in("iqn.new", 1, false);
    assert_eq!((rig.result(3, "00"), rig.read_and_write()), (GOOD, [GOOD; 2]));
}

#[test]
fn one_that_has_only_lost_its_connection_goes_on_in_either_way() {
    for mut rig in [ram(), Rig::write_back()] {
        rig.log_in("iqn.patient", 1, false);
        assert_eq!(rig.result(3, READ_CAPACITY), GOOD);
        for (isid, is_resumed) in [(1, true), (1, true), (2, false)] {
            rig.log_in("iqn.patient", isid, is_resumed);
            assert_eq!((rig.read_and_write(), rig.result(3, FLUSH)), ([GOOD; 2], GOOD));
        }
        assert_eq!(rig.scsi.counters().scsi_stale_sessions, 0);
    }
}

#[test]
fn after_a_restart_a_flush_fails_only_where_a_volatile_cache_was_in_use() {
    for is_resumed in [true, false] {
        let mut protected = Drive::new(BLOCKS, BLOCK);
        protected.disks[0].has_volatile_cache = false;
        for (mut rig, expected) in [
            (Rig::write_back(), WRITES_LOST),
            (Rig::usual(), GOOD),
            (Rig::with("serial:S1,writeback", protected, 16), GOOD),
        ] {
            rig.log_in("iqn.old", 1, is_resumed);
            assert_eq!((rig.read_and_write(), rig.result(3, FLUSH)), ([GOOD; 2], expected));
        }
    }
}
