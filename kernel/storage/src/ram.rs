//! A disk in memory.

use core::fmt::Write;
use core::ops::Range;

use bareib_platform::{
    Arena, BlockCompletion, BlockOperation, BlockRequest, DiskInfo, Extent, Lba, NamespaceId,
    OutOfMemory,
};

use crate::holes::Holes;
use crate::{Allocation, BUFFER_BYTES, identity};

const BLOCK_BYTES: usize = 512;

pub(crate) struct RamDisk {
    data: &'static mut [u8],
    holes: Holes,
}

impl RamDisk {
    pub(crate) fn new(arena: &mut Arena, bytes: u64) -> Result<Self, OutOfMemory> {
        let memory = arena.bytes(bytes.try_into().unwrap_or(usize::MAX))?;
        // It may hold what the last boot left there, secrets included.
        memory.fill(0);
        Ok(Self { holes: Holes::new(arena, memory.len())?, data: memory })
    }

    /// Its serial number depends on the node and the export alone, so it outlives the contents.
    pub(crate) fn info(&self, node: &str, export: &str) -> DiskInfo {
        let mut info =
            DiskInfo::new(NamespaceId(1), (self.data.len() / BLOCK_BYTES) as u64, BLOCK_BYTES);
        info.model.push_str("volatile RAM").expect("it fits");
        write!(info.serial, "ram{:016x}", identity::digest([node, export])).expect("it fits");
        // Zeroing takes the CPU, so it goes in pieces too.
        let piece_blocks = (BUFFER_BYTES / BLOCK_BYTES) as u64;
        (info.max_deallocate_blocks, info.max_zero_blocks) = (piece_blocks, piece_blocks);
        (info.zeroes_can_deallocate, info.has_volatile_cache) = (true, false);
        info
    }

    pub(crate) fn allocation(&self, start: Lba) -> Allocation {
        let (is_hole, end) = self.holes.run_at(start.0 as usize * BLOCK_BYTES);
        Allocation { blocks: (end.min(self.data.len()) / BLOCK_BYTES) as u64 - start.0, is_hole }
    }

    pub(crate) fn perform(&mut self, request: BlockRequest) -> BlockCompletion {
        let BlockRequest { tag, operation, mut buffer, buffer_offset, .. } = request;
        let data = buffer.as_mut().map_or(&mut [][..], |buffer| &mut buffer[buffer_offset..]);
        match operation {
            BlockOperation::Read(extent) => {
                let blocks = &self.data[bytes_of(extent)];
                data[..blocks.len()].copy_from_slice(blocks);
            }
            BlockOperation::Write { extent, .. } => {
                let blocks = &mut self.data[bytes_of(extent)];
                blocks.copy_from_slice(&data[..blocks.len()]);
                self.holes.fill(bytes_of(extent));
            }
            BlockOperation::WriteZeroes { extent, may_deallocate: false, .. } => {
                self.data[bytes_of(extent)].fill(0);
                self.holes.fill(bytes_of(extent));
            }
            BlockOperation::Deallocate(extent) | BlockOperation::WriteZeroes { extent, .. } => {
                self.data[bytes_of(extent)].fill(0);
                self.holes.punch(bytes_of(extent));
            }
            _ => {}
        }
        BlockCompletion { tag, buffer, result: Ok(()) }
    }
}

fn bytes_of(extent: Extent) -> Range<usize> {
    let start = extent.start.0 as usize * BLOCK_BYTES;
    start..start + extent.blocks as usize * BLOCK_BYTES
}
