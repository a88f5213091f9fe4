//! What the fabric needs from a card that is plugged into it.

use bareib_infiniband::PortNumber;
use bareib_platform::Instant;

/// A channel adapter, seen from its cables.
///
/// A packet is every byte from the LRH to the VCRC. An emulated cable corrupts nothing, so the two
/// CRC fields travel as zeros, and are computed when a packet is captured.
pub trait Adapter {
    /// A cable with a live switch port behind it was plugged into `port`, or pulled.
    fn set_cable(&mut self, now: Instant, port: PortNumber, plugged: bool);

    /// Whether the physical link is up: the cable is in, and the adapter has opened the port.
    fn is_link_up(&self, port: PortNumber) -> bool;

    /// Does the work that is due. If that yields a packet, appends it to `packet`, which is empty,
    /// and names the port that it leaves by. The fabric calls this until it returns `None`, or
    /// until the adapter has had its turn.
    fn transmit(&mut self, now: Instant, packet: &mut Vec<u8>) -> Option<PortNumber>;

    /// A packet arrives at `port`.
    fn receive(&mut self, now: Instant, port: PortNumber, packet: &[u8]);

    /// When [`transmit`](Self::transmit) next has work to do, which may be in the past.
    fn poll_at(&self) -> Option<Instant>;
}

impl<A: Adapter + ?Sized> Adapter for Box<A> {
    fn set_cable(&mut self, now: Instant, port: PortNumber, plugged: bool) {
        (**self).set_cable(now, port, plugged);
    }

    fn is_link_up(&self, port: PortNumber) -> bool {
        (**self).is_link_up(port)
    }

    fn transmit(&mut self, now: Instant, packet: &mut Vec<u8>) -> Option<PortNumber> {
        (**self).transmit(now, packet)
    }

    fn receive(&mut self, now: Instant, port: PortNumber, packet: &[u8]) {
        (**self).receive(now, port, packet);
    }

    fn poll_at(&self) -> Option<Instant> {
        (**self).poll_at()
    }
}

/// Names an adapter of the [`Fabric`](crate::Fabric) that issued it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AdapterId(pub(crate) usize);

impl AdapterId {
    /// How many adapters were added before this one.
    pub fn index(self) -> usize {
        self.0
    }
}
