//! Admin, Fabrics and reservation commands, whose data passes through the queue's own buffer.

use core::task::Poll;
use core::time::Duration;

use super::request::{Kind, RequestId};
use super::{CONTROL_BYTES, End, MAX_TRANSFER_BYTES, Phase, Queue};
use crate::admin::{self, Outcome};
use crate::authentication::{self, Verdict};
use crate::context::Context;
use crate::wire::{Direction, Page, Sgl, Status, fabrics};

/// How long a report waits for the drive. It is within the time that hosts give a keep-alive.
const DRIVE_WAIT: Duration = Duration::from_secs(2);

impl Queue {
    #[cold]
    pub(super) fn begin_control(
        &mut self,
        context: &mut Context<'_>,
        id: RequestId,
    ) -> Result<(), Status> {
        let command = &self.requests[id.index()].command;
        let bytes = match command.fabrics_type() {
            Some(fabrics::CONNECT) if self.phase == Phase::Unconnected => {
                super::connect::DATA_BYTES
            }
            Some(fabrics::CONNECT) => return Err(Status::SEQUENCE_ERROR),
            Some(fabrics::AUTHENTICATION_SEND | fabrics::AUTHENTICATION_RECEIVE) => {
                authentication::data_bytes(command)?
            }
            Some(fabrics::PROPERTY_GET | fabrics::PROPERTY_SET) if self.id == 0 => 0,
            Some(_) => return Err(Status::INVALID_OPCODE),
            None => admin::data_bytes(context.target.controller(self.controller_index()), command)?,
        };
        self.begin_transfer(context, id, bytes)
    }

    /// For a command that has been found to have `bytes` of data.
    pub(super) fn begin_transfer(
        &mut self,
        context: &mut Context<'_>,
        id: RequestId,
        bytes: usize,
    ) -> Result<(), Status> {
        let (kind, most) = match self.requests[id.index()].command.direction() {
            _ if bytes == 0 => (Kind::Plain, 0),
            Direction::ToHost => (Kind::Report, MAX_TRANSFER_BYTES),
            _ => (Kind::Control, CONTROL_BYTES),
        };
        if bytes > most {
            return Err(Status::INVALID_FIELD);
        }
        self.expect_bytes(id, kind, bytes)?;
        let request = &self.requests[id.index()];
        match (kind, request.sgl) {
            _ if request.is_expecting => {}
            (Kind::Control, Sgl::Transport) => self.solicit(id),
            (Kind::Report, _) | (Kind::Control, Sgl::Keyed { .. }) => {
                self.control.push_back(id).expect("there is room for every request");
            }
            _ => self.execute(context, id),
        }
        Ok(())
    }

    /// Carries out a command that has no data, or has sent all of it.
    #[cold]
    pub(super) fn execute(&mut self, context: &mut Context<'_>, id: RequestId) {
        let request = &self.requests[id.index()];
        let (command, data) =
            (&request.command, if request.bytes > 0 { request.data() } else { &[] });
        let outcome = match (command.fabrics_type(), self.controller) {
            (Some(fabrics::CONNECT), _) | (_, None) => return self.connect(context, id),
            (Some(fabrics::AUTHENTICATION_SEND), Some(index)) => {
                let verdict = self.authentication.take_message(context, index, data);
                self.heed(context, verdict);
                Ok(Outcome::Done(0))
            }
            (Some(_), Some(index)) => admin::access_property(context, index, command),
            (None, Some(index)) if self.id == 0 => admin::execute(context, index, command, data),
            (None, Some(index)) => super::reservations::execute(context, index, command, data),
        };
        let kind = match outcome {
            Err(status) => return self.fail(context, id, status),
            Ok(Outcome::Done(result)) => {
                self.requests[id.index()].result = result;
                return self.finish(context, id);
            }
            Ok(Outcome::AwaitsEvent) => {
                if self.event_requests.push_back(id).is_err() {
                    self.fail(context, id, Status::TOO_MANY_EVENT_REQUESTS);
                }
                return;
            }
            Ok(Outcome::AfterFlush) => Kind::Flush,
            Ok(Outcome::AfterDrain) => Kind::Drain,
        };
        let request = &mut self.requests[id.index()];
        request.kind = kind;
        request.pieces[0].take().into_iter().for_each(|buffer| self.release(context, buffer));
        self.want(id);
    }

    /// Moves on whatever waits for the control buffer, for an event or for a deadline.
    #[inline(never)]
    pub(super) fn advance_control(&mut self, context: &mut Context<'_>) {
        if self.due.is_some_and(|due| due <= context.now) {
            let end = match self.phase {
                Phase::Unconnected => End::TooSlow("connect"),
                Phase::Unproven => End::TooSlow("prove itself"),
                _ => End::Closed,
            };
            return self.end(context, end);
        }
        if let Some(id) = self.held_connect.take() {
            self.connect(context, id);
        }
        while let Some(&id) = self.control.front()
            && self.control_buffer.is_some()
            && self.start_control_piece(context, id).is_ready()
        {}
        while let Some(&id) = self.event_requests.front()
            && let Some(result) =
                context.target.controller(self.controller_index()).events.next_report()
        {
            self.event_requests.pop_front();
            self.requests[id.index()].result = result.into();
            self.finish(context, id);
        }
    }

    /// Gives the first request that wants it the control buffer: filled, or to be filled.
    fn start_control_piece(&mut self, context: &mut Context<'_>, id: RequestId) -> Poll<()> {
        let Some(mut buffer) = self.control_buffer.take() else { return Poll::Pending };
        let request = &self.requests[id.index()];
        let bytes = ((request.bytes - request.started) as usize).min(CONTROL_BYTES);
        let outcome = match request.kind {
            Kind::Report => self.write_report(context, id, &mut buffer[..bytes]),
            _ => Poll::Ready(Ok(())),
        };
        let Poll::Ready(Ok(())) = outcome else {
            self.control_buffer = Some(buffer);
            return outcome.map(|outcome| {
                outcome.err().into_iter().for_each(|status| self.fail(context, id, status))
            });
        };
        let request = &mut self.requests[id.index()];
        (request.pieces[0], request.started) = (Some(buffer), request.started + bytes as u32);
        if request.started == request.bytes {
            self.control.pop_front();
        }
        self.offer(id);
        Poll::Ready(())
    }

    /// Fills `window` with the next part of what a command fetches.
    fn write_report(
        &mut self,
        context: &mut Context<'_>,
        id: RequestId,
        window: &mut [u8],
    ) -> Poll<Result<(), Status>> {
        let (request, index) = (&self.requests[id.index()], self.controller_index());
        let (command, offset) = (&request.command, u64::from(request.started));
        if command.fabrics_type().is_some() {
            let mut page = Page::new(window, offset);
            let progress = match offset {
                0 => self.authentication.write_message(context, index, &mut page),
                _ => Poll::Ready(Ok(Verdict::Undecided)),
            };
            if progress.is_pending() {
                context.target.woken.insert(self.index);
            }
            return progress.map_ok(|verdict| self.heed(context, verdict));
        } else if self.id != 0 {
            super::reservations::report(context, index, &mut Page::new(window, offset));
            return Poll::Ready(Ok(()));
        }
        let is_last = request.started as usize + window.len() == request.bytes as usize;
        let part = admin::Part { offset, is_last, is_retry: self.wait_until.is_some() };
        let progress = admin::report(context, index, command, part, window);
        if progress.is_pending()
            && context.now < *self.wait_until.get_or_insert(context.now + DRIVE_WAIT)
        {
            context.target.pending.insert(self.index);
            return Poll::Pending;
        }
        self.wait_until = None;
        if progress.is_pending() { Poll::Ready(Err(Status::INTERNAL_ERROR)) } else { progress }
    }
}
