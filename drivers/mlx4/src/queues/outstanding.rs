//! A queue pair's outstanding work requests: posted, and not yet completed.

use bareib_infiniband::verbs::Work;
use bareib_platform::{Arena, DmaBuffer, Fifo, OutOfMemory};

/// The requests on one ring, oldest first. Only one of the two lists has any room.
pub(super) struct Outstanding {
    pub(super) buffers: Fifo<DmaBuffer>,
    pub(super) work: Fifo<Work>,
}

impl Outstanding {
    pub(super) fn new(arena: &mut Arena, depth: usize, is_rdma: bool) -> Result<Self, OutOfMemory> {
        let (buffers, work) = if is_rdma { (0, depth) } else { (depth, 0) };
        Ok(Self { buffers: Fifo::new(arena, buffers)?, work: Fifo::new(arena, work)? })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.buffers.len() + self.work.len()
    }

    #[inline]
    pub(super) fn buffer_room(&self) -> usize {
        self.buffers.capacity() - self.buffers.len()
    }
}
