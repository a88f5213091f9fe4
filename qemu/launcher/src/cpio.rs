//! Writes the "newc" cpio archives that Linux unpacks as its initramfs.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::error::{Cannot, Result};

const FOLDER: u32 = 0o040_000;
const FILE: u32 = 0o100_000;
const SYMLINK: u32 = 0o120_000;

/// An archive. Names have no leading slash, and the folders above them are added as needed.
#[derive(Default)]
pub(crate) struct Archive {
    bytes: Vec<u8>,
    folders: HashSet<String>,
}

impl Archive {
    pub(crate) fn file(&mut self, name: &str, permissions: u32, content: &[u8]) {
        self.entry(name, FILE | permissions, content);
    }

    pub(crate) fn symlink(&mut self, name: &str, target: &str) {
        self.entry(name, SYMLINK | 0o777, target.as_bytes());
    }

    /// Adds a file of the host, with its permissions.
    pub(crate) fn copy(&mut self, name: &str, source: &Path) -> Result<()> {
        let read = || Ok::<_, std::io::Error>((fs::metadata(source)?, fs::read(source)?));
        let (metadata, content) = read().cannot(format_args!("read {}", source.display()))?;
        self.file(name, metadata.permissions().mode() & 0o777, &content);
        Ok(())
    }

    /// Ends the archive. Linux unpacks archives that follow one another in turn.
    pub(crate) fn finish(mut self) -> Vec<u8> {
        self.entry("TRAILER!!!", 0, &[]);
        self.bytes
    }

    fn entry(&mut self, name: &str, mode: u32, content: &[u8]) {
        if let Some((parent, _)) = name.rsplit_once('/')
            && self.folders.insert(parent.to_owned())
        {
            self.entry(parent, FOLDER | 0o755, &[]);
        }
        // Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
        let fields = [0, mode as usize, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len() + 1, 0];
        let fields = fields.map(|field| format!("{field:08x}")).concat();
        for part in [format!("070701{fields}{name}\0").as_bytes(), content] {
            self.bytes.extend_from_slice(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_aligned_and_follow_their_folders() {
        let mut archive = Archive::default();
        archive.file("a/b", 0o644, b"hello");
        archive.file("a/c", 0o644, b"");
        let text = String::from_utf8(archive.finish()).unwrap();
        let starts: Vec<_> = text.match_indices("070701").map(|(at, _)| at).collect();
        assert_eq!(starts, [0, 112, 236, 352]);
        assert_eq!(&text[14..22], "000041ed");
        assert_eq!(&text[222..236], "a/b\0\0\0hello\0\0\0");
    }
}
