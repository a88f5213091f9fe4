//! A special queue pair with its buffers, kept in service.

use core::time::Duration;

use bareib_platform::{Arena, BufferPool, DmaBuffer, Instant, OutOfMemory};

use super::Counters;
use crate::verbs::{
    Arrival, Completion, Destination, Event, LinkLayer, QpConfig, QpId, QpKind, QpParameters,
    QpState, ReceiveQueue, Verbs, WorkError,
};
use crate::wire::mad::MAD_BYTES;
use crate::wire::packet::Grh;
use crate::{PortNumber, QKey};

const SEND_DEPTH: usize = 32;
/// Every node of a large subnet may ask for a connection in the same moment.
const RECEIVE_DEPTH: usize = 256;
/// Keeps a queue pair that cannot start from occupying the firmware.
const RESTART_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct MadQueue {
    pub(super) qp: QpId,
    pub(super) port: PortNumber,
    qkey: QKey,
    idle_sends: BufferPool,
    idle_receives: BufferPool,
    /// Whether the card is running.
    is_running: bool,
    /// When `maintain` has something to do.
    pub(super) maintain_at: Option<Instant>,
    start_after: Instant,
}

impl MadQueue {
    pub(super) fn new(
        verbs: &mut impl Verbs,
        arena: &mut Arena,
        port: PortNumber,
        kind: QpKind,
        qkey: QKey,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self {
            qp: verbs.declare_qp(arena, QpConfig::new(kind, SEND_DEPTH, RECEIVE_DEPTH))?,
            port,
            qkey,
            idle_sends: BufferPool::new(arena, SEND_DEPTH, MAD_BYTES)?,
            idle_receives: BufferPool::new(arena, RECEIVE_DEPTH, Grh::BYTES + MAD_BYTES)?,
            is_running: false,
            maintain_at: None,
            start_after: Instant::ZERO,
        })
    }

    /// Returns whether the event concerns this queue.
    pub(super) fn handle_event(&mut self, event: &Event) -> bool {
        match *event {
            Event::Started => self.is_running = true,
            Event::Failed(_) => self.is_running = false,
            Event::QpChanged(qp) if qp == self.qp => {}
            _ => return false,
        }
        self.maintain_at = Some(Instant::ZERO);
        true
    }

    pub(super) fn is_usable(&self, verbs: &impl Verbs) -> bool {
        self.is_running && verbs.link_layer(self.port) == Some(LinkLayer::InfiniBand)
    }

    /// Starts or restarts the queue pair, and posts the receive buffers that have come back.
    #[inline]
    pub(super) fn maintain(&mut self, now: Instant, verbs: &mut impl Verbs) {
        if self.maintain_at.take_if(|at| *at <= now).is_none() || !self.is_usable(verbs) {
            return;
        }
        match verbs.qp_state(self.qp) {
            QpState::Stopped => {
                if now >= self.start_after {
                    self.start_after = now + RESTART_INTERVAL;
                    // A refusal leaves it stopped, and the next round tries again.
                    _ = verbs.start_qp(self.qp, QpParameters::datagram(self.port, 0, self.qkey));
                }
                self.maintain_at = Some(self.start_after);
            }
            QpState::Failed => verbs.stop_qp(self.qp),
            QpState::Starting | QpState::Ready | QpState::Stopping => {}
        }
        verbs.refill(ReceiveQueue::Own(self.qp), &mut self.idle_receives);
    }

    pub(super) fn has_sends_out(&self) -> bool {
        self.idle_sends.lent() > 0
    }

    /// Returns whether there was room.
    pub(super) fn send(
        &mut self,
        verbs: &mut impl Verbs,
        mad: &[u8; MAD_BYTES],
        destination: &Destination,
    ) -> bool {
        let Some(mut buffer) = self.idle_sends.take() else { return false };
        buffer.copy_from_slice(mad);
        let refused = verbs.post_send(self.qp, buffer, MAD_BYTES, Some(destination));
        refused.map_err(|buffer| self.idle_sends.put(buffer)).is_ok()
    }

    /// Takes a buffer back, and returns the datagram in it, if any.
    pub(super) fn complete(
        &mut self,
        completion: Completion,
        counters: &mut Counters,
    ) -> Option<([u8; MAD_BYTES], Arrival)> {
        let result = match completion {
            Completion::Rdma { .. } => unreachable!("management posts only sends and receives"),
            Completion::Sent { buffer, result, .. } => {
                self.idle_sends.put(buffer);
                result.map(|()| None)
            }
            Completion::Received { buffer, result, .. } => {
                let result = result.map(|arrival| read(&buffer, arrival, counters));
                self.idle_receives.put(buffer);
                self.maintain_at = Some(Instant::ZERO);
                result
            }
        };
        counters.mad_card_errors += u64::from(result.is_err_and(|it| it != WorkError::Flushed));
        result.ok()?
    }
}

fn read(
    buffer: &DmaBuffer,
    arrival: Arrival,
    counters: &mut Counters,
) -> Option<([u8; MAD_BYTES], Arrival)> {
    let mad = buffer.get(Grh::BYTES..arrival.bytes).and_then(<[u8]>::first_chunk);
    counters.mad_malformed += u64::from(mad.is_none());
    Some((*mad?, arrival))
}
