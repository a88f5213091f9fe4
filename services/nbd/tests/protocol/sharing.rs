//! Buffers, budgets and deadlines.

use bareib_nbd::CloseReason;
use bareib_test_drive::noise;

use crate::messages::*;
use crate::rig::{BLOCK, DATA_BYTES, OTHER_PEER, PIECE, Rig};

#[test]
fn writes_go_on_while_the_client_takes_no_reply() {
    for (large, small) in [(0, 0), (1, 0), (3, 2), (16, 32)] {
        for (is_structured, read_bytes) in [(false, 5 * PIECE), (true, 5 * PIECE), (false, BLOCK)] {
            let mut rig = Rig::with_shared_buffers(large, small);
            let (mut link, mut rival) = (rig.open("disk", is_structured), rig.open("disk", true));
            (link.pipe.sendable, rival.pipe.sendable) = (0, 0);
            let reads: Vec<_> = (0..40).flat_map(|n| request(READ, 0, n, 0, read_bytes)).collect();
            rig.say(&mut link, &reads);
            for cookie in 40..43 {
                // Whatever the link gives back, the rival takes.
                rig.say(&mut rival, &request(READ, 0, cookie, 0, DATA_BYTES));
                let data = noise(cookie, 3 * PIECE);
                rig.say(&mut link, &write(0, cookie, 1 << 20, &data));
                assert!(rig.drive.data[1 << 20..].starts_with(&data));
            }
            link.pipe.sendable = usize::MAX;
            let heard = rig.say(&mut link, &[]);
            let heard = replies(&heard, |cookie| (0, if cookie < 40 { read_bytes } else { 0 }));
            assert_eq!(heard.iter().filter(|(_, result)| result.is_ok()).count(), 43);
        }
    }
}

#[test]
fn reads_go_on_while_a_write_waits_for_its_data() {
    let mut rig = Rig::with_shared_buffers(0, 0);
    let mut link = rig.open("disk", false);
    let said = [request(READ, 0, 1, 0, 4 * PIECE), request(WRITE, 0, 2, 0, PIECE)].concat();
    let heard = replies(&rig.say(&mut link, &said), |_| (0, 4 * PIECE));
    assert!(heard == [(1, Ok(rig.drive.data[..4 * PIECE].into()))]);
}

#[test]
fn requests_run_together_up_to_the_depth_and_are_answered_as_they_end() {
    let mut rig = Rig::with_shared_buffers(4, 300);
    let mut link = rig.open("disk", false);
    rig.drive.allowance = 0;
    let reads: Vec<_> = (0..200).flat_map(|cookie| request(READ, 0, cookie, 0, BLOCK)).collect();
    rig.say(&mut link, &reads);
    assert_eq!(rig.drive.seen.len(), 128);
    rig.drive.allowance = usize::MAX;
    let heard = replies(&rig.say(&mut link, &[]), |_| (0, BLOCK));
    let mut cookies: Vec<_> = heard.iter().map(|&(cookie, _)| cookie).collect();
    assert!(!cookies.is_sorted());
    cookies.sort();
    assert_eq!(cookies, Vec::from_iter(0..200));
}

#[test]
fn one_pass_moves_a_bounded_amount() {
    let mut rig = Rig::new();
    let mut link = rig.open("disk", true);
    link.pipe.to_server.extend(request(READ, 0, 1, 0, DATA_BYTES));
    link.pipe.to_server.extend(write(NO_HOLE, 2, 0, &vec![0; DATA_BYTES]));
    link.pipe.to_server.extend(request(99, 0, 3, 0, 0).repeat(5000));
    let mut has_more = true;
    while has_more {
        (link.pipe.receivable, link.pipe.sendable) = (usize::MAX, usize::MAX);
        let requests = rig.journal.counters().nbd_requests;
        has_more = rig.pass(&mut link);
        assert!(usize::MAX - link.pipe.receivable.min(link.pipe.sendable) <= 5 * PIECE);
        assert!(rig.journal.counters().nbd_requests - requests <= 256);
    }
    assert_eq!(replies(&link.pipe.to_client, |_| (0, DATA_BYTES)).len(), 5002);
}

#[test]
fn neither_an_idle_client_nor_one_that_waits_for_the_drive_has_a_deadline() {
    let mut rig = Rig::with_shared_buffers(0, 0);
    let mut link = rig.open("disk", false);
    rig.wait(&mut link, 1 << 20);
    rig.drive.allowance = 0;
    rig.say(&mut link, &write(0, 1, 0, &vec![0; 4 * PIECE]));
    assert_eq!(link.session.poll_at(), None);
    rig.wait(&mut link, 1000);
    rig.drive.allowance = usize::MAX;
    assert_eq!(verdicts(&rig.say(&mut link, &[])), [(1, 0)]);
    assert_eq!((link.session.poll_at(), rig.storage.usage().buffers), (None, 0));
}

#[test]
fn a_paused_client_stays_for_as_long_as_it_starves_nobody() {
    let (read, write) = (request(READ, 0, 1, 0, DATA_BYTES), write(0, 1, 0, &vec![0; 4 * PIECE]));
    for (said, pace) in [(&read, (1, 1000)), (&write, (1000, 1000)), (&read, (usize::MAX, 1000))] {
        // Between them, these take every shared buffer.
        let mut rig = Rig::with_shared_buffers(3, 0);
        let mut links = [(); 2].map(|()| rig.open("disk", true));
        for link in &mut links {
            (link.pipe.receivable, link.pipe.sendable) = pace;
            link.pipe.to_server.extend(said);
            rig.settle(link);
        }
        for _ in 0..100 {
            links.iter_mut().for_each(|link| rig.wait(link, 30));
        }
        for link in &mut links {
            (link.pipe.receivable, link.pipe.sendable) = (usize::MAX, usize::MAX);
            let length = if said == &read { DATA_BYTES } else { 0 };
            assert!(replies(&rig.say(link, &[]), |_| (0, length))[0].1.is_ok());
        }
    }
}

#[test]
fn a_paused_client_goes_after_a_minute_if_another_lacks_its_buffers() {
    let mut rig = Rig::with_shared_buffers(1, 0);
    let (mut paused, mut active) = (rig.open("disk", true), rig.open("disk", true));
    paused.pipe.sendable = 0;
    rig.say(&mut paused, &request(READ, 0, 1, 0, DATA_BYTES));
    rig.wait(&mut paused, 30);
    rig.say(&mut active, &request(READ, 0, 1, 0, DATA_BYTES));
    rig.wait(&mut paused, 29);
    assert_eq!(paused.close_reason, None);
    rig.wait(&mut paused, 1);
    assert_eq!(paused.close_reason, Some(CloseReason::Starving("in the middle of a reply")));
    rig.reset(active);
}

#[test]
fn a_trickle_of_bytes_does_not_keep_a_place_that_another_needs_but_whole_pieces_do() {
    let (read, write) = (request(READ, 0, 1, 0, 4 * PIECE), write(0, 1, 0, &vec![0; 4 * PIECE]));
    let cases = [
        (&read, (1, usize::MAX), Some("in the middle of a request")),
        (&write, (1000, usize::MAX), Some("in the middle of a request")),
        (&read, (usize::MAX, 1000), Some("in the middle of a reply")),
        (&write, (PIECE / 4, usize::MAX), None),
        (&read, (usize::MAX, PIECE / 4), None),
    ];
    let mut rig = Rig::new();
    for (said, pace, activity) in cases {
        let (mut link, idlers) = (rig.open("disk", true), [(); 2].map(|()| rig.open("disk", true)));
        link.pipe.to_server.extend(said);
        for step in 0..if activity.is_some() { 7 } else { 20 } {
            assert_eq!(link.close_reason, None, "at step {step}");
            rig.say(&mut rig.dial(OTHER_PEER), &[FLAGS, &go("private")].concat());
            (link.pipe.receivable, link.pipe.sendable) = pace;
            rig.wait(&mut link, 10);
        }
        assert_eq!(link.close_reason, activity.map(CloseReason::Starving));
        for mut idler in idlers {
            rig.say(&mut idler, &request(DISC, 0, 0, 0, 0));
        }
        rig.reset(link);
    }
    assert_eq!(rig.journal.counters().nbd_timeouts, 3);
}
