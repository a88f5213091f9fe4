//! What we answer by ICMP, and IPv6 extension headers. smoltcp's wire types are the judge.

use std::net::IpAddr;

use fastrand::Rng;
use smoltcp::wire::{Icmpv4Packet, Icmpv6Packet, IpAddress, IpProtocol, TcpControl};

use crate::peer::{Peer, packet_between, split, tcp_packet, udp_packet, udp_payload};
use crate::rig::{FAMILIES, FAR, LINK_LOCAL, Machine, NEAR, noise, v6};

fn ping(ends: [IpAddr; 2]) -> Vec<u8> {
    let mut message = *b"\x08\0\0\0idnodata";
    if let [IpAddr::V6(from), IpAddr::V6(to)] = ends {
        message[0] = 128;
        Icmpv6Packet::new_unchecked(&mut message).fill_checksum(&from, &to);
        return packet_between(ends, IpProtocol::Icmpv6, &message);
    }
    Icmpv4Packet::new_unchecked(&mut message).fill_checksum();
    packet_between(ends, IpProtocol::Icmp, &message)
}

/// The source, type and code, and all after the checksum, of a sound ICMP packet.
fn read(packet: &[u8]) -> (IpAddr, [u8; 2], &[u8]) {
    let (header, message) = split(packet);
    assert!(match (header.src_addr(), header.dst_addr()) {
        (IpAddress::Ipv6(from), IpAddress::Ipv6(to)) => {
            Icmpv6Packet::new_unchecked(message).verify_checksum(&from, &to)
        }
        _ => Icmpv4Packet::new_unchecked(message).verify_checksum(),
    });
    (header.src_addr().into(), [message[0], message[1]], &message[4..])
}

#[test]
fn pings_to_us_and_our_groups_are_answered_from_a_fitting_address() {
    for (from, to, answered_from) in [
        ("10.0.0.1", "10.0.0.2", Some("10.0.0.2")),
        ("10.0.0.1", "224.0.0.1", Some("10.0.0.2")),
        ("10.0.0.1", "239.1.1.1", Some("10.0.0.2")),
        ("10.0.0.1", "239.1.1.2", None),
        ("10.0.0.1", "10.0.0.255", None),
        ("10.0.0.1", "255.255.255.255", None),
        ("fe80::1", "fd00::2", Some("fd00::2")),
        ("fe80::1", "ff02::1", Some("fe80::2")),
        ("fd00::1", "ff05::7", Some("fd00::2")),
        ("fe80::1", "ff02::2", None),
        ("fe80::1", "fe80::3", None),
        ("ff02::1", "fe80::2", None),
        ("::", "fe80::2", None),
    ] {
        let ends: [IpAddr; 2] = [from, to].map(|it| it.parse().unwrap());
        let (group, kind) = if ends[0].is_ipv4() { ("239.1.1.1", 0) } else { ("ff05::7", 129) };
        let mut machine = Machine::new(FAR, 1);
        machine.join(group.parse().unwrap());
        let answers = machine.answers(&ping(ends));
        let expected = answered_from.map(|it| (it.parse().unwrap(), [kind, 0], &b"idnodata"[..]));
        assert_eq!(answers.first().map(|it| read(it)), expected, "{from} to {to}");
        assert_eq!(machine.drops().len(), usize::from(expected.is_none()));
    }
}

#[test]
fn errors_quote_the_packet_and_are_limited_in_size_and_rate() {
    for (ends, no_port, no_protocol, limit) in
        [(FAMILIES[0], [3, 3], [3, 2], 576), (FAMILIES[1], [1, 4], [4, 1], 1280)]
    {
        let mut machine = Machine::new(FAR, 1);
        let unknown = packet_between(ends, IpProtocol::Unknown(253), b"?");
        let answer = machine.answers(&unknown).remove(0);
        assert_eq!((read(&answer).1, &read(&answer).2[4..]), (no_protocol, &unknown[..]));
        let datagram = udp_packet(ends, [1000, 9], &noise(1, 2000));
        let answers = Vec::from_iter((0..60).flat_map(|_| machine.answers(&datagram)));
        let (source, kind, rest) = read(&answers[0]);
        assert_eq!((source, kind, answers[0].len(), answers.len()), (ends[1], no_port, limit, 49));
        assert!(datagram.starts_with(&rest[4..]));
        assert_eq!(machine.sockets.counters().icmp_errors_withheld, 11);
        machine.transmit(bareib_platform::Instant::from_nanos(10_000_000));
        assert_eq!([(); 2].map(|()| machine.answers(&datagram).len()), [1, 0]);
        // Neither an error nor a datagram for many draws an error.
        let mut near = Machine::new(NEAR, 1);
        assert!(near.answers(&answers[0]).is_empty());
        assert_eq!(near.drops(), [("icmp_ignored", 1)]);
        let all = if ends[0].is_ipv4() { "10.0.0.255" } else { "ff02::1" }.parse().unwrap();
        assert!(near.answers(&udp_packet([ends[1], all], [1000, 9], b"")).is_empty());
    }
}

#[test]
fn extension_headers_are_skipped_or_counted() {
    let ends = FAMILIES[1];
    for (first, headers, cause) in [
        // Router alert, and padding of both kinds.
        (0, &[6, 0, 5, 2, 0, 0, 1, 0][..], None),
        (0, &[60, 0, 0, 0, 0, 0, 0, 0, 6, 0, 0x1e, 4, 1, 2, 3, 4], None),
        (43, &[6, 0, 0, 0, 0, 0, 0, 0], None),
        // A fragment that is the whole datagram.
        (44, &[6, 0, 0, 0, 0, 0, 0, 1], None),
        (43, &[6, 0, 0, 1, 0, 0, 0, 0], Some("ip_unsupported")),
        (60, &[6, 0, 0x9e, 4, 0, 0, 0, 0], Some("ip_unsupported")),
        (59, &[], Some("ip_unsupported")),
        (60, &[6, 0, 1, 5, 0, 0, 0, 0], Some("ip_malformed")),
        (60, &[6, 200, 1, 4, 0, 0, 0, 0], Some("ip_malformed")),
        (60, &[0, 0, 1, 4, 0, 0, 0, 0, 6, 0, 1, 4, 0, 0, 0, 0], Some("ip_malformed")),
    ] {
        let mut peer = Peer { ends, ..Peer::new(1) };
        let payload = [headers, &tcp_packet(ends, peer.syn())[40..]].concat();
        peer.machine.receive(peer.now, &packet_between(ends, first.into(), &payload));
        let answer = peer.run_for(0.0).first().map(|it| (it.control, it.max_seg_size));
        assert_eq!(answer, cause.is_none().then_some((TcpControl::Syn, Some(1984))), "{headers:?}");
        assert_eq!(peer.machine.drops(), Vec::from_iter(cause.map(|cause| (cause, 1))));
    }
}

#[test]
fn one_flipped_bit_in_what_an_ipv6_checksum_covers_is_caught() {
    let ends = [NEAR, FAR].map(|it| v6(LINK_LOCAL, it));
    let (mut machine, mut flips) = (Machine::new(FAR, 1), 0);
    for packet in
        [ping(ends), tcp_packet(ends, Peer::new(1).syn()), udp_packet(ends, [5, 9], b"abc")]
    {
        for bit in 64..packet.len() * 8 {
            let mut damaged = packet.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(machine.answers(&damaged).is_empty(), "bit {bit}");
            flips += 1;
        }
    }
    assert_eq!(machine.drops().iter().map(|(_, count)| count).sum::<u64>(), flips);
}

#[test]
fn random_chains_of_headers_are_survived() {
    let (mut machine, mut random, mut delivered) = (Machine::new(FAR, 1), Rng::with_seed(1), 0);
    let (socket, ends) = (machine.sockets.bind_udp(9).unwrap(), FAMILIES[1]);
    for _ in 0..50_000 {
        let (mut payload, mut next) = (udp_payload(ends, [5, 9], b"data"), 17);
        for _ in 0..random.usize(..4) {
            payload.splice(..0, [next, 0, 0, 0, 0, 0, 0, 0]);
            next = random.choice([0, 43, 44, 60]).unwrap();
        }
        let mut packet = packet_between(ends, next.into(), &payload);
        for _ in 0..random.usize(..4) {
            let at = [random.usize(..8), random.usize(40..packet.len())][random.usize(..2)];
            packet[at] = [0, 1, 6, 44, 58, random.u8(..)][random.usize(..6)];
        }
        packet.truncate([usize::MAX, random.usize(..100)][random.usize(..2)]);
        machine.answers(&packet).iter().for_each(|answer| _ = split(answer));
        delivered += usize::from(machine.sockets.receive_datagram(&socket, &mut []).is_some());
    }
    assert!(delivered > 5000, "{delivered}");
}
