//! Sleeping, waking, and what traffic costs in completions and doorbells.

use std::cell::Cell;
use std::rc::Rc;

use bareib_connectx::{Bar, Fault};
use bareib_fabric::Adapter;
use bareib_infiniband::PortNumber;
use bareib_simulation::{World, echo_frame, ip_packet};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND, send_depth};

#[test]
fn q2_a_completion_that_lands_just_before_the_arm_is_not_slept_through() {
    const ARM_DOORBELL: usize = 0x20;
    let (mut world, [a, b]) = World::of([DATAGRAM, DATAGRAM]);
    world.ping(a, b, 56);
    world.run_for(MOMENT);
    let packet = world.datagram(b, a, &echo_frame(world[b].address, world[a].address));
    let (has_landed, adapter) = (Rc::new(Cell::new(false)), world[a].machine.adapter());
    let landed = Rc::clone(&has_landed);
    world[a].machine.before_register_write(move |subnet, bar, offset| {
        if (bar, offset % 4096) == (Bar::Doorbells, ARM_DOORBELL) && !landed.replace(true) {
            subnet.fabric().adapter_mut(adapter).receive(subnet.now(), PortNumber(1), &packet);
        }
    });
    // A frame that draws no reply makes the node arm again, and leaves nothing to wake it later.
    world.forge(b, a, &[0; 4]);
    let sent = world[a].count("tx_datagrams");
    world.run_until(MOMENT, |_| has_landed.get());
    assert!(!world[a].is_asleep());
    world.run_until(MOMENT, |world| world[a].count("tx_datagrams") == sent + 1);
}

#[test]
fn q3_completions_alone_drain_the_frames_behind_a_full_ring() {
    const WAITING: u64 = 20;
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, [a, b]) = World::of([mode, mode]);
        world.ping(a, b, 56);
        world.run_for(MOMENT);
        let (frames, waited) = (send_depth(mode) + WAITING, world[a].count("tx_waited"));
        world[b].is_frozen = true;
        world[a].inject(Fault::StallSending);
        world.forge_pings(b, a, frames);
        world.run_for(MOMENT);
        assert_eq!(world[a].count("tx_waited") - waited, WAITING);
        assert_eq!(world[a].count("send_buffers"), frames);
        assert!(world[a].is_asleep());

        let replies = world.watch(|packet| ip_packet(packet).map(drop));
        world[a].inject(Fault::ResumeSending);
        world.run_until(MOMENT, |world| world[a].count("send_buffers") == 0);
        assert_eq!(replies.try_iter().count() as u64, frames);
    }
}

#[test]
fn q4_the_last_send_of_any_batch_completes_without_later_traffic() {
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, [a, b]) = World::of([mode, mode]);
        world.ping(a, b, 56);
        world.run_for(MOMENT);
        world[b].is_frozen = true;
        for batch in [1, 1, 1, 2, 3, 15, 16, 17, 33] {
            world.forge_pings(b, a, batch);
            world.run_until(MOMENT, |world| world[a].count("send_buffers") == batch);
            world.run_until(MOMENT, |world| world[a].count("send_buffers") == 0);
        }
        assert_eq!(world[a].count("tx_errors"), 0);
    }
}

#[test]
fn an_idle_node_sleeps() {
    let (mut world, [a, b]) = World::of([CONNECTED, CONNECTED]);
    world.ping(a, b, 56);
    let before = world[a].passes;
    world.run_for(60 * SECOND);
    let passes = world[a].passes - before;
    assert!(passes < 600, "{passes} passes in a minute");
}

#[test]
fn with_idle_poll_a_node_never_sleeps_or_arms_its_card() {
    let mut world = World::default();
    world.pass_time = MOMENT / 10;
    let [a, b] = ["idle=poll", ""].map(|settings| world.add(settings));
    world.await_links();
    world.ping(a, b, 56);
    let before = world[a].passes;
    world.run_for(SECOND);
    assert_eq!(world[a].passes - before, 10_000);
    assert_eq!(world[a].machine.card().counters().cq_arms, 0);
}

#[test]
fn bulk_traffic_shares_each_register_access_among_several_frames() {
    for (mode, counter, least) in [(DATAGRAM, "rx_datagrams", 20), (CONNECTED, "rx_connected", 2)] {
        let (mut world, [a, b]) = World::of([mode, mode]);
        let (near, far) = world.connect(a, b);
        world.transfer(&near, &far, 4 << 20, SECOND);
        let measure =
            |world: &World| (world[b].count(counter), world[a].machine.register_accesses());
        let before = measure(&world);
        world.transfer(&near, &far, 16 << 20, SECOND);
        let (frames, accesses) = (measure(&world).0 - before.0, measure(&world).1 - before.1);
        assert!(frames >= least * accesses, "{mode}: {accesses} accesses for {frames} frames");
    }
}

#[test]
fn after_traffic_every_gauge_returns_to_rest() {
    let (mut world, [a, b, c]) = World::of([CONNECTED, CONNECTED, DATAGRAM]);
    for (client, server) in [(a, b), (b, c), (c, a)] {
        let (near, far) = world.connect(client, server);
        world.transfer(&near, &far, 1 << 20, SECOND);
        world.transfer(&far, &near, 1 << 20, SECOND);
        for end in [near, far] {
            let now = world.now();
            assert!(world[end.host].count("tcp_connections") > 0);
            world[end.host].sockets().close(now, end.connection);
            world[end.host].wake();
        }
    }
    world.run_for(10 * SECOND);
    let gauges =
        ["tcp_connections", "send_buffers", "mad_transactions", "neighbours", "rc_connections"];
    for (host, connections) in [(a, 2), (b, 2), (c, 0)] {
        assert_eq!(gauges.map(|name| world[host].count(name)), [0, 0, 0, 2, connections]);
    }
}
