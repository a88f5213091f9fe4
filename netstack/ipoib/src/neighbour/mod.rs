//! One neighbour: its link address, the path to it, the connection over that path.

mod connection;
mod info;
mod silence;
mod waiting;

use core::net::IpAddr;
use core::task::Poll;
use core::time::Duration;

use bareib_infiniband::Lid;
use bareib_infiniband::administration::Query;
use bareib_infiniband::cm::ConnectionManager;
use bareib_infiniband::management::Port;
use bareib_infiniband::verbs::{Destination, Verbs};
use bareib_infiniband::wire::sa::PathRecord;
use bareib_platform::{Instant, earliest};

use self::connection::{Carriage, Connection};
pub use self::info::{NeighbourInfo, NeighbourState};
use self::silence::Silence;
pub(crate) use self::waiting::Waiting;
use crate::bringup::Uplink;
use crate::control::Control;
use crate::heard::Heard;
use crate::outbox::Way;
use crate::own::Own;
use crate::wire::{HardwareAddress, Header};
use crate::{Config, Counters};

/// How long after a packet for it a neighbour's address, path and connection are kept in repair.
const ACTIVITY_LEASE: Duration = Duration::from_secs(5);
/// How long a link address is believed before it is checked.
const ADDRESS_LIFETIME: Duration = Duration::from_secs(30);
/// The wait after each request for it. The first is short: the peer may only just have joined.
const PROBE_WAITS_MS: [u64; 4] = [250, 750, 1000, 1000];
/// How long a neighbour counts as unreachable after a failure, before it is tried again.
const HOLD_DOWN: Duration = Duration::from_secs(1);
/// How long a neighbour that is neither used nor heard from keeps its entry and its connection.
const IDLE_LIFETIME: Duration = Duration::from_secs(600);
/// Every host takes packets of these sizes (RFC 791, RFC 8200), so a smaller offer is of no use.
const SMALLEST_IPV4_MTU: usize = 576;
const SMALLEST_IPV6_MTU: usize = 1280;

/// What neighbours use of the interface, while its link is up.
pub(crate) struct Context<'a, 'c, V> {
    pub(crate) control: &'a mut Control<'c, V>,
    pub(crate) port: &'a mut Port,
    pub(crate) connections: &'a mut ConnectionManager,
    pub(crate) config: &'a Config,
    pub(crate) own: &'a Own,
    pub(crate) heard: &'a Heard,
    /// Set by a neighbour that found every connection taken.
    pub(crate) lacks_connections: bool,
}

impl<'c, V> Context<'_, 'c, V> {
    fn now(&self) -> Instant {
        self.control.means.now
    }

    fn uplink(&self) -> &'c Uplink {
        self.control.means.uplink
    }

    fn counters(&mut self) -> &mut Counters {
        self.control.means.counters
    }
}

/// What an ARP or neighbour discovery packet says about a neighbour.
#[derive(Clone, Copy)]
pub(crate) struct Report {
    pub(crate) hardware: Option<HardwareAddress>,
    /// Where it came from, if it was a datagram.
    pub(crate) lid: Option<Lid>,
    /// The address of ours that it wants an answer about.
    pub(crate) asked_for: Option<IpAddr>,
    /// Whether `hardware` replaces one that is known already.
    pub(crate) overrides: bool,
}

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
    /// adapter or the subnet has news.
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

    /// Takes in what a packet says about this neighbour. `advance` must follow.
    pub(crate) fn learn(
        &mut self,
        now: Instant,
        report: Report,
        port: &mut Port,
        connections: &mut ConnectionManager,
    ) {
        match (self.hardware, report.hardware) {
            // It must be found before it can be answered.
            (None, None) => {
                if report.asked_for.is_some() {
                    self.touch(now);
                    self.owes_reply = report.asked_for;
                }
                return;
            }
            (known, Some(told)) if known != Some(told) => {
                if known.is_some() && !report.overrides {
                    return self.probe_at = self.probe_at.min(now + HOLD_DOWN);
                }
                let owes_reply = self.owes_reply.filter(|_| known.is_none());
                self.forget(port, connections);
                (self.hardware, self.owes_reply) = (Some(told), owes_reply);
            }
            _ => {}
        }
        if self.path.zip(report.lid).is_some_and(|(path, lid)| path.destination_lid != lid) {
            // It has restarted, or been given another LID. An answer over the old path is lost.
            (self.path_registration, self.has_moved) = (None, true);
        }
        (self.probe_at, self.probes, self.learned_at) = (now + ADDRESS_LIFETIME, 0, now);
        self.unreachable_until = Instant::ZERO;
        self.owes_reply = report.asked_for.or(self.owes_reply);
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

    /// Whether datagrams have gone unanswered for too long. A connection notices that by itself.
    fn is_too_silent(&mut self, now: Instant, heard: &Heard) -> bool {
        self.way.and_then(|way| way.destination).is_some_and(|Destination { lid, qpn, .. }| {
            self.silence.is_too_long(now, heard.last(lid, qpn).max(self.learned_at))
        })
    }

    fn keep_address(
        &mut self,
        cx: &mut Context<'_, '_, impl Verbs>,
        is_active: bool,
    ) -> Option<Instant> {
        if !is_active && self.probes == 0 {
            return None;
        }
        if cx.now() >= self.probe_at {
            if let Some(&wait) = PROBE_WAITS_MS.get(self.probes) {
                // Everyone else is bothered only if it does not answer where it was.
                let way = self.datagram_way(cx.uplink()).filter(|_| self.probes == 0);
                if let Some(own) = cx.own.source_for(self.address, cx.config) {
                    cx.control.ask(own, self.address, way.as_ref());
                }
                (self.probes, self.probe_at) =
                    (self.probes + 1, cx.now() + Duration::from_millis(wait));
            } else {
                cx.counters().arp_timeouts += 1;
                self.forget(cx.port, cx.connections);
                self.give_up(cx);
                self.probe_at = self.unreachable_until;
            }
        }
        Some(self.probe_at)
    }

    /// Looks up the path if there is none, or if it may be out of date. Packets go on over the old
    /// one meanwhile, and afterwards too if the subnet administrator has nothing better.
    fn keep_path(
        &mut self,
        cx: &mut Context<'_, '_, impl Verbs>,
        is_active: bool,
    ) -> Option<Instant> {
        let hardware = self.hardware?;
        let answer = self.query.answer(cx.port);
        self.has_moved &= answer.is_pending();
        match answer {
            Poll::Pending => {}
            Poll::Ready(Ok(path)) => {
                let ends = |path: &PathRecord| (path.source_lid, path.destination_lid);
                if self.path.replace(path).is_some_and(|old| ends(&old) != ends(&path)) {
                    self.disconnect(cx.connections);
                }
            }
            Poll::Ready(Err(_)) => {
                cx.counters().path_failures += 1;
                (self.path_registration, self.query_after) = (None, cx.now() + HOLD_DOWN);
                if self.path.is_none() {
                    self.give_up(cx);
                }
            }
        }
        let registration = Some(cx.uplink().registration);
        if self.path_registration == registration || !(is_active || self.owes_reply.is_some()) {
            return None;
        }
        if cx.now() >= self.query_after {
            self.query.find_path(cx.port, hardware.gid, cx.uplink().info.pkey.full());
            if self.query.is_open() {
                self.path_registration = registration;
            }
        }
        // If the port had too many questions open, the end of one of them brings us back here.
        Some(self.query_after).filter(|&at| at > cx.now())
    }

    fn give_up(&mut self, cx: &mut Context<'_, '_, impl Verbs>) {
        (self.unreachable_until, self.owes_reply) = (cx.now() + HOLD_DOWN, None);
        let means = &mut cx.control.means;
        self.waiting.discard(means.outbox, &mut means.counters.tx_unreachable);
    }
}
