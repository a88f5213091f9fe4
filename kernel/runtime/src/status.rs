//! What a node says about itself, on its console and over HTTP alike.

use core::fmt::{self, Display};
use core::net::IpAddr;

use bareib_infiniband::PortNumber;
use bareib_infiniband::management::PORTS;
use bareib_ipoib::Ipoib;
use bareib_platform::{Counter, Instant};
use bareib_sockets::Sockets;
use bareib_storage::Storage;

use crate::disks::DiskStatus;
use crate::metrics::paged;
use crate::scheduler::Entry;
use crate::{Gauge, Interface, LogBook, Metric, Metrics, NodeSettings, PortStatus};

/// The prefix of a link-local address, and of any that is formed from a router's advertisement.
const AUTOMATIC_PREFIX_BITS: u8 = 64;

/// The parts of a node that have something to report, but for its sockets.
#[derive(Clone, Copy)]
pub struct Status<'a> {
    /// The time since boot.
    pub now: Instant,
    /// The settings that belong to no service.
    pub settings: &'a NodeSettings,
    /// Every `key=value` that the node was started with, a line each, but for the values of secrets.
    pub shown_settings: &'a str,
    /// The log's recent lines, and the time of day.
    pub log: &'a LogBook,
    /// The card and its link.
    pub interface: &'a dyn Interface,
    /// The exports, if any service uses disks.
    pub storage: Option<&'a Storage>,
    pub(crate) disks: Option<&'a dyn DiskStatus>,
    pub(crate) services: [&'a [Entry]; 2],
}

impl<'a> Status<'a> {
    /// The version of bareib.
    pub fn version(&self) -> &'static str {
        env!("CARGO_PKG_VERSION")
    }

    /// The commit that it was built from, if its source said.
    pub fn commit(&self) -> Option<&'static str> {
        Some(env!("BAREIB_COMMIT")).filter(|commit| !commit.is_empty())
    }

    /// The port on which the node has this address now.
    pub fn port_of(&self, address: IpAddr) -> Option<PortNumber> {
        let mut links = self.interface.links().iter();
        let link = links.find(|link| Self::addresses(link).any(|(own, _)| own == address))?;
        link.state().info().ok().map(|info| info.port).or(link.config().port)
    }

    /// Whether a link is up, with its address on the subnet or the reason why not.
    pub fn link(link: &Ipoib) -> impl Display {
        fmt::from_fn(|f| match link.state().info() {
            Ok(info) => write!(f, "up ({info})"),
            Err(reason) => write!(f, "down ({reason})"),
        })
    }

    /// Each IP address that a link uses, and the length of its prefix in bits.
    pub fn addresses(link: &Ipoib) -> impl Iterator<Item = (IpAddr, u8)> + use<> {
        let (addresses, fixed) = (link.addresses(), link.config().address6);
        let v4 = addresses.v4.map(|own| (own.address().into(), own.prefix_bits()));
        v4.into_iter().chain(addresses.v6.into_iter().map(move |own| {
            let fixed = fixed.filter(|fixed| fixed.address() == own);
            (own.into(), fixed.map_or(AUTOMATIC_PREFIX_BITS, |fixed| fixed.prefix_bits()))
        }))
    }

    /// Each of the card's ports.
    pub fn ports(&self) -> impl Iterator<Item = PortStatus> + use<'a> {
        let interface = self.interface;
        PORTS.into_iter().filter_map(move |port| interface.port(port))
    }

    /// Gives `field` a label and a line for each disk and each export.
    pub fn describe_disks(&self, field: &mut dyn FnMut(&str, &dyn Display)) {
        self.disks
            .zip(self.storage)
            .into_iter()
            .for_each(|(it, storage)| it.describe(storage, field));
    }

    /// Gives `visit` every metric of the node, but for those of the service that asks.
    pub fn metrics(&self, sockets: &Sockets, visit: &mut dyn FnMut(Metric)) {
        let out = &mut Metrics(visit);
        self.interface.metrics(sockets, out);
        self.disks.zip(self.storage).into_iter().for_each(|(it, storage)| it.metrics(storage, out));
        self.services.iter().copied().flatten().for_each(|service| service.metrics(out));
    }

    /// The counters among those.
    pub fn counters(self, sockets: &Sockets) -> impl Iterator<Item = Counter> {
        self.select(sockets, |it| if let Metric::Counter(it) = it { Some(it) } else { None })
    }

    /// The gauges among those.
    pub fn gauges(self, sockets: &Sockets) -> impl Iterator<Item = Gauge> {
        self.select(sockets, |it| if let Metric::Gauge(it) = it { Some(it) } else { None })
    }

    fn select<T>(
        self,
        sockets: &Sockets,
        pick: fn(Metric) -> Option<T>,
    ) -> impl Iterator<Item = T> {
        paged(move |visit| {
            self.metrics(sockets, &mut |it| pick(it).into_iter().for_each(&mut *visit))
        })
    }
}
