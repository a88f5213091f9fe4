//! The QEMU command for one node.
//!
//! All that a run makes reaches QEMU as an inherited descriptor, so nothing can be left on disk.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::drives::{Media, Syncing};
use super::linux::{self, Duties};
use crate::error::{Cannot, Result};
use crate::host::linux::System;
use crate::host::process::{Process, memory_file, path_of};
use crate::passthrough::PciAddress;
use crate::scenario::{GuestFile, Linux, MAX_DRIVES, Node, Os};
use crate::text::shell_word;

/// How long QEMU waits for the card model, which a busy host may hold up. Its own default is 5 s.
const CARD_TIMEOUT_MILLIS: u32 = 60_000;

/// Fixed, so that steps can name the card by its PCI address whatever else the node has.
const CARD_SLOT: &str = "10.0";

/// In rising order, around the card, and above the devices that QEMU places by itself.
pub(super) const DRIVE_SLOTS: [u8; MAX_DRIVES] =
    [8, 9, 10, 11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 22, 23, 24];

/// Each slot from here on has eight shares.
const FIRST_SHARE_SLOT: usize = 25;

pub(super) struct Machine {
    command: Command,
    lent: Vec<OwnedFd>,
    /// The bus and the slot for the card.
    card_place: (&'static str, &'static str),
}

impl Machine {
    pub(super) fn new(command: Command, node: &Node) -> Self {
        let mut machine = Self { command, lent: Vec::new(), card_place: ("pcie.0", CARD_SLOT) };
        // The benchmark finds a guest's CPUs by their threads' names.
        machine.option("-name", format!("{},debug-threads=on", node.name));
        machine.option("-smp", node.cpus.to_string());
        memory_options(node).into_iter().for_each(|(name, value)| machine.option(name, value));
        if matches!(&node.os, Os::Linux(linux) if linux.has_iommu) {
            // It must precede the devices behind it. In caching mode the guest reports each mapping
            // that it makes, which QEMU passes on to the card. KVM's own I/O APIC cannot remap.
            machine.option("-device", "intel-iommu,intremap=on,caching-mode=on");
            machine.option("-machine", "kernel-irqchip=split");
        }
        machine.option("-device", "pvpanic-pci");
        machine.option("-action", "panic=exit-failure");
        if node.has_root_port {
            machine.option("-device", format!("pcie-root-port,id=root,chassis=1,addr={CARD_SLOT}"));
            machine.card_place = ("root", "0.0");
        }
        machine
    }

    pub(super) fn option(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.command.arg(name).arg(value);
    }

    /// Gives `option` a name for `file` that has no space or comma, which end a Multiboot module's.
    pub(super) fn file_option(&mut self, option: &str, file: File) {
        self.option(option, path_of(&file));
        self.lend(file);
    }

    /// Lets QEMU open `file` by its [`path_of`].
    pub(super) fn lend(&mut self, file: impl Into<OwnedFd>) {
        self.lent.push(file.into());
    }

    /// Holds the CPU before its first instruction, until a debugger lets it go.
    pub(super) fn start_paused(&mut self) {
        self.command.arg("-S");
    }

    /// Plugs in the card whose model listens on `socket`.
    pub(super) fn card(&mut self, socket: OwnedFd) {
        self.option("-device", card_device(&path_of(&socket), Some(self.card_place)));
        self.lent.push(socket);
    }

    /// Plugs in one of the host's cards. Its ROM is left out, or the firmware would try a network
    /// boot with it.
    pub(super) fn real_card(&mut self, address: PciAddress) {
        let folder = address.folder();
        let (bus, slot) = self.card_place;
        self.option(
            "-device",
            format!("vfio-pci,sysfsdev={folder},rombar=0,bus={bus},addr={slot}"),
        );
    }

    pub(super) fn drives(&mut self, node: &Node, media: &Media) -> Result<()> {
        for (index, (drive, slot)) in node.drives.iter().zip(DRIVE_SLOTS).enumerate() {
            let controller = format!("nvme,id=nvme{index},addr={slot:x}.0,serial=");
            self.option("-device", with_value(controller, drive.serial.as_ref()));
            let files = drive.namespaces.iter().zip(media.of_drive(index));
            for ((namespace, file), id) in files.zip(1..) {
                let file = file.try_clone().cannot("copy a descriptor")?;
                let (name, block_bytes) = (format!("nvme{index}n{id}"), namespace.block_bytes);
                let (storage, cache) = Syncing::of(node, &file).options(&file);
                let read_only = if namespace.is_read_only { "on" } else { "off" };
                let rules = format!("node-name={name},read-only={read_only},discard=unmap");
                self.option("-blockdev", format!("{storage},{rules}"));
                let place = format!("nvme-ns,bus=nvme{index},nsid={id},drive={name},shared=off");
                let blocks =
                    format!("logical_block_size={block_bytes},physical_block_size={block_bytes}");
                self.option("-device", format!("{place},{blocks},{cache}"));
                self.lend(file);
            }
        }
        Ok(())
    }

    /// Our end of the first serial port.
    pub(super) fn serial_port(&mut self) -> Result<UnixStream> {
        let stream = self.character_device("serial")?;
        self.option("-serial", "chardev:serial");
        Ok(stream)
    }

    /// Our end of QEMU's monitor.
    pub(super) fn monitor(&mut self) -> Result<UnixStream> {
        let stream = self.character_device("monitor")?;
        self.option("-qmp", "chardev:monitor");
        Ok(stream)
    }

    /// Our end of a virtio port. The machine must have been set up by [`Self::linux`].
    pub(super) fn virtio_port(&mut self, name: &str) -> Result<UnixStream> {
        let stream = self.character_device(name)?;
        self.option("-device", format!("virtserialport,chardev={name},name={name}"));
        Ok(stream)
    }

    fn character_device(&mut self, id: &str) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair().cannot("make a socket pair")?;
        self.option("-chardev", format!("socket,id={id},fd={}", theirs.as_raw_fd()));
        self.lent.push(theirs.into());
        Ok(ours)
    }

    pub(super) fn linux(
        &mut self,
        system: &System,
        node: &Node,
        linux: &Linux,
        duties: Duties,
    ) -> Result<()> {
        self.option("-kernel", &system.kernel);
        self.file_option("-initrd", memory_file(&linux::initramfs(system, node, linux, duties)?)?);
        self.option("-append", linux::command_line(linux));
        // Port 0 is for a console. There are also the log and the collected files.
        self.option("-device", format!("virtio-serial-pci,max_ports={}", duties.channels + 3));
        for (index, layer) in system.layers.iter().enumerate() {
            self.folder(&linux::layer_tag(index), layer, false, "");
        }
        if let Some(modules) = &linux.modules {
            self.folder(linux::MODULES_TAG, modules, false, "");
        }
        for (index, share) in linux.shares.iter().enumerate() {
            let (slot, function) = (FIRST_SHARE_SLOT + index / 8, index % 8);
            let place = format!(",multifunction=on,addr={slot:x}.{function}");
            self.folder(&linux::share_tag(index), &share.source, share.is_writable, &place);
        }
        Ok(())
    }

    /// Offers a folder of the host over 9p. `place` is added to the device's properties.
    fn folder(&mut self, tag: &str, path: &Path, is_writable: bool, place: &str) {
        let read_only = if is_writable { "off" } else { "on" };
        let rules = format!("security_model=none,readonly={read_only},multidevs=remap");
        self.option("-fsdev", with_value(format!("local,id={tag},{rules},path="), path.as_ref()));
        self.option("-device", format!("virtio-9p-pci,fsdev={tag},mount_tag={tag}{place}"));
    }

    pub(super) fn firmware_files(&mut self, files: &[GuestFile]) {
        for file in files {
            let mut option = with_value("name=opt/bareib/", file.target.as_ref());
            option.push(",file=");
            self.option("-fw_cfg", with_value(option, file.source.as_os_str()));
        }
    }

    /// Starts QEMU, and gives what it prints itself to read from.
    pub(super) fn start(mut self) -> Result<(Process, std::io::PipeReader)> {
        let (reader, writer) = std::io::pipe().cannot("make a pipe")?;
        // In a group of its own QEMU misses the terminal's Ctrl-C, and the launcher stops it in order.
        self.command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(writer);
        Ok((Process::spawn(self.command, self.lent)?, reader))
    }
}

fn memory_options(node: &Node) -> Vec<(&'static str, String)> {
    let mib = node.memory_mib;
    let mut options = vec![("-m", format!("{mib}M"))];
    if node.card.is_some() {
        // The card model maps the guest's memory.
        options.push(("-object", format!("memory-backend-memfd,id=ram,size={mib}M,share=on")));
        options.push(("-machine", "memory-backend=ram".into()));
    }
    options
}

/// `place` is a bus and a slot.
fn card_device(socket: &str, place: Option<(&str, &str)>) -> String {
    let mut device = serde_json::json!({
        "driver": "vfio-user-pci",
        "socket": { "type": "unix", "path": socket },
        "x-msg-timeout": CARD_TIMEOUT_MILLIS,
    });
    if let Some((bus, slot)) = place {
        (device["bus"], device["addr"]) = (bus.into(), slot.into());
    }
    device.to_string()
}

/// What a user adds to a QEMU command in a shell, to give it the card of an external node.
pub(crate) fn external_arguments(node: &Node, socket: &str) -> String {
    let options = memory_options(node).into_iter().chain([("-device", card_device(socket, None))]);
    let options = options.map(|(name, value)| format!("{name} {}", shell_word(&value)));
    options.collect::<Vec<_>>().join(" ")
}

/// Appends a value to a QEMU option list, in which a comma is written twice.
fn with_value(list: impl Into<OsString>, value: &OsStr) -> OsString {
    let mut bytes = list.into().into_vec();
    for &byte in value.as_bytes() {
        bytes.extend(std::iter::repeat_n(byte, if byte == b',' { 2 } else { 1 }));
    }
    OsString::from_vec(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_add_an_option() {
        assert_eq!(with_value("path=", "/a,readonly=off".as_ref()), "path=/a,,readonly=off");
    }
}
