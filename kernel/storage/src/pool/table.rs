//! A pool's GPT (UEFI 2.10, chapter 5).

use bareib_platform::DiskInfo;
use bytemuck::{bytes_of, pod_read_unaligned};
use gpt_disk_types::{
    Crc32, GptHeader, GptPartitionAttributes, GptPartitionEntry, GptPartitionType, Guid, LbaLe,
    MasterBootRecord, U32Le, guid,
};

use super::lane::Transfer;
use super::records::{CRC, Record};
use super::{COPY_STARTS, VOLUMES_START};

/// The usual 128 would be one too few.
const ENTRIES: usize = 256;
const ENTRY_BYTES: usize = size_of::<GptPartitionEntry>();
const ENTRIES_BYTES: usize = ENTRIES * ENTRY_BYTES;
/// Room for either copy with the largest blocks: an MBR, a header and the entries.
pub(super) const REGION_BYTES: usize = 2 * 4096 + ENTRIES_BYTES;

const RECORDS_TYPE: Guid = guid!("6b0d1e57-3c1a-4f8e-9b52-ba7e1b000001");
/// One of our own, so that no system mounts a volume or swaps to it unasked.
const VOLUME_TYPE: Guid = guid!("6b0d1e57-3c1a-4f8e-9b52-ba7e1b000002");

/// The two copies, in the order of a pool's image.
pub(super) const BACKUP: usize = 0;
pub(super) const PRIMARY: usize = 1;

/// Where a copy's parts lie within its region.
struct Parts {
    header: usize,
    entries: usize,
    bytes: usize,
}

fn parts(copy: usize, &DiskInfo { block_bytes, .. }: &DiskInfo) -> Parts {
    match copy {
        PRIMARY => Parts {
            header: block_bytes,
            entries: 2 * block_bytes,
            bytes: 2 * block_bytes + ENTRIES_BYTES,
        },
        _ => Parts { header: ENTRIES_BYTES, entries: 0, bytes: ENTRIES_BYTES + block_bytes },
    }
}

/// Moves a whole copy between the drive and its region of the image.
pub(super) fn transfer(copy: usize, disk: &DiskInfo, is_write: bool) -> Transfer {
    let (start, bytes) = (copy * REGION_BYTES, parts(copy, disk).bytes);
    let drive_byte = if copy == PRIMARY { 0 } else { disk.bytes() - bytes as u64 };
    Transfer { is_write, drive_byte, image: start..start + bytes }
}

fn header(copy: usize, disk: &DiskInfo, guid: Guid, entries_crc: u32) -> GptHeader {
    let (last, entry_blocks) = (disk.blocks - 1, (ENTRIES_BYTES / disk.block_bytes) as u64);
    let (own, other, entries) =
        if copy == PRIMARY { (1, last, 2) } else { (last, 1, last - entry_blocks) };
    let mut header = GptHeader {
        my_lba: LbaLe::from_u64(own),
        alternate_lba: LbaLe::from_u64(other),
        first_usable_lba: LbaLe::from_u64(COPY_STARTS[0] / disk.block_bytes as u64),
        last_usable_lba: LbaLe::from_u64(last - entry_blocks - 1),
        disk_guid: guid,
        partition_entry_lba: LbaLe::from_u64(entries),
        number_of_partition_entries: U32Le::from_u32(ENTRIES as u32),
        partition_entry_array_crc32: Crc32(U32Le::from_u32(entries_crc)),
        ..GptHeader::default()
    };
    header.update_header_crc32();
    header
}

/// Fills the regions of both copies. Returns the checksum of their entries.
pub(super) fn write(
    image: &mut [u8],
    disk: &DiskInfo,
    guid: Guid,
    records: impl Iterator<Item = impl core::borrow::Borrow<Record>>,
) -> u32 {
    image[..2 * REGION_BYTES].fill(0);
    let mut put = |number: usize, kind, guid, bytes: core::ops::Range<u64>, name: &str| {
        // Or the appliance's own firmware might boot what a client has put on a volume.
        let mut attributes = GptPartitionAttributes::default();
        attributes.update_no_block_io_protocol(true);
        let entry = GptPartitionEntry {
            partition_type_guid: GptPartitionType(kind),
            unique_partition_guid: guid,
            starting_lba: LbaLe::from_u64(bytes.start / disk.block_bytes as u64),
            ending_lba: LbaLe::from_u64(bytes.end / disk.block_bytes as u64 - 1),
            attributes,
            name: name.parse().expect("it has up to 32 ASCII characters"),
        };
        image[(number - 1) * ENTRY_BYTES..][..ENTRY_BYTES].copy_from_slice(bytes_of(&entry));
    };
    let mut own = guid.to_bytes();
    own[15] ^= 1;
    put(1, RECORDS_TYPE, Guid::from_bytes(own), COPY_STARTS[0]..VOLUMES_START, "bareib pool");
    for record in records {
        let it = record.borrow();
        put(it.partition.into(), VOLUME_TYPE, it.guid, it.range(), it.name.as_str());
    }
    let crc = CRC.checksum(&image[..ENTRIES_BYTES]);
    image.copy_within(..ENTRIES_BYTES, REGION_BYTES + parts(PRIMARY, disk).entries);
    let mbr = MasterBootRecord::protective_mbr(disk.blocks);
    image[REGION_BYTES..][..size_of_val(&mbr)].copy_from_slice(bytes_of(&mbr));
    for copy in [BACKUP, PRIMARY] {
        let header = header(copy, disk, guid, crc);
        image[copy * REGION_BYTES + parts(copy, disk).header..][..size_of_val(&header)]
            .copy_from_slice(bytes_of(&header));
    }
    crc
}

/// What has been read of one copy.
#[derive(Clone, Copy, Default)]
pub(super) struct Found {
    /// If its own checksum is right.
    pub(super) header: Option<GptHeader>,
    /// Whether the entries have the checksum that the header gives.
    pub(super) is_whole: bool,
    pub(super) has_mbr: bool,
    /// Whether its first partition is that of a pool's records.
    pub(super) is_pool: bool,
}

impl Found {
    pub(super) fn read(image: &[u8], copy: usize, disk: &DiskInfo) -> Self {
        let (region, parts) = (&image[copy * REGION_BYTES..], parts(copy, disk));
        let header: GptHeader =
            pod_read_unaligned(&region[parts.header..][..size_of::<GptHeader>()]);
        let header = Some(header)
            .filter(|it| it.is_signature_valid() && it.calculate_header_crc32() == it.header_crc32);
        let entries = &region[parts.entries..][..ENTRIES_BYTES];
        let mbr = MasterBootRecord::protective_mbr(disk.blocks);
        Self {
            header,
            is_whole: header.is_some_and(|it| entries_crc(&it) == CRC.checksum(entries)),
            has_mbr: copy == PRIMARY && region[510..512] == mbr.signature,
            is_pool: entries[..16] == RECORDS_TYPE.to_bytes(),
        }
    }

    /// Whether it belongs to another disk, or has none of these checksums.
    pub(super) fn is_foreign(&self, guid: Guid, tables: [u32; 2]) -> bool {
        self.header
            .is_some_and(|it| { it.disk_guid } != guid || !tables.contains(&entries_crc(&it)))
    }

    /// Whether it is just what would be written.
    pub(super) fn is_current(&self, copy: usize, disk: &DiskInfo, guid: Guid, table: u32) -> bool {
        self.is_whole
            && self.header == Some(header(copy, disk, guid, table))
            && self.has_mbr == (copy == PRIMARY)
    }
}

fn entries_crc(header: &GptHeader) -> u32 {
    header.partition_entry_array_crc32.0.to_u32()
}
