//! The options that change what a test does on the wire.

use std::collections::BTreeSet;

use bareib_connectx::Profile;
use bareib_hosted::MachineConfig;
use bareib_infiniband::wire::packet::Opcode;
use bareib_simulation::World;

use super::{ON, assert_all_is_let_go, assert_fails, measure, pair};

#[test]
fn each_option_shows_on_the_wire() {
    let (mut world, client, server) = pair();
    measure(&mut world, client, "ib_write_bw -n 5");
    for (test, opcode, queue_pairs) in [
        ("ib_write_bw -s 333 -q 2", Opcode::RC_WRITE_ONLY, 2),
        ("ib_write_bw -s 333 -R", Opcode::RC_WRITE_ONLY, 1),
        ("ib_send_lat -s 333 -z", Opcode::RC_SEND_ONLY, 2),
        ("ib_write_bw -s 333 --reversed", Opcode::RC_WRITE_ONLY, 1),
        ("ib_write_bw -s 333 --write_with_imm", Opcode::RC_WRITE_ONLY_IMMEDIATE, 1),
        ("ib_write_lat -s 333 --write_with_imm", Opcode::RC_WRITE_ONLY_IMMEDIATE, 2),
        ("ib_write_bw -s 333 -c UC", Opcode(0x20 | Opcode::RC_WRITE_ONLY.0), 1),
        ("ib_send_lat -s 333 -c UD", Opcode::UD_SEND_ONLY, 2),
        ("ib_send_bw -s 333 -c UD", Opcode::UD_SEND_ONLY, 1),
        ("ib_atomic_bw", Opcode::RC_FETCH_ADD, 1),
        ("ib_atomic_lat -A CMP_AND_SWAP", Opcode::RC_COMPARE_SWAP, 1),
    ] {
        let seen = world.watch(move |packet| {
            let is_the_tests =
                packet.bth.opcode == opcode && [0, 333].contains(&packet.payload.len());
            is_the_tests.then_some((packet.lrh.destination.0, packet.bth.destination.0))
        });
        measure(&mut world, client, &format!("{test} -n 40"));
        let seen: Vec<_> = seen.try_iter().collect();
        assert!(seen.len() >= 40, "{test}: {}", seen.len());
        assert_eq!(BTreeSet::from_iter(seen).len(), queue_pairs, "{test}");
    }
    assert_all_is_let_go(&mut world, [client, server]);
    assert_eq!(world[server].count("rdma_bench_failures"), 0);
}

#[test]
fn packets_are_as_long_as_the_mtu_that_is_asked_for() {
    let (mut world, client, _) = pair();
    for mtu in [256, 2048, 4096] {
        let sizes = world.watch(|packet| {
            (packet.bth.opcode == Opcode::RC_WRITE_MIDDLE).then_some(packet.payload.len())
        });
        measure(&mut world, client, &format!("ib_write_bw -m {mtu} -n 5"));
        assert_eq!(BTreeSet::from_iter(sizes.try_iter()), [mtu].into());
    }
}

#[test]
fn every_size_has_a_row_and_a_setting_allows_larger_ones() {
    let (mut world, client, _) = pair();
    let (status, output) = world.command(client, "ib_read_lat -a -n 5 10.0.0.2");
    let sizes =
        output.lines().filter_map(|line| line.split_whitespace().next()?.parse::<u32>().ok());
    assert!(status == 0 && sizes.eq((1..=23).map(|power| 1 << power)), "{output}");
    assert_fails(&mut world, client, "ib_read_bw -s 9M 10.0.0.2", "rdma-bench.size raises that");
    assert_fails(&mut world, client, "ib_read_bw -q 128 10.0.0.2", "rdma-bench.queue-pairs");

    let (mut world, mut config) = (World::default(), MachineConfig::default());
    config.memory_bytes = 256 << 20;
    let settings = format!("{ON} rdma-bench.size=9M rdma-bench.queue-pairs=128");
    let [client, _] = [(); 2].map(|()| world.add_machine(&settings, config.clone()));
    world.await_links();
    assert_eq!(measure(&mut world, client, "ib_read_bw -s 9M -n 5")[0], f64::from(9 << 20));
    measure(&mut world, client, "ib_write_bw -s 8 -q 128 -n 5");
}

/// The register writes and DMA reads of the client's card for each exchange of `test`.
fn costs(profile: &str, settings: &str, test: &str) -> [u64; 2] {
    let (mut world, mut config) = (World::default(), MachineConfig::default());
    config.profile = Profile::named(profile).unwrap();
    let [client, _] =
        [(); 2].map(|()| world.add_machine(&format!("{ON} {settings}"), config.clone()));
    world.await_links();
    let mut total = |count: u32| {
        measure(&mut world, client, &format!("{test} -n {count}"));
        let card = world[client].machine.card();
        [card.counters().register_writes, card.counters().dma_reads]
    };
    let [warm, short, long] = [5, 5, 1005].map(&mut total);
    [0, 1].map(|at| (long[at] + warm[at] + 500 - 2 * short[at]) / 1000)
}

#[test]
fn a_small_send_costs_no_dma_read_with_blueflame_and_one_inline() {
    // The card also reads the request of the receive that takes each answer.
    for (profile, settings, test, expected) in [
        ("connectx3-full", "", "ib_send_lat", [1, 1]),
        ("connectx3-full", "", "ib_write_lat", [1, 0]),
        ("connectx3-full", "blueflame=off", "ib_write_lat", [1, 1]),
        ("connectx3", "", "ib_write_lat", [1, 1]),
        ("connectx3", "inline=off", "ib_write_lat", [1, 2]),
        ("connectx3", "", "ib_write_lat -s 1000", [1, 2]),
    ] {
        assert_eq!(costs(profile, settings, test), expected, "{profile} {settings} {test}");
    }
}
