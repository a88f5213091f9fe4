//! The open files behind a node's drives, which outlast its boots.

use std::fs::{File, TryLockError};
use std::path::Path;

use rustix::process::{Flock, FlockType, fcntl_getlk};

use crate::error::{Cannot, Result};
use crate::scenario::{Drive, Namespace};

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
