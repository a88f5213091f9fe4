//! Which pages of a RAM disk hold no data.

use core::ops::Range;

use bareib_platform::{Arena, OutOfMemory};

use crate::buffers::PAGE_BYTES;

const WORD_BITS: usize = u64::BITS as usize;
/// One look covers at most 1 GiB, so that it does not hold up the loop.
const MAX_SCAN_WORDS: usize = 4096;

/// A run of blocks that are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// At least one. The next run may be of the same kind.
    pub blocks: u64,
    /// Whether they are known to hold no data, and so to read as zeroes.
    pub is_hole: bool,
}

/// A bit for each page, which is clear for a hole.
pub(crate) struct Holes(&'static mut [u64]);

impl Holes {
    pub(crate) fn new(arena: &mut Arena, bytes: usize) -> Result<Self, OutOfMemory> {
        arena.defaults(bytes.div_ceil(PAGE_BYTES * WORD_BITS)).map(Self)
    }

    /// Every page that these bytes touch has data.
    #[inline]
    pub(crate) fn fill(&mut self, bytes: Range<usize>) {
        for page in bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES) {
            self.0[page / WORD_BITS] |= 1 << (page % WORD_BITS);
        }
    }

    /// Every page that lies within these bytes is a hole.
    pub(crate) fn punch(&mut self, bytes: Range<usize>) {
        for page in bytes.start.div_ceil(PAGE_BYTES)..bytes.end / PAGE_BYTES {
            self.0[page / WORD_BITS] &= !(1 << (page % WORD_BITS));
        }
    }

    /// Whether `byte` is in a hole, and a byte before which that does not change.
    pub(crate) fn run_at(&self, byte: usize) -> (bool, usize) {
        let (mut word, bit) = (byte / PAGE_BYTES / WORD_BITS, byte / PAGE_BYTES % WORD_BITS);
        let is_hole = self.0[word] >> bit & 1 == 0;
        let others = |word: usize| if is_hole { self.0[word] } else { !self.0[word] };
        let last_word = (self.0.len() - 1).min(word + MAX_SCAN_WORDS);
        let mut found = others(word) & u64::MAX << bit;
        while found == 0 && word < last_word {
            word += 1;
            found = others(word);
        }
        (is_hole, (word * WORD_BITS + found.trailing_zeros() as usize) * PAGE_BYTES)
    }
}
