//! Several addresses, of both families, that come and go.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::task::Poll;

use bareib_sockets::{Addresses, BufferSize, OpenError, StreamError};
use smoltcp::wire::{TcpControl, TcpRepr};

use crate::peer::Peer;
use crate::rig::{FAMILIES, FAR, GLOBAL, LINK_LOCAL, NEAR, PORT, Pair, addresses, v6};

#[test]
fn the_source_fits_the_peers_family_scope_and_prefix() {
    let mut pair = Pair::new(1);
    pair.near.sockets.set_addresses(&addresses(NEAR, &[LINK_LOCAL, 0x2001, GLOBAL]));
    let link_local = [NEAR, FAR].map(|it| v6(LINK_LOCAL, it));
    for [source, target] in [FAMILIES[0], FAMILIES[1], link_local] {
        pair.target = target;
        let near = pair.dial(PORT, BufferSize::Small);
        let far = pair.far.accept().unwrap();
        assert_eq!(pair.near.sockets.local_address(&near).ip(), source);
        assert_eq!(pair.far.sockets.peer_address(&far), pair.near.sockets.local_address(&near));
        assert_eq!(pair.far.sockets.local_address(&far), (target, PORT).into());
    }
    let IpAddr::V6(peer) = link_local[1] else { unreachable!() };
    let scoped = SocketAddrV6::new(peer, PORT, 1, 2).into();
    let near = pair.near.sockets.connect(pair.now, scoped, BufferSize::Small).unwrap();
    pair.run_for(0.001);
    assert_eq!(pair.near.sockets.handshake(&near), Poll::Ready(Ok(())));
}

#[test]
fn peers_out_of_reach_are_refused() {
    let Pair { now, near: mut machine, .. } = Pair::new(1);
    for (prefixes, peer, error) in [
        (&[][..], "[fe80::2]:7", OpenError::NoAddress),
        (&[LINK_LOCAL], "[fd00::2]:7", OpenError::NoAddress),
        (&[GLOBAL], "[fd00::1]:7", OpenError::BadDestination),
        (&[GLOBAL], "[ff02::1]:7", OpenError::BadDestination),
        (&[GLOBAL], "[::]:7", OpenError::BadDestination),
        (&[GLOBAL], "[::ffff:10.0.0.2]:7", OpenError::BadDestination),
    ] {
        machine.sockets.set_addresses(&addresses(NEAR, prefixes));
        let peer: SocketAddr = peer.parse().unwrap();
        assert_eq!(machine.sockets.connect(now, peer, BufferSize::Small), Err(error), "{peer}");
    }
}

#[test]
fn the_same_ports_on_two_of_our_addresses_are_two_connections() {
    let (mut peer, first) = Peer::connected_between(FAMILIES[1]);
    (peer.ends[1], peer.next) = (v6(LINK_LOCAL, FAR), Peer::new(1).next);
    peer.half_open();
    peer.send(TcpRepr { payload: b"second", ..peer.next });
    let second = peer.machine.accept().unwrap();
    assert_eq!([&first, &second].map(|it| peer.machine.read(it).0), [&b""[..], b"second"]);
}

#[test]
fn a_closed_port_resets_in_both_families() {
    for ends in FAMILIES {
        let mut peer = Peer { ends, ..Peer::new(1) };
        peer.send(TcpRepr { dst_port: 9, ..peer.syn() });
        assert_eq!(peer.run_for(0.0)[0].control, TcpControl::Rst);
    }
}

#[test]
fn connections_on_a_lost_address_end_in_silence_and_the_others_go_on() {
    let (mut pair, near, far) = Pair::connected(1);
    let _unaccepted = pair.dial(PORT, BufferSize::Small);
    pair.near.write(&near, b"before");
    pair.run_for(0.001);
    let mut only_v6 = addresses(FAR, &[GLOBAL]);
    only_v6.v4 = None;
    pair.far.sockets.set_addresses(&only_v6);
    let sent = pair.far.wire.sent;
    pair.run_for(1.0);
    assert_eq!(pair.far.read(&far), (b"before".to_vec(), Some(StreamError::AddressLost)));
    assert_eq!(pair.far.sockets.send_room(&far), Err(StreamError::AddressLost));
    pair.far.sockets.close(pair.now, far);
    pair.run_for(0.001);
    assert_eq!((pair.far.wire.sent, pair.in_use()[1]), (sent, 0));
    assert_eq!(pair.far.drops(), [("tcp_address_lost", 2)]);

    pair.target = FAMILIES[1][1];
    let (near, far) = (pair.dial(PORT, BufferSize::Small), pair.far.accept().unwrap());
    pair.far.sockets.set_addresses(&addresses(FAR, &[GLOBAL]));
    pair.near.write(&near, b"after");
    pair.run_for(0.001);
    assert_eq!(pair.far.read(&far), (b"after".to_vec(), None));

    let opening = pair.near.sockets.connect(pair.now, (FAR, PORT).into(), BufferSize::Small);
    pair.near.sockets.set_addresses(&Addresses::default());
    let outcome = pair.near.sockets.handshake(&opening.unwrap());
    assert_eq!(outcome, Poll::Ready(Err(StreamError::AddressLost)));
}
