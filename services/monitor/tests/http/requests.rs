//! Which requests are served, and how the others are refused.

use std::cell::RefCell;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::rig::{Response, Rig, request_for};

#[test]
fn each_request_gets_its_status() {
    let mut rig = Rig::new();
    let with_headers = |count| format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(count));
    let of_length =
        |bytes: usize| format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "b".repeat(bytes - 23));
    let cases = [
        ("GET /metrics?x=http://y/z HTTP/1.1\r\n\r\n", 200),
        ("GET /metrics HTTP/1.0\n\n", 200),
        ("\r\nGET HTTP://[fe80::2]:80/status.json HTTP/1.1\r\n\r\n", 200),
        ("GET http://node HTTP/1.1\r\n\r\n", 200),
        (&with_headers(64), 200),
        (&of_length(8192), 200),
        ("GET metrics HTTP/1.1\r\n\r\n", 400),
        ("GET / HTTP/2.0\r\n\r\n", 400),
        ("GET /\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nno colon\r\n\r\n", 400),
        ("\x16\x03\x01\x02\x00", 400),
        ("GET /metrics/ HTTP/1.1\r\n\r\n", 404),
        ("GET /../<script> HTTP/1.1\r\n\r\n", 404),
        ("POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", 405),
        ("OPTIONS * HTTP/1.1\r\n\r\n", 405),
        ("get / HTTP/1.1\r\n\r\n", 405),
        (&with_headers(65), 431),
        (&of_length(8193), 431),
        (&of_length(15_000), 431),
    ];
    for (request, status) in cases {
        let response = rig.ask(request);
        assert_eq!((response.status, response.is_whole()), (status, true), "{request:.60}");
        assert_eq!(response.header("Allow"), "GET, HEAD");
        assert!(status == 200 || response.body.starts_with(&format!("{status} ")));
    }
    let counters = rig.monitor.counters();
    assert_eq!((counters.http_requests, counters.http_refused), (19, 13));
    rig.assert_nothing_is_held();
}

#[test]
fn head_gets_the_head_of_get() {
    let mut rig = Rig::new();
    for path in ["/", "/missing"] {
        let head = rig.ask(format!("HEAD {path} HTTP/1.1\r\n\r\n"));
        assert_eq!((head.head, head.body), (rig.get(path).head, String::new()));
    }
}

#[test]
fn only_the_first_request_of_a_connection_is_answered() {
    let response = Rig::new().ask([request_for("/metrics"), request_for("/")].concat());
    assert!(response.is_whole() && response.header("Connection") == "close");
}

/// Sends `pieces` one at a time, and then ends that direction.
fn ask_in_pieces<'a>(rig: &mut Rig, pieces: impl Iterator<Item = &'a [u8]>) -> Response {
    let connection = rig.dial();
    pieces.for_each(|piece| rig.say(&connection, piece));
    rig.client.finish(&connection);
    rig.response(connection).unwrap()
}

#[test]
fn a_request_that_is_cut_short_is_refused() {
    let (mut rig, request) = (Rig::new(), request_for("/metrics"));
    for length in 1..=request.len() {
        let status = ask_in_pieces(&mut rig, request[..length].chunks(1)).status;
        assert_eq!(status, if length == request.len() { 200 } else { 400 });
    }
}

fn damaged_request() -> impl Strategy<Value = Vec<u8>> {
    let methods = select(&["GET", "GET", "HEAD", "PUT"][..]);
    let targets = select(&["/", "/metrics?é", "/status.json", "/x", "http://é/", "*"][..]);
    let damage = prop::collection::vec(any::<(Index, u8)>(), 0..3);
    (methods, targets, "([A-Z]{1,9}: [ -~]{0,20}\r?\n){0,4}", damage).prop_map(
        |(method, target, headers, damage)| {
            let mut bytes = format!("{method} {target} HTTP/1.1\r\n{headers}\r\n").into_bytes();
            damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
            bytes
        },
    )
}

#[test]
fn any_bytes_get_one_whole_answer_however_they_are_split() {
    let rig = RefCell::new(Rig::new());
    let requests =
        prop_oneof![4 => damaged_request(), 1 => prop::collection::vec(any::<u8>(), 1..200)];
    proptest!(crate::seeded(1000), |(request in requests, piece_bytes in 1..40_usize)| {
        let mut rig = rig.borrow_mut();
        let whole = ask_in_pieces(&mut rig, [&request[..]].into_iter());
        let split = ask_in_pieces(&mut rig, request.chunks(piece_bytes));
        prop_assert!([200, 400, 404, 405].contains(&whole.status));
        prop_assert_eq!(whole.status, split.status);
        let is_head = request.trim_ascii_start().starts_with(b"HEAD ");
        prop_assert!(split.is_whole() || (is_head && split.body.is_empty()));
    });
    rig.borrow_mut().assert_nothing_is_held();
}
