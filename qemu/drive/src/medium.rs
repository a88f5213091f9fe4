//! A namespace's blocks, and what a power cut could turn them back into.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

/// `None` reads as zeroes.
type Block = Option<Rc<[u8]>>;

/// Counts changes, so that a flush covers only those that came before it.
pub(crate) type Sequence = u64;

#[derive(Default)]
pub(crate) struct Medium {
    blocks: BTreeMap<u64, Rc<[u8]>>,
    /// For each block, the changes that are still in the cache, with what each replaced.
    cached: BTreeMap<u64, Vec<(Sequence, Block)>>,
}

impl Medium {
    pub(crate) fn read(&self, start: u64, block_bytes: usize, into: &mut [u8]) {
        for (number, block) in (start..).zip(into.chunks_mut(block_bytes)) {
            match self.blocks.get(&number) {
                Some(data) => block.copy_from_slice(data),
                None => block.fill(0),
            }
        }
    }

    /// With no `sequence`, the change bypasses the cache.
    pub(crate) fn write(&mut self, number: u64, block: Block, sequence: Option<Sequence>) {
        let old = self.set(number, block);
        match sequence {
            Some(sequence) => self.cached.entry(number).or_default().push((sequence, old)),
            None => drop(self.cached.remove(&number)),
        }
    }

    /// Costs nothing for blocks that were never written.
    pub(crate) fn erase(&mut self, range: Range<u64>, sequence: Option<Sequence>) {
        let written = self.blocks.range(range.clone()).map(|(&number, _)| number);
        let cached = self.cached.range(range).map(|(&number, _)| number);
        let numbers: Vec<_> = written.chain(cached).collect();
        numbers.into_iter().for_each(|number| self.write(number, None, sequence));
    }

    pub(crate) fn flush(&mut self, up_to: Sequence) {
        self.cached.retain(|_, changes| {
            changes.retain(|&(sequence, _)| sequence > up_to);
            !changes.is_empty()
        });
    }

    /// Leaves each cached block with one of the values that it has had since it was last safe.
    /// Returns how many were set back.
    pub(crate) fn lose_cache(&mut self, random: &mut fastrand::Rng) -> u64 {
        let mut lost = 0;
        for (number, changes) in std::mem::take(&mut self.cached) {
            if let Some((_, old)) = changes.get(random.usize(..=changes.len())) {
                self.set(number, old.clone());
                lost += 1;
            }
        }
        lost
    }

    fn set(&mut self, number: u64, block: Block) -> Block {
        match block {
            Some(data) => self.blocks.insert(number, data),
            None => self.blocks.remove(&number),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The values that block 0 can have after `history` and a power cut.
    fn survivors(history: impl Fn(&mut Medium)) -> Vec<u8> {
        let outcomes = (0..64).map(|seed| {
            let (mut medium, mut value) = (Medium::default(), [0xff]);
            history(&mut medium);
            medium.lose_cache(&mut fastrand::Rng::with_seed(seed));
            medium.read(0, 1, &mut value);
            value[0]
        });
        outcomes.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn three_writes(medium: &mut Medium) {
        (1..=3).for_each(|value| medium.write(0, Some([value].into()), Some(value.into())));
    }

    #[test]
    fn a_power_cut_leaves_any_value_since_the_last_safe_one() {
        assert_eq!(survivors(three_writes), [0, 1, 2, 3]);
        let then = |next: fn(&mut Medium)| {
            survivors(|medium| {
                three_writes(medium);
                next(medium);
            })
        };
        assert_eq!(then(|medium| medium.flush(2)), [2, 3]);
        assert_eq!(then(|medium| medium.flush(3)), [3]);
        assert_eq!(then(|medium| medium.write(0, Some([9].into()), None)), [9]);
        assert_eq!(then(|medium| medium.erase(0..1 << 40, None)), [0]);
        assert_eq!(then(|medium| medium.erase(0..1, Some(4))), [0, 1, 2, 3]);
    }
}
