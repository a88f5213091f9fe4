//! Buffers of one size that are not with the card.

use bareib_platform::{Arena, DmaBuffer, Fifo, OutOfMemory};

use super::{ReceiveQueue, Verbs};

const CACHE_LINE_BYTES: usize = 64;

/// A fixed set of equal buffers, some of which are lent out.
#[derive(Debug)]
pub struct BufferPool {
    idle: Fifo<DmaBuffer>,
}

impl BufferPool {
    /// `count` buffers of `bytes` each.
    pub fn new(arena: &mut Arena, count: usize, bytes: usize) -> Result<Self, OutOfMemory> {
        let mut pool = Self { idle: Fifo::new(arena, count)? };
        for _ in 0..count {
            pool.put(arena.dma(bytes, CACHE_LINE_BYTES)?);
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

    /// Posts idle buffers to `queue` for as long as it takes them.
    #[inline]
    pub fn post_all(&mut self, verbs: &mut impl Verbs, queue: ReceiveQueue) {
        while let Some(buffer) = self.take() {
            if let Err(refused) = verbs.post_receive(queue, buffer) {
                return self.put(refused);
            }
        }
    }
}
