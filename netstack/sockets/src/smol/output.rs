//! Lets smoltcp send, and makes it retransmit.

use bareib_platform::{Instant, earliest};
use smoltcp::iface::PollResult;
use smoltcp::wire::TCP_HEADER_LEN;

use super::clock::from_smoltcp;
use super::congestion::Rewind;
use super::device::{Exchange, Outlet, Sizes};
use super::{Engine, Socket};
use crate::connection::Key;
use crate::{Abilities, Counters, Link, ip};

/// smoltcp's longest RTO, on its own clock.
const LONGEST_RTO: smoltcp::time::Duration = smoltcp::time::Duration::from_secs(60);

/// A route that is ready.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    pub(crate) key: Key,
    pub(crate) mtu: usize,
    /// How many packets the link is sure to take.
    pub(crate) room: usize,
    pub(crate) abilities: Abilities,
}

/// What came of a turn to send.
pub(crate) struct Sent {
    pub(crate) bytes: usize,
    /// Whether it stopped for lack of room or of budget, or a retransmission is due.
    pub(crate) has_more: bool,
}

impl Socket {
    /// Sends until `budget_bytes` have left, or the path has no room.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        engine: &mut Engine,
        (link, counters): (&mut impl Link, &mut Counters),
        path: Path,
        budget_bytes: usize,
    ) -> Sent {
        let (Path { mtu, mut room, abilities, .. }, peer) = (path, path.key.peer.ip());
        self.sizes = Sizes::new(mtu, abilities.large_send_bytes);
        let room_bytes = mtu - ip::header_bytes(peer) - TCP_HEADER_LEN;
        self.congestion.note_path(room_bytes, abilities.is_reliable, !self.is_connecting());
        let rewind = if self.may_have_flight() { self.congestion.take_rewind(now) } else { None };
        match rewind {
            Some(Rewind::Window) => counters.tcp_repairs += 1,
            Some(Rewind::Probe) => {
                counters.tcp_probes += 1;
                (self.sizes, room) = (Sizes::new(mtu, None), 1);
            }
            None => {}
        }
        if self.congestion.sacked().is_some() {
            // Segments are dropped whole, so they must be small.
            self.sizes = Sizes::new(mtu, None);
        }
        if rewind.is_some() {
            self.skew += LONGEST_RTO;
        }
        self.yield_direct(engine);
        let mut exchange = Exchange::new(link, peer, engine.discard, &mut counters.ip_no_buffer);
        self.brief(&mut exchange.outlet);
        exchange.outlet.withholds_ack = self.next_direct_bytes() > 0;
        exchange.outlet.offloads_checksums = abilities.checksums && peer.is_ipv4();
        let (interface, clock) = (engine.interfaces.with_sizes(self.sizes), self.clock(now));
        exchange.outlet.sacked = self.congestion.sacked();
        let mut has_more = true;
        while room > 0 {
            let sent_before = exchange.outlet.sent_bytes;
            if interface.poll_egress(clock, &mut exchange, &mut self.set) == PollResult::None {
                has_more = false;
                break;
            }
            room -= usize::from(exchange.outlet.sent_bytes > sent_before);
            if exchange.outlet.sent_bytes >= budget_bytes {
                break;
            }
        }
        let mut bytes = exchange.outlet.sent_bytes;
        self.numbers = exchange.outlet.numbers;
        // A probe repeats a segment without a recovery, and so without a frontier.
        self.resent +=
            u64::from(exchange.outlet.resent.max(matches!(rewind, Some(Rewind::Probe)).into()));
        if let Some(end) = self.numbers.latest_end.take() {
            self.congestion.note_sent(now, end);
        }
        if !has_more && self.direct.is_some() {
            let path = Path { room, ..path };
            bytes +=
                self.send_direct(now, (link, counters), path, budget_bytes.saturating_sub(bytes));
            has_more = self.next_direct_bytes() > 0;
        }
        // A second segment in flight shortens the RTO, which may then have passed already.
        has_more |= self.may_have_flight() && self.congestion.wake_at().is_some_and(|at| at <= now);
        Sent { bytes, has_more }
    }

    /// Tells an outlet what it must know of the connection.
    #[inline]
    pub(super) fn brief<L>(&self, outlet: &mut Outlet<'_, L>) {
        outlet.numbers = self.numbers;
        outlet.frontier = self.congestion.frontier(self.direct.is_some());
        outlet.skipped_bytes = self.skipping.bytes;
    }

    /// When [`transmit`](Self::transmit) next has work, which may be in the past.
    #[inline]
    pub(crate) fn poll_at(&self, now: Instant, engine: &mut Engine) -> Option<Instant> {
        let retransmit_at = if self.may_have_flight() { self.congestion.wake_at() } else { None };
        if retransmit_at.is_some() && self.congestion.is_awaiting_answer() {
            return retransmit_at;
        }
        if self.has_direct_work() {
            return Some(Instant::ZERO);
        }
        let smoltcp_at =
            engine.interfaces.with_sizes(self.sizes).poll_at(self.clock(now), &self.set);
        earliest([retransmit_at, smoltcp_at.map(|at| from_smoltcp(at - self.skew))])
    }

    /// Whether there may be data in flight.
    #[inline]
    fn may_have_flight(&self) -> bool {
        self.is_open() && self.unacknowledged_bytes() > 0
    }
}
