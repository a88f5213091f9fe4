//! The buffers for one connection's messages. SCSI data never passes through them.

use bareib_platform::{Arena, BufferPool, DmaBuffer, OutOfMemory};
use bareib_scsi::{MAX_SENSE_BYTES, QUEUE_DEPTH};

use super::message::HEADERS_BYTES;
use crate::login::rdma::{SEGMENT_BYTES, UNEXPECTED_PDUS};
use crate::text::TEXT_BYTES;

pub(super) const RECEIVES: usize = QUEUE_DEPTH + UNEXPECTED_PDUS;
/// How many messages can be on their way to the initiator.
pub(super) const SENDS: usize = 64;

const REQUEST_BYTES: usize = HEADERS_BYTES + SEGMENT_BYTES as usize;
const RESPONSE_BYTES: usize = 128;
const TEXT_MESSAGE_BYTES: usize = HEADERS_BYTES + TEXT_BYTES;

const _: () = assert!(HEADERS_BYTES + 2 + MAX_SENSE_BYTES <= RESPONSE_BYTES);

/// The buffers of one direction.
pub(super) struct Buffers {
    pub(super) short: BufferPool,
    /// For logins, text and pings, which go one at a time.
    pub(super) long: Option<DmaBuffer>,
}

impl Buffers {
    pub(super) fn to_receive(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Self::new(arena, RECEIVES, REQUEST_BYTES)
    }

    pub(super) fn to_send(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Self::new(arena, SENDS, RESPONSE_BYTES)
    }

    /// The smallest that holds a response with `data_bytes`.
    #[inline]
    pub(super) fn take_for(&mut self, data_bytes: usize) -> Option<DmaBuffer> {
        let is_short = HEADERS_BYTES + data_bytes <= RESPONSE_BYTES;
        if is_short { self.short.take() } else { self.long.take() }
    }

    #[inline]
    pub(super) fn put(&mut self, buffer: DmaBuffer) {
        match buffer.capacity() {
            TEXT_MESSAGE_BYTES => self.long = Some(buffer),
            _ => self.short.put(buffer),
        }
    }

    fn new(arena: &mut Arena, count: usize, bytes: usize) -> Result<Self, OutOfMemory> {
        let long = Some(arena.dma(TEXT_MESSAGE_BYTES, 64)?);
        Ok(Self { short: BufferPool::new(arena, count, bytes)?, long })
    }
}
