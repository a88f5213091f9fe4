//! UDP tests over a link whose losses and delays are known, and peers that misbehave.

use std::net::Ipv4Addr;
use std::task::Poll;
use std::time::Duration;

use bareib_perf::Error;
use bareib_sockets::{Addresses, InterfaceAddress, UdpSocket};

use crate::faults::{COOKIE, framed};
use crate::figures::last_figure;
use crate::rig::{LINK_MBITS, Pair, SERVER};

const PROGRAMS: [&str; 3] = ["iperf", "iperf3", "iperf3 -R"];

/// In reverse the server sends until it hears of the end, and one more datagram arrives just in time.
fn count(program: &str) -> u32 {
    1000 + u32::from(program.ends_with("-R"))
}

/// Sends for a second, with datagrams a millisecond apart. Returns the client's total, and the receiver's own.
fn run_with(program: &str, fate: fn(u64) -> Option<Duration>) -> [String; 2] {
    let mut pair = Pair::new();
    let is_reverse = program.ends_with("-R");
    if is_reverse { &mut pair.far } else { &mut pair.near }.wire.fate = Some(fate);
    let output = pair.run(&format!("{program} -u -t 1 -l 125 -b 1M"));
    pair.assert_nothing_is_held();
    let total = output.lines().rfind(|line| line.contains("Mbits/sec")).unwrap();
    assert!(total.ends_with(" pps  receiver"), "{output}");
    [total, if is_reverse { total } else { &pair.log }].map(String::from)
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn send(pair: &mut Pair, socket: &UdpSocket, port: u16, data: &[u8]) {
    pair.near.sockets.send_datagram(pair.now, socket, (SERVER, port).into(), data).unwrap();
    pair.run_for(0.001);
}

#[test]
fn a_clean_link_delivers_the_rate_that_was_asked_for() {
    for program in PROGRAMS {
        for text in run_with(program, |_| Some(Duration::ZERO)) {
            assert!(
                text.contains(&format!("  0.000 ms  0/{} (0.00%)  ", count(program))),
                "{text}"
            );
            assert_eq!(last_figure(&text, "pps"), count(program).into(), "{text}");
        }
    }
}

#[test]
fn losses_are_counted() {
    for program in PROGRAMS {
        for text in run_with(program, |count| (count % 20 != 10).then_some(Duration::ZERO)) {
            assert!(
                text.contains(if count(program) == 1000 {
                    " 50/1000 (5.00%) "
                } else {
                    " 50/1001 (5.00%) "
                }),
                "{text}"
            );
            assert_eq!(last_figure(&text, "pps"), (count(program) - 50).into(), "{text}");
        }
    }
}

#[test]
fn what_is_overtaken_is_out_of_order_and_not_lost() {
    for program in PROGRAMS {
        let fate = |count| Some(Duration::from_micros(if count % 100 == 50 { 2500 } else { 0 }));
        let [total, own] = run_with(program, fate);
        assert!(own.contains(" (0.00%)  10 out-of-order"), "{own}");
        assert_eq!(total.contains("10 out-of-order"), program != "iperf3", "{total}");
    }
}

#[test]
fn jitter_is_the_change_of_delay() {
    for program in PROGRAMS {
        for text in run_with(program, |count| Some(Duration::from_micros(count % 2 * 300))) {
            assert!(text.contains("  0.300 ms  0/100"), "{text}");
        }
    }
}

#[test]
fn an_unlimited_rate_fills_the_link_and_streams_share_it() {
    for program in PROGRAMS {
        for (bytes, streams) in [(1400, 1), (1400, 4), (65507, 1)] {
            let mut pair = Pair::new();
            let output = pair.run(&format!("{program} -u -t 1 -b 0 -l {bytes} -P {streams}"));
            let totals = output.lines().filter(|line| line.ends_with("receiver"));
            for total in totals {
                let share = if total.starts_with("[SUM]") { 1.0 } else { f64::from(streams) };
                let rate = last_figure(total, "Mbits/sec") * share;
                assert!((0.9 * LINK_MBITS..1.05 * LINK_MBITS).contains(&rate), "{output}");
                assert!(total.contains("  0/"), "{output}");
            }
            pair.assert_nothing_is_held();
        }
    }
}

#[test]
fn a_flood_leaves_room_for_tcp() {
    let mut pair = Pair::new();
    pair.start("iperf -u -b 0 -t 2");
    assert!(last_figure(&pair.run("iperf --bounceback -t 1"), "transactions") > 100.0);
}

#[test]
fn lost_greetings_ends_and_reports_are_repeated() {
    for command in ["iperf -u -t 1", "iperf3 -u -t 1 -P 2", "iperf3 -u -t 1"] {
        let mut pair = Pair::new();
        pair.far.wire.fate = Some(|count| (count != 1).then_some(Duration::ZERO));
        pair.near.wire.fate = Some(|count| (![1, 87].contains(&count)).then_some(Duration::ZERO));
        pair.start(command);
        pair.run_for(4.0);
        assert_eq!(pair.runs[0].outcome, Poll::Ready(Ok(())), "{command}: {}", pair.log);
    }
}

#[test]
fn iperf2_names_a_missing_server_and_forgets_a_missing_client() {
    let mut pair = Pair::new();
    pair.start("iperf -u -t 1");
    pair.run_for(0.5);
    pair.near.wire.is_cut = true;
    pair.run_for(11.0);
    assert_eq!(pair.runs[0].outcome, Poll::Ready(Err(Error::NoReport)));
    pair.assert_nothing_is_held();
    assert!(pair.log.contains("did not go on in time"));
}

#[test]
fn iperf2_never_answers_with_more_than_it_was_sent() {
    let mut pair = Pair::new();
    let socket = pair.near.sockets.bind_udp(9).unwrap();
    send(&mut pair, &socket, 5001, &words(&[1, 0, 0]));
    for _ in 0..100 {
        send(&mut pair, &socket, 5001, &words(&[-2_i32 as u32, 0, 0]));
        assert!(pair.far.wire.udp_bytes <= pair.near.wire.udp_bytes);
    }
    assert_eq!(pair.far.wire.udp_packets, 101 * 12 / 128);
    // A report that comes back, from an echo service or another server, starts nothing.
    let mut report = [0; 128];
    pair.near.sockets.receive_datagram(&socket, &mut report).unwrap();
    pair.run_for(3.0);
    send(&mut pair, &socket, 5001, &report);
    assert_eq!(pair.servers.poll_at(), None);
}

#[test]
fn iperf2_counts_what_belongs_to_no_test() {
    let mut pair = Pair::new();
    let socket = pair.near.sockets.bind_udp(9).unwrap();
    let stray_end = words(&[-5_i32 as u32, 0, 0, u32::MAX, 0x0800_0000]);
    for data in [&[][..], &[1; 11], &[0; 100], &stray_end] {
        send(&mut pair, &socket, 5001, data);
        assert_eq!(pair.servers.poll_at(), None);
    }
    let reverse = words(&[1, 0, 0, 0, 0x6c01_0080, 0, 0, 0, 0, 0, 0, 0, 0x0400_0000]);
    (0..3).for_each(|_| send(&mut pair, &socket, 5001, &reverse));
    assert_eq!(
        pair.log,
        "iperf: 10.0.0.1:9: -u with -R, -d, -r or --full-duplex is not supported\n"
    );
    assert_eq!((pair.far.sockets.counters().udp_unwanted, pair.far.wire.udp_packets), (7, 0));
    // The 65th flow finds no room.
    for port in 100..165 {
        let socket = pair.near.sockets.bind_udp(port).unwrap();
        send(&mut pair, &socket, 5001, &words(&[1, 0, 0]));
        pair.near.sockets.unbind_udp(socket);
    }
    assert_eq!(pair.far.sockets.counters().udp_unwanted, 8);
    assert!(pair.log.contains(":164: there is no room"), "{}", pair.log);
}

#[test]
fn iperf3_sends_only_to_the_address_of_its_client() {
    let mut pair = Pair::new();
    let request = framed(r#"{"udp":true,"reverse":true,"len":100,"parallel":1,"time":1}"#);
    let control = pair.dial(5201, &[&COOKIE[..], &request].concat());
    assert_eq!(pair.heard(&control), [9, 10]);
    let socket = pair.near.sockets.bind_udp(9).unwrap();
    let mut addresses = Addresses::default();
    addresses.v4 = InterfaceAddress::new(Ipv4Addr::new(10, 0, 0, 3), 24);
    pair.near.sockets.set_addresses(&addresses);
    send(&mut pair, &socket, 5201, b"9876");
    pair.run_for(1.0);
    assert_eq!((pair.far.sockets.counters().udp_unwanted, pair.far.wire.udp_packets), (1, 0));
    assert_eq!(pair.log, "", "the test still waits for its stream");
}

#[test]
fn iperf3_leaves_out_the_datagrams_that_the_client_omits() {
    let mut pair = Pair::new();
    let request = framed(r#"{"udp":true,"len":16,"parallel":1,"omit":1,"time":2}"#);
    let control = pair.dial(5201, &[&COOKIE[..], &request].concat());
    let socket = pair.near.sockets.bind_udp(9).unwrap();
    send(&mut pair, &socket, 5201, b"9876");
    for numbers in [[1, 5, 6], [7, 8, 10]] {
        numbers.into_iter().for_each(|it| send(&mut pair, &socket, 5201, &words(&[0, 0, it, 0])));
        pair.run_for(1.0);
    }
    pair.say(&control, &[&[4][..], &framed("{}")].concat());
    let results = String::from_utf8_lossy(&pair.heard(&control)).into_owned();
    assert!(results.contains(r#""bytes":48,"#), "{results}");
    assert!(results.contains(r#""errors":1,"omitted_errors":0,"packets":4,"#), "{results}");
}
