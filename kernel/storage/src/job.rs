//! One operation of a client, and the requests to a drive that it is made of.

use bareib_platform::{
    BlockCompletion, BlockError, BlockOperation, BlockRequest, DiskInfo, DmaBuffer, Extent,
    Instant, Lba,
};

use crate::BUFFER_BYTES;

/// What a client wants done. An empty extent succeeds, and does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Fills the start of the buffer.
    Read(Extent),
    /// Writes the start of the buffer.
    Write {
        /// Where.
        extent: Extent,
        /// Whether it completes only once it would survive a power cut.
        forced: bool,
    },
    /// Completes once every write to the export that had completed before, by any client, would
    /// survive a power cut.
    Flush,
    /// Says that blocks, of any number, are no longer needed. They may read as anything afterwards.
    Deallocate(Extent),
    /// Makes blocks, of any number, read as zeroes.
    WriteZeroes {
        /// Where.
        extent: Extent,
        /// As for a write.
        forced: bool,
        /// Whether the drive may also deallocate them.
        may_deallocate: bool,
    },
    /// Checks that the disk holds what the start of the buffer does.
    Compare(Extent),
    /// The buffer holds the extent twice. If the disk has the first, the second is written, with no
    /// other operation on the export in between.
    CompareAndWrite {
        /// Where.
        extent: Extent,
        /// As for a write.
        forced: bool,
    },
}

impl Operation {
    pub(crate) fn extent(self) -> Extent {
        match self {
            Self::Read(extent)
            | Self::Compare(extent)
            | Self::Deallocate(extent)
            | Self::Write { extent, .. }
            | Self::WriteZeroes { extent, .. }
            | Self::CompareAndWrite { extent, .. } => extent,
            Self::Flush => Extent { start: Lba(0), blocks: 0 },
        }
    }

    pub(crate) fn changes_disk(self) -> bool {
        !matches!(self, Self::Read(_) | Self::Compare(_) | Self::Flush)
    }

    /// How many times its buffer holds the extent.
    pub(crate) fn copies_in_buffer(self) -> u64 {
        match self {
            Self::Read(_) | Self::Compare(_) | Self::Write { .. } => 1,
            Self::CompareAndWrite { .. } => 2,
            Self::Flush | Self::Deallocate(_) | Self::WriteZeroes { .. } => 0,
        }
    }
}

/// Why an operation did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IoError {
    /// It would change a read-only export. Nothing was done.
    #[error("the export is read-only")]
    ReadOnly,
    /// It reaches past the end. Nothing was done.
    #[error("beyond the end of the export")]
    OutOfRange,
    /// Its data does not fit the buffer. Nothing was done.
    #[error("the request is too large")]
    TooLarge,
    /// The disk differs from the buffer, first at this byte. Nothing was written.
    #[error("the blocks differ at byte {0}")]
    Miscompare(usize),
    /// The drive failed. Any part of a write may have been done.
    #[error(transparent)]
    Drive(#[from] BlockError),
}

/// An operation that is over.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// What it was submitted with.
    pub tag: u32,
    /// Its buffer. After a failed read, that may hold another client's data.
    pub buffer: Option<DmaBuffer>,
    /// Whether it was done.
    pub result: Result<(), IoError>,
}

pub(crate) struct Job {
    pub(crate) client: usize,
    pub(crate) tag: u32,
    pub(crate) operation: Operation,
    pub(crate) buffer: Option<DmaBuffer>,
    pub(crate) submitted_at: Instant,
    /// Set when it is over.
    pub(crate) result: Option<Result<(), IoError>>,
    /// Whether it has still to read and compare.
    is_comparing: bool,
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
        let is_comparing =
            matches!(operation, Operation::Compare(_) | Operation::CompareAndWrite { .. });
        Self {
            client,
            tag,
            operation,
            buffer,
            submitted_at: now,
            result: None,
            is_comparing,
            done_blocks: 0,
            piece_blocks: 0,
        }
    }

    /// Whether it needs the export to itself.
    pub(crate) fn is_exclusive(&self) -> bool {
        matches!(self.operation, Operation::CompareAndWrite { .. })
    }

    /// Whether the drive would have nothing to do.
    pub(crate) fn is_empty(&self, disk: &DiskInfo) -> bool {
        match self.operation {
            Operation::Flush => false,
            Operation::Deallocate(_) if disk.max_deallocate_blocks == 0 => true,
            operation => operation.extent().blocks == 0,
        }
    }

    /// Whether its pieces borrow the export's spare buffer, to read into or as a source of zeroes.
    pub(crate) fn needs_spare(&self, disk: &DiskInfo) -> bool {
        self.is_comparing
            || (matches!(self.operation, Operation::WriteZeroes { .. })
                && disk.max_zero_blocks == 0)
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
            _ => disk.max_transfer_blocks.min((BUFFER_BYTES / disk.block_bytes) as u64),
        };
        let blocks = (whole.blocks - self.done_blocks).min(limit);
        let extent = Extent { start: Lba(whole.start.0 + self.done_blocks), blocks };
        let mut buffer = if needs_spare { spare.take() } else { self.buffer.take() };
        let (operation, offset_blocks) = match self.operation {
            Operation::Read(_) => (BlockOperation::Read(extent), self.done_blocks),
            Operation::Write { forced, .. } => {
                (BlockOperation::Write { extent, forced }, self.done_blocks)
            }
            Operation::Flush => (BlockOperation::Flush, 0),
            Operation::Deallocate(_) => (BlockOperation::Deallocate(extent), 0),
            Operation::WriteZeroes { forced, .. } if needs_spare => {
                buffer
                    .iter_mut()
                    .for_each(|zeroes| zeroes[..blocks as usize * disk.block_bytes].fill(0));
                (BlockOperation::Write { extent, forced }, 0)
            }
            Operation::WriteZeroes { forced, may_deallocate, .. } => {
                (BlockOperation::WriteZeroes { extent, forced, may_deallocate }, 0)
            }
            Operation::Compare(_) => (BlockOperation::Read(extent), 0),
            Operation::CompareAndWrite { .. } if self.is_comparing => {
                (BlockOperation::Read(extent), 0)
            }
            Operation::CompareAndWrite { forced, .. } => {
                (BlockOperation::Write { extent, forced }, whole.blocks + self.done_blocks)
            }
        };
        (self.piece_blocks, self.done_blocks) = (blocks, self.done_blocks + blocks);
        let buffer_offset = offset_blocks as usize * disk.block_bytes;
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
        if let Err(error) = piece.result {
            self.result = Some(Err(error.into()));
        } else if !self.is_comparing {
            self.result = is_last.then_some(Ok(()));
        } else if let (Some(expected), Some(found)) = (&self.buffer, spare) {
            let end = self.done_blocks as usize * disk.block_bytes;
            let start = end - self.piece_blocks as usize * disk.block_bytes;
            let difference =
                expected[start..end].iter().zip(found.iter()).position(|(a, b)| a != b);
            self.result = difference.map(|index| Err(IoError::Miscompare(start + index)));
            if is_last && matches!(self.operation, Operation::Compare(_)) {
                self.result.get_or_insert(Ok(()));
            } else if is_last {
                (self.is_comparing, self.done_blocks) = (false, 0);
            }
        }
    }
}
