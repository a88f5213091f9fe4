//! What event queues and completion queues have in common: rings that the card fills.

use bareib_infiniband::wire_struct;

use crate::Bus;
use crate::icm::PAGE_BYTES;
use crate::memory::{Memory, Ring};
use crate::violation::{Checked, require};

pub(crate) const ENTRY_BYTES: usize = 32;
pub(crate) const MAX_LOG_ENTRIES: u8 = 22;
/// Consumer and producer indices have 24 bits.
const INDEX_MASK: u32 = 0xff_ffff;
const OWNER: u8 = 0x80;

wire_struct! {
    /// The context of an EQ or a CQ. The two differ only where a field says so.
    pub(crate) struct CqEqContext[64] {
        collapsed: bool = (1, 5, 1),
        ignores_overrun: bool = (1, 6, 1),
        state: u8 = (2, 4, 4),
        page_offset_entries: u8 = (0x0a, 4, 7),
        log_entries: u8 = (0x0c, 3, 5),
        /// Only a CQ has one.
        doorbell_page: u32 = (0x0d, 0, 24),
        /// A CQ's moderation: how long an event may wait, and for how many completions.
        moderation_micros: u16 = (0x10, 0, 16),
        moderation_count: u16 = (0x12, 0, 16),
        /// An EQ's MSI-X vector, or a CQ's EQ.
        signal: u16 = (0x16, 6, 10),
        log_pages: u8 = (0x18, 2, 6),
        mtt_offset: u64 = (0x1b, 0, 40),
        consumer: u32 = (0x29, 0, 24),
        producer: u32 = (0x2d, 0, 24),
        /// Only a CQ has one.
        doorbell_record: u64 = (0x38, 0, 64),
    }
}

impl CqEqContext {
    pub(crate) const STATE_ARMED: u8 = 9;
}

pub(crate) struct CqEqRing {
    ring: Ring,
    /// As the driver gave it, with the two indices kept up to date.
    pub(crate) context: CqEqContext,
}

impl CqEqRing {
    /// Takes the ring over: every entry becomes junk that the owner bit marks as not yet written.
    /// A wide ring has 64 bytes for each entry, of which the second half holds it.
    pub(crate) fn new<B: Bus>(
        memory: &mut Memory<B>,
        context: CqEqContext,
        is_wide: bool,
    ) -> Checked<Self> {
        let CqEqContext { log_entries, producer, .. } = context;
        require!(log_entries <= MAX_LOG_ENTRIES, CommandParameter, "2^{log_entries} entries");
        require!(!context.collapsed, CommandParameter, "collapsed queues are not offered");
        let list = memory.page_list(context.mtt_offset, u32::from(context.log_pages) + 12)?;
        let first_byte = u64::from(context.page_offset_entries) * ENTRY_BYTES as u64;
        let stride = ENTRY_BYTES << u8::from(is_wide);
        let mut ring = Ring::new(list, first_byte, log_entries, stride.ilog2() as u8);

        let mut junk: [u8; PAGE_BYTES as usize] = memory.host.junk();
        let batch = (junk.len() / stride).min(ring.entries() as usize);
        let junk = &mut junk[..batch * stride];
        for first in (0..ring.entries()).step_by(batch) {
            for (slot, entry) in (first..).zip(junk.chunks_exact_mut(stride)) {
                let next_use = producer + (slot.wrapping_sub(producer) & (ring.entries() - 1));
                Self::set_owner(entry, !ring.lap_parity(next_use));
            }
            ring.write(memory, first, 0, junk)?;
        }
        Ok(Self { ring, context })
    }

    fn set_owner(entry: &mut [u8], owner: bool) {
        if let Some(last) = entry.last_mut() {
            *last = *last & !OWNER | if owner { OWNER } else { 0 };
        }
    }

    /// How many entries were written after the one that `consumer` counts up to.
    pub(crate) fn written_since(&self, consumer: u32) -> u32 {
        self.context.producer.wrapping_sub(consumer) & INDEX_MASK
    }

    /// Whether the next entry would overwrite one that the driver has not said it has read.
    pub(crate) fn is_full(&self) -> bool {
        !self.context.ignores_overrun
            && self.written_since(self.context.consumer) >= self.ring.entries()
    }

    #[inline]
    pub(crate) fn push<B: Bus>(
        &mut self,
        memory: &mut Memory<B>,
        mut entry: [u8; ENTRY_BYTES],
    ) -> Checked {
        let producer = self.context.producer;
        Self::set_owner(&mut entry, self.ring.lap_parity(producer));
        // The driver may be reading, so the byte with the owner bit lands last.
        let (body, owner) = entry.split_at(ENTRY_BYTES - 1);
        let start = self.ring.stride() - ENTRY_BYTES;
        self.ring.write(memory, producer, start, body)?;
        self.ring.write(memory, producer, start + body.len(), owner)?;
        self.context.producer = (producer + 1) & INDEX_MASK;
        Ok(())
    }
}
