//! What a node tells the monitor about itself.

use core::fmt::Display;
use core::net::IpAddr;

use bareib_infiniband::{Lid, PKey, PortNumber};
use bareib_platform::{Counter, Instant};
pub use bareib_runtime::Gauge;
use bareib_runtime::{PortStatus, Status};
use bareib_sockets::Sockets;
use bareib_storage::Exports;

use crate::Counters;
use crate::text::seconds;

/// A node's state. It is read only when a request needs it, so it should be a few references.
///
/// The methods that may need the node's sockets are lent them, since the monitor holds them then.
pub trait Source {
    /// The node's name, if it has one. It may be any text.
    fn name(&self) -> Option<&str>;

    /// The version of the software.
    fn version(&self) -> &str;

    /// The card's model and firmware, once they are known.
    fn card(&self) -> Option<impl Display>;

    /// The IPoIB mode: `connected` or `datagram`.
    fn mode(&self) -> impl Display;

    /// The first link that is up, or why none is.
    fn link(&self) -> Result<LinkUp, impl Display>;

    /// Each of the card's ports, and its own link if it is an interface of its own.
    fn ports(&self) -> impl Iterator<Item = (PortStatus, Option<Result<LinkUp, impl Display>>)> {
        core::iter::empty::<(_, Option<Result<_, &str>>)>()
    }

    /// Each IP address in use, and the length of its prefix in bits.
    fn addresses(&self) -> impl Iterator<Item = (IpAddr, u8)>;

    /// The neighbour table.
    fn neighbours(&self) -> impl Iterator<Item = Neighbour>;

    /// The disks that it serves, or would.
    fn exports(&self) -> Exports<'_> {
        self.status().and_then(|it| it.storage).map(|it| it.exports()).unwrap_or_default()
    }

    /// All that a whole node has to say, if it is one: its verdict, drives, pools, sessions and log.
    fn status(&self) -> Option<Status<'_>> {
        None
    }

    /// How much of each resource is in use.
    fn gauges(&self, sockets: &Sockets) -> impl Iterator<Item = Gauge>;

    /// Every counter but the monitor's own. The page plots `rx_bytes` and `tx_bytes`.
    fn counters(&self, sockets: &Sockets) -> impl Iterator<Item = Counter>;
}

/// A link that is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkUp {
    pub(crate) port: PortNumber,
    pub(crate) lid: Lid,
    pub(crate) pkey: PKey,
    pub(crate) link_address: [u8; 20],
    pub(crate) datagram_mtu: usize,
}

impl LinkUp {
    /// `datagram_mtu` is the largest IP packet that fits a datagram.
    pub fn new(
        port: PortNumber,
        lid: Lid,
        pkey: PKey,
        link_address: [u8; 20],
        datagram_mtu: usize,
    ) -> Self {
        Self { port, lid, pkey, link_address, datagram_mtu }
    }
}

/// An entry of the neighbour table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Neighbour {
    /// Its IP address.
    pub ip: IpAddr,
    /// How far it is resolved, as a lower-case word.
    pub state: &'static str,
    /// Its link address, once it has answered.
    pub link_address: Option<[u8; 20]>,
    /// Its LID, once the path is known.
    pub lid: Option<Lid>,
    /// Whether packets go to it over a connection.
    pub connected: bool,
    /// The largest IP packet that gets there, once that is known.
    pub mtu: Option<usize>,
}

impl Neighbour {
    /// A neighbour of which nothing else is known yet.
    pub fn new(ip: IpAddr, state: &'static str) -> Self {
        Self { ip, state, link_address: None, lid: None, connected: false, mtu: None }
    }
}

/// Everything that a response is made from.
pub(crate) struct Snapshot<'a, S> {
    pub(crate) now: Instant,
    pub(crate) node: &'a S,
    pub(crate) sockets: &'a Sockets,
    pub(crate) own_counters: &'a Counters,
}

impl<S: Source> Snapshot<'_, S> {
    pub(crate) fn gauges(&self) -> impl Iterator<Item = Gauge> {
        self.node.gauges(self.sockets)
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = Counter> {
        self.node.counters(self.sockets).chain(self.own_counters.described())
    }

    /// The clock starts at boot.
    pub(crate) fn uptime_seconds(&self) -> impl Display {
        seconds(self.now - Instant::ZERO)
    }
}
