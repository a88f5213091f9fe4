//! Seeded faults under checked traffic, as `docs/simulation.md` describes.

use std::ops::Range;

use bareib_simulation::fault_simulation::{Outcome, run_seeds};

/// Each kind of fault and of traffic, and counters that show the faults to have struck home.
const EVIDENCE: [&str; 23] = [
    "cable_faults",
    "card_faults",
    "drive_faults",
    "impairments",
    "manager_faults",
    "partition_faults",
    "power_faults",
    "disk_bytes_checked",
    "iser_bytes_checked",
    "nvme_rdma_bytes_checked",
    "nvme_tcp_bytes_checked",
    "ping_bytes_checked",
    "tcp_bytes_checked",
    "udp_bytes_checked",
    "streams_lost",
    "failures",
    "nvme_retries",
    "nvmf_keep_alive_timeouts",
    "tcp_bytes_read_in_place",
    "cm_broken",
    "mad_timeouts",
    "tx_errors",
    "ip_reassembly_abandoned",
];

fn passing(seeds: Range<u64>) -> Outcome {
    run_seeds(seeds).unwrap_or_else(|failures| panic!("\n{failures}"))
}

fn assert_pass_under_real_harm(seeds: Range<u64>) {
    let tallies = passing(seeds).tallies;
    for name in EVIDENCE {
        assert!(tallies.get(name) > Some(&0), "no {name} among {tallies:?}");
    }
}

// Two tests, so that two cores can share the work.
#[test]
fn the_first_hundred_seeds_pass() {
    assert_pass_under_real_harm(0..100);
}

#[test]
fn the_second_hundred_seeds_pass() {
    assert_pass_under_real_harm(100..200);
}

#[test]
fn a_seed_replays_exactly_whatever_ran_before_it() {
    let first = [1, 2, 3, 4].map(|seed| passing(seed..seed + 1));
    for seed in [4, 3, 2, 1] {
        assert_eq!(passing(seed..seed + 1), first[seed as usize - 1]);
    }
    assert_ne!(first[0].digest, first[1].digest);
}
