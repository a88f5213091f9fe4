//! Each command, and each way in which one can be refused or fail.

use bareib_nbd::CloseReason;
use bareib_platform::{BlockError, BlockOperation};
use bareib_sockets::StreamError;
use bareib_test_drive::{extent, noise};

use crate::messages::*;
use crate::rig::{BLOCK, DATA_BYTES, DISK_BYTES, PIECE, Rig};

const MAX_BYTES: usize = 32 << 20;

#[test]
fn each_command_is_acknowledged_only_after_the_drive_has_done_all_of_it() {
    use BlockOperation::{Deallocate, Flush, Write, WriteZeroes};
    let mut rig = Rig::new();
    let mut link = rig.open("disk", false);
    let (far, one) = (DISK_BYTES - BLOCK as u64, extent(DISK_BYTES / BLOCK as u64 - 1, 1));
    let zeroes = |fua, may_deallocate| vec![WriteZeroes { extent: one, fua, may_deallocate }];
    let fua_pieces = [extent(0, 32), extent(32, 1)].map(|extent| Write { extent, fua: true });
    let cases = [
        (write(0, 7, far, &[1; BLOCK]), vec![Write { extent: one, fua: false }]),
        (write(FUA, 7, 0, &vec![1; PIECE + BLOCK]), fua_pieces.into()),
        (request(FLUSH, 0, 7, 0, 0), vec![Flush]),
        (request(FLUSH, FUA, 7, 0, 0), vec![Flush]),
        (request(TRIM, 0, 7, 0, 0xffff_f000), vec![Deallocate(extent(0, 0xf_ffff))]),
        (request(TRIM, FUA, 7, far, BLOCK), vec![Deallocate(one), Flush]),
        (request(ZEROES, 0, 7, far, BLOCK), zeroes(false, true)),
        (request(ZEROES, FUA, 7, far, BLOCK), zeroes(true, true)),
        (request(ZEROES, NO_HOLE, 7, far, BLOCK), zeroes(false, false)),
    ];
    for (said, operations) in cases {
        rig.drive.allowance = operations.len() - 1;
        assert_eq!(rig.say(&mut link, &said), []);
        rig.drive.allowance = 1;
        assert_eq!(verdicts(&rig.say(&mut link, &[])), [(7, 0)]);
        assert_eq!(std::mem::take(&mut rig.drive.seen), operations);
    }
}

#[test]
fn a_refused_request_changes_nothing_and_the_next_is_understood() {
    let (last, data) = (DISK_BYTES - BLOCK as u64, vec![0x25; 2 * BLOCK]);
    let cases = [
        (request(READ, 0, 1, last, 2 * BLOCK), EINVAL),
        (request(READ, 0, 1, u64::MAX - 4095, 2 * BLOCK), EINVAL),
        (request(READ, 0, 1, last + 1, BLOCK), EINVAL),
        (request(READ, 0, 1, 0, MAX_BYTES + BLOCK), EINVAL),
        (request(READ, 4, 1, 0, BLOCK), EINVAL),
        (write(0, 1, last, &data), ENOSPC),
        (write(0, 1, DISK_BYTES - PIECE as u64, &vec![0; 2 * PIECE]), ENOSPC),
        (write(0, 1, DISK_BYTES - 1, &data[..2]), ENOSPC),
        (write(0, 1, u64::MAX, &data), ENOSPC),
        (write(NO_HOLE, 1, 0, &data), EINVAL),
        (write(0, 1, 0, &vec![0; MAX_BYTES + BLOCK]), EINVAL),
        (request(TRIM, 0, 1, last, 2 * BLOCK), EINVAL),
        (request(TRIM, FUA, 1, u64::MAX, 512), EINVAL),
        (request(ZEROES, 0, 1, last, 2 * BLOCK), ENOSPC),
        (request(ZEROES, 8, 1, 0, BLOCK), EINVAL),
        (request(FLUSH, 0, 1, 0, BLOCK), EINVAL),
        (request(5, 0, 1, 0, BLOCK), EINVAL),
        (request(7, 0, 1, 0, BLOCK), EINVAL),
        (request(0xffff, 0, 1, 0, 0), EINVAL),
    ];
    for is_structured in [false, true] {
        let mut rig = Rig::new();
        let mut link = rig.open("disk", is_structured);
        for (said, errno) in &cases {
            link.pipe.to_server.extend(said);
            let heard = rig.say(&mut link, &request(FLUSH, 0, 2, 0, 0));
            assert_eq!(verdicts(&heard), [(1, *errno), (2, 0)], "{:02x?}", &said[..28]);
        }
        assert!(rig.drive.seen.iter().all(|&it| it == BlockOperation::Flush));
        assert_eq!(rig.storage.exports()[0].statistics().refused(), cases.len() as u64);
    }
}

#[test]
fn a_read_only_export_can_only_be_read_and_flushed() {
    let mut rig = Rig::new();
    let mut link = rig.open("fixed", true);
    let changes = [TRIM, ZEROES].map(|command| request(command, 0, 1, 0, 512));
    for said in changes.into_iter().chain([write(0, 1, 0, &[1; 512]), write(FUA, 1, 0, &[])]) {
        assert_eq!(verdicts(&rig.say(&mut link, &said)), [(1, EPERM)]);
    }
    assert_eq!(
        rig.log()[2],
        "10.0.0.2: request for 512 bytes at 0 refused: the export is read-only"
    );
    assert_eq!(verdicts(&rig.say(&mut link, &request(FLUSH, 0, 2, 0, 0))), [(2, 0)]);
    let heard = rig.say(&mut link, &request(READ, FUA, 3, 0, 512));
    assert_eq!(replies(&heard, |_| (0, 512)), [(3, Ok(vec![0; 512]))]);
}

#[test]
fn empty_requests_succeed() {
    let mut rig = Rig::new();
    let (mut simple, mut structured) = (rig.open("disk", false), rig.open("disk", true));
    for command in [READ, WRITE, TRIM, ZEROES] {
        assert_eq!(verdicts(&rig.say(&mut simple, &request(command, 0, 1, 0, 0))), [(1, 0)]);
    }
    let heard = rig.say(&mut structured, &request(READ, 0, 1, 0, 0));
    assert_eq!(heard, bytes("668e33ef 0001 0000 0000000000000001 00000000"));
    assert_eq!(rig.drive.seen, []);
}

#[test]
fn the_longest_requests_pass_through_two_buffers() {
    let mut rig = Rig::with_shared_buffers(0, 0);
    for is_structured in [false, true] {
        let mut link = rig.open("disk", is_structured);
        let data = noise(1 + u64::from(is_structured), DATA_BYTES).repeat(MAX_BYTES / DATA_BYTES);
        assert_eq!(verdicts(&rig.say(&mut link, &write(0, 1, 0, &data))), [(1, 0)]);
        let heard = rig.say(&mut link, &request(READ, 0, 2, 0, MAX_BYTES));
        assert!(replies(&heard, |_| (0, MAX_BYTES)) == [(2, Ok(data))]);
        rig.reset(link);
    }
}

#[test]
fn d5_a_failure_in_any_piece_is_an_error_and_the_connection_goes_on() {
    let mut rig = Rig::new();
    for (is_structured, piece) in
        [false, true].into_iter().flat_map(|it| (0..6).map(move |n| (it, n)))
    {
        let mut link = rig.open("disk", is_structured);
        rig.drive.broken = piece * PIECE as u64..piece * PIECE as u64 + 1;
        let heard = rig.say(&mut link, &request(READ, 0, 1, 0, 6 * PIECE));
        assert_eq!(replies(&heard, |_| (0, 6 * PIECE)), [(1, Err(EIO))]);
        let heard = rig.say(&mut link, &write(0, 2, 0, &vec![0; 20 * PIECE]));
        assert_eq!(verdicts(&heard), [(2, EIO)]);
        assert_eq!((link.close_reason, rig.storage.usage().buffers), (None, 0));
        rig.reset(link);
    }
}

#[test]
fn d5_failed_flushes_and_a_full_drive_are_reported() {
    let mut rig = Rig::new();
    let mut link = rig.open("disk", false);
    (rig.drive.broken, rig.drive.fails_flushes) = (0..1, true);
    for said in [request(FLUSH, 0, 1, 0, 0), request(TRIM, FUA, 1, BLOCK as u64, BLOCK)] {
        assert_eq!(verdicts(&rig.say(&mut link, &said)), [(1, EIO)]);
    }
    rig.drive.error = BlockError::NoSpace;
    assert_eq!(verdicts(&rig.say(&mut link, &write(0, 1, 0, &[0; BLOCK]))), [(1, ENOSPC)]);
}

#[test]
fn d5_a_simple_reply_that_has_begun_is_cut_short_and_never_padded() {
    let mut rig = Rig::with_shared_buffers(0, 0);
    let mut link = rig.open("disk", false);
    rig.drive.broken = 3 * PIECE as u64..u64::MAX;
    let heard = rig.say(&mut link, &request(READ, 0, 1, 0, 6 * PIECE));
    let header = bytes("67446698 00000000 0000000000000001");
    assert!(heard == [&header, &rig.drive.data[..3 * PIECE]].concat());
    assert_eq!(link.close_reason, Some(CloseReason::ReadCutShort));
    assert_eq!(rig.journal.counters().nbd_reads_cut_short, 1);
    rig.reset(link);
}

#[test]
fn what_precedes_a_disconnect_is_carried_out_and_what_follows_is_not() {
    for end in [None, Some(StreamError::Finished), Some(StreamError::Reset)] {
        let mut rig = Rig::new();
        let mut link = rig.open("disk", false);
        let trims = (0..5).flat_map(|cookie| request(TRIM, FUA, cookie, 0, BLOCK));
        link.pipe.to_server.extend(trims.chain(request(DISC, 0, 0, 0, 0)));
        rig.drive.allowance = 0;
        rig.say(&mut link, &write(0, 9, 0, &[1; BLOCK]));
        link.pipe.end = end;
        while link.close_reason.is_none() {
            rig.drive.allowance = 1;
            rig.settle(&mut link);
        }
        let answered = if end == Some(StreamError::Reset) { 0 } else { 5 };
        assert_eq!(verdicts(&link.pipe.to_client).len(), answered);
        assert_eq!((link.close_reason, rig.drive.seen.len()), (Some(CloseReason::Done), 10));
        rig.reset(link);
    }
}

#[test]
fn a_write_that_ends_early_does_not_write_its_unfilled_buffer() {
    let mut rig = Rig::new();
    let mut link = rig.open("disk", false);
    link.pipe.end = Some(StreamError::Finished);
    rig.say(&mut link, &write(0, 1, 0, &[1; 2 * BLOCK])[..28 + BLOCK]);
    assert_eq!(link.close_reason, Some(CloseReason::Broken(StreamError::Finished)));
    assert_eq!(rig.drive.seen, []);
    rig.reset(link);
}

#[test]
fn lost_writes_fail_every_flush_of_their_address_until_it_has_left_in_order() {
    let mut rig = Rig::new();
    let (mut writer, mut flusher) = (rig.open("disk", false), rig.open("disk", false));
    assert_eq!(verdicts(&rig.say(&mut writer, &write(0, 1, 0, &[1; BLOCK]))), [(1, 0)]);
    rig.drive.cache_losses += 1;
    let flush = request(FLUSH, 0, 2, 0, 0);
    for _ in 0..2 {
        assert_eq!(verdicts(&rig.say(&mut flusher, &flush)), [(2, EIO)]);
    }
    for link in [&mut flusher, &mut writer] {
        rig.say(link, &request(DISC, 0, 0, 0, 0));
    }
    let mut link = rig.open("disk", false);
    assert_eq!(verdicts(&rig.say(&mut link, &flush)), [(2, 0)]);
}
