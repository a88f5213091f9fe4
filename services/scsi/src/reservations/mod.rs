//! RESERVE (SPC-2, 5.5.1) and persistent reservations (SPC-4, 5.13), over the table that the export
//! keeps for all transports.

mod changes;

use bareib_storage::{ReservationType, Reservations};

pub(crate) use self::changes::{aborts, asks_for_aptpl, change, check_out_cdb};
use crate::bytes::Reply;
use crate::commands::inquiry::RELATIVE_PORT;
use crate::port::write_transport_id;
use crate::{InitiatorPort, Status};

/// The code of each of [`ReservationType::ALL`], in a byte that also has the scope: the whole unit.
const TYPE_CODES: [u8; 6] = [1, 3, 5, 6, 7, 8];

/// What a command needs from another port's reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Nothing. Nor does it need a unit, or report a unit attention.
    Always,
    /// Nothing.
    Free,
    /// Only a RESERVE forbids it.
    Passive,
    /// A RESERVE forbids it, even to its holder.
    Persistent,
    Read,
    Write,
}

fn parse_type(byte: u8) -> Option<ReservationType> {
    TYPE_CODES.iter().position(|&code| code == byte).map(|index| ReservationType::ALL[index])
}

#[inline]
pub(crate) fn check(
    table: &Reservations,
    port: &InitiatorPort,
    access: Access,
) -> Result<(), Status> {
    allow(match (access, table.reserver(), table.kind()) {
        (_, None, None) | (Access::Always | Access::Free, ..) => true,
        (_, Some(reserver), _) => access != Access::Persistent && reserver == port.registrant(),
        (Access::Passive | Access::Persistent, ..) => true,
        (Access::Read, _, Some(kind)) if kind.lets_anyone_read() => true,
        _ => table.admits(port.registrant()),
    })
}

/// PERSISTENT RESERVE IN (SPC-4, 6.15).
pub(crate) fn report((table, is_saved): (&Reservations, bool), action: u8, reply: &mut Reply<'_>) {
    const READ_KEYS: u8 = 0;
    const READ_RESERVATION: u8 = 1;
    const REPORT_CAPABILITIES: u8 = 2;
    if action == REPORT_CAPABILITIES {
        /// CRH and ATP_C.
        const ABILITIES: u8 = 0x14;
        /// The type mask is valid, and reports pass through a write-exclusive reservation.
        const ALLOWED: u8 = 0xb0;
        // PTPL_C, and PTPL_A.
        let persists = u8::from(is_saved);
        reply.bytes(&[0, 8, ABILITIES | persists, ALLOWED | persists, 0xea, 0x01, 0, 0]);
        return;
    }
    let code = table.kind().map_or(0, |kind| TYPE_CODES[kind as usize]);
    reply.number(4, table.generation().into()).counted(4, |reply| match action {
        READ_KEYS => table.registrations().for_each(|(it, _)| _ = reply.number(8, it.key)),
        READ_RESERVATION => {
            if let Some(key) = table.holder_key() {
                reply.number(8, key).number(5, 0).bytes(&[code, 0, 0]);
            }
        }
        _ => table.registrations().for_each(|(registration, holds)| {
            let flags = u8::from(registration.is_for_all_ports) << 1 | u8::from(holds);
            reply.number(8, registration.key).number(4, 0);
            reply.bytes(&[flags, if holds { code } else { 0 }]).number(6, RELATIVE_PORT);
            reply.counted(4, |reply| write_transport_id(&registration.registrant, reply));
        }),
    });
}

fn allow(is_allowed: bool) -> Result<(), Status> {
    if is_allowed { Ok(()) } else { Err(Status::ReservationConflict) }
}
