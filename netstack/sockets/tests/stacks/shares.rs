//! Two addresses that want the same pool.

use std::net::Ipv4Addr;

use bareib_sockets::{Connection, StreamError};
use smoltcp::wire::{TcpControl, TcpRepr};

use crate::peer::{Peer, split, tcp_packet};
use crate::rig::{BACKLOG, FAR, NEAR, POOL};

const OTHER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 3);

/// Sends a SYN, and returns to whom the machine has sent a SYN-ACK and to whom a reset.
fn knock(peer: &mut Peer, from: Ipv4Addr, src_port: u16) -> Vec<(Ipv4Addr, TcpControl)> {
    let syn = TcpRepr { src_port, ack_number: None, ..peer.syn() };
    peer.machine.receive(peer.now, &tcp_packet([from.into(), FAR.into()], syn));
    sent(peer)
}

fn sent(peer: &mut Peer) -> Vec<(Ipv4Addr, TcpControl)> {
    let read = |packet: &Vec<u8>| {
        let to = Ipv4Addr::from_octets(packet[16..20].try_into().unwrap());
        let segment = smoltcp::wire::TcpPacket::new_checked(split(packet).1).unwrap();
        assert!(segment.syn() != segment.rst());
        (to, if segment.syn() { TcpControl::Syn } else { TcpControl::Rst })
    };
    peer.machine.sent().iter().map(read).collect()
}

/// Finishes a handshake from [`NEAR`].
fn arrive(peer: &mut Peer) {
    (peer.next.src_port, peer.next.ack_number) = (peer.next.src_port + 1, None);
    peer.half_open();
    peer.send(peer.next);
}

fn accepted(peer: &mut Peer, count: usize) -> Vec<Connection> {
    let accept = |_| {
        arrive(peer);
        peer.run_for(0.001);
        peer.machine.accept().unwrap()
    };
    (0..count).map(accept).collect()
}

#[test]
fn the_slot_of_an_evicted_connection_goes_to_the_newcomer_and_to_nobody_else() {
    let mut peer = Peer::new(1);
    let mut held = accepted(&mut peer, POOL);
    peer.machine.sockets.protect(&held[0]);
    assert_eq!(knock(&mut peer, OTHER, 1), [(NEAR, TcpControl::Rst)]);
    assert_eq!(knock(&mut peer, OTHER, 1), [], "a repeated SYN evicts no more");
    let ends = Vec::from_iter(held.iter().map(|it| peer.machine.read(it).1));
    assert_eq!(ends, [None, Some(StreamError::Evicted), None, None]);
    peer.machine.sockets.abort(held.remove(1));
    assert_eq!(sent(&mut peer), [(OTHER, TcpControl::Syn)]);
    for port in 2000..2010 {
        assert_eq!(knock(&mut peer, NEAR, port), [], "its handshake is not displaced");
    }
    assert_eq!(peer.machine.drops(), [("tcp_backlog_full", 10), ("tcp_evictions", 1)]);
}

#[test]
fn each_address_has_its_own_backlog_and_what_waits_in_it_is_evicted_first() {
    let mut peer = Peer::new(1);
    let held = accepted(&mut peer, POOL - BACKLOG);
    (0..BACKLOG).for_each(|_| arrive(&mut peer));
    for port in [1, 2] {
        let answers = knock(&mut peer, OTHER, port);
        assert_eq!(answers, [(NEAR, TcpControl::Rst), (OTHER, TcpControl::Syn)]);
    }
    // Each has half now, so this displaces only a handshake of its own.
    assert_eq!(knock(&mut peer, OTHER, 3), [(OTHER, TcpControl::Syn)]);
    assert!(held.iter().all(|connection| peer.machine.read(connection).1.is_none()));
    assert_eq!(peer.machine.accept(), None);
}
