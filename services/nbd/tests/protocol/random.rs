//! Seeded mixtures of requests, at random paces of the client and the drive.

use bareib_nbd::CloseReason;
use bareib_test_drive::{DEALLOCATED, noise};
use fastrand::Rng;

use crate::messages::*;
use crate::rig::{BLOCK, DATA_BYTES, PIECE, Rig};

/// Requests that do not overlap, so that their order does not matter.
struct Batch {
    said: Vec<u8>,
    /// For each cookie: the offset, how much is read, and what must come of it.
    expected: Vec<(u64, usize, Result<Vec<u8>, u32>)>,
    disk: Vec<u8>,
}

fn batch(random: &mut Rng, rig: &Rig) -> Batch {
    let mut batch = Batch { said: Vec::new(), expected: Vec::new(), disk: rig.drive.data.clone() };
    let (mut at, large_percent) = (0, random.choice([0, 5, 60]).unwrap());
    let odd_percent = random.choice([0, 30]).unwrap();
    while batch.expected.len() < 300 {
        let limit = if random.u8(..100) < large_percent { 5 * PIECE / BLOCK } else { 3 };
        let (cookie, bytes) = (batch.expected.len() as u64, random.usize(..limit) * BLOCK);
        // Neighbours then share a block, and must not undo each other.
        let bytes = bytes + if random.u8(..100) < odd_percent { random.usize(..BLOCK) } else { 0 };
        let Some(blocks) = batch.disk.get_mut(at..at + bytes) else { break };
        let (offset, flags) = (at as u64, random.u16(..=FUA));
        let touched = at / BLOCK..(at + bytes).div_ceil(BLOCK);
        let is_broken = bytes > 0 && touched.contains(&(rig.drive.broken.start as usize / BLOCK));
        let (said, read_bytes, result) = match random.u8(..10) {
            _ if is_broken => (request(READ, 0, cookie, offset, bytes), bytes, Err(EIO)),
            0 => (request(FLUSH, 0, cookie, 0, 0), 0, Ok(vec![])),
            1 => (write(NO_HOLE, cookie, offset, blocks), 0, Err(EINVAL)),
            2 => {
                let command = random.choice([TRIM, ZEROES]).unwrap();
                let head = bytes.min(at.next_multiple_of(BLOCK) - at);
                match command {
                    TRIM => blocks[head..][..(bytes - head) / BLOCK * BLOCK].fill(DEALLOCATED),
                    _ => blocks.fill(0),
                }
                (request(command, flags, cookie, offset, bytes), 0, Ok(vec![]))
            }
            3..6 => {
                blocks.copy_from_slice(&noise(random.u64(..), bytes));
                (write(flags, cookie, offset, blocks), 0, Ok(vec![]))
            }
            _ => (request(READ, 0, cookie, offset, bytes), bytes, Ok(blocks.to_vec())),
        };
        batch.said.extend(said);
        batch.expected.push((offset, read_bytes, result));
        at += bytes;
    }
    batch.said.extend(request(DISC, 0, 0, 0, 0));
    batch
}

#[test]
fn every_request_gets_the_right_reply_at_any_pace_and_nothing_is_left_behind() {
    let mut rigs = [(0, 0), (2, 4), (24, 300)].map(|it| Rig::with_shared_buffers(it.0, it.1));
    let mut complete = 0;
    for seed in 0..240 {
        let (mut random, rig) = (Rng::with_seed(seed), &mut rigs[seed as usize % 3]);
        let broken = random.u64(1..2 * DATA_BYTES as u64);
        rig.drive.broken = broken..broken + 1;
        let (batch, is_structured) = (batch(&mut random, rig), random.bool());
        let mut link = rig.open("disk", is_structured);
        link.pipe.to_server.extend(&batch.said);
        let [receive, send, drive] = [20, 20, 8].map(|bits| 2_usize << random.u8(bits / 2..bits));
        let steps = if seed % 4 == 0 { random.usize(..50) } else { 100_000 };
        for _ in 0..steps {
            link.pipe.receivable = random.usize(..receive);
            link.pipe.sendable = random.usize(..send);
            rig.drive.allowance = random.usize(..drive / 8);
            rig.pass(&mut link);
            if link.close_reason.is_some() {
                break;
            }
        }
        match link.close_reason {
            None => assert!(steps < 50, "seed {seed} is stuck"),
            Some(CloseReason::ReadCutShort) => assert!(!is_structured, "seed {seed}"),
            Some(close_reason) => {
                let read_of = |cookie| {
                    let (offset, bytes, _) = batch.expected[cookie as usize];
                    (offset, bytes)
                };
                let mut heard = replies(&link.pipe.to_client, read_of);
                heard.sort_by_key(|&(cookie, _)| cookie);
                let expected = (0..).zip(batch.expected.into_iter().map(|it| it.2));
                assert!(
                    close_reason == CloseReason::Done && heard.into_iter().eq(expected),
                    "seed {seed}"
                );
                assert!(rig.drive.data == batch.disk, "seed {seed}");
                complete += 1;
            }
        }
        rig.reset(link);
    }
    assert!(complete > 150, "{complete}");
}
