//! What a loss costs, in time and in bytes sent again. A round trip takes 0.1 ms.

use std::time::Duration;

use bareib_sockets::Connection;

use crate::peer::Peer;
use crate::rig::{Pair, noise};

const SEGMENT_BYTES: usize = 2004;
const SEGMENTS: usize = 40;

/// Sends `bytes`, and returns how long they took to arrive.
fn carry(pair: &mut Pair, near: &Connection, far: &Connection, bytes: usize) -> Duration {
    let (data, start) = (noise(1, bytes), pair.now);
    let (mut sent, mut received) = (0, Vec::new());
    while received.len() < bytes {
        assert!(pair.now - start < Duration::from_secs(20), "the stream stalls");
        sent += pair.near.sockets.send_slice(near, &data[sent..]).unwrap();
        pair.run_for(50e-6);
        received.extend(pair.far.read(far).0);
    }
    assert!(received == data);
    pair.now - start
}

/// A connection whose congestion window has opened.
fn warm(offloads: bool) -> (Pair, Connection, Connection) {
    let (mut pair, near, far) = Pair::connected(1);
    if offloads {
        pair.near.wire.offload();
    }
    carry(&mut pair, &near, &far, 500_000);
    pair.run_for(0.006);
    (pair.near.wire.sent, pair.near.wire.sent_bytes) = (0, 0);
    (pair, near, far)
}

/// The time for a burst of which `doomed` are lost, and how many segments' worth it took beyond.
fn cost(doomed: impl IntoIterator<Item = usize>, offloads: bool) -> (Duration, usize) {
    let (mut pair, near, far) = warm(offloads);
    pair.near.wire.doomed.extend(doomed);
    let time = carry(&mut pair, &near, &far, SEGMENTS * SEGMENT_BYTES);
    pair.run_for(1.0);
    (time, pair.near.wire.sent_bytes / 2044 - SEGMENTS)
}

#[test]
fn all_holes_together_cost_one_round_trip_and_only_their_own_bytes() {
    let cases =
        [vec![0], vec![20], vec![38], vec![3, 9, 30], vec![1, 3, 5, 7, 9, 20], (5..20).collect()];
    for (offloads, doomed) in
        [false, true].into_iter().flat_map(|it| cases.clone().map(|case| (it, case)))
    {
        let (time, extra) = cost(doomed.clone(), offloads);
        assert!(time <= Duration::from_micros(200), "{doomed:?}: {time:?}");
        assert_eq!(extra, doomed.len(), "{doomed:?}");
    }
}

#[test]
fn a_lost_tail_or_a_lost_repair_costs_milliseconds() {
    for doomed in [(30..SEGMENTS).collect(), (0..SEGMENTS).collect(), vec![5, SEGMENTS]] {
        let (time, extra) = cost(doomed.clone(), true);
        assert!(time < Duration::from_millis(16), "{doomed:?}: {time:?}");
        assert_eq!(extra, doomed.len(), "{doomed:?}");
    }
    // The peer may be delaying its acknowledgement of a single segment.
    assert!(cost([SEGMENTS - 1], true).0 < Duration::from_millis(62));
}

#[test]
fn a_peer_that_is_only_slow_is_sent_one_segment_and_costs_no_window() {
    let (mut pair, near, far) = warm(true);
    let data = noise(1, SEGMENTS * SEGMENT_BYTES);
    pair.near.write(&near, &data);
    pair.near.transmit(pair.now);
    pair.near
        .wire
        .packets
        .iter_mut()
        .for_each(|(arrival, _)| *arrival += Duration::from_millis(15));
    pair.run_for(0.009);
    pair.near.wire.loss_percent = 100;
    pair.run_for(0.002);
    pair.near.wire.loss_percent = 0;
    pair.run_for(0.1);
    assert!(pair.far.read(&far).0 == data);
    assert_eq!(pair.near.wire.sent, SEGMENTS + 1);
    pair.run_for(0.001);
    assert_eq!(carry(&mut pair, &near, &far, data.len()), Duration::from_micros(50));
}

#[test]
fn a_new_connection_starts_with_ten_segments_and_a_loss_halves_the_window() {
    let (mut pair, near, _far) = Pair::connected(1);
    pair.near.write(&near, &noise(1, 100_000));
    let first = pair.near.sent();
    assert_eq!(first.iter().map(|it| it.len() - 40).sum::<usize>() / SEGMENT_BYTES, 10);
    first[1..].iter().for_each(|packet| pair.far.receive(pair.now, packet));
    let mut flight = Vec::new();
    for expected_segments in [1, 5] {
        flight.iter().for_each(|packet: &Vec<u8>| pair.far.receive(pair.now, packet));
        pair.far.sent().iter().for_each(|ack| pair.near.receive(pair.now, ack));
        flight = pair.near.sent();
        let bytes = flight.iter().map(|it| it.len() - 40).sum::<usize>();
        assert_eq!(bytes / SEGMENT_BYTES, expected_segments);
    }
}

#[test]
fn one_loss_in_a_hundred_leaves_a_good_part_of_the_speed() {
    let time = |percent| {
        let (mut pair, near, far) = warm(true);
        pair.set_loss_percent(percent);
        carry(&mut pair, &near, &far, 20 << 20)
    };
    let (clean, lossy) = (time(0), time(1));
    assert!(lossy < 20 * clean, "{lossy:?} against {clean:?}");
}

#[test]
fn a_steady_stream_draws_few_acknowledgements_and_a_pause_draws_one_soon() {
    let (mut pair, near, far) = Pair::connected(1);
    carry(&mut pair, &near, &far, 500_000);
    let data = noise(1, SEGMENT_BYTES);
    let acks_for = |pair: &mut Pair, segments| {
        let before = pair.far.wire.sent;
        for _ in 0..segments {
            pair.near.write(&near, &data);
            pair.run_for(100e-6);
            pair.far.read(&far);
        }
        pair.far.wire.sent - before
    };
    // One for each eighth of the buffer.
    assert!((18..=22).contains(&acks_for(&mut pair, 170)));
    acks_for(&mut pair, 3);
    pair.run_for(0.0051);
    assert_eq!(pair.near.sockets.unacknowledged(&near), 0);
    // That sender may have been waiting, so now it takes four buffers to earn another hold.
    assert_eq!(acks_for(&mut pair, 250), 250);
    acks_for(&mut pair, 20);
    assert!(acks_for(&mut pair, 170) <= 22);
}

#[test]
fn data_that_follows_one_unanswered_segment_keeps_the_retransmission_timer_running() {
    let (mut peer, connection) = Peer::connected();
    peer.machine.write(&connection, b"timed");
    peer.run_for(0.0);
    peer.acknowledge(5, u16::MAX);
    peer.machine.write(&connection, b"alone");
    // Past the RTO of a full flight, and within the allowance for one segment's delayed ACK.
    assert_eq!(peer.run_for(0.03).len(), 1);
    peer.machine.write(&connection, &[1; 3 * SEGMENT_BYTES]);
    let sent = peer.run_for(1.0);
    let repeats = sent.iter().filter(|segment| segment.payload.starts_with(b"alone")).count();
    assert!(repeats >= 3, "{repeats} retransmissions in a second");
}

#[test]
fn a_connection_counts_the_segments_that_it_repeats() {
    let (mut pair, near, far) = warm(false);
    assert_eq!(pair.near.sockets.retransmissions(&near), 0);
    pair.near.wire.doomed.extend([3, 9, 30]);
    carry(&mut pair, &near, &far, SEGMENTS * SEGMENT_BYTES);
    assert_eq!(pair.near.sockets.retransmissions(&near), 3);
}
