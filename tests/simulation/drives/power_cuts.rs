//! What has been promised outlasts a power cut. `DRIVE_SEEDS=FIRST..END` picks the seeds.

use std::ops::Range;
use std::panic::catch_unwind;

use bareib_drive::{Fault, Opcode, Profile, Status};
use bareib_simulation::nbd;
use fastrand::Rng;

use super::load::Load;
use super::nvme::{NvmeRdma, NvmeTcp};
use super::scsi::{IserSession, Session};
use super::{Initiator, Site};

/// Faults that a retry hides. The last loses the drive's cache, which only write-through survives.
const PASSING_FAULTS: [Fault; 6] = [
    Fault::Hang,
    Fault::Lose(Opcode::FLUSH),
    Fault::Stick(Opcode::WRITE),
    Fault::Fail(Opcode::WRITE, Status::NOT_READY),
    Fault::Garble(1 << 16),
    Fault::Fatal,
];

/// Returns how many blocks the drive has lost, none of which was promised to be safe.
fn run<I: Initiator>(seed: u64, is_write_back: bool) -> u64 {
    let mut random = Rng::with_seed(seed);
    let profile = Profile::random(&mut random, 1 << 20);
    let mut load = Load::<I>::new(profile.namespaces[0].block_bytes, random.u64(..));
    (load.ledger.is_write_back, load.ledger.never_flushes) = (is_write_back, !is_write_back);
    let cache = if is_write_back { "cache=writeback" } else { "" };
    let mut site = Site::new(&format!("export.data=serial:MODEL0001 {cache}"), vec![profile], seed);
    load.depth = 1 << random.u8(..4);
    // A flush on one connection covers the writes of all.
    (0..random.usize(1..=2)).for_each(|_| load.connect(&mut site, "data"));
    load.work(&mut site.world, random.usize(..40));
    let faults = &PASSING_FAULTS[..PASSING_FAULTS.len() - usize::from(is_write_back)];
    if let Some(&fault) = faults.get(random.usize(..4 * faults.len())) {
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
    let drive = site.world[site.server].machine.drive(0);
    assert!(is_write_back || drive.counters().flushes == 0, "nobody was to flush");
    drive.counters().blocks_lost
}

/// Returns the share of the seeds in which the drive lost blocks.
fn check<I: Initiator>(usual: Range<u64>, is_write_back: bool) -> f64 {
    let seeds = std::env::var("DRIVE_SEEDS").map_or(usual, |text| {
        let (first, end) = text.split_once("..").expect("DRIVE_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let run = |seed| (seed, catch_unwind(|| run::<I>(seed, is_write_back)).ok());
    let outcomes: Vec<_> = seeds.map(run).collect();
    let failed: Vec<_> = outcomes.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
    assert!(failed.is_empty(), "{} of {} seeds failed: {failed:?}", failed.len(), outcomes.len());
    outcomes.iter().filter(|it| it.1 > Some(0)).count() as f64 / outcomes.len() as f64
}

fn check_write_back<I: Initiator>() {
    assert!(check::<I>(0..100, true) >= 0.5, "the cuts do too little harm");
}

#[test]
fn d4_by_default_every_acknowledged_nbd_write_outlasts_a_power_cut() {
    check::<nbd::Client>(0..200, false);
}

#[test]
fn d4_by_default_every_acknowledged_iscsi_write_outlasts_a_power_cut() {
    check::<Session>(0..200, false);
}

#[test]
fn d4_by_default_every_acknowledged_iser_write_outlasts_a_power_cut() {
    check::<IserSession>(0..200, false);
}

#[test]
fn d4_by_default_every_acknowledged_nvme_write_outlasts_a_power_cut() {
    check::<NvmeTcp>(0..100, false);
    check::<NvmeRdma>(100..200, false);
}

#[test]
fn d4_with_write_back_what_nvme_has_flushed_or_written_with_fua_outlasts_a_power_cut() {
    check_write_back::<NvmeTcp>();
    check_write_back::<NvmeRdma>();
}

#[test]
fn d4_with_write_back_what_nbd_has_flushed_or_written_with_fua_outlasts_a_power_cut() {
    check_write_back::<nbd::Client>();
}

#[test]
fn d4_with_write_back_what_iscsi_has_flushed_or_written_with_fua_outlasts_a_power_cut() {
    check_write_back::<Session>();
}
