//! Seeded sessions, with any parameters and cut at any byte.

use std::time::Duration;

use bareib_initiator::{Login, Pdu, cdb};
use bareib_test_drive::noise;
use fastrand::Rng;

use crate::rig::{Client, Rig};

const TASK_SET_FULL: u8 = 0x28;

fn open(rig: &mut Rig, random: &mut Rng, sizes: &[usize]) -> Client {
    let mut pick = |words: [&'static str; 2]| words[random.usize(..2)];
    let [header, data] = [(); 2].map(|()| pick(["None", "CRC32C"]));
    let [initial, immediate] = [(); 2].map(|()| pick(["Yes", "No"]));
    let [segment, first, burst, own] = [(); 4].map(|()| sizes[random.usize(..sizes.len())]);
    let mut client = rig.open(&format!(
        "HeaderDigest={header} DataDigest={data} InitialR2T={initial} ImmediateData={immediate} \
         MaxRecvDataSegmentLength={segment} FirstBurstLength={first} MaxBurstLength={burst} \
         MaxOutstandingR2T={}",
        random.u8(1..6)
    ));
    client.segment_bytes = own;
    client
}

/// Writes side by side, all at once, and reads that back, all at once.
fn check_round_trip(rig: &mut Rig, client: &mut Client, random: &mut Rng, most_blocks: usize) {
    let mut lba = 0;
    let writes = Vec::from_iter((0..random.usize(1..12)).map(|_| {
        let blocks = random.usize(1..=most_blocks) >> random.u8(..4) | 1;
        lba += blocks as u64;
        (lba - blocks as u64, blocks, noise(random.u64(..), blocks * 512))
    }));
    for is_write in [true, false] {
        let submit =
            |client: &mut Client, (lba, blocks, data): &(u64, usize, Vec<u8>)| match is_write {
                true => client.submit(&cdb(0x8a, *lba, *blocks), data, 0),
                false => client.submit(&cdb(0x88, *lba, *blocks), &[], data.len()),
            };
        let mut tags = Vec::from_iter(writes.iter().map(|write| submit(client, write)));
        while client.in_flight() > 0 {
            client.wait(rig, |client| !client.outcomes.is_empty()).unwrap();
            while let Some(outcome) = client.outcomes.pop_front() {
                let index = tags.iter().position(|&tag| tag == outcome.tag).unwrap();
                match outcome.status {
                    TASK_SET_FULL => tags[index] = submit(client, &writes[index]),
                    _ => assert!(outcome.good() == writes[index].2 || is_write),
                }
            }
        }
    }
}

#[test]
fn data_survives_any_parameters_however_few_the_buffers() {
    for (seed, shared_buffers) in [(1, 0), (2, 3), (3, 32)] {
        let (mut rig, mut random) = (Rig::with(256 << 10, shared_buffers), Rng::with_seed(seed));
        for _ in 0..15 {
            let mut client = open(&mut rig, &mut random, &[1021, 8192, 65536, 200_000, 1 << 20]);
            check_round_trip(&mut rig, &mut client, &mut random, 1400);
            client.log_out(&mut rig);
        }
        assert!(rig.now.as_nanos() < 1_000_000_000, "something waited for a timer");
        rig.assert_empty();
    }
}

#[test]
fn pdus_may_be_cut_at_any_byte() {
    for ring_bytes in [1, 7, 53, 601] {
        let (mut rig, mut random) = (Rig::with(ring_bytes, 4), Rng::with_seed(ring_bytes as u64));
        for _ in 0..6 {
            let mut client = open(&mut rig, &mut random, &[512, 513, 515, 2048]);
            check_round_trip(&mut rig, &mut client, &mut random, 4);
            client.log_out(&mut rig);
        }
    }
}

#[test]
fn a_session_that_is_aborted_damaged_or_cut_anywhere_leaves_nothing_behind() {
    let (mut rig, mut random) = (Rig::with(64 << 10, 3), Rng::with_seed(4));
    for _ in 0..300 {
        let mut client = open(&mut rig, &mut random, &[4096, 65536, 1 << 20]);
        for _ in 0..random.usize(1..10) {
            let blocks = random.usize(1..700);
            let tag = match random.bool() {
                true => client.submit(&cdb(0x8a, 0, blocks), &vec![1; blocks * 512], 0),
                false => client.submit(&cdb(0x88, 0, blocks), &[], blocks * 512),
            };
            rig.drive.is_paused = random.u8(..4) == 0;
            match random.u8(..8) {
                0 | 1 => _ = client.send(Pdu::management(random.u8(1..8), tag)),
                2 | 3 => rig.settle(&mut client),
                _ => {}
            }
        }
        client.unsent.truncate(random.usize(..=client.unsent.len()));
        if let Some(byte) = client.unsent.get_mut(random.usize(..100)) {
            *byte ^= 1 << random.u8(..8);
        }
        _ = client.push(&mut rig);
        rig.run_for(Duration::from_millis(1));
        client.abort(&mut rig);
        rig.assert_empty();
    }
    rig.log_in(Login::to("disk")).unwrap().read(&mut rig, 0, 512).good();
}
