//! The commands that name blocks (SBC-3, clause 5).

use bareib_platform::{DiskInfo, Extent, Lba};
use bareib_storage::{BUFFER_BYTES, Operation};

use super::reports::Report;
use super::work::{Verification, Work};
use super::{Decoded, Plan, Request};
use crate::bytes::number;
use crate::sense::require;
use crate::{MAX_TRANSFER_BYTES, Sense, Transfer};

const PROTECT: u8 = 0xe0;
const FORCE_UNIT_ACCESS: u8 = 0x08;

/// The most blocks in a read, a write, a verification or a WRITE SAME.
pub(super) fn max_blocks(disk: &DiskInfo) -> u64 {
    u64::from(MAX_TRANSFER_BYTES) / disk.block_bytes as u64
}

/// Both halves of the data share one buffer.
pub(super) fn max_compare_and_write_blocks(disk: &DiskInfo) -> u64 {
    (BUFFER_BYTES / 2 / disk.block_bytes) as u64
}

impl Request<'_> {
    /// The blocks that the CDB names, and the byte at which their number starts.
    #[inline]
    fn named_blocks(&self) -> (Extent, u8) {
        let cdb = self.cdb;
        let (start, blocks, field) = match cdb[0] >> 5 {
            0 => (number(&cdb[1..4]) & 0x1f_ffff, u64::from(cdb[4].wrapping_sub(1)) + 1, 4),
            4 => (number(&cdb[2..10]), number(&cdb[10..14]), 10),
            5 => (number(&cdb[2..6]), number(&cdb[6..10]), 6),
            _ => (number(&cdb[2..6]), number(&cdb[7..9]), 7),
        };
        (Extent { start: Lba(start), blocks }, field)
    }

    #[inline]
    fn on_disk(&self, extent: Extent) -> Result<Extent, Sense> {
        if self.disk.holds(extent) { Ok(extent) } else { Err(Sense::OUT_OF_RANGE) }
    }

    #[inline]
    fn within(&self, (extent, field): (Extent, u8), max_blocks: u64) -> Result<Extent, Sense> {
        self.on_disk(extent)?;
        require(extent.blocks <= max_blocks, field).map_err(Sense::refusal)?;
        Ok(extent)
    }

    #[inline]
    fn extent(&self) -> Result<Extent, Sense> {
        self.within(self.named_blocks(), max_blocks(self.disk))
    }

    fn bytes(&self, blocks: u64) -> u32 {
        blocks as u32 * self.disk.block_bytes as u32
    }

    /// The second byte, if it asks for no protection information. Six-byte CDBs have no flags.
    #[inline]
    fn flags(&self) -> Result<u8, Sense> {
        let flags = if self.cdb[0] >> 5 == 0 { 0 } else { self.cdb[1] };
        require(flags & PROTECT == 0, 1).map(|()| flags)
    }

    #[inline]
    fn check_writable(&self) -> Result<(), Sense> {
        match (self.is_read_only, self.modes.is_protected) {
            (true, _) => Err(Sense::WRITE_PROTECTED),
            (_, true) => Err(Sense::SOFTWARE_PROTECTED),
            _ => Ok(()),
        }
    }

    /// Data of another length means that the initiator has another block size in mind.
    fn brings_exactly(&self, bytes: u32) -> bool {
        self.transfer.out_bytes() == bytes
    }
}

pub(super) fn read(request: &Request<'_>) -> Decoded {
    let (flags, extent) = (request.flags()?, request.extent()?);
    let plan = Plan::new(Work::Read(extent.start), Transfer::In(request.bytes(extent.blocks)));
    // A read with FUA is of the medium, so the cache must reach that first.
    Ok(plan.after_flush(flags & FORCE_UNIT_ACCESS != 0))
}

pub(super) fn write(request: &Request<'_>) -> Decoded {
    let flags = request.flags()?;
    write_blocks(request, flags & FORCE_UNIT_ACCESS != 0, None)
}

pub(super) fn write_and_verify(request: &Request<'_>) -> Decoded {
    let verification = match request.flags()? >> 1 & 3 {
        0 => Verification::Readable,
        1 => Verification::Equal,
        _ => return Err(Sense::invalid_field(1)),
    };
    write_blocks(request, true, Some(verification))
}

#[inline]
fn write_blocks(request: &Request<'_>, fua: bool, then: Option<Verification>) -> Decoded {
    request.check_writable()?;
    let Extent { start, blocks } = request.extent()?;
    Ok(Plan::new(Work::Write { start, fua, then }, Transfer::Out(request.bytes(blocks))))
}

pub(super) fn verify(request: &Request<'_>) -> Decoded {
    let (flags, extent) = (request.flags()?, request.extent()?);
    let plan = match flags >> 1 & 3 {
        2 => return Err(Sense::invalid_field(1)),
        _ if extent.blocks == 0 => return Ok(Plan::default()),
        0 => Plan::new(Work::Scan(extent), Transfer::None),
        1 => Plan::new(Work::Compare(extent.start), Transfer::Out(request.bytes(extent.blocks))),
        _ => Plan::new(Work::CompareSame(extent), Transfer::Out(request.bytes(1))),
    };
    Ok(plan.after_flush(true))
}

/// IMMED is ignored: the answer always waits for the drive.
pub(super) fn synchronize_cache(request: &Request<'_>) -> Decoded {
    request.on_disk(request.named_blocks().0).map(|_| Plan::only(Operation::Flush))
}

/// GOOD, unlike CONDITION MET, says that the blocks did not fit a cache. There is none for reads.
pub(super) fn pre_fetch(request: &Request<'_>) -> Decoded {
    request.on_disk(request.named_blocks().0).map(|_| Plan::default())
}

/// SBC-3, 5.6.
pub(super) fn get_lba_status(request: &Request<'_>) -> Decoded {
    request.on_disk(Extent { start: Lba(number(&request.cdb[2..10])), blocks: 1 })?;
    Ok(Plan::report(Report::LbaStatus, &request.cdb[10..14]))
}

pub(super) fn compare_and_write(request: &Request<'_>) -> Decoded {
    let fua = request.flags()? & FORCE_UNIT_ACCESS != 0;
    request.check_writable()?;
    let extent = Extent { blocks: request.cdb[13].into(), ..request.named_blocks().0 };
    require(extent.blocks <= max_compare_and_write_blocks(request.disk), 13)
        .map_err(Sense::refusal)?;
    let bytes = 2 * request.bytes(request.on_disk(extent)?.blocks);
    require(request.brings_exactly(bytes), 13)?;
    Ok(Plan::new(Work::CompareAndWrite { extent, fua }, Transfer::Out(bytes)))
}

pub(super) fn write_same(request: &Request<'_>) -> Decoded {
    const UNMAP: u8 = 0x08;
    const NO_DATA: u8 = 0x01;
    let flags = request.flags()?;
    request.check_writable()?;
    let known = if request.disk.max_deallocate_blocks > 0 { UNMAP } else { 0 }
        | if request.cdb[0] >> 5 == 4 { NO_DATA } else { 0 };
    require(flags & !known == 0, 1)?;
    let (mut extent, field) = request.named_blocks();
    if extent.blocks == 0 {
        // To the end. If there is nothing before the end, the first block is out of range.
        extent.blocks = request.disk.blocks.saturating_sub(extent.start.0).max(1);
    }
    request.within((extent, field), max_blocks(request.disk))?;
    let (fua, may_deallocate) = (false, flags & UNMAP != 0);
    let bytes = request.bytes((flags & NO_DATA == 0).into());
    match bytes {
        _ if !request.brings_exactly(bytes) => Err(Sense::INVALID_INFORMATION_UNIT),
        0 => Ok(Plan::only(Operation::WriteZeroes { extent, fua, may_deallocate })),
        _ => Ok(Plan::new(Work::WriteSame { extent, fua, may_deallocate }, Transfer::Out(bytes))),
    }
}

pub(super) fn unmap(request: &Request<'_>) -> Decoded {
    const ANCHOR: u8 = 0x01;
    request.check_writable()?;
    require(request.cdb[1] & ANCHOR == 0, 1)?;
    match number(&request.cdb[7..9]) {
        1..8 => Err(Sense::PARAMETER_LIST_LENGTH),
        bytes => Ok(Plan::new(Work::Unmap, Transfer::Out(bytes as u32))),
    }
}
