//! Tells a virtual machine's disk image from a raw disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// The shortest disk, and the size of the footers.
const SECTOR_BYTES: usize = 512;

/// Each format's name, and its magic number with the offset in the first sector. LUKS is left out:
/// it is what a raw disk holds when its client encrypts.
const HEADERS: [(&str, usize, &[u8]); 11] = [
    ("qcow2", 0, b"QFI\xfb"),
    ("QED", 0, b"QED\0"),
    ("VMDK", 0, b"KDMV"),
    ("VMDK", 0, b"COWD"),
    ("VMDK", 0, b"# Disk DescriptorFile"),
    ("VDI", 0x40, b"\x7f\x10\xda\xbe"),
    ("VHD", 0, b"conectix"),
    ("VHDX", 0, b"vhdxfile"),
    ("Parallels", 0, b"WithoutFreeSpace"),
    ("Parallels", 0, b"WithouFreSpacExt"),
    ("Bochs", 0, b"Bochs Virtual HD Image"),
];

/// The same for the last sector. A VHD of fixed size has no header.
const FOOTERS: [(&str, usize, &[u8]); 2] = [("VHD", 0, b"conectix"), ("DMG", 0, b"koly")];

/// The image format of `file`, which has `bytes` bytes, unless it is raw.
pub(crate) fn of(file: &File, bytes: u64) -> io::Result<Option<&'static str>> {
    let mut sector = vec![0; bytes.min(SECTOR_BYTES as u64) as usize];
    for (start, formats) in [(0, &HEADERS[..]), (bytes - sector.len() as u64, &FOOTERS)] {
        file.read_exact_at(&mut sector, start)?;
        let has = |offset, magic: &[u8]| sector.get(offset..offset + magic.len()) == Some(magic);
        if let Some((name, ..)) = formats.iter().find(|(_, offset, magic)| has(*offset, magic)) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
