//! The layers from the card up to TCP and RDMA, and the stages of the poll loop that move packets.

use bareib_infiniband::Card;
use bareib_infiniband::management::{Management, PORTS};
use bareib_infiniband::verbs::{Completion, Event};
use bareib_ipoib::{Ipoib, LinkState, Mode, Multihomed};
use bareib_platform::{Arena, Instant, OutOfMemory, earliest};
use bareib_rdma::Endpoints;
use bareib_sockets::{MAX_INTERFACES, Sockets};

use crate::capacities::{Capacities, LARGE_DATAGRAMS, card_bytes};
use crate::card_test::Tester;
use crate::cards::{Cards, UnusedCards};
use crate::lease::LeaseKeeper;
use crate::nap::Napper;
use crate::ports::{CHECK_INTERVAL, PortWatch};
use crate::settings::Budget;
use crate::spin::Spinner;
use crate::{Console, NodeSettings, StartError};

/// The most events that one pass takes in.
const EVENT_BUDGET: usize = 32;

/// What the card had finished.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Batch {
    Empty,
    OnlyRdma,
    /// The rest of a whole pass must follow.
    Packets,
}

/// All below the sockets, which services borrow apart from it.
pub(crate) struct Network<C: Card> {
    pub(crate) card: C,
    unused_cards: UnusedCards<C>,
    pub(crate) management: Management,
    /// One that may move between the ports, or one for each port that has settings of its own.
    pub(crate) links: &'static mut [Ipoib],
    pub(crate) dhcp: [Option<LeaseKeeper>; MAX_INTERFACES],
    /// What the log last said about each link.
    logged_states: [Option<LinkState>; MAX_INTERFACES],
    pub(crate) ports: [PortWatch; PORTS.len()],
    check_ports_at: Instant,
    pub(crate) tester: Tester,
    pub(crate) endpoints: Endpoints,
    budget: Budget,
    pub(crate) spinner: Spinner,
    pub(crate) napper: Napper,
}

impl<C: Card> Network<C> {
    pub(crate) fn start(
        settings: &NodeSettings,
        capacities: &Capacities,
        cards: Cards<C>,
        arena: &mut Arena,
        seed: u64,
    ) -> Result<(Self, Sockets), StartError> {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut card, unused_cards) = cards.finish()?;
        card.set_relaxed_ordering(settings.tuning.relaxed_ordering).map_err(StartError::card)?;
        card.tune(settings.tuning.card);
        let mut management = Management::new(&mut card, arena, random.u64(..))?;
        if let Some(name) = settings.name() {
            management.set_description(&mut card, name);
        }
        let wanted: heapless::Vec<_, MAX_INTERFACES> = settings.links.interfaces().collect();
        let links = arena.table(wanted.len(), |arena, index| {
            Ipoib::new(&mut card, arena, &wanted[index].config, random.u64(..))
        })?;
        let mut config = bareib_sockets::Config::default();
        (config.nodelay, config.direct) = (settings.nodelay, capacities.direct);
        (config.wide, config.bulk) = (capacities.wide, capacities.bulk);
        (config.small, config.tiny) = (capacities.small, capacities.tiny);
        (config.large_datagrams, config.coalesce) = (LARGE_DATAGRAMS, settings.tuning.coalesce);
        config.thin_acks = settings.tuning.thin_acks;
        let mut sockets = Sockets::new(arena, &config, random.u64(..))?;
        let mut dhcp = [const { None }; _];
        for (index, link) in wanted.iter().enumerate() {
            sockets.set_addresses_of(index, &links[index].addresses());
            if link.dhcp {
                dhcp[index] =
                    Some(LeaseKeeper::new(settings, (index, link), &mut sockets, random.u64(..))?);
            }
        }
        let tester = Tester::new(&mut card, arena)?;
        let endpoints = Endpoints::new(random.u64(..));
        // The link address holds a queue pair's number. A new one tells peers that their
        // connections have not outlived our restart. Datagram peers are best left with the old one.
        if wanted.iter().any(|link| link.config.mode == Mode::Connected) {
            card.vary_qpns(random.u32(..));
        }
        let network = Self {
            card,
            unused_cards,
            management,
            links,
            dhcp,
            logged_states: [None; _],
            ports: Default::default(),
            check_ports_at: Instant::ZERO,
            tester,
            endpoints,
            budget: settings.tuning.budget,
            spinner: Spinner::new(settings.tuning.spin),
            napper: Napper::new(settings.tuning.nap),
        };
        Ok((network, sockets))
    }

    /// Starts the card, whose firmware takes its memory from what is left.
    pub(crate) fn power_on(
        &mut self,
        arena: Arena,
        settings: &NodeSettings,
    ) -> Result<(), OutOfMemory> {
        arena.require(card_bytes(C::FIRMWARE_BYTES, settings)).map(|()| self.card.power_on(arena))
    }

    /// Takes in events and packets. Returns whether there were any.
    pub(crate) fn receive(&mut self, sockets: &mut Sockets, console: &mut Console<'_>) -> bool {
        let now = console.now;
        self.card.poll(now);
        let had_work = self.take_events(console) | self.take_completions(now, sockets);
        self.management.poll(now, &mut self.card);
        if self.management.take_news() {
            self.links.iter_mut().for_each(Ipoib::review_soon);
            self.endpoints.review_soon();
            self.review_ports(console);
        }
        if now >= self.check_ports_at {
            self.check_ports(console);
        }
        for index in 0..self.links.len() {
            if self.links[index].poll(now, &mut self.card, &mut self.management)
                || self.logged_states[index].is_none()
            {
                self.log_link(console, index);
                sockets.set_addresses_of(index, &self.links[index].addresses());
                while let Some(notice) = self.links[index].next_notice() {
                    console.log(format_args!("{notice}"));
                }
            }
            if let Some(dhcp) = &mut self.dhcp[index] {
                dhcp.poll(console, sockets, &mut self.links[index]);
            }
        }
        self.endpoints.poll(now, &mut self.card, &mut self.management, self.links);
        had_work
    }

    /// Sends what services have written, and hands the whole pass's work to the card at once.
    pub(crate) fn transmit(&mut self, now: Instant, sockets: &mut Sockets) {
        let mut link = Multihomed::new(now, self.links, &mut self.card, &mut self.management);
        sockets.release_held(now, &mut link, Multihomed::recycle);
        sockets.transmit(now, &mut link, self.budget.bytes);
        self.card.flush();
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        let Self { card, management, links, endpoints, dhcp, .. } = self;
        earliest([
            card.poll_at(),
            management.poll_at(),
            earliest(links.iter().map(Ipoib::poll_at)),
            endpoints.poll_at(),
            earliest(dhcp.iter().flatten().map(|dhcp| dhcp.client.poll_at())),
        ])
    }

    fn take_events(&mut self, console: &mut Console<'_>) -> bool {
        for taken in 0..EVENT_BUDGET {
            let Some(event) = self.card.next_event() else { return taken > 0 };
            match &event {
                Event::Started if let Some(info) = self.card.info() => {
                    console.log(format_args!("card started: {info}, at {}", self.card.address()));
                    self.unused_cards.log(console, &self.card);
                }
                Event::Failed(report) => console.log(format_args!("card failed: {report}")),
                Event::Notice(report) => console.log(format_args!("card: {report}")),
                _ => {}
            }
            self.management.handle_event(&event);
            self.links.iter_mut().for_each(|link| link.handle_event(&event));
            self.endpoints.handle_event(&event);
        }
        true
    }

    fn take_completions(&mut self, now: Instant, sockets: &mut Sockets) -> bool {
        let had_work = self.take_batch(now, sockets) != Batch::Empty;
        let Self { card, management, links, .. } = self;
        sockets.finish_batch(now, &mut Multihomed::new(now, links, card, management));
        had_work
    }

    #[inline(never)]
    pub(crate) fn take_batch(&mut self, now: Instant, sockets: &mut Sockets) -> Batch {
        let Self { card, management, links, tester, endpoints, budget, .. } = self;
        let (mut batch, mut received_bytes) = (Batch::Empty, 0);
        let mut left = budget.completions;
        while left > 0 {
            left -= 1;
            if received_bytes >= budget.bytes || !sockets.can_hold() {
                break;
            }
            let Some(completion) = card.next_completion() else { break };
            if let Completion::Rdma { qp, finished } = completion {
                endpoints.complete(now, qp, finished);
                batch = batch.max(Batch::OnlyRdma);
                continue;
            }
            batch = Batch::Packets;
            if tester.loopback.owns(&completion) {
                tester.loopback.complete(completion);
            } else if !management.owns(&completion) {
                let index =
                    usize::from(links.get(1).is_some_and(|it| it.is_addressee(&completion)));
                let Some(packet) =
                    links[index].attach(now, card, management).take_packet(completion)
                else {
                    continue;
                };
                received_bytes += packet.range.len();
                let link = &mut Multihomed::new(now, links, card, management);
                if let Some(buffer) = sockets.receive_inbound(now, link, index, packet) {
                    links[index].recycle(buffer);
                }
                if left > 0 {
                    let most = (left, budget.bytes.saturating_sub(received_bytes));
                    let (count, bytes) =
                        take_datagrams(now, (links, card, management), index, sockets, most);
                    (left, received_bytes) = (left - count, received_bytes + bytes);
                }
            } else if let Some(datagram) = management.complete(completion)
                && !endpoints.receive(now, card, management, &datagram)
            {
                let index = links.iter().position(|it| it.config().port == Some(datagram.port));
                links[index.unwrap_or(0)]
                    .attach(now, card, management)
                    .receive_management(&datagram);
            }
        }
        batch
    }

    #[cold]
    fn check_ports(&mut self, console: &mut Console<'_>) {
        self.check_ports_at = console.now + CHECK_INTERVAL;
        for (watch, number) in self.ports.iter_mut().zip(PORTS) {
            let link =
                self.links.iter().find(|it| it.state().info().is_ok_and(|it| it.port == number));
            watch.check(self.management.port_mut(number), link);
        }
        self.review_ports(console);
    }

    #[cold]
    fn review_ports(&mut self, console: &mut Console<'_>) {
        for (watch, number) in self.ports.iter_mut().zip(PORTS) {
            watch.review(console, self.management.port_mut(number), self.card.link_layer(number));
        }
    }

    fn log_link(&mut self, console: &mut Console<'_>, index: usize) {
        let (state, config) = (self.links[index].state(), self.links[index].config());
        if self.logged_states[index].replace(state) == Some(state) {
            return;
        }
        self.endpoints.review_soon();
        match (state.info(), config.port.filter(|_| self.links.len() > 1)) {
            (Ok(info), _) => console.log(format_args!("link up: {info}, {} mode", config.mode)),
            (Err(reason), None) => console.log(format_args!("link down: {reason}")),
            (Err(reason), Some(port)) => {
                console.log(format_args!("link down on port {port}: {reason}"))
            }
        }
        self.dhcp[index].iter_mut().for_each(|dhcp| dhcp.link_changed(console, state));
    }
}

/// Takes in the datagrams that come next for one link, up to a count and a number of bytes, and
/// returns those two. A stream's packets mostly follow each other, and this loop does nothing else.
#[inline(never)]
fn take_datagrams<C: Card>(
    now: Instant,
    (links, card, management): (&mut [Ipoib], &mut C, &mut Management),
    index: usize,
    sockets: &mut Sockets,
    (most_count, most_bytes): (usize, usize),
) -> (usize, usize) {
    let (mut count, mut bytes) = (0, 0);
    while count < most_count
        && bytes < most_bytes
        && sockets.can_hold()
        && let Some(packet) = links[index].attach(now, card, management).take_next_datagram()
    {
        count += 1;
        let Some(packet) = packet else { continue };
        bytes += packet.range.len();
        let link = &mut Multihomed::new(now, links, card, management);
        if let Some(buffer) = sockets.receive_inbound(now, link, index, packet) {
            links[index].recycle(buffer);
        }
    }
    (count, bytes)
}
