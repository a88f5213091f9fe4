//! A deadline for each slot of a table, of which the first is known without a search.

use crate::{Arena, Instant, OutOfMemory};

/// At most one deadline for each index. A change costs the logarithm of how many are set.
#[derive(Debug)]
pub struct Timers {
    /// The first `len` are a binary heap, with the earliest at its root.
    heap: &'static mut [(Instant, usize)],
    len: usize,
    /// Where in the heap each index is.
    positions: &'static mut [Option<usize>],
}

impl Timers {
    /// Timers for the indices below `count`, none of which is set.
    pub fn new(arena: &mut Arena, count: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { heap: arena.defaults(count)?, len: 0, positions: arena.defaults(count)? })
    }

    /// The earliest deadline.
    #[inline]
    pub fn first(&self) -> Option<Instant> {
        self.heap[..self.len].first().map(|&(at, _)| at)
    }

    /// The deadline of `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Instant> {
        self.positions[index].map(|position| self.heap[position].0)
    }

    /// Replaces the deadline of `index`, or clears it.
    pub fn set(&mut self, index: usize, deadline: Option<Instant>) {
        match (self.positions[index], deadline) {
            (None, None) => {}
            (Some(position), Some(at)) => self.settle(position, (at, index)),
            (None, Some(at)) => {
                self.len += 1;
                self.settle(self.len - 1, (at, index));
            }
            (Some(position), None) => {
                self.positions[index] = None;
                self.len -= 1;
                if position < self.len {
                    self.settle(position, self.heap[self.len]);
                }
            }
        }
    }

    /// Clears a deadline that has come, and returns its index.
    #[inline]
    pub fn pop_due(&mut self, now: Instant) -> Option<usize> {
        let &(_, index) = self.heap[..self.len].first().filter(|(at, _)| *at <= now)?;
        self.set(index, None);
        Some(index)
    }

    /// Puts `entry` where it belongs, starting from the hole at `position`.
    fn settle(&mut self, mut position: usize, entry: (Instant, usize)) {
        while let Some(parent) = position.checked_sub(1).map(|it| it / 2)
            && entry < self.heap[parent]
        {
            self.place(position, self.heap[parent]);
            position = parent;
        }
        while let Some(child) =
            (2 * position + 1..self.len).take(2).min_by_key(|&child| self.heap[child])
            && self.heap[child] < entry
        {
            self.place(position, self.heap[child]);
            position = child;
        }
        self.place(position, entry);
    }

    fn place(&mut self, position: usize, entry: (Instant, usize)) {
        (self.heap[position], self.positions[entry.1]) = (entry, Some(position));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::earliest;

    #[test]
    fn behaves_like_a_search_of_every_deadline() {
        const COUNT: usize = 37;
        let mut arena = Arena::without_devices(vec![0; 4096].leak());
        let (mut timers, mut oracle) = (Timers::new(&mut arena, COUNT).unwrap(), [None; COUNT]);
        for step in 0..20_000_u32 {
            let random = step.wrapping_mul(2_654_435_761).rotate_left(13).wrapping_mul(0x85eb_ca6b);
            let index = (random >> 4) as usize % COUNT;
            let at = Instant::from_nanos(u64::from(random >> 16) % 100);
            if random >> 30 == 0 {
                let first = earliest(oracle).filter(|&first| first <= at);
                assert_eq!(timers.pop_due(at).map(|index| oracle[index].take().unwrap()), first);
            } else {
                oracle[index] = (random >> 30 > 1).then_some(at);
                timers.set(index, oracle[index]);
            }
            assert_eq!((timers.first(), timers.get(index)), (earliest(oracle), oracle[index]));
        }
    }
}
