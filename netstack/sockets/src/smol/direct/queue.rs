//! The bytes that a connection sends without smoltcp: services' buffers, and copies of what lies
//! between those.

use core::ops::Range;

use bareib_platform::{Arena, BufferPool, DmaBuffer, Fifo, OutOfMemory};
use smoltcp::storage::RingBuffer;

use crate::Direct;

pub(super) const PAGE_BYTES: usize = 4096;
const MAX_PIECES: usize = 32;
/// So that one slow peer does not hold every spare buffer.
const MAX_BYTES: usize = 1 << 20;

enum Piece {
    /// So many of the copied bytes.
    Copied(usize),
    Kept(DmaBuffer, Range<usize>),
}

/// What connections borrow.
pub(in crate::smol) struct Spares {
    pub(super) queues: Fifo<&'static mut DirectQueue>,
    /// Services get these in place of their own, which come here once they are acknowledged.
    pub(super) buffers: BufferPool,
    pub(super) buffer_bytes: usize,
}

impl Spares {
    pub(in crate::smol) fn new(arena: &mut Arena, config: Direct) -> Result<Self, OutOfMemory> {
        let Direct { senders, buffers, buffer_bytes } = config;
        let all = arena.table(senders, |arena, _| {
            let (pieces, copied) =
                (heapless::Deque::new(), RingBuffer::new(arena.bytes(buffer_bytes)?));
            Ok::<_, OutOfMemory>(DirectQueue {
                pieces,
                copied,
                bytes: 0,
                sent_bytes: 0,
                ends_stream: false,
            })
        })?;
        let mut queues = Fifo::new(arena, senders)?;
        all.iter_mut().for_each(|queue| _ = queues.push(queue));
        let buffers = BufferPool::aligned(arena, buffers, buffer_bytes, PAGE_BYTES)?;
        Ok(Self { queues, buffers, buffer_bytes })
    }
}

pub(in crate::smol) struct DirectQueue {
    pieces: heapless::Deque<Piece, MAX_PIECES>,
    copied: RingBuffer<'static, u8>,
    bytes: usize,
    pub(super) sent_bytes: usize,
    /// Whether a FIN follows.
    pub(in crate::smol) ends_stream: bool,
}

impl DirectQueue {
    #[inline]
    pub(in crate::smol) fn bytes(&self) -> usize {
        self.bytes
    }

    /// How much more it takes, where smoltcp's buffer has `buffer_room`. `None` after the stream's end.
    #[inline]
    pub(in crate::smol) fn room(&self, buffer_room: usize) -> Option<usize> {
        let room = buffer_room.min(MAX_BYTES).saturating_sub(self.bytes).min(self.copied.window());
        (!self.ends_stream).then_some(if self.pieces.is_full() { 0 } else { room })
    }

    /// Lends `write` room for more bytes, and queues as many as it returns.
    #[inline]
    pub(in crate::smol) fn copy_with(&mut self, write: impl FnOnce(&mut [u8]) -> usize) -> usize {
        let (count, ()) = self.copied.enqueue_many_with(|room| (write(room), ()));
        self.add_copied(count);
        count
    }

    /// Whether it takes a buffer after so many copied bytes.
    pub(super) fn can_keep(&self, head_bytes: usize) -> bool {
        self.pieces.len() + 2 <= MAX_PIECES && head_bytes <= self.copied.window()
    }

    pub(super) fn keep(&mut self, head: &[u8], buffer: DmaBuffer, range: Range<usize>) {
        let count = self.copied.enqueue_slice(head);
        self.add_copied(count);
        self.bytes += range.len();
        assert!(self.pieces.push_back(Piece::Kept(buffer, range)).is_ok(), "it can keep one");
    }

    /// Shows `visit` the bytes of `range` in order, a stretch at a time.
    #[inline]
    pub(super) fn read(&self, range: Range<usize>, mut visit: impl FnMut(&[u8])) {
        let (mut skip, mut left, mut copied_before) = (range.start, range.len(), 0);
        for piece in &self.pieces {
            let length = match piece {
                Piece::Copied(length) => *length,
                Piece::Kept(_, range) => range.len(),
            };
            while skip < length && left > 0 {
                let most = left.min(length - skip);
                let stretch = match piece {
                    Piece::Copied(_) => self.copied.get_allocated(copied_before + skip, most),
                    Piece::Kept(buffer, range) => &buffer[range.start + skip..][..most],
                };
                visit(stretch);
                (skip, left) = (skip + stretch.len(), left - stretch.len());
            }
            if left == 0 {
                return;
            }
            skip -= length;
            copied_before += if matches!(piece, Piece::Copied(_)) { length } else { 0 };
        }
    }

    /// Forgets its first `bytes`, and puts the buffers that this frees among the spares.
    pub(super) fn remove(&mut self, mut bytes: usize, spares: &mut BufferPool) {
        (self.bytes, self.sent_bytes) = (self.bytes - bytes, self.sent_bytes.saturating_sub(bytes));
        while bytes > 0 {
            let left = match self.pieces.front_mut().expect("the pieces hold all its bytes") {
                Piece::Copied(length) => {
                    let count = bytes.min(*length);
                    self.copied.dequeue_allocated(count);
                    (bytes, *length) = (bytes - count, *length - count);
                    *length
                }
                Piece::Kept(_, range) => {
                    let count = bytes.min(range.len());
                    (bytes, range.start) = (bytes - count, range.start + count);
                    range.len()
                }
            };
            if let Some(Piece::Kept(buffer, _)) = self.pieces.pop_front_if(|_| left == 0) {
                spares.put(buffer);
            }
        }
    }

    #[inline]
    fn add_copied(&mut self, count: usize) {
        self.bytes += count;
        match self.pieces.back_mut() {
            _ if count == 0 => {}
            Some(Piece::Copied(length)) => *length += count,
            _ => assert!(self.pieces.push_back(Piece::Copied(count)).is_ok(), "there was room"),
        }
    }
}
