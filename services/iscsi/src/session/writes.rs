//! One command's data from the initiator: unsolicited, and then as R2Ts ask for it.
//!
//! Both PDUs and sequences come in order, so one offset says how far the data has got.

use bareib_scsi::{Chunk, DeliveryFailure, Nexus, TASK_WINDOW, TaskId, Unsolicited};

use super::Context;
use crate::login::Parameters;
use crate::login::keys::MAX_OUTSTANDING_R2T;
use crate::pdu::{Field, Header};

/// A run of Data-Out PDUs that the initiator owes us.
#[derive(Clone, Copy)]
struct Sequence {
    /// `None` for unsolicited data.
    transfer_tag: Option<u32>,
    end: u32,
}

#[derive(Default)]
pub(super) struct Write {
    /// Contiguous, from the one that is being filled.
    chunks: heapless::Deque<Chunk, TASK_WINDOW>,
    sequences: heapless::Deque<Sequence, MAX_OUTSTANDING_R2T>,
    /// Whether unsolicited data is thrown away, as its task has failed.
    is_discarding: bool,
    received: u32,
    /// Whether the PDU that is arriving has added to that.
    has_grown: bool,
    next_data_sn: u32,
    /// The task is told only once the initiator has sent what it owes (RFC 7143, 7.8).
    failure: Option<DeliveryFailure>,
}

impl Write {
    /// Begins a command that may send `unsolicited_bytes`.
    #[inline]
    pub(super) fn begin(&mut self, unsolicited_bytes: u32, failure: Option<DeliveryFailure>) {
        (self.is_discarding, self.received, self.next_data_sn) = (false, 0, 0);
        self.failure = failure;
        if unsolicited_bytes > 0 {
            _ = self.sequences.push_back(Sequence { transfer_tag: None, end: unsolicited_bytes });
        }
    }

    pub(super) fn is_owed_data(&self) -> bool {
        !self.sequences.is_empty()
    }

    /// Whether data with this transfer tag has been asked for or, with none, may come unasked.
    pub(super) fn expects(&self, transfer_tag: Option<u32>) -> bool {
        self.sequences.iter().any(|sequence| sequence.transfer_tag == transfer_tag)
    }

    /// Checks a Data-Out that it [`expects`](Self::expects).
    pub(super) fn begin_data_out(&mut self, header: &Header, transfer_tag: Option<u32>) {
        let Some(sequence) = self.sequences.front() else { return };
        let is_next = sequence.transfer_tag == transfer_tag
            && header.get(Field::BUFFER_OFFSET) == self.received;
        if header.get(Field::DATA_SN) != self.next_data_sn {
            // That counts as a PDU lost to a wrong digest (RFC 7143, 7.9).
            self.fail(DeliveryFailure::Checksum);
        } else if !is_next {
            self.fail(DeliveryFailure::Other);
        } else if header.data_bytes() > sequence.end.saturating_sub(self.received) as usize {
            self.fail(DeliveryFailure::WrongAmount);
        }
        self.next_data_sn = self.next_data_sn.wrapping_add(1);
    }

    pub(super) fn fail(&mut self, failure: DeliveryFailure) {
        self.failure.get_or_insert(failure);
    }

    /// Copies data to its place. Returns `false` if there is no buffer for it yet.
    #[inline]
    pub(super) fn fill(
        &mut self,
        context: &mut Context<'_>,
        nexus: &Nexus,
        task: TaskId,
        mut bytes: &[u8],
    ) -> bool {
        if self.failure.is_some() || !self.is_owed_data() {
            return true;
        }
        if self.is_unsolicited() && self.chunks.is_empty() && !self.is_discarding {
            match context.scsi.claim_unsolicited(context.storage, nexus, task) {
                Unsolicited::Fill(chunk) => self.add(chunk),
                Unsolicited::Wait => return false,
                _ => self.is_discarding = true,
            }
        }
        for chunk in &mut self.chunks {
            let Some(start) = self.received.checked_sub(chunk.offset()) else { break };
            let Some(room) = chunk.data_mut().get_mut(start as usize..) else { continue };
            let (piece, rest) = bytes.split_at(bytes.len().min(room.len()));
            room[..piece.len()].copy_from_slice(piece);
            (self.received, bytes) = (self.received + piece.len() as u32, rest);
        }
        (self.received, self.has_grown) = (self.received + bytes.len() as u32, true);
        true
    }

    /// Passes on the chunks that are full. Only now is their digest known to be right.
    ///
    /// Returns whether the PDU was of any use.
    pub(super) fn end_pdu(
        &mut self,
        context: &mut Context<'_>,
        nexus: &Nexus,
        task: TaskId,
        is_final: bool,
    ) -> bool {
        let Some(sequence) = self.sequences.front().copied() else { return false };
        let has_grown = core::mem::take(&mut self.has_grown);
        let is_whole = self.received == sequence.end;
        let has_ended = is_final || is_whole;
        if has_ended {
            self.sequences.pop_front();
            self.next_data_sn = 0;
        }
        if sequence.transfer_tag.is_none() {
            if has_ended {
                let filled = self.failure.map_or(Ok(self.received as usize), Err);
                let chunk = self.chunks.pop_front();
                context.scsi.end_unsolicited(
                    context.now,
                    context.storage,
                    nexus,
                    task,
                    chunk,
                    filled,
                );
            }
        } else {
            if has_ended && !is_whole {
                self.fail(DeliveryFailure::WrongAmount);
            }
            self.give_back(context, nexus);
        }
        has_grown || has_ended
    }

    pub(super) fn add(&mut self, chunk: Chunk) {
        if self.chunks.is_empty() {
            self.received = chunk.offset();
        }
        self.chunks.push_back(chunk).expect("a task has no more chunks than its window");
    }

    pub(super) fn has_chunks(&self) -> bool {
        !self.chunks.is_empty()
    }

    /// Unlike a full chunk, a failed one need not wait for the end of the PDU that is arriving.
    pub(super) fn give_back_failed(&mut self, context: &mut Context<'_>, nexus: &Nexus) {
        if self.failure.is_some() {
            self.give_back(context, nexus);
        }
    }

    /// Gives back every chunk that is full or, after a failure, that nothing more will come for.
    fn give_back(&mut self, context: &mut Context<'_>, nexus: &Nexus) {
        let is_done = |chunk: &mut Chunk| match self.failure {
            Some(_) => self.sequences.is_empty(),
            None => end_of(chunk) <= self.received,
        };
        while let Some(chunk) = self.chunks.pop_front_if(is_done) {
            let result = self.failure.map_or(Ok(()), Err);
            context.scsi.received(context.now, context.storage, nexus, chunk, result);
        }
    }

    /// The offset and length for another R2T, which may span chunks, or be a part of one.
    pub(super) fn ask(&mut self, parameters: &Parameters, transfer_tag: u32) -> Option<(u32, u32)> {
        let is_at_limit = self.sequences.len() >= parameters.outstanding_r2t as usize;
        if is_at_limit || self.failure.is_some() || self.is_unsolicited() {
            return None;
        }
        let start = self.sequences.back().map_or(self.received, |last| last.end);
        let bytes = end_of(self.chunks.back()?).saturating_sub(start).min(parameters.burst_bytes);
        let sequence = Sequence { transfer_tag: Some(transfer_tag), end: start + bytes };
        (bytes > 0 && self.sequences.push_back(sequence).is_ok()).then_some((start, bytes))
    }

    /// Gives everything back as failed, and expects nothing more.
    pub(super) fn recall(&mut self, context: &mut Context<'_>, nexus: &Nexus, task: TaskId) {
        self.fail(DeliveryFailure::Other);
        if self.is_unsolicited() {
            self.end_pdu(context, nexus, task, true);
        }
        self.sequences.clear();
        self.give_back(context, nexus);
    }

    /// Expects nothing more for a task that has ended, and so has had its chunks back.
    pub(super) fn forget(&mut self) {
        self.sequences.clear();
    }

    fn is_unsolicited(&self) -> bool {
        self.sequences.front().is_some_and(|sequence| sequence.transfer_tag.is_none())
    }
}

fn end_of(chunk: &Chunk) -> u32 {
    chunk.offset() + chunk.range().len() as u32
}
