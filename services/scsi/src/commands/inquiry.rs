//! INQUIRY, with its pages of vital product data (SPC-4, 6.6 and 7.8; SBC-3, 6.6).

use bareib_platform::DiskInfo;
use bareib_storage::{Cache, Export, Identity};

use super::block::{max_blocks, max_compare_and_write_blocks};
use super::work::{MAX_UNMAP_BLOCKS, MAX_UNMAP_DESCRIPTORS};
use crate::Sense;
use crate::bytes::Reply;
use crate::sense::require;

const VENDOR: &str = "bareib";
const PAGES: [u8; 7] = [0x00, 0x80, 0x83, 0x86, 0xb0, 0xb1, 0xb2];
/// The length of the pages whose length is fixed.
const FULL_PAGE_BYTES: usize = 64;
/// The only target port.
pub(crate) const RELATIVE_PORT: u64 = 1;

pub(super) fn blocks_per_physical(disk: &DiskInfo) -> u64 {
    (disk.physical_block_bytes / disk.block_bytes).max(1) as u64
}

pub(super) fn write(
    cdb: &[u8; 16],
    is_present: bool,
    export: &Export,
    disk: &DiskInfo,
    reply: &mut Reply<'_>,
) -> Result<(), Sense> {
    const DISK: u8 = 0x00;
    const NO_UNIT: u8 = 0x7f;
    require(cdb[1] & 0x02 == 0, 1)?;
    reply.bytes(&[if is_present { DISK } else { NO_UNIT }]);
    let page = cdb[2];
    if cdb[1] & 0x01 == 0 {
        return require(page == 0, 2).map(|()| standard(export, reply));
    }
    let identity = export.identity().filter(|_| is_present).ok_or(Sense::NO_SUCH_UNIT)?;
    require(PAGES.contains(&page), 2)?;
    reply.bytes(&[page]).counted(2, |reply| vital(page, identity, export.cache(), disk, reply));
    Ok(())
}

fn standard(export: &Export, reply: &mut Reply<'_>) {
    const SPC_4: u8 = 0x06;
    const HIERARCHICAL_FORMAT_2: u8 = 0x12;
    const COMMAND_QUEUING: u8 = 0x02;
    /// SAM-5, SPC-4 and SBC-3, each with no revision claimed.
    const STANDARDS: [u8; 6] = [0x00, 0xa0, 0x04, 0x60, 0x04, 0xc0];
    const REVISION: &str =
        concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));
    let product = if export.is_volatile() { "Volatile RAM" } else { "NVMe disk" };
    reply.bytes(&[0, SPC_4, HIERARCHICAL_FORMAT_2]).counted(1, |reply| {
        reply.bytes(&[0, 0, COMMAND_QUEUING]).text(8, VENDOR).text(16, product).text(4, REVISION);
        reply.pad_to(58).bytes(&STANDARDS).pad_to(96);
    });
}

fn vital(page: u8, identity: &Identity, cache: Cache, disk: &DiskInfo, reply: &mut Reply<'_>) {
    let can_unmap = u64::from(disk.max_deallocate_blocks > 0);
    match page {
        0x00 => reply.bytes(&PAGES),
        0x80 => reply.bytes(identity.serial().as_bytes()),
        0x83 => {
            // The unit's NAA, and the port. With a T10 designator beside them, multipath-tools and
            // udev would each pick another.
            reply.bytes(&[0x01, 0x03, 0, 8]).number(8, identity.naa());
            reply.bytes(&[0x01, 0x14, 0, 4]).number(4, RELATIVE_PORT)
        }
        0x86 => {
            const HEAD_ORDERED_SIMPLE: u8 = 0x07;
            let has_volatile_cache = u8::from(cache == Cache::WriteBack);
            reply.bytes(&[0, HEAD_ORDERED_SIMPLE, has_volatile_cache]).pad_to(FULL_PAGE_BYTES)
        }
        0xb0 => {
            let granularity = blocks_per_physical(disk);
            reply.bytes(&[0]).number(1, max_compare_and_write_blocks(disk));
            // No length is called optimal, as file systems would take it for a stripe's.
            reply.number(2, granularity).number(4, max_blocks(disk)).pad_to(20);
            for limit in [MAX_UNMAP_BLOCKS, MAX_UNMAP_DESCRIPTORS as u64, granularity] {
                reply.number(4, can_unmap * limit);
            }
            reply.pad_to(36).number(8, max_blocks(disk)).pad_to(FULL_PAGE_BYTES)
        }
        0xb1 => {
            const NOT_ROTATING: u64 = 1;
            reply.number(2, NOT_ROTATING).pad_to(FULL_PAGE_BYTES)
        }
        _ => {
            const BY_UNMAP_AND_WRITE_SAME: u64 = 0xe0;
            const THIN: u64 = 2;
            reply.bytes(&[0]).number(1, can_unmap * BY_UNMAP_AND_WRITE_SAME);
            reply.number(1, can_unmap * THIN).bytes(&[0])
        }
    };
}
