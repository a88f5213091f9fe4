//! A bounded queue whose capacity is chosen at start-up.

use crate::{Arena, OutOfMemory};

/// A first-in, first-out queue in arena memory.
///
/// Where the capacity is a constant, `heapless::Deque` does the same job.
#[derive(Debug)]
pub struct Fifo<T: 'static> {
    slots: &'static mut [Option<T>],
    head: usize,
    len: usize,
}

impl<T> Fifo<T> {
    /// An empty queue with room for `capacity` values.
    pub fn new(arena: &mut Arena, capacity: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { slots: arena.defaults(capacity)?, head: 0, len: 0 })
    }

    /// The number of values queued.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether nothing is queued.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The most values that fit.
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// Appends `value`, or gives it back if the queue is full.
    #[inline]
    pub fn push(&mut self, value: T) -> Result<(), T> {
        if self.len == self.slots.len() {
            return Err(value);
        }
        self.slots[self.wrap(self.head + self.len)] = Some(value);
        self.len += 1;
        Ok(())
    }

    /// The oldest value.
    #[inline]
    pub fn front(&self) -> Option<&T> {
        self.slots.get(self.head)?.as_ref()
    }

    /// Removes the oldest value.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let value = self.slots.get_mut(self.head)?.take()?;
        self.head = self.wrap(self.head + 1);
        self.len -= 1;
        Some(value)
    }

    /// Removes the newest value, which is the likeliest to be in the CPU's cache.
    #[inline]
    pub fn pop_newest(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        self.slots[self.wrap(self.head + self.len)].take()
    }

    #[inline]
    fn wrap(&self, index: usize) -> usize {
        index.checked_sub(self.slots.len()).unwrap_or(index)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn behaves_like_a_bounded_deque() {
        let mut arena = Arena::without_devices(vec![0; 4096].leak());
        for capacity in 0..5 {
            let mut fifo = Fifo::new(&mut arena, capacity).unwrap();
            let mut oracle = VecDeque::new();
            for step in 0..500_u32 {
                match step.wrapping_mul(2_654_435_761) >> 29 {
                    0..=3 if oracle.len() == capacity => assert_eq!(fifo.push(step), Err(step)),
                    0..=3 => {
                        fifo.push(step).unwrap();
                        oracle.push_back(step);
                    }
                    4 => assert_eq!(fifo.pop_newest(), oracle.pop_back()),
                    _ => assert_eq!(fifo.pop(), oracle.pop_front()),
                }
                assert_eq!((fifo.len(), fifo.front()), (oracle.len(), oracle.front()));
            }
        }
    }
}
