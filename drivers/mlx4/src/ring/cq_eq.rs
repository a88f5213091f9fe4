//! The two rings that the card writes: the completion queue (CQ) and the event queue (EQ).

use core::sync::atomic::{Ordering, fence};

use bareib_pci::VECTOR;
use bareib_platform::{Arena, OutOfMemory, Registers};

use super::{Shared, log2};
use crate::PAGE_BYTES;
use crate::layout::{CqContext, Cqe, ENTRY_BYTES, EqContext, Eqe, MttOffset};
use crate::pci::Bar;
use crate::plan::Numbers;

/// The card is given the consumer index at least this often, and each ring is larger by as much.
const UNPUBLISHED_ENTRIES: usize = 64;
const INDEX_MASK: u32 = 0xff_ffff;

/// The completion and event queues. Their sizes follow from all the declarations.
pub(crate) struct CqEq {
    pub(crate) completions: CompletionQueue,
    pub(crate) events: EventQueue,
}

impl CqEq {
    #[inline]
    pub(crate) fn of(cq_eq: &mut Option<Self>) -> &mut Self {
        cq_eq.as_mut().expect("the rings are cut early in the first start")
    }
}

/// A ring whose entries are the driver's when their owner bit matches the lap.
///
/// The firmware sets the owner bits when it is given the ring.
struct Ring {
    memory: Shared,
    entries: usize,
    consumed: u64,
    published: u64,
}

impl Ring {
    fn new(arena: &mut Arena, capacity: usize) -> Result<Self, OutOfMemory> {
        let entries = (capacity + UNPUBLISHED_ENTRIES + 1).next_power_of_two();
        let memory = Shared::pages(arena, entries * ENTRY_BYTES)?;
        Ok(Self { memory, entries, consumed: 0, published: 0 })
    }

    fn restart(&mut self) {
        (self.consumed, self.published) = (0, 0);
    }

    #[inline]
    fn offset(&self, index: u64) -> usize {
        (index as usize & (self.entries - 1)) * ENTRY_BYTES
    }

    #[inline]
    fn is_written(&self, index: u64) -> bool {
        let [.., last] = self.memory.read::<4>(self.offset(index) + ENTRY_BYTES - 4);
        (last & 0x80 != 0) == (index as usize & self.entries != 0)
    }

    #[inline]
    fn pop(&mut self) -> Option<[u8; ENTRY_BYTES]> {
        let entry = self.peek()?;
        self.consumed += 1;
        Some(entry)
    }

    #[inline(always)]
    fn peek(&self) -> Option<[u8; ENTRY_BYTES]> {
        if !self.is_written(self.consumed) {
            return None;
        }
        // Neither the rest of the entry nor the data that it announces may be read any earlier.
        fence(Ordering::Acquire);
        let mut entry = [0; ENTRY_BYTES / 8];
        self.memory.read_wide(self.offset(self.consumed), &mut entry);
        let [a, b, c, d] = entry;
        [a.to_ne_bytes(), b.to_ne_bytes(), c.to_ne_bytes(), d.to_ne_bytes()]
            .as_flattened()
            .try_into()
            .ok()
    }

    #[inline]
    fn must_publish(&self) -> bool {
        self.consumed - self.published >= UNPUBLISHED_ENTRIES as u64
    }

    /// The consumer index, which the caller passes on to the card.
    #[inline]
    fn take_consumer_index(&mut self) -> u32 {
        fence(Ordering::Release);
        self.published = self.consumed;
        self.consumed as u32 & INDEX_MASK
    }
}

/// The completion queue of every queue pair.
pub(crate) struct CompletionQueue {
    ring: Ring,
    /// The consumer index, and then a copy of the last request to be notified.
    record: Shared,
    armed: bool,
    /// Counts notifications, so that the card can tell a new request from a repeated one.
    sequence: u32,
}

impl CompletionQueue {
    pub(crate) fn new(arena: &mut Arena, capacity: usize) -> Result<Self, OutOfMemory> {
        let record = Shared::record(arena)?;
        Ok(Self { ring: Ring::new(arena, capacity)?, record, armed: false, sequence: 0 })
    }

    pub(crate) fn memory(&self) -> &Shared {
        &self.ring.memory
    }

    pub(crate) fn entries(&self) -> usize {
        self.ring.entries
    }

    /// Empties the queue, and describes it to the firmware.
    pub(crate) fn restart(&mut self, numbers: &Numbers, mtt: MttOffset) -> CqContext {
        self.ring.restart();
        self.record.clear();
        (self.armed, self.sequence) = (false, 1);
        CqContext {
            log_entries: log2(self.entries()),
            uar: numbers.uar,
            eqn: numbers.eqn,
            mtt,
            record_address: self.record.address().0,
            ..CqContext::default()
        }
    }

    #[inline]
    pub(crate) fn is_pending(&self) -> bool {
        self.ring.is_written(self.ring.consumed)
    }

    /// How many completions have been taken.
    #[inline]
    pub(crate) fn consumed(&self) -> u64 {
        self.ring.consumed
    }

    /// How many completions the card has written.
    pub(crate) fn produced(&self) -> u64 {
        let ahead = self.consumed()..self.consumed() + self.entries() as u64;
        self.consumed() + ahead.take_while(|&index| self.ring.is_written(index)).count() as u64
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Cqe> {
        self.peek().inspect(|_| self.skip())
    }

    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<Cqe> {
        Some(Cqe::from_bytes(&self.ring.peek()?))
    }

    /// Takes the entry that [`peek`](Self::peek) has shown.
    #[inline(always)]
    pub(crate) fn skip(&mut self) {
        self.ring.consumed += 1;
        if self.ring.must_publish() {
            self.publish();
        }
    }

    #[inline]
    pub(crate) fn publish(&mut self) {
        if self.ring.published != self.ring.consumed {
            self.record.store(0, self.ring.take_consumer_index());
        }
    }

    /// Asks for an event at the next completion. Returns whether that took a register write.
    pub(crate) fn arm(&mut self, doorbells: &Bar<impl Registers>, numbers: &Numbers) -> bool {
        const DOORBELL: usize = 0x20;
        const ANY_COMPLETION: u32 = 2 << 24;
        if self.armed {
            return false;
        }
        let request = (self.sequence & 3) << 28 | ANY_COMPLETION;
        let index = self.ring.take_consumer_index();
        self.record.store(0, index);
        self.record.store(4, request | index);
        doorbells.write_pair(numbers.uar_offset() + DOORBELL, request | numbers.cqn, index);
        self.armed = true;
        true
    }

    /// Writes the next entry, as a card would.
    #[cfg(test)]
    pub(crate) fn push(&mut self, cqe: Cqe) {
        let Ring { entries, consumed, .. } = self.ring;
        let mut bytes = cqe.to_bytes();
        bytes[ENTRY_BYTES - 1] |= u8::from(consumed as usize & entries != 0) << 7;
        self.ring.memory.write(self.ring.offset(consumed), &bytes);
    }

    /// The event that was asked for has come.
    pub(crate) fn notified(&mut self) {
        self.armed = false;
        self.sequence = self.sequence.wrapping_add(1);
    }
}

/// The event queue, which raises the interrupt.
pub(crate) struct EventQueue {
    ring: Ring,
    doorbell: usize,
    armed: bool,
}

impl EventQueue {
    /// How many event queues have their doorbells on one page.
    pub(crate) const PER_PAGE: usize = 4;

    pub(crate) fn new(arena: &mut Arena, capacity: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { ring: Ring::new(arena, capacity)?, doorbell: 0, armed: false })
    }

    pub(crate) fn memory(&self) -> &Shared {
        &self.ring.memory
    }

    pub(crate) fn entries(&self) -> usize {
        self.ring.entries
    }

    /// Empties the queue, and describes it to the firmware.
    pub(crate) fn restart(&mut self, numbers: &Numbers, mtt: MttOffset) -> EqContext {
        let eqn = usize::from(numbers.eqn);
        self.ring.restart();
        self.doorbell = eqn / Self::PER_PAGE * PAGE_BYTES + 0x800 + eqn % Self::PER_PAGE * 8;
        // The context says armed too, but Linux never relies on that.
        self.armed = false;
        EqContext {
            state: EqContext::ARMED,
            log_entries: log2(self.entries()),
            vector: VECTOR,
            mtt,
        }
    }

    #[inline]
    pub(crate) fn is_pending(&self) -> bool {
        self.ring.is_written(self.ring.consumed)
    }

    #[inline]
    pub(crate) fn pop(&mut self, doorbells: &Bar<impl Registers>) -> Option<Eqe> {
        let entry = self.ring.pop()?;
        self.armed = false;
        if self.ring.must_publish() {
            doorbells.write(self.doorbell, self.ring.take_consumer_index());
        }
        Some(Eqe::from_bytes(&entry))
    }

    /// Asks for an interrupt at the next event. Returns whether that took a register write.
    pub(crate) fn arm(&mut self, doorbells: &Bar<impl Registers>) -> bool {
        const ARM: u32 = 1 << 31;
        if self.armed {
            return false;
        }
        doorbells.write(self.doorbell, ARM | self.ring.take_consumer_index());
        self.armed = true;
        true
    }
}
