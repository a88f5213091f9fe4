//! The open files behind a node's drives, which outlast its boots.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{Flock, FlockType, fcntl_getlk};

use crate::error::{Cannot, Result};
use crate::host::process::path_of;
use crate::scenario::{Drive, Namespace, Node, Os};

/// For each drive, a file for each namespace.
pub(crate) struct Media(Vec<Vec<File>>);

impl Media {
    pub(crate) fn open(drives: &[Drive]) -> Result<Self> {
        let open = |namespace: &Namespace| match &namespace.file {
            Some(file) => open_disk(&file.path, namespace.is_read_only)
                .cannot(format_args!("open the disk {}", file.path.display())),
            None => scratch(namespace.bytes),
        };
        let files = drives.iter().map(|drive| drive.namespaces.iter().map(open).collect());
        files.collect::<Result<_>>().map(Self)
    }

    pub(super) fn of_drive(&self, index: usize) -> &[File] {
        &self.0[index]
    }
}

/// When QEMU syncs a namespace's file. Its NVMe ignores the FUA bit.
pub(super) enum Syncing {
    /// The file has no name, and so ends with the run.
    Never,
    /// The image has been told to follow each write that must be durable with a flush.
    AtFlush,
    /// For any other guest, the only way to sync the writes that have the FUA bit.
    AtEveryWrite,
}

impl Syncing {
    pub(super) fn of(node: &Node, file: &File) -> Self {
        match (&node.os, &node.iso) {
            _ if file.metadata().is_ok_and(|file| file.nlink() == 0) => Self::Never,
            (Os::Bareib { .. }, None) => Self::AtFlush,
            _ => Self::AtEveryWrite,
        }
    }

    /// The options for `-blockdev`, and those for the namespace's `-device`. There is no format
    /// driver, so nothing that a guest writes is ever taken for an image's header.
    pub(super) fn options(self, file: &File) -> (String, &'static str) {
        let path = path_of(file);
        match self {
            Self::Never => {
                (format!("driver=file,filename={path},cache.no-flush=on"), "write-cache=on")
            }
            Self::AtFlush => (format!("driver=file,filename={path}"), "write-cache=on"),
            // `file` skips the sync of the first write after a flush: it asks whether anything has
            // changed before it has counted that write. The filter `blkreplay` syncs after `file`
            // has returned. Its price is that zeroing punches no hole.
            Self::AtEveryWrite => (
                format!("driver=blkreplay,image.driver=file,image.filename={path}"),
                "write-cache=off",
            ),
        }
    }
}

fn open_disk(path: &Path, is_read_only: bool) -> std::io::Result<File> {
    let in_use = || std::io::Error::other("another program is using it");
    let file = File::options().read(true).write(!is_read_only).open(path)?;
    // QEMU has locks of its own, but they lapse during a reboot, and its message has no file name.
    let lock = if is_read_only { file.try_lock_shared() } else { file.try_lock() };
    let has_other_qemu =
        || matches!(fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)), Ok(Some(_)));
    match lock {
        Err(TryLockError::WouldBlock) => Err(in_use()),
        _ if !is_read_only && has_other_qemu() => Err(in_use()),
        // Some file systems have no locks.
        _ => Ok(file),
    }
}

/// A sparse file without a name, which therefore cannot be left behind.
fn scratch(bytes: u64) -> Result<File> {
    let folder = std::env::temp_dir();
    let file = tempfile::tempfile_in(&folder).and_then(|file| file.set_len(bytes).map(|()| file));
    file.cannot(format_args!(
        "make a scratch disk of {bytes} bytes in {} (TMPDIR)",
        folder.display()
    ))
}
