//! Keeping an initiator from before a restart from taking the disk for the one that it knew.
//!
//! A RAM disk has lost all its data, and a write-back export may have lost unflushed writes.

use bareib_platform::{Extent, Instant, Lba};
use bareib_storage::{Export, Operation};

use super::{Engine, export_of};
use crate::commands::Plan;
use crate::commands::reports::Report;
use crate::commands::work::Work;

impl Engine<'_> {
    /// For a new session. An initiator that has reconnected keeps what it knew.
    pub(crate) fn inherit_knowledge(&mut self) {
        let (port, export) = (&self.session.port, self.session.client.export());
        let mut others = self.others.iter().flat_map(|it| it.iter()).flatten();
        self.session.knows_capacity = self.unit.lost.knows_capacity(port)
            || others.any(|it| {
                it.client.export() == export
                    && it.knows_capacity
                    && it.port.initiator() == port.initiator()
            });
    }

    /// For a new session whose login has shown that it goes on from an earlier one.
    pub(crate) fn resume(&mut self, now: Instant) {
        if !self.unit.lost.contains(&self.session.port) {
            self.outlive_restart(now);
        }
    }

    /// Some initiators reconnect with a login that looks new, but then skip READ CAPACITY. One that
    /// has not sent that in this boot, and asks for what only an earlier boot had, is from then.
    #[cold]
    pub(super) fn judge_uninformed(&mut self, now: Instant, plan: Plan) {
        let (export, disk) = export_of(self.storage, self.session);
        let wants_lost_data = match plan.work {
            Work::Report(Report::Capacity10 | Report::Capacity16) => {
                self.session.knows_capacity = true;
                return;
            }
            Work::Read(start) => {
                let blocks = u64::from(plan.data.in_bytes()) / disk.block_bytes as u64;
                has_hole(export, Extent { start, blocks })
            }
            Work::Nothing => plan.prelude == Some(Operation::Flush) && !export.is_volatile(),
            _ => false,
        };
        if wants_lost_data {
            self.outlive_restart(now);
        }
    }

    fn outlive_restart(&mut self, now: Instant) {
        let (export, _) = export_of(self.storage, self.session);
        let (id, session) = (export.id(), &mut *self.session);
        session.is_stale = export.is_volatile();
        session.knows_capacity = !session.is_stale;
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

fn has_hole(export: &Export, Extent { start, blocks }: Extent) -> bool {
    let mut at = start.0;
    while let Some(run) = export.allocation(Lba(at)).filter(|_| at < start.0 + blocks) {
        if run.is_hole {
            return true;
        }
        at += run.blocks;
    }
    false
}
