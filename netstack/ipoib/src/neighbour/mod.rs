//! One neighbour: its link address, the path to it, the connection over that path.

mod connection;
mod info;
mod waiting;

use core::net::Ipv4Addr;
use core::task::Poll;
use core::time::Duration;

use bareib_infiniband::administration::Query;
use bareib_infiniband::cm::ConnectionManager;
use bareib_infiniband::management::Port;
use bareib_infiniband::verbs::{Destination, QpId, Verbs};
use bareib_infiniband::wire::sa::PathRecord;
use bareib_platform::{Instant, earliest};

use self::connection::{Carriage, Connection};
pub use self::info::{NeighbourInfo, NeighbourState};
pub(crate) use self::waiting::Waiting;
use crate::Counters;
use crate::bringup::Uplink;
use crate::outbox::{Outbox, Way};
use crate::wire::{Arp, HardwareAddress, Header};

/// How long after a packet for it a neighbour's address, path and connection are kept in repair.
const ACTIVITY_LEASE: Duration = Duration::from_secs(5);
/// How long an answer to ARP is believed before it is checked.
const ADDRESS_LIFETIME: Duration = Duration::from_secs(30);
/// The wait after each ARP request. The first is short: the peer may only just have joined.
const PROBE_WAITS_MS: [u64; 4] = [250, 750, 1000, 1000];
/// How long a neighbour counts as unreachable after a failure, before it is tried again.
const HOLD_DOWN: Duration = Duration::from_secs(1);

/// What neighbours use of the interface, while its link is up.
pub(crate) struct Context<'a, V> {
    pub(crate) now: Instant,
    pub(crate) verbs: &'a mut V,
    pub(crate) port: &'a mut Port,
    pub(crate) connections: &'a mut ConnectionManager,
    pub(crate) outbox: &'a mut Outbox,
    pub(crate) counters: &'a mut Counters,
    pub(crate) uplink: &'a Uplink,
    pub(crate) datagram_qp: QpId,
    pub(crate) own_address: Ipv4Addr,
    /// Set by a neighbour that found every connection taken.
    pub(crate) lacks_connections: bool,
}

impl<V: Verbs> Context<'_, V> {
    fn datagram_way(&self, destination: Destination, mtu: usize) -> Way {
        let mtu = mtu.min(self.uplink.info.datagram_mtu);
        Way { qp: self.datagram_qp, destination: Some(destination), mtu }
    }

    fn send_arp(&mut self, way: &Way, target: Ipv4Addr, answering: Option<HardwareAddress>) {
        let arp = Arp {
            is_request: answering.is_none(),
            sender_hardware: self.uplink.info.hardware,
            sender: self.own_address,
            target_hardware: answering.unwrap_or_default(),
            target,
        };
        self.outbox.post_arp(self.verbs, way, arp, self.counters);
    }
}

pub(crate) struct Neighbour {
    pub(crate) address: Ipv4Addr,
    /// How packets get there now, if they do.
    pub(crate) way: Option<Way>,
    pub(crate) waiting: Waiting,
    pub(crate) active_until: Instant,
    unreachable_until: Instant,

    hardware: Option<HardwareAddress>,
    /// When `hardware` is next checked, or the next ARP request is due.
    probe_at: Instant,
    probes: usize,
    owes_reply: bool,

    path: Option<PathRecord>,
    /// The port's registration under which `path`, or the open query, is current.
    path_registration: Option<u32>,
    query: Query<PathRecord>,
    query_after: Instant,

    connection: Connection,
}

impl Neighbour {
    pub(crate) fn new(address: Ipv4Addr) -> Self {
        Self {
            address,
            way: None,
            waiting: Waiting::default(),
            active_until: Instant::ZERO,
            unreachable_until: Instant::ZERO,
            hardware: None,
            probe_at: Instant::ZERO,
            probes: 0,
            owes_reply: false,
            path: None,
            path_registration: None,
            query: Query::default(),
            query_after: Instant::ZERO,
            connection: Connection::default(),
        }
    }

    /// Notes that a packet wants to go there. Returns whether `advance` should follow.
    #[inline]
    pub(crate) fn touch(&mut self, now: Instant) -> bool {
        let has_lapsed = now >= self.active_until;
        if has_lapsed {
            self.active_until = now + ACTIVITY_LEASE;
        }
        has_lapsed
    }

    pub(crate) fn is_unreachable(&self, now: Instant) -> bool {
        now < self.unreachable_until
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.connection.is_open()
    }

    /// Takes what an ARP packet from this neighbour says. `advance` must follow.
    pub(crate) fn learn(
        &mut self,
        now: Instant,
        hardware: HardwareAddress,
        asks_for_us: bool,
        port: &mut Port,
        connections: &mut ConnectionManager,
    ) {
        if self.hardware != Some(hardware) {
            self.forget(port, connections);
            self.hardware = Some(hardware);
        } else if asks_for_us {
            // It may have restarted, with another LID.
            self.path_registration = None;
        }
        (self.probe_at, self.probes) = (now + ADDRESS_LIFETIME, 0);
        self.unreachable_until = Instant::ZERO;
        self.owes_reply |= asks_for_us;
    }

    /// Drops all that was learned, and gives back what that held.
    pub(crate) fn forget(&mut self, port: &mut Port, connections: &mut ConnectionManager) {
        self.query.cancel(port);
        self.disconnect(connections);
        (self.hardware, self.path, self.path_registration) = (None, None, None);
        (self.probe_at, self.probes) = (Instant::ZERO, 0);
        (self.owes_reply, self.query_after) = (false, Instant::ZERO);
    }

    pub(crate) fn disconnect(&mut self, connections: &mut ConnectionManager) {
        self.connection.reset(connections);
        self.way = None;
    }

    /// Takes every step that can be taken now, and returns when the next is due.
    pub(crate) fn advance(&mut self, cx: &mut Context<'_, impl Verbs>) -> Option<Instant> {
        let is_active = cx.now < self.active_until;
        let wake_at = [self.keep_address(cx, is_active), self.keep_path(cx, is_active)];
        let (Some(hardware), Some(path)) = (self.hardware, self.path) else {
            return earliest(wake_at);
        };
        let qkey = cx.uplink.broadcast.qkey;
        let mut destination =
            Destination::new(path.destination_lid, hardware.qpn, qkey, path.service_level);
        destination.rate = path.rate;
        let datagrams = cx.datagram_way(destination, path.mtu.bytes()? - Header::BYTES);
        if core::mem::take(&mut self.owes_reply) {
            cx.send_arp(&datagrams, self.address, Some(hardware));
        }
        let step = self.connection.advance(cx, hardware, &path, is_active);
        self.way = match step.carriage {
            Carriage::Connected(way) => Some(way),
            Carriage::Datagrams => Some(datagrams),
            Carriage::NotYet => None,
        };
        if step.has_failed {
            // The peer may have restarted, with another queue pair or another LID.
            (self.probe_at, self.path_registration) = (self.probe_at.min(cx.now), None);
            return Some(cx.now);
        }
        earliest([wake_at[0], wake_at[1], step.wake_at])
    }

    fn keep_address(
        &mut self,
        cx: &mut Context<'_, impl Verbs>,
        is_active: bool,
    ) -> Option<Instant> {
        if !is_active && self.probes == 0 {
            return None;
        }
        if cx.now >= self.probe_at {
            if let Some(&wait) = PROBE_WAITS_MS.get(self.probes) {
                let way = cx.datagram_way(cx.uplink.broadcast, usize::MAX);
                cx.send_arp(&way, self.address, None);
                (self.probes, self.probe_at) =
                    (self.probes + 1, cx.now + Duration::from_millis(wait));
            } else {
                cx.counters.arp_timeouts += 1;
                self.forget(cx.port, cx.connections);
                self.give_up(cx);
                self.probe_at = self.unreachable_until;
            }
        }
        Some(self.probe_at)
    }

    /// Looks up the path if there is none, or if it may be out of date. Packets go on over the old
    /// one meanwhile, and afterwards too if the subnet administrator has nothing better.
    fn keep_path(&mut self, cx: &mut Context<'_, impl Verbs>, is_active: bool) -> Option<Instant> {
        let hardware = self.hardware?;
        match self.query.answer(cx.port) {
            Poll::Pending => {}
            Poll::Ready(Ok(path)) => {
                let ends = |path: &PathRecord| (path.source_lid, path.destination_lid);
                if self.path.replace(path).is_some_and(|old| ends(&old) != ends(&path)) {
                    self.disconnect(cx.connections);
                }
            }
            Poll::Ready(Err(_)) => {
                cx.counters.path_failures += 1;
                (self.path_registration, self.query_after) = (None, cx.now + HOLD_DOWN);
                if self.path.is_none() {
                    self.give_up(cx);
                }
            }
        }
        let registration = Some(cx.uplink.registration);
        if self.path_registration == registration || !(is_active || self.owes_reply) {
            return None;
        }
        if cx.now >= self.query_after {
            self.query.find_path(cx.port, hardware.gid, cx.uplink.info.pkey.full());
            if self.query.is_open() {
                self.path_registration = registration;
            }
        }
        // If the port had too many questions open, the end of one of them brings us back here.
        Some(self.query_after).filter(|&at| at > cx.now)
    }

    fn give_up(&mut self, cx: &mut Context<'_, impl Verbs>) {
        (self.unreachable_until, self.owes_reply) = (cx.now + HOLD_DOWN, false);
        self.waiting.discard(cx.outbox, &mut cx.counters.tx_unreachable);
    }
}
