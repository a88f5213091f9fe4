//! Gives tasks their buffers, without deadlock.
//!
//! Unsolicited data holds up the stream until it has a buffer, and solicited data may lie behind it.
//! So data is solicited only with a spare buffer in hand, which unsolicited data can use. That keeps
//! the stream moving with the two buffers that a client is sure of.
//!
//! A task that cannot run yet may keep the spare. If then nothing can move, a task that has done
//! nothing gets TASK SET FULL, and its initiator sends it again.

use bareib_platform::{DmaBuffer, Instant};
use bareib_storage::BUFFER_BYTES;

use super::session::ids;
use super::task::{Phase, Piece, PieceState};
use super::{Engine, export_of};
use crate::commands::work::{Progress, Work};
use crate::{Chunk, DeliveryFailure, Sense, Status, TASK_WINDOW, TaskId, Transfer, Unsolicited};

const PIECE_BYTES: u32 = BUFFER_BYTES as u32;

impl Engine<'_> {
    #[inline]
    pub(super) fn wants_piece(&self, id: TaskId) -> bool {
        let task = &self.session.tasks[id.index()];
        let state = &task.state;
        let is_receiving =
            |it: &&Piece| matches!(it.state, PieceState::Offered | PieceState::Solicited);
        state.assigned < state.total
            && state.phase == Phase::Enabled
            && !state.is_doomed()
            && !state.expects_unsolicited
            && state.plan.prelude.is_none()
            && usize::from(state.pieces_in_use) < TASK_WINDOW
            && task.pieces.iter().filter(is_receiving).count() < self.session.max_receives
    }

    /// Starts on the next part of a task's data. Returns whether there was a buffer for it.
    #[inline]
    pub(super) fn add_piece(&mut self, now: Instant, id: TaskId) -> bool {
        let state = self.state(id);
        let (base, bytes) = (state.assigned, (state.total - state.assigned).min(PIECE_BYTES));
        let is_out = matches!(state.plan.data, Transfer::Out(_));
        let size = buffer_bytes(&state.plan.work, bytes);
        let buffer = match is_out {
            true => self.buffer_to_solicit(size),
            false => self.storage.take_buffer(&self.session.client, size),
        };
        let Some(buffer) = buffer else { return false };
        let task = &mut self.session.tasks[id.index()];
        let slot = task.find(PieceState::Free).expect("it wanted a piece");
        let progress = Progress { base, bytes, steps: 0 };
        task.pieces[slot] =
            Piece { state: PieceState::Ready, buffer: Some(buffer), progress, filled: 0 };
        task.state.pieces_in_use += 1;
        task.state.assigned += bytes;
        if is_out {
            self.offer(id, slot);
        } else {
            self.step(now, id, slot);
        }
        true
    }

    fn buffer_to_solicit(&mut self, bytes: usize) -> Option<DmaBuffer> {
        let session = &mut *self.session;
        if session.spare.is_none() {
            if self.storage.buffer_room(&session.client) >= 2 {
                session.spare = self.storage.take_buffer(&session.client, BUFFER_BYTES);
            } else if session.soliciting > 0 || session.moves_by_itself() {
                return None;
            }
        }
        self.storage.take_buffer(&session.client, bytes)
    }

    fn offer(&mut self, id: TaskId, slot: usize) {
        self.session.tasks[id.index()].pieces[slot].state = PieceState::Offered;
        self.session.soliciting += 1;
        self.session.outbox.push(id);
    }

    /// Serves the tasks that wait for a buffer, a piece each in turn.
    #[inline]
    pub(super) fn hand_out_buffers(&mut self, now: Instant) {
        self.session.is_write_starved = false;
        while let Some(id) = self.session.wants_buffer.front() {
            if !self.wants_piece(id) || self.add_piece(now, id) {
                self.session.wants_buffer.pop();
                self.advance(now, id);
            } else if !self.evict_if_stuck(now) {
                let is_out = matches!(self.state(id).plan.data, Transfer::Out(_));
                self.session.is_write_starved = is_out && self.session.soliciting == 0;
                break;
            }
        }
    }

    /// If only dormant tasks hold buffers, turns the youngest of them away.
    fn evict_if_stuck(&mut self, now: Instant) -> bool {
        let session = &*self.session;
        if session.moves_by_itself()
            || session.soliciting + session.claimed > 0
            || session.spare.is_some()
        {
            return false;
        }
        let state = |id: &TaskId| &session.tasks[id.index()].state;
        let holders =
            ids().filter(|id| state(id).phase == Phase::Dormant && state(id).pieces_in_use > 0);
        let Some(victim) = holders.max_by_key(|id| state(id).serial) else { return false };
        self.fail(victim, Status::TaskSetFull);
        self.advance(now, victim);
        true
    }

    pub(crate) fn claim_unsolicited(&mut self, id: TaskId) -> Unsolicited {
        let state = self.state(id);
        if !state.is_live() || state.is_doomed() || !state.expects_unsolicited || state.lent > 0 {
            return Unsolicited::Discard;
        }
        let (bytes, expected) =
            (state.command.unsolicited_bytes, state.command.transfer.out_bytes());
        if bytes > expected.min(PIECE_BYTES) {
            self.fail_delivery(id, DeliveryFailure::UnexpectedData);
            return Unsolicited::Discard;
        }
        let size = buffer_bytes(&state.plan.work, expected.min(PIECE_BYTES));
        let session = &mut *self.session;
        // Otherwise a run of new writes could keep an older one from ever getting two buffers.
        let yields = session.is_write_starved && session.moves_by_itself();
        let buffer = match yields {
            true => None,
            false => {
                self.storage.take_buffer(&session.client, size).or_else(|| session.spare.take())
            }
        };
        let Some(buffer) = buffer else {
            if session.moves_by_itself() {
                session.waiting_claim = Some(id);
                return Unsolicited::Wait;
            }
            self.fail(id, Status::TaskSetFull);
            return Unsolicited::Discard;
        };
        session.waiting_claim = None;
        session.settle_spare(self.storage);
        session.claimed += 1;
        let task = &mut session.tasks[id.index()];
        task.pieces[0] = Piece { state: PieceState::Claimed, ..Piece::default() };
        (task.state.pieces_in_use, task.state.lent) = (1, 1);
        let (end, is_to_fill) = (bytes, true);
        Unsolicited::Fill(Chunk { task: id, slot: 0, buffer, base: 0, start: 0, end, is_to_fill })
    }

    pub(crate) fn end_unsolicited(
        &mut self,
        now: Instant,
        id: TaskId,
        chunk: Option<Chunk>,
        filled: Result<usize, DeliveryFailure>,
    ) {
        let session = &mut *self.session;
        let task = &mut session.tasks[id.index()];
        if !task.state.is_live() {
            return;
        }
        task.state.expects_unsolicited = false;
        session.waiting_claim.take_if(|waiting| *waiting == id);
        if let Some(Chunk { buffer, end, .. }) = chunk {
            let filled = filled.map_or(0, |filled| filled.min(end as usize) as u32);
            task.pieces[0] = Piece {
                state: PieceState::Arrived,
                buffer: Some(buffer),
                filled,
                ..Piece::default()
            };
            task.state.lent -= 1;
            session.claimed -= 1;
        }
        self.after_delivery(now, id, filled.map(drop));
    }

    pub(crate) fn received(
        &mut self,
        now: Instant,
        chunk: Chunk,
        result: Result<(), DeliveryFailure>,
    ) {
        let task = &mut self.session.tasks[chunk.task.index()];
        let piece = &mut task.pieces[usize::from(chunk.slot)];
        assert!(piece.state == PieceState::Solicited, "the chunk was not solicited");
        (piece.state, piece.buffer) = (PieceState::Ready, Some(chunk.buffer));
        task.state.lent -= 1;
        task.state.moved += result.map_or(0, |()| chunk.end - chunk.start);
        self.session.soliciting -= 1;
        self.after_delivery(now, chunk.task, result);
    }

    #[inline]
    fn after_delivery(&mut self, now: Instant, id: TaskId, result: Result<(), DeliveryFailure>) {
        if self.state(id).is_doomed() {
            self.session.wind_down(self.storage, id);
        } else if let Err(failure) = result {
            self.fail_delivery(id, failure);
        }
        self.advance(now, id);
        self.hand_out_buffers(now);
        self.session.settle_spare(self.storage);
    }

    fn fail_delivery(&mut self, id: TaskId, failure: DeliveryFailure) {
        self.counters.scsi_delivery_failures += 1;
        self.fail(id, Sense::of_delivery(failure).into());
    }

    /// Makes unsolicited data the task's first piece, and solicits what that piece lacks.
    #[inline]
    pub(super) fn place_unsolicited(&mut self, id: TaskId, slot: usize) {
        let block_bytes = export_of(self.storage, self.session).1.block_bytes as u32;
        let task = &mut self.session.tasks[id.index()];
        let (state, piece) = (&mut task.state, &mut task.pieces[slot]);
        let total = if matches!(state.plan.data, Transfer::Out(_)) { state.total } else { 0 };
        if total == 0 || piece.filled == 0 {
            return self.session.free_piece(self.storage, id, slot);
        }
        let bytes = match state.plan.work.is_divisible() {
            true => piece.filled.next_multiple_of(block_bytes).min(total),
            false => total,
        };
        (piece.state, piece.progress.bytes) = (PieceState::Ready, bytes);
        (state.assigned, state.moved) = (bytes, piece.filled.min(bytes));
        if piece.filled < bytes {
            self.offer(id, slot);
        }
    }
}

/// Every size of buffer is a multiple of every size of block, so a read may end in mid-block.
#[inline]
fn buffer_bytes(work: &Work, data_bytes: u32) -> usize {
    if work.repeats() { BUFFER_BYTES } else { data_bytes as usize }
}
