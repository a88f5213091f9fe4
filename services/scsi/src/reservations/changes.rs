//! PERSISTENT RESERVE OUT (SPC-4, 6.16).

use bareib_storage::{ReservationChange, ReservationError};

use super::{Access, allow, check, parse_type};
use crate::bytes::number;
use crate::commands::inquiry::RELATIVE_PORT;
use crate::sense::{require, require_parameter};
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

/// Returns the length of the parameter list.
pub(crate) fn check_out_cdb(cdb: &[u8; 16]) -> Result<u32, Sense> {
    require(cdb[1] & 0x1f != RESERVE || parse_type(cdb[2]).is_some(), 2)?;
    let length = number(&cdb[5..9]);
    let is_plausible = (BASIC_LIST_BYTES as u64..=MAX_LIST_BYTES).contains(&length);
    if is_plausible { Ok(length as u32) } else { Err(Sense::PARAMETER_LIST_LENGTH) }
}

/// Whether a command wants its registration to outlast a loss of power.
pub(crate) fn asks_for_aptpl(cdb: &[u8; 16], list: &[u8]) -> bool {
    match cdb[1] & 0x1f {
        REGISTER | REGISTER_AND_IGNORE => list[FLAGS_FIELD] & THROUGH_POWER_LOSS != 0,
        REGISTER_AND_MOVE => list[17] & THROUGH_POWER_LOSS != 0,
        _ => false,
    }
}

/// Whether a command ends only when the drive has finished with those whom it has preempted.
pub(crate) fn aborts(cdb: &[u8; 16]) -> bool {
    cdb[1] & 0x1f == PREEMPT_AND_ABORT
}

/// Carries out a command that has passed [`check_out_cdb`]. A table that `is_saved` outlasts a loss of
/// power whether or not that is asked for: a fence that a restart has lifted is never what was meant.
pub(crate) fn change(
    (change, is_saved): (&mut ReservationChange<'_>, bool),
    port: &InitiatorPort,
    cdb: &[u8; 16],
    list: &[u8],
) -> Result<(), Status> {
    const SPECIFY_PORTS: u8 = 0x08;
    const ALL_TARGET_PORTS: u8 = 0x04;
    // A RESERVE may have come while the list was on its way.
    check(change.table(), port, Access::Persistent)?;
    let (action, key, new_key) = (cdb[1] & 0x1f, number(&list[..8]), number(&list[8..16]));
    let (flags, kind) = (list[FLAGS_FIELD], parse_type(cdb[2]));
    if action != REGISTER_AND_MOVE {
        require_parameter(flags & SPECIFY_PORTS == 0, FLAGS_FIELD)?;
        if list.len() != BASIC_LIST_BYTES {
            return Err(Sense::PARAMETER_LIST_LENGTH.into());
        }
    }
    let own_key = change.table().key_of(port.registrant());
    allow(action == REGISTER_AND_IGNORE || key == own_key.unwrap_or(0))?;
    let outcome = match action {
        REGISTER | REGISTER_AND_IGNORE => {
            require_parameter(is_saved || flags & THROUGH_POWER_LOSS == 0, FLAGS_FIELD)?;
            change.register(new_key, flags & ALL_TARGET_PORTS != 0)
        }
        RESERVE => change.acquire(key, kind.expect("the CDB has been checked")),
        RELEASE => change.release(key, kind),
        CLEAR => change.clear(key),
        PREEMPT | PREEMPT_AND_ABORT => change.preempt(key, new_key, kind, aborts(cdb)),
        _ => {
            const UNREGISTER: u8 = 0x02;
            allow(change.table().is_held_only_by(port.registrant()))?;
            let heir = read_heir(port, list, is_saved)?;
            change.hand_over(key, (heir.registrant(), new_key), list[17] & UNREGISTER != 0)
        }
    };
    match outcome {
        Ok(()) => Ok(()),
        Err(ReservationError::Conflict) => Err(Status::ReservationConflict),
        Err(ReservationError::NoRoom) => Err(Sense::NO_ROOM_TO_REGISTER.into()),
        Err(ReservationError::ZeroKey) => Err(Sense::invalid_parameter(NEW_KEY_FIELD).into()),
        Err(ReservationError::WrongType) if action == RELEASE => Err(Sense::INVALID_RELEASE.into()),
        Err(ReservationError::WrongType) => Ok(require(false, 2)?),
    }
}

/// Whom the list of a REGISTER AND MOVE names (SPC-4, 6.16.4).
fn read_heir(port: &InitiatorPort, list: &[u8], is_saved: bool) -> Result<InitiatorPort, Sense> {
    let transport_id = &list[BASIC_LIST_BYTES..];
    require_parameter(number(&list[8..16]) != 0, NEW_KEY_FIELD)?;
    require_parameter(is_saved || list[17] & THROUGH_POWER_LOSS == 0, 17)?;
    require_parameter(number(&list[18..20]) == RELATIVE_PORT, 18)?;
    require_parameter(number(&list[20..24]) == transport_id.len() as u64, 20)?;
    let heir = InitiatorPort::from_transport_id(transport_id).filter(|heir| heir != port);
    heir.ok_or(Sense::invalid_parameter(BASIC_LIST_BYTES))
}
