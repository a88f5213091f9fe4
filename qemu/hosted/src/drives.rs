//! A machine's modelled drives, which outlive its reboots and power cuts.

use std::cell::RefMut;

use bareib_drive::Drive;
use bareib_platform::{Instant, earliest};

use crate::Machine;
use crate::function::{COMMAND, FIRST_BAR, HIGH_WINDOW, MEMORY_ENABLE};

/// Above the card's BARs.
const WINDOW: u64 = HIGH_WINDOW + (1 << 30);

impl Machine {
    /// One of its drives, for faults, counters and contents.
    ///
    /// # Panics
    ///
    /// Any use of the machine's drives panics while the result is held.
    pub fn drive(&self, index: usize) -> RefMut<'_, Drive> {
        RefMut::map(self.drives(), |drives| &mut drives[index])
    }

    /// Lets the drives do what is due. They reach memory only here.
    pub fn poll_drives(&self) {
        for drive in self.drives().iter_mut() {
            drive.poll(self.subnet().now(), self.card().bus_mut());
        }
    }

    /// When [`poll_drives`](Self::poll_drives) next has something to do, which may be in the past.
    pub fn drives_poll_at(&self) -> Option<Instant> {
        earliest(self.drives().iter().map(Drive::poll_at))
    }

    /// Takes the power from the cards and the drives, and gives it back. A reboot must follow.
    pub fn cut_power(&self) {
        self.cards().for_each(|it| it.card().reset());
        self.drives().iter_mut().for_each(Drive::cut_power);
    }

    /// Does what a BIOS does before any driver runs.
    pub(crate) fn assign_drive_bars(&self) {
        let now = self.subnet().now();
        for (index, drive) in (0..).zip(self.drives().iter_mut()) {
            for bar in (0..6).filter(|&bar| drive.bar_bytes(bar).is_some()).collect::<Vec<_>>() {
                let address = WINDOW + (index << 20) + (u64::from(bar) << 16);
                let offset = FIRST_BAR + 4 * u16::from(bar);
                drive.write_config(now, offset, address as u32);
                drive.write_config(now, offset + 4, (address >> 32) as u32);
            }
            let command = drive.read_config(now, COMMAND) & 0xffff;
            drive.write_config(now, COMMAND, command | MEMORY_ENABLE);
        }
    }
}
