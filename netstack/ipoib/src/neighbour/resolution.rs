//! Finding a neighbour's link address and the path to it, and keeping both up to date.

use core::net::IpAddr;
use core::task::Poll;
use core::time::Duration;

use bareib_infiniband::Lid;
use bareib_infiniband::cm::ConnectionManager;
use bareib_infiniband::management::Port;
use bareib_infiniband::verbs::{Destination, Verbs};
use bareib_infiniband::wire::sa::PathRecord;
use bareib_platform::Instant;

use super::{Context, Neighbour};
use crate::heard::Heard;
use crate::wire::HardwareAddress;

/// How long a link address is believed before it is checked.
const ADDRESS_LIFETIME: Duration = Duration::from_secs(30);
/// The same for one that no answer has confirmed (RFC 4861, section 7.3.3).
const UNCONFIRMED_LIFETIME: Duration = Duration::from_secs(5);
/// The wait after each ARP request. The first is short: the peer may only just have joined.
const ARP_WAITS_MS: &[u64] = &[250, 750, 1000, 1000];
/// The wait after each solicitation, which nothing may cut short (RFC 4861, section 7.3.3).
const SOLICITATION_WAITS_MS: &[u64] = &[1000; 3];
/// How long a neighbour counts as unreachable after a failure, before it is tried again.
const HOLD_DOWN: Duration = Duration::from_secs(1);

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
    /// Whether it counts as a sign that our packets get there.
    pub(crate) confirms: bool,
}

impl Neighbour {
    /// Takes in what a packet says about this neighbour, and returns whether it is believed.
    /// `advance` must follow.
    pub(crate) fn learn(
        &mut self,
        now: Instant,
        report: Report,
        port: &mut Port,
        connections: &mut ConnectionManager,
    ) -> bool {
        match (self.hardware, report.hardware) {
            // It must be found before it can be answered.
            (None, None) => {
                if report.asked_for.is_some() {
                    self.touch(now);
                    self.owes_reply = report.asked_for;
                }
                return false;
            }
            (known, Some(told)) if known != Some(told) => {
                if known.is_some() && !report.overrides {
                    self.probe_at = self.probe_at.min(now + HOLD_DOWN);
                    return false;
                }
                let owes_reply = self.owes_reply.filter(|_| known.is_none());
                self.forget(port, connections);
                (self.hardware, self.owes_reply) = (Some(told), owes_reply);
                self.probe_at = now + UNCONFIRMED_LIFETIME;
            }
            _ => {}
        }
        if self.path.zip(report.lid).is_some_and(|(path, lid)| path.destination_lid != lid) {
            // It has restarted, or been given another LID. An answer over the old path is lost.
            (self.path_registration, self.has_moved) = (None, true);
        }
        if report.confirms {
            (self.probe_at, self.probes) = (now + ADDRESS_LIFETIME, 0);
        }
        (self.learned_at, self.unreachable_until) = (now, Instant::ZERO);
        self.owes_reply = report.asked_for.or(self.owes_reply);
        true
    }

    /// Whether datagrams have gone unanswered for too long. A connection notices that by itself.
    pub(super) fn is_too_silent(&mut self, now: Instant, heard: &Heard) -> bool {
        self.way.and_then(|way| way.destination).is_some_and(|Destination { lid, qpn, .. }| {
            self.silence.is_too_long(now, heard.last(lid, qpn).max(self.learned_at))
        })
    }

    pub(super) fn keep_address(
        &mut self,
        cx: &mut Context<'_, '_, impl Verbs>,
        is_active: bool,
    ) -> Option<Instant> {
        if !is_active && self.probes == 0 {
            return None;
        }
        self.probe_at = self.probe_at.max(self.probe_after);
        if cx.now() >= self.probe_at {
            let waits = if self.address.is_ipv4() { ARP_WAITS_MS } else { SOLICITATION_WAITS_MS };
            if let Some(&wait) = waits.get(self.probes) {
                // Everyone else is bothered only if it does not answer where it was.
                // Soliciting everyone takes a join, and so a subnet manager, which may be away.
                let is_direct = self.probes == 0 || self.address.is_ipv6() && self.probes == 2;
                let way = self.datagram_way(cx.uplink()).filter(|_| is_direct);
                if let Some(own) = cx.own.source_for(self.address, cx.config) {
                    cx.control.ask(own, self.address, way.as_ref());
                }
                (self.probes, self.probe_at) =
                    (self.probes + 1, cx.now() + Duration::from_millis(wait));
                if self.address.is_ipv6() {
                    self.probe_after = self.probe_at;
                }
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
    pub(super) fn keep_path(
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
