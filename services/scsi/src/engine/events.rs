//! Turns the state of tasks into events for the transport.

use bareib_platform::Instant;

use super::Engine;
use super::task::{Phase, PieceState};
use crate::{Chunk, Event, FunctionResponse, Response, Status, TaskId};

impl Engine<'_> {
    #[inline]
    pub(crate) fn next_event(&mut self, now: Instant) -> Option<Event> {
        while let Some(id) = self.session.outbox.front() {
            let event = self.event_of(now, id);
            if !self.has_event(id) {
                self.session.outbox.pop();
                // An empty outbox may be all that a starved task or the stream was waiting for.
                self.hand_out_buffers(now);
                if self.session.waiting_claim.is_some() {
                    self.storage.wake();
                }
            }
            if event.is_some() {
                return event;
            }
        }
        self.session.answerable().filter(|&epoch| self.is_drained(epoch))?;
        let (tag, _) = self.session.functions.pop_front()?;
        Some(Event::Managed { tag, response: FunctionResponse::Complete })
    }

    #[inline]
    fn has_event(&self, id: TaskId) -> bool {
        let task = &self.session.tasks[id.index()];
        task.state.is_over()
            || (task.state.pieces_in_use > 0
                && (task.sendable().is_some() || task.find(PieceState::Offered).is_some()))
    }

    #[inline]
    fn event_of(&mut self, now: Instant, id: TaskId) -> Option<Event> {
        let task = &mut self.session.tasks[id.index()];
        let state = &mut task.state;
        if state.is_over() {
            let response = state.aborted.is_none().then(|| self.response(id));
            self.retire(now, id);
            return Some(response.map_or(Event::Aborted(id), Event::Respond));
        }
        if state.aborted.is_some() {
            let is_due = state.lent > 0 && !core::mem::replace(&mut state.is_recalled, true);
            return is_due.then_some(Event::Recall(id));
        }
        let sendable = task.sendable();
        let slot = sendable.or_else(|| task.earliest(PieceState::Offered))?;
        let piece = &mut task.pieces[slot];
        let (base, start, end) = (piece.progress.base, piece.filled, piece.progress.bytes);
        let buffer = piece.buffer.take().expect("a piece that waits has its buffer");
        let is_to_fill = sendable.is_none();
        let chunk = Chunk { task: id, slot: slot as u8, buffer, base, start, end, is_to_fill };
        if is_to_fill {
            piece.state = PieceState::Solicited;
            task.state.lent += 1;
            return Some(Event::Receive(chunk));
        }
        task.state.moved += end;
        self.session.sending += 1;
        self.session.free_piece(self.storage, id, slot);
        let response = self.state(id).is_over().then(|| self.response(id));
        match response {
            Some(_) => self.retire(now, id),
            None => self.advance(now, id),
        }
        Some(Event::Send { chunk, response })
    }

    #[inline]
    fn response(&mut self, id: TaskId) -> Response {
        let state = &self.session.tasks[id.index()].state;
        let mut status = state.failure.unwrap_or(Status::Good);
        match &mut status {
            Status::Good => {}
            Status::CheckCondition(sense) => {
                self.counters.scsi_illegal_requests += u64::from(sense.is_illegal_request());
                if sense.is_refusal {
                    self.storage.count_refusal(&self.session.client);
                }
                *sense = sense.for_status(self.unit.modes.has_descriptor_sense);
            }
            Status::ReservationConflict => self.counters.scsi_reservation_conflicts += 1,
            Status::TaskSetFull => self.counters.scsi_task_set_full += 1,
        }
        Response { task: id, tag: state.command.tag, status, residual: state.residual() }
    }

    #[inline]
    fn retire(&mut self, now: Instant, id: TaskId) {
        let session = &mut *self.session;
        let state = &mut session.tasks[id.index()].state;
        state.phase = Phase::Free;
        session.barriers -= usize::from(state.is_barrier());
        session.aborted -= usize::from(state.aborted.take().is_some());
        session.free.push(id).expect("there is room for each task");
        self.enable_next(now);
    }
}
