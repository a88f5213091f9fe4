//! How an interface is set up, and the sizes of its tables.

use core::fmt;
use core::net::Ipv4Addr;

use bareib_infiniband::{PKey, PortNumber};
use bareib_sockets::InterfaceAddress;

/// How unicast packets travel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Over a reliable connection to each peer that offers one, and otherwise as datagrams.
    #[default]
    Connected,
    /// Always as datagrams.
    Datagram,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connected => "connected",
            Self::Datagram => "datagram",
        })
    }
}

/// What an [`Ipoib`](crate::Ipoib) is built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Our address. Without one the link comes up, but answers nobody.
    pub address: Option<InterfaceAddress>,
    /// The next hop for other subnets.
    pub gateway: Option<Ipv4Addr>,
    /// How unicast packets travel.
    pub mode: Mode,
    /// The partition.
    pub pkey: PKey,
    /// The port, or `None` for whichever is active.
    pub port: Option<PortNumber>,
    /// How many neighbours are remembered, from 1 to 1024.
    pub neighbours: usize,
    /// How many connections there can be. Talking to a peer takes two, one each way.
    pub connections: usize,
    /// The depth of the datagram send queue.
    pub datagram_sends: usize,
    /// How many datagrams can arrive between two polls.
    pub datagram_receives: usize,
    /// The depth of each connection's send queue.
    pub connected_sends: usize,
    /// How many frames can arrive over all connections between two polls.
    pub connected_receives: usize,
    /// How many send buffers there are for frames of up to 4 KiB.
    pub small_buffers: usize,
    /// How many there are for larger ones.
    pub large_buffers: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            address: None,
            gateway: None,
            mode: Mode::default(),
            pkey: PKey::DEFAULT,
            port: None,
            neighbours: 512,
            connections: 128,
            datagram_sends: 256,
            datagram_receives: 2048,
            connected_sends: 64,
            connected_receives: 255,
            small_buffers: 1024,
            large_buffers: 128,
        }
    }
}
