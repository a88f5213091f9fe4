//! Enough of ISO 9660 (ECMA-119) to read the settings back from an ISO.

use std::io::{self, Read, Seek, SeekFrom};

/// Where `bareib image` puts the settings, in the root folder. `host/grub.cfg` names it too.
pub(crate) const SETTINGS_FILE: &str = "settings.txt";

/// Well above what the image takes, so that its parser is the one to refuse a long file.
pub(crate) const MAX_READ_BYTES: u64 = 1 << 20;

const SECTOR_BYTES: usize = 2048;
const PRIMARY_DESCRIPTOR_SECTOR: u32 = 16;
const ROOT_RECORD_OFFSET: usize = 156;

/// The settings in `disc`, which are empty if it has no such file.
pub(crate) fn settings(disc: &mut (impl Read + Seek)) -> io::Result<Vec<u8>> {
    let descriptor = read(disc, PRIMARY_DESCRIPTOR_SECTOR, SECTOR_BYTES as u32);
    let descriptor = descriptor.ok().filter(|bytes| bytes.starts_with(b"\x01CD001"));
    let root =
        descriptor.as_ref().and_then(|bytes| Record::take(&mut &bytes[ROOT_RECORD_OFFSET..]));
    let root = root.ok_or_else(|| io::Error::other("it is not an ISO 9660 image"))?;

    let folder = read(disc, root.sector, root.bytes)?;
    // No record spans two sectors.
    let in_sector = |mut rest| std::iter::from_fn(move || Record::take(&mut rest));
    let mut records = folder.chunks(SECTOR_BYTES).flat_map(in_sector);
    let name = format!("{SETTINGS_FILE};1");
    let file = records.find(|record| record.name.eq_ignore_ascii_case(name.as_bytes()));
    file.map_or(Ok(Vec::new()), |file| read(disc, file.sector, file.bytes))
}

/// A directory record (section 9.1).
struct Record<'a> {
    sector: u32,
    bytes: u32,
    name: &'a [u8],
}

impl<'a> Record<'a> {
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        let record = rest.split_off(..usize::from(*rest.first()?))?;
        let word = |at| Some(u32::from_le_bytes(*record.get(at..)?.first_chunk()?));
        let name = record.get(33..)?.get(..usize::from(record[32]))?;
        Some(Self { sector: word(2)?, bytes: word(10)?, name })
    }
}

fn read(disc: &mut (impl Read + Seek), sector: u32, bytes: u32) -> io::Result<Vec<u8>> {
    let mut content = vec![0; u64::from(bytes).min(MAX_READ_BYTES) as usize];
    disc.seek(SeekFrom::Start(u64::from(sector) * SECTOR_BYTES as u64))?;
    disc.read_exact(&mut content).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it has been cut short"),
        _ => cause,
    })?;
    Ok(content)
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A disc whose root folder has two sectors, with the file `name` in the second.
    pub(crate) fn disc(name: &str, content: &str) -> Vec<u8> {
        let mut disc = [vec![0; 19 * 2048], content.into()].concat();
        disc[16 * 2048..][..6].copy_from_slice(b"\x01CD001");
        for (at, sector, bytes, name) in [
            (16 * 2048 + 156, 17, 4096, "\0"),
            (17 * 2048, 17, 4096, "\0"),
            (18 * 2048, 19, content.len() as u32, name),
        ] {
            (disc[at], disc[at + 2], disc[at + 32]) =
                (33 + name.len() as u8, sector, name.len() as u8);
            disc[at + 10..][..4].copy_from_slice(&bytes.to_le_bytes());
            disc[at + 33..][..name.len()].copy_from_slice(name.as_bytes());
        }
        disc
    }

    fn settings_in(disc: &[u8]) -> Result<Vec<u8>, String> {
        settings(&mut io::Cursor::new(disc)).map_err(|cause| cause.to_string())
    }

    #[test]
    fn the_settings_are_found_or_missed() {
        let whole = disc("SETTINGS.TXT;1", "name=a");
        assert_eq!(settings_in(&whole).unwrap(), b"name=a");
        assert_eq!(settings_in(&disc("OTHER.TXT;1", "name=a")).unwrap(), b"");
        assert_eq!(settings_in(&whole[..whole.len() - 1]).unwrap_err(), "it has been cut short");
        assert_eq!(settings_in(&whole[1..]).unwrap_err(), "it is not an ISO 9660 image");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_disc_is_read_or_refused(
            damage in prop::collection::vec((0..3_usize, 0..48_usize, any::<u8>()), 1..6),
        ) {
            let mut disc = disc("SETTINGS.TXT;1", "name=a");
            for (record, offset, byte) in damage {
                disc[[16 * 2048 + 156, 17 * 2048, 18 * 2048][record] + offset] = byte;
            }
            prop_assert!(settings_in(&disc).unwrap_or_default().len() <= disc.len());
        }
    }
}
