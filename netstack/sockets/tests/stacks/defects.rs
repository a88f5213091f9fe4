//! Each test fails if this layer's guard against one defect of smoltcp 0.14 is taken out.

use bareib_platform::Arena;
use bareib_sockets::{
    BufferSize, Config, Connection, InterfaceAddress, Pool, Route, Sockets, StreamError,
};
use smoltcp::wire::{IpProtocol, TcpControl, TcpRepr};

use crate::peer::{Peer, ip_packet};
use crate::rig::{BULK_BYTES, FAMILIES, FAR, NEAR, PORT, Pair, STALE, noise};

#[test]
fn two_stacks_that_both_lost_their_acknowledgements_go_on() {
    let (mut pair, near, far) = Pair::connected(1);
    let data = noise(1, 50_000);
    for loses_acknowledgements in [false, true] {
        pair.near.write(&near, &data);
        pair.far.write(&far, &data);
        // The first round opens the congestion windows, so the second leaves in one burst.
        pair.run_for(10e-6);
        if loses_acknowledgements {
            pair.set_loss_percent(100);
            pair.run_for(0.3);
            pair.set_loss_percent(0);
        }
        pair.run_for(5.0);
        assert!(pair.near.read(&near).0 == data && pair.far.read(&far).0 == data);
        assert_eq!(pair.near.sockets.unacknowledged(&near), 0);
        assert_eq!(pair.far.sockets.unacknowledged(&far), 0);
    }
}

#[test]
fn a_peer_that_overruns_the_first_window_loses_only_its_excess() {
    for backwards in [false, true] {
        let mut peer = Peer::new(1);
        peer.half_open();
        let data = noise(1, 4 * BULK_BYTES);
        let mut parts = Vec::from_iter(data.chunks(30_000).enumerate());
        if backwards {
            parts.rotate_left(1);
        }
        for (index, payload) in parts {
            let seq_number = peer.next.seq_number + index * 30_000;
            peer.send(TcpRepr { seq_number, payload, ..peer.next });
        }
        let connection = peer.machine.accept().unwrap();
        assert!(peer.machine.read(&connection).0 == data[..2 * 65535]);
    }
}

#[test]
fn no_size_of_buffer_can_be_overrun() {
    for buffer_bytes in [1000, 65_535, 65_536, 100_000, 1 << 18, 1 << 20] {
        let mut peer = Peer::new(1);
        let mut config = Config::default();
        config.address = InterfaceAddress::new(FAR, 24);
        config.bulk = Pool { connections: 1, buffer_bytes };
        let mut arena = Arena::without_devices(vec![0; 4 << 20].leak());
        let machine = &mut peer.machine;
        machine.sockets = Sockets::new(&mut arena, &config, 1).unwrap();
        machine.listener = machine.sockets.listen(PORT, BufferSize::Bulk, 1).unwrap();
        peer.half_open();
        for _ in 0..40 {
            peer.send(TcpRepr { payload: &[1; 60_000], ..peer.next });
            peer.next.seq_number += 60_000;
        }
        let connection = peer.machine.accept().unwrap();
        let taken = peer.machine.read(&connection).0.len();
        assert!((buffer_bytes / 2..=buffer_bytes).contains(&taken), "{taken} of {buffer_bytes}");
    }
}

#[test]
fn a_fast_retransmit_that_finds_no_buffer_is_made_up_for() {
    let (mut peer, connection) = Peer::connected();
    peer.machine.write(&connection, b"lost twice");
    peer.run_for(0.0);
    peer.machine.wire.has_buffers = false;
    (0..3).for_each(|_| peer.send(peer.next));
    assert!(peer.run_for(0.0).is_empty());
    peer.machine.wire.has_buffers = true;
    assert_eq!(peer.run_for(0.3)[0].payload, b"lost twice");
    assert_eq!(peer.machine.drops(), [("ip_no_buffer", 1), ("tcp_repairs", 1), ("tcp_probes", 1)]);
}

#[test]
fn a_fin_behind_data_that_did_not_fit_does_not_end_the_stream() {
    FAMILIES.map(Peer::connected_between).into_iter().for_each(overrun_with_a_fin);
}

fn overrun_with_a_fin((mut peer, connection): (Peer, Connection)) {
    let data = noise(1, 150_000);
    let start = peer.next;
    let part = |from: usize, to: usize, control| TcpRepr {
        seq_number: start.seq_number + from,
        payload: &data[from..to],
        control,
        ..start
    };
    peer.send(part(0, 50_000, TcpControl::None));
    peer.send(part(50_000, 100_000, TcpControl::None));
    peer.send(part(100_000, 150_000, TcpControl::Fin));
    let (first, end) = peer.machine.read(&connection);
    assert_eq!(end, None);
    peer.run_for(0.0);
    peer.send(part(100_000, 150_000, TcpControl::Fin));
    let (rest, end) = peer.machine.read(&connection);
    assert!([first, rest].concat() == data && end == Some(StreamError::Finished));
}

#[test]
fn data_on_which_the_window_closed_is_sent_again() {
    let (mut peer, connection) = Peer::connected();
    peer.machine.write(&connection, b"taken, dropped");
    peer.run_for(0.0);
    peer.acknowledge(7, 0);
    peer.acknowledge(0, 1000);
    assert_eq!(peer.run_for(0.3).first().map(|it| it.payload), Some(&b"dropped"[..]));
}

#[test]
fn a_window_update_from_beyond_our_closed_window_is_heard() {
    let (mut peer, connection) = Peer::connected();
    peer.acknowledge(0, 0);
    peer.machine.write(&connection, b"reply");
    let is_closed = (0..100).any(|_| {
        peer.send(TcpRepr { payload: &[1; 30_000], window_len: 0, ..peer.next });
        let answer = *peer.run_for(0.0).last().unwrap();
        peer.next.seq_number = answer.ack_number.unwrap();
        answer.window_len == 0
    });
    assert!(is_closed);
    peer.next.seq_number += 64;
    peer.acknowledge(0, 1000);
    assert_eq!(peer.run_for(0.0).first().map(|it| it.payload), Some(&b"reply"[..]));
}

#[test]
fn a_probe_that_ends_the_stream_ends_the_probing() {
    let (mut peer, connection) = Peer::connected();
    peer.acknowledge(0, 0);
    peer.machine.write(&connection, b"!");
    peer.machine.sockets.finish(&connection);
    let probe = peer.run_for(0.3)[0];
    assert_eq!((probe.payload, probe.control), (&b"!"[..], TcpControl::Fin));
    peer.acknowledge(2, 0);
    assert!(peer.run_for(10.0).is_empty());
}

#[test]
fn a_syn_that_comes_before_ours_has_left_is_dropped() {
    let mut peer = Peer::new(1);
    peer.machine.wire.route = Route::Wait;
    let sockets = &mut peer.machine.sockets;
    let connection = sockets.connect(peer.now, (NEAR, 1000).into(), BufferSize::Small).unwrap();
    peer.next.dst_port = sockets.local_address(&connection).port();
    peer.send(peer.syn());
    peer.machine.wire.set_mtu(2044);
    assert_eq!(peer.run_for(0.0)[0].control, TcpControl::Syn);
    assert_eq!(peer.machine.drops(), [("tcp_unacceptable", 1)]);
}

#[test]
fn a_segment_from_half_the_number_space_away_is_dropped() {
    let (mut peer, _connection) = Peer::connected();
    // A FIN at the very edge of the window leaves smoltcp with a window of minus one.
    for control in [TcpControl::None, TcpControl::None, TcpControl::Fin] {
        peer.send(TcpRepr { payload: &[0; 2 * 65535 / 3], control, ..peer.next });
        peer.next.seq_number += 2 * 65535 / 3;
    }
    let seq_number = peer.next.seq_number + 1 + i32::MAX as usize;
    peer.send(TcpRepr { seq_number, payload: b"far", ..peer.next });
    assert_eq!(peer.machine.drops(), [("tcp_unacceptable", 1)]);
}

#[test]
fn an_icmp_error_shows_nothing_of_an_earlier_packet() {
    let mut peer = Peer::new(1);
    peer.machine.receive(peer.now, &ip_packet(IpProtocol::Unknown(253), &[0; 12]));
    let (_, error) = &peer.machine.wire.packets[0];
    assert_eq!(error[20], 3, "destination unreachable");
    assert!(!error.windows(2).any(|pair| pair == [STALE; 2]), "{error:02x?}");
    assert_eq!(smoltcp::wire::checksum::data(&error[20..]), 0xffff);
}
