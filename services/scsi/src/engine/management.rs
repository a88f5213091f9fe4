//! What reaches beyond one task: aborts, resets, nexus loss, and changes to the unit.

use bareib_platform::Instant;
use bareib_storage::{
    Cache, ReservationChange, ReservationError, ReservationNotice, Storage, Transports,
};

use super::session::ids;
use super::task::Epoch;
use super::{Engine, Session, export_of};
use crate::commands::mode::Modes;
use crate::reservations::{self, aborts, asks_for_aptpl};
use crate::sense::Attentions;
use crate::{Function, FunctionResponse, Lun, Sense, Status, TaskId};

/// The other sessions of `session`'s export.
fn peers<'a>(
    [before, after]: &'a mut [&mut [Option<Session>]; 2],
    session: &Session,
) -> impl Iterator<Item = &'a mut Session> + use<'a> {
    let export = session.client.export();
    before
        .iter_mut()
        .chain(after.iter_mut())
        .flatten()
        .filter(move |it| it.client.export() == export)
}

impl Engine<'_> {
    pub(crate) fn manage(
        &mut self,
        tag: u32,
        lun: Lun,
        function: Function,
    ) -> Option<FunctionResponse> {
        if lun != Lun(0) && function != Function::TargetReset {
            return Some(FunctionResponse::NoSuchUnit);
        }
        let functions = &self.session.functions;
        if functions.is_full() || functions.iter().any(|it| function == Function::AbortTask(it.0)) {
            return Some(FunctionResponse::Rejected);
        }
        let epoch = self.unit.next_epoch();
        self.counters.scsi_tasks_aborted += match function {
            Function::AbortTask(victim) => match self.session.find(victim) {
                Some(id) => self.session.abort(self.storage, id, epoch).into(),
                None => return Some(FunctionResponse::NoSuchTask),
            },
            Function::AbortTaskSet | Function::ClearTaskSet => {
                self.session.abort_all(self.storage, epoch, None)
            }
            Function::LogicalUnitReset => self.reset(epoch, Attentions::UNIT_RESET),
            Function::TargetReset => self.reset(epoch, Attentions::POWER_ON_OR_RESET),
        };
        self.session.functions.push_back((tag, epoch)).expect("it was not full");
        self.storage.wake();
        None
    }

    /// Returns how many tasks were aborted.
    fn reset(&mut self, epoch: Epoch, attention: Attentions) -> u64 {
        self.counters.scsi_resets += 1;
        self.set_modes(self.unit.modes.defaults());
        self.storage.change_reservations(&self.session.client, |it| it.reset_unit());
        let sessions = peers(&mut self.others, self.session).chain([&mut *self.session]);
        sessions
            .map(|session| {
                session.attentions |= attention;
                session.abort_all(self.storage, epoch, None)
            })
            .sum()
    }

    pub(crate) fn close(&mut self) {
        let session = &mut *self.session;
        let epoch = self.unit.next_epoch();
        self.counters.scsi_tasks_aborted += session.abort_all(self.storage, epoch, None);
        let chunks = session.sending + session.soliciting + session.claimed;
        assert!(chunks == session.loans, "chunks are missing");
        session.is_closed = true;
        session.functions.clear();
        if session.has_logged_out {
            self.storage.part_in_order(&session.client);
        } else if !session.is_stale {
            self.unit.lost.add(self.storage, session);
        }
        let reserver = self.storage.reservations(session.client.export()).reserver();
        if reserver == Some(session.port.registrant()) {
            self.storage.change_reservations(&session.client, |it| it.reset_unit());
        }
    }

    /// For RESERVE and RELEASE.
    pub(super) fn change_reserve(
        &mut self,
        change: fn(&mut ReservationChange<'_>) -> Result<(), ReservationError>,
    ) -> Result<(), Status> {
        let outcome = self.storage.change_reservations(&self.session.client, change);
        outcome.unwrap_or(Ok(())).map_err(|_| Status::ReservationConflict)
    }

    /// Returns whether that is a change. Write protection binds the other transports too.
    fn set_modes(&mut self, modes: Modes) -> bool {
        self.storage.set_write_protection(self.session.client.export(), modes.is_protected);
        let modes = modes.with_cache(Cache::default());
        core::mem::replace(&mut self.unit.modes, modes) != modes
    }

    /// Whether the drive has finished with all of the unit's tasks that were aborted up to `epoch`.
    pub(super) fn is_drained(&mut self, epoch: Epoch) -> bool {
        self.session.is_drained(epoch)
            && peers(&mut self.others, self.session).all(|it| it.is_drained(epoch))
    }

    pub(super) fn end_waits(&mut self, now: Instant) {
        if self.session.fence.is_some_and(|epoch| self.is_drained(epoch)) {
            self.session.fence = None;
            self.enable_next(now);
        }
        for id in ids() {
            if self.state(id).awaits.is_some_and(|epoch| self.is_drained(epoch)) {
                self.state(id).awaits = None;
                self.session.awaiting -= 1;
                self.advance(now, id);
            }
        }
    }

    pub(super) fn select_modes(&mut self, id: TaskId, list: &[u8]) -> Result<(), Status> {
        let (export, disk) = export_of(self.storage, self.session);
        let cdb = &self.session.tasks[id.index()].state.command.cdb;
        let modes = self.modes().selected(cdb, disk, list)?;
        if modes.is_protected && export.twin_of().is_some() {
            return Err(Sense::WRITE_PROTECTED.into());
        }
        if self.set_modes(modes) {
            peers(&mut self.others, self.session)
                .for_each(|it| it.attentions |= Attentions::MODES_CHANGED);
        }
        Ok(())
    }

    pub(super) fn change_reservations(
        &mut self,
        now: Instant,
        id: TaskId,
        list: &[u8],
    ) -> Result<(), Status> {
        let (epoch, cdb) = (self.unit.next_epoch(), self.state(id).command.cdb);
        let own_port = self.session.port.clone();
        let is_saved = export_of(self.storage, self.session).0.volume().is_some();
        if asks_for_aptpl(&cdb, list) && !is_saved {
            let why = "reservations do not outlast a restart, so APTPL is refused";
            self.storage.log(now, self.session.client.export(), format_args!("{why} ({own_port})"));
        }
        let change = |it: &mut ReservationChange<'_>| {
            reservations::change((it, is_saved), &own_port, &cdb, list)
        };
        self.storage.change_reservations(&self.session.client, change).expect("it is no twin")?;
        // Those of other exports were passed on before this pass's commands began.
        while let Some((_, port, notice)) = self.storage.next_reservation_notice(Transports::SCSI) {
            if port == *own_port.registrant() {
                // It has preempted its own key.
                self.counters.scsi_tasks_aborted +=
                    self.session.abort_all(self.storage, epoch, Some(id));
            }
            let peers = peers(&mut self.others, self.session);
            for peer in peers.filter(|it| *it.port.registrant() == port) {
                self.counters.scsi_tasks_aborted +=
                    pass_on_notice(self.storage, peer, notice, epoch);
            }
        }
        if aborts(&cdb) && !self.is_drained(epoch) {
            self.state(id).awaits = Some(epoch);
            self.session.awaiting += 1;
        }
        Ok(())
    }
}

/// Tells a session what another has done to its registration. Returns how many tasks that aborts.
pub(crate) fn pass_on_notice(
    storage: &mut Storage,
    session: &mut Session,
    notice: ReservationNotice,
    epoch: Epoch,
) -> u64 {
    let mut aborted = 0;
    let attention = match notice {
        ReservationNotice::RegistrationPreempted => Attentions::REGISTRATIONS_PREEMPTED,
        ReservationNotice::ReservationReleased => Attentions::RESERVATIONS_RELEASED,
        ReservationNotice::ReservationPreempted => Attentions::RESERVATIONS_PREEMPTED,
        ReservationNotice::Abort => {
            aborted = session.abort_all(storage, epoch, None);
            if aborted > 0 { Attentions::COMMANDS_CLEARED } else { Attentions::empty() }
        }
    };
    session.attentions |= attention;
    aborted
}
