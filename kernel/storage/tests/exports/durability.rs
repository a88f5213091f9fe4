//! When a write is safe, and who is told if it was not.

use bareib_platform::{BlockError, BlockOperation, Lba};
use bareib_storage::{BlockPart, Cache, Client, IoError, Operation};

use crate::rig::{BLOCK, Rig, config, drive, extent, write};

fn write_back() -> Rig {
    let mut config = config(&["serial:S/1"]);
    config.access.cache = Some(Cache::WriteBack);
    Rig::new(&config, [drive("S")])
}

impl Rig {
    fn flush(&mut self, client: &Client) -> Result<(), IoError> {
        self.run(client, Operation::Flush, &[]).map(drop)
    }

    fn writer(&mut self, host: u8) -> Client {
        let client = self.attach_nbd(host);
        self.run(&client, write(0, 1), &[]).unwrap();
        client
    }
}

#[test]
fn every_kind_of_write_has_fua_unless_the_export_is_write_back() {
    for (mut rig, has_fua) in
        [(Rig::new(&config(&["serial:S/1"]), [drive("S")]), true), (write_back(), false)]
    {
        let client = rig.attach(0).unwrap();
        let (extent, part, fua) =
            (extent(0, 1), BlockPart { block: Lba(0), offset: 1, bytes: 1 }, false);
        for operation in [
            Operation::Write { extent, fua },
            Operation::WriteZeroes { extent, fua, may_deallocate: true },
            Operation::CompareAndWrite { extent, fua },
            Operation::WritePart { part, fua },
            Operation::ZeroPart { part, fua },
        ] {
            rig.run(&client, operation, &[0; 2 * BLOCK]).unwrap();
            let last = rig.drives[0].seen.pop();
            assert_eq!(last, Some(BlockOperation::Write { extent, fua: has_fua }));
        }
    }
}

#[test]
fn a_loss_is_reported_to_every_host_that_had_unflushed_writes_and_to_no_other() {
    for is_flush_that_fails in [false, true] {
        let mut rig = write_back();
        let flushed = rig.writer(2);
        rig.flush(&flushed).unwrap();
        let (first, second, reader) = (rig.writer(3), rig.writer(4), rig.attach_nbd(5));
        let (sibling, departed) = (rig.attach_nbd(4), rig.writer(6));
        rig.storage.detach(departed);
        if is_flush_that_fails {
            rig.drives[0].fails_flushes = true;
            assert_eq!(rig.flush(&reader), Err(IoError::WritesLost));
            rig.drives[0].fails_flushes = false;
        } else {
            rig.drives[0].cache_losses += 1;
        }
        assert_eq!([rig.flush(&flushed), rig.flush(&reader)], [Ok(()); 2]);
        let returned = rig.attach_nbd(6);
        // A second try must not succeed either.
        for client in [&first, &second, &sibling, &returned].repeat(2) {
            assert_eq!(rig.flush(client), Err(IoError::WritesLost));
        }
        assert!(rig.log()[0].contains("3 hosts had unflushed writes"));
        assert_eq!(rig.storage.counters().storage_write_losses, 3);
    }
}

#[test]
fn a_host_is_rid_of_a_loss_only_once_it_has_been_told_and_has_left_in_order() {
    let mut rig = write_back();
    let mut client = rig.writer(2);
    rig.drives[0].cache_losses += 1;
    rig.settle();
    for (is_told, is_orderly) in [(false, true), (true, false), (true, true)] {
        if is_told {
            assert_eq!(rig.flush(&client), Err(IoError::WritesLost));
        }
        if is_orderly {
            rig.storage.part_in_order(&client);
        }
        rig.storage.detach(client);
        client = rig.attach_nbd(2);
    }
    assert_eq!(rig.flush(&client), Ok(()));
}

#[test]
fn a_flush_covers_only_the_writes_that_ended_before_it_began() {
    let mut rig = write_back();
    let (writer, flusher) = (rig.attach_nbd(2), rig.attach_nbd(3));
    rig.drives[0].is_paused = true;
    rig.submit(&writer, write(0, 1), &[]);
    rig.submit(&flusher, Operation::Flush, &[]);
    rig.settle();
    rig.drives[0].is_paused = false;
    assert!(rig.finish(&writer).is_ok() && rig.finish(&flusher).is_ok());
    rig.drives[0].cache_losses += 1;
    assert_eq!(rig.flush(&writer), Err(IoError::WritesLost));
}

#[test]
fn a_flush_that_the_drive_never_answered_is_no_loss() {
    let mut rig = write_back();
    let client = rig.writer(2);
    (rig.drives[0].fails_flushes, rig.drives[0].error) = (true, BlockError::Unavailable);
    assert_eq!(rig.flush(&client), Err(BlockError::Unavailable.into()));
    rig.drives[0].fails_flushes = false;
    assert_eq!(rig.flush(&client), Ok(()));
}

#[test]
fn hosts_beyond_the_table_are_written_through() {
    let mut rig = write_back();
    for host in 0..300 {
        let client = rig.attach(0).unwrap();
        rig.storage.identify(&client, &format!("host {host}"));
        rig.run(&client, write(0, 1), &[]).unwrap();
        let expected = BlockOperation::Write { extent: extent(0, 1), fua: host >= 256 };
        assert_eq!(rig.drives[0].seen.pop(), Some(expected), "{host}");
        rig.storage.detach(client);
    }
}

#[test]
fn for_a_drive_that_ignores_fua_a_flush_follows_each_write_and_must_succeed() {
    let mut config = config(&["serial:S/1"]);
    for (setting, ignores_fua, pieces) in [(Some(true), false, 2), (Some(false), true, 1)] {
        let mut drive = drive("S");
        (config.access.flushes_for_fua, drive.disks[0].ignores_fua) = (setting, ignores_fua);
        let mut rig = Rig::new(&config, [drive]);
        let _client = rig.writer(2);
        assert_eq!(rig.drives[0].seen.len(), pieces);
    }
    let mut drive = drive("S");
    (config.access.flushes_for_fua, drive.disks[0].ignores_fua) = (None, true);
    let mut rig = Rig::new(&config, [drive]);
    let client = rig.attach(0).unwrap();
    let (part, fua) = (BlockPart { block: Lba(0), offset: 1, bytes: 1 }, false);
    for (operation, flushes) in [
        (write(0, 1), 1),
        (Operation::WriteZeroes { extent: extent(0, 1000), fua, may_deallocate: true }, 1),
        (Operation::CompareAndWrite { extent: extent(0, 1), fua }, 1),
        (Operation::WritePart { part, fua }, 1),
        (Operation::Read(extent(0, 1)), 0),
    ] {
        rig.run(&client, operation, &[0; 2 * BLOCK]).unwrap();
        let seen = std::mem::take(&mut rig.drives[0].seen);
        let first_flush = seen.iter().position(|&it| it == BlockOperation::Flush);
        assert_eq!(first_flush.unwrap_or(seen.len()), seen.len() - flushes, "{seen:?}");
    }
    rig.drives[0].fails_flushes = true;
    assert_eq!(rig.run(&client, write(0, 1), &[]), Err(IoError::WritesLost));
    (rig.drives[0].fails_flushes, rig.drives[0].allowance) = (false, 1);
    rig.submit(&client, write(0, 1), &[]);
    rig.settle();
    (rig.drives[0].cache_losses, rig.drives[0].allowance) = (1, usize::MAX);
    assert_eq!(rig.finish(&client), Err(IoError::WritesLost));
    assert!(rig.run(&client, write(0, 1), &[]).is_ok());
}

#[test]
fn one_client_does_not_take_a_loss_away_from_the_others_of_its_host() {
    let mut rig = write_back();
    let (first, second) = (rig.writer(2), rig.writer(2));
    rig.drives[0].cache_losses += 1;
    for client in [first, second] {
        assert_eq!(rig.flush(&client), Err(IoError::WritesLost));
        rig.storage.part_in_order(&client);
        rig.storage.detach(client);
    }
    let client = rig.attach_nbd(2);
    assert_eq!(rig.flush(&client), Ok(()));
}

#[test]
fn a_client_from_before_a_restart_is_written_through_since_it_may_never_flush() {
    let mut rig = write_back();
    let client = rig.attach(0).unwrap();
    assert!(rig.storage.doubt_earlier_writes(&client));
    rig.run(&client, write(0, 1), &[]).unwrap();
    assert_eq!(rig.drives[0].seen, [BlockOperation::Write { extent: extent(0, 1), fua: true }]);
}
