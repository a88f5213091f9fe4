//! A queue pair's outstanding work requests: posted, and not yet completed.

use bareib_infiniband::verbs::Work;
use bareib_platform::{Arena, DmaBuffer, Fifo, OutOfMemory};

/// A piece of RDMA work that has been posted.
pub(super) struct Posted {
    pub(super) work: Work,
    /// Whether the next piece belongs to the same request.
    pub(super) is_continued: bool,
}

/// What is on one ring, oldest first. Only one of the two lists has any room.
pub(super) struct Outstanding {
    pub(super) buffers: Fifo<DmaBuffer>,
    work: Fifo<Posted>,
    /// How many of the pieces are continued.
    continued: usize,
}

impl Outstanding {
    pub(super) fn new(arena: &mut Arena, depth: usize, is_rdma: bool) -> Result<Self, OutOfMemory> {
        let (buffers, work) = if is_rdma { (0, depth) } else { (depth, 0) };
        Ok(Self {
            buffers: Fifo::new(arena, buffers)?,
            work: Fifo::new(arena, work)?,
            continued: 0,
        })
    }

    #[inline]
    pub(super) fn requests(&self) -> usize {
        self.buffers.len() + self.work.len() - self.continued
    }

    #[inline]
    pub(super) fn buffer_room(&self) -> usize {
        self.buffers.capacity() - self.buffers.len()
    }

    #[inline]
    pub(super) fn work_room(&self) -> usize {
        self.work.capacity() - self.work.len()
    }

    #[inline]
    pub(super) fn oldest_work(&self) -> Option<&Posted> {
        self.work.front()
    }

    /// There must be room.
    #[inline(always)]
    pub(super) fn push_work(&mut self, work: Work, is_continued: bool) {
        self.continued += usize::from(is_continued);
        assert!(self.work.push(Posted { work, is_continued }).is_ok(), "there is room");
    }

    #[inline(always)]
    pub(super) fn pop_work(&mut self) -> Option<Work> {
        let Posted { work, is_continued } = self.work.pop()?;
        self.continued -= usize::from(is_continued);
        Some(work)
    }
}
