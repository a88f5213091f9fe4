//! A pool's own I/O, one operation at a time. Every write of it is durable when it ends.

use core::ops::Range;
use core::task::{Poll, ready};

use bareib_platform::{Arena, DmaBuffer, Extent, Instant, Lba, OutOfMemory};

use crate::buffers::PAGE_BYTES;
use crate::{BUFFER_BYTES, Completion, IoError, Operation, Storage};

pub(super) const TASK: usize = 0;
pub(super) const CHANGE: usize = 1;

pub(super) struct Lane {
    /// `None` while an operation has it.
    buffer: Option<DmaBuffer>,
    is_busy: bool,
    result: Option<Result<(), IoError>>,
}

impl Lane {
    pub(super) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let buffer = Some(arena.dma(BUFFER_BYTES, PAGE_BYTES)?);
        Ok(Self { buffer, is_busy: false, result: None })
    }

    /// Whether no operation has begun whose result has not been taken.
    pub(super) fn is_free(&self) -> bool {
        !self.is_busy
    }

    pub(super) fn data(&mut self) -> &mut [u8] {
        self.buffer.as_mut().expect("no operation has it")
    }
}

/// What is left of a copy between the drive and a pool's image.
pub(super) struct Transfer {
    pub(super) is_write: bool,
    pub(super) drive_byte: u64,
    pub(super) image: Range<usize>,
}

impl Storage {
    pub(super) fn collect_lanes(&mut self, index: usize) {
        while let Some(Completion { tag, buffer, result }) =
            self.take_finished(self.pools[index].client.slot)
        {
            let lane = &mut self.pools[index].lanes[tag as usize];
            (lane.buffer, lane.result) = (lane.buffer.take().or(buffer), Some(result));
        }
    }

    /// The blocks of a pool's namespace that hold these bytes, which are whole blocks.
    pub(super) fn blocks_of(&self, index: usize, bytes: Range<u64>) -> Extent {
        let block_bytes = self.pool_disk(index).block_bytes as u64;
        Extent {
            start: Lba(bytes.start / block_bytes),
            blocks: (bytes.end - bytes.start) / block_bytes,
        }
    }

    /// Starts `operation` if the lane is free, or else gives the result of the one that it has.
    pub(super) fn run(
        &mut self,
        now: Instant,
        (index, tag): (usize, usize),
        operation: Operation,
    ) -> Poll<Result<(), IoError>> {
        let pool = &mut self.pools[index];
        let lane = &mut pool.lanes[tag];
        if lane.is_busy {
            lane.is_busy = lane.result.is_none();
            return lane.result.take().map_or(Poll::Pending, Poll::Ready);
        }
        lane.is_busy = true;
        let buffer = lane.buffer.take_if(|_| operation.copies_in_buffer() > 0);
        let client = pool.client.duplicate();
        self.submit(now, &client, tag as u32, operation.with_fua(), buffer);
        Poll::Pending
    }

    pub(super) fn transfer(
        &mut self,
        now: Instant,
        index: usize,
        transfer: &mut Transfer,
    ) -> Poll<Result<(), IoError>> {
        while !transfer.image.is_empty() {
            let Transfer { is_write, drive_byte, ref image } = *transfer;
            let bytes = image.len().min(BUFFER_BYTES);
            let part = image.start..image.start + bytes;
            let extent = self.blocks_of(index, drive_byte..drive_byte + bytes as u64);
            let pool = &mut self.pools[index];
            if is_write && pool.lanes[TASK].is_free() {
                pool.lanes[TASK].data()[..bytes].copy_from_slice(&pool.image[part.clone()]);
            }
            let write = Operation::Write { extent, fua: true };
            let operation = if is_write { write } else { Operation::Read(extent) };
            ready!(self.run(now, (index, TASK), operation))?;
            let pool = &mut self.pools[index];
            if !is_write {
                pool.image[part.clone()].copy_from_slice(&pool.lanes[TASK].data()[..bytes]);
            }
            (transfer.drive_byte, transfer.image.start) = (drive_byte + bytes as u64, part.end);
        }
        Poll::Ready(Ok(()))
    }
}
