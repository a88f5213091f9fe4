//! Pings.

use std::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{EchoEvent, EchoRequest, OpenError, Route};
use smoltcp::wire::Icmpv4Packet;

use crate::rig::{FAR, NEAR, Pair};

fn ping(pair: &mut Pair, sequence: u16, data_bytes: u16) -> EchoRequest {
    let request = EchoRequest::new(FAR.into(), sequence, data_bytes);
    pair.near.sockets.request_echo(request).unwrap();
    request
}

fn next_event(pair: &mut Pair) -> Option<EchoEvent> {
    pair.run_for(0.2);
    pair.near.sockets.next_echo_event()
}

#[test]
fn every_size_up_to_the_mtu_is_answered() {
    let mut pair = Pair::new(1);
    pair.near.wire.set_mtu(65520);
    for data_bytes in [0, 1, 56, 2016, 65492] {
        let (request, at) = (ping(&mut pair, !data_bytes, data_bytes), pair.now);
        let at = at + Duration::from_micros(100);
        let reply = EchoEvent::Reply { request, hop_limit: 64, intact: true, at };
        assert_eq!(next_event(&mut pair), Some(reply));
    }
    let mut request = EchoRequest::new(FAR.into(), 1, 65493);
    request.dont_fragment = true;
    pair.near.sockets.request_echo(request).unwrap();
    assert_eq!(next_event(&mut pair), Some(EchoEvent::TooLarge { request, mtu: 65520 }));
}

#[test]
fn changed_data_is_noticed() {
    let mut pair = Pair::new(1);
    ping(&mut pair, 1, 56);
    pair.near.transmit(Instant::ZERO);
    let mut message = Icmpv4Packet::new_unchecked(&mut pair.near.wire.packets[0].1[20..]);
    message.data_mut()[55] ^= 1;
    message.fill_checksum();
    assert!(matches!(next_event(&mut pair), Some(EchoEvent::Reply { intact: false, .. })));
}

#[test]
fn requests_wait_for_a_route_in_a_bounded_queue() {
    let mut pair = Pair::new(1);
    pair.near.wire.route = Route::Wait;
    let requests = Vec::from_iter((0..16).map(|sequence| ping(&mut pair, sequence, 8)));
    assert_eq!(pair.near.sockets.request_echo(requests[0]), Err(OpenError::Exhausted));
    assert_eq!(next_event(&mut pair), None);
    pair.near.wire.route = Route::Unreachable;
    for request in requests {
        assert_eq!(next_event(&mut pair), Some(EchoEvent::Unreachable(request)));
    }
    let own = EchoRequest::new(NEAR.into(), 0, 8);
    assert_eq!(pair.near.sockets.request_echo(own), Err(OpenError::BadDestination));
}

#[test]
fn unread_replies_are_bounded_and_forgotten_ones_ignored() {
    let mut pair = Pair::new(1);
    for sequence in 0..35 {
        ping(&mut pair, sequence, 8);
        pair.run_for(0.001);
    }
    assert_eq!(pair.near.drops(), [("echo_events_lost", 3)]);
    ping(&mut pair, 35, 8);
    pair.run_for(60e-6);
    pair.near.sockets.forget_echoes();
    assert_eq!(next_event(&mut pair), None);
}
