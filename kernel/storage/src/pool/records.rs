//! One copy of a pool's records: a header, and then each volume's place, settings and reservations.

use core::ops::Range;

use crc::{CRC_32_ISO_HDLC, Crc};
use gpt_disk_types::Guid;

use super::{MAX_VOLUMES, VOLUME_UNIT_BYTES};
use crate::{
    ExportName, MAX_REGISTRATIONS, Registrant, Registration, ReservationType, Reservations,
    VolumeSettings,
};

pub(super) const CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
/// The largest records take 3.2 MiB.
pub(super) const COPY_BYTES: usize = 4 << 20;
pub(super) const FORMAT: u32 = 1;

const MAGIC: &[u8; 16] = b"bareib pool\0\0\0\0\0";
/// The checksum covers all that follows it.
const CHECKED_FROM: usize = MAGIC.len() + 4;
const HEADER_BYTES: usize = 64;
/// Partition 1 is the records' own.
pub(super) const PARTITIONS: Range<u8> = 2..2 + MAX_VOLUMES as u8;

const IS_FORMATTING: u32 = 1 << 0;
const FOR_ALL_PORTS: u8 = 1 << 0;
const IS_NVME_HOST: u8 = 1 << 1;

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) generation: u64,
    pub(super) guid: Guid,
    pub(super) block_bytes: u32,
    pub(super) other_table: u32,
    pub(super) is_formatting: bool,
}

/// What a pool keeps about a volume, but for its reservations.
#[derive(Clone)]
pub(crate) struct Record {
    pub(super) name: ExportName,
    pub(super) partition: u8,
    pub(super) guid: Guid,
    pub(super) start_byte: u64,
    pub(super) bytes: u64,
    pub(super) settings: VolumeSettings,
}

impl Record {
    pub(super) fn range(&self) -> Range<u64> {
        self.start_byte..self.start_byte + self.bytes
    }
}

struct Writer<'a> {
    copy: &'a mut [u8],
    end: usize,
}

impl Writer<'_> {
    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.copy[self.end..][..bytes.len()].copy_from_slice(bytes);
        self.end += bytes.len();
        self
    }

    fn counted(&mut self, bytes: &[u8]) -> &mut Self {
        self.put(&(bytes.len() as u16).to_le_bytes()).put(bytes)
    }

    fn reservations(&mut self, table: Option<&Reservations>) {
        let Some(table) = table else {
            self.put(&[0; 7]);
            return;
        };
        let holder = table.registrations().position(|(_, holds)| holds).unwrap_or(0);
        let kind = table.kind().map_or(0, |kind| kind as u8 + 1);
        self.put(&table.generation().to_le_bytes());
        self.put(&[kind, holder as u8, table.registrations().count() as u8]);
        for (Registration { registrant, key, is_for_all_ports }, _) in table.registrations() {
            let flags = u8::from(*is_for_all_ports) * FOR_ALL_PORTS;
            self.put(&key.to_le_bytes());
            match registrant.host_id() {
                Some(id) => self.put(&[flags | IS_NVME_HOST]).counted(&id),
                None => self.put(&[flags]).counted(registrant.name().as_bytes()),
            };
        }
    }
}

/// Fills the start of `copy`, up to the end of a block. Returns how many bytes that is.
pub(super) fn write<'a>(
    copy: &mut [u8],
    header: Header,
    volumes: impl Iterator<Item = (&'a Record, Option<&'a Reservations>)>,
) -> usize {
    let mut out = Writer { copy, end: HEADER_BYTES };
    for (record, reservations) in volumes {
        out.put(&[record.partition]).put(&record.guid.to_bytes());
        out.put(&record.start_byte.to_le_bytes()).put(&record.bytes.to_le_bytes());
        out.counted(record.name.as_str().as_bytes()).counted(record.settings.text().as_bytes());
        out.reservations(reservations);
    }
    let bytes = core::mem::replace(&mut out.end, CHECKED_FROM);
    for field in [FORMAT, bytes as u32, u32::from(header.is_formatting) * IS_FORMATTING] {
        out.put(&field.to_le_bytes());
    }
    out.put(&header.generation.to_le_bytes()).put(&header.guid.to_bytes());
    out.put(&header.block_bytes.to_le_bytes()).put(&header.other_table.to_le_bytes());
    let crc = CRC.checksum(&out.copy[CHECKED_FROM..bytes]);
    out.end = 0;
    out.put(MAGIC).put(&crc.to_le_bytes());
    let padded_bytes = bytes.next_multiple_of(header.block_bytes as usize);
    copy[bytes..padded_bytes].fill(0);
    padded_bytes
}

/// What is left of some bytes that are being read.
#[derive(Clone)]
pub(super) struct Reader<'a>(&'a [u8]);

/// What a copy has turned out to be.
#[derive(Clone, Copy, Default)]
pub(super) enum Found {
    /// It does not start as records do.
    #[default]
    Absent,
    Damaged,
    Newer(u32),
    Whole(Header),
}

/// How long the copy with this first block says that it is, if that is possible.
pub(super) fn length(copy: &[u8]) -> Option<usize> {
    let bytes = u32::from_le_bytes(*copy[CHECKED_FROM + 4..].first_chunk()?) as usize;
    (copy.starts_with(MAGIC) && (HEADER_BYTES..=COPY_BYTES).contains(&bytes)).then_some(bytes)
}

/// Checks a copy that has been read up to its [`length`], and gives a reader for its volumes.
pub(super) fn read(copy: &[u8]) -> (Found, Reader<'_>) {
    let mut reader = Reader(length(copy).map_or(&[], |bytes| &copy[MAGIC.len()..bytes]));
    let fallback = if copy.starts_with(MAGIC) { Found::Damaged } else { Found::Absent };
    (reader.header().unwrap_or(fallback), reader)
}

impl<'a> Reader<'a> {
    pub(super) fn is_at_end(&self) -> bool {
        self.0.is_empty()
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn counted(&mut self) -> Option<&'a [u8]> {
        let bytes = u16::from_le_bytes(self.take()?);
        self.0.split_off(..usize::from(bytes))
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.counted()?).ok()
    }

    fn header(&mut self) -> Option<Found> {
        let crc = self.u32()?;
        (crc == CRC.checksum(self.0)).then_some(())?;
        let (format, _length, flags) = (self.u32()?, self.u32()?, self.u32()?);
        if format != FORMAT {
            return (format > FORMAT).then_some(Found::Newer(format));
        }
        Some(Found::Whole(Header {
            generation: self.u64().filter(|&it| it < 1 << 63)?,
            guid: Guid::from_bytes(self.take()?),
            block_bytes: self.u32()?,
            other_table: self.u32()?,
            is_formatting: flags & IS_FORMATTING != 0,
        }))
    }

    /// The next volume. Its reservations replace those in `table`, or are only checked.
    pub(super) fn volume(&mut self, table: Option<&mut Reservations>) -> Option<Record> {
        let is_aligned = |bytes: &u64| bytes.is_multiple_of(VOLUME_UNIT_BYTES) && *bytes < 1 << 63;
        let record = Record {
            partition: self.take().map(u8::from_le_bytes).filter(|it| PARTITIONS.contains(it))?,
            guid: Guid::from_bytes(self.take()?),
            start_byte: self.u64().filter(is_aligned)?,
            bytes: self.u64().filter(|it| is_aligned(it) && *it > 0)?,
            name: ExportName::parse(self.text()?)?,
            settings: VolumeSettings::from_text(self.text()?)?,
        };
        self.reservations(table).map(|()| record)
    }

    fn reservations(&mut self, mut table: Option<&mut Reservations>) -> Option<()> {
        let (generation, [kind, holder, count]) = (self.u32()?, self.take()?.map(usize::from));
        let held = match kind.checked_sub(1) {
            Some(index) if holder < count => Some((*ReservationType::ALL.get(index)?, holder)),
            Some(_) => return None,
            None => None,
        };
        table.iter_mut().for_each(|table| table.restore(generation, held));
        for slot in 0..Some(count).filter(|&it| it <= MAX_REGISTRATIONS)? {
            let (key, [flags]) = (self.u64().filter(|&key| key != 0)?, self.take()?);
            let registrant = match flags & IS_NVME_HOST {
                0 => Registrant::iscsi(self.text()?.try_into().ok()?),
                _ => Registrant::nvme(self.counted()?.try_into().ok()?),
            };
            if let Some(table) = &mut table {
                let is_for_all_ports = flags & FOR_ALL_PORTS != 0;
                table
                    .restore_registration(slot, Registration { registrant, key, is_for_all_ports });
            }
        }
        Some(())
    }
}
