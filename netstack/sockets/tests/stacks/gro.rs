//! GRO: segments of one batch are merged, and nothing else changes.

use bareib_sockets::{BufferSize, Checksums, StreamError};

use crate::rig::{FAMILIES, PORT, Pair, noise};

const SEGMENTS: usize = 8;

/// The packets that carry `data`, which have not been delivered.
fn capture(pair: &mut Pair, near: &bareib_sockets::Connection, data: &[u8]) -> Vec<Vec<u8>> {
    pair.near.write(near, data);
    let packets = pair.near.sent();
    assert_eq!(packets.len(), SEGMENTS);
    packets
}

fn deliver<'a>(pair: &mut Pair, packets: impl IntoIterator<Item = &'a Vec<u8>>) {
    packets.into_iter().for_each(|packet| pair.far.receive(pair.now, packet));
    pair.far.transmit(pair.now);
}

#[test]
fn interleaved_connections_are_merged_each_for_itself() {
    for [_, target] in FAMILIES {
        let (mut pair, first, first_far) = Pair::connected_to(target, 1);
        let second = pair.dial(PORT, BufferSize::Bulk);
        let second_far = pair.far.accept().unwrap();
        let streams = [noise(1, 15_001), noise(2, 15_002)];
        let one = capture(&mut pair, &first, &streams[0]);
        let other = capture(&mut pair, &second, &streams[1]);
        deliver(&mut pair, one.iter().zip(&other).flat_map(|(one, other)| [one, other]));
        assert!([pair.far.read(&first_far).0, pair.far.read(&second_far).0] == streams);
        assert_eq!(pair.far.sockets.counters().tcp_coalesced, 2 * (SEGMENTS as u64 - 1));
    }
}

#[test]
fn damage_anywhere_in_any_segment_is_caught() {
    for [_, target] in FAMILIES {
        // Of an IPv6 header, only the addresses are under a checksum.
        for (victim, offset) in
            (0..SEGMENTS).flat_map(|it| [10, 30, 45, 59, 777].map(|at| (it, at)))
        {
            let (mut pair, near, far) = Pair::connected_to(target, 1);
            let data = noise(1, 15_001);
            let mut packets = capture(&mut pair, &near, &data);
            packets[victim][offset] ^= 0x10;
            deliver(&mut pair, &packets);
            let (early, _) = pair.far.read(&far);
            assert_eq!(early.len(), victim * if target.is_ipv4() { 2004 } else { 1984 });
            assert_eq!(pair.far.drops().len(), 1);
            pair.run_for(0.5);
            assert!([early, pair.far.read(&far).0].concat() == data);
        }
    }
}

#[test]
fn what_the_link_has_verified_is_not_summed_again() {
    let (mut pair, near, far) = Pair::connected(1);
    let data = noise(1, 15_001);
    let mut packets = capture(&mut pair, &near, &data);
    packets.iter_mut().for_each(|packet| packet[36] ^= 1);
    pair.far.checksums = Checksums::Verified;
    deliver(&mut pair, &packets);
    assert!(pair.far.read(&far).0 == data);
}

#[test]
fn the_end_of_a_stream_does_not_overtake_its_data() {
    let (mut pair, near, far) = Pair::connected(1);
    let data = noise(1, 15_001);
    let mut packets = capture(&mut pair, &near, &data);
    pair.near.sockets.finish(&near);
    packets.extend(pair.near.sent());
    deliver(&mut pair, &packets);
    assert!(pair.far.read(&far) == (data, Some(StreamError::Finished)));
}

#[test]
fn a_batch_that_ends_only_as_the_stack_transmits_asks_for_another_pass() {
    let (mut pair, near, _far) = Pair::connected(1);
    let packets = capture(&mut pair, &near, &noise(1, 15_001));
    packets.iter().for_each(|packet| pair.far.receive(pair.now, packet));
    pair.far.sockets.transmit(pair.now, &mut pair.far.wire, 16 << 10);
    assert!(pair.far.sockets.poll_at().is_some_and(|at| at <= pair.now));
}
