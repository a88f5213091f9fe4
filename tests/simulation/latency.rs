//! Small requests and replies.

use std::time::Duration;

use bareib_simulation::{End, World};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

/// Calls `check` with the connecting end first, and then with the accepting end first.
fn on_both_sides(settings: &str, check: impl Fn(&mut World, &End, &End)) {
    for mode in [CONNECTED, DATAGRAM] {
        let settings = format!("{mode} {settings}");
        let (mut world, [a, b]) = World::of([settings.as_str(); 2]);
        let (near, far) = world.connect(a, b);
        for (from, to) in [(&near, &far), (&far, &near)] {
            world.run_for(MOMENT);
            check(&mut world, from, to);
        }
    }
}

/// How many segments leave for five small writes, while the peer acknowledges none.
fn segments_for_five_writes(world: &mut World, from: &End, to: &End) -> u64 {
    let sent = |world: &World| {
        world[from.host].count("tx_datagrams") + world[from.host].count("tx_connected")
    };
    let before = sent(world);
    world[to.host].is_frozen = true;
    for _ in 0..5 {
        assert_eq!(world[from.host].sockets().send_slice(&from.connection, b"small"), Ok(5));
        world[from.host].wake();
        world.run_for(MOMENT);
    }
    let segments = sent(world) - before;
    world[to.host].is_frozen = false;
    world.run_for(MOMENT);
    assert_eq!(world[to.host].sockets().receive_slice(&to.connection, &mut [0; 100]), Ok(25));
    segments
}

#[test]
fn n6_small_writes_do_not_wait_for_an_acknowledgement() {
    on_both_sides("", |world, from, to| assert_eq!(segments_for_five_writes(world, from, to), 5));
}

#[test]
fn n6_with_nodelay_off_they_do() {
    on_both_sides("nodelay=off", |world, from, to| {
        assert_eq!(segments_for_five_writes(world, from, to), 1)
    });
}

#[test]
fn n6_a_lone_segment_is_acknowledged_at_once() {
    on_both_sides("", |world, from, _| {
        assert_eq!(world[from.host].sockets().send_slice(&from.connection, b"lone"), Ok(4));
        world[from.host].wake();
        world.run_until(MOMENT, |world| {
            world[from.host].sockets().unacknowledged(&from.connection) == 0
        });
    });
}

#[test]
fn n6_each_request_in_two_writes_and_its_reply_take_a_few_passes() {
    on_both_sides("", |world, from, to| {
        for _ in 0..100 {
            for (from, to, bytes) in [(from, to, 48), (from, to, 512), (to, from, 16)] {
                world.transfer(from, to, bytes, 5 * world.pass_time);
            }
        }
    });
}

/// How many doorbells the server rings to ask for interrupts, and how many passes it makes, for 300
/// requests with `pause` between them.
fn cost_of_serving(settings: &str, pause: Duration) -> (u64, u64) {
    let (mut world, [a, b]) = World::of(["", settings]);
    let (near, far) = world.connect(a, b);
    let mut before = (0, 0);
    // The first half is for the node to adapt.
    for _ in 0..2 {
        before = (world[b].count("arm_doorbells"), world[b].passes);
        for _ in 0..300 {
            world.transfer(&near, &far, 64, MOMENT);
            world.run_for(pause);
        }
    }
    (world[b].count("arm_doorbells") - before.0, world[b].passes - before.1)
}

#[test]
fn a_node_spins_between_requests_that_come_closely_and_halts_between_others() {
    let (close, apart) = (MOMENT / 10, MOMENT);
    assert!(cost_of_serving("spin=off", close).0 >= 300);
    assert!(cost_of_serving("spin=50us", close).0 >= 300);
    assert_eq!(cost_of_serving("spin=200us", close).0, 0);
    let [halting, adapting] = ["spin=off", "spin=200us"].map(|it| cost_of_serving(it, apart).1);
    assert!(adapting < halting + halting / 10, "{adapting} passes against {halting}");
}

#[test]
fn an_idle_node_does_not_spin() {
    let (mut world, hosts) = World::of(["spin=off", "spin=10ms"]);
    world.settle();
    let before = hosts.map(|host| world[host].passes);
    world.run_for(30 * SECOND);
    let [halting, adapting] = [0, 1].map(|index| world[hosts[index]].passes - before[index]);
    assert!(adapting <= halting + 10, "{adapting} passes against {halting}");
}

#[test]
fn a_busy_polling_node_makes_only_empty_polls_until_a_packet_a_timer_or_input_comes() {
    let (mut world, [a, b]) = World::of(["idle=poll", ""]);
    world.ping(a, b, 56);
    let (passes, empty_polls) = (world[a].passes, world[a].count("glances"));
    world.ping(a, b, 56);
    world.ping(b, a, 56);
    let whole = world[a].passes - passes - (world[a].count("glances") - empty_polls);
    assert!(world[a].passes - passes > 3000 && whole < 100, "{whole} whole passes");
}
