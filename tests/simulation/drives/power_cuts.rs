//! What has been flushed or forced outlasts a power cut. `DRIVE_SEEDS=FIRST..END` picks the seeds.

use std::ops::Range;
use std::panic::catch_unwind;

use bareib_drive::{Fault, Opcode, Profile, Status};
use bareib_tests::nbd;
use fastrand::Rng;

use super::load::Load;
use super::scsi::Session;
use super::{Initiator, Site};

/// Faults that a retry hides.
const PASSING_FAULTS: [Fault; 5] = [
    Fault::Fatal,
    Fault::Hang,
    Fault::Lose(Opcode::FLUSH),
    Fault::Fail(Opcode::WRITE, Status::NOT_READY),
    Fault::Garble(1 << 16),
];

/// Returns how many blocks the drive has lost, none of which it was asked to keep.
fn run<I: Initiator>(seed: u64) -> u64 {
    let mut random = Rng::with_seed(seed);
    let profile = Profile::random(&mut random, 1 << 20);
    let mut load = Load::<I>::new(profile.namespaces[0].block_bytes, random.u64(..));
    let mut site = Site::new("export.data=nvme0", vec![profile], seed);
    load.depth = 1 << random.u8(..4);
    // A flush on one connection covers the writes of all.
    (0..random.usize(1..=2)).for_each(|_| load.connect(&mut site, "data"));
    load.work(&mut site.world, random.usize(..40));
    if let Some(&fault) = PASSING_FAULTS.get(random.usize(..4 * PASSING_FAULTS.len())) {
        site.world[site.server].machine.drive(0).inject(fault);
    }
    load.work(&mut site.world, random.usize(1..60));
    load.disconnect(&mut site.world);
    site.world.cut_power(site.server, &site.settings);
    load.ledger.cut_power();

    site.world.await_links();
    load.connect(&mut site, "data");
    load.verify(&mut site.world);
    assert_eq!(load.errors, 0);
    site.world[site.server].machine.drive(0).counters().blocks_lost
}

fn check<I: Initiator>(usual: Range<u64>) {
    let seeds = std::env::var("DRIVE_SEEDS").map_or(usual, |text| {
        let (first, end) = text.split_once("..").expect("DRIVE_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let outcomes: Vec<_> = seeds.map(|seed| (seed, catch_unwind(|| run::<I>(seed)).ok())).collect();
    let failed: Vec<_> = outcomes.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
    assert!(failed.is_empty(), "{} of {} seeds failed: {failed:?}", failed.len(), outcomes.len());
    let losses = outcomes.iter().filter(|it| it.1 > Some(0)).count();
    println!("in {losses} of {} seeds, the drive lost unflushed blocks", outcomes.len());
    assert!(losses >= outcomes.len() / 2, "the cuts do too little harm");
}

#[test]
fn d4_what_nbd_has_flushed_or_forced_outlasts_a_power_cut() {
    check::<nbd::Client>(0..200);
}

#[test]
fn d4_what_iscsi_has_flushed_or_forced_outlasts_a_power_cut() {
    check::<Session>(0..200);
}
