//! Posting receive buffers, telling the card of posts, and getting each back exactly once.

use bareib_infiniband::verbs::{
    Arrival, Completion, QpId, QpKind, QpState, ReceiveQueue, SrqId, WorkError,
};
use bareib_platform::{DmaBuffer, Registers};

use super::{Qp, Queues};
use crate::Counters;
use crate::error::Fault;
use crate::layout::Cqe;
use crate::pci::Bar;

use crate::ring::{CompletionQueue, segment};

const SEND_DOORBELL: usize = 0x14;
/// A card that names work it was never given cannot be trusted with the rest.
const IMPOSSIBLE: Fault = Fault::Impossible("completion");

/// The sends that one completion has ended, and that have not all been collected.
#[derive(Clone, Copy)]
pub(super) struct FinishedSends {
    qp: QpId,
    count: usize,
    /// The outcome of the last. Those before it succeeded, or they would have had completions.
    result: Result<(), WorkError>,
}

impl Queues {
    #[inline]
    pub(crate) fn post_receive(
        &mut self,
        queue: ReceiveQueue,
        buffer: DmaBuffer,
    ) -> Result<(), DmaBuffer> {
        let key = self.numbers.key();
        if let ReceiveQueue::Shared(id) = queue
            && let Some(ring) = self.srqs.get_mut(id.0)
        {
            return ring.post(buffer, key);
        }
        if let ReceiveQueue::Own(id) = queue
            && let Some(qp) = self.qps.get_mut(id.0).filter(|qp| qp.is_wanted())
            && let Some(ring) = &mut qp.receive
            && let Some(data) = segment(&buffer, buffer.capacity(), key)
        {
            self.unflushed.join(id);
            return qp.offered.buffers.push(buffer).map(|()| ring.post(data));
        }
        Err(buffer)
    }

    /// Tells the card of every post.
    #[inline]
    pub(crate) fn flush(&mut self, doorbells: &Bar<impl Registers>, counters: &mut Counters) {
        // Receives go first, so that they are there for the answers to these sends.
        self.srqs.iter_mut().for_each(|(_, ring)| ring.publish());

        while let Some(id) = self.unflushed.pop() {
            let qp = &mut self.qps[id];
            // The card may be resetting it, and what it holds comes back anyway.
            if matches!(qp.state, QpState::Stopping | QpState::Stopped) {
                continue;
            }
            if let Some(ring) = &mut qp.receive {
                ring.publish();
            }
            if let Some(blueflame) = &mut self.blueflame
                && let Some(bytes) = qp.send.lone_request_bytes().filter(|&it| blueflame.takes(it))
            {
                qp.send.end_batch(Some(qp.number));
                blueflame.send(doorbells, &qp.send, bytes);
                counters.blueflame_sends += 1;
            } else if qp.send.end_batch(None) {
                doorbells.write(self.numbers.uar_offset() + SEND_DOORBELL, qp.number.0 << 8);
                counters.send_doorbells += 1;
            }
        }
    }

    #[inline]
    pub(crate) fn next_completion(
        &mut self,
        completions: &mut CompletionQueue,
        counters: &mut Counters,
    ) -> Result<Option<Completion>, Fault> {
        if self.finished_sends.is_none() {
            if self.retiring.front().is_some()
                && let Some(flushed) = self.next_retired(completions.consumed())
            {
                return Ok(Some(flushed));
            }
            let Some(cqe) = completions.pop() else { return Ok(None) };
            counters.completions += 1;
            let id = self.find(cqe.qpn).filter(|&id| self.qps[id].state != QpState::Stopped);
            let id = id.ok_or(IMPOSSIBLE)?;
            if let Err(error) = cqe.result() {
                self.note_error(id, cqe.is_send, error, counters);
            }
            if !cqe.is_send {
                return self.received(id, &cqe).map(Some).ok_or(IMPOSSIBLE);
            }
            let Qp { send, sent, .. } = &self.qps[id];
            let count = send.completed_by(cqe.wqe_index, sent.requests()).ok_or(IMPOSSIBLE)?;
            self.finished_sends = Some(FinishedSends { qp: id, count, result: cqe.result() });
        }
        Ok(self.next_finished_send())
    }

    /// Whatever is not plainly such a datagram is left for [`next_completion`](Self::next_completion).
    #[inline(always)]
    pub(crate) fn next_datagram(
        &mut self,
        id: QpId,
        completions: &mut CompletionQueue,
        counters: &mut Counters,
    ) -> Option<(DmaBuffer, Arrival)> {
        let (cqe, qp) = (completions.peek()?, self.qps.get_mut(id.0)?);
        let is_plain = (cqe.qpn, cqe.is_send, cqe.result()) == (qp.number, false, Ok(()))
            && qp.state == QpState::Ready
            && self.finished_sends.is_none()
            && self.retiring.front().is_none()
            && cqe.bytes as usize <= qp.offered.buffers.front()?.capacity();
        if !is_plain {
            return None;
        }
        completions.skip();
        counters.completions += 1;
        Some((
            qp.offered.buffers.pop()?,
            datagram_arrival(id, qp.kind, &cqe, self.numbers.ip_offloads.checksums),
        ))
    }

    /// The next buffer that a card which is not running has let go of.
    pub(crate) fn next_after_failure(&mut self) -> Option<Completion> {
        let flushed = self.next_retired(u64::MAX);
        if flushed.is_some() || !self.emptying_srqs {
            return flushed;
        }
        let flushed = self.srqs.iter_mut().find_map(|(index, ring)| {
            Some(flushed_receive(ReceiveQueue::Shared(SrqId(index)), ring.take_any()?))
        });
        self.emptying_srqs = flushed.is_some();
        flushed
    }

    #[inline]
    fn next_finished_send(&mut self) -> Option<Completion> {
        let FinishedSends { qp, count, mut result } = self.finished_sends.take()?;
        let is_continued = self.qps[qp].sent.oldest_work().is_some_and(|it| it.is_continued);
        if let left @ 1.. = count - usize::from(!is_continued) {
            self.finished_sends = Some(FinishedSends { qp, count: left, result });
        }
        if count > 1 {
            result = Ok(());
        }
        self.finish_send(qp, result)
    }

    /// The oldest request on the send ring, which the card must have finished with.
    #[inline]
    fn finish_send(&mut self, qp: QpId, result: Result<(), WorkError>) -> Option<Completion> {
        match self.qps[qp].sent.buffers.pop() {
            Some(buffer) => Some(Completion::Sent { qp, buffer, result }),
            None => self.finish_sent_work(qp, result),
        }
    }

    /// The next buffer that a reset queue pair still holds, once its completions have been read.
    #[cold]
    fn next_retired(&mut self, consumed: u64) -> Option<Completion> {
        self.finish_retiring(consumed);
        let id = self.retiring.front().filter(|&id| self.qps[id].has_retired(consumed))?;
        let flushed = self
            .finish_send(id, Err(WorkError::Flushed))
            .or_else(|| self.finish_received_work(id, None))
            .or_else(|| {
                Some(flushed_receive(ReceiveQueue::Own(id), self.qps[id].offered.buffers.pop()?))
            })?;
        self.finish_retiring(consumed);
        Some(flushed)
    }

    /// Returns `None`, and takes no buffer, if the completion does not fit what was posted.
    #[inline]
    fn received(&mut self, id: QpId, cqe: &Cqe) -> Option<Completion> {
        let mut arrival = Arrival::new(id, cqe.bytes as usize);
        // The length in an error completion is junk.
        let fits =
            |buffer: &&DmaBuffer| cqe.result().is_err() || arrival.bytes <= buffer.capacity();
        let qp = &mut self.qps[id];
        let (queue, buffer) = if let QpKind::Connected(srq) = qp.kind {
            let ring = self.srqs.get_mut(srq.0)?;
            ring.get(cqe.wqe_index).filter(fits)?;
            (ReceiveQueue::Shared(srq), ring.take(cqe.wqe_index)?)
        } else if qp.kind == QpKind::Rdma {
            return self.finish_received_work(id, Some(cqe));
        } else {
            qp.offered.buffers.front().filter(fits)?;
            arrival = datagram_arrival(id, qp.kind, cqe, self.numbers.ip_offloads.checksums);
            (ReceiveQueue::Own(id), qp.offered.buffers.pop()?)
        };
        Some(Completion::Received { queue, buffer, result: cqe.result().map(|()| arrival) })
    }

    #[cold]
    fn note_error(&mut self, id: QpId, is_send: bool, error: WorkError, counters: &mut Counters) {
        let is_cause = error != WorkError::Flushed;
        let counter =
            if is_send { &mut counters.send_errors } else { &mut counters.receive_errors };
        *counter += u64::from(is_cause);
        let qp = &mut self.qps[id];
        if !is_send || qp.is_connected() {
            self.mark_failed(id);
        } else if is_cause {
            // Only the send queue has halted. It flushes what it holds, and can then go on.
            qp.progress.send_halts = qp.progress.send_halts.saturating_add(1);
            self.unsettled.join(id);
        }
    }
}

#[inline(always)]
fn datagram_arrival(id: QpId, kind: QpKind, cqe: &Cqe, has_checksums: bool) -> Arrival {
    let mut arrival = Arrival::new(id, cqe.bytes as usize);
    arrival.source_lid = cqe.source_lid;
    arrival.source_qpn = cqe.source_qpn;
    arrival.service_level = cqe.service_level;
    arrival.has_grh = cqe.has_grh;
    if matches!(kind, QpKind::GeneralServices(_)) {
        arrival.pkey_index = cqe.pkey_index();
    } else if has_checksums {
        arrival.has_good_checksums = cqe.has_good_checksums();
    }
    arrival
}

fn flushed_receive(queue: ReceiveQueue, buffer: DmaBuffer) -> Completion {
    Completion::Received { queue, buffer, result: Err(WorkError::Flushed) }
}
