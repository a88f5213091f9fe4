//! What operations do to a disk.

use bareib_platform::{BlockError, BlockOperation, DriveState, Lba};
use bareib_storage::{BlockPart, Cache, IoError, Operation, Usage};

use crate::rig::{BLOCK, BLOCKS, Rig, config, drive, extent, write};

#[test]
fn any_run_of_operations_matches_a_plain_array_whatever_the_drive_s_limits() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut drive = drive("S");
        drive.disks[0].max_transfer_blocks = [1, 7, 4096][seed as usize % 3];
        drive.disks[0].max_zero_blocks = [0, 100][seed as usize % 2];
        let mut rig =
            Rig::new(&config(&[if seed < 20 { "serial:S/1" } else { "ram:1M" }]), [drive]);
        let client = rig.attach(0).unwrap();
        let mut oracle = vec![0; BLOCKS as usize * BLOCK];
        for _ in 0..100 {
            let kind = random.u8(..4);
            let blocks = random.u64(..=[256, 256, 1000, 128][usize::from(kind)]);
            let at = extent(random.u64(..=BLOCKS - blocks), blocks);
            let known = &mut oracle[at.start.0 as usize * BLOCK..][..blocks as usize * BLOCK];
            let mut fresh = vec![0; known.len()];
            random.fill(&mut fresh);
            let (operation, data) = match kind {
                0 => (Operation::Read(at), Vec::new()),
                1 => (write(at.start.0, blocks), fresh.clone()),
                2 => (
                    Operation::WriteZeroes { extent: at, fua: false, may_deallocate: true },
                    Vec::new(),
                ),
                _ => (
                    Operation::CompareAndWrite { extent: at, fua: false },
                    [&*known, &fresh].concat(),
                ),
            };
            let returned = rig.run(&client, operation, &data).unwrap();
            match kind {
                0 => assert!(returned[..known.len()] == *known, "seed {seed}"),
                2 => known.fill(0),
                _ => known.copy_from_slice(&fresh),
            }
        }
        assert!(seed >= 20 || rig.drives[0].data == oracle, "seed {seed}");
        rig.storage.detach(client);
        assert_eq!(rig.storage.usage(), Usage::default());
    }
}

#[test]
fn every_piece_of_an_operation_with_fua_has_fua() {
    let mut drive = drive("S");
    drive.disks[0].max_transfer_blocks = 2;
    let mut config = config(&["serial:S/1"]);
    config.access.cache = Some(Cache::WriteBack);
    let mut rig = Rig::new(&config, [drive]);
    let client = rig.attach(0).unwrap();
    let (extent, fua) = (extent(0, 4), true);
    rig.run(&client, Operation::WriteZeroes { extent, fua, may_deallocate: false }, &[]).unwrap();
    rig.run(&client, Operation::CompareAndWrite { extent, fua }, &[0; 8 * BLOCK]).unwrap();
    rig.run(&client, Operation::Write { extent, fua }, &[]).unwrap();
    rig.run(&client, Operation::Flush, &[]).unwrap();
    let seen = &rig.drives[0].seen;
    assert_eq!(
        seen.iter().filter(|it| matches!(it, BlockOperation::Write { fua: true, .. })).count(),
        6
    );
    assert_eq!((seen.len(), seen.last()), (9, Some(&BlockOperation::Flush)));
}

#[test]
fn of_two_clients_that_compare_and_write_one_wins() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let clients = [rig.attach(0).unwrap(), rig.attach(0).unwrap()];
    let swap = Operation::CompareAndWrite { extent: extent(5, 1), fua: false };
    for (client, mark) in clients.iter().zip([1, 2]) {
        let mut data = [0; 2 * BLOCK];
        data[BLOCK + 9] = mark;
        rig.submit(client, swap, &data);
    }
    assert!(rig.finish(&clients[0]).is_ok());
    assert_eq!(rig.finish(&clients[1]), Err(IoError::Miscompare(9)));
    assert_eq!(rig.drives[0].data[5 * BLOCK + 9], 1);
}

#[test]
fn a_comparison_in_pieces_names_the_first_difference_and_needs_no_right_to_write() {
    let mut drive = drive("S");
    drive.disks[0].max_transfer_blocks = 2;
    (drive.data[4 * BLOCK + 7], drive.data[5 * BLOCK]) = (1, 1);
    let mut rig = Rig::new(&config(&["nvme0,ro"]), [drive]);
    let client = rig.attach(0).unwrap();
    let mut compare =
        |blocks| rig.run(&client, Operation::Compare(extent(1, blocks)), &[0; 5 * BLOCK]).map(drop);
    assert_eq!(compare(3), Ok(()));
    assert_eq!(compare(5), Err(IoError::Miscompare(3 * BLOCK + 7)));
}

#[test]
fn no_write_comes_between_a_comparison_and_its_write() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let client = rig.attach(0).unwrap();
    rig.submit(&client, write(1, 1), &[]);
    rig.submit(
        &client,
        Operation::CompareAndWrite { extent: extent(2, 1), fua: false },
        &[0; BLOCK],
    );
    rig.submit(&client, write(3, 1), &[]);
    rig.drives[0].is_paused = true;
    rig.settle();
    assert_eq!(rig.drives[0].seen.len(), 1);
    rig.drives[0].is_paused = false;
    rig.settle();
    let written = |start| BlockOperation::Write { extent: extent(start, 1), fua: true };
    assert_eq!(
        rig.drives[0].seen,
        [written(1), BlockOperation::Read(extent(2, 1)), written(2), written(3)]
    );
}

#[test]
fn what_is_refused_never_reaches_the_drive() {
    let mut rig = Rig::new(&config(&["serial:S/1", "nvme0,ro"]), [drive("S")]);
    let (writer, reader) = (rig.attach(0).unwrap(), rig.attach(1).unwrap());
    for (start, blocks) in [(BLOCKS, 1), (BLOCKS + 1, 0), (1, BLOCKS), (u64::MAX, 2), (2, u64::MAX)]
    {
        assert_eq!(rig.run(&writer, write(start, blocks), &[]), Err(IoError::OutOfRange));
    }
    assert_eq!(rig.run(&writer, write(0, 257), &[]), Err(IoError::TooLarge));
    let (extent, fua) = (extent(0, 1), false);
    for change in [
        write(0, 1),
        Operation::Deallocate(extent),
        Operation::WriteZeroes { extent, fua, may_deallocate: false },
        Operation::CompareAndWrite { extent, fua },
    ] {
        assert_eq!(rig.run(&reader, change, &[]), Err(IoError::ReadOnly));
    }
    assert_eq!(rig.drives[0].seen, []);
    let refused: Vec<_> =
        rig.storage.exports().iter().map(|it| it.statistics().refused()).collect();
    assert_eq!(refused, [6, 4]);
}

#[test]
fn a_failed_drive_gives_errors_and_leaves_other_exports_alone() {
    let mut rig = Rig::new(&config(&["serial:S/1", "serial:T/1"]), [drive("S"), drive("T")]);
    let (first, second) = (rig.attach(0).unwrap(), rig.attach(1).unwrap());
    rig.drives[0].broken = 0..1;
    assert_eq!(rig.run(&first, write(0, 1), &[]), Err(BlockError::Medium.into()));

    // Requests wait for a reset, and fail with it.
    rig.drives[0].state = DriveState::Starting;
    rig.submit(&first, write(0, 1), &[]);
    assert!(rig.run(&second, write(0, 8), &[]).is_ok());
    assert!(rig.storage.next_completion(&first).is_none());
    rig.drives[0].state = DriveState::Failed;
    assert_eq!(rig.finish(&first), Err(BlockError::Unavailable.into()));

    (rig.drives[0].state, rig.drives[0].starts, rig.drives[0].broken) =
        (DriveState::Ready, 2, 0..0);
    assert!(rig.run(&first, write(0, 2), &[]).is_ok());
    let (_, writes) =
        rig.storage.exports()[0].statistics().kinds().find(|it| it.0 == "write").unwrap();
    assert_eq!((writes.count, writes.errors, writes.bytes), (3, 2, 1024));
}

#[test]
fn parts_of_one_block_are_all_kept_however_their_writers_interleave() {
    for seed in 0..20 {
        let mut drive = drive("S");
        drive.random.seed(seed);
        let mut rig = Rig::new(&config(&["serial:S/1"]), [drive]);
        let clients = [2, 3, 4].map(|host| rig.attach_nbd(host));
        let part = |offset| BlockPart { block: Lba(5), offset, bytes: 100 };
        let fua = false;
        rig.submit(&clients[0], write(5, 1), &[9; BLOCK]);
        rig.submit(&clients[1], Operation::WritePart { part: part(1), fua }, &[1; BLOCK]);
        rig.submit(&clients[2], Operation::WritePart { part: part(101), fua }, &[2; BLOCK]);
        rig.submit(&clients[0], Operation::ZeroPart { part: part(412), fua }, &[3; BLOCK]);
        [0, 1, 2, 0].into_iter().for_each(|who| _ = rig.finish(&clients[who]).unwrap());
        let expected = [&[9][..], &[1; 100], &[2; 100], &[9; 211], &[0; 100]].concat();
        assert_eq!(rig.drives[0].data[5 * BLOCK..6 * BLOCK], expected);
        let overlong = Operation::ZeroPart { part: part(413), fua };
        assert_eq!(rig.run(&clients[0], overlong, &[]), Err(IoError::OutOfRange));
    }
}

#[test]
fn during_a_reset_scsi_is_told_to_wait_and_nbd_is_kept_waiting() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let (scsi, nbd) = (rig.attach(0).unwrap(), rig.attach_nbd(3));
    rig.drives[0].is_paused = true;
    rig.submit(&scsi, write(1, 1), &[1; BLOCK]);
    rig.submit(&nbd, write(2, 1), &[2; BLOCK]);
    rig.settle();
    // The drive hands back what it was given.
    let drive = &mut rig.drives[0];
    (drive.state, drive.is_paused) = (DriveState::Starting, false);
    (drive.broken, drive.error) = (0..u64::MAX, BlockError::NotReady);
    rig.wait(10);
    assert!(rig.storage.next_completion(&scsi).is_none() && rig.storage.poll_at().is_some());
    rig.wait(1);
    assert_eq!(rig.finish(&scsi), Err(BlockError::NotReady.into()));
    rig.wait(100);
    assert!(rig.storage.next_completion(&nbd).is_none());
    (rig.drives[0].state, rig.drives[0].starts, rig.drives[0].broken) =
        (DriveState::Ready, 2, 0..0);
    assert!(rig.finish(&nbd).is_ok());
    assert_eq!((rig.drives[0].data[BLOCK], rig.drives[0].data[2 * BLOCK]), (0, 2));
    assert_eq!(rig.storage.poll_at(), rig.next_health_reading());
}

#[test]
fn a_write_fault_can_stand_for_a_full_drive() {
    let mut config = config(&["serial:S/1"]);
    config.access.write_fault_is_no_space = Some(true);
    let mut rig = Rig::new(&config, [drive("S")]);
    let client = rig.attach(0).unwrap();
    rig.drives[0].broken = 0..1;
    assert_eq!(rig.run(&client, write(0, 1), &[]), Err(BlockError::NoSpace.into()));
    let read = Operation::Read(extent(0, 1));
    assert_eq!(rig.run(&client, read, &[]), Err(BlockError::Medium.into()));
}

#[test]
fn a_request_that_keeps_crashing_its_drive_is_given_up() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let client = rig.attach_nbd(2);
    (rig.drives[0].broken, rig.drives[0].error) = (0..1, BlockError::NotReady);
    assert_eq!(rig.run(&client, write(0, 1), &[]), Err(BlockError::Unavailable.into()));
    assert_eq!(rig.drives[0].seen.len(), 2);
}

#[test]
fn a_comparison_that_has_the_export_to_itself_is_told_to_wait_too() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let client = rig.attach(0).unwrap();
    rig.drives[0].is_paused = true;
    rig.submit(&client, Operation::CompareAndWrite { extent: extent(0, 1), fua: false }, &[]);
    rig.settle();
    let drive = &mut rig.drives[0];
    (drive.state, drive.is_paused) = (DriveState::Starting, false);
    (drive.broken, drive.error) = (0..1, BlockError::NotReady);
    rig.wait(11);
    assert_eq!(rig.finish(&client), Err(BlockError::NotReady.into()));
    (rig.drives[0].state, rig.drives[0].starts) = (DriveState::Ready, 2);
    assert!(rig.run(&client, write(1, 1), &[]).is_ok());
}
