//! Moves a task's pieces through the drive.

use bareib_platform::Instant;
use bareib_storage::{Completion, Operation};

use super::task::{Phase, PieceState};
use super::{Engine, export_of};
use crate::bytes::Reply;
use crate::commands::reports::{Report, Subject};
use crate::commands::work::Work;
use crate::{Lun, Sense, Status, TASK_WINDOW, TaskId, Transfer};

/// An operation's tag holds its task's index above these bits, and its piece's in them.
const SLOT_BITS: u32 = 8;
/// Stands for the piece of a prelude, which has none.
const PRELUDE: usize = TASK_WINDOW;

impl Engine<'_> {
    /// Does all that a task can do now, and queues it for whatever it needs next.
    pub(super) fn advance(&mut self, now: Instant, id: TaskId) {
        self.run_pieces(now, id);
        while self.wants_piece(id) {
            // Those that have waited go first.
            if !self.session.wants_buffer.is_empty() || !self.add_piece(now, id) {
                self.session.wants_buffer.push(id);
                break;
            }
        }
        if self.state(id).is_over() {
            self.session.outbox.push(id);
        }
    }

    #[inline]
    fn run_pieces(&mut self, now: Instant, id: TaskId) {
        let state = self.state(id);
        if state.phase != Phase::Enabled || state.expects_unsolicited || state.is_doomed() {
            return;
        }
        if let Some(prelude) = state.plan.prelude {
            if state.operations == 0 && self.has_room_for(id) {
                self.submit(now, id, PRELUDE, prelude);
            }
            return;
        }
        if state.pieces_in_use == 0 {
            return;
        }
        if let Some(slot) = self.session.tasks[id.index()].find(PieceState::Arrived) {
            self.place_unsolicited(id, slot);
        }
        for slot in 0..TASK_WINDOW {
            if self.session.tasks[id.index()].pieces[slot].state == PieceState::Ready {
                self.step(now, id, slot);
            }
        }
    }

    #[inline]
    fn has_room_for(&mut self, id: TaskId) -> bool {
        let has_room = self.storage.room(&self.session.client) > 0;
        if !has_room {
            self.session.wants_room.push(id);
        }
        has_room
    }

    /// Gives a piece that is ready its next operation, or finishes it.
    #[inline]
    pub(super) fn step(&mut self, now: Instant, id: TaskId, slot: usize) {
        if !self.has_room_for(id) {
            return;
        }
        match self.next_operation(now, id, slot) {
            Ok(Some(operation)) => self.submit(now, id, slot, operation),
            Ok(None) if matches!(self.state(id).plan.data, Transfer::In(_)) => {
                self.session.tasks[id.index()].pieces[slot].state = PieceState::Finished;
                self.session.outbox.push(id);
            }
            Ok(None) => self.session.free_piece(self.storage, id, slot),
            Err(status) => self.fail(id, status),
        }
    }

    #[inline]
    fn next_operation(
        &mut self,
        now: Instant,
        id: TaskId,
        slot: usize,
    ) -> Result<Option<Operation>, Status> {
        let task = &self.session.tasks[id.index()];
        let is_in_memory = matches!(
            task.state.plan.work,
            Work::Report(_) | Work::SelectModes | Work::ChangeReservations { .. }
        );
        if is_in_memory && task.pieces[slot].progress.steps == 0 {
            self.work_in_memory(now, id, slot)?;
        }
        let (_, disk) = export_of(self.storage, self.session);
        let task = &mut self.session.tasks[id.index()];
        let piece = &mut task.pieces[slot];
        let buffer = piece.buffer.as_mut().expect("a piece that is ready has its buffer");
        Ok(task.state.plan.work.next_operation(disk, piece.progress, buffer)?)
    }

    fn work_in_memory(&mut self, now: Instant, id: TaskId, slot: usize) -> Result<(), Status> {
        let piece = &mut self.session.tasks[id.index()].pieces[slot];
        let mut buffer = piece.buffer.take().expect("a piece that is ready has its buffer");
        let data = &mut buffer[..piece.progress.bytes as usize];
        let result = match self.state(id).plan.work {
            Work::Report(report) => self.write_report(id, report, data),
            Work::SelectModes => self.select_modes(id, data),
            _ => self.change_reservations(now, id, data),
        };
        let task = &mut self.session.tasks[id.index()];
        (task.pieces[slot].buffer, task.pieces[slot].progress.bytes) =
            (Some(buffer), task.state.total);
        result
    }

    /// Fills the start of `buffer`, and makes that the whole of the task's data.
    pub(super) fn write_report(
        &mut self,
        id: TaskId,
        report: Report,
        buffer: &mut [u8],
    ) -> Result<(), Status> {
        let ((export, disk), modes) = (export_of(self.storage, self.session), self.modes());
        let state = &mut self.session.tasks[id.index()].state;
        let subject = Subject {
            is_present: state.command.lun == Lun(0),
            export,
            disk,
            modes,
            reservations: self.storage.reservations(export.id()),
            attentions: &mut self.session.attentions,
        };
        let mut reply = Reply::new(buffer);
        report.write(&state.command.cdb, subject, &mut reply)?;
        let length = reply.length() as u32;
        state.plan.data = Transfer::In(length.min(state.plan.data.in_bytes()));
        state.total = length.min(buffer.len() as u32);
        state.assigned = state.total;
        Ok(())
    }

    #[inline]
    fn submit(&mut self, now: Instant, id: TaskId, slot: usize, operation: Operation) {
        let task = &mut self.session.tasks[id.index()];
        let moves_data = !matches!(
            operation,
            Operation::Flush
                | Operation::Drain
                | Operation::Deallocate(_)
                | Operation::WriteZeroes { .. }
        );
        let buffer = task.pieces.get_mut(slot).and_then(|piece| {
            piece.state = PieceState::Running;
            piece.buffer.take_if(|_| moves_data)
        });
        task.state.operations += 1;
        self.session.operations += 1;
        let tag = u32::from(id.0) << SLOT_BITS | slot as u32;
        self.storage.submit(now, &self.session.client, tag, operation, buffer);
    }

    #[inline]
    pub(super) fn complete(&mut self, now: Instant, completion: Completion) {
        let Completion { tag, buffer, result, .. } = completion;
        let (id, slot) = (TaskId((tag >> SLOT_BITS) as u8), tag as u8 as usize);
        let task = &mut self.session.tasks[id.index()];
        task.state.operations -= 1;
        self.session.operations -= 1;
        let (mut offset, mut is_write) = (0, true);
        if let Some(piece) = task.pieces.get_mut(slot) {
            piece.buffer = piece.buffer.take().or(buffer);
            piece.state = PieceState::Ready;
            piece.progress.steps += 1;
            (offset, is_write) = (piece.progress.base, task.state.plan.work.writes());
        } else {
            task.state.plan.prelude = None;
        }
        match result {
            Err(error) => {
                let (_, disk) = export_of(self.storage, self.session);
                let work = &self.session.tasks[id.index()].state.plan.work;
                self.fail(id, Sense::of_io(work.in_own_data(error, disk), is_write, offset));
            }
            Ok(()) if task.state.is_doomed() => self.session.wind_down(self.storage, id),
            Ok(()) => {}
        }
        self.advance(now, id);
    }
}
