//! Datagrams larger than the MTU, in and out.

use std::net::IpAddr;
use std::ops::Range;

use bareib_platform::Instant;
use bareib_sockets::{EchoEvent, EchoRequest, Route, UdpSocket};
use fastrand::Rng;
use smoltcp::wire::{IpProtocol, Ipv4Packet};

use crate::peer::{packet_between, udp_payload};
use crate::rig::{FAMILIES, FAR, Machine, NEAR, Pair, noise};

fn fragment(
    ends: [IpAddr; 2],
    identifier: u16,
    offset: usize,
    more: bool,
    piece: &[u8],
) -> Vec<u8> {
    if ends[0].is_ipv6() {
        let place = (offset as u16 | u16::from(more)).to_be_bytes();
        let payload = [&[17, 0][..], &place, &[0, 0], &identifier.to_be_bytes(), piece].concat();
        return packet_between(ends, IpProtocol::Ipv6Frag, &payload);
    }
    let mut packet = Ipv4Packet::new_unchecked(packet_between(ends, IpProtocol::Udp, piece));
    packet.set_ident(identifier);
    packet.set_dont_frag(false);
    packet.set_more_frags(more);
    packet.set_frag_offset(offset as u16);
    packet.fill_checksum();
    packet.into_inner()
}

/// A machine that is sent parts of one 64-byte UDP payload.
struct Target {
    machine: Machine,
    socket: UdpSocket,
    ends: [IpAddr; 2],
    now: Instant,
}

impl Target {
    const DATA: [u8; 56] = [7; 56];

    fn new(ends: [IpAddr; 2]) -> Self {
        let mut machine = Machine::new(FAR, 1);
        Self { socket: machine.sockets.bind_udp(9).unwrap(), machine, ends, now: Instant::ZERO }
    }

    /// Returns whether that completed the datagram.
    fn send(&mut self, identifier: u16, range: Range<usize>, more: bool) -> bool {
        let payload = [udp_payload(self.ends, [5, 9], &Self::DATA), vec![0; 1 << 16]].concat();
        let packet = fragment(self.ends, identifier, range.start, more, &payload[range]);
        self.machine.receive(self.now, &packet);
        self.machine.read_datagram(&self.socket).inspect(|it| assert_eq!(*it, Self::DATA)).is_some()
    }
}

#[test]
fn large_pings_survive_disorder_a_slow_route_and_a_short_queue() {
    for (seed, mtu) in (0..24).zip([2044, 4092, 1020].into_iter().cycle()) {
        let ([_, far], largest) = [(FAMILIES[0], 65507), (FAMILIES[1], 65527)][seed as usize % 2];
        let mut pair = Pair::new(seed);
        for wire in [&mut pair.near.wire, &mut pair.far.wire] {
            wire.set_mtu(mtu);
            (wire.disorder_percent, wire.depth) = [(0, 5), (30, usize::MAX)][seed as usize / 2 % 2];
        }
        for data_bytes in [mtu as u16 - 27, 3 * mtu as u16, largest] {
            let request = EchoRequest::new(far, 1, data_bytes);
            pair.far.wire.route = Route::Wait;
            pair.near.sockets.request_echo(request).unwrap();
            pair.run_for(2.0);
            pair.far.wire.set_mtu(mtu);
            pair.run_for(6.0);
            let event = pair.near.sockets.next_echo_event();
            let Some(EchoEvent::Reply { request: echoed, intact: true, .. }) = event else {
                panic!("seed {seed}, {data_bytes} bytes: {event:?}");
            };
            assert!(
                echoed == request
                    && pair.near.wire.largest_bytes.max(pair.far.wire.largest_bytes) <= mtu
            );
            pair.near.sockets.forget_echoes();
        }
        let request = EchoRequest::new(far, 2, largest + 1);
        pair.near.sockets.request_echo(request).unwrap();
        pair.run_for(0.001);
        assert_eq!(pair.near.sockets.next_echo_event(), Some(EchoEvent::TooLarge { request, mtu }));
    }
}

#[test]
fn more_large_pings_than_buffers_take_turns() {
    let mut pair = Pair::new(1);
    for sequence in 0..16 {
        pair.near.sockets.request_echo(EchoRequest::new(FAR.into(), sequence, 9000)).unwrap();
    }
    assert_eq!(pair.near.sent().len(), 16 * 5);
}

#[test]
fn our_fragments_are_laid_out_as_the_rfcs_say() {
    for (ends, step, same) in [(FAMILIES[0], 2024, 4..6), (FAMILIES[1], 1992, 46..48)] {
        let (mut machine, data) = (Machine::new(NEAR, 1), noise(1, 5000));
        let socket = machine.sockets.bind_udp(5).unwrap();
        machine.sockets.send_datagram(Instant::ZERO, &socket, (ends[1], 9).into(), &data).unwrap();
        let (sent, payload) = (machine.sent(), udp_payload(ends, [5, 9], &data));
        let identifier = u16::from_be_bytes(sent[0][same].try_into().unwrap());
        assert_eq!(sent.len(), 3);
        for (index, (packet, piece)) in sent.iter().zip(payload.chunks(step)).enumerate() {
            let expected = fragment(ends, identifier, index * step, index < 2, piece);
            // The hop limit, the header's checksum and the top of a long identifier are our choice.
            let free: &[usize] = if ends[0].is_ipv4() { &[8, 10, 11] } else { &[7, 44, 45] };
            assert_eq!(packet.len(), expected.len());
            assert!((0..packet.len()).all(|at| free.contains(&at) || packet[at] == expected[at]));
        }
    }
}

#[test]
fn fragments_that_disagree_void_their_datagram() {
    const CONFLICT: &str = "ip_reassembly_conflicts";
    for ends in FAMILIES {
        for (odd, more, cause) in [
            (16..32, true, "ip_fragments_repeated"),
            (48..64, false, "ip_fragments_repeated"),
            (8..24, true, CONFLICT),
            (64..72, true, CONFLICT),
            (32..40, false, CONFLICT),
            (48..61, false, CONFLICT),
            (32..37, true, "ip_malformed"),
            (32..32, true, "ip_malformed"),
            (65_528..65_544, false, "ip_malformed"),
        ] {
            let mut target = Target::new(ends);
            assert!(!(target.send(1, 48..64, false) | target.send(1, 16..32, true)));
            assert!(!(target.send(1, odd.clone(), more) | target.send(1, 0..16, true)));
            assert_eq!(target.send(1, 32..48, true), cause != CONFLICT, "{odd:?}");
            assert_eq!(target.machine.drops(), [(cause, 1)], "{odd:?}");
        }
    }
}

#[test]
fn buffers_go_to_datagrams_that_can_finish() {
    let mut target = Target::new(FAMILIES[0]);
    let mut send = |host: u8, identifier, range: Range<usize>, millis: u64| {
        (target.ends[0], target.now) =
            ([10, 0, 0, host].into(), Instant::from_nanos(millis * 1_000_000));
        target.send(identifier, range.clone(), range.end < 64)
    };
    // A third sender does not disturb two that are under way.
    assert_eq!([10, 11, 12].map(|host| send(host, 1, 0..32, 0)), [false; 3]);
    assert!(send(10, 1, 32..64, 0));
    // One that loses fragments displaces only itself.
    assert_eq!([2, 3, 4].map(|identifier| send(10, identifier, 0..32, 1)), [false; 3]);
    assert!(send(10, 4, 32..64, 1) && send(11, 1, 32..64, 1));
    // Those that have stalled make way.
    assert_eq!([10, 11].map(|host| send(host, 5, 0..32, 2)), [false; 2]);
    assert!(!send(12, 5, 32..64, 300) && send(12, 5, 0..32, 300));
    assert_eq!(
        target.machine.drops(),
        [("ip_fragments_no_room", 1), ("ip_reassembly_abandoned", 3)]
    );
    while let Some(next) = target.machine.transmit(target.now) {
        target.now = next;
    }
    assert_eq!(target.now, Instant::from_nanos(5_002_000_000));
    assert_eq!(target.machine.sockets.counters().ip_reassembly_abandoned, 4);
}

#[test]
fn random_fragments_never_yield_a_datagram_with_a_hole() {
    for ends in FAMILIES {
        let (mut target, mut random, mut completed) = (Target::new(ends), Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let identifier = random.u16(..3);
            // Without a checksum, only reassembly stands between stale bytes and the reader.
            let data = [identifier as u8; 56];
            let mut payload = [udp_payload(ends, [5, 9], &data), vec![0xff; 32]].concat();
            if ends[0].is_ipv4() {
                payload[6..8].fill(0);
            }
            let (mut start, mut bytes) = (16 * random.usize(..4), 16);
            if random.u8(..10) == 0 {
                (start, bytes) = (8 * random.usize(..9), random.usize(..32));
            }
            let more = (start + bytes < 64) ^ (random.u8(..30) == 0);
            let packet = fragment(ends, identifier, start, more, &payload[start..][..bytes]);
            target.now += std::time::Duration::from_millis(random.u64(..100));
            target.machine.receive(target.now, &packet);
            if let Some(received) = target.machine.read_datagram(&target.socket) {
                assert_eq!(received, data);
                completed += 1;
            }
        }
        assert!(completed > 200, "{completed}");
    }
}
