//! Chunks whose buffers are with a card, which may keep them beyond the end of their nexus.

use core::ops::Range;

use bareib_platform::DmaBuffer;

use crate::{Chunk, TaskId};

/// A [`Chunk`] without its buffer, from [`Scsi::lend`](crate::Scsi::lend).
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
