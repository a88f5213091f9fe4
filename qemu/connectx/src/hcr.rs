//! The host command register.

use std::time::Duration;

use bareib_infiniband::wire_struct;
use bareib_platform::Instant;

use crate::command::Opcode;
use crate::violation::{Checked, require};

pub(crate) const HCR: u64 = 0x8_0680;
pub(crate) const HCR_END: u64 = HCR + Command::BYTES as u64;
const CONTROL_DWORD: usize = 6;

wire_struct! {
    /// The register's contents.
    pub(crate) struct Command[28] {
        input: u64 = (0x00, 0, 64),
        modifier: u32 = (0x08, 0, 32),
        output: u64 = (0x0c, 0, 64),
        token: u16 = (0x14, 0, 16),
        status: u8 = (0x18, 0, 8),
        go: bool = (0x19, 0, 1),
        ends_in_event: bool = (0x19, 1, 1),
        toggle: bool = (0x19, 2, 1),
        variant: u8 = (0x1a, 0, 4),
        opcode: Opcode = (0x1a, 4, 12),
    }
}

#[derive(Default)]
pub(crate) struct Hcr {
    dwords: [[u8; 4]; 7],
    /// When the running command ends, if it ever does.
    pub(crate) due: Option<Instant>,
}

impl Hcr {
    fn command(&self) -> Command {
        Command::parse(self.dwords.as_flattened()).unwrap_or_default()
    }

    pub(crate) fn is_hung(&self) -> bool {
        self.command().go && self.due.is_none()
    }

    pub(crate) fn read(&self, offset: u64) -> [u8; 4] {
        self.dwords[(offset - HCR) as usize / 4]
    }

    /// Returns the opcode of the command that the write starts, if it starts one.
    pub(crate) fn write(&mut self, offset: u64, dword: [u8; 4]) -> Checked<Option<Opcode>> {
        let (before, index) = (self.command(), (offset - HCR) as usize / 4);
        require!(
            !before.go,
            CommandBusy,
            "the command register was written during {}",
            before.opcode
        );
        let old_dword = std::mem::replace(&mut self.dwords[index], dword);
        if index != CONTROL_DWORD {
            return Ok(None);
        }
        let Command { go, toggle, opcode, .. } = self.command();
        if !go || toggle == before.toggle {
            self.dwords[index] = old_dword;
        }
        require!(go, RegisterAccess, "{opcode} was posted without the go bit");
        require!(
            toggle != before.toggle,
            CommandToggle,
            "{opcode} was posted with toggle {}",
            u8::from(toggle)
        );
        Ok(Some(opcode))
    }

    pub(crate) fn run_for(&mut self, now: Instant, duration: Duration) {
        self.due = Some(now + duration.max(Duration::from_nanos(1)));
    }

    /// The running command, once its time is up.
    #[inline]
    pub(crate) fn take_due(&mut self, now: Instant) -> Option<Command> {
        self.due.take_if(|due| *due <= now).map(|_| self.command())
    }

    pub(crate) fn finish(&mut self, status: u8, output: u64) {
        let bytes = Command { go: false, status, output, ..self.command() }.to_bytes();
        self.dwords.as_flattened_mut().copy_from_slice(&bytes);
    }
}
