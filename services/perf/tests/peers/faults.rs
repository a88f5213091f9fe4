//! Peers that ask too much, vanish, or do not speak the protocol.

use std::task::Poll;

use bareib_perf::Error;
use bareib_sockets::{BufferSize, StreamError};

use crate::rig::Pair;

const COMMANDS: [&str; 7] = [
    "iperf -P 2",
    "iperf --bounceback",
    "iperf3 -P 2",
    "iperf3 -P 2 -R",
    "iperf3 --bidir",
    "iperf3 -u -P 2",
    "iperf3 -u -R -b 10M",
];
pub(crate) const COOKIE: [u8; 37] = [b'c'; 37];

pub(crate) fn framed(json: &str) -> Vec<u8> {
    [&(json.len() as u32).to_be_bytes(), json.as_bytes()].concat()
}

fn failed(error: Error) -> Poll<Result<(), Error>> {
    Poll::Ready(Err(error))
}

#[test]
fn a_closed_port_and_a_silent_host_are_named() {
    for command in COMMANDS {
        let mut pair = Pair::new();
        pair.start(&format!("{command} -p 7"));
        pair.run_for(0.1);
        assert_eq!(pair.runs[0].outcome, failed(Error::Connect(StreamError::Refused)));
        pair.near.wire.is_cut = true;
        pair.start(command);
        pair.run_for(10.1);
        assert_eq!(pair.runs[1].outcome, failed(Error::Connect(StreamError::TimedOut)));
        pair.assert_nothing_is_held();
    }
}

#[test]
fn both_sides_give_up_whenever_the_link_is_cut() {
    for command in COMMANDS {
        // Only these have enough queued ahead of their end to be still ending after their second.
        let (step, ending) = match command.contains("-P 2") && !command.contains("-u") {
            true => (1, &[1.001, 1.02][..]),
            false => (4, &[][..]),
        };
        let setting_up = (0..30).step_by(step).map(|step| f64::from(step) * 5e-6);
        for cut_at in setting_up.chain([0.5]).chain(ending.iter().copied()) {
            let mut pair = Pair::new();
            pair.start(&format!("{command} -t 1"));
            pair.run_for(cut_at);
            (pair.near.wire.is_cut, pair.far.wire.is_cut) = (true, true);
            pair.run_for(41.0);
            let outcome = pair.runs[0].outcome;
            assert!(matches!(outcome, Poll::Ready(Err(_))), "{command}, {cut_at}: {outcome:?}");
            pair.assert_nothing_is_held();
        }
    }
}

#[test]
fn an_interrupted_client_frees_the_server_at_once() {
    for command in COMMANDS {
        let mut pair = Pair::new();
        pair.start(command);
        pair.run_for(0.2);
        pair.runs[0].client.abort(&mut pair.near.sockets);
        pair.run_for(0.1);
        assert_eq!(pair.runs[0].outcome, failed(Error::Interrupted));
        assert_eq!(pair.servers.poll_at(), None, "{command}");
        assert!(pair.log.contains("reset by peer"));
        pair.assert_nothing_is_held();
    }
}

#[test]
fn a_second_test_is_turned_away_and_the_first_goes_on() {
    let mut pair = Pair::new();
    pair.start("iperf3 -t 1");
    pair.run_for(0.2);
    pair.start("iperf3");
    pair.run_for(1.0);
    assert_eq!(pair.runs[0].outcome, Poll::Ready(Ok(())));
    assert_eq!(pair.runs[1].outcome, failed(Error::Busy));
    pair.assert_nothing_is_held();
}

#[test]
fn what_is_not_offered_gets_iperf3_s_own_refusal() {
    let error = |number| vec![9, 0xfe, 0, 0, 0, number, 0, 0, 0, 0];
    for (request, answer, cause) in [
        (framed(r#"{"sctp":true,"parallel":1}"#), error(13), "SCTP is not supported"),
        (framed(r#"{"udp":true,"len":15,"parallel":1}"#), error(13), "less than 16"),
        (framed(r#"{"udp":true,"len":65508,"parallel":1}"#), error(13), "more than 65507"),
        (framed(r#"{"bidirectional":true,"parallel":65}"#), error(6), "in both directions"),
        (framed(r#"{"parallel":129}"#), error(6), "at most 128 streams"),
        (framed(r#"{"parallel":128}"#), vec![9, 0xff], "no room for all"),
        (framed(r#"{"parallel":1,"time":86401}"#), error(5), "at most 86400 seconds"),
        (framed("[]"), vec![9, 11], "does not speak"),
        (vec![0xff; 4], vec![9, 11], "does not speak"),
    ] {
        let mut pair = Pair::new();
        let control = pair.dial(5201, &[&COOKIE[..], &request].concat());
        assert_eq!(pair.heard(&control), answer);
        assert!(pair.log.contains(cause), "{}", pair.log);
        assert_eq!(pair.servers.poll_at(), None);
    }
}

#[test]
fn the_server_leaves_out_what_the_client_omits() {
    let mut pair = Pair::new();
    let request = framed(r#"{"parallel":1,"omit":1,"time":2}"#);
    let control = pair.dial(5201, &[&COOKIE[..], &request].concat());
    let stream = pair.dial(5201, &COOKIE);
    assert_eq!(pair.heard(&control), [9, 10, 1, 2]);
    pair.say(&stream, &[0; 500]);
    pair.run_for(1.0);
    pair.say(&stream, &[0; 77]);
    pair.say(&control, &[&[4][..], &framed("{}")].concat());
    assert!(String::from_utf8_lossy(&pair.heard(&control)).contains(r#""id":1,"bytes":77,"#));
}

#[test]
fn silent_connections_block_no_iperf3_test_and_are_let_go() {
    let mut pair = Pair::new();
    let idle = Vec::from_iter((0..18).map(|_| pair.dial(5201, b"half a cookie")));
    pair.start("iperf3 -t 1");
    pair.run_for(10.5);
    assert_eq!(pair.runs[0].outcome, Poll::Ready(Ok(())));
    assert_eq!(pair.servers.poll_at(), None);
    idle.into_iter().for_each(|connection| pair.near.sockets.abort(connection));
    pair.assert_nothing_is_held();
}

#[test]
fn iperf2_resets_streams_that_stall() {
    let mut pair = Pair::new();
    let streams = Vec::from_iter((0..16).map(|_| pair.dial(5001, &[0; 100])));
    pair.run_for(31.0);
    for connection in streams {
        assert_eq!(pair.near.sockets.send_room(&connection), Err(StreamError::Reset));
        pair.near.sockets.abort(connection);
    }
    pair.assert_nothing_is_held();
}

#[test]
fn iperf2_answers_a_header_that_comes_byte_by_byte() {
    let mut pair = Pair::new();
    let connection = pair.dial(5001, &[]);
    for byte in [0x46, 0x01, 0x00, 0x80].into_iter().chain([0; 60]) {
        pair.say(&connection, &[byte]);
    }
    assert_eq!(pair.heard(&connection)[..16], [0, 0, 0, 2, 0, 0, 0, 28, 0, 0, 0, 0, 0, 2, 0, 2]);
}

#[test]
fn the_iperf3_client_names_what_the_server_did() {
    for (greeting, error) in [
        (&b"SSH-2.0"[..], Error::Protocol),
        (&[9, 0xfe, 0, 0, 0, 142], Error::Refused(142)),
        (&[9, 11], Error::Interrupted),
        (&[9], Error::TimedOut),
    ] {
        let mut pair = Pair::new();
        let listener = pair.far.sockets.listen(7, BufferSize::Small, 1).unwrap();
        pair.start("iperf3 -p 7");
        pair.run_for(0.01);
        let connection = pair.far.sockets.accept(&listener).unwrap();
        pair.far.sockets.send_slice(&connection, greeting).unwrap();
        pair.run_for(31.0);
        assert_eq!(pair.runs[0].outcome, failed(error));
        assert_eq!(pair.near.sockets.connections_in_use(), 0);
    }
}
