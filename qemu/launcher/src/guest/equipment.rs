//! Puts a node's machine together: its card, its drives and what it boots.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use bareib_node::Settings;

use super::machine::Machine;
use super::{Debugger, Duties, Media};
use crate::error::{Cannot, Result};
use crate::host::linux::System;
use crate::host::process::memory_file;
use crate::image::Image;
use crate::scenario::{Node, Os};

/// What a node needs from outside its table in order to boot.
pub(crate) struct Equipment<'a> {
    pub(crate) qemu: Command,
    /// Where its card's model listens.
    pub(crate) card: Option<OwnedFd>,
    pub(crate) media: &'a Media,
    /// Each is a `key=value` for a bareib node, unless its `args` have that key or it boots an ISO.
    pub(crate) default_settings: Vec<String>,
    /// What a bareib node boots, unless it has an ISO.
    pub(crate) image: Option<Image>,
    pub(crate) debugger: Option<&'a mut Debugger>,
    /// What a linux node boots.
    pub(crate) system: Option<&'a System>,
    /// The firmware, unless it is QEMU's own.
    pub(crate) firmware: Option<&'a Path>,
    pub(crate) duties: Duties<'a>,
    /// Where its console is kept.
    pub(crate) log: Option<File>,
}

impl Equipment<'_> {
    /// The machine of `node`, but for the ports through which the launcher talks to it.
    pub(super) fn assemble(self, node: &Node) -> Result<Machine> {
        let mut machine = Machine::new(self.qemu, node);
        if let Some(socket) = self.card {
            machine.card(socket);
        }
        if let Some(address) = node.passthrough {
            machine.real_card(address);
        }
        if let Some(debugger) = self.debugger {
            debugger.connect_to(&mut machine)?;
        }
        machine.drives(node, self.media)?;
        if let Some(firmware) = self.firmware {
            machine.option("-bios", firmware);
        }
        if matches!(node.os, Os::Custom { .. }) {
            // The BIOS then copies its screen to the serial port, as UEFI does by itself.
            machine.option("-machine", "graphics=off");
        }
        match (&node.iso, &node.os) {
            (Some(iso), _) => machine.iso(iso)?,
            (None, Os::External { .. }) => unreachable!("its QEMU is the user's"),
            (None, Os::Bareib { settings, overrides }) => {
                let settings = self.default_settings.iter().fold(settings.clone(), with_default);
                let image = self.image.expect("a bareib node is given an image");
                machine.file_option("-kernel", memory_file(&image.stripped())?);
                machine.file_option("-initrd", memory_file(settings.as_bytes())?);
                machine.option("-append", overrides);
            }
            (None, Os::Linux(linux)) => {
                let system = self.system.expect("a linux node is given a system");
                machine.linux(system, node, linux, self.duties)?;
            }
            (None, Os::Custom { kernel, initrd, command_line }) => {
                for (option, path) in [("-kernel", kernel), ("-initrd", initrd)] {
                    let Some(path) = path else { continue };
                    let file = File::open(path).cannot(format_args!("read {}", path.display()))?;
                    machine.file_option(option, file);
                }
                machine.option("-append", command_line);
            }
        }
        // A linux node has its files in its initramfs.
        if !node.is_linux() {
            machine.firmware_files(&node.files);
        }
        Ok(machine)
    }
}

/// Adds `word` unless the image would refuse it, as it does a key that is given twice.
fn with_default(settings: String, word: &String) -> String {
    let longer = format!("{settings}\n{word}\n");
    if Settings::default().apply(longer.as_bytes()).is_ok() { longer } else { settings }
}
