//! The keys with which a node boots from an ISO, through its firmware.

use std::fs::File;
use std::path::{Path, PathBuf};

use bareib_node::Settings;

use super::document::{Field, Parsed};
use super::files;
use crate::iso9660;

#[derive(Debug)]
pub(crate) struct Iso {
    pub(crate) path: PathBuf,
    pub(crate) firmware: Firmware,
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

impl Iso {
    /// Reads a node's keys. `rivals` are those that only a direct boot can honour.
    pub(super) fn parse(
        [iso, firmware, medium]: [&Option<Field>; 3],
        rivals: [&Option<Field>; 3],
        folder: &Path,
    ) -> Parsed<Option<Self>> {
        let Some(iso) = iso else {
            let stray = firmware.as_ref().or(medium.as_ref());
            return stray.map_or(Ok(None), |field| {
                Err(field.mistake(format!("`{}` is for nodes with `iso`", field.key)))
            });
        };
        if let Some(field) = rivals.into_iter().flatten().next() {
            return Err(field.mistake(format!(
                "`{}` cannot go with `iso`: the ISO holds what boots and its settings \
                 (bareib image --settings FILE)",
                field.key
            )));
        }
        Ok(Some(Self {
            firmware: firmware.as_ref().map_or(Ok(Firmware::Bios), |it| it.choice(&FIRMWARES))?,
            medium: medium.as_ref().map_or(Ok(Medium::Cd), |it| it.choice(&MEDIA))?,
            path: files::existing(iso, folder)?,
        }))
    }

    /// The image's settings in it, from which its node's address and default memory follow.
    pub(super) fn settings(&self) -> Result<String, String> {
        let name = self.path.display();
        let text = File::open(&self.path).and_then(|mut file| iso9660::settings(&mut file));
        let text = text.map_err(|cause| format!("cannot read {name}: {cause}"))?;
        Settings::default().apply(&text).map_err(|cause| format!("in {name}: {cause}"))?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// What to add to a node's default memory.
    pub(super) fn firmware_mib(&self) -> u32 {
        if self.firmware == Firmware::Uefi { UEFI_MIB } else { 0 }
    }
}

impl std::fmt::Display for Iso {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let medium = if self.medium == Medium::Cd { "a CD" } else { "a USB disk" };
        let firmware = if self.firmware == Firmware::Bios { "BIOS" } else { "UEFI" };
        write!(f, "{} as {medium}, under {firmware}", self.path.display())
    }
}

#[cfg(test)]
mod tests {
    use crate::iso9660::tests::disc;

    fn list(text: &str) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in [
            ("a.iso", disc("SETTINGS.TXT;1", "ip=10.0.0.1/8 allow=10.0.0.0/8 export.a=ram:64M")),
            ("bad.iso", disc("SETTINGS.TXT;1", "colour=red")),
            ("text", b"hello".into()),
        ] {
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        crate::list_scenario(text.as_bytes(), folder.path())
    }

    #[test]
    fn memory_and_forwards_follow_from_the_settings_inside() {
        let listing = list(
            "node.a = { os = 'bareib', iso = 'a.iso' }
             node.b = { os = 'custom', ISO = 'a.iso', firmware = ' UEFI', medium = 'usb' }
             host = { ip = '10.0.0.9/8', forward = '0=a:80' }",
        );
        let listing = listing.unwrap();
        for part in [
            "node a: bareib, 320 MiB",
            "a.iso as a CD, under BIOS",
            "node b: custom, 640 MiB",
            "a.iso as a USB disk, under UEFI",
            "to a:80",
        ] {
            assert!(listing.contains(part), "{part} is not in {listing}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (keys, cause) in [
            ("os = 'bareib', firmware = 'uefi'", "`firmware` is for nodes with `iso`"),
            ("os = 'bareib', medium = 'usb'", "`medium` is for nodes with `iso`"),
            ("os = 'bareib', iso = 'a.iso', args = 'port=2'", "`args` cannot go with `iso`"),
            ("os = 'custom', iso = 'a.iso', kernel = 'text'", "`kernel` cannot go with `iso`"),
            ("os = 'linux', iso = 'a.iso'", "`iso` is for nodes with os = \"bareib\" or"),
            ("os = 'bareib', iso = 'a.iso', firmware = 'efi'", "did you mean `uefi`?"),
            ("os = 'bareib', iso = 'absent.iso'", "absent.iso: No such file"),
            ("os = 'bareib', iso = 'text'", "it is not an ISO 9660 image"),
            ("os = 'bareib', iso = 'bad.iso'", "bad.iso: unknown"),
            ("os = 'bareib', card = 'none', root-port = true", "`root-port` needs a card"),
        ] {
            let message = list(&format!("node.a = {{ {keys} }}")).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
