//! What lies below this layer: something that carries IP packets.

use core::net::IpAddr;
use core::ops::{DerefMut, Range};

use bareib_platform::DmaBuffer;

/// Carries IP packets to their next hop, which it chooses itself.
pub trait Link {
    /// Room for one packet.
    type Packet: DerefMut<Target = [u8]>;

    /// Chooses the interface that the following calls are about, on a link that has several.
    #[inline]
    fn select(&mut self, _interface: usize) {}

    /// Whether packets for `destination` can leave now. If not, the link starts to find a way.
    fn route(&mut self, destination: IpAddr) -> Route;

    /// Room for a packet of exactly `bytes`, which must then be sent.
    fn allocate(&mut self, bytes: usize) -> Option<Self::Packet>;

    /// Sends a packet, queues it until the next hop is known, or drops and counts it.
    fn send(&mut self, destination: IpAddr, packet: Self::Packet);

    /// Like [`send`](Self::send), for a packet that needs a transmit offload. It is called only
    /// within the room and the [`Abilities`] that [`route`](Self::route) has just stated.
    fn send_offloaded(&mut self, _destination: IpAddr, _packet: Self::Packet, offload: Offload) {
        unreachable!("a link without abilities is not asked for {offload:?}");
    }
}

/// What a route does beyond carrying packets as they are. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// It takes [`Offload::Checksums`].
    pub checksums: bool,
    /// It takes [`Offload::Segments`] for packets up to this size.
    pub large_send_bytes: Option<usize>,
    /// It repairs its own losses.
    pub is_reliable: bool,
}

/// A transmit offload: what the link is to do to an IPv4 packet, whose checksum fields are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offload {
    /// Fill in the checksums of the IP header and of TCP or UDP.
    Checksums,
    /// LSO: cut a TCP segment into many, and fill in the checksums of each.
    Segments {
        /// The size of the IP and TCP headers.
        header_bytes: u8,
        /// The most data in each.
        segment_bytes: u16,
    },
}

/// An IP packet that has arrived, in the link's own buffer.
#[derive(Debug)]
pub struct Inbound {
    /// The buffer.
    pub buffer: DmaBuffer,
    /// Where in it the packet is.
    pub range: Range<usize>,
    /// What the link knows of its checksums.
    pub checksums: Checksums,
}

/// What a link knows of the checksums of a packet that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checksums {
    /// They may be right or wrong.
    Unknown,
    /// That of an IPv4 header is right. So is that of TCP or UDP, unless it is a fragment.
    Verified,
}

/// Whether a destination can be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// Packets can leave now.
    Ready {
        /// The largest packet that gets there.
        mtu: usize,
        /// How many packets are sure to be accepted. At least one.
        room: usize,
        /// What else the route does.
        abilities: Abilities,
    },
    /// Not yet: the next hop is being found, or the queue towards it is full.
    Wait,
    /// The link is down, there is no next hop, or it did not answer.
    Unreachable,
}

impl Route {
    /// A route that is ready, and has no further abilities.
    pub fn ready(mtu: usize, room: usize) -> Self {
        Self::Ready { mtu, room, abilities: Abilities::default() }
    }
}
