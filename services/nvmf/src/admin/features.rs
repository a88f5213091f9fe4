//! Get Features and Set Features.

use bareib_storage::Cache;

use crate::context::Context;
use crate::controller::{Controller, MAX_IO_QUEUES};
use crate::wire::{Command, Page, Status, admin};

const VOLATILE_WRITE_CACHE: u8 = 0x06;
const NUMBER_OF_QUEUES: u8 = 0x07;
const EVENT_CONFIGURATION: u8 = 0x0b;
const KEEP_ALIVE_TIMER: u8 = 0x0f;
const HOST_BEHAVIOUR: u8 = 0x16;
const HOST_IDENTIFIER: u8 = 0x81;
const RESERVATION_NOTIFICATION_MASK: u8 = 0x82;
const RESERVATION_PERSISTENCE: u8 = 0x83;

const SAVE: u32 = 1 << 31;

pub(super) fn data_bytes(command: &Command) -> usize {
    match command.dword(10) as u8 {
        HOST_BEHAVIOUR => 512,
        HOST_IDENTIFIER
            if command.dword(11) & 1 != 0 || command.opcode() == admin::GET_FEATURES =>
        {
            16
        }
        HOST_IDENTIFIER => 8,
        _ => 0,
    }
}

/// Get Features, for one that has data.
pub(super) fn report(controller: &Controller, command: &Command, page: &mut Page<'_>) {
    match command.dword(10) as u8 {
        HOST_BEHAVIOUR => page.number(0, 1, controller.has_retry_delays.into()),
        _ => page.put(0, &controller.names.host_id),
    };
}

pub(super) fn get(
    context: &mut Context<'_>,
    index: usize,
    command: &Command,
) -> Result<u64, Status> {
    let controller = context.target.controller(index);
    let export = controller.export.map(|id| context.storage.export(id));
    match (command.dword(10) as u8, export) {
        (EVENT_CONFIGURATION, _) => Ok(controller.events.configuration.into()),
        (KEEP_ALIVE_TIMER, _) => Ok(controller.keep_alive.as_millis() as u64),
        (VOLATILE_WRITE_CACHE, Some(_))
            if context.storage.cache_of(controller.client()) == Cache::WriteBack =>
        {
            Ok(1)
        }
        (NUMBER_OF_QUEUES, Some(_)) => Ok(queue_counts(controller.io_queues.max(1))),
        (RESERVATION_NOTIFICATION_MASK, Some(_)) => Ok(controller.events.reservation_mask.into()),
        (RESERVATION_PERSISTENCE, Some(export)) => Ok(export.volume().is_some().into()),
        _ => Err(Status::INVALID_FIELD),
    }
}

pub(super) fn set(
    context: &mut Context<'_>,
    index: usize,
    command: &Command,
    data: &[u8],
) -> Result<u64, Status> {
    let (controller, value) = (context.target.controller(index), command.dword(11));
    match (command.dword(10) as u8, controller.export) {
        _ if command.dword(10) & SAVE != 0 => return Err(Status::NOT_SAVEABLE),
        (EVENT_CONFIGURATION, _) => controller.events.configuration = value,
        (KEEP_ALIVE_TIMER, _) => context.set_keep_alive(index, value),
        (NUMBER_OF_QUEUES, Some(_)) => {
            return grant_queues(context, index, value).map(queue_counts);
        }
        (HOST_BEHAVIOUR, Some(_)) => controller.has_retry_delays = data[0] & 1 != 0,
        (RESERVATION_NOTIFICATION_MASK, Some(_)) => {
            controller.events.reservation_mask = value & 0b1110
        }
        (RESERVATION_PERSISTENCE, Some(id))
            if (value & 1 != 0) == context.storage.export(id).volume().is_some() => {}
        // The settings decide the first two, and Connect the last.
        (VOLATILE_WRITE_CACHE | RESERVATION_PERSISTENCE, Some(_)) => {
            return Err(Status::NOT_CHANGEABLE);
        }
        (HOST_IDENTIFIER, _) => return Err(Status::SEQUENCE_ERROR),
        _ => return Err(Status::INVALID_FIELD),
    }
    Ok(0)
}

/// The counts of submission and of completion queues, each less one.
fn queue_counts(queues: usize) -> u64 {
    (queues as u64 - 1) * 0x1_0001
}

/// A host gets a quarter of the queues that are left at most, so that later hosts get fewer and not
/// none. The first grant stands until the controller ends.
fn grant_queues(context: &mut Context<'_>, index: usize, wanted: u32) -> Result<usize, Status> {
    let [submission, completion] = [wanted as u16, (wanted >> 16) as u16];
    let Controller { origin, io_queues, .. } = *context.target.controller(index);
    if submission.max(completion) == u16::MAX {
        return Err(Status::INVALID_FIELD);
    } else if io_queues > 0 {
        return Ok(io_queues);
    }
    let usage = *context.target.usage(origin.transport);
    let controllers = context.target.controllers.iter().flatten();
    let alike = controllers.filter(|it| it.origin.transport == origin.transport && !it.has_ended);
    // Queues that are open but have not connected yet are most likely among those promised.
    let promised = alike.map(|it| 1 + it.io_queues).sum();
    let left = usage.capacity.saturating_sub(usage.in_use.max(promised));
    let share = usage.share().saturating_sub(context.queues_promised_to(&origin));
    let granted = (usize::from(submission.min(completion)) + 1)
        .min(left / 4)
        .min(share)
        .clamp(1, MAX_IO_QUEUES);
    context.target.controller(index).io_queues = granted;
    Ok(granted)
}
