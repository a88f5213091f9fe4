//! A client that behaves on the wire as the stock programs do with some of their options.

use bareib_infiniband::wire::packet::Opcode;
use bareib_simulation::{Treatment, World};

use super::{edit_tap, hide_the_plan, measure, pair};
use crate::SECOND;

/// Hides the plan, and loses the first `count` packets of the server's probe.
fn lose_probes(world: &mut World, mut count: usize) {
    let hide = edit_tap(true, 16, |version| version[5..].fill(0));
    world.tap::<()>(move |packet, _| {
        if count > 0 && packet.bth.opcode == Opcode::RC_WRITE_ONLY && packet.payload.is_empty() {
            count -= 1;
            return Treatment::Drop;
        }
        hide(packet).unwrap_or(Treatment::Pass)
    });
}

#[test]
fn a_client_whose_queue_pair_acknowledges_nothing_is_served_over_uc() {
    let (mut world, client, server) = pair();
    hide_the_plan(&mut world);
    for test in ["ib_send_bw -c UC", "ib_send_lat -c UC"] {
        assert_eq!(
            measure(&mut world, client, &format!("{test} -s 100 -n 50"))[..2],
            [100.0, 50.0]
        );
    }
    world.run_for(SECOND);
    assert_eq!(world[server].count("rdma_bench_tests"), 2);
}

#[test]
fn a_write_latency_test_begins_as_soon_as_its_client_is_ready() {
    let (mut world, client, _) = pair();
    // That client connects its queue pair only after the probe has first been sent.
    lose_probes(&mut world, 1);
    let start = world.now();
    measure(&mut world, client, "ib_write_lat -n 5");
    assert!(world.now() - start < SECOND / 2, "{:?}", world.now() - start);
}

#[test]
fn the_empty_first_answer_is_not_the_shortest_round_trip() {
    let (mut world, client, _) = pair();
    let told = measure(&mut world, client, "ib_send_lat -s 4M -n 5");
    hide_the_plan(&mut world);
    let guessed = measure(&mut world, client, "ib_send_lat -s 4M -n 5");
    assert!(guessed[2] > 0.95 * told[2], "{guessed:?} {told:?}");
}
