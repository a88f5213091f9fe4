//! Changing a disk's reservations. Each action checks everything before it changes anything.

use bareib_platform::{Arena, Fifo, OutOfMemory};

use super::{
    MAX_REGISTRATIONS, Persistent, Registrant, Registration, ReservationType, Reservations,
};
use crate::pool::Saved;
use crate::{Client, ExportId, Storage, Transports};

/// Why a change is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReservationError {
    /// The key is wrong, or another has the reservation.
    #[error("reservation conflict")]
    Conflict,
    /// The table is full.
    #[error("there can be at most {MAX_REGISTRATIONS} registrations")]
    NoRoom,
    /// The type is none, or not that of the reservation.
    #[error("wrong type of reservation")]
    WrongType,
    /// The key zero names no registration.
    #[error("a key cannot be zero")]
    ZeroKey,
}

/// What a change means for a registrant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReservationNotice {
    /// Another has removed its registration.
    RegistrationPreempted,
    /// The reservation that admitted it has ended, or has changed its type.
    ReservationReleased,
    /// Another has removed the reservation and all registrations.
    ReservationPreempted,
    /// Its commands are to be aborted.
    Abort,
}

/// The notices that SCSI has yet to pass on, and those that NVMe has.
pub(crate) struct Notices([Fifo<(ExportId, Registrant, ReservationNotice)>; 2]);

impl Notices {
    /// A preemption gives each registrant two. Any beyond those are lost, which weakens no fence.
    pub(crate) fn new(arena: &mut Arena, has_exports: bool) -> Result<Self, OutOfMemory> {
        let count = if has_exports { 2 * MAX_REGISTRATIONS } else { 0 };
        Ok(Self([Fifo::new(arena, count)?, Fifo::new(arena, count)?]))
    }
}

/// A disk's reservations, while one registrant changes them.
pub struct ReservationChange<'a> {
    table: &'a mut Reservations,
    own: &'a Registrant,
    export: ExportId,
    notices: &'a mut Notices,
}

type Outcome = Result<(), ReservationError>;

impl Storage {
    /// Says whose registrations a client has. Without this it is a stranger to every reservation.
    pub fn set_registrant(&mut self, client: &Client, registrant: Registrant) {
        let slot = &mut self.slots[client.slot];
        slot.is_admitted = self.exports[client.export.0].reservations.admits(&registrant);
        slot.registrant = Some(registrant);
    }

    /// The reservations of an export's disk.
    #[inline]
    pub fn reservations(&self, id: ExportId) -> &Reservations {
        &self.exports[self.exports[id.0].twin_of.unwrap_or(id).0].reservations
    }

    /// Makes a change for a client, which then binds every transport and every twin.
    ///
    /// Whoever may only read must not shut the writers out, so through a twin it gives `None`. So it
    /// does for a client without a [registrant](Self::set_registrant). On a volume,
    /// the client must not be answered before a [`Drain`](crate::Operation::Drain).
    pub fn change_reservations<T>(
        &mut self,
        client: &Client,
        change: impl FnOnce(&mut ReservationChange<'_>) -> T,
    ) -> Option<T> {
        let (id, slot) = (client.export, &self.slots[client.slot]);
        let export = Some(&mut self.exports[id.0]).filter(|it| it.twin_of.is_none())?;
        let (table, notices) = (&mut export.reservations, &mut self.reservation_notices);
        let own = slot.registrant.as_ref()?;
        let before = (table.generation, table.persistent);
        let outcome = change(&mut ReservationChange { table, own, export: id, notices });
        if export.volume.is_some() && before != (table.generation, table.persistent) {
            (export.saved, self.has_pool_work) = (Saved::No, true);
        }
        let mut fence = export.fence.clone();
        fence.reservation = export.reservations.for_strangers();
        let is_by_scsi = Transports::SCSI.contains(slot.transport);
        for slot in self.slots.iter_mut().filter(|it| it.export == Some(id)) {
            let admits = |it| export.reservations.admits(it);
            slot.is_admitted = slot.registrant.as_ref().is_some_and(admits);
            slot.judges_itself = is_by_scsi && Transports::SCSI.contains(slot.transport);
        }
        self.set_fence(id, &fence);
        self.has_progress = true;
        Some(outcome)
    }

    /// The next notice for a registrant that uses `transports`: [`Transports::SCSI`] or
    /// [`Transports::NVME`].
    #[inline]
    pub fn next_reservation_notice(
        &mut self,
        transports: Transports,
    ) -> Option<(ExportId, Registrant, ReservationNotice)> {
        self.reservation_notices.0[usize::from(transports == Transports::NVME)].pop()
    }
}

impl ReservationChange<'_> {
    /// The table as it stands.
    pub fn table(&self) -> &Reservations {
        self.table
    }

    /// Registers with `key`, changes to it, or with zero unregisters. The caller has checked the
    /// old key, as its protocol has it.
    pub fn register(&mut self, key: u64, is_for_all_ports: bool) -> Outcome {
        allow(self.table.reserver.is_none())?;
        if key != 0 {
            self.enter(self.own, key, is_for_all_ports)?;
        } else if let Some((own, _)) = self.table.find(self.own) {
            self.table.registrations[own] = None;
            let is_empty = self.table.registered().next().is_none();
            let ends = |it: &mut Persistent| {
                if it.kind.is_held_by_all() { is_empty } else { it.holder == own }
            };
            if self.table.persistent.take_if(ends).is_some_and(|it| it.kind.admits_registrants()) {
                self.tell_others(ReservationNotice::ReservationReleased);
            }
        }
        self.count()
    }

    /// Takes the reservation, if there is none.
    pub fn acquire(&mut self, key: u64, kind: ReservationType) -> Outcome {
        let own = self.slot(key)?;
        let reservation = self.table.persistent.get_or_insert(Persistent { kind, holder: own });
        allow(reservation.is_held_by(own) && reservation.kind == kind)
    }

    /// Ends the reservation, if this registrant holds it.
    pub fn release(&mut self, key: u64, kind: Option<ReservationType>) -> Outcome {
        let own = self.slot(key)?;
        let Some(held) = self.table.persistent.filter(|it| it.is_held_by(own)) else {
            return Ok(());
        };
        if Some(held.kind) != kind {
            return Err(ReservationError::WrongType);
        }
        self.table.persistent = None;
        if held.kind.admits_registrants() {
            self.tell_others(ReservationNotice::ReservationReleased);
        }
        Ok(())
    }

    /// Removes the reservation and every registration.
    pub fn clear(&mut self, key: u64) -> Outcome {
        self.slot(key)?;
        self.tell_others(ReservationNotice::ReservationPreempted);
        self.table.registrations.fill_with(|| None);
        self.table.persistent = None;
        self.count()
    }

    /// Removes the registrations with `victim_key`, and takes the reservation if that is its key
    /// (SPC-4, 5.13.11.4).
    pub fn preempt(
        &mut self,
        key: u64,
        victim_key: u64,
        kind: Option<ReservationType>,
        aborts: bool,
    ) -> Outcome {
        let own = self.slot(key)?;
        let old = self.table.kind().filter(|_| self.table.holder_key() == Some(victim_key));
        match old {
            Some(_) if kind.is_none() => return Err(ReservationError::WrongType),
            Some(_) => {}
            None if victim_key == 0 => return Err(ReservationError::ZeroKey),
            None => allow(self.table.registered().any(|(_, it)| it.key == victim_key))?,
        }
        for slot in 0..MAX_REGISTRATIONS {
            // Whoever takes the reservation stays registered, even under the victims' key.
            let is_spared = slot == own && old.is_some();
            let is_victim = |it: &mut Registration| victim_key == 0 || it.key == victim_key;
            let victim = self.table.registrations[slot].take_if(|it| !is_spared && is_victim(it));
            let Some(Registration { registrant, .. }) = victim else { continue };
            if slot != own {
                self.tell(registrant.clone(), ReservationNotice::RegistrationPreempted);
            }
            if aborts {
                self.tell(registrant, ReservationNotice::Abort);
            }
        }
        if let Some((old, kind)) = old.zip(kind) {
            self.table.persistent = Some(Persistent { kind, holder: own });
            if old != kind {
                self.tell_others(ReservationNotice::ReservationReleased);
            }
        } else if self.table.registered().next().is_none() {
            self.table.persistent = None;
        }
        self.count()
    }

    /// Gives the reservation to `heir`, which is registered with `heir_key` unless it already is
    /// (SPC-4, 5.13.8).
    pub fn hand_over(
        &mut self,
        key: u64,
        (heir, heir_key): (&Registrant, u64),
        unregisters: bool,
    ) -> Outcome {
        let own = self.slot(key)?;
        let kind = self.table.kind().filter(|_| self.table.is_held_only_by(self.own));
        let kind = kind.ok_or(ReservationError::Conflict)?;
        let holder = match self.table.find(heir) {
            Some((slot, _)) => slot,
            None => self.enter(heir, heir_key, false)?,
        };
        self.table.persistent = Some(Persistent { kind, holder });
        if unregisters {
            self.table.registrations[own] = None;
        }
        self.count()
    }

    /// SCSI's RESERVE. Beside registrations it changes nothing, and succeeds only for those who
    /// have access already (SPC-4, 5.13.3).
    pub fn reserve_unit(&mut self) -> Outcome {
        if self.table.registered().next().is_some() {
            return allow(self.table.admits(self.own));
        }
        allow(self.table.reserver.get_or_insert_with(|| self.own.clone()) == self.own)
    }

    /// SCSI's RELEASE.
    pub fn release_unit(&mut self) -> Outcome {
        self.table.reserver.take_if(|reserver| reserver == self.own);
        allow(self.table.registered().next().is_none() || self.table.admits(self.own))
    }

    /// Ends a RESERVE, whoever has made it.
    pub fn reset_unit(&mut self) {
        self.table.reserver = None;
    }

    /// The slot of this registrant, if it has one with this key.
    fn slot(&self, key: u64) -> Result<usize, ReservationError> {
        let found = self.table.find(self.own).filter(|(_, it)| it.key == key);
        found.map(|(slot, _)| slot).ok_or(ReservationError::Conflict)
    }

    /// Adds a registration, or changes its key. Returns its slot.
    fn enter(
        &mut self,
        registrant: &Registrant,
        key: u64,
        is_for_all_ports: bool,
    ) -> Result<usize, ReservationError> {
        let slot = self.table.find(registrant).map(|(slot, _)| slot);
        let slot = slot.or_else(|| self.table.registrations.iter().position(Option::is_none));
        let slot = slot.ok_or(ReservationError::NoRoom)?;
        let registrant = registrant.clone();
        self.table.registrations[slot] = Some(Registration { registrant, key, is_for_all_ports });
        Ok(slot)
    }

    fn count(&mut self) -> Outcome {
        self.table.generation = self.table.generation.wrapping_add(1);
        Ok(())
    }

    fn tell_others(&mut self, notice: ReservationNotice) {
        for slot in 0..MAX_REGISTRATIONS {
            if let Some(other) = &self.table.registrations[slot]
                && other.registrant != *self.own
            {
                self.tell(other.registrant.clone(), notice);
            }
        }
    }

    fn tell(&mut self, registrant: Registrant, notice: ReservationNotice) {
        let queue = &mut self.notices.0[usize::from(registrant.host_id.is_some())];
        _ = queue.push((self.export, registrant, notice));
    }
}

fn allow(is_allowed: bool) -> Outcome {
    if is_allowed { Ok(()) } else { Err(ReservationError::Conflict) }
}
