//! Receive queues, a queue pair's own or shared, and the buffers taken from them.

use bareib_infiniband::wire_struct;

use crate::Bus;
use crate::memory::{Domain, Memory, Ring, Segment};
use crate::region::Access;
use crate::violation::{Checked, require};

pub(crate) const MAX_RECEIVE_WQE_BYTES: usize = 512;
/// Ends a scatter list that is shorter than its entry.
const END_OF_LIST_KEY: u32 = 0x100;

wire_struct! {
    /// The context of a shared receive queue.
    pub(crate) struct SrqContext[48] {
        log_entries: u8 = (0, 4, 4),
        number: u32 = (1, 0, 24),
        log_stride_segments: u8 = (4, 5, 3),
        page_offset_blocks: u8 = (8, 0, 6),
        log_pages: u8 = (0x10, 2, 6),
        mtt_offset: u64 = (0x13, 0, 40),
        pd: u32 = (0x19, 0, 24),
        /// An event is raised when fewer buffers than this are left. Zero means never.
        limit: u16 = (0x1c, 0, 16),
        doorbell_record: u64 = (0x28, 0, 64),
    }
}

pub(crate) struct Srq {
    pub(crate) queue: ReceiveQueue,
    pub(crate) context: SrqContext,
}

pub(crate) struct ReceiveQueue {
    ring: Ring,
    doorbell_record: u64,
    pd: u32,
    taken: u16,
    /// A shared queue is a linked list: this is its head.
    list_head: Option<u16>,
}

/// A receive work request, and how far it has been filled.
#[derive(Default)]
pub(crate) struct ReceiveBuffer {
    pub(crate) wqe_index: u16,
    pub(crate) filled_bytes: u64,
    capacity_bytes: u64,
    domain: Domain,
    segments: Vec<Segment>,
    /// The segment that the next byte goes into, and the offset in it.
    cursor: (usize, usize),
}

impl ReceiveQueue {
    pub(crate) fn new(ring: Ring, doorbell_record: u64, pd: u32, is_shared: bool) -> Self {
        Self { ring, doorbell_record, pd, taken: 0, list_head: is_shared.then_some(0) }
    }

    /// How many buffers the doorbell record says are waiting.
    #[inline]
    pub(crate) fn posted<B: Bus>(&self, memory: &mut Memory<B>) -> Checked<u16> {
        let record = u32::from_be_bytes(memory.host.read_array(self.doorbell_record)?);
        let posted = (record as u16).wrapping_sub(self.taken);
        let room = self.ring.entries() - u32::from(self.list_head.is_some());
        require!(
            u32::from(posted) <= room,
            ReceiveOverrun,
            "{posted} buffers are posted to a queue for {room}"
        );
        Ok(posted)
    }

    /// Takes the next buffer, which must have been posted.
    #[inline]
    pub(crate) fn take<B: Bus>(
        &mut self,
        memory: &mut Memory<B>,
        may_use_reserved_key: bool,
        buffer: &mut ReceiveBuffer,
    ) -> Checked {
        let wqe_index = self.list_head.unwrap_or(self.taken);
        let is_in_ring = self.list_head.is_none_or(|head| u32::from(head) < self.ring.entries());
        require!(
            is_in_ring,
            WorkRequest,
            "the SRQ's list leads to entry {wqe_index}, beyond its ring"
        );
        let mut wqe = [0; MAX_RECEIVE_WQE_BYTES];
        let wqe = &mut wqe[..self.ring.stride()];
        self.ring.read(memory, wqe_index.into(), 0, wqe)?;
        memory.host.counters.dma_reads += 1;

        let header_segments = usize::from(self.list_head.is_some());
        let segments = wqe.as_chunks().0.iter().skip(header_segments).map(Segment::from_bytes);
        buffer.segments.clear();
        buffer.segments.extend(segments.take_while(|segment| segment.key != END_OF_LIST_KEY));
        buffer.capacity_bytes =
            buffer.segments.iter().map(|segment| u64::from(segment.bytes)).sum();
        buffer.domain = Domain { pd: self.pd, may_use_reserved_key, ..Domain::default() };
        buffer.wqe_index = wqe_index;
        buffer.rewind();
        self.skip();
        self.list_head = self.list_head.map(|_| u16::from_be_bytes([wqe[2], wqe[3]]));
        Ok(())
    }

    /// Takes the next buffer of a queue that is not shared, unread, and returns its index.
    pub(crate) fn skip(&mut self) -> u16 {
        let index = self.taken;
        self.taken = index.wrapping_add(1);
        index
    }
}

impl ReceiveBuffer {
    pub(crate) fn rewind(&mut self) {
        (self.filled_bytes, self.cursor) = (0, (0, 0));
    }

    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        self.filled_bytes + bytes as u64 <= self.capacity_bytes
    }

    /// Appends bytes for which there is room.
    #[inline]
    pub(crate) fn append<B: Bus>(&mut self, memory: &mut Memory<B>, mut bytes: &[u8]) -> Checked {
        self.filled_bytes += bytes.len() as u64;
        while !bytes.is_empty()
            && let Some(&segment) = self.segments.get(self.cursor.0)
        {
            let (index, offset) = self.cursor;
            let room = segment.bytes as usize - offset;
            let (piece, rest) = bytes.split_at(room.min(bytes.len()));
            if !piece.is_empty() {
                memory.scatter((self.domain, Access::LocalWrite, segment), offset, piece)?;
            }
            self.cursor =
                if piece.len() == room { (index + 1, 0) } else { (index, offset + piece.len()) };
            bytes = rest;
        }
        Ok(())
    }
}
