//! The interface: its parts, and what it shows of them.

use core::net::IpAddr;

use bareib_infiniband::cm::{self, ConnectionManager};
use bareib_infiniband::management::Management;
use bareib_infiniband::verbs::{Event, QpConfig, QpKind, ReceiveQueue, SrqId, Verbs};
use bareib_infiniband::wire::packet::Grh;
use bareib_platform::{Arena, BufferPool, Instant, OutOfMemory, counters, earliest};
use bareib_sockets::Addresses;

use crate::bringup::Bringup;
use crate::groups::Groups;
use crate::heard::Heard;
use crate::neighbours::Neighbours;
use crate::notice::Notices;
use crate::outbox::Outbox;
use crate::own::Own;
use crate::wire::{CONNECTED_FRAME_BYTES, CONNECTED_MTU, DATAGRAM_FRAME_BYTES, Header};
use crate::{Config, LinkState, Mode, NeighbourInfo, Notice};

/// The card puts a global route header before each datagram, whether or not it had one.
const DATAGRAM_BUFFER_BYTES: usize = Grh::BYTES + DATAGRAM_FRAME_BYTES;
/// A connected frame lands in one buffer, so its scatter list has one entry at any size.
pub(crate) const CONNECTED_BUFFER_BYTES: usize = CONNECTED_FRAME_BYTES;
const _: () = assert!(CONNECTED_BUFFER_BYTES >= Header::BYTES + CONNECTED_MTU);

counters! {
    /// What the interface has carried, and what it has dropped, by cause.
    pub struct Counters {
        /// Frames received as datagrams.
        rx_datagrams: routine,
        /// Frames received over connections.
        rx_connected: routine,
        /// Bytes of frames received.
        rx_bytes: routine,
        /// Frames sent as datagrams.
        tx_datagrams: routine,
        /// Frames sent over connections.
        tx_connected: routine,
        /// Bytes of frames sent.
        tx_bytes: routine,
        /// Frames received whose checksums the card had found right.
        rx_checksums_offloaded: routine,
        /// Frames sent whose checksums the card filled in.
        tx_checksums_offloaded: routine,
        /// Frames sent that the card cut into many datagrams.
        tx_large_sends: routine,
        /// Frames that had to wait for a way to their neighbour, or for room in its send queue.
        tx_waited: routine,
        /// Times that a neighbour was looked at for anything but a packet of its own.
        neighbour_visits: routine,
        /// Frames too short for their header, and ARP or neighbour discovery that makes no sense.
        rx_malformed,
        /// Frames of a protocol other than IP and ARP, and IPv6 redirects.
        rx_unsupported,
        /// Frames larger than the receive size that we offered.
        rx_too_large,
        /// Receives that the card failed for a reason other than their size.
        rx_errors,
        /// Sends that the card failed, or that were still queued when their connection ended.
        tx_errors,
        /// Packets dropped because a queue was full.
        tx_queue_full,
        /// Packets larger than their neighbour's MTU.
        tx_too_large,
        /// Packets dropped because the link was down, or their next hop was not found.
        tx_unreachable,
        /// Multicast packets dropped because their group has no listener.
        tx_no_listeners: routine,
        /// Multicast packets dropped because the table of groups was full.
        tx_groups_full,
        /// Neighbours that did not answer ARP or neighbour discovery.
        arp_timeouts,
        /// Path look-ups that the subnet administrator refused or ignored.
        path_failures,
        /// Times that datagrams had to stand in for a connection.
        datagram_fallbacks,
        /// Neighbours forgotten to make room for another.
        neighbours_evicted,
        /// Groups that we only sent to, left to make room for another.
        groups_evicted,
        /// Packets in which another interface claimed an address of ours.
        address_conflicts,
        /// Advertised IPv6 routers, prefixes and addresses for which there was no room.
        router_offers_ignored,
        /// Notices that were not read in time.
        link_notices_dropped,
    }
}

/// What an interface holds at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Entries in the neighbour table.
    pub neighbours: usize,
    /// Connections, including those that are opening or closing.
    pub connections: usize,
    /// Send buffers that wait or are with the card.
    pub send_buffers: usize,
    /// Multicast groups beside the broadcast group, including those being joined or left.
    pub groups: usize,
}

/// One IPoIB interface.
pub struct Ipoib {
    pub(crate) config: Config,
    pub(crate) bringup: Bringup,
    pub(crate) neighbours: Neighbours,
    pub(crate) heard: Heard,
    pub(crate) groups: Groups,
    pub(crate) own: Own,
    pub(crate) connections: ConnectionManager,
    pub(crate) outbox: Outbox,
    pub(crate) srq: SrqId,
    pub(crate) datagram_buffers: BufferPool,
    pub(crate) connected_buffers: BufferPool,
    /// When the slow path is next due.
    pub(crate) review_at: Option<Instant>,
    /// While frames wait, the first of their deadlines.
    pub(crate) waiting_until: Option<Instant>,
    /// Whether waiting frames may be able to leave now.
    pub(crate) may_drain: bool,
    pub(crate) counters: Counters,
    pub(crate) notices: Notices,
}

impl Ipoib {
    /// Declares the interface's queues, and takes its buffers from `arena`.
    pub fn new(
        verbs: &mut impl Verbs,
        arena: &mut Arena,
        config: &Config,
        seed: u64,
    ) -> Result<Self, OutOfMemory> {
        let if_connected = |count| if config.mode == Mode::Connected { count } else { 0 };
        let (count, receives) =
            (if_connected(config.connections), if_connected(config.connected_receives));
        let large_buffers = match config.segmentation_offload && config.checksum_offload {
            true => config.large_buffers,
            false => if_connected(config.large_buffers),
        };
        let datagrams =
            QpConfig::new(QpKind::Datagram, config.datagram_sends, config.datagram_receives);
        // In datagram mode the connection manager is there only to refuse.
        let srq = verbs.declare_srq(arena, receives.max(1))?;
        let connected = QpConfig::new(QpKind::Connected(srq), config.connected_sends, 0);
        Ok(Self {
            config: *config,
            bringup: Bringup::new(verbs.declare_qp(arena, datagrams)?),
            neighbours: Neighbours::new(arena, config.neighbours)?,
            heard: Heard::new(arena)?,
            groups: Groups::new(arena)?,
            own: Own::default(),
            connections: ConnectionManager::new(arena, count, seed, &mut |arena| {
                verbs.declare_qp(arena, connected)
            })?,
            outbox: Outbox::new(arena, config.small_buffers, large_buffers)?,
            srq,
            datagram_buffers: BufferPool::new(
                arena,
                config.datagram_receives,
                DATAGRAM_BUFFER_BYTES,
            )?,
            connected_buffers: BufferPool::new(arena, receives, CONNECTED_BUFFER_BYTES)?,
            review_at: None,
            waiting_until: None,
            may_drain: false,
            counters: Counters::default(),
            notices: Notices::default(),
        })
    }

    /// What it was built from, with the IPv4 address and gateway that it has now.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether IP packets can flow.
    pub fn state(&self) -> LinkState {
        self.bringup.state()
    }

    /// What has been carried and dropped.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// What has happened to connections.
    pub fn connection_counters(&self) -> &cm::Counters {
        self.connections.counters()
    }

    /// What it holds at the moment.
    pub fn usage(&self) -> Usage {
        Usage {
            neighbours: self.neighbours.len(),
            connections: self.connections.in_use(),
            send_buffers: self.outbox.lent(),
            groups: self.groups.len(),
        }
    }

    /// The addresses that it answers to. They change only when [`poll`](Self::poll) returns true.
    pub fn addresses(&self) -> Addresses {
        let mut addresses = Addresses::default();
        addresses.v4 = self.config.address;
        addresses.v6.extend(self.own.usable6());
        addresses.deprecated6.extend(self.own.deprecated6());
        addresses.groups.extend(self.config.groups.iter());
        addresses.is_down = self.bringup.link.is_err();
        addresses.has_gateway = self.config.gateway.is_some();
        addresses.has_gateway6 = self.config.gateway6.or(self.own.routers.in_use()).is_some();
        addresses
    }

    /// Whether `address` is one of those.
    pub fn owns(&self, address: IpAddr) -> bool {
        self.config.address.is_some_and(|own| address == own.address())
            || self.own.usable6().any(|own| address == own)
    }

    /// Whether packets for `address` go straight to it, and through no router.
    pub fn is_on_link(&self, address: IpAddr) -> bool {
        self.next_hop(address) == Some(address)
    }

    /// The oldest notice that has not been read. Ask whenever [`poll`](Self::poll) returns true.
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.notices.pop()
    }

    /// Every entry of the neighbour table, as it stands at `now`.
    pub fn neighbours(&self, now: Instant) -> impl Iterator<Item = NeighbourInfo> + '_ {
        self.neighbours.iter().map(move |neighbour| neighbour.info(now))
    }

    /// Takes note of a change in the adapter.
    pub fn handle_event(&mut self, event: &Event) {
        self.bringup.handle_event(event);
        self.review_soon();
    }

    /// Takes note of a management event: [`Management::take_news`] has returned true.
    #[inline]
    pub fn review_soon(&mut self) {
        self.neighbours.sweep_at = Some(Instant::ZERO);
        self.review_awake_soon();
    }

    /// The same, for an event that concerns no neighbour but one that has just been looked up.
    #[inline]
    pub(crate) fn review_awake_soon(&mut self) {
        self.review_at = Some(Instant::ZERO);
    }

    /// Does what is due, after a batch of completions. Returns whether the state may have changed.
    #[inline]
    pub fn poll(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        management: &mut Management,
    ) -> bool {
        let is_due = self.review_at.is_some_and(|at| at <= now)
            || self.bringup.is_attaching
            || self.groups.is_attaching
            || self.groups.has_work;
        if is_due {
            self.review(now, verbs, management);
        }
        self.refill(verbs);
        let may_drain = core::mem::take(&mut self.may_drain) || is_due;
        if self.waiting_until.is_some_and(|at| may_drain || at <= now) {
            self.drain(now, verbs);
        }
        is_due
    }

    /// Posts the receive buffers that have come back. [`poll`](Self::poll) does so too.
    #[inline]
    pub fn refill(&mut self, verbs: &mut impl Verbs) {
        verbs.refill(ReceiveQueue::Own(self.bringup.qp), &mut self.datagram_buffers);
        verbs.refill(ReceiveQueue::Shared(self.srq), &mut self.connected_buffers);
    }

    /// When [`poll`](Self::poll) next has work that the adapter will not announce.
    pub fn poll_at(&self) -> Option<Instant> {
        let groups_at = self.groups.has_work.then_some(Instant::ZERO);
        earliest([self.review_at, self.waiting_until, groups_at])
    }

    fn drain(&mut self, now: Instant, verbs: &mut impl Verbs) {
        let Self { neighbours, groups, outbox, counters, .. } = self;
        let mut until = None;
        neighbours.visit_awake(|it| {
            counters.neighbour_visits += 1;
            if !it.waiting.is_empty() {
                let left = it.waiting.drain(now, verbs, it.way.as_ref(), outbox, counters);
                until = earliest([until, left]);
            }
            true
        });
        let groups = groups.iter_mut().filter(|it| !it.waiting.is_empty());
        let groups =
            groups.map(|it| it.waiting.drain(now, verbs, it.way.as_ref(), outbox, counters));
        self.waiting_until = earliest(groups.chain([until]));
    }
}
