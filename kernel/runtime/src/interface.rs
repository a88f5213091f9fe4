//! A card and its link, as services see them.

use core::task::Poll;

use bareib_dhcp::{ClientId, Dhcp};
use bareib_infiniband::management::{Management, PORTS};
use bareib_infiniband::verbs::LinkLayer;
use bareib_infiniband::{Card, Guid, PortNumber};
use bareib_ipoib::Ipoib;
use bareib_platform::{Instant, Report};
use bareib_rdma::Rdma;
use bareib_sockets::Sockets;

use crate::network::Network;
use crate::{CardTest, Metrics, Verdict};

/// A card of any family, and the IPoIB link over it.
pub trait Interface {
    /// Its RDMA.
    fn rdma(&mut self, now: Instant) -> Rdma<'_>;

    /// The link: its state, addresses and neighbours.
    fn ipoib(&self) -> &Ipoib;

    /// What the subnet manager has made of each port.
    fn management(&self) -> &Management;

    /// With `ip=dhcp`, the client, and its ID once that is known.
    fn dhcp(&self) -> Option<(&Dhcp, Option<ClientId>)>;

    /// The card's model and firmware, once they are known.
    fn card(&self) -> Option<Report>;

    /// The card's PCI IDs, and the speed and width of its PCI Express link.
    fn attachment(&self) -> Report;

    /// The card's GUID, once a port has been read.
    fn guid(&self) -> Option<Guid>;

    /// What a port speaks, once the card has started. `None` if there is no such port.
    fn link_layer(&self, port: PortNumber) -> Option<LinkLayer>;

    /// Lists the metrics of every layer from the card up to `sockets`.
    fn metrics(&self, sockets: &Sockets, out: &mut Metrics<'_>);

    /// Starts `test`, or advances it. No interrupt announces its progress, so it must be called
    /// every millisecond or so, until it is ready or is [given up](Self::give_up_test).
    fn poll_test(&mut self, test: CardTest) -> Poll<Verdict>;

    /// Ends the test that is under way, and says how far it had come.
    fn give_up_test(&mut self) -> Report;
}

impl<C: Card> Interface for Network<C> {
    #[inline]
    fn rdma(&mut self, now: Instant) -> Rdma<'_> {
        self.endpoints.attach(now, &mut self.card)
    }

    fn ipoib(&self) -> &Ipoib {
        &self.ipoib
    }

    fn management(&self) -> &Management {
        &self.management
    }

    fn dhcp(&self) -> Option<(&Dhcp, Option<ClientId>)> {
        self.dhcp.as_ref().map(|keeper| (&keeper.client, keeper.id))
    }

    fn card(&self) -> Option<Report> {
        self.card.info().map(Report::new)
    }

    fn attachment(&self) -> Report {
        Report::new(self.card.attachment())
    }

    fn guid(&self) -> Option<Guid> {
        PORTS
            .into_iter()
            .find_map(|port| Some(self.management.port(port).attributes()?.node.node_guid))
    }

    fn link_layer(&self, port: PortNumber) -> Option<LinkLayer> {
        self.card.link_layer(port)
    }

    fn metrics(&self, sockets: &Sockets, out: &mut Metrics<'_>) {
        let (usage, transactions) = (self.ipoib.usage(), self.management.open_transactions());
        for (name, description, count) in [
            ("neighbours", "Entries in the neighbour table.", usage.neighbours),
            ("groups", "Multicast groups joined or being joined.", usage.groups),
            ("rc_connections", "Reliable connections, open or closing.", usage.connections),
            ("rdma_in_use", "RDMA connections, open or closing.", self.endpoints.in_use()),
            ("tcp_connections", "TCP connections that hold buffers.", sockets.connections_in_use()),
            ("send_buffers", "Send buffers that wait or are with the card.", usage.send_buffers),
            ("mad_transactions", "Management requests without an outcome.", transactions),
        ] {
            out.gauge(name, description, count);
        }
        out.counters(self.ipoib.counters().described());
        out.counters(self.ipoib.connection_counters().described());
        out.counters(sockets.counters().described());
        self.dhcp.iter().for_each(|dhcp| out.counters(dhcp.client.counters().described()));
        out.counters(self.endpoints.counters().described());
        out.counters(self.management.counters().described());
        out.counters(self.card.counters());
        out.counters(self.spinner.counters.described());
    }

    fn poll_test(&mut self, test: CardTest) -> Poll<Verdict> {
        self.tester.poll(test, &mut self.card, &self.management)
    }

    fn give_up_test(&mut self) -> Report {
        self.tester.give_up(&mut self.card)
    }
}
