//! QEMU's GDB stub, on a socket that only this user can reach.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;

use super::machine::Machine;
use crate::error::{Cannot, Result};
use crate::host::process::{memory_file, unnamed_listener};
use crate::image::Image;

/// A node's debug port, which outlasts its reboots.
pub(crate) struct Debugger {
    listener: UnixListener,
    address: OwnedFd,
    symbols: Option<File>,
    /// Only the first boot waits, because a later one would stop the run without a word.
    has_booted: bool,
}

impl Debugger {
    pub(crate) fn new(image: Option<Image>) -> Result<Self> {
        let (listener, address) = unnamed_listener().cannot("make a socket for the debugger")?;
        let symbols = image.map(|image| memory_file(image.with_symbols())).transpose()?;
        Ok(Self { listener, address, symbols, has_booted: false })
    }

    /// The shell command that attaches, for as long as this process lives.
    pub(crate) fn command(&self) -> String {
        let path = |fd| format!("/proc/{}/fd/{fd}", std::process::id());
        let symbols = self.symbols.as_ref().map(|file| path(file.as_raw_fd()) + " ");
        let socket = path(self.address.as_raw_fd());
        format!("gdb {}-ex 'target remote {socket}'", symbols.unwrap_or_default())
    }

    pub(super) fn connect_to(&mut self, machine: &mut Machine) -> Result<()> {
        let listener = self.listener.try_clone().cannot("copy a descriptor")?;
        let fd = listener.as_raw_fd();
        machine.option("-chardev", format!("socket,id=gdb,fd={fd},server=on,wait=off"));
        machine.option("-gdb", "chardev:gdb");
        machine.lend(listener);
        if !std::mem::replace(&mut self.has_booted, true) {
            machine.start_paused();
        }
        Ok(())
    }
}
