//! Clients that are slow, idle, gone or many.

use bareib_sockets::StreamError;

use crate::rig::{Rig, request_for, widest_neighbour};

#[test]
fn the_node_is_not_read_without_a_request() {
    let mut rig = Rig::new();
    let connection = rig.dial();
    rig.say(&connection, b"GET /metrics HTTP/1.1\r\n");
    assert_eq!(rig.node.readings.get(), 0);
    rig.say(&connection, b"\r\n");
    assert_eq!(rig.response(connection).unwrap().status, 200);
    assert_eq!(rig.node.readings.get(), 1);
}

#[test]
fn a_trickle_does_not_extend_the_time_for_a_request() {
    let mut rig = Rig::new();
    let connection = rig.dial();
    for byte in b"GET" {
        rig.say(&connection, &[*byte]);
        assert_eq!(rig.monitor.counters().http_timeouts, 0);
        rig.run_for(1.01);
    }
    assert_eq!(rig.monitor.counters().http_timeouts, 1);
    assert_eq!(rig.response(connection).err(), Some(StreamError::Reset));
    rig.assert_nothing_is_held();
}

#[test]
fn a_client_that_does_not_read_is_dropped() {
    let mut rig = Rig::new();
    rig.node.neighbours = (0..512).map(widest_neighbour).collect();
    let connection = rig.dial();
    rig.say(&connection, &request_for("/status.json"));
    rig.run_for(9.9);
    assert_eq!((rig.monitor.counters().http_timeouts, rig.get("/metrics").status), (0, 200));
    rig.run_for(0.2);
    assert_eq!(rig.monitor.counters().http_timeouts, 1);
    rig.assert_nothing_is_held();
}

#[test]
fn idle_clients_in_every_seat_only_delay_a_scrape() {
    let mut rig = Rig::new();
    let _idle = [(); 5].map(|()| rig.dial());
    assert_eq!(rig.get("/metrics").status, 200);
    assert!(rig.now.as_nanos() < 4_000_000_000);
    rig.assert_nothing_is_held();
    assert_eq!(rig.monitor.counters().http_timeouts, 5);
}

#[test]
fn more_clients_than_seats_are_all_served() {
    let mut rig = Rig::new();
    let mut waiting = Vec::from([(); 12].map(|()| rig.dial()));
    while !waiting.is_empty() {
        let ready = waiting.iter().position(|each| rig.client.handshake(each).is_ready());
        let Some(connection) = ready.map(|index| waiting.remove(index)) else {
            rig.run_for(0.1);
            continue;
        };
        rig.say(&connection, &request_for("/"));
        assert!(rig.response(connection).unwrap().is_whole());
    }
    assert_eq!(rig.monitor.counters().http_requests, 12);
    rig.assert_nothing_is_held();
}

#[test]
fn a_reset_is_counted_and_an_unused_connection_is_not() {
    let mut rig = Rig::new();
    let [unused, reset] = [(); 2].map(|()| rig.dial());
    rig.say(&reset, b"GET");
    rig.client.close(rig.now, unused);
    rig.client.abort(reset);
    rig.assert_nothing_is_held();
    let counted: Vec<_> = rig.monitor.counters().named().filter(|&(_, count)| count > 0).collect();
    assert_eq!(counted, [("http_broken", 1)]);
}
