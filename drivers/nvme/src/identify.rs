//! What a drive says about itself and its namespaces.

use bareib_platform::{DiskInfo, NamespaceId};

use crate::error::Fault;
use crate::quirks::Quirks;
use crate::{MAX_DISKS, MAX_TRANSFER_BYTES, PAGE_BYTES};

type Page = [u8; PAGE_BYTES];

/// What a command's 16-bit count can hold.
const MAX_COMMAND_BLOCKS: u64 = 1 << 16;
/// Chosen so that a slow drive finishes one command well within its timeout.
const MAX_DEALLOCATE_BYTES: u64 = 256 << 20;
const MAX_ZERO_BYTES: u64 = 8 << 20;

/// File systems take the physical block for their own, and cannot use a larger one.
const MAX_PHYSICAL_BLOCK_BYTES: usize = 4096;

const NSFEAT_PERFORMANCE_HINTS: u8 = 1 << 4;
const ONCS_DATASET_MANAGEMENT: u8 = 1 << 2;
const ONCS_WRITE_ZEROES: u8 = 1 << 3;
/// Deallocated blocks read as zeroes, and Write Zeroes can deallocate.
const DLFEAT_ZEROES_DEALLOCATE: u8 = 0b1001;

/// Why a namespace is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("it is formatted with {0} bytes of metadata a block")]
    Metadata(u16),
    #[error("its blocks have 2^{0} bytes, and 512 to 4096 are supported")]
    BlockSize(u8),
    #[error("its format or size is impossible")]
    Impossible,
}

/// The namespaces that can be used.
#[derive(Default, PartialEq)]
pub(crate) struct Disks {
    pub(crate) infos: heapless::Vec<DiskInfo, MAX_DISKS>,
}

impl Disks {
    #[inline]
    pub(crate) fn find(&self, namespace: NamespaceId) -> Option<&DiskInfo> {
        self.infos.iter().find(|disk| disk.namespace == namespace)
    }
}

/// What holds for the whole drive.
#[derive(Default)]
pub(crate) struct Identity {
    pub(crate) serial: heapless::String<20>,
    pub(crate) model: heapless::String<40>,
    pub(crate) firmware: heapless::String<8>,
    pub(crate) last_namespace: u32,
    pub(crate) has_volatile_cache: bool,
    ignores_fua: bool,
    max_transfer_bytes: u64,
    /// Each is zero if the drive lacks the command.
    max_zero_bytes: u64,
    max_deallocate_blocks: u64,
}

impl Identity {
    /// From Identify Controller.
    pub(crate) fn parse(page: &Page, quirks: Quirks) -> Result<Self, Fault> {
        let (mdts, sqes, cqes, oncs, vwc) = (page[77], page[512], page[513], page[520], page[525]);
        if sqes & 0xf > 6 || cqes & 0xf > 4 {
            return Err(Fault::Lacks("queue entries of the standard sizes"));
        }
        let max_transfer_bytes = size_limit(mdts).unwrap_or(u64::MAX);
        let oncs = if quirks.has_bad_write_zeroes { oncs & !ONCS_WRITE_ZEROES } else { oncs };
        let offered = |command, limit| if oncs & command != 0 { limit } else { 0 };
        Ok(Self {
            serial: text(&page[4..24]),
            model: text(&page[24..64]),
            firmware: text(&page[64..72]),
            last_namespace: u32::from_le_bytes(field(page, 516)),
            has_volatile_cache: vwc & 1 != 0,
            ignores_fua: quirks.ignores_fua,
            max_transfer_bytes,
            // MDTS is not meant for a command without data, but there are drives that apply it.
            max_zero_bytes: offered(ONCS_WRITE_ZEROES, max_transfer_bytes),
            max_deallocate_blocks: offered(ONCS_DATASET_MANAGEMENT, u64::MAX),
        })
    }

    /// From the NVM command set's own Identify Controller, in which zero stands for no limit.
    pub(crate) fn apply_limits(&mut self, page: &Page) {
        let wzsl = size_limit(page[1]).filter(|_| self.max_zero_bytes > 0);
        self.max_zero_bytes = wzsl.unwrap_or(self.max_zero_bytes);
        let (dmrsl, dmsl) =
            (u32::from_le_bytes(field(page, 4)), u64::from_le_bytes(field(page, 8)));
        let limits = [dmrsl.into(), dmsl].into_iter().filter(|&limit| limit > 0);
        self.max_deallocate_blocks = limits.fold(self.max_deallocate_blocks, u64::min);
    }

    /// From Identify Namespace. Gives `None` for one that is inactive.
    pub(crate) fn namespace(&self, id: u32, page: &Page) -> Result<Option<DiskInfo>, Unusable> {
        let [blocks, capacity] = [0, 8].map(|offset| u64::from_le_bytes(field(page, offset)));
        let (last_format, flbas, dlfeat, nsattr) = (page[25], page[26], page[33], page[99]);
        if blocks == 0 || capacity == 0 {
            return Ok(None);
        }
        // The upper bits of the index count only where there are more than 16 formats.
        let format = flbas & 0xf | if last_format >= 16 { flbas >> 1 & 0x30 } else { 0 };
        let [low, high, shift, _] = field(page, 128 + 4 * usize::from(format));
        let metadata_bytes = u16::from_le_bytes([low, high]);
        if format > last_format {
            return Err(Unusable::Impossible);
        } else if metadata_bytes != 0 {
            return Err(Unusable::Metadata(metadata_bytes));
        } else if !(9..=12).contains(&shift) {
            return Err(Unusable::BlockSize(shift));
        } else if blocks > i64::MAX as u64 >> shift {
            return Err(Unusable::Impossible);
        }
        let mut info = DiskInfo::new(NamespaceId(id), blocks, 1 << shift);
        (info.model, info.serial) = (self.model.clone(), self.serial.clone());
        info.max_transfer_blocks = self.max_transfer_bytes.min(MAX_TRANSFER_BYTES as u64) >> shift;
        info.max_zero_blocks = self.max_zero_bytes.min(MAX_ZERO_BYTES) >> shift;
        info.max_deallocate_blocks = self.max_deallocate_blocks.min(MAX_DEALLOCATE_BYTES >> shift);
        // SCSI has one size for writing and for deallocating without waste.
        let (nsfeat, [npwg, npdg]) =
            (page[24], [64, 68].map(|at| u16::from_le_bytes(field(page, at))));
        let granule_bytes = (usize::from(npwg.max(npdg)) + 1) << shift;
        if nsfeat & NSFEAT_PERFORMANCE_HINTS != 0 && granule_bytes.is_power_of_two() {
            info.physical_block_bytes = granule_bytes.min(MAX_PHYSICAL_BLOCK_BYTES);
        }
        info.is_write_protected = nsattr & 1 != 0;
        (info.has_volatile_cache, info.ignores_fua) = (self.has_volatile_cache, self.ignores_fua);
        info.zeroes_can_deallocate =
            info.max_zero_blocks > 0 && dlfeat & 0xf == DLFEAT_ZEROES_DEALLOCATE;
        Ok(Some(info))
    }
}

const _: () = assert!(MAX_ZERO_BYTES / 512 <= MAX_COMMAND_BLOCKS);

/// A limit that is given as a power of two in pages, where zero stands for none.
fn size_limit(shift: u8) -> Option<u64> {
    (shift > 0).then(|| (PAGE_BYTES as u64) << shift.min(32))
}

fn field<const BYTES: usize>(page: &Page, offset: usize) -> [u8; BYTES] {
    core::array::from_fn(|index| page[offset + index])
}

/// Drives pad with spaces or with zeroes, at either end.
fn text<const BYTES: usize>(field: &[u8]) -> heapless::String<BYTES> {
    let printable = field.iter().map(|&byte| match byte {
        0 => ' ',
        b' '..=b'~' => char::from(byte),
        _ => '?',
    });
    printable.collect::<heapless::String<BYTES>>().trim_ascii().chars().collect()
}
