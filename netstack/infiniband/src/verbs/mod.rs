//! What the network stack asks of an adapter. Another card family is another implementation.

mod control;
mod rdma;
mod work;

use core::task::Poll;

use bareib_platform::{Arena, BufferPool, DmaBuffer, Instant, OutOfMemory};
pub use control::*;
pub use rdma::*;
pub use work::*;

use crate::wire::mad::MAD_BYTES;
use crate::{Gid, Lid, PortNumber, Qpn};

/// A polled InfiniBand adapter. No call blocks.
///
/// - **Queues are declared once**, before the adapter is powered on, and last for ever.
/// - **Control calls state a wish.** [`poll`](Self::poll) carries it out, and an [`Event`] tells
///   when it is done.
/// - **Every buffer that is posted comes back in exactly one [`Completion`]**, whatever happens to
///   its queue or to the card, and only once the card can no longer touch it.
/// - **Posts are batched.** The card need not see one until [`flush`](Self::flush).
pub trait Verbs {
    /// Reserves a shared receive queue with room for `depth` buffers.
    fn declare_srq(&mut self, arena: &mut Arena, depth: usize) -> Result<SrqId, OutOfMemory>;

    /// Reserves a queue pair. IDs count up from zero in the order of these calls.
    fn declare_qp(&mut self, arena: &mut Arena, config: QpConfig) -> Result<QpId, OutOfMemory>;

    /// Has the firmware describe the node so, after each start: UTF-8, padded with zeros.
    fn declare_description(&mut self, description: &[u8; 64]);

    /// Advances bring-up, recovery and control calls, and reads the card's events.
    fn poll(&mut self, now: Instant);

    /// When [`poll`](Self::poll) next has something to do that no interrupt will announce.
    fn poll_at(&self) -> Option<Instant>;

    /// The next thing that changed. Events of one kind about one object may be merged.
    fn next_event(&mut self) -> Option<Event>;

    /// Asks for an interrupt at the next completion or event, and then checks for both once more.
    fn arm(&mut self) -> Arming;

    /// What a port speaks, or `None` if the card has no such port. Known once the card has started.
    fn link_layer(&self, port: PortNumber) -> Option<LinkLayer>;

    /// Hands a management datagram to the agents in the card's firmware.
    ///
    /// `sender` is where it came from, if it came over the wire: then its keys are checked. Each
    /// port takes one at a time, until [`local_mad_reply`](Self::local_mad_reply) is ready.
    fn submit_local_mad(
        &mut self,
        port: PortNumber,
        mad: &[u8; MAD_BYTES],
        sender: Option<Lid>,
    ) -> Result<(), ControlError>;

    /// The firmware's answer to the datagram last submitted on `port`.
    fn local_mad_reply(&mut self, port: PortNumber) -> Poll<Result<[u8; MAD_BYTES], ControlError>>;

    /// The number by which peers know a queue pair. Known once the card has started.
    fn qpn(&self, qp: QpId) -> Qpn;

    /// Where a queue pair is in its life.
    fn qp_state(&self, qp: QpId) -> QpState;

    /// Takes a stopped queue pair into service. Starting a port's QP0 also opens the port.
    fn start_qp(&mut self, qp: QpId, parameters: QpParameters) -> Result<(), ControlError>;

    /// Takes a queue pair out of service, from any state, and detaches it from its groups.
    ///
    /// It is [`QpState::Stopped`] only when all of its buffers have come back.
    fn stop_qp(&mut self, qp: QpId);

    /// Makes a datagram queue pair receive what arrives for `group`. Repeating it changes nothing.
    fn attach(&mut self, qp: QpId, group: Gid) -> Result<(), ControlError>;

    /// Undoes [`attach`](Self::attach).
    fn detach(&mut self, qp: QpId, group: Gid);

    /// Whether an [`attach`](Self::attach) has taken effect.
    fn is_attached(&self, qp: QpId, group: Gid) -> bool;

    /// How many more sends `qp` takes now. Zero unless it is [`QpState::Ready`].
    fn send_room(&self, qp: QpId) -> usize;

    /// Sends the first `bytes` of `buffer`. A datagram needs a `destination`; a connection has one.
    ///
    /// The buffer is given back if there is no room, or if the arguments do not fit each other.
    fn post_send(
        &mut self,
        qp: QpId,
        buffer: DmaBuffer,
        bytes: usize,
        destination: Option<&Destination>,
    ) -> Result<(), DmaBuffer>;

    /// What the card can do for IP in datagrams. Known once the card has started.
    fn ip_offloads(&self) -> IpOffloads;

    /// Like [`post_send`](Self::post_send), for a datagram that holds an IPoIB frame with an IPv4
    /// packet that needs a transmit offload. The buffer is also given back if the card lacks that.
    fn post_offloaded(
        &mut self,
        qp: QpId,
        buffer: DmaBuffer,
        bytes: usize,
        destination: &Destination,
        offload: TxOffload,
    ) -> Result<(), DmaBuffer>;

    /// Offers all of `buffer` for one incoming message.
    ///
    /// It is given back if the queue is full, the card is not running, or the queue is that of a
    /// queue pair that is neither starting nor ready.
    fn post_receive(&mut self, queue: ReceiveQueue, buffer: DmaBuffer) -> Result<(), DmaBuffer>;

    /// Posts the pool's idle buffers to `queue` for as long as it takes them.
    #[inline]
    fn refill(&mut self, queue: ReceiveQueue, pool: &mut BufferPool) {
        while let Some(buffer) = pool.take() {
            if let Err(refused) = self.post_receive(queue, buffer) {
                return pool.put(refused);
            }
        }
    }

    /// Tells the card of everything posted and consumed since the last call.
    ///
    /// The last send on each queue pair is signalled, so no buffer waits for later traffic.
    fn flush(&mut self);

    /// The next buffer to come back.
    fn next_completion(&mut self) -> Option<Completion>;

    /// The next completion, if it is that of a datagram which `qp` has received without an error.
    ///
    /// A stream of those costs less this way, as a [`Completion`] is large.
    #[inline]
    fn next_datagram(&mut self, _qp: QpId) -> Option<(DmaBuffer, Arrival)> {
        None
    }
}
