//! The reservation commands, over the table that the export keeps for all transports.

use bareib_storage::{Registrant, ReservationChange, ReservationError, ReservationType};

use super::Queue;
use super::request::RequestId;
use crate::admin::Outcome;
use crate::context::Context;
use crate::wire::{Command, Page, Status, io, u64_at};

const IGNORE_EXISTING_KEY: u32 = 1 << 3;
const PERSIST_THROUGH_POWER_LOSS: u32 = 3;
/// Stands for the controller of a registrant that has none now, or is no NVMe host.
const NO_CONTROLLER: u16 = 0xffff;

impl Queue {
    #[cold]
    pub(super) fn begin_reservation_command(
        &mut self,
        context: &mut Context<'_>,
        id: RequestId,
    ) -> Result<(), Status> {
        let command = &self.requests[id.index()].command;
        let bytes = match command.opcode() {
            io::RESERVATION_REGISTER | io::RESERVATION_ACQUIRE => 16,
            io::RESERVATION_RELEASE => 8,
            // Over a fabric, every host identifier has 128 bits.
            io::RESERVATION_REPORT if command.dword(11) & 1 == 0 => {
                return Err(Status::HOST_IDENTIFIER_FORMAT);
            }
            io::RESERVATION_REPORT => 4 * (command.dword(10) as usize + 1),
            _ => return Err(Status::INVALID_OPCODE),
        };
        self.begin_transfer(context, id, bytes)
    }
}

/// Register, Acquire and Release.
pub(super) fn execute(
    context: &mut Context<'_>,
    index: usize,
    command: &Command,
    data: &[u8],
) -> Result<Outcome, Status> {
    let controller = context.target.controller(index);
    let (client, own) = (controller.client(), Registrant::nvme(controller.names.host_id));
    let is_saved = context.storage.export(client.export()).volume().is_some();
    if command.opcode() == io::RESERVATION_REGISTER
        && !is_saved
        && command.dword(10) >> 30 == PERSIST_THROUGH_POWER_LOSS
    {
        let why = "reservations do not outlast a restart, so PTPL is refused";
        context.storage.log(context.now, client.export(), format_args!("{why} ({own})"));
        return Err(Status::INVALID_FIELD);
    } else if controller.names.host_id == [0; 16] {
        return Err(Status::SEQUENCE_ERROR);
    }
    let outcome =
        context.storage.change_reservations(client, |table| change(table, &own, command, data));
    // Whoever may only read, through a twin, must not be able to shut the writers out.
    let outcome = outcome.unwrap_or(Err(Status::WRITE_PROTECTED))?;
    Ok(if is_saved { Outcome::AfterDrain } else { outcome })
}

fn change(
    change: &mut ReservationChange<'_>,
    own: &Registrant,
    command: &Command,
    data: &[u8],
) -> Result<Outcome, Status> {
    let (arguments, own_key) = (command.dword(10), change.table().key_of(own));
    let kind = usize::from((arguments >> 8) as u8)
        .checked_sub(1)
        .and_then(|it| ReservationType::ALL.get(it).copied());
    let (key, second_key) = (u64_at(data, 0), || u64_at(data, 8));
    let ignores_key = arguments & IGNORE_EXISTING_KEY != 0;
    let allow = |is_allowed: bool| is_allowed.then_some(()).ok_or(Status::RESERVATION_CONFLICT);
    let mut outcome = Outcome::Done(0);
    let result = match (command.opcode(), arguments & 7) {
        // A key of zero would be taken for none.
        (io::RESERVATION_REGISTER, 0 | 2) if second_key() == 0 => {
            return Err(Status::INVALID_FIELD);
        }
        (io::RESERVATION_REGISTER, 0) => {
            allow(own_key.is_none_or(|it| it == second_key()))?;
            change.register(second_key(), false)
        }
        (io::RESERVATION_REGISTER, 1) => {
            allow(own_key.is_some_and(|it| ignores_key || it == key))?;
            change.register(0, false)
        }
        (io::RESERVATION_REGISTER, 2) => {
            allow(ignores_key || own_key == Some(key))?;
            change.register(second_key(), false)
        }
        (io::RESERVATION_ACQUIRE, 0) => change.acquire(key, kind.ok_or(Status::INVALID_FIELD)?),
        (io::RESERVATION_ACQUIRE, 1) => change.preempt(key, second_key(), kind, false),
        (io::RESERVATION_ACQUIRE, 2) => {
            outcome = Outcome::AfterDrain;
            change.preempt(key, second_key(), kind, true)
        }
        (io::RESERVATION_RELEASE, 0) => change.release(key, kind),
        (io::RESERVATION_RELEASE, 1) => change.clear(key),
        _ => return Err(Status::INVALID_FIELD),
    };
    result.map(|()| outcome).map_err(|error| match error {
        ReservationError::Conflict => Status::RESERVATION_CONFLICT,
        ReservationError::NoRoom => Status::INTERNAL_ERROR,
        ReservationError::WrongType | ReservationError::ZeroKey => Status::INVALID_FIELD,
    })
}

/// Reservation Report. An iSCSI initiator appears as a host whose identifier is a digest of its name.
pub(super) fn report(context: &mut Context<'_>, index: usize, page: &mut Page<'_>) {
    const ENTRY_BYTES: usize = 64;
    let export = context.target.controller(index).client().export();
    let table = context.storage.reservations(export);
    page.number(0, 4, table.generation().into())
        .number(4, 1, table.kind().map_or(0, |kind| kind as u64 + 1))
        .number(5, 2, table.registrations().count() as u64)
        .number(9, 1, context.storage.export(export).volume().is_some().into()); // PTPLS
    for ((registration, holds), at) in
        table.registrations().zip((ENTRY_BYTES..).step_by(ENTRY_BYTES))
    {
        let registrant = &registration.registrant;
        let mut controllers = context.target.controllers.iter().flatten();
        let controller = controllers
            .find(|it| (it.export, Some(it.names.host_id)) == (Some(export), registrant.host_id()));
        let digest = || u128::from(bareib_storage::digest([registrant.name()])).to_be_bytes();
        page.number(at, 2, controller.map_or(NO_CONTROLLER, |it| it.id).into())
            .number(at + 2, 1, holds.into())
            .number(at + 8, 8, registration.key)
            .put(at + 16, &registrant.host_id().unwrap_or_else(digest));
    }
}
