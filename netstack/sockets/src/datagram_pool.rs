//! A pool of buffers for whole datagrams, which any number of queues share. Nothing is searched.

use bareib_platform::{Arena, OutOfMemory};

use crate::ip::MAX_PAYLOAD_BYTES;

/// The sizes of buffer, each with how many there are for one of the largest.
const CLASSES: [(usize, usize); 3] = [(128, 512), (2048, 16), (MAX_PAYLOAD_BYTES, 1)];
const LARGEST: usize = CLASSES.len() - 1;
/// Ends a chain of slots.
const NOWHERE: usize = usize::MAX;

struct Slot<T> {
    label: Option<T>,
    buffer: &'static mut [u8],
    bytes: usize,
    /// The next in its queue, or the next free one of its class.
    next: usize,
}

/// Datagrams in one [`DatagramPool`], oldest first. It must be empty before it is dropped.
pub(crate) struct Queue {
    first: usize,
    last: usize,
    /// How many slots of each class it holds.
    held: [usize; CLASSES.len()],
}

impl Default for Queue {
    fn default() -> Self {
        Self { first: NOWHERE, last: NOWHERE, held: [0; CLASSES.len()] }
    }
}

impl Queue {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first == NOWHERE
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.held.iter().sum()
    }
}

pub(crate) struct DatagramPool<T: 'static> {
    slots: &'static mut [Slot<T>],
    /// The first free slot of each class. The last one freed is the first used, as it is cached.
    free: [usize; CLASSES.len()],
    /// How many slots of each class one queue may hold.
    shares: [usize; CLASSES.len()],
}

impl<T> DatagramPool<T> {
    /// Room for `large` datagrams of any size, and for many more small ones, of which no queue
    /// gets more than half.
    pub(crate) fn new(arena: &mut Arena, large: usize) -> Result<Self, OutOfMemory> {
        let counts = CLASSES.map(|(_, count)| count * large);
        let (mut free, mut class, mut end) = ([NOWHERE; CLASSES.len()], 0, counts[0]);
        let slots = arena.table(counts.iter().sum(), |arena, index| {
            if index == end {
                class += 1;
                end += counts[class];
            }
            let next = core::mem::replace(&mut free[class], index);
            let buffer = arena.bytes(CLASSES[class].0)?;
            Ok::<_, OutOfMemory>(Slot { label: None, buffer, bytes: 0, next })
        })?;
        let mut shares = counts.map(|count| count / 2);
        shares[LARGEST] = large;
        Ok(Self { slots, free, shares })
    }

    /// Adds a datagram of `bytes`, which the caller then writes. `None` if there is no room.
    #[inline]
    pub(crate) fn push(&mut self, queue: &mut Queue, label: T, bytes: usize) -> Option<&mut [u8]> {
        let class = class_of(bytes);
        let index = self.free[class];
        if index == NOWHERE || queue.held[class] == self.shares[class] {
            return None;
        }
        match queue.is_empty() {
            true => queue.first = index,
            false => self.slots[queue.last].next = index,
        }
        queue.last = index;
        queue.held[class] += 1;
        let slot = &mut self.slots[index];
        self.free[class] = slot.next;
        (slot.label, slot.bytes, slot.next) = (Some(label), bytes, NOWHERE);
        Some(&mut slot.buffer[..bytes])
    }

    #[inline]
    pub(crate) fn oldest(&mut self, queue: &Queue) -> Option<(&mut T, &[u8])> {
        let slot = self.slots.get_mut(queue.first)?;
        Some((slot.label.as_mut()?, &slot.buffer[..slot.bytes]))
    }

    /// Frees the slot of the oldest datagram.
    #[inline]
    pub(crate) fn pop(&mut self, queue: &mut Queue) {
        let index = queue.first;
        let Some(slot) = self.slots.get_mut(index) else { return };
        let class = class_of(slot.bytes);
        queue.held[class] -= 1;
        (queue.first, slot.next) = (slot.next, self.free[class]);
        self.free[class] = index;
    }
}

#[inline]
fn class_of(bytes: usize) -> usize {
    CLASSES.iter().position(|&(size, _)| bytes <= size).unwrap_or(LARGEST)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn queues_keep_their_order_and_lose_no_slot() {
        let mut pool =
            DatagramPool::new(&mut Arena::without_devices(vec![0; 1 << 20].leak()), 1).unwrap();
        let mut queues: [(Queue, VecDeque<(u32, usize)>); 3] = Default::default();
        let mut random = fastrand::Rng::with_seed(1);
        for label in 0..20_000 {
            let bytes = random.choice([0, 1, 64, 128, 129, 2048, 2049]).unwrap();
            let held = |model: &VecDeque<(u32, usize)>| {
                model.iter().filter(|it| class_of(it.1) == class_of(bytes)).count()
            };
            let in_all: usize = queues.iter().map(|(_, model)| held(model)).sum();
            let (queue, model) = &mut queues[random.usize(..3)];
            // Stretches that mostly fill take turns with those that mostly drain.
            if random.u32(..8) < [7, 1][label as usize / 4000 % 2] {
                let (all, share) = [(512, 256), (16, 8), (1, 1)][class_of(bytes)];
                let room = pool.push(queue, label, bytes);
                assert_eq!(room.is_some(), in_all < all && held(model) < share);
                model.extend(room.map(|room| room.fill(label as u8)).map(|()| (label, bytes)));
            } else {
                let expected = model.pop_front().map(|(it, bytes)| (it, vec![it as u8; bytes]));
                assert_eq!(pool.oldest(queue).map(|(it, data)| (*it, data.to_vec())), expected);
                pool.pop(queue);
            }
            assert_eq!(queue.len(), model.len());
        }
    }
}
