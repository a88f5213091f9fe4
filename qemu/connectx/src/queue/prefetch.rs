//! What a card has read of send entries before they were posted.
//!
//! It reads ahead in blocks of 64 bytes. It can tell a first block that is not posted by its owner
//! bit, and a later block only by the stamp that a driver leaves in it. A block without a stamp
//! passes for the new one.

use std::collections::BTreeMap;

use super::send::BLOCK_BYTES;
use crate::Bus;
use crate::memory::{Memory, Ring};
use crate::violation::{Checked, require};

/// How far the card reads ahead of the entry that it is working on.
pub(super) const PREFETCH_BYTES: usize = 2048;
const STAMP: [u8; 4] = [0xff; 4];

#[derive(Default)]
pub(super) struct Prefetcher {
    /// The first entry that it has not looked at.
    next: u32,
    /// The blocks that had no stamp, by their entry's number and their offset in it.
    blocks: BTreeMap<(u32, usize), [u8; BLOCK_BYTES]>,
}

impl Prefetcher {
    /// Looks at the entries that come within reach as the card begins entry `number`.
    pub(super) fn read_ahead<B: Bus>(
        &mut self,
        memory: &mut Memory<B>,
        ring: &mut Ring,
        number: u32,
    ) -> Checked {
        let reach = (PREFETCH_BYTES / ring.stride()) as i32;
        if self.next.wrapping_sub(number) as i32 <= 0 {
            self.next = number.wrapping_add(1);
        }
        while self.next.wrapping_sub(number) as i32 <= reach {
            let entry = self.next;
            self.next = entry.wrapping_add(1);
            for offset in (BLOCK_BYTES..ring.stride()).step_by(BLOCK_BYTES) {
                // A driver replaces the stamp last, so that must be read first.
                let mut block = [0; BLOCK_BYTES];
                let (stamp, rest) = block.split_at_mut(STAMP.len());
                ring.read(memory, entry, offset, stamp)?;
                if stamp != STAMP {
                    ring.read(memory, entry, offset + STAMP.len(), rest)?;
                    self.blocks.insert((entry, offset), block);
                }
            }
        }
        Ok(())
    }

    /// Puts what was prefetched of entry `number` in place of what the ring has now.
    pub(super) fn overlay(&mut self, number: u32, wqe: &mut [u8]) -> Checked {
        let mut stale_at = None;
        let own = (number, 0)..=(number, usize::MAX);
        for ((_, offset), block) in self.blocks.extract_if(own, |_, _| true) {
            let Some(fresh) = wqe.chunks_mut(BLOCK_BYTES).nth(offset / BLOCK_BYTES) else {
                continue;
            };
            if *fresh != block[..fresh.len()] {
                fresh.copy_from_slice(&block[..fresh.len()]);
                stale_at.get_or_insert(offset);
            }
        }
        require!(
            stale_at.is_none(),
            SendStamp,
            "send entry {number} had no stamp at byte {} before it was posted",
            stale_at.unwrap_or_default()
        );
        Ok(())
    }
}
