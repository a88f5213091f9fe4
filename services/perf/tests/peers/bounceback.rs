//! Requests and replies.

use std::task::Poll;
use std::time::Duration;

use bareib_sockets::StreamError;

use crate::figures::last_figure;
use crate::rig::Pair;

/// A request of 100 bytes as the stock client lays it out, with some of its words replaced.
fn request(changes: &[(usize, u32)]) -> Vec<u8> {
    let mut words = [0x3031_3233; 25];
    let usual = [(0, 0x0080_0000), (1, 100), (2, 7), (3, 0x8000_5a5a), (11, 0), (15, 100)];
    usual.iter().chain(changes).for_each(|&(at, value)| words[at] = value);
    words.map(u32::to_be_bytes).concat()
}

#[test]
fn the_figures_are_those_of_the_link() {
    let mut pair = Pair::new();
    pair.near.wire.delay = Duration::from_millis(1);
    pair.start("iperf --bounceback -t 1");
    for (seconds, millis) in [(0.9, 4), (0.08, 9), (0.015, 1), (0.1, 1)] {
        pair.run_for(seconds);
        pair.near.wire.delay = Duration::from_millis(millis);
    }
    let output = &pair.runs[0].output;
    assert_eq!(pair.runs[0].outcome, Poll::Ready(Ok(())));
    let (_, times) = output.split_once("rtt min/median/p99/max = ").unwrap();
    let (times, p999) = times.strip_suffix(" us\n").unwrap().split_once(" us  p99.9 = ").unwrap();
    let times = times.split('/').chain([p999]);
    // Two packets of 140 bytes take 22.4 us.
    for (time, expected) in times.zip([1022.4, 1022.4, 4022.4, 9022.4, 9022.4]) {
        assert!((time.parse::<f64>().unwrap() / expected - 1.0).abs() < 0.008, "{output}");
    }
    let count = last_figure(output, "transactions");
    assert!((900.0..910.0).contains(&count), "{output}");
    assert!((last_figure(output, "trans/sec") - count).abs() < 5.0, "{output}");
    assert!(pair.log.contains(&format!("answered {count} requests")), "{}", pair.log);
    pair.assert_nothing_is_held();
}

#[test]
fn messages_may_be_larger_than_the_buffers() {
    let output = Pair::new().run("iperf --bounceback --bounceback-request 1M -t 1 -i 1");
    // Each takes 16 Mbit of the link.
    assert_eq!(output.matches(" 6 transactions").count(), 2, "{output}");
}

#[test]
fn requests_may_come_byte_by_byte_and_ask_for_any_size_of_reply() {
    let mut pair = Pair::new();
    let connection = pair.dial(5001, &[]);
    for byte in request(&[]) {
        assert_eq!(pair.heard(&connection), []);
        pair.say(&connection, &[byte]);
    }
    let reply = pair.heard(&connection);
    assert_eq!((reply.len(), &reply[..28]), (100, &request(&[])[..28]));
    for bytes in [1, 3000] {
        pair.say(&connection, &request(&[(3, 0x0800_0000), (15, bytes)]).repeat(2)[..150]);
        assert_eq!(pair.heard(&connection).len(), bytes as usize);
        pair.say(&connection, &request(&[(3, 0x0800_0000), (15, bytes)])[50..]);
        assert_eq!(pair.heard(&connection).len(), bytes as usize);
    }
    pair.say(&connection, &request(&[(3, 0x1000_0000)]));
    assert!(pair.log.contains("answered 5 requests") && !pair.far.wire.carried_stale_bytes);
}

#[test]
fn requests_that_cannot_be_served_end_the_connection() {
    for (changes, cause) in [
        (&[(1, 63)][..], "does not speak"),
        (&[(3, 0x0800_0000), (15, 0)], "does not speak"),
        (&[(1, u32::MAX)], "more than 1 MiB"),
        (&[(11, 5)], "--bounceback-hold"),
        (&[(3, 0x4000_0000)], "--trip-times"),
    ] {
        let mut pair = Pair::new();
        let connection = pair.dial(5001, &request(changes));
        let end = pair.near.sockets.receive_slice(&connection, &mut [0]);
        assert_eq!(end, Err(StreamError::Finished));
        assert!(pair.log.contains(cause), "{}", pair.log);
    }
}
