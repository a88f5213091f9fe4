//! The layers from the card up to TCP and RDMA, and the stages of the poll loop that move packets.

use bareib_infiniband::Card;
use bareib_infiniband::management::Management;
use bareib_infiniband::verbs::{Completion, Event};
use bareib_ipoib::{Ipoib, LinkState};
use bareib_platform::{Arena, Instant, OutOfMemory, earliest};
use bareib_rdma::Endpoints;
use bareib_sockets::Sockets;

use crate::capacities::{Capacities, LARGE_DATAGRAMS, card_bytes};
use crate::card_test::Tester;
use crate::cards::{Cards, UnusedCards};
use crate::lease::LeaseKeeper;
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
    pub(crate) ipoib: Ipoib,
    pub(crate) tester: Tester,
    pub(crate) endpoints: Endpoints,
    pub(crate) dhcp: Option<LeaseKeeper>,
    budget: Budget,
    pub(crate) spinner: Spinner,
    /// What the log last said about the link.
    logged_state: Option<LinkState>,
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
        let mut management = Management::new(&mut card, arena, random.u64(..))?;
        if let Some(name) = settings.name() {
            management.set_description(&mut card, name);
        }
        let ipoib = Ipoib::new(&mut card, arena, &settings.link, random.u64(..))?;
        let mut config = bareib_sockets::Config::default();
        (config.address, config.nodelay) = (settings.link.address, settings.nodelay);
        (config.wide, config.bulk) = (capacities.wide, capacities.bulk);
        (config.small, config.tiny) = (capacities.small, capacities.tiny);
        (config.large_datagrams, config.coalesce) = (LARGE_DATAGRAMS, settings.tuning.coalesce);
        config.thin_acks = settings.tuning.thin_acks;
        let mut sockets = Sockets::new(arena, &config, random.u64(..))?;
        let dhcp = settings.dhcp.then(|| LeaseKeeper::new(settings, &mut sockets, random.u64(..)));
        let spinner = Spinner::new(settings.tuning.spin);
        let (dhcp, budget) = (dhcp.transpose()?, settings.tuning.budget);
        let tester = Tester::new(&mut card, arena)?;
        let endpoints = Endpoints::new(random.u64(..));
        // The link address holds a queue pair's number. A new one tells peers that their
        // connections have not outlived our restart. Datagram peers are best left with the old one.
        if settings.link.mode == bareib_ipoib::Mode::Connected {
            card.vary_qpns(random.u32(..));
        }
        let network = Self {
            card,
            unused_cards,
            management,
            ipoib,
            tester,
            endpoints,
            dhcp,
            budget,
            spinner,
            logged_state: None,
        };
        Ok((network, sockets))
    }

    /// Starts the card, whose firmware takes its memory from what is left.
    pub(crate) fn power_on(&mut self, arena: Arena) -> Result<(), OutOfMemory> {
        arena
            .require(card_bytes(C::FIRMWARE_BYTES, self.ipoib.config()))
            .map(|()| self.card.power_on(arena))
    }

    /// Takes in events and packets. Returns whether there were any.
    pub(crate) fn receive(&mut self, sockets: &mut Sockets, console: &mut Console<'_>) -> bool {
        let now = console.now;
        self.card.poll(now);
        let had_work = self.take_events(console) | self.take_completions(now, sockets);
        self.management.poll(now, &mut self.card);
        if self.management.take_news() {
            self.ipoib.review_soon();
            self.endpoints.review_soon();
        }
        if self.ipoib.poll(now, &mut self.card, &mut self.management) || self.logged_state.is_none()
        {
            self.log_link(console);
            sockets.set_addresses(&self.ipoib.addresses());
            while let Some(notice) = self.ipoib.next_notice() {
                console.log(format_args!("{notice}"));
            }
        }
        self.endpoints.poll(now, &mut self.card, &mut self.management, &mut self.ipoib);
        if let Some(dhcp) = &mut self.dhcp {
            dhcp.poll(console, sockets, &mut self.ipoib);
        }
        had_work
    }

    /// Sends what services have written, and hands the whole pass's work to the card at once.
    pub(crate) fn transmit(&mut self, now: Instant, sockets: &mut Sockets) {
        let mut link = self.ipoib.attach(now, &mut self.card, &mut self.management);
        sockets.transmit(now, &mut link, self.budget.bytes);
        self.card.flush();
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        let Self { card, management, ipoib, endpoints, dhcp, .. } = self;
        let dhcp_at = dhcp.as_ref().and_then(|dhcp| dhcp.client.poll_at());
        earliest([
            card.poll_at(),
            management.poll_at(),
            ipoib.poll_at(),
            endpoints.poll_at(),
            dhcp_at,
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
            self.ipoib.handle_event(&event);
            self.endpoints.handle_event(&event);
        }
        true
    }

    fn take_completions(&mut self, now: Instant, sockets: &mut Sockets) -> bool {
        let had_work = self.take_batch(now, sockets) != Batch::Empty;
        let Self { card, management, ipoib, .. } = self;
        sockets.finish_batch(now, &mut ipoib.attach(now, card, management));
        had_work
    }

    #[inline(never)]
    pub(crate) fn take_batch(&mut self, now: Instant, sockets: &mut Sockets) -> Batch {
        let Self { card, management, ipoib, tester, endpoints, budget, .. } = self;
        let (mut batch, mut received_bytes) = (Batch::Empty, 0);
        for _ in 0..budget.completions {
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
                ipoib.attach(now, card, management).complete(
                    completion,
                    |link, packet, checksums| {
                        received_bytes += packet.len();
                        sockets.receive_in_batch(now, link, packet, checksums);
                    },
                );
            } else if let Some(datagram) = management.complete(completion)
                && !endpoints.receive(now, card, management, &datagram)
            {
                ipoib.attach(now, card, management).receive_management(&datagram);
            }
            if received_bytes >= budget.bytes {
                break;
            }
        }
        batch
    }

    fn log_link(&mut self, console: &mut Console<'_>) {
        let state = self.ipoib.state();
        if self.logged_state.replace(state) == Some(state) {
            return;
        }
        self.endpoints.review_soon();
        match state.info() {
            Ok(info) => {
                console.log(format_args!("link up: {info}, {} mode", self.ipoib.config().mode));
            }
            Err(reason) => console.log(format_args!("link down: {reason}")),
        }
        self.dhcp.iter_mut().for_each(|dhcp| dhcp.link_changed(console, state));
    }
}
