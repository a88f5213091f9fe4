//! UDP sockets and the echo service.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bareib_platform::Instant;
use bareib_sockets::{Addresses, Burst, OpenError, Route, UdpEcho};

use crate::peer::{split, udp_packet, udp_payload};
use crate::rig::{FAMILIES, FAR, Machine, NEAR, Pair, noise};

const NOW: Instant = Instant::ZERO;

#[test]
fn datagrams_leave_as_smoltcp_would_write_them() {
    let mut machine = Machine::new(NEAR, 1);
    let socket = machine.sockets.bind_udp(5).unwrap();
    for (from, to, hop_limit) in [
        ("10.0.0.1", "10.0.0.2", 64),
        ("10.0.0.1", "10.0.0.255", 64),
        ("10.0.0.1", "239.1.1.1", 1),
        ("fd00::1", "fd00::2", 64),
        ("fe80::1", "ff02::7", 1),
        ("fd00::1", "ff05::7", 1),
    ] {
        let ends: [IpAddr; 2] = [from, to].map(|it| it.parse().unwrap());
        // The second data makes the checksum come out as zero.
        for data in [&b"odd"[..], &udp_payload(ends, [5, 9], &[0, 0])[6..8]] {
            machine.sockets.send_datagram(NOW, &socket, (ends[1], 9).into(), data).unwrap();
            let packet = machine.sent().remove(0);
            let (header, payload) = split(&packet);
            assert_eq!([header.src_addr(), header.dst_addr()], ends.map(Into::into));
            assert_eq!(
                (header.hop_limit(), payload),
                (hop_limit, &udp_payload(ends, [5, 9], data)[..])
            );
        }
    }
}

#[test]
fn broadcasts_work_without_an_address() {
    let mut machine = Machine::new(FAR, 1);
    machine.sockets.set_addresses(&Addresses::default());
    let socket = machine.sockets.bind_udp(68).unwrap();
    machine.sockets.broadcast_unaddressed(NOW, &socket, 67, b"anyone?").unwrap();
    assert_eq!(machine.sent()[0][12..20], [0, 0, 0, 0, 255, 255, 255, 255]);
    let mut reply = udp_packet([NEAR.into(), Ipv4Addr::BROADCAST.into()], [67, 68], b"here");
    // IPv4 lets the sender leave the checksum out.
    reply[26..28].fill(0);
    machine.receive(NOW, &reply);
    let mut start = [0; 2];
    let datagram = machine.sockets.receive_datagram(&socket, &mut start).unwrap();
    assert_eq!((datagram.peer, datagram.bytes, &start), ((NEAR, 67).into(), 4, b"he"));
    assert_eq!(datagram.destination, (Ipv4Addr::BROADCAST, 68).into());
    assert!(!machine.sockets.has_datagram(&socket));
    let refused = machine.sockets.send_datagram(NOW, &socket, datagram.peer, b"");
    assert_eq!(refused, Err(OpenError::NoAddress));
}

#[test]
fn what_cannot_be_bound_or_sent_is_named() {
    let sockets = &mut Machine::new(NEAR, 1).sockets;
    let [socket, ..]: [_; 20] = std::array::from_fn(|at| sockets.bind_udp(1 + at as u16).unwrap());
    let errors = [0, 1, 99].map(|port| sockets.bind_udp(port).unwrap_err());
    assert_eq!(errors, [OpenError::PortInUse, OpenError::PortInUse, OpenError::Exhausted]);
    for (peer, bytes, outcome) in [
        ("10.0.0.2:0", 0, Err(OpenError::BadDestination)),
        ("10.0.0.1:9", 0, Err(OpenError::BadDestination)),
        ("10.0.0.2:9", 65508, Err(OpenError::TooLarge)),
        ("[fd00::2]:9", 65528, Err(OpenError::TooLarge)),
        ("10.0.0.2:9", 65507, Ok(())),
        ("[fd00::2]:9", 65527, Ok(())),
        ("10.0.0.2:9", 3000, Err(OpenError::QueueFull)),
        ("10.0.0.2:9", 2000, Ok(())),
    ] {
        let sent = sockets.send_datagram(NOW, &socket, peer.parse().unwrap(), &vec![0; bytes]);
        assert_eq!(sent, outcome, "{bytes} bytes to {peer}");
    }
}

#[test]
fn a_port_that_nobody_reads_leaves_room_for_the_others() {
    let mut machine = Machine::new(FAR, 1);
    let [flooded, quiet] = [8, 9].map(|port| machine.sockets.bind_udp(port).unwrap());
    for count in 0..600_u16 {
        machine.receive(NOW, &udp_packet(FAMILIES[0], [5, 8], &count.to_be_bytes()));
    }
    machine.receive(NOW, &udp_packet(FAMILIES[1], [5, 9], b"heard"));
    assert_eq!(machine.read_datagram(&quiet).unwrap(), b"heard");
    let kept = Vec::from_iter(std::iter::from_fn(|| machine.read_datagram(&flooded)).flatten());
    assert_eq!(kept, Vec::from_iter((0..512).flat_map(u16::to_be_bytes)));
    assert_eq!(machine.drops(), [("udp_queue_full", 88)]);
}

#[test]
fn a_peer_that_is_not_found_holds_up_nobody_and_is_given_up() {
    let mut pair = Pair::new(1);
    let [near, far] = [&mut pair.near, &mut pair.far].map(|it| it.sockets.bind_udp(9).unwrap());
    let absent: SocketAddr = "10.0.0.3:9".parse().unwrap();
    pair.near.wire.unresolved = Some(absent.ip());
    for peer in [absent, (FAR, 9).into()] {
        pair.near.sockets.send_datagram(pair.now, &near, peer, b"hello").unwrap();
    }
    pair.run_for(0.001);
    assert_eq!(pair.far.read_datagram(&far).unwrap(), b"hello");
    pair.run_for(5.1);
    assert_eq!((pair.near.drops(), pair.near.sockets.poll_at()), (vec![("ip_unsent", 1)], None));
    pair.near.wire.route = Route::Unreachable;
    pair.near.sockets.send_datagram(pair.now, &near, (FAR, 9).into(), b"").unwrap();
    pair.run_for(0.001);
    assert_eq!(pair.near.drops(), [("ip_unsent", 2)]);
}

#[test]
fn the_echo_service_returns_data_of_every_size() {
    let mut pair = Pair::new(1);
    let (socket, echo) =
        (pair.near.sockets.bind_udp(1000).unwrap(), UdpEcho::new(&mut pair.far.sockets).unwrap());
    for ([_, far], largest) in FAMILIES.into_iter().zip([65507, 65527]) {
        for data in [0, 1, 2000, 2017, 9000, largest].map(|bytes| noise(1, bytes)) {
            pair.near.sockets.send_datagram(pair.now, &socket, (far, 7).into(), &data).unwrap();
            pair.run_for(0.001);
            echo.poll(pair.now, &mut pair.far.sockets);
            pair.run_for(0.001);
            assert!(pair.near.read_datagram(&socket) == Some(data));
        }
    }
    assert_eq!([pair.near.drops(), pair.far.drops()], [[], []]);
}

#[test]
fn the_echo_service_cannot_be_drawn_into_a_loop() {
    for (from, to, port, is_answered) in [
        ("10.0.0.1", "239.1.1.1", 1000, true),
        ("10.0.0.1", "10.0.0.2", 7, false),
        ("fd00::1", "fd00::2", 19, false),
        ("10.0.0.1", "10.0.0.2", 0, false),
        ("10.0.0.1", "10.0.0.255", 1000, false),
        ("10.0.0.1", "255.255.255.255", 1000, false),
        ("10.0.0.255", "10.0.0.2", 1000, false),
        ("10.0.0.2", "10.0.0.2", 1000, false),
        ("fe80::1", "ff02::1", 1000, false),
    ] {
        let mut machine = Machine::new(FAR, 1);
        machine.join("239.1.1.1".parse().unwrap());
        let echo = UdpEcho::new(&mut machine.sockets).unwrap();
        machine
            .receive(NOW, &udp_packet([from, to].map(|it| it.parse().unwrap()), [port, 7], b"x"));
        echo.poll(NOW, &mut machine.sockets);
        let outcome = (machine.sent().len(), machine.drops().len());
        assert_eq!(outcome, if is_answered { (1, 0) } else { (0, 1) }, "{from}:{port} to {to}");
    }
}

#[test]
fn a_burst_arrives_padded_and_with_right_checksums_at_every_size() {
    let mut pair = Pair::new(1);
    let socket = pair.far.sockets.bind_udp(9).unwrap();
    for ([near, far], largest) in FAMILIES.into_iter().zip([65507, 65527]) {
        for bytes in [3, 4, 64, 1471, 9000, largest] {
            let burst = Burst::new((near, 5).into(), (far, 9).into(), bytes, 2);
            let start = |index| [0xff, index as u8, 7];
            assert_eq!(pair.near.sockets.send_burst(pair.now, burst, start), Ok(2));
            assert!(pair.near.sockets.has_unsent_datagrams(far));
            pair.run_for(0.01);
            for index in 0..2 {
                let expected = [&start(index)[..], &vec![0; bytes - 3]].concat();
                assert!(pair.far.read_datagram(&socket) == Some(expected), "{bytes} bytes");
            }
            assert!(!pair.near.sockets.has_unsent_datagrams(far));
        }
    }
    assert_eq!([pair.near.drops(), pair.far.drops()], [[], []]);
}

#[test]
fn a_burst_stops_at_what_one_pass_can_send() {
    for (source, peer, bytes, outcome) in [
        ("10.0.0.1:5", "10.0.0.2:9", 64, Ok(512)),
        ("10.0.0.1:5", "10.0.0.2:9", 65507, Ok(17)),
        ("10.0.0.1:5", "10.0.0.2:9", 65508, Err(OpenError::TooLarge)),
        ("10.0.0.1:5", "10.0.0.2:9", 3, Err(OpenError::TooLarge)),
        ("10.0.0.1:5", "10.0.0.255:9", 64, Err(OpenError::BadDestination)),
        ("10.0.0.1:5", "[fd00::2]:9", 64, Err(OpenError::NoAddress)),
        ("10.0.0.7:5", "10.0.0.2:9", 64, Err(OpenError::NoAddress)),
    ] {
        let [source, peer] = [source, peer].map(|it| it.parse().unwrap());
        let burst = Burst::new(source, peer, bytes, usize::MAX);
        assert_eq!(Machine::new(NEAR, 1).sockets.send_burst(NOW, burst, |_| [1; 4]), outcome);
    }
}

#[test]
fn a_block_of_ports_keeps_the_starts_of_a_whole_pass_until_it_is_freed() {
    let mut machine = Machine::new(FAR, 1);
    let socket = machine.sockets.bind_udp_block(4).unwrap();
    machine.sockets.truncate_datagrams(&socket, 2);
    let (first, data) = (socket.port(), noise(1, 1400));
    let ports = || (first..first + 4).cycle().take(512);
    for _ in 0..2 {
        ports().for_each(|port| machine.receive(NOW, &udp_packet(FAMILIES[0], [5, port], &data)));
        let mut seen = Vec::new();
        machine.sockets.drain_datagrams(&socket, |datagram, start| {
            assert_eq!((datagram.bytes, start), (1400, &data[..2]));
            seen.push(datagram.destination.port());
            true
        });
        assert_eq!(seen, Vec::from_iter(ports()));
    }
    assert_eq!(machine.sockets.bind_udp(first + 3).unwrap_err(), OpenError::PortInUse);
    machine.receive(NOW, &udp_packet(FAMILIES[0], [5, first], b"unread"));
    machine.sockets.unbind_udp(socket);
    let again = machine.sockets.bind_udp(first).unwrap();
    assert!(!machine.sockets.has_datagram(&again) && machine.drops().is_empty());
}
