//! smoltcp, and every workaround for it. No other module names that crate.
//!
//! The rest of this crate sees a TCP [`Socket`] for each connection, and one [`Engine`] that they
//! share. What is in here depends on behaviour that smoltcp does not promise, so a new release of
//! it means a review of this module, and of no other.

mod clock;
mod congestion;
mod device;
mod direct;
mod guard;
mod input;
mod output;
mod skipping;
mod socket;

/// Stateless views of headers, which need no workaround.
pub(crate) mod wire {
    pub(crate) use smoltcp::wire::{
        IPV4_HEADER_LEN, IPV6_HEADER_LEN, IPV6_MIN_MTU, IpProtocol, Ipv4Packet, Ipv6Packet,
        TCP_HEADER_LEN, UDP_HEADER_LEN, UdpPacket,
    };
}

use bareib_platform::{Arena, OutOfMemory};

use self::device::Interfaces;
use self::direct::Spares;
pub(crate) use self::input::{Phase, Segment};
pub(crate) use self::output::Path;
pub(crate) use self::skipping::Position;
pub(crate) use self::socket::{Socket, receive_buffer_bytes};
use crate::Direct;
use crate::ip::MAX_PACKET_BYTES;

/// What all sockets share. It holds no state of any connection.
pub(crate) struct Engine {
    interfaces: Interfaces,
    /// Takes the packets for which the link has no room.
    discard: &'static mut [u8],
    spares: Spares,
}

impl Engine {
    pub(crate) fn new(
        arena: &mut Arena,
        direct: Direct,
        random: fastrand::Rng,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self {
            interfaces: Interfaces::new(random),
            discard: arena.bytes(MAX_PACKET_BYTES)?,
            spares: Spares::new(arena, direct)?,
        })
    }
}
