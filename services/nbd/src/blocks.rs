//! From the bytes that NBD names to the blocks that a disk has.

use bareib_platform::{Extent, Lba};
use bareib_storage::{BUFFER_BYTES, BlockPart, Export, Operation};

/// A block is two to this power of bytes. Shifts are much cheaper than divisions.
#[derive(Clone, Copy)]
pub(crate) struct BlockShift(pub(crate) u32);

impl BlockShift {
    /// How far into its block a byte lies.
    #[inline]
    pub(crate) fn skew(self, offset: u64) -> usize {
        offset as usize & ((1 << self.0) - 1)
    }

    /// Every block that these bytes touch. They lie on the disk if the blocks do.
    #[inline]
    pub(crate) fn covering(self, offset: u64, bytes: usize) -> Extent {
        let rounded = (self.skew(offset) + bytes) as u64 + ((1 << self.0) - 1);
        Extent { start: Lba(offset >> self.0), blocks: rounded >> self.0 }
    }

    /// The blocks that lie wholly within these bytes, which are on the disk.
    pub(crate) fn within(self, offset: u64, bytes: usize) -> Extent {
        let (start, end) = (offset.div_ceil(1 << self.0), (offset + bytes as u64) >> self.0);
        Extent { start: Lba(start), blocks: end.saturating_sub(start) }
    }

    /// How many of these bytes can go in one write: whole blocks that fit a buffer, or part of one.
    #[inline]
    pub(crate) fn write_piece_bytes(self, offset: u64, bytes: usize) -> usize {
        match (self.skew(offset), bytes >> self.0 << self.0) {
            (0, whole @ 1..) => whole.min(BUFFER_BYTES),
            (skew, _) => bytes.min((1 << self.0) - skew),
        }
    }

    /// The write of such a piece.
    #[inline]
    pub(crate) fn write(self, offset: u64, bytes: usize, fua: bool) -> Operation {
        match self.skew(offset | bytes as u64) {
            0 => Operation::Write { extent: self.covering(offset, bytes), fua },
            _ => Operation::WritePart { part: self.part(offset, bytes), fua },
        }
    }

    /// The parts of blocks at either end of these bytes, which [`within`](Self::within) leaves out.
    pub(crate) fn edges(self, offset: u64, bytes: usize) -> impl Iterator<Item = BlockPart> {
        let head = bytes.min(self.skew(offset.wrapping_neg()));
        let tail = self.skew((bytes - head) as u64);
        let parts = [self.part(offset, head), self.part(offset + (bytes - tail) as u64, tail)];
        parts.into_iter().filter(|part| part.bytes > 0)
    }

    /// The length of each run among these bytes, and whether it is known to be a hole.
    pub(crate) fn extents(
        self,
        export: &Export,
        mut offset: u64,
        bytes: usize,
    ) -> impl Iterator<Item = (u32, bool)> {
        let end = offset + bytes as u64;
        core::iter::from_fn(move || {
            let run = export.allocation(Lba(offset >> self.0)).filter(|_| offset < end)?;
            let run_end = end.min(((offset >> self.0) + run.blocks) << self.0);
            Some(((run_end - core::mem::replace(&mut offset, run_end)) as u32, run.is_hole))
        })
    }

    fn part(self, offset: u64, bytes: usize) -> BlockPart {
        let block = Lba(offset >> self.0);
        BlockPart { block, offset: self.skew(offset) as u16, bytes: bytes as u16 }
    }
}
