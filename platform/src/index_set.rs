//! A set of slots in a table, so that a pass visits those and no others.

const WORD_BITS: usize = u64::BITS as usize;
const WORDS: usize = 16;

/// A set of indices below [`CAPACITY`](Self::CAPACITY).
///
/// No operation costs more for the indices that are not in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IndexSet {
    words: [u64; WORDS],
    /// A bit for each word that is not zero.
    occupied: u32,
}

impl IndexSet {
    /// One more than the largest index.
    pub const CAPACITY: usize = WORDS * WORD_BITS;

    /// Whether it holds no index.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.occupied == 0
    }

    /// Adds `index`, unless it is there already.
    ///
    /// # Panics
    ///
    /// If it is not below [`CAPACITY`](Self::CAPACITY).
    #[inline]
    pub fn insert(&mut self, index: usize) {
        self.words[index / WORD_BITS] |= 1 << (index % WORD_BITS);
        self.occupied |= 1 << (index / WORD_BITS);
    }

    /// Takes `index` out, if it is there.
    #[inline]
    pub fn remove(&mut self, index: usize) {
        let Some(word) = self.words.get_mut(index / WORD_BITS) else { return };
        *word &= !(1 << (index % WORD_BITS));
        self.occupied &= !(u32::from(*word == 0) << (index / WORD_BITS));
    }

    /// The lowest index that is at least `from`. With it a loop can change the set as it goes.
    #[inline]
    pub fn first_from(&self, from: usize) -> Option<usize> {
        let word = from / WORD_BITS;
        let rest = self.words.get(word)? >> (from % WORD_BITS);
        if rest != 0 {
            return Some(from + rest.trailing_zeros() as usize);
        }
        let word = word + 1 + (self.occupied >> (word + 1)).trailing_zeros() as usize;
        Some(word * WORD_BITS + self.words.get(word)?.trailing_zeros() as usize)
    }

    /// Its indices, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        core::iter::successors(self.first_from(0), |index| self.first_from(index + 1))
    }

    /// Takes out the lowest index.
    #[inline]
    pub fn pop(&mut self) -> Option<usize> {
        if self.is_empty() {
            return None;
        }
        self.first_from(0).inspect(|&index| self.remove(index))
    }
}

/// The index of each bit that is set in `word`, in rising order.
#[inline]
pub fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (word != 0).then_some(word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(lowest)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn behaves_like_an_ordered_set() {
        let (mut set, mut oracle) = (IndexSet::default(), BTreeSet::new());
        for step in 0..20_000_u32 {
            let random = step.wrapping_mul(2_654_435_761).rotate_left(13).wrapping_mul(0x85eb_ca6b);
            let index = (random >> 8) as usize % IndexSet::CAPACITY;
            match random >> 29 {
                0..=2 => _ = (set.insert(index), oracle.insert(index)),
                3..=5 => _ = (set.remove(index), oracle.remove(&index)),
                _ if step / 2000 % 2 == 0 => {}
                _ => (0..2).for_each(|_| assert_eq!(set.pop(), oracle.pop_first())),
            }
            assert_eq!(set.first_from(index), oracle.range(index..).next().copied());
            assert_eq!(set.is_empty(), oracle.is_empty());
            assert!(step % 100 != 0 || set.iter().eq(oracle.iter().copied()));
        }
        assert_eq!(set.first_from(IndexSet::CAPACITY), None);
    }
}
