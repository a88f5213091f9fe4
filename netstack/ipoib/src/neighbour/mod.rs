//! One neighbour: its link address, the path to it, the connection over that path.

mod connection;
mod context;
mod info;
mod resolution;
mod silence;
mod waiting;

use core::net::IpAddr;
use core::time::Duration;

use bareib_infiniband::administration::Query;
use bareib_infiniband::cm::ConnectionManager;
use bareib_infiniband::management::Port;
use bareib_infiniband::verbs::{Destination, Verbs};
use bareib_infiniband::wire::sa::PathRecord;
use bareib_platform::{Instant, earliest};

use self::connection::{Carriage, Connection};
pub(crate) use self::context::Context;
pub use self::info::{NeighbourInfo, NeighbourState};
pub(crate) use self::resolution::Report;
use self::silence::Silence;
pub(crate) use self::waiting::Waiting;
use crate::bringup::Uplink;
use crate::outbox::Way;
use crate::wire::{HardwareAddress, Header};

/// How long after a packet for it a neighbour's address, path and connection are kept in repair.
const ACTIVITY_LEASE: Duration = Duration::from_secs(5);
/// How long a neighbour that is neither used nor heard from keeps its entry and its connection.
const IDLE_LIFETIME: Duration = Duration::from_secs(600);
/// Every host takes packets of these sizes (RFC 791, RFC 8200), so a smaller offer is of no use.
const SMALLEST_IPV4_MTU: usize = 576;
const SMALLEST_IPV6_MTU: usize = 1280;

pub(crate) struct Neighbour {
    pub(crate) address: IpAddr,
    /// How packets get there now, if they do.
    pub(crate) way: Option<Way>,
    pub(crate) waiting: Waiting,
    pub(crate) active_until: Instant,
    pub(crate) silence: Silence,
    unreachable_until: Instant,
    learned_at: Instant,

    hardware: Option<HardwareAddress>,
    /// When `hardware` is next checked, or the next request is due.
    probe_at: Instant,
    probes: usize,
    /// No request leaves before this, whatever calls for one.
    probe_after: Instant,
    /// The address of ours that it has asked for, and not yet been told.
    owes_reply: Option<IpAddr>,

    path: Option<PathRecord>,
    /// The port's registration under which `path`, or the open query, is current.
    path_registration: Option<u32>,
    /// Whether it has been heard at another LID since the last look-up ended.
    has_moved: bool,
    query: Query<PathRecord>,
    query_after: Instant,

    connection: Connection,
}

impl Neighbour {
    pub(crate) fn new(address: IpAddr) -> Self {
        Self {
            address,
            way: None,
            waiting: Waiting::default(),
            active_until: Instant::ZERO,
            silence: Silence::default(),
            unreachable_until: Instant::ZERO,
            learned_at: Instant::ZERO,
            hardware: None,
            probe_at: Instant::ZERO,
            probes: 0,
            probe_after: Instant::ZERO,
            owes_reply: None,
            path: None,
            path_registration: None,
            has_moved: false,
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

    /// Whether, having no step due, it can be left alone until it is used, is heard from, or the
    /// adapter or the subnet has had an event.
    pub(crate) fn may_rest(&self, now: Instant) -> bool {
        now >= self.active_until && self.waiting.is_empty() && self.owes_reply.is_none()
    }

    /// The path to it, unless it has been heard elsewhere since.
    pub(crate) fn current_path(&self) -> Option<PathRecord> {
        self.path.filter(|_| !self.has_moved)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.connection.is_open()
    }

    /// When the entry is dropped, unless it is used or heard from before.
    pub(crate) fn expires_at(&self) -> Instant {
        self.active_until.max(self.learned_at) + IDLE_LIFETIME
    }

    /// Drops all that was learned, and gives back what that held.
    pub(crate) fn forget(&mut self, port: &mut Port, connections: &mut ConnectionManager) {
        self.query.cancel(port);
        self.disconnect(connections);
        (self.hardware, self.path, self.path_registration) = (None, None, None);
        (self.probe_at, self.probes) = (Instant::ZERO, 0);
        (self.owes_reply, self.has_moved, self.query_after) = (None, false, Instant::ZERO);
    }

    pub(crate) fn disconnect(&mut self, connections: &mut ConnectionManager) {
        self.connection.reset(connections);
        self.way = None;
    }

    /// Takes every step that can be taken now, and returns when the next is due.
    pub(crate) fn advance(&mut self, cx: &mut Context<'_, '_, impl Verbs>) -> Option<Instant> {
        let now = cx.now();
        let is_active = now < self.active_until;
        if is_active && self.probes == 0 && self.is_too_silent(now, cx.heard) {
            self.probe_at = now;
        }
        let wake_at = earliest([self.keep_address(cx, is_active), self.keep_path(cx, is_active)]);
        let (Some(hardware), Some(path), Some(datagrams)) =
            (self.hardware, self.path, self.datagram_way(cx.uplink()))
        else {
            return wake_at;
        };
        if let Some(own) = self.owes_reply.take_if(|_| !self.has_moved) {
            cx.control.answer(own, (self.address, hardware), &datagrams);
        }
        let smallest_mtu =
            if self.address.is_ipv4() { SMALLEST_IPV4_MTU } else { SMALLEST_IPV6_MTU };
        let step = self.connection.advance(cx, hardware, &path, is_active, smallest_mtu);
        self.way = match step.carriage {
            Carriage::Connected(way) => Some(way),
            Carriage::Datagrams => Some(datagrams),
            Carriage::NotYet => None,
        };
        if step.has_failed {
            // The peer may have restarted, with another queue pair or another LID.
            (self.probe_at, self.path_registration) = (self.probe_at.min(now), None);
            return Some(now);
        }
        let is_watched = is_active && self.way.is_some_and(|way| way.destination.is_some());
        earliest([wake_at, step.wake_at, is_watched.then(|| Silence::next_check(now))])
    }

    fn datagram_way(&self, uplink: &Uplink) -> Option<Way> {
        let (qpn, path) = (self.hardware?.qpn, self.path?);
        let mut destination =
            Destination::new(path.destination_lid, qpn, uplink.group.qkey, path.service_level);
        destination.rate = path.rate;
        Some(uplink.datagram_way(destination, path.mtu.bytes()? - Header::BYTES))
    }
}
