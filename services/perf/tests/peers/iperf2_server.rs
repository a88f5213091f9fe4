//! What the iperf2 server does for options that only the stock client has.

use bareib_sockets::{BufferSize, Connection, StreamError};

use crate::rig::{Pair, SERVER};

const PLAIN: [u32; 2] = [0x4001_0080, 0];
const REVERSE: [u32; 2] = [0x4401_0080, 0x0400_0000];
const FULL_DUPLEX: [u32; 2] = [0x4401_0080, 0x0800_0000];
const DUAL: [u32; 2] = [0xc001_0081, 0];
const TRADEOFF: [u32; 2] = [0xc001_0080, 0];
const PORT: u16 = 7000;

/// `amount` is bytes, or if negative hundredths of a second.
fn header([flags, extended]: [u32; 2], streams: u32, amount: i32, rate: u32) -> Vec<u8> {
    let words =
        [flags, streams, PORT.into(), 0, 0, amount as u32, 0, 0, extended, 0, 0, 0, rate, 0];
    words.map(u32::to_be_bytes).concat()
}

/// Reads to the end of the server's data, and lets go of the connection.
fn fetch(pair: &mut Pair, connection: Connection) -> usize {
    let mut bytes = 0;
    loop {
        match pair.near.sockets.receive_with(&connection, <[u8]>::len) {
            Ok(0) => pair.run_for(0.001),
            Ok(taken) => bytes += taken,
            Err(end) => break assert_eq!(end, StreamError::Finished, "{}", pair.log),
        }
    }
    pair.near.sockets.close(pair.now, connection);
    bytes
}

#[test]
fn it_sends_by_size_by_time_and_at_a_rate() {
    let mut pair = Pair::new();
    for (mode, amount, rate, expected) in [
        (REVERSE, 1_000_000, 0, 1_000_000..=1_000_000),
        (REVERSE, -50, 8_000_000, 500_000..=500_000),
        (FULL_DUPLEX, -50, 0, 5_000_000..=7_000_000),
    ] {
        let connection = pair.dial(5001, &header(mode, 1, amount, rate));
        let bytes = fetch(&mut pair, connection);
        assert!(expected.contains(&bytes), "{bytes}");
    }
    pair.assert_nothing_is_held();
    assert_eq!([": sent ", ": received "].map(|it| pair.log.matches(it).count()), [3, 1]);
    assert!(!pair.far.wire.carried_stale_bytes);
}

#[test]
fn it_connects_back_at_once_or_afterwards() {
    let mut pair = Pair::new();
    let listener = pair.near.sockets.listen(PORT, BufferSize::Bulk, 1).unwrap();
    for mode in [DUAL, TRADEOFF] {
        let connection = pair.dial(5001, &header(mode, 1, 300_000, 0));
        let early = pair.near.sockets.accept(&listener);
        assert_eq!(early.is_some(), mode == DUAL);
        pair.near.sockets.close(pair.now, connection);
        pair.run_for(0.1);
        let back = early.or_else(|| pair.near.sockets.accept(&listener)).unwrap();
        assert_eq!(fetch(&mut pair, back), 300_000);
    }
    pair.assert_nothing_is_held();
}

#[test]
fn it_waits_a_moment_for_the_clients_listener() {
    let mut pair = Pair::new();
    let too_soon = pair.dial(5001, &header(DUAL, 1, 1000, 0));
    pair.run_for(2.0);
    assert!(pair.log.contains("connection refused"), "{}", pair.log);
    let in_time = pair.dial(5001, &header(DUAL, 1, 1000, 0));
    pair.run_for(0.3);
    let listener = pair.near.sockets.listen(PORT, BufferSize::Bulk, 1).unwrap();
    pair.run_for(0.1);
    let back = pair.near.sockets.accept(&listener).unwrap();
    assert_eq!(fetch(&mut pair, back), 1000);
    [too_soon, in_time].into_iter().for_each(|it| pair.near.sockets.abort(it));
    pair.assert_nothing_is_held();
}

/// Opens `count` streams of a test of `streams`, and returns how many are being served.
fn served(pair: &mut Pair, count: usize, streams: u32) -> usize {
    let connections = Vec::from_iter((0..count).map(|_| pair.dial(5001, &[])));
    connections.iter().for_each(|it| pair.say(it, &header(PLAIN, streams, -100, 0)));
    let served = connections.iter().filter(|it| pair.near.sockets.send_room(it).is_ok()).count();
    connections.into_iter().for_each(|it| pair.near.sockets.abort(it));
    pair.run_for(0.1);
    served
}

#[test]
fn a_client_gets_all_of_its_streams_or_none() {
    let mut pair = Pair::new();
    assert_eq!(served(&mut pair, 20, 20), 20);
    assert_eq!(served(&mut pair, 20, 21), 0);
    pair.run_for(131.0);
    assert_eq!(served(&mut pair, 3, 65), 0);
    pair.run_for(131.0);
    // The client holds its headers back until its last stream has found room.
    let first = Vec::from_iter((0..20).map(|_| pair.dial(5001, &[])));
    pair.run_for(10.0);
    first.into_iter().for_each(|it| pair.near.sockets.abort(it));
    assert_eq!(served(&mut pair, 4, 24), 0);
    assert_eq!(pair.log.matches("no room for all of the client's streams").count(), 20 + 3 + 4);
    assert_eq!(served(&mut pair, 4, 4), 4);
    pair.assert_nothing_is_held();
}

#[test]
fn a_refused_client_that_would_hang_on_a_reset_gets_none() {
    let mut pair = Pair::new();
    let with_trip_times = header([DUAL[0], 0x0010_0000], 1, -100, 0);
    let held_request = [0x0080_0000_u32, 64, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1000, 0, 0, 0, 64];
    for opening in [with_trip_times, held_request.map(u32::to_be_bytes).concat()] {
        let connection = pair.dial(5001, &opening);
        pair.say(&connection, &[0; 1000]);
        assert!(pair.near.sockets.send_room(&connection).is_ok());
        assert_eq!(fetch(&mut pair, connection), 0);
    }
    assert_eq!(pair.log.matches("is not supported").count(), 2, "{}", pair.log);
    pair.assert_nothing_is_held();
}

#[test]
fn a_refused_flow_finds_the_port_closed() {
    let mut pair = Pair::new();
    let socket = pair.near.sockets.bind_udp(PORT).unwrap();
    let stamp = [1_u32, 0, 0, 0].map(u32::to_be_bytes).concat();
    let datagram = [stamp, header(REVERSE, 1, 1000, 0)].concat();
    pair.near.sockets.send_datagram(pair.now, &socket, (SERVER, 5001).into(), &datagram).unwrap();
    pair.run_for(0.1);
    assert!(pair.log.contains("-u with -R"), "{}", pair.log);
    let icmp = &pair.far.wire.last_packet[20..];
    assert_eq!((&icmp[..2], &icmp[28..32]), (&[3, 3][..], &[0x1b, 0x58, 0x13, 0x89][..]));
}

#[test]
fn the_time_that_it_takes_to_open_flows_is_not_the_receivers() {
    let output = Pair::new().run("iperf -u -P 16 -t 1");
    assert!(output.lines().last().unwrap().contains("0.00-1.00 "), "{output}");
}
