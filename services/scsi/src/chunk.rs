//! The parts of a task's data that a transport holds, or has lent to a card.

use core::ops::Range;

use bareib_platform::DmaBuffer;

use crate::TaskId;

/// A part of a task's data, and the buffer for it. It is never empty.
#[derive(Debug)]
#[must_use = "its buffer must be given back"]
pub struct Chunk {
    pub(crate) task: TaskId,
    /// Which of the task's pieces it is.
    pub(crate) slot: u8,
    pub(crate) buffer: DmaBuffer,
    /// Where the buffer's first byte lies in the task's data.
    pub(crate) base: u32,
    pub(crate) start: u32,
    pub(crate) end: u32,
    pub(crate) is_to_fill: bool,
}

impl Chunk {
    /// Whose data it is.
    #[inline]
    pub fn task(&self) -> TaskId {
        self.task
    }

    /// Where its first byte lies in the task's data.
    #[inline]
    pub fn offset(&self) -> u32 {
        self.base + self.start
    }

    /// Where it lies in its [`buffer`](Self::buffer).
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The bytes to send.
    #[inline]
    pub fn data(&self) -> &[u8] {
        &self.buffer[self.range()]
    }

    /// The bytes to fill.
    #[inline]
    pub fn data_mut(&mut self) -> &mut [u8] {
        let range = self.range();
        &mut self.buffer[range]
    }

    /// Whether its data is to come from the initiator.
    #[inline]
    pub fn is_to_fill(&self) -> bool {
        self.is_to_fill
    }

    /// For a card to reach. Outside [`range`](Self::range) it may hold another client's data.
    #[inline]
    pub fn buffer(&self) -> &DmaBuffer {
        &self.buffer
    }

    /// For TCP, which keeps a buffer that it has sent, and leaves another of that size.
    #[inline]
    pub fn buffer_mut(&mut self) -> &mut DmaBuffer {
        &mut self.buffer
    }
}

/// A [`Chunk`] without its buffer, from [`Scsi::lend`](crate::Scsi::lend). It may outlive its nexus.
#[derive(Debug)]
#[must_use = "its buffer must be given back"]
pub struct Loan {
    pub(crate) nexus: usize,
    task: TaskId,
    slot: u8,
    base: u32,
    range: Range<u32>,
    is_to_fill: bool,
}

impl Loan {
    #[inline]
    pub(crate) fn new(nexus: usize, chunk: Chunk) -> (Self, DmaBuffer) {
        let Chunk { task, slot, buffer, base, start, end, is_to_fill } = chunk;
        (Self { nexus, task, slot, base, range: start..end, is_to_fill }, buffer)
    }

    #[inline]
    pub(crate) fn into_chunk(self, buffer: DmaBuffer) -> Chunk {
        let Self { task, slot, base, range: Range { start, end }, is_to_fill, .. } = self;
        Chunk { task, slot, buffer, base, start, end, is_to_fill }
    }
}
