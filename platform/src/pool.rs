//! Buffers of one size that are not in use.

use crate::{Arena, DmaBuffer, Fifo, OutOfMemory};

const CACHE_LINE_BYTES: usize = 64;

/// A fixed set of equal buffers, some of which are lent out.
#[derive(Debug)]
pub struct BufferPool {
    idle: Fifo<DmaBuffer>,
}

impl BufferPool {
    /// `count` buffers of `bytes` each, which start on cache lines.
    pub fn new(arena: &mut Arena, count: usize, bytes: usize) -> Result<Self, OutOfMemory> {
        Self::aligned(arena, count, bytes, CACHE_LINE_BYTES)
    }

    /// The same, with bus addresses that are multiples of `align`.
    pub fn aligned(
        arena: &mut Arena,
        count: usize,
        bytes: usize,
        align: usize,
    ) -> Result<Self, OutOfMemory> {
        let mut pool = Self { idle: Fifo::new(arena, count)? };
        for _ in 0..count {
            pool.put(arena.dma(bytes, align)?);
        }
        Ok(pool)
    }

    /// How many buffers can be taken.
    #[inline]
    pub fn idle(&self) -> usize {
        self.idle.len()
    }

    /// How many buffers are lent out.
    pub fn lent(&self) -> usize {
        self.idle.capacity() - self.idle.len()
    }

    /// The buffer that came back last.
    #[inline]
    pub fn take(&mut self) -> Option<DmaBuffer> {
        self.idle.pop_newest()
    }

    /// Takes back one of this pool's buffers.
    ///
    /// # Panics
    ///
    /// If none was lent out.
    #[inline]
    pub fn put(&mut self, buffer: DmaBuffer) {
        self.idle.push(buffer).expect("a buffer returns to the pool that it came from");
    }
}
