//! How connections begin and end, and that their buffers return.

use std::net::Ipv6Addr;
use std::task::Poll::{Pending, Ready};

use bareib_sockets::BufferSize::{Bulk, Small};
use bareib_sockets::StreamError::{Finished, Refused, Reset, TimedOut, Unreachable};
use bareib_sockets::{OpenError, Route};
use smoltcp::wire::{TcpControl, TcpRepr};

use crate::peer::Peer;
use crate::rig::{BACKLOG, BULK_BYTES, FAR, NEAR, POOL, PORT, Pair, noise};

#[test]
fn a_handshake_joins_two_ends_that_talk_without_delay() {
    let (mut pair, near, far) = Pair::connected(1);
    assert_eq!(pair.near.sockets.local_address(&near), pair.far.sockets.peer_address(&far));
    assert_eq!(pair.far.sockets.local_address(&far), (FAR, PORT).into());
    assert_eq!(pair.far.accept(), None);
    for part in [b"one", b"two"] {
        pair.near.write(&near, part);
        pair.far.write(&far, part);
        pair.run_for(10e-6);
    }
    pair.run_for(50e-6);
    assert_eq!([pair.near.read(&near).0, pair.far.read(&far).0], [b"onetwo"; 2]);
    pair.run_for(50e-6);
    assert_eq!(pair.near.sockets.unacknowledged(&near), 0);
}

#[test]
fn what_cannot_be_opened_is_named() {
    let mut pair = Pair::new(1);
    let (now, sockets) = (pair.now, &mut pair.near.sockets);
    for peer in [(NEAR, PORT), (FAR, 0), ([10, 0, 0, 255].into(), PORT)] {
        assert_eq!(sockets.connect(now, peer.into(), Small), Err(OpenError::BadDestination));
    }
    let loopback = (Ipv6Addr::LOCALHOST, PORT).into();
    assert_eq!(sockets.connect(now, loopback, Small), Err(OpenError::BadDestination));
    let mut listen = |port| sockets.listen(port, Small, 1).err();
    assert_eq!([0, PORT].map(&mut listen), [Some(OpenError::PortInUse); 2]);
    assert_eq!(
        (101..).find_map(|port| Some((port, listen(port)?))),
        Some((132, OpenError::Exhausted))
    );
}

#[test]
fn a_failed_handshake_names_its_cause() {
    let mut pair = Pair::new(1);
    let refused = pair.dial(PORT + 1, Small);
    pair.set_loss_percent(100);
    let [unanswered, abandoned] = [(); 2].map(|()| pair.dial(PORT, Small));
    pair.near.sockets.finish(&abandoned);
    pair.run_for(14.9);
    assert_eq!(pair.near.sockets.handshake(&unanswered), Pending);
    assert_eq!(pair.near.sockets.send_room(&unanswered), Ok(0));
    pair.run_for(0.2);
    pair.near.wire.route = Route::Unreachable;
    let unrouted = pair.dial(PORT, Small);
    for (connection, cause) in
        [(refused, Refused), (unanswered, TimedOut), (abandoned, Finished), (unrouted, Unreachable)]
    {
        assert_eq!(pair.near.sockets.handshake(&connection), Ready(Err(cause)));
        assert_eq!(pair.near.read(&connection).1, Some(cause));
        pair.near.sockets.close(pair.now, connection);
    }
    pair.run_for(0.001);
    assert_eq!((pair.in_use(), pair.near.drops()), ([0, 0], vec![("tcp_timeouts", 1)]));
}

#[test]
fn a_connection_waits_for_its_route() {
    let mut pair = Pair::new(1);
    pair.near.wire.route = Route::Wait;
    let near = pair.dial(PORT, Small);
    pair.run_for(3.0);
    assert_eq!(pair.near.wire.sent, 0);
    pair.near.wire.set_mtu(2044);
    pair.run_for(0.11);
    assert_eq!(pair.near.sockets.handshake(&near), Ready(Ok(())));
}

#[test]
fn a_full_backlog_or_pool_makes_the_peer_wait() {
    let mut pair = Pair::new(1);
    let dialled = [(); POOL].map(|()| pair.dial(PORT, Bulk));
    let ready = |pair: &Pair| {
        dialled.iter().filter(|it| pair.near.sockets.handshake(it) == Ready(Ok(()))).count()
    };
    assert_eq!((ready(&pair), pair.far.drops()), (BACKLOG, vec![("tcp_backlog_full", 2)]));
    assert_eq!(
        pair.near.sockets.connect(pair.now, (FAR, PORT).into(), Bulk),
        Err(OpenError::Exhausted)
    );
    let [first, _second] = [(); BACKLOG].map(|()| pair.far.accept().unwrap());
    assert_eq!(pair.far.sockets.peer_address(&first), pair.near.sockets.local_address(&dialled[0]));
    pair.run_for(0.3);
    assert_eq!(ready(&pair), POOL);

    let _others = [(); 2].map(|()| pair.far.accept().unwrap());
    let late = pair.dial(PORT, Small);
    assert_eq!(pair.near.sockets.handshake(&late), Pending);
    pair.far.sockets.abort(first);
    pair.run_for(0.3);
    assert_eq!(pair.near.sockets.handshake(&late), Ready(Ok(())));
}

#[test]
fn a_flood_of_syns_displaces_only_its_own_kind() {
    let (mut peer, connection) = Peer::connected();
    let established = peer.next;
    peer.next.ack_number = None;
    for src_port in 2000..2100 {
        peer.send(TcpRepr { src_port, ..peer.syn() });
        assert_eq!(peer.run_for(0.001).len(), 1);
    }
    peer.next.src_port = 3000;
    peer.half_open();
    peer.send(TcpRepr { src_port: 2100, ack_number: None, ..peer.syn() });
    peer.send(peer.next);
    assert!(peer.machine.accept().is_some());
    peer.send(TcpRepr { payload: b"still here", ..established });
    assert_eq!(peer.machine.read(&connection), (b"still here".to_vec(), None));
    peer.run_for(15.1);
    assert_eq!(peer.machine.sockets.connections_in_use(), 2);
    assert_eq!(peer.machine.drops(), [("tcp_timeouts", 2), ("tcp_evictions", 99)]);
}

#[test]
fn a_handshake_that_is_reset_frees_its_slot_at_once() {
    let mut peer = Peer::new(1);
    peer.half_open();
    peer.send(TcpRepr { control: TcpControl::Rst, ..peer.next });
    assert_eq!(peer.machine.sockets.connections_in_use(), 0);
}

#[test]
fn each_direction_ends_on_its_own() {
    let (mut pair, near, far) = Pair::connected(1);
    pair.near.write(&near, b"question");
    pair.near.sockets.finish(&near);
    assert_eq!(pair.near.sockets.send_slice(&near, b"more"), Err(Finished));
    pair.run_for(300.0);
    assert_eq!(pair.far.read(&far), (b"question".to_vec(), Some(Finished)));
    let answer = noise(1, BULK_BYTES - 100);
    pair.far.write(&far, &answer);
    pair.far.sockets.close(pair.now, far);
    // Far longer than TIME-WAIT, at whose end smoltcp drops what is unread.
    pair.run_for(300.0);
    assert_eq!(pair.in_use(), [1, 0]);
    assert!(pair.near.read(&near) == (answer, Some(Finished)));
    pair.near.sockets.close(pair.now, near);
    pair.run_for(0.001);
    assert_eq!((pair.in_use(), pair.near.drops(), pair.far.drops()), ([0, 0], vec![], vec![]));
}

#[test]
fn an_abort_resets_the_peer_after_what_had_arrived() {
    for finishes_first in [false, true] {
        let (mut pair, near, far) = Pair::connected(1);
        pair.near.write(&near, b"last words");
        if finishes_first {
            pair.near.sockets.finish(&near);
        }
        pair.run_for(0.001);
        pair.near.sockets.abort(near);
        pair.run_for(0.001);
        let end = if finishes_first { Finished } else { Reset };
        assert_eq!(pair.far.read(&far), (b"last words".to_vec(), Some(end)));
        assert_eq!(pair.far.sockets.send_room(&far), Err(Reset));
        pair.far.sockets.close(pair.now, far);
        pair.run_for(0.001);
        assert_eq!(pair.in_use(), [0, 0]);
    }
}

#[test]
fn every_slot_returns_however_and_whenever_both_ends_let_go() {
    for case in 0..64 {
        let [near_aborts, far_aborts, has_data, pauses, is_cut, is_unrouted] =
            std::array::from_fn(|bit| case >> bit & 1 == 1);
        let (mut pair, near, far) = Pair::connected(case);
        if has_data {
            pair.near.write(&near, &[1; BULK_BYTES]);
            pair.far.write(&far, &[2; BULK_BYTES]);
        }
        match near_aborts {
            true => pair.near.sockets.abort(near),
            false => pair.near.sockets.close(pair.now, near),
        }
        pair.run_for(if pauses { 0.1 } else { 0.0 });
        pair.set_loss_percent(if is_cut { 100 } else { 0 });
        match far_aborts {
            true => pair.far.sockets.abort(far),
            false => pair.far.sockets.close(pair.now, far),
        }
        pair.run_for(0.1);
        if is_unrouted {
            (pair.near.wire.route, pair.far.wire.route) = (Route::Unreachable, Route::Unreachable);
        }
        pair.run_for(31.0);
        assert_eq!(pair.in_use(), [0, 0], "case {case:06b}");
        pair.run_for(200.0);
        assert_eq!([pair.near.sockets.poll_at(), pair.far.sockets.poll_at()], [None; 2]);
    }
}

#[test]
fn time_wait_gives_way_to_new_connections() {
    let mut pair = Pair::new(1);
    for _ in 0..10 * POOL {
        let near = pair.dial(PORT, Bulk);
        let far = pair.far.accept().unwrap();
        pair.near.sockets.close(pair.now, near);
        pair.far.sockets.close(pair.now, far);
        pair.run_for(0.001);
    }
    pair.run_for(2.1);
    assert_eq!(pair.in_use(), [0, 0]);
}

#[test]
fn an_idle_peer_is_kept_and_a_silent_one_given_up() {
    let (mut pair, near, far) = Pair::connected(1);
    pair.run_for(1000.0);
    assert!(pair.near.wire.sent < 120, "{} packets while idle", pair.near.wire.sent);
    pair.near.write(&near, b"awake");
    pair.run_for(0.001);
    pair.set_loss_percent(100);
    pair.run_for(119.0);
    assert_eq!(pair.far.read(&far), (b"awake".to_vec(), None));
    pair.run_for(2.0);
    assert_eq!([pair.near.read(&near).1, pair.far.read(&far).1], [Some(TimedOut); 2]);
    assert_eq!(pair.far.drops(), [("tcp_timeouts", 1)]);
}
