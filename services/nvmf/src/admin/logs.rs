//! Get Log Page.

use core::task::{Poll, ready};

use bareib_platform::Health;
use bareib_storage::{Export, ExportId};

use super::{Part, discovery, identify};
use crate::context::Context;
use crate::controller::Notices;
use crate::wire::{Command, NAMESPACE, Page, Status};

const ERRORS: u8 = 0x01;
const HEALTH: u8 = 0x02;
const FIRMWARE_SLOTS: u8 = 0x03;
const CHANGED_NAMESPACES: u8 = 0x04;
const DISCOVERY: u8 = 0x70;
const RESERVATION_NOTIFICATION: u8 = 0x80;

const RETAIN_EVENT: u32 = 1 << 15;

pub(super) fn data_bytes(command: &Command) -> usize {
    let dwords = command.dword(11) << 16 | command.dword(10) >> 16;
    4 * (dwords as usize + 1)
}

/// What lies past the end of a log reads as zeroes, but a read may not begin there.
pub(super) fn report(
    context: &mut Context<'_>,
    index: usize,
    command: &Command,
    part: Part,
    window: &mut [u8],
) -> Poll<Result<(), Status>> {
    let start = command.qword(12);
    let page = &mut Page::new(window, start.saturating_add(part.offset));
    let controller = context.target.controller(index);
    let (log_bytes, notice) = match (command.dword(10) as u8, controller.export) {
        (DISCOVERY, None) => (discovery::write(context, index, page), Notices::DISCOVERY),
        // No error has more to say than its status does.
        (ERRORS, Some(_)) => (64, Notices::empty()),
        (HEALTH, Some(export)) => {
            page.put(0, &ready!(health(context, export, part))?.to_log());
            (Health::LOG_BYTES, Notices::empty())
        }
        (FIRMWARE_SLOTS, Some(_)) => {
            page.number(0, 1, 1).text(8, 8, identify::FIRMWARE);
            (512, Notices::empty())
        }
        (CHANGED_NAMESPACES, Some(_)) => {
            if controller.events.is_unread(Notices::NAMESPACE) {
                page.number(0, 4, NAMESPACE.into());
            }
            (4096, Notices::NAMESPACE)
        }
        (RESERVATION_NOTIFICATION, Some(_)) => {
            if let Some(((count, kind), more)) = controller.events.notification() {
                page.number(0, 8, count).put(8, &[kind, more as u8]).number(
                    12,
                    4,
                    NAMESPACE.into(),
                );
            }
            (64, Notices::RESERVATION)
        }
        _ => return Poll::Ready(Err(Status::INVALID_LOG_PAGE)),
    };
    if start > log_bytes as u64 || !start.is_multiple_of(4) {
        return Poll::Ready(Err(Status::INVALID_FIELD));
    }
    if part.is_last {
        context
            .target
            .controller(index)
            .events
            .note_read(notice, command.dword(10) & RETAIN_EVENT != 0);
    }
    Poll::Ready(Ok(()))
}

/// The drive's own, read anew for each command.
fn health(context: &mut Context<'_>, id: ExportId, part: Part) -> Poll<Result<Health, Status>> {
    let export = context.storage.export(id);
    if export.is_volatile() {
        return Poll::Ready(Ok(health_of_ram(export)));
    } else if part.offset == 0 && !part.is_retry {
        context.storage.request_health(id);
    }
    context.storage.health(id).map(|health| health.ok_or(Status::INTERNAL_ERROR))
}

/// It has no wear and no temperature, only what has been done with it.
fn health_of_ram(export: &Export) -> Health {
    const UNIT_BYTES: u64 = 512_000;
    let mut health = Health::default();
    health.spare_percent = 100;
    for (kind, it) in export.statistics().kinds() {
        match kind {
            "read" => (health.reads, health.units_read) = (it.count, it.bytes.div_ceil(UNIT_BYTES)),
            "write" => {
                (health.writes, health.units_written) = (it.count, it.bytes.div_ceil(UNIT_BYTES))
            }
            _ => {}
        }
    }
    health
}
