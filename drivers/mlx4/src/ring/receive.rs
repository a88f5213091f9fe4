//! Receive rings. The card learns of new buffers from a count in memory, with no register write.
//!
//! Each request has one segment, for the whole of one buffer, so no message can outgrow its list.

use core::sync::atomic::{Ordering, fence};

use bareib_platform::{Arena, BusAddress, DmaBuffer, OutOfMemory};

use super::{Shared, segment};
use crate::layout::{DataSegment, LocalKey};

/// The doorbell record of a receive ring: how many buffers have ever been posted.
struct PostCount {
    record: Shared,
    posted: u16,
    published: u16,
}

impl PostCount {
    fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { record: Shared::record(arena)?, posted: 0, published: 0 })
    }

    fn restart(&mut self) {
        (self.posted, self.published) = (0, 0);
        self.record.clear();
    }

    #[inline]
    fn add_one(&mut self) {
        self.posted = self.posted.wrapping_add(1);
    }

    #[inline]
    fn publish(&mut self) {
        if self.published != self.posted {
            fence(Ordering::Release);
            self.record.store(0, self.posted.into());
            self.published = self.posted;
        }
    }
}

/// Leaves no key for the card to follow in a request that it fetches before that is posted.
fn end_every_list(memory: &mut Shared, stride: usize) {
    for end in (stride..=memory.size_bytes()).step_by(stride) {
        memory.write(end - DataSegment::BYTES, &DataSegment::END.to_bytes());
    }
}

/// A queue pair's own ring, whose buffers complete in order.
pub(crate) struct ReceiveRing {
    memory: Shared,
    entries: usize,
    count: PostCount,
}

impl ReceiveRing {
    pub(crate) const STRIDE: usize = DataSegment::BYTES;

    pub(crate) fn new(arena: &mut Arena, depth: usize) -> Result<Self, OutOfMemory> {
        let count = PostCount::new(arena)?;
        let entries = depth.next_power_of_two();
        Ok(Self { memory: Shared::pages(arena, entries * Self::STRIDE)?, entries, count })
    }

    pub(crate) fn memory(&self) -> &Shared {
        &self.memory
    }

    pub(crate) fn entries(&self) -> usize {
        self.entries
    }

    pub(crate) fn record_address(&self) -> BusAddress {
        self.count.record.address()
    }

    pub(crate) fn restart(&mut self) {
        self.count.restart();
        end_every_list(&mut self.memory, Self::STRIDE);
    }

    /// Fewer requests than the ring's depth must be outstanding.
    #[inline]
    pub(crate) fn post(&mut self, data: DataSegment) {
        let index = usize::from(self.count.posted) & (self.entries - 1);
        self.memory.write_wide(index * Self::STRIDE, data.to_bytes());
        self.count.add_one();
    }

    #[inline]
    pub(crate) fn publish(&mut self) {
        self.count.publish();
    }
}

#[derive(Default)]
struct Slot {
    buffer: Option<DmaBuffer>,
    /// A private copy of the link that the card follows.
    next: u16,
}

/// A shared receive queue: a linked list whose buffers complete in any order.
///
/// The card reads a request's link before it needs the next, so one request always stays free.
pub(crate) struct SharedRing {
    memory: Shared,
    slots: &'static mut [Slot],
    first_free: u16,
    last_free: u16,
    depth: usize,
    outstanding: usize,
    count: PostCount,
}

impl SharedRing {
    const LINK_BYTES: usize = 16;
    pub(crate) const STRIDE: usize = Self::LINK_BYTES + DataSegment::BYTES;

    pub(crate) fn new(arena: &mut Arena, depth: usize) -> Result<Self, OutOfMemory> {
        let entries = depth.max(1).saturating_add(1).checked_next_power_of_two();
        let slots = arena.defaults(entries.unwrap_or(usize::MAX))?;
        let count = PostCount::new(arena)?;
        let memory = Shared::pages(arena, slots.len() * Self::STRIDE)?;
        Ok(Self { memory, slots, first_free: 0, last_free: 0, depth, outstanding: 0, count })
    }

    pub(crate) fn memory(&self) -> &Shared {
        &self.memory
    }

    pub(crate) fn entries(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn record_address(&self) -> BusAddress {
        self.count.record.address()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.outstanding == 0
    }

    pub(crate) fn restart(&mut self) {
        self.count.restart();
        self.memory.clear();
        end_every_list(&mut self.memory, Self::STRIDE);
        (self.first_free, self.last_free) = (0, 0);
        (1..self.entries()).for_each(|index| self.free(index as u16));
    }

    #[inline]
    pub(crate) fn post(&mut self, buffer: DmaBuffer, key: LocalKey) -> Result<(), DmaBuffer> {
        let data = segment(&buffer, buffer.capacity(), key);
        let Some(data) = data.filter(|_| self.outstanding < self.depth) else { return Err(buffer) };
        let index = usize::from(self.first_free);
        self.memory.write_wide(index * Self::STRIDE + Self::LINK_BYTES, data.to_bytes());
        self.slots[index].buffer = Some(buffer);
        self.first_free = self.slots[index].next;
        self.outstanding += 1;
        self.count.add_one();
        Ok(())
    }

    #[inline]
    pub(crate) fn publish(&mut self) {
        self.count.publish();
    }

    #[inline]
    pub(crate) fn get(&self, index: u16) -> Option<&DmaBuffer> {
        self.slots.get(usize::from(index))?.buffer.as_ref()
    }

    #[inline]
    pub(crate) fn take(&mut self, index: u16) -> Option<DmaBuffer> {
        let buffer = self.slots.get_mut(usize::from(index))?.buffer.take()?;
        self.outstanding -= 1;
        self.free(index);
        Some(buffer)
    }

    /// Any buffer that is left, once the card has stopped.
    pub(crate) fn take_any(&mut self) -> Option<DmaBuffer> {
        // Starting at the slot freed last makes emptying the queue one pass over it.
        let start = usize::from(self.last_free);
        (start..self.entries()).chain(0..start).find_map(|index| self.take(index as u16))
    }

    #[inline]
    fn free(&mut self, index: u16) {
        let last = usize::from(self.last_free);
        self.slots[last].next = index;
        self.memory.store(last * Self::STRIDE, index.into());
        self.last_free = index;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::fixtures::dwords;

    #[test]
    fn a_request_that_is_not_posted_has_the_key_that_ends_a_list() {
        let mut arena = crate::test_arena();
        let mut own = ReceiveRing::new(&mut arena, 2).unwrap();
        own.restart();
        assert_eq!(own.memory.read::<32>(0), dwords(&[(4, 0x100), (20, 0x100)]));
        let mut shared = SharedRing::new(&mut arena, 1).unwrap();
        shared.restart();
        assert_eq!(shared.memory.read::<64>(0), dwords(&[(0, 1), (20, 0x100), (52, 0x100)]));
    }
}
