//! Runs the tasks of one nexus: their order, their buffers, and their operations.

mod buffers;
mod events;
mod management;
mod pieces;
mod restarts;
mod session;
mod task;

use bareib_platform::{Arena, DiskInfo, Instant, OutOfMemory};
use bareib_storage::{Export, Storage};

pub(crate) use self::management::pass_on_notice;
pub(crate) use self::session::Session;
use self::session::ids;
pub(crate) use self::task::Task;
use self::task::{Epoch, Phase, State};
use crate::commands::Request;
use crate::commands::mode::Modes;
use crate::commands::table::Entry;
use crate::commands::work::Work;
use crate::lost_sessions::LostSessions;
use crate::reservations::{self, Access};
use crate::{Attribute, Command, Counters, Lun, Sense, Status, TaskId, Transfer};

/// What the initiators of one export share.
pub(crate) struct Unit {
    /// The NAA of the disk that the rest is about. A new volume may get a deleted one's unit.
    disk: Option<u64>,
    modes: Modes,
    lost: &'static mut LostSessions,
    /// That of the latest abort.
    pub(crate) epoch: Epoch,
}

impl Unit {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let (disk, modes, epoch) = Default::default();
        Ok(Self { disk, modes, lost: LostSessions::new(arena)?, epoch })
    }

    /// Forgets all that it knows, unless that is about the disk of `export`.
    pub(crate) fn follow(&mut self, export: &Export) {
        let disk = export.identity().map(|it| it.naa());
        if core::mem::replace(&mut self.disk, disk) != disk {
            (self.modes, *self.lost) = Default::default();
        }
    }

    pub(crate) fn next_epoch(&mut self) -> Epoch {
        self.epoch.0 += 1;
        self.epoch
    }
}

/// A session, with all that it can reach.
pub(crate) struct Engine<'a> {
    pub(crate) storage: &'a mut Storage,
    pub(crate) counters: &'a mut Counters,
    pub(crate) unit: &'a mut Unit,
    pub(crate) session: &'a mut Session,
    /// Every other session, of any export.
    pub(crate) others: [&'a mut [Option<Session>]; 2],
}

#[inline]
fn export_of<'a>(storage: &'a Storage, session: &Session) -> (&'a Export, &'a DiskInfo) {
    let export = storage.export(session.client.export());
    (export, export.disk().expect("an export with a client has a disk"))
}

impl Engine<'_> {
    #[inline]
    fn state(&mut self, id: TaskId) -> &mut State {
        &mut self.session.tasks[id.index()].state
    }

    fn modes(&self) -> Modes {
        self.unit.modes.with_cache(self.storage.cache_of(&self.session.client))
    }

    pub(crate) fn start(&mut self, now: Instant, command: &Command) -> Option<TaskId> {
        let session = &mut *self.session;
        let has_elders = !session.free.is_full();
        let id = session.free.pop()?;
        self.counters.scsi_commands += 1;
        let must_wait = session.fence.is_some()
            || match command.attribute {
                Attribute::Simple => session.barriers > 0,
                Attribute::Ordered => has_elders,
                _ => false,
            };
        let state = &mut session.tasks[id.index()].state;
        *state = State {
            phase: Phase::Dormant,
            command: *command,
            serial: session.next_serial,
            expects_unsolicited: command.unsolicited_bytes > 0,
            ..State::default()
        };
        session.next_serial += 1;
        session.barriers += usize::from(state.is_barrier());
        session.dormant += 1;
        if !must_wait {
            self.enable(now, id);
        }
        Some(id)
    }

    pub(crate) fn poll(&mut self, now: Instant) {
        while let Some(completion) = self.storage.next_completion(&self.session.client) {
            self.complete(now, completion);
        }
        while self.storage.room(&self.session.client) > 0
            && let Some(id) = self.session.wants_room.pop()
        {
            self.advance(now, id);
        }
        if self.session.fence.is_some() || self.session.awaiting > 0 {
            self.end_waits(now);
        }
        self.hand_out_buffers(now);
    }

    fn enable(&mut self, now: Instant, id: TaskId) {
        self.session.dormant -= 1;
        self.state(id).phase = Phase::Enabled;
        if let Err(status) = self.make_plan(now, id) {
            self.fail(id, status);
        }
        self.advance(now, id);
    }

    /// Enables the dormant tasks whose turn has come (SAM-5, 8.6).
    fn enable_next(&mut self, now: Instant) {
        if self.session.dormant == 0 || self.session.fence.is_some() {
            return;
        }
        let live = || self.session.tasks.iter().map(|task| &task.state).filter(|it| it.is_live());
        let oldest = live().map(|it| it.serial).min();
        let first_barrier = live().filter(|it| it.is_barrier()).map(|it| it.serial).min();
        for id in ids() {
            let state = self.state(id);
            let is_due = match state.command.attribute {
                Attribute::Simple => first_barrier.is_none_or(|barrier| state.serial < barrier),
                Attribute::Ordered => oldest == Some(state.serial),
                _ => true,
            };
            if state.phase == Phase::Dormant && is_due {
                self.enable(now, id);
            }
        }
    }

    /// Judges a command, and decides what it needs.
    #[inline]
    fn make_plan(&mut self, now: Instant, id: TaskId) -> Result<(), Status> {
        if !self.session.has_probed && !self.session.is_stale {
            self.judge_unprobed(now, id);
        }
        let (export, disk) = export_of(self.storage, self.session);
        let session = &mut *self.session;
        let state = &mut session.tasks[id.index()].state;
        let Command { lun, ref cdb, transfer, attribute, .. } = state.command;
        if attribute == Attribute::Unsupported {
            return Err(Sense::INVALID_MESSAGE.into());
        }
        let entry = Entry::find(cdb, disk);
        let access = entry.map_or(Access::Free, |entry| entry.access(cdb));
        if access != Access::Always {
            if lun != Lun(0) {
                return Err(Sense::NO_SUCH_UNIT.into());
            }
            if let Some(attention) = session.attentions.take() {
                return Err(attention.into());
            }
            // Through a twin every initiator is a stranger, which the export sees to.
            if export.twin_of().is_none() {
                reservations::check(self.storage.reservations(export.id()), &session.port, access)?;
            }
        }
        let (is_read_only, is_ready) = (export.is_read_only(), export.obstacle().is_none());
        let modes = self.unit.modes;
        let saves_reservations = export.volume().is_some();
        state.plan = entry?.decode(&Request {
            cdb,
            transfer,
            disk,
            is_read_only,
            is_ready,
            saves_reservations,
            modes,
        })?;
        let (plan, block_bytes) = (state.plan, disk.block_bytes as u32);
        if self.session.is_stale && matches!(access, Access::Read | Access::Write) {
            return Err(Sense::UNIT_FAILURE.into());
        }
        let total = match (plan.work, plan.data) {
            // Whoever may only read must not be able to shut the writers out.
            (Work::Reserve | Work::ChangeReservations { .. }, _) if export.twin_of().is_some() => {
                return Err(Sense::WRITE_PROTECTED.into());
            }
            (Work::Reserve, _) => return self.change_reserve(|it| it.reserve_unit()),
            (Work::Release, _) => return self.change_reserve(|it| it.release_unit()),
            (Work::Scan(extent), _) => extent.blocks as u32 * block_bytes,
            (_, Transfer::None) => 0,
            (_, Transfer::In(wanted)) => wanted.min(transfer.in_bytes()),
            (_, Transfer::Out(wanted)) if wanted <= transfer.out_bytes() => wanted,
            // The residual tells of the blocks that did not come (RFC 7143, 11.4.5.1).
            (work, _)
                if work.is_divisible() && transfer.out_bytes().is_multiple_of(block_bytes) =>
            {
                transfer.out_bytes()
            }
            _ => return Err(Sense::INVALID_INFORMATION_UNIT.into()),
        };
        self.state(id).total = total;
        if let (Work::Report(report), 0) = (plan.work, total) {
            // It may still be invalid, or overflow.
            self.write_report(id, report, &mut [])?;
        }
        Ok(())
    }

    /// Dooms a task. Its first failure is the one that it reports.
    #[cold]
    fn fail(&mut self, id: TaskId, status: Status) {
        let state = &mut self.session.tasks[id.index()].state;
        match (state.failure, status) {
            (None, _) => state.failure = Some(status),
            (Some(Status::CheckCondition(old)), Status::CheckCondition(new))
                if new.precedes(&old) =>
            {
                state.failure = Some(status);
            }
            _ => {}
        }
        self.session.wind_down(self.storage, id);
    }
}
