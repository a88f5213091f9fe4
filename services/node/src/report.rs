//! What a node says about itself, on its console and over HTTP alike.

use core::fmt::Display;
use core::net::IpAddr;

use bareib_infiniband::management::Management;
use bareib_ipoib::Ipoib;
use bareib_mlx4::Mlx4;
use bareib_monitor::{Gauge, LinkUp, Neighbour, Source};
use bareib_perftest::Bench;
use bareib_platform::{Counter, Instant, PciFunction};
use bareib_rdma::Endpoints;
use bareib_sockets::Sockets;
use bareib_storage::Export;

use crate::Settings;
use crate::appliance::Appliance;
use crate::lease::LeaseKeeper;
use crate::spin::Spinner;

/// The prefix of a link-local address, and of any that is formed from a router's advertisement.
const AUTOMATIC_PREFIX_BITS: u8 = 64;

/// The parts of a node that have something to report, but for its sockets.
pub(crate) struct Report<'a, P: PciFunction> {
    pub(crate) now: Instant,
    pub(crate) settings: &'a Settings,
    pub(crate) card: &'a Mlx4<P>,
    pub(crate) management: &'a Management,
    pub(crate) ipoib: &'a Ipoib,
    pub(crate) endpoints: &'a Endpoints,
    pub(crate) dhcp: Option<&'a LeaseKeeper>,
    pub(crate) spinner: &'a Spinner,
    pub(crate) appliance: &'a Appliance<P>,
    /// Only the monitor is told of it this way.
    pub(crate) rdma_bench: Option<&'a Bench>,
}

impl<P: PciFunction> Report<'_, P> {
    /// Numbers that only grow.
    pub(crate) fn all_counters(&self, sockets: &Sockets) -> impl Iterator<Item = Counter> + use<P> {
        (self.ipoib.counters().described())
            .chain(self.ipoib.connection_counters().described())
            .chain(sockets.counters().described())
            .chain(self.dhcp.map(|dhcp| dhcp.client.counters().described()).into_iter().flatten())
            .chain(self.endpoints.counters().described())
            .chain(self.management.counters().described())
            .chain(self.card.counters().described())
            .chain(self.spinner.counters.described())
            .chain(self.appliance.counters())
    }

    /// How much of each resource is in use.
    pub(crate) fn all_gauges(&self, sockets: &Sockets) -> impl Iterator<Item = Gauge> + use<P> {
        let (usage, transactions) = (self.ipoib.usage(), self.management.open_transactions());
        let storage = self.appliance.storage.usage();
        let gauges = [
            ("neighbours", "Entries in the neighbour table.", usage.neighbours),
            ("groups", "Multicast groups joined or being joined.", usage.groups),
            ("rc_connections", "Reliable connections, open or closing.", usage.connections),
            ("rdma_in_use", "RDMA connections, open or closing.", self.endpoints.in_use()),
            ("tcp_connections", "TCP connections that hold buffers.", sockets.connections_in_use()),
            ("send_buffers", "Send buffers that wait or are with the card.", usage.send_buffers),
            ("mad_transactions", "Management requests without an outcome.", transactions),
            ("storage_clients", "Sessions that are attached to an export.", storage.clients),
            (
                "storage_buffers",
                "Data buffers that are with a session or a drive.",
                storage.buffers,
            ),
            ("storage_operations", "Block operations that are under way.", storage.operations),
        ];
        gauges
            .into_iter()
            .map(|(name, description, count)| Gauge::new(name, description, count as u64))
    }
}

impl<P: PciFunction> Source for Report<'_, P> {
    fn name(&self) -> Option<&str> {
        self.settings.name()
    }

    fn version(&self) -> &str {
        env!("CARGO_PKG_VERSION")
    }

    fn card(&self) -> Option<impl Display> {
        self.card.info()
    }

    fn mode(&self) -> impl Display {
        self.settings.link.mode
    }

    fn link(&self) -> Result<LinkUp, impl Display> {
        let link = self.ipoib.state().info();
        link.map(|it| {
            LinkUp::new(it.port, it.lid, it.pkey, it.hardware.to_bytes(), it.datagram_mtu)
        })
    }

    fn addresses(&self) -> impl Iterator<Item = (IpAddr, u8)> {
        let (addresses, fixed) = (self.ipoib.addresses(), self.settings.link.address6);
        let v4 = addresses.v4.map(|own| (own.address().into(), own.prefix_bits()));
        v4.into_iter().chain(addresses.v6.into_iter().map(move |own| {
            let fixed = fixed.filter(|fixed| fixed.address() == own);
            (own.into(), fixed.map_or(AUTOMATIC_PREFIX_BITS, |fixed| fixed.prefix_bits()))
        }))
    }

    fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        self.ipoib.neighbours(self.now).map(|info| {
            let mut neighbour = Neighbour::new(info.address, info.state.name());
            neighbour.link_address = info.hardware.map(|hardware| hardware.to_bytes());
            (neighbour.lid, neighbour.connected, neighbour.mtu) =
                (info.lid, info.is_connected, info.mtu);
            neighbour
        })
    }

    fn exports(&self) -> &[Export] {
        self.appliance.storage.exports()
    }

    fn gauges(&self, sockets: &Sockets) -> impl Iterator<Item = Gauge> {
        self.all_gauges(sockets)
    }

    fn counters(&self, sockets: &Sockets) -> impl Iterator<Item = Counter> {
        let bench = self.rdma_bench.map(|bench| bench.counters().described());
        self.all_counters(sockets).chain(bench.into_iter().flatten())
    }
}
