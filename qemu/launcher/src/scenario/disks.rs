//! A node's `disks`: NVMe drives, and what holds their blocks.

use std::fmt;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::document::{Field, Parsed};
use crate::host::disk_format;
use crate::text::stable_hash;
use crate::units;

/// Each takes a slot of the root PCI bus.
pub(crate) const MAX_DRIVES: usize = 16;
const MAX_NAMESPACES: usize = 16;

/// The size of the field in NVMe's Identify Controller data.
const MAX_SERIAL_BYTES: usize = 20;

const DEFAULT_BLOCK_BYTES: u32 = 512;

/// An NVMe controller.
#[derive(Debug)]
pub(crate) struct Drive {
    pub(crate) serial: String,
    /// Their identifiers count from 1.
    pub(crate) namespaces: Vec<Namespace>,
}

#[derive(Debug)]
pub(crate) struct Namespace {
    /// `None` for a scratch disk, which starts as zeroes and lasts as long as the run.
    pub(crate) file: Option<DiskFile>,
    pub(crate) bytes: u64,
    pub(crate) block_bytes: u32,
    pub(crate) is_read_only: bool,
}

#[derive(Debug)]
pub(crate) struct DiskFile {
    pub(crate) path: PathBuf,
    /// Its device and inode, which every link to it shares.
    identity: (u64, u64),
}

impl Drive {
    /// A serial number that depends on `origin` alone.
    pub(crate) fn serial_for(origin: &str) -> String {
        format!("BAREIB{:014X}", stable_hash(origin) >> 8)
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &DiskFile> {
        self.namespaces.iter().filter_map(|namespace| namespace.file.as_ref())
    }

    /// Two drives on one file would corrupt it.
    pub(crate) fn check_unshared<'a>(
        &'a self,
        earlier: impl Iterator<Item = &'a Self>,
    ) -> Result<(), String> {
        let mut seen: Vec<_> = earlier.flat_map(Self::files).collect();
        for file in self.files() {
            if let Some(first) = seen.iter().find(|first| first.identity == file.identity) {
                let alias = match first.path == file.path {
                    true => String::new(),
                    false => format!(": it is the same file as {}", first.path.display()),
                };
                return Err(format!("{} is used as a disk twice{alias}", file.path.display()));
            }
            seen.push(file);
        }
        Ok(())
    }
}

impl Namespace {
    /// The namespace whose blocks are the bytes of the file at `path`. A disk image is refused, with
    /// `raw_option` as the way to insist, unless that is `None`.
    pub(crate) fn on_file(
        path: PathBuf,
        block_bytes: u32,
        is_read_only: bool,
        raw_option: Option<&str>,
    ) -> Result<Self, String> {
        let name = path.display().to_string();
        let unreadable = |cause| format!("cannot read the disk {name}: {cause}");
        let metadata = fs::metadata(&path).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::NotFound => {
                format!("the disk {name} does not exist: `truncate -s 1G FILE` makes an empty one")
            }
            _ => unreadable(cause),
        })?;
        if !metadata.is_file() {
            return Err(format!("the disk {name} is not a regular file"));
        }
        let bytes = metadata.len();
        if let Some(option) = raw_option {
            let format = fs::File::open(&path).and_then(|file| disk_format::of(&file, bytes));
            if let Some(format) = format.map_err(unreadable)? {
                return Err(format!(
                    "the disk {name} is a {format} image, which clients would misread and a write \
                     would destroy: `qemu-img convert -O raw` makes a raw copy, and {option} takes \
                     its bytes as they are"
                ));
            }
        }
        check_size(bytes, block_bytes).map_err(|cause| format!("the disk {name} {cause}"))?;
        let file = DiskFile { path, identity: (metadata.dev(), metadata.ino()) };
        Ok(Self { file: Some(file), bytes, block_bytes, is_read_only })
    }

    /// Reads `file`, `size`, `block-size`, `read-only` and `raw`.
    fn parse(table: &Field, fields: [Option<Field>; 5], folder: &Path) -> Parsed<Self> {
        let [file, size, block_size, read_only, raw] = fields;
        let block_bytes = block_size.map(|size| size.read(units::block_bytes)).transpose()?;
        let block_bytes = block_bytes.unwrap_or(DEFAULT_BLOCK_BYTES);
        let is_read_only = read_only.map_or(Ok(false), |flag| flag.flag())?;
        let raw_option = (!raw.map_or(Ok(false), |flag| flag.flag())?).then_some("`raw = true`");
        match (file, size) {
            (Some(file), None) => {
                Self::on_file(folder.join(file.text()?), block_bytes, is_read_only, raw_option)
                    .map_err(|cause| file.mistake(cause))
            }
            (None, Some(size)) => {
                let bytes = size.read(units::disk_bytes)?;
                check_size(bytes, block_bytes)
                    .map_err(|cause| size.mistake(format!("the scratch disk {cause}")))?;
                Ok(Self { file: None, bytes, block_bytes, is_read_only })
            }
            (Some(_), Some(size)) => {
                Err(size.mistake("a disk with `file` takes no `size`: files are never resized"))
            }
            (None, None) => Err(table.mistake("a disk needs `file`, or `size` for a scratch disk")),
        }
    }

    fn parse_item(item: &Field, folder: &Path) -> Parsed<Self> {
        let fields = match item.is_table() {
            true => item.fields(["file", "size", "block-size", "read-only", "raw"])?,
            false => [Some(item.clone()), None, None, None, None],
        };
        Self::parse(item, fields, folder)
    }
}

fn check_size(bytes: u64, block_bytes: u32) -> Result<(), String> {
    match bytes {
        0 => Err("is empty".into()),
        _ if bytes.is_multiple_of(block_bytes.into()) => Ok(()),
        _ => {
            Err(format!("has {bytes} bytes, which is no whole number of {block_bytes}-byte blocks"))
        }
    }
}

/// The drives of the node called `node`. `others` are those of the nodes before it.
pub(super) fn parse(
    list: &Field,
    node: &str,
    folder: &Path,
    others: &[&Drive],
) -> Parsed<Vec<Drive>> {
    let mut drives = Vec::<Drive>::new();
    for item in list.items() {
        if drives.len() == MAX_DRIVES {
            return Err(item.mistake(format!("a node has {MAX_DRIVES} drives at most")));
        }
        let (serial, namespaces) = match item.is_table() {
            true => table(&item, folder)?,
            false => (None, vec![Namespace::parse_item(&item, folder)?]),
        };
        // It follows the file, so that a drive keeps its serial number when the list is reordered.
        let origin = match &namespaces[0].file {
            Some(file) => {
                file.path.strip_prefix(folder).unwrap_or(&file.path).display().to_string()
            }
            None => format!("\0{}", drives.len()),
        };
        let serial = serial
            .unwrap_or_else(|| Drive::serial_for(&format!("{}\0{origin}", node.to_lowercase())));
        let drive = Drive { serial, namespaces };
        let earlier = others.iter().copied().chain(&drives);
        drive.check_unshared(earlier).map_err(|cause| item.mistake(cause))?;
        if drives.iter().any(|earlier| earlier.serial.eq_ignore_ascii_case(&drive.serial)) {
            return Err(item.mistake(format!("two drives have the serial {:?}", drive.serial)));
        }
        drives.push(drive);
    }
    Ok(drives)
}

fn table(item: &Field, folder: &Path) -> Parsed<(Option<String>, Vec<Namespace>)> {
    let [serial, list, own @ ..] =
        item.fields(["serial", "namespaces", "file", "size", "block-size", "read-only", "raw"])?;
    let serial = serial.as_ref().map(serial_number).transpose()?;
    let Some(list) = list else { return Ok((serial, vec![Namespace::parse(item, own, folder)?])) };
    if let Some(stray) = own.iter().flatten().next() {
        let message = format!("with `namespaces`, `{}` belongs in each of them", stray.key);
        return Err(stray.mistake(message));
    }
    let items = list.items();
    if !(1..=MAX_NAMESPACES).contains(&items.len()) {
        return Err(list.mistake(format!("a drive has 1 to {MAX_NAMESPACES} namespaces")));
    }
    let namespaces = items.iter().map(|item| Namespace::parse_item(item, folder));
    Ok((serial, namespaces.collect::<Parsed<_>>()?))
}

fn serial_number(field: &Field) -> Parsed<String> {
    let text = field.text()?.trim();
    let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_printable && (1..=MAX_SERIAL_BYTES).contains(&text.len()) {
        return Ok(text.to_owned());
    }
    Err(field.mistake(format!("`serial` is 1 to {MAX_SERIAL_BYTES} printable ASCII characters")))
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{}", file.path.display())?,
            None => f.write_str("scratch")?,
        }
        let (blocks, block_bytes) = (self.bytes / u64::from(self.block_bytes), self.block_bytes);
        let access = if self.is_read_only { ", read-only" } else { "" };
        write!(f, ", {blocks} blocks of {block_bytes} bytes{access}")
    }
}
