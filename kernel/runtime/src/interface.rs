//! A card and its link, as services see them.

use core::task::Poll;

use bareib_dhcp::{ClientId, Dhcp};
use bareib_infiniband::management::{Management, PORTS};
use bareib_infiniband::verbs::LinkLayer;
use bareib_infiniband::{Card, Guid, PortNumber};
use bareib_ipoib::{Ipoib, Usage};
use bareib_platform::{Instant, Report};
use bareib_rdma::Rdma;
use bareib_sockets::Sockets;

use crate::network::Network;
use crate::{CardTest, Metrics, PortStatus, Verdict};

/// A card of any family, and the IPoIB links over it.
pub trait Interface {
    /// Its RDMA.
    fn rdma(&mut self, now: Instant) -> Rdma<'_>;

    /// Each link's state, addresses and neighbours. There is one, or one for each port that has
    /// settings of its own.
    fn links(&self) -> &[Ipoib];

    /// The first link that is up, or else the first.
    fn ipoib(&self) -> &Ipoib {
        let links = self.links();
        links.iter().find(|link| link.state().info().is_ok()).unwrap_or(&links[0])
    }

    /// How a port is, once the card has said. `None` if there is no such port.
    fn port(&self, port: PortNumber) -> Option<PortStatus>;

    /// What the subnet manager has made of each port.
    fn management(&self) -> &Management;

    /// With `ip=dhcp`, the client of one of the links, and its ID once that is known.
    fn dhcp(&self, link: usize) -> Option<(&Dhcp, Option<ClientId>)>;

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

    fn links(&self) -> &[Ipoib] {
        self.links
    }

    fn port(&self, port: PortNumber) -> Option<PortStatus> {
        self.ports.iter().find_map(|watch| watch.status.filter(|it| it.number == port))
    }

    fn management(&self) -> &Management {
        &self.management
    }

    fn dhcp(&self, link: usize) -> Option<(&Dhcp, Option<ClientId>)> {
        self.dhcp.get(link)?.as_ref().map(|keeper| (&keeper.client, keeper.id))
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
        let transactions = self.management.open_transactions();
        let total = |part: fn(Usage) -> usize| self.links.iter().map(|it| part(it.usage())).sum();
        for (name, description, count) in [
            ("neighbours", "Entries in the neighbour table.", total(|it| it.neighbours)),
            ("groups", "Multicast groups joined or being joined.", total(|it| it.groups)),
            (
                "rc_connections",
                "Reliable connections, open or closing.",
                total(|it| it.connections),
            ),
            ("rdma_in_use", "RDMA connections, open or closing.", self.endpoints.in_use()),
            ("tcp_connections", "TCP connections that hold buffers.", sockets.connections_in_use()),
            (
                "send_buffers",
                "Send buffers that wait or are with the card.",
                total(|it| it.send_buffers),
            ),
            ("mad_transactions", "Management requests without an outcome.", transactions),
        ] {
            out.gauge(name, description, count);
        }
        out.sums(self.links.iter().map(|link| link.counters().described()));
        out.sums(self.links.iter().map(|link| link.connection_counters().described()));
        out.counters(sockets.counters().described());
        out.sums(self.dhcp.iter().flatten().map(|dhcp| dhcp.client.counters().described()));
        out.counters(self.endpoints.counters().described());
        out.counters(self.management.counters().described());
        out.counters(self.card.counters());
        out.counters(self.spinner.counters.described());
        out.counters(self.napper.counters.described());
    }

    fn poll_test(&mut self, test: CardTest) -> Poll<Verdict> {
        self.tester.poll(test, &mut self.card, &self.management)
    }

    fn give_up_test(&mut self) -> Report {
        self.tester.give_up(&mut self.card)
    }
}
