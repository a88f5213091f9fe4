//! The commands of the admin queue.

mod discovery;
mod features;
mod identify;
mod logs;
mod properties;

use core::task::Poll;

pub(crate) use self::properties::access_property;
use crate::context::Context;
use crate::controller::Controller;
use crate::wire::{Command, Page, Status, admin};

/// How many Asynchronous Event Requests a host can have open.
pub(crate) const MAX_EVENT_REQUESTS: usize = 4;

/// What becomes of a command that has been carried out.
pub(crate) enum Outcome {
    /// It ends with this result.
    Done(u64),
    /// It stays open until there is an event.
    AwaitsEvent,
    /// It ends when the export has been flushed.
    AfterFlush,
    /// It ends when the drive has finished with all that it has now.
    AfterDrain,
}

/// Which part of a command's data is wanted.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub(crate) offset: u64,
    pub(crate) is_last: bool,
    /// Whether it has been pending before.
    pub(crate) is_retry: bool,
}

/// How much data a command has, if the controller takes it.
pub(crate) fn data_bytes(controller: &Controller, command: &Command) -> Result<usize, Status> {
    if !controller.is_enabled() {
        return Err(Status::SEQUENCE_ERROR);
    }
    match command.opcode() {
        admin::IDENTIFY => Ok(identify::BYTES),
        admin::GET_LOG_PAGE => Ok(logs::data_bytes(command)),
        admin::GET_FEATURES | admin::SET_FEATURES => Ok(features::data_bytes(command)),
        admin::ABORT | admin::ASYNCHRONOUS_EVENT_REQUEST | admin::KEEP_ALIVE => Ok(0),
        _ => Err(Status::INVALID_OPCODE),
    }
}

/// Carries out a command that fetches no data, for the controller at `index`.
pub(crate) fn execute(
    context: &mut Context<'_>,
    index: usize,
    command: &Command,
    data: &[u8],
) -> Result<Outcome, Status> {
    const NOT_ABORTED: u64 = 1;
    match command.opcode() {
        admin::GET_FEATURES => features::get(context, index, command).map(Outcome::Done),
        admin::SET_FEATURES => features::set(context, index, command, data).map(Outcome::Done),
        admin::ASYNCHRONOUS_EVENT_REQUEST => Ok(Outcome::AwaitsEvent),
        // An abort is a best effort, and every command here ends in bounded time anyway.
        admin::ABORT => Ok(Outcome::Done(NOT_ABORTED)),
        // Any command restarts the keep-alive timer.
        _ => Ok(Outcome::Done(0)),
    }
}

/// Fills `window` with a part of what a command fetches. It is pending while the drive is asked.
pub(crate) fn report(
    context: &mut Context<'_>,
    index: usize,
    command: &Command,
    part: Part,
    window: &mut [u8],
) -> Poll<Result<(), Status>> {
    if command.opcode() == admin::GET_LOG_PAGE {
        return logs::report(context, index, command, part, window);
    }
    let page = &mut Page::new(window, part.offset);
    if command.opcode() == admin::IDENTIFY {
        return Poll::Ready(identify::report(context, index, command, page));
    }
    features::report(context.target.controller(index), command, page);
    Poll::Ready(Ok(()))
}
