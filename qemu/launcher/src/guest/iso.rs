//! A machine that boots as a real one does, and what its firmware prints meanwhile.

use std::fs::File;
use std::path::Path;

use super::machine::Machine;
use crate::error::{Cannot, Result};
use crate::host::process::path_of;
use crate::scenario::{Iso, Medium};

impl Machine {
    /// Boots from `iso`, under the firmware in the file `firmware` or else QEMU's own BIOS.
    pub(super) fn iso(&mut self, iso: &Iso, firmware: Option<&Path>) -> Result<()> {
        let file = File::open(&iso.path).cannot(format_args!("read {}", iso.path.display()))?;
        let source = format!("driver=file,node-name=iso,read-only=on,filename={}", path_of(&file));
        self.option("-blockdev", source);
        self.lend(file);
        let [controller, drive] = match iso.medium {
            Medium::Cd => ["ahci", "ide-cd"],
            Medium::Usb => ["qemu-xhci", "usb-storage"],
        };
        self.option("-device", format!("{controller},id=boot"));
        self.option("-device", format!("{drive},bus=boot.0,drive=iso,bootindex=0"));
        // Never the node's own disks. With nothing to boot, the BIOS resets, which ends QEMU.
        self.option("-boot", "strict=on,reboot-timeout=0");
        self.option("-device", "VGA");
        if let Some(firmware) = firmware {
            self.option("-bios", firmware);
        }
        Ok(())
    }
}

/// Takes a terminal's control sequences out of a stream. Firmware sends them with no line end, so
/// they would stand in front of the kernel's first line.
#[derive(Clone, Copy, Default)]
pub(super) enum EscapeFilter {
    #[default]
    InText,
    AfterEscape,
    InSequence,
}

impl EscapeFilter {
    /// Whether the stream's next byte is text.
    pub(super) fn passes(&mut self, byte: u8) -> bool {
        let is_text = matches!(self, Self::InText) && byte != 0x1b || byte == b'\n';
        *self = match (*self, byte) {
            (_, 0x1b) => Self::AfterEscape,
            (Self::AfterEscape, b'[') | (Self::InSequence, b' '..=b'?') => Self::InSequence,
            _ => Self::InText,
        };
        is_text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_passes() {
        let mut filter = EscapeFilter::default();
        let mut bytes = b"\x1bc\x1b[2J\x1b[=3h\x1b[01;01H[0.1] a\x1b[\nfatal: b".to_vec();
        bytes.retain(|byte| filter.passes(*byte));
        assert_eq!(bytes, b"[0.1] a\nfatal: b");
    }
}
