//! Random mixes of commands, paces and aborts, with few buffers and with many.

use bareib_scsi::{Attribute, Function, Lun};
use fastrand::Rng;

use bareib_test_drive::{Drive, noise};
use bareib_test_rigs::scsi::*;

const ROUNDS: u64 = 150;
/// Each command of a round has a stretch of the disk to itself, so its outcome is certain.
const STRETCH_BLOCKS: usize = 680;
const STRETCHES: usize = 12;

fn disturb(rig: &mut Rig, random: &mut Rng, who: usize, tag: u32) {
    match random.u8(..40) {
        0 => drop(rig.manage(who, Lun(0), Function::AbortTask(tag - random.u32(..2)))),
        1 => drop(rig.manage(who, Lun(0), Function::AbortTaskSet)),
        2 => drop(rig.manage(who, Lun(0), Function::LogicalUnitReset)),
        3 => drop(rig.open(who)),
        _ => {}
    }
}

/// In a calm round nothing excuses a failure.
fn round(rig: &mut Rig, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (is_calm, noise) = (seed.is_multiple_of(3), noise(seed, 2 * STRETCH_BLOCKS * BLOCK));
    let (before, mut sent) = (rig.drive.data.clone(), Vec::new());
    for start in (0..STRETCHES).map(|index| index * STRETCH_BLOCKS) {
        let most = if random.bool() { 16 } else { STRETCH_BLOCKS };
        let (who, blocks) = (random.usize(..4) / 3, random.usize(1..=most));
        let burst = if is_calm || random.bool() {
            random.usize(..=256) * BLOCK
        } else {
            random.usize(..9000)
        };
        let data = (random.u8(..3) > 0)
            .then(|| &noise[random.usize(..noise.len() / 2)..][..blocks * BLOCK]);
        let mut command =
            data.map_or(read(start, blocks), |it| write(start, blocks, burst.min(it.len())));
        command.attribute = match random.u8(..8) {
            0 | 1 if !is_calm => Attribute::Ordered,
            2 if !is_calm => Attribute::HeadOfQueue,
            _ => Attribute::Simple,
        };
        let tag = rig.queue(who, command, data.unwrap_or(&[]), !is_calm && random.bool());
        sent.push((who, tag, start * BLOCK..(start + blocks) * BLOCK, data));
        (rig.drive.is_paused, rig.initiators[who].is_silent) = (random.bool(), random.bool());
        (0..random.u8(..4)).for_each(|_| _ = rig.pass());
        if seed % 3 == 2 {
            disturb(rig, &mut random, who, tag);
        }
    }
    rig.finish();
    for (who, tag, range, data) in sent {
        let (old, new) = (&before[range.clone()], &rig.drive.data[range]);
        let Some(outcome) = rig.initiators[who].outcomes.remove(&tag) else { continue };
        assert!(old.starts_with(&outcome.data));
        match outcome.result() {
            GOOD => assert!(new == data.unwrap_or(&outcome.data)),
            other if is_calm => panic!("{other:#x}"),
            ABORTED => assert_eq!(seed % 3, 2),
            TASK_SET_FULL | POWER_ON | 0x06_2903 => assert!(old == new),
            other => panic!("{other:#x}"),
        }
    }
    for who in [0, 1, 0, 1] {
        rig.result(who, "00");
    }
}

#[test]
fn every_task_ends_with_the_right_data_and_nothing_stays_held() {
    for shared in [0, 1, 3, 16] {
        let mut rig = Rig::with("serial:S1", Drive::new(BLOCKS, BLOCK), shared);
        for seed in 0..ROUNDS {
            println!("{shared} shared buffers, seed {seed}");
            round(&mut rig, seed);
        }
        rig.close_all();
    }
}
