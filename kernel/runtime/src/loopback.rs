//! Messages from the card to itself, on queue pairs that only `selftest` uses.

use core::task::Poll;

use bareib_infiniband::management::PortAttributes;
use bareib_infiniband::verbs::{
    Completion, ControlError, Destination, Peer, QpConfig, QpId, QpKind, QpParameters, QpState,
    ReceiveQueue, SrqId, Verbs, WorkError,
};
use bareib_infiniband::{Lid, Mtu, PortNumber, QKey, ServiceLevel};
use bareib_platform::{Arena, BufferPool, OutOfMemory};

/// Enough for several laps of each ring.
pub(crate) const MESSAGES: usize = 256;
/// Several packets at any MTU.
const BUFFER_BYTES: usize = 16 << 10;
/// A datagram lands behind room for a global route header.
const GRH_BYTES: usize = 40;
const QKEY: QKey = QKey(0x5e1f);
/// About 67 ms.
const ACK_TIMEOUT: u8 = 14;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Service {
    Datagram,
    Connected,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("a queue pair cannot start: {0}")]
    Start(#[from] ControlError),
    #[error("a queue pair has failed")]
    Stopped,
    #[error("a send has failed: {0}")]
    Send(WorkError),
    #[error("a receive has failed: {0}")]
    Receive(WorkError),
    #[error("a message of {0} bytes has arrived changed")]
    Changed(usize),
}

/// An active port, and a partition in which it may talk to itself.
#[derive(Clone, Copy)]
pub(crate) struct Way {
    pub(crate) port: PortNumber,
    lid: Lid,
    mtu: Mtu,
    pkey_index: u16,
}

impl Way {
    pub(crate) fn through(port: PortNumber, attributes: &PortAttributes) -> Option<Self> {
        let pkey_index = attributes.full_pkey_index().filter(|_| attributes.is_active())?;
        Some(Self {
            port,
            lid: attributes.port.lid,
            mtu: attributes.port.neighbour_mtu,
            pkey_index,
        })
    }

    pub(crate) fn longest_bytes(&self, service: Service) -> usize {
        if service == Service::Datagram { self.mtu.bytes().unwrap_or(1) } else { BUFFER_BYTES }
    }
}

struct Trial {
    service: Service,
    way: Way,
    has_started: bool,
    sent: usize,
    received: usize,
    failure: Option<Failure>,
}

impl Trial {
    /// Each message has another length, from the longest down, and other bytes.
    fn message(&self, number: usize) -> impl ExactSizeIterator<Item = u8> + use<> {
        let longest = self.way.longest_bytes(self.service);
        let bytes = longest - number * (longest - 1) / (MESSAGES - 1);
        (0..bytes).map(move |at| (at % 251 + number) as u8)
    }
}

pub(crate) struct Loopback {
    datagram: QpId,
    /// The sender, and the receiver.
    connected: [QpId; 2],
    srq: SrqId,
    /// One buffer each, so a message is sent only when the last is over.
    sends: BufferPool,
    own_receives: BufferPool,
    shared_receives: BufferPool,
    trial: Option<Trial>,
}

impl Loopback {
    pub(crate) fn new(verbs: &mut impl Verbs, arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let srq = verbs.declare_srq(arena, 1)?;
        let mut declare = |kind| verbs.declare_qp(arena, QpConfig::new(kind, 1, 1));
        Ok(Self {
            datagram: declare(QpKind::Datagram)?,
            connected: [declare(QpKind::Connected(srq))?, declare(QpKind::Connected(srq))?],
            srq,
            sends: BufferPool::new(arena, 1, BUFFER_BYTES)?,
            own_receives: BufferPool::new(arena, 1, BUFFER_BYTES)?,
            shared_receives: BufferPool::new(arena, 1, BUFFER_BYTES)?,
            trial: None,
        })
    }

    pub(crate) fn begin(&mut self, service: Service, way: Way) {
        self.trial =
            Some(Trial { service, way, has_started: false, sent: 0, received: 0, failure: None });
    }

    /// Returns how many messages had arrived.
    pub(crate) fn end(&mut self, verbs: &mut impl Verbs) -> usize {
        self.qps().into_iter().for_each(|qp| verbs.stop_qp(qp));
        self.trial.take().map_or(0, |trial| trial.received)
    }

    /// Ready once [`MESSAGES`] have come back whole, or one has not.
    pub(crate) fn poll(&mut self, verbs: &mut impl Verbs) -> Poll<Result<(), Failure>> {
        let is_unused = self.qps().iter().all(|&qp| verbs.qp_state(qp) == QpState::Stopped);
        let Some(trial) = &mut self.trial else { return Poll::Pending };
        trial.failure.map_or(Ok(()), Err)?;
        let Way { port, lid, mtu, pkey_index } = trial.way;
        let (ends, queue, receives) = match trial.service {
            Service::Datagram => {
                ([self.datagram; 2], ReceiveQueue::Own(self.datagram), &mut self.own_receives)
            }
            Service::Connected => {
                (self.connected, ReceiveQueue::Shared(self.srq), &mut self.shared_receives)
            }
        };
        let [sender, receiver] = ends;
        if !trial.has_started {
            // The last trial may still be stopping.
            trial.has_started = is_unused;
            if is_unused && trial.service == Service::Datagram {
                verbs.start_qp(sender, QpParameters::datagram(port, pkey_index, QKEY))?;
            } else if is_unused {
                for (own, other) in [(sender, receiver), (receiver, sender)] {
                    let mut peer = Peer::default();
                    (peer.lid, peer.qpn, peer.mtu) = (lid, verbs.qpn(other), mtu);
                    peer.ack_timeout = ACK_TIMEOUT;
                    verbs.start_qp(own, QpParameters::connected(port, pkey_index, peer))?;
                }
            }
            return Poll::Pending;
        }
        match ends.map(|qp| verbs.qp_state(qp)) {
            [QpState::Ready, QpState::Ready] => {}
            [QpState::Ready | QpState::Starting, QpState::Ready | QpState::Starting] => {
                return Poll::Pending;
            }
            _ => return Poll::Ready(Err(Failure::Stopped)),
        }
        if trial.received < trial.sent || self.sends.idle() == 0 {
            return Poll::Pending;
        } else if trial.sent == MESSAGES {
            return Poll::Ready(Ok(()));
        }
        verbs.refill(queue, receives);
        // The card must know of the receive before it can see the send.
        verbs.flush();
        let (message, mut buffer) =
            (trial.message(trial.sent), self.sends.take().expect("it is idle"));
        let bytes = message.len();
        buffer.iter_mut().zip(message).for_each(|(place, byte)| *place = byte);
        let destination = Destination::new(lid, verbs.qpn(receiver), QKEY, ServiceLevel(0));
        let destination = (trial.service == Service::Datagram).then_some(&destination);
        match verbs.post_send(sender, buffer, bytes, destination) {
            Ok(()) => trial.sent += 1,
            Err(buffer) => self.sends.put(buffer),
        }
        Poll::Pending
    }

    #[inline]
    pub(crate) fn owns(&self, completion: &Completion) -> bool {
        match *completion {
            Completion::Sent { qp, .. }
            | Completion::Received { queue: ReceiveQueue::Own(qp), .. } => {
                (self.datagram..=self.connected[1]).contains(&qp)
            }
            Completion::Received { queue, .. } => queue == ReceiveQueue::Shared(self.srq),
            _ => false,
        }
    }

    #[cold]
    pub(crate) fn complete(&mut self, completion: Completion) {
        // What an earlier trial has left comes back flushed, before the next one starts.
        let trial =
            self.trial.as_mut().filter(|trial| trial.has_started && trial.failure.is_none());
        match completion {
            Completion::Sent { buffer, result, .. } => {
                trial.into_iter().for_each(|trial| trial.failure = result.err().map(Failure::Send));
                self.sends.put(buffer);
            }
            Completion::Received { queue, buffer, result } => {
                let is_shared = queue == ReceiveQueue::Shared(self.srq);
                if let Some(trial) = trial {
                    let (message, skipped) =
                        (trial.message(trial.received), if is_shared { 0 } else { GRH_BYTES });
                    let changed = Failure::Changed(message.len());
                    match result.map(|arrival| buffer[..arrival.bytes].iter().skip(skipped)) {
                        Ok(arrived) if arrived.clone().copied().eq(message) => trial.received += 1,
                        other => {
                            trial.failure = Some(other.map_or_else(Failure::Receive, |_| changed))
                        }
                    }
                }
                if is_shared { &mut self.shared_receives } else { &mut self.own_receives }
                    .put(buffer);
            }
            _ => {}
        }
    }

    fn qps(&self) -> [QpId; 3] {
        [self.datagram, self.connected[0], self.connected[1]]
    }
}
