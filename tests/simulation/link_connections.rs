//! Handshakes that go wrong, floods, and peers that change their terms.

use bareib_connectx::Fault;
use bareib_infiniband::wire::cm::{self, Reply};
use bareib_infiniband::wire::mad::{AttributeId, Class, Mad, leading, padded};
use bareib_infiniband::wire::packet::Packet;
use bareib_ipoib::Config;
use bareib_ipoib::wire::PrivateData;
use bareib_simulation::{Flow, HostId, Treatment, World, management_datagram};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

const MESSAGES: [AttributeId; 5] =
    [cm::REQUEST, cm::REPLY, cm::READY_TO_USE, cm::DISCONNECT_REQUEST, cm::DISCONNECT_REPLY];

fn message(packet: &Packet<'_>, kind: AttributeId) -> Option<Mad> {
    management_datagram(packet)
        .filter(|it| (it.class, it.attribute) == (Class::COMMUNICATION, kind))
}

/// Moves data both ways over one connection each way, and then lets those age away.
#[track_caller]
fn assert_connects_and_leaks_nothing(world: &mut World, hosts @ [a, b]: [HostId; 2]) {
    let (near, far) = world.connect(a, b);
    world.transfer(&near, &far, 1 << 20, SECOND);
    world.transfer(&far, &near, 1 << 20, SECOND);
    world.run_for(10 * SECOND);
    for host in hosts {
        let names = ["rc_connections", "cm_connected", "cm_accepted", "datagram_fallbacks"];
        assert_eq!(names.map(|it| world[host].count(it)), [2, 1, 1, 0]);
    }
    world[a].sockets().abort(near.connection);
    world[a].wake();
    world.run_for(700 * SECOND);
    for host in hosts {
        let held = ["rc_connections", "send_buffers", "mad_transactions"];
        assert_eq!(held.map(|it| world[host].count(it)), [0; 3]);
    }
}

#[test]
fn n3_connections_form_and_end_when_any_message_is_lost_or_repeated() {
    for (kind, is_lost) in MESSAGES.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let (mut world, hosts) = World::of([CONNECTED; 2]);
        let mut seen = 0;
        let treated = world.tap(move |packet, note| {
            if message(packet, kind).is_none() {
                return Treatment::Pass;
            }
            note(());
            seen += 1;
            match is_lost {
                true if seen % 3 > 0 => Treatment::Drop,
                true => Treatment::Pass,
                false => Treatment::Repeat,
            }
        });
        assert_connects_and_leaks_nothing(&mut world, hosts);
        assert!(treated.try_iter().count() >= 2, "{kind:?}");
    }
}

#[test]
fn n3_data_stands_in_for_a_ready_to_use_that_never_comes() {
    let (mut world, hosts) = World::of([CONNECTED; 2]);
    world.tap::<()>(|packet, _| match message(packet, cm::READY_TO_USE) {
        Some(_) => Treatment::Drop,
        None => Treatment::Pass,
    });
    assert_connects_and_leaks_nothing(&mut world, hosts);
}

#[test]
fn n3_both_sides_can_connect_at_once() {
    let (mut world, hosts @ [a, b]) = World::of([CONNECTED; 2]);
    let order =
        world.watch(|packet| MESSAGES.into_iter().find(|&it| message(packet, it).is_some()));
    world.forge_pings(a, b, 1);
    world.forge_pings(b, a, 1);
    world.run_for(SECOND);
    assert_eq!(order.try_iter().take(2).collect::<Vec<_>>(), [cm::REQUEST; 2]);
    assert_connects_and_leaks_nothing(&mut world, hosts);
}

#[test]
fn n4_a_flood_that_empties_the_receive_queue_is_counted_and_passes() {
    const FLOOD: u64 = 10_000;
    let (mut world, [a, b]) = World::of([DATAGRAM; 2]);
    world.settle();
    let (near, far) = world.connect(b, a);
    world.run_for(MOMENT);
    let depth = Config::default().datagram_receives as u64;
    for round in 1..=3 {
        let before = world[a].count("rx_datagrams");
        // The node does not run between these.
        (0..FLOOD).for_each(|_| world.forge(b, a, &[0; 8]));
        world.run_for(10 * MOMENT);
        assert_eq!(world[a].count("rx_datagrams") - before, depth);
        assert_eq!(world[a].machine.card().counters().dropped_no_buffer, round * (FLOOD - depth));
        world.transfer(&near, &far, 1 << 20, 100 * MOMENT);
        world.run_for(MOMENT);
    }
}

#[test]
fn n5_an_open_stream_follows_a_peer_that_comes_back_with_a_smaller_receive_size() {
    const BYTES: usize = 16 << 20;
    // An offer too small for any host is as good as a refusal.
    for (receive_bytes, is_usable) in [(8192, true), (2048, true), (100, false)] {
        let (mut world, [a, b]) = World::of([CONNECTED; 2]);
        let (near, far) = world.connect(a, b);
        let mut flow = Flow::new(&near, &far, BYTES);
        world.run_until(SECOND, |world| flow.pump(world) || flow.received() > 1 << 20);
        world.tap::<()>(move |packet, _| {
            let Some(mad) = message(packet, cm::REPLY) else { return Treatment::Pass };
            let reply = Reply::from_bytes(&mad.data);
            let offer = PrivateData::from_bytes(&leading(&reply.private_data));
            let private_data = padded(PrivateData { receive_bytes, ..offer }.to_bytes());
            let data = Reply { private_data, ..reply }.to_bytes();
            Treatment::Replace(Mad { data, ..mad }.to_bytes().into())
        });
        world[b].inject(Fault::FirmwareError);
        world.run_for(100 * MOMENT);
        let numbers = |world: &World| {
            ["rx_connected", "rx_datagrams", "rx_bytes"].map(|it| world[b].count(it))
        };
        let before = numbers(&world);
        world.run_until(30 * SECOND, |world| flow.pump(world));
        let [connected, datagrams, bytes] =
            std::array::from_fn(|it| numbers(&world)[it] - before[it]);
        let (frames, limit) =
            if is_usable { (connected, receive_bytes.into()) } else { (datagrams, 2048) };
        assert!(frames > 1000 && (limit * 3 / 4..=limit).contains(&(bytes / frames)));
        assert_eq!(world[a].count("tx_too_large"), 0);
    }
}
