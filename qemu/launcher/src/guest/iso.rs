//! A machine that boots as a real one does.

use std::fs::File;

use super::machine::Machine;
use crate::error::{Cannot, Result};
use crate::host::process::path_of;
use crate::scenario::{Iso, Medium};

impl Machine {
    pub(super) fn iso(&mut self, iso: &Iso) -> Result<()> {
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
        Ok(())
    }
}
