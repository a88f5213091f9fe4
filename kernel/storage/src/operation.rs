//! What a client can ask of an export, and how that can end.

use bareib_platform::{BlockError, DmaBuffer, Extent, Lba};

/// Some of the bytes of one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockPart {
    /// The block.
    pub block: Lba,
    /// Where in it they start.
    pub offset: u16,
    /// How many there are.
    pub bytes: u16,
}

impl BlockPart {
    pub(crate) fn range(self) -> core::ops::Range<usize> {
        self.offset.into()..usize::from(self.offset) + usize::from(self.bytes)
    }
}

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
        /// Force unit access: it completes only once it would survive a power cut. Unless the
        /// export is write-back, every write does.
        fua: bool,
    },
    /// Completes once every write to the export that had completed before, by any client, would
    /// survive a power cut.
    Flush,
    /// Completes once the drive has finished with all that any client of the export had given it.
    /// After a preemption, nothing of those who were preempted can then reach the disk. On a volume
    /// it also waits until the reservations have been saved, and fails if they cannot be.
    Drain,
    /// Says that blocks, of any number, are no longer needed. They may read as anything afterwards.
    Deallocate(Extent),
    /// Makes blocks, of any number, read as zeroes.
    WriteZeroes {
        /// Where.
        extent: Extent,
        /// As for a write.
        fua: bool,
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
        fua: bool,
    },
    /// Writes the start of the buffer into part of a block. The block is read, changed and written
    /// with no other operation on the export in between.
    WritePart {
        /// Where.
        part: BlockPart,
        /// As for a write.
        fua: bool,
    },
    /// The same with zeroes, and without a buffer.
    ZeroPart {
        /// Where.
        part: BlockPart,
        /// As for a write.
        fua: bool,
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
            Self::WritePart { part, .. } | Self::ZeroPart { part, .. } => {
                Extent { start: part.block, blocks: 1 }
            }
            Self::Flush | Self::Drain => Extent { start: Lba(0), blocks: 0 },
        }
    }

    pub(crate) fn part(self) -> Option<BlockPart> {
        match self {
            Self::WritePart { part, .. } | Self::ZeroPart { part, .. } => Some(part),
            _ => None,
        }
    }

    /// The same, but it completes only once it would survive a power cut.
    #[inline]
    pub(crate) fn with_fua(mut self) -> Self {
        if let Self::Write { fua, .. }
        | Self::WriteZeroes { fua, .. }
        | Self::CompareAndWrite { fua, .. }
        | Self::WritePart { fua, .. }
        | Self::ZeroPart { fua, .. } = &mut self
        {
            *fua = true;
        }
        self
    }

    pub(crate) fn has_fua(self) -> bool {
        self.changes_disk() && !matches!(self, Self::Deallocate(_)) && self == self.with_fua()
    }

    pub(crate) fn changes_disk(self) -> bool {
        !matches!(self, Self::Read(_) | Self::Compare(_) | Self::Flush | Self::Drain)
    }

    /// How many times its buffer holds the extent.
    pub(crate) fn copies_in_buffer(self) -> u64 {
        match self {
            Self::Read(_) | Self::Compare(_) | Self::Write { .. } | Self::WritePart { .. } => 1,
            Self::CompareAndWrite { .. } => 2,
            Self::Flush
            | Self::Drain
            | Self::Deallocate(_)
            | Self::WriteZeroes { .. }
            | Self::ZeroPart { .. } => 0,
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
    /// A client has turned write protection on. It has been given up.
    #[error("the disk is write-protected")]
    Protected,
    /// Another client's reservation forbids it. It has been given up.
    #[error("the disk is reserved")]
    Reserved,
    /// It is a flush, and some of the writes that it was to secure are lost or may be.
    #[error("writes in the drive's cache may be lost")]
    WritesLost,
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
