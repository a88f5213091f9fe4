//! The driver as the network stack sees it.

use core::task::Poll;

use bareib_infiniband::verbs::{
    Arming, Completion, ControlError, Destination, Event, IpOffloads, LinkLayer, QpConfig, QpId,
    QpParameters, QpState, ReceiveQueue, SrqId, TxOffload, Verbs,
};
use bareib_infiniband::wire::mad::MAD_BYTES;
use bareib_infiniband::{Gid, Lid, PortNumber, Qpn};
use bareib_platform::{Arena, DmaBuffer, Instant, OutOfMemory, PciFunction};

use crate::Mlx4;
use crate::ring::CqEq;

impl<P: PciFunction> Mlx4<P> {
    /// Has `seed` pick the high bits of the queue pairs' numbers, from the card's next start on.
    pub fn vary_qpns(&mut self, seed: u32) {
        self.queues.qpn_seed = seed;
    }

    pub(crate) fn require_running(&self) -> Result<(), ControlError> {
        if self.is_running() { Ok(()) } else { Err(ControlError::NotRunning) }
    }

    /// The rings that the card writes, while they can be believed.
    #[inline]
    fn live_cq_eq(&self) -> Option<&CqEq> {
        self.cq_eq.as_ref().filter(|_| self.is_running())
    }

    /// Whether a completion or an event is waiting. It only reads memory.
    #[inline]
    pub fn has_pending(&self) -> bool {
        !self.outbox.is_empty()
            || self.queues.has_pending()
            || self.live_cq_eq().is_some_and(|CqEq { completions, events }| {
                completions.is_pending() || events.is_pending()
            })
    }
}

impl<P: PciFunction> Verbs for Mlx4<P> {
    fn declare_srq(&mut self, arena: &mut Arena, depth: usize) -> Result<SrqId, OutOfMemory> {
        self.assert_off();
        self.queues.declare_srq(arena, depth)
    }

    fn declare_qp(&mut self, arena: &mut Arena, config: QpConfig) -> Result<QpId, OutOfMemory> {
        self.assert_off();
        self.queues.declare_qp(arena, config)
    }

    fn declare_description(&mut self, description: &[u8; 64]) {
        self.assert_off();
        self.setup.description = Some(*description);
    }

    #[inline]
    fn poll(&mut self, now: Instant) {
        if let Err(fault) = self.advance(now) {
            self.fail(fault);
        }
    }

    fn poll_at(&self) -> Option<Instant> {
        self.next_deadline()
    }

    #[inline]
    fn next_event(&mut self) -> Option<Event> {
        if self.outbox.is_empty() {
            self.queues.next_changed().map(Event::QpChanged)
        } else {
            self.outbox.pop()
        }
    }

    fn arm(&mut self) -> Arming {
        if self.has_pending() {
            return Arming::MorePending;
        }
        if self.is_recovering() {
            return Arming::Failed;
        }
        if self.is_running() {
            let CqEq { completions, events } = CqEq::of(&mut self.cq_eq);
            let doorbells = &self.pci.doorbells;
            self.counters.arm_doorbells += u64::from(events.arm(doorbells))
                + u64::from(completions.arm(doorbells, self.queues.numbers()));
        }
        if self.has_pending() { Arming::MorePending } else { Arming::Armed }
    }

    fn link_layer(&self, port: PortNumber) -> Option<LinkLayer> {
        self.ports.link_layer(port)
    }

    fn submit_local_mad(
        &mut self,
        port: PortNumber,
        mad: &[u8; MAD_BYTES],
        sender: Option<Lid>,
    ) -> Result<(), ControlError> {
        self.require_running()?;
        self.ports.submit(port, mad, sender)
    }

    fn local_mad_reply(&mut self, port: PortNumber) -> Poll<Result<[u8; MAD_BYTES], ControlError>> {
        self.require_running()?;
        self.ports.reply(port)
    }

    fn qpn(&self, qp: QpId) -> Qpn {
        self.queues.qpn(qp)
    }

    #[inline]
    fn qp_state(&self, qp: QpId) -> QpState {
        self.queues.state(qp)
    }

    fn start_qp(&mut self, qp: QpId, parameters: QpParameters) -> Result<(), ControlError> {
        self.require_running()?;
        if !self.ports.offers(parameters.port, parameters.pkey_index) {
            return Err(ControlError::Invalid);
        }
        self.queues.start(qp, parameters)
    }

    fn stop_qp(&mut self, qp: QpId) {
        self.groups.detach(qp, None);
        self.queues.stop(qp);
    }

    fn attach(&mut self, qp: QpId, group: Gid) -> Result<(), ControlError> {
        self.require_running()?;
        if !group.is_multicast() || !self.queues.can_join_groups(qp) {
            return Err(ControlError::Invalid);
        }
        self.groups.attach(qp, self.queues.qpn(qp), group)
    }

    fn detach(&mut self, qp: QpId, group: Gid) {
        self.groups.detach(qp, Some(group));
    }

    fn is_attached(&self, qp: QpId, group: Gid) -> bool {
        self.groups.is_attached(qp, group)
    }

    #[inline]
    fn send_room(&self, qp: QpId) -> usize {
        self.queues.send_room(qp)
    }

    #[inline]
    fn post_send(
        &mut self,
        qp: QpId,
        buffer: DmaBuffer,
        bytes: usize,
        destination: Option<&Destination>,
    ) -> Result<(), DmaBuffer> {
        self.queues.post_send(qp, buffer, bytes, destination, &self.ports)
    }

    #[inline]
    fn ip_offloads(&self) -> IpOffloads {
        self.queues.numbers().ip_offloads
    }

    #[inline]
    fn post_offloaded(
        &mut self,
        qp: QpId,
        buffer: DmaBuffer,
        bytes: usize,
        destination: &Destination,
        offload: TxOffload,
    ) -> Result<(), DmaBuffer> {
        self.queues.post_offloaded(qp, buffer, bytes, destination, offload)
    }

    #[inline]
    fn post_receive(&mut self, queue: ReceiveQueue, buffer: DmaBuffer) -> Result<(), DmaBuffer> {
        if self.is_running() { self.queues.post_receive(queue, buffer) } else { Err(buffer) }
    }

    #[inline]
    fn flush(&mut self) {
        if self.is_running() {
            CqEq::of(&mut self.cq_eq).completions.publish();
            self.queues.flush(&self.pci.doorbells, &mut self.counters);
        }
    }

    #[inline]
    fn next_datagram(
        &mut self,
        qp: QpId,
    ) -> Option<(DmaBuffer, bareib_infiniband::verbs::Arrival)> {
        if !self.is_running() {
            return None;
        }
        self.queues.next_datagram(
            qp,
            &mut CqEq::of(&mut self.cq_eq).completions,
            &mut self.counters,
        )
    }

    #[inline]
    fn next_completion(&mut self) -> Option<Completion> {
        if !self.is_running() {
            return self.queues.next_after_failure();
        }
        let completions = &mut CqEq::of(&mut self.cq_eq).completions;
        self.queues.next_completion(completions, &mut self.counters).unwrap_or_else(|fault| {
            self.fail(fault);
            None
        })
    }
}
