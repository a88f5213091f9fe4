//! Files of the host that a scenario names.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::document::{Field, Parsed};

const MAX_FILES: usize = 4096;

/// Bounds a walk through links that form a loop.
const MAX_DEPTH: usize = 32;

/// The firmware configuration device has few free slots, and 55 bytes for `opt/bareib/NAME`.
const MAX_FIRMWARE_FILES: usize = 8;
const MAX_FIRMWARE_NAME_BYTES: usize = 44;

/// A boot archive cannot go above 4 GiB, and is read whole.
const MAX_TOTAL_MIB: u32 = 1024;

#[derive(Debug)]
pub(crate) struct GuestFile {
    pub(crate) source: PathBuf,
    /// Its path in the guest, without the leading slash.
    pub(crate) target: String,
    bytes: u64,
    /// Whether the scenario names this file itself, and not a folder that holds it.
    pub(super) is_named: bool,
}

/// A path, relative to the scenario's `folder`, at which there is a file.
pub(super) fn existing(field: &Field, folder: &Path) -> Parsed<PathBuf> {
    let path = folder.join(field.text()?.trim());
    match fs::metadata(&path) {
        Ok(metadata) if metadata.is_file() => Ok(path),
        Ok(_) => Err(field.mistake(format!("{} is not a file", path.display()))),
        Err(cause) => Err(field.mistake(format!("cannot read {}: {cause}", path.display()))),
    }
}

/// The `files` of a node that keeps them in memory, where they are twice over during boot.
pub(super) fn for_file_system(list: &Field, folder: &Path, mib: u32) -> Parsed<Vec<GuestFile>> {
    let files = gather(list, folder)?;
    let limit_mib = (mib / 4).min(MAX_TOTAL_MIB);
    if files.iter().map(|file| file.bytes).sum::<u64>() > u64::from(limit_mib) << 20 {
        return Err(list.mistake(format!(
            "`files` come to more than {limit_mib} MiB: they may fill a quarter of the node's \
             `memory`, and {MAX_TOTAL_MIB} MiB at most"
        )));
    }
    Ok(files)
}

/// The `files` of a node that gets them from QEMU's firmware configuration device.
pub(super) fn for_firmware(list: &Field, folder: &Path) -> Parsed<Vec<GuestFile>> {
    let files = gather(list, folder)?;
    if files.len() > MAX_FIRMWARE_FILES
        || files.iter().any(|file| file.target.len() > MAX_FIRMWARE_NAME_BYTES)
    {
        return Err(list.mistake(format!(
            "a bareib or custom node takes {MAX_FIRMWARE_FILES} files at most, with names of up \
             to {MAX_FIRMWARE_NAME_BYTES} bytes"
        )));
    }
    Ok(files)
}

fn gather(list: &Field, folder: &Path) -> Parsed<Vec<GuestFile>> {
    let mut files = Vec::new();
    for item in list.items() {
        let (source, target) = source_and_target(&item, folder)?;
        walk(source, target, 0, &mut files).map_err(|cause| item.mistake(cause))?;
    }
    Ok(files)
}

/// Reads `SOURCE` or `SOURCE=TARGET`: a path on the host, and one in the guest without its leading
/// slash.
pub(super) fn source_and_target(item: &Field, folder: &Path) -> Parsed<(PathBuf, String)> {
    let text = item.text()?;
    let (source, target) = text.rsplit_once('=').unwrap_or((text, "/"));
    let (source, target) = (folder.join(source.trim()), target.trim());
    let mut path = PathBuf::from(target);
    if target.ends_with('/') {
        path.push(source.file_name().unwrap_or_default());
    }
    let target = guest_path(&path).ok_or_else(|| {
        item.mistake(format!("{text:?} gives no place in the guest: write \"SOURCE=/TARGET\""))
    })?;
    Ok((source, target))
}

pub(super) fn guest_path(path: &Path) -> Option<String> {
    let names = path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(name.to_str()),
        Component::ParentDir => Some(None),
        _ => None,
    });
    Some(names.collect::<Option<Vec<_>>>()?.join("/")).filter(|path| !path.is_empty())
}

fn walk(
    source: PathBuf,
    target: String,
    depth: usize,
    files: &mut Vec<GuestFile>,
) -> Result<(), String> {
    let unreadable = |cause| format!("cannot read {}: {cause}", source.display());
    let metadata = fs::metadata(&source).map_err(unreadable)?;
    if files.len() == MAX_FILES || depth > MAX_DEPTH {
        return Err(format!("a node takes {MAX_FILES} files at most, {MAX_DEPTH} folders deep"));
    }
    if metadata.is_dir() {
        for entry in fs::read_dir(&source).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let target = format!("{target}/{}", entry.file_name().display());
            walk(entry.path(), target, depth + 1, files)?;
        }
    } else if !metadata.is_file() {
        return Err(format!("{} is neither a file nor a folder", source.display()));
    } else if files.iter().any(|file| file.target == target) {
        return Err(format!("two files would be /{target} in the guest"));
    } else {
        files.push(GuestFile { source, target, bytes: metadata.len(), is_named: depth == 0 });
    }
    Ok(())
}
