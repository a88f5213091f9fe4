//! The two dwords of configuration space that are a window into the firmware's address space.
//!
//! No driver should touch them, which a strict card checks. A hypervisor does read them, as it
//! copies the whole space: in one access, or through VFIO in many, upwards and to the end.

use std::ops::Range;

use crate::config::CONFIG_BYTES;
use crate::violation::{Checked, require};

const GATEWAY: Range<u64> = 0x58..0x60;
/// No CPU makes a wider access.
const DWORD_BYTES: u64 = 4;

#[derive(Default)]
pub(crate) struct Gateway {
    /// Where the last access ended, if it read configuration space.
    read_up_to: Option<u64>,
    /// Whether a run of reads has crossed the gateway, and has yet to reach the end.
    is_crossed: bool,
}

impl Gateway {
    pub(crate) fn read(&mut self, offset: u64, bytes: u64) -> Checked {
        let (previous, end) = (self.read_up_to, offset.saturating_add(bytes));
        let outcome = if previous.is_some_and(|it| it <= offset) { Ok(()) } else { self.end_run() };
        self.read_up_to = Some(end);
        if touches(offset, bytes) && bytes <= DWORD_BYTES {
            require!(
                previous == Some(offset),
                ConfigGateway,
                "configuration offset {offset:#x} was read"
            );
            self.is_crossed = true;
        }
        self.is_crossed &= end < CONFIG_BYTES;
        outcome
    }

    pub(crate) fn write(&mut self, offset: u64, bytes: u64) -> Checked {
        self.end_run()?;
        require!(
            !touches(offset, bytes),
            ConfigGateway,
            "configuration offset {offset:#x} was written"
        );
        Ok(())
    }

    /// For every access that is not the next read of a run.
    #[inline]
    pub(crate) fn end_run(&mut self) -> Checked {
        require!(
            !std::mem::take(self).is_crossed,
            ConfigGateway,
            "configuration offset {:#x} was read, and not for a copy of the whole space",
            GATEWAY.start
        );
        Ok(())
    }
}

fn touches(offset: u64, bytes: u64) -> bool {
    offset < GATEWAY.end && offset.saturating_add(bytes) > GATEWAY.start
}
