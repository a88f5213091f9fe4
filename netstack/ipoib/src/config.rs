//! How an interface is set up, and the sizes of its tables.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bareib_infiniband::{PKey, PortNumber};
use bareib_sockets::InterfaceAddress;

use crate::wire::{CONNECTED_FRAME_BYTES, CONNECTED_MTU, DATAGRAM_FRAME_BYTES};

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

/// An IPv6 address of ours, and the size of its subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InterfaceAddress6 {
    address: Ipv6Addr,
    prefix_bits: u8,
}

impl InterfaceAddress6 {
    /// `None` if the prefix is longer than 128 bits, or no host can have that address.
    pub fn new(address: Ipv6Addr, prefix_bits: u8) -> Option<Self> {
        (prefix_bits <= 128 && Self::is_host(address)).then_some(Self { address, prefix_bits })
    }

    /// Whether `address` can be that of a single host on a network.
    #[inline]
    pub fn is_host(address: Ipv6Addr) -> bool {
        !(address.is_unspecified()
            || address.is_loopback()
            || address.is_multicast()
            || address.to_ipv4_mapped().is_some())
    }

    /// The address itself.
    pub fn address(self) -> Ipv6Addr {
        self.address
    }

    /// The length of the subnet's prefix.
    pub fn prefix_bits(self) -> u8 {
        self.prefix_bits
    }

    /// Whether `other` is on the same subnet.
    #[inline]
    pub fn contains(self, other: Ipv6Addr) -> bool {
        (self.address.to_bits() ^ other.to_bits()).leading_zeros() >= self.prefix_bits.into()
    }
}

impl fmt::Display for InterfaceAddress6 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix_bits)
    }
}

/// Multicast groups to listen to, of either family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupList([Option<IpAddr>; Self::CAPACITY]);

/// Why a [`GroupList`] does not take an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GroupError {
    /// It is not that of a group.
    #[error("{0} is not a multicast address")]
    NotMulticast(IpAddr),
    /// The list is full.
    #[error("at most {} groups can be joined", GroupList::CAPACITY)]
    TooMany,
}

impl GroupList {
    /// How many groups it holds.
    pub const CAPACITY: usize = 8;

    /// Adds `group`, unless it is there already.
    pub fn add(&mut self, group: IpAddr) -> Result<(), GroupError> {
        if !group.is_multicast() {
            return Err(GroupError::NotMulticast(group));
        }
        let slot = self.0.iter_mut().find(|slot| slot.is_none_or(|it| it == group));
        *slot.ok_or(GroupError::TooMany)? = Some(group);
        Ok(())
    }

    /// The groups, in the order they were added.
    pub fn iter(&self) -> impl Iterator<Item = IpAddr> + Clone + '_ {
        self.0.iter().flatten().copied()
    }
}

/// What an [`Ipoib`](crate::Ipoib) is built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Our IPv4 address.
    pub address: Option<InterfaceAddress>,
    /// The next hop for other subnets.
    pub gateway: Option<Ipv4Addr>,
    /// An IPv6 address, beside the link-local one and those that routers advertise.
    pub address6: Option<InterfaceAddress6>,
    /// The next hop for other IPv6 subnets, in place of any router that advertises itself.
    pub gateway6: Option<Ipv6Addr>,
    /// Multicast groups to listen to, beside those that every host does.
    pub groups: GroupList,
    /// How unicast packets travel.
    pub mode: Mode,
    /// The largest IP packet that is sent, whatever a neighbour would take. At least 1280.
    pub mtu: usize,
    /// Whether the card makes and checks the checksums of datagrams, if it can.
    pub checksum_offload: bool,
    /// Whether the card cuts large TCP segments into datagrams, if it can. It needs
    /// `checksum_offload`.
    pub segmentation_offload: bool,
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
            address6: None,
            gateway6: None,
            groups: GroupList::default(),
            mode: Mode::default(),
            mtu: CONNECTED_MTU,
            checksum_offload: true,
            segmentation_offload: true,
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

impl Config {
    /// Provides enough send buffers to fill a send queue, and no fewer than by default.
    pub fn fit_send_buffers(&mut self) {
        let default = Self::default();
        self.small_buffers = default.small_buffers.max(2 * self.datagram_sends);
        self.large_buffers = default.large_buffers.max(2 * self.connected_sends);
    }

    /// How many sends and receives can be with the adapter at once.
    pub fn requests(&self) -> usize {
        let connected = self.connections * self.connected_sends + self.connected_receives;
        self.datagram_sends + self.datagram_receives + self.if_connected(connected)
    }

    /// About how much memory the send and receive buffers take.
    pub fn buffer_bytes(&self) -> usize {
        let large = self.if_connected(self.large_buffers + self.connected_receives);
        (self.small_buffers + self.datagram_receives) * DATAGRAM_FRAME_BYTES
            + large * CONNECTED_FRAME_BYTES
    }

    fn if_connected(&self, count: usize) -> usize {
        if self.mode == Mode::Connected { count } else { 0 }
    }
}
