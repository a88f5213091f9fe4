//! Keeping an initiator from before a restart from taking the disk for the one that it knew.
//!
//! A RAM disk has lost all its data, and a write-back export may have lost unflushed writes.

use bareib_platform::Instant;

use super::{Engine, export_of};
use crate::TaskId;
use crate::commands::table::Entry;
use crate::lost_sessions::Initiator;
use crate::reservations::Access;

impl Engine<'_> {
    /// For a new session. An initiator that has reconnected need not probe the disk again.
    pub(crate) fn inherit_probe(&mut self) {
        let (own, export) =
            (Initiator::of(self.storage, self.session), self.session.client.export());
        let mut others = self.others.iter().flat_map(|it| it.iter()).flatten();
        self.session.has_probed = self.unit.lost.has_probed(own)
            || others.any(|it| {
                it.client.export() == export
                    && it.has_probed
                    && Initiator::of(self.storage, it) == own
            });
    }

    /// For a new session whose login has shown that it goes on from an earlier one.
    pub(crate) fn resume(&mut self, now: Instant) {
        if !self.unit.lost.contains(&self.session.port) {
            self.outlive_restart(now);
        }
    }

    /// Some initiators reconnect with a login that looks new, but then go straight on with their
    /// I/O. A new one first asks whether the disk is ready, or how large it is.
    #[cold]
    pub(super) fn judge_unprobed(&mut self, now: Instant, id: TaskId) {
        const TEST_UNIT_READY: u8 = 0x00;
        let cdb = self.state(id).command.cdb;
        let (_, disk) = export_of(self.storage, self.session);
        match Entry::find(&cdb, disk).map(|entry| entry.access(&cdb)) {
            Ok(Access::Read | Access::Write) if uses_medium(cdb[0]) => self.outlive_restart(now),
            _ if cdb[0] == TEST_UNIT_READY || is_read_capacity(&cdb) => {
                self.session.has_probed = true
            }
            _ => {}
        }
    }

    fn outlive_restart(&mut self, now: Instant) {
        let (export, _) = export_of(self.storage, self.session);
        let (id, session) = (export.id(), &mut *self.session);
        session.is_stale = export.is_volatile();
        session.has_probed = !session.is_stale;
        let effect = match session.is_stale {
            true => "its data is gone, so it gets errors",
            false if self.storage.doubt_earlier_writes(&session.client) => {
                "unflushed writes may be lost, so its flushes fail"
            }
            false => return,
        };
        self.counters.scsi_stale_sessions += 1;
        let cause = "a session is from before the restart";
        let name = session.port.initiator().escape_default();
        self.storage.log(now, id, format_args!("{cause}: {effect} until it logs out ({name})"));
    }
}

/// Of the commands that a reservation can forbid: all but those for mode pages, lists of what is
/// supported, and starting or locking the unit.
fn uses_medium(opcode: u8) -> bool {
    !matches!(opcode, 0x15 | 0x1a | 0x1b | 0x1e | 0x55 | 0x5a | 0xa3)
}

fn is_read_capacity(cdb: &[u8; 16]) -> bool {
    matches!(cdb, [0x25, ..] | [0x9e, 0x10, ..])
}
