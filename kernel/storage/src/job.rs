//! One operation of a client, and the requests to a drive that it is made of.

use bareib_platform::{
    BlockCompletion, BlockError, BlockOperation, BlockRequest, DiskInfo, DmaBuffer, Extent,
    Instant, Lba,
};

use crate::unflushed::Mark;
use crate::{BUFFER_BYTES, IoError, Operation};

/// The same operation, on the blocks that lie so many further on.
#[inline]
pub(crate) fn shifted(mut operation: BlockOperation, start: Lba) -> BlockOperation {
    if let BlockOperation::Read(extent)
    | BlockOperation::Deallocate(extent)
    | BlockOperation::Write { extent, .. }
    | BlockOperation::WriteZeroes { extent, .. } = &mut operation
    {
        extent.start.0 += start.0;
    }
    operation
}

pub(crate) struct Job {
    pub(crate) client: usize,
    pub(crate) tag: u32,
    pub(crate) operation: Operation,
    pub(crate) buffer: Option<DmaBuffer>,
    /// Where in that its data starts.
    pub(crate) buffer_offset: usize,
    pub(crate) submitted_at: Instant,
    /// Set when it is over.
    pub(crate) result: Option<Result<(), IoError>>,
    /// Whether a flush is to follow its last write, and whether that has begun.
    pub(crate) ends_with_flush: bool,
    is_ending: bool,
    /// Whether a reset of the drive has handed it back.
    was_deferred: bool,
    /// How the drive's cache stood when its first piece began, and its latest.
    pub(crate) first_mark: Option<Mark>,
    pub(crate) mark: Mark,
    /// Whether that piece is a write that may stay in the cache.
    pub(crate) is_cached: bool,
    /// That piece as it must be repeated for a volume that is being moved, with its buffer's offset.
    pub(crate) mirror: Option<(BlockOperation, usize)>,
    /// Whether it goes to two places, at whichever of them it is now.
    pub(crate) is_mirrored: bool,
    /// Whether it has still to read what is on the disk, to compare it or to change a part.
    is_reading: bool,
    /// How far it has got, counting the piece that is with the drive.
    done_blocks: u64,
    piece_blocks: u64,
}

impl Job {
    pub(crate) fn new(
        now: Instant,
        client: usize,
        tag: u32,
        operation: Operation,
        buffer: Option<DmaBuffer>,
    ) -> Self {
        let is_reading = operation.part().is_some()
            || matches!(operation, Operation::Compare(_) | Operation::CompareAndWrite { .. });
        Self {
            client,
            tag,
            operation,
            buffer,
            buffer_offset: 0,
            submitted_at: now,
            result: None,
            ends_with_flush: false,
            is_ending: false,
            was_deferred: false,
            first_mark: None,
            mark: Mark::default(),
            is_cached: false,
            mirror: None,
            is_mirrored: false,
            is_reading,
            done_blocks: 0,
            piece_blocks: 0,
        }
    }

    /// Whether it needs the export to itself.
    pub(crate) fn is_exclusive(&self) -> bool {
        matches!(self.operation, Operation::CompareAndWrite { .. } | Operation::Drain)
            || self.operation.part().is_some()
    }

    /// Whether its latest piece puts data on the medium.
    pub(crate) fn is_writing(&self) -> bool {
        !self.is_reading && !matches!(self.operation, Operation::Read(_))
    }

    /// Whether the drive would have nothing to do.
    pub(crate) fn is_empty(&self, disk: &DiskInfo) -> bool {
        match self.operation {
            Operation::Flush | Operation::Drain => false,
            Operation::Deallocate(_) if disk.max_deallocate_blocks == 0 => true,
            operation => operation.extent().blocks == 0,
        }
    }

    /// Whether its pieces borrow the export's spare buffer, to read into or to write from.
    pub(crate) fn needs_spare(&self, disk: &DiskInfo) -> bool {
        let writes_from_spare = self.operation.part().is_some()
            || (matches!(self.operation, Operation::WriteZeroes { .. })
                && disk.max_zero_blocks == 0);
        self.is_reading || (writes_from_spare && !self.is_ending)
    }

    /// Whether its latest piece, or its next, is a flush.
    pub(crate) fn is_flushing(&self) -> bool {
        self.is_ending || self.operation == Operation::Flush
    }

    /// The next request to the drive. A job has one there at a time.
    pub(crate) fn next_piece(
        &mut self,
        tag: u32,
        disk: &DiskInfo,
        spare: &mut Option<DmaBuffer>,
    ) -> BlockRequest {
        let (whole, needs_spare) = (self.operation.extent(), self.needs_spare(disk));
        let limit = match self.operation {
            Operation::Deallocate(_) => disk.max_deallocate_blocks,
            Operation::WriteZeroes { .. } if !needs_spare => disk.max_zero_blocks,
            _ => {
                let spare = spare.as_ref().filter(|_| needs_spare);
                let bytes = spare.map_or(BUFFER_BYTES, DmaBuffer::capacity);
                disk.max_transfer_blocks.min((bytes >> disk.block_bytes.ilog2()) as u64)
            }
        };
        let blocks = (whole.blocks - self.done_blocks).min(limit);
        let extent = Extent { start: Lba(whole.start.0 + self.done_blocks), blocks };
        let mut buffer = if needs_spare { spare.take() } else { self.buffer.take() };
        let (operation, offset_blocks) = match self.operation {
            _ if self.is_ending => (BlockOperation::Flush, 0),
            Operation::Read(_) => (BlockOperation::Read(extent), self.done_blocks),
            Operation::Write { fua, .. } => {
                (BlockOperation::Write { extent, fua }, self.done_blocks)
            }
            Operation::Flush => (BlockOperation::Flush, 0),
            Operation::Drain => unreachable!("it ends without a piece"),
            Operation::Deallocate(_) => (BlockOperation::Deallocate(extent), 0),
            Operation::WriteZeroes { fua, .. } if needs_spare => {
                buffer
                    .iter_mut()
                    .for_each(|zeroes| zeroes[..blocks as usize * disk.block_bytes].fill(0));
                (BlockOperation::Write { extent, fua }, 0)
            }
            Operation::WriteZeroes { fua, may_deallocate, .. } => {
                (BlockOperation::WriteZeroes { extent, fua, may_deallocate }, 0)
            }
            Operation::Compare(_) => (BlockOperation::Read(extent), 0),
            _ if self.is_reading => (BlockOperation::Read(extent), 0),
            Operation::WritePart { fua, .. } | Operation::ZeroPart { fua, .. } => {
                (BlockOperation::Write { extent, fua }, 0)
            }
            Operation::CompareAndWrite { fua, .. } => {
                (BlockOperation::Write { extent, fua }, whole.blocks + self.done_blocks)
            }
        };
        self.is_cached = matches!(
            operation,
            BlockOperation::Write { fua: false, .. }
                | BlockOperation::WriteZeroes { fua: false, .. }
        );
        (self.piece_blocks, self.done_blocks) = (blocks, self.done_blocks + blocks);
        let buffer_offset = self.buffer_offset + offset_blocks as usize * disk.block_bytes;
        BlockRequest { tag, namespace: disk.namespace, operation, buffer, buffer_offset }
    }

    /// Takes a piece back, and sets `result` unless another must follow.
    pub(crate) fn finish_piece(
        &mut self,
        piece: BlockCompletion,
        disk: &DiskInfo,
        spare: &mut Option<DmaBuffer>,
    ) {
        *(if self.needs_spare(disk) { &mut *spare } else { &mut self.buffer }) = piece.buffer;
        let is_last = self.done_blocks == self.operation.extent().blocks;
        if piece.result == Err(BlockError::NotReady) {
            // The same piece goes to the drive again, but only once: it may be what crashes it.
            self.done_blocks -= self.piece_blocks;
            let is_repeat = core::mem::replace(&mut self.was_deferred, true);
            self.result = is_repeat.then_some(Err(BlockError::Unavailable.into()));
        } else if let Err(error) = piece.result {
            self.result = Some(Err(error.into()));
        } else if !self.is_reading {
            let needs_flush = is_last && self.ends_with_flush && !self.is_ending;
            self.is_ending |= needs_flush;
            self.result = (is_last && !needs_flush).then_some(Ok(()));
        } else if let (Some(part), Some(block)) = (self.operation.part(), &mut *spare) {
            // The spare buffer keeps the block until it is written: no other job runs meanwhile.
            match (self.operation, &self.buffer) {
                (Operation::WritePart { .. }, Some(data)) => {
                    block[part.range()].copy_from_slice(&data[..part.bytes.into()]);
                }
                _ => block[part.range()].fill(0),
            }
            (self.is_reading, self.done_blocks) = (false, 0);
        } else if let (Some(expected), Some(found)) = (&self.buffer, spare) {
            let end = self.done_blocks as usize * disk.block_bytes;
            let start = end - self.piece_blocks as usize * disk.block_bytes;
            let difference =
                expected[start..end].iter().zip(found.iter()).position(|(a, b)| a != b);
            self.result = difference.map(|index| Err(IoError::Miscompare(start + index)));
            if is_last && matches!(self.operation, Operation::Compare(_)) {
                self.result.get_or_insert(Ok(()));
            } else if is_last {
                (self.is_reading, self.done_blocks) = (false, 0);
            }
        }
    }
}
