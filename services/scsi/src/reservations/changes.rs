//! PERSISTENT RESERVE OUT (SPC-4, 6.16). Each action checks everything before it changes anything.

use super::{Access, Kind, Registration, Reservation, Reservations, allow};
use crate::bytes::number;
use crate::commands::inquiry::RELATIVE_PORT;
use crate::sense::{Attentions, require, require_parameter};
use crate::{InitiatorPort, Sense, Status};

const REGISTER: u8 = 0;
const RESERVE: u8 = 1;
const RELEASE: u8 = 2;
const CLEAR: u8 = 3;
const PREEMPT: u8 = 4;
const PREEMPT_AND_ABORT: u8 = 5;
const REGISTER_AND_IGNORE: u8 = 6;
const REGISTER_AND_MOVE: u8 = 7;

const BASIC_LIST_BYTES: usize = 24;
/// More than any list with one TransportID.
const MAX_LIST_BYTES: u64 = 8192;
const NEW_KEY_FIELD: usize = 8;
const FLAGS_FIELD: usize = 20;
const THROUGH_POWER_LOSS: u8 = 0x01;

/// What a change means for a port.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Notice {
    Attention(Attentions),
    AbortTasks,
}

type Notify<'a> = &'a mut dyn FnMut(&InitiatorPort, Notice);

/// Returns the length of the parameter list.
pub(crate) fn check_out_cdb(cdb: &[u8; 16]) -> Result<u32, Sense> {
    require(cdb[1] & 0x1f != RESERVE || Kind::parse(cdb[2]).is_some(), 2)?;
    let length = number(&cdb[5..9]);
    let is_plausible = (BASIC_LIST_BYTES as u64..=MAX_LIST_BYTES).contains(&length);
    if is_plausible { Ok(length as u32) } else { Err(Sense::PARAMETER_LIST_LENGTH) }
}

/// Whether a command wants its registration to outlast a loss of power, which none does here.
pub(crate) fn asks_for_aptpl(cdb: &[u8; 16], list: &[u8]) -> bool {
    match cdb[1] & 0x1f {
        REGISTER | REGISTER_AND_IGNORE => list[FLAGS_FIELD] & THROUGH_POWER_LOSS != 0,
        REGISTER_AND_MOVE => list[17] & THROUGH_POWER_LOSS != 0,
        _ => false,
    }
}

impl Reservations {
    /// Carries out a command that has passed [`check_out_cdb`]. Returns whether it must wait for
    /// aborted tasks.
    pub(crate) fn change(
        &mut self,
        port: &InitiatorPort,
        cdb: &[u8; 16],
        list: &[u8],
        notify: Notify<'_>,
    ) -> Result<bool, Status> {
        const SPECIFY_PORTS: u8 = 0x08;
        // A RESERVE may have come while the list was on its way.
        self.check(port, Access::Persistent)?;
        let (action, key, new_key) = (cdb[1] & 0x1f, number(&list[..8]), number(&list[8..16]));
        if action != REGISTER_AND_MOVE {
            require_parameter(list[FLAGS_FIELD] & SPECIFY_PORTS == 0, FLAGS_FIELD)?;
            if list.len() != BASIC_LIST_BYTES {
                return Err(Sense::PARAMETER_LIST_LENGTH.into());
            }
        }
        let own = self.find(port).map(|(slot, it)| (slot, it.key));
        allow(action == REGISTER_AND_IGNORE || key == own.map_or(0, |(_, key)| key))?;
        match (action, own.map(|(slot, _)| slot)) {
            (REGISTER | REGISTER_AND_IGNORE, own) => {
                self.register(port, own, new_key, list[FLAGS_FIELD], notify)?;
            }
            (_, None) => return Err(Status::ReservationConflict),
            (RESERVE, Some(own)) => return self.take(own, Kind(cdb[2])).map(|()| false),
            (RELEASE, Some(own)) => return self.give_up(own, cdb[2], notify).map(|()| false),
            (CLEAR, Some(own)) => {
                self.tell_others(own, Attentions::RESERVATIONS_PREEMPTED, notify);
                self.registrations.fill_with(|| None);
                self.persistent = None;
            }
            (PREEMPT | PREEMPT_AND_ABORT, Some(own)) => {
                self.preempt(own, new_key, cdb[2], action == PREEMPT_AND_ABORT, notify)?;
            }
            (_, Some(own)) => self.hand_over(port, own, new_key, list)?,
        }
        self.generation = self.generation.wrapping_add(1);
        Ok(action == PREEMPT_AND_ABORT)
    }

    fn register(
        &mut self,
        port: &InitiatorPort,
        own: Option<usize>,
        key: u64,
        flags: u8,
        notify: Notify<'_>,
    ) -> Result<(), Sense> {
        const ALL_TARGET_PORTS: u8 = 0x04;
        require_parameter(flags & THROUGH_POWER_LOSS == 0, FLAGS_FIELD)?;
        if key != 0 {
            return self.enter(port, key, flags & ALL_TARGET_PORTS != 0).map(drop);
        }
        let Some(own) = own else { return Ok(()) };
        self.registrations[own] = None;
        let is_empty = self.registered().next().is_none();
        let ends = |it: &mut Reservation| {
            if it.kind.is_held_by_all() { is_empty } else { it.holder == own }
        };
        if self.persistent.take_if(ends).is_some_and(|it| it.kind.admits_registrants()) {
            self.tell_others(own, Attentions::RESERVATIONS_RELEASED, notify);
        }
        Ok(())
    }

    /// Registers a port, or changes its key. Returns its slot.
    fn enter(
        &mut self,
        port: &InitiatorPort,
        key: u64,
        is_for_all_ports: bool,
    ) -> Result<usize, Sense> {
        let slot = self.find(port).map(|(slot, _)| slot);
        let slot = slot.or_else(|| self.registrations.iter().position(Option::is_none));
        let slot = slot.ok_or(Sense::NO_ROOM_TO_REGISTER)?;
        self.registrations[slot] = Some(Registration { port: port.clone(), key, is_for_all_ports });
        Ok(slot)
    }

    fn take(&mut self, own: usize, kind: Kind) -> Result<(), Status> {
        let reservation = self.persistent.get_or_insert(Reservation { kind, holder: own });
        allow(reservation.is_held_by(own) && reservation.kind == kind)
    }

    fn give_up(&mut self, own: usize, kind: u8, notify: Notify<'_>) -> Result<(), Status> {
        let Some(reservation) = self.persistent.filter(|it| it.is_held_by(own)) else {
            return Ok(());
        };
        if reservation.kind != Kind(kind) {
            return Err(Sense::INVALID_RELEASE.into());
        }
        self.persistent = None;
        if reservation.kind.admits_registrants() {
            self.tell_others(own, Attentions::RESERVATIONS_RELEASED, notify);
        }
        Ok(())
    }

    /// SPC-4, 5.13.11.4.
    fn preempt(
        &mut self,
        own: usize,
        victim_key: u64,
        kind: u8,
        aborts: bool,
        notify: Notify<'_>,
    ) -> Result<(), Status> {
        let taken = self.persistent.filter(|&it| self.key_of(it) == victim_key);
        if taken.is_some() {
            require(Kind::parse(kind).is_some(), 2)?;
        } else {
            require_parameter(victim_key != 0, NEW_KEY_FIELD)?;
            allow(self.registered().any(|(_, it)| it.key == victim_key))?;
        }
        for (slot, entry) in self.registrations.iter_mut().enumerate() {
            // Whoever takes the reservation stays registered, even under the victims' key.
            let is_spared = slot == own && taken.is_some();
            let is_victim = |it: &mut Registration| victim_key == 0 || it.key == victim_key;
            let Some(victim) = entry.take_if(|it| !is_spared && is_victim(it)) else { continue };
            if slot != own {
                notify(&victim.port, Notice::Attention(Attentions::REGISTRATIONS_PREEMPTED));
            }
            if aborts {
                notify(&victim.port, Notice::AbortTasks);
            }
        }
        if let Some(old) = taken {
            self.persistent = Some(Reservation { kind: Kind(kind), holder: own });
            if old.kind != Kind(kind) {
                self.tell_others(own, Attentions::RESERVATIONS_RELEASED, notify);
            }
        } else if self.registered().next().is_none() {
            self.persistent = None;
        }
        Ok(())
    }

    /// REGISTER AND MOVE (SPC-4, 5.13.8).
    fn hand_over(
        &mut self,
        port: &InitiatorPort,
        own: usize,
        key: u64,
        list: &[u8],
    ) -> Result<(), Status> {
        const UNREGISTER: u8 = 0x02;
        let held = self.persistent.filter(|it| it.holder == own && !it.kind.is_held_by_all());
        let kind = held.ok_or(Status::ReservationConflict)?.kind;
        let (flags, transport_id) = (list[17], &list[BASIC_LIST_BYTES..]);
        require_parameter(key != 0, NEW_KEY_FIELD)?;
        require_parameter(flags & THROUGH_POWER_LOSS == 0, 17)?;
        require_parameter(number(&list[18..20]) == RELATIVE_PORT, 18)?;
        require_parameter(number(&list[20..24]) == transport_id.len() as u64, 20)?;
        let heir = InitiatorPort::from_transport_id(transport_id).filter(|heir| heir != port);
        let heir = heir.ok_or(Sense::invalid_parameter(BASIC_LIST_BYTES))?;
        let holder = match self.find(&heir) {
            Some((slot, _)) => slot,
            None => self.enter(&heir, key, false)?,
        };
        self.persistent = Some(Reservation { kind, holder });
        if flags & UNREGISTER != 0 {
            self.registrations[own] = None;
        }
        Ok(())
    }

    fn tell_others(&self, own: usize, attention: Attentions, notify: Notify<'_>) {
        for (_, other) in self.registered().filter(|&(slot, _)| slot != own) {
            notify(&other.port, Notice::Attention(attention));
        }
    }
}
