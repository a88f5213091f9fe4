//! The keys with which a node boots from an ISO, through its firmware.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::disks::Drive;
use super::document::Parsed;
use super::exports;
use super::files;
use super::keys::Keys;
use super::node::Node;
use crate::host::is_same_file;
use crate::{iso9660, settings};

#[derive(Debug)]
pub(crate) struct Iso {
    pub(crate) path: PathBuf,
    pub(crate) medium: Medium,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Firmware {
    Bios,
    Uefi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Medium {
    Cd,
    Usb,
}

const FIRMWARES: [(&str, Firmware); 2] = [("bios", Firmware::Bios), ("uefi", Firmware::Uefi)];
const MEDIA: [(&str, Medium); 2] = [("cd", Medium::Cd), ("usb", Medium::Usb)];

/// What OVMF keeps for itself, or cuts off from the rest.
const UEFI_MIB: u32 = 128;

impl Firmware {
    pub(super) fn parse(keys: &Keys) -> Parsed<Self> {
        match &keys.firmware {
            None => Ok(Self::Bios),
            Some(field) if keys.iso.is_none() && keys.kernel.is_none() => {
                Err(field.mistake("`firmware` is for nodes with `iso` or `kernel`"))
            }
            Some(field) => field.choice(&FIRMWARES),
        }
    }

    /// What to add to a node's default memory.
    pub(super) fn memory_mib(self) -> u32 {
        if self == Self::Uefi { UEFI_MIB } else { 0 }
    }
}

impl Iso {
    pub(super) fn parse(keys: &Keys, folder: &Path) -> Parsed<Option<Self>> {
        let Keys { iso, medium, args, app, kernel, initrd, .. } = keys;
        let Some(iso) = iso else {
            let stray = medium.as_ref().map(|it| it.mistake("`medium` is for nodes with `iso`"));
            return stray.map_or(Ok(None), Err);
        };
        if let Some(field) = [args, app, kernel, initrd].into_iter().flatten().next() {
            return Err(field.mistake(format!(
                "`{}` cannot go with `iso`: the ISO holds what boots and its settings \
                 (bareib image --settings FILE)",
                field.key
            )));
        }
        Ok(Some(Self {
            medium: medium.as_ref().map_or(Ok(Medium::Cd), |it| it.choice(&MEDIA))?,
            path: files::existing(iso, folder)?,
        }))
    }

    /// The image's settings in it, from which its node's address and default memory follow.
    pub(super) fn settings(&self, drives: &[Drive]) -> Result<String, String> {
        let name = self.path.display();
        let text = File::open(&self.path).and_then(|mut file| iso9660::settings(&mut file));
        let text = text.map_err(|cause| format!("cannot read {name}: {cause}"))?;
        let text = String::from_utf8_lossy(&text).into_owned();
        // It may hold an application, so keys that the stock image lacks are no mistake.
        settings::common(&text).map_err(|cause| format!("in {name}: {cause}"))?;
        exports::check_unaided(&text, drives).map_err(|cause| format!("in {name}: {cause}"))?;
        Ok(text)
    }

    /// Fails if one of `nodes` could write to it, as a disk.
    pub(super) fn check_unwritten(&self, nodes: &[Node]) -> Result<(), String> {
        let drives = nodes.iter().flat_map(|node| &node.drives);
        let writable = drives.flat_map(|drive| &drive.namespaces).filter(|it| !it.is_read_only);
        let mut files = writable.filter_map(|namespace| namespace.file.as_ref());
        match files.any(|file| is_same_file(&self.path, &file.path)) {
            true => Err(format!("the ISO {} is also a writable disk", self.path.display())),
            false => Ok(()),
        }
    }
}

impl fmt::Display for Iso {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let medium = if self.medium == Medium::Cd { "a CD" } else { "a USB disk" };
        write!(f, "{} as {medium}", self.path.display())
    }
}

impl fmt::Display for Firmware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Bios { "BIOS" } else { "UEFI" })
    }
}
