//! Lets the connections that have something to send take turns on the link.

use core::time::Duration;

use bareib_platform::{Instant, earliest};

use crate::connection::Owner;
use crate::ip::MAX_PACKET_BYTES;
use crate::smol::Path;
use crate::{Link, Route, Sockets, StreamError, ip};

/// How often the link is asked again when nothing else happens.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// However many connections share the budget, a turn is worth this much.
const MIN_SHARE_BYTES: usize = 128 << 10;

/// How a connection's turn ended.
enum Turn {
    Done,
    MoreToSend,
    Blocked,
    Unreachable,
}

impl Sockets {
    /// Sends the datagrams that wait. Then gives each connection with something to send one turn,
    /// until `budget_bytes` have left.
    ///
    /// Call it after each batch of [`receive`](Self::receive), whenever the link may have gained
    /// room or a route, and at [`poll_at`](Self::poll_at).
    pub fn transmit(&mut self, now: Instant, link: &mut impl Link, mut budget_bytes: usize) {
        // Services learn of late arrivals and of failures when they next run, so there must be a
        // next time.
        self.needs_poll = false;
        self.finish_batch(now, link);
        let timeouts = self.table.run_timers(now);
        self.counters.tcp_timeouts += timeouts;
        self.needs_poll |= timeouts > 0;
        self.reassembly.expire(now, &mut self.counters);
        self.wake_senders();
        self.transmit_echoes(now, link);
        // Somebody may be waiting for the room that this makes.
        let (own, tcp_waits) =
            ((&self.addresses, &mut self.counters), !self.table.queue.is_empty());
        self.needs_poll |= self.outgoing.transmit(now, link, own, tcp_waits);
        let mut blocked = self.echo.is_waiting() || self.outgoing.is_waiting();
        let share_bytes = (budget_bytes / self.table.queue.len().max(1)).max(MIN_SHARE_BYTES);
        for _ in 0..self.table.queue.len() {
            if budget_bytes == 0 {
                self.needs_poll = true;
                break;
            }
            let Some(index) = self.table.queue.pop() else { break };
            self.table.slots[index].queued = false;
            self.table.readiness.ready |= self.table.tags[index];
            let granted_bytes = share_bytes.min(budget_bytes);
            let mut left_bytes = granted_bytes;
            let turn = self.take_turn(now, link, index, &mut left_bytes);
            budget_bytes -= granted_bytes - left_bytes;
            match turn {
                Turn::Done => {}
                Turn::MoreToSend => self.touch(index),
                Turn::Blocked | Turn::Unreachable => {
                    blocked = true;
                    self.table.enqueue(index);
                }
            }
        }
        self.retry_at = blocked.then(|| now + RETRY_INTERVAL);
        if !self.held_syns.is_empty() {
            self.answer_held_syns(now, link);
        }
    }

    /// When [`transmit`](Self::transmit) next has work, which may be in the past.
    pub fn poll_at(&self) -> Option<Instant> {
        let at_once = self.needs_poll.then_some(Instant::ZERO);
        earliest([at_once, self.retry_at, self.table.next_timer, self.reassembly.next_deadline])
    }

    /// Sends the reset of a connection that has failed, if the link can take it now.
    pub(crate) fn send_reset(&mut self, now: Instant, link: &mut impl Link, index: usize) {
        self.send_packets(now, link, index, &mut { MIN_SHARE_BYTES });
    }

    fn take_turn(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        index: usize,
        budget_bytes: &mut usize,
    ) -> Turn {
        let slot = &mut self.table.slots[index];
        match slot.owner {
            Owner::Pool => return Turn::Done,
            // Nobody will read this, and a closed window would keep the peer from finishing.
            Owner::Orphan => while slot.socket.read_with(<[u8]>::len) > 0 {},
            Owner::Listener(_) | Owner::Service => {}
        }
        slot.socket.settle_direct(&mut self.engine);
        let mut turn = Turn::Done;
        let mut wake_at = self.wake_at(now, index);
        if wake_at.is_some_and(|at| at <= now) {
            turn = self.send_packets(now, link, index, budget_bytes);
            wake_at = self.wake_at(now, index);
        }
        let slot = &mut self.table.slots[index];
        slot.wake_at = wake_at.filter(|&at| at > now);
        // Neither a reset nor TIME-WAIT is worth waiting for a peer that is gone.
        let is_cut_off = matches!(turn, Turn::Unreachable);
        let is_over = slot.socket.is_over() || (is_cut_off && !slot.socket.is_open());
        if is_over && slot.owner != Owner::Service {
            self.table.release(index);
        } else {
            self.table.note_timers(index);
        }
        if is_over { Turn::Done } else { turn }
    }

    fn send_packets(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        index: usize,
        budget_bytes: &mut usize,
    ) -> Turn {
        let slot = &mut self.table.slots[index];
        // Not even a reset may leave from an address that is no longer ours.
        if slot.failure.is_some() && !self.addresses.owns(slot.key.local.ip()) {
            return Turn::Unreachable;
        }
        let peer = slot.key.peer.ip();
        link.select(slot.interface);
        let (mtu, room, abilities) = match link.route(peer) {
            Route::Ready { mtu, room, abilities } => {
                (mtu.clamp(ip::min_mtu(peer), MAX_PACKET_BYTES), room, abilities)
            }
            Route::Unreachable if slot.socket.is_connecting() => {
                slot.fail(StreamError::Unreachable);
                self.needs_poll = true;
                return Turn::Unreachable;
            }
            Route::Unreachable => return Turn::Unreachable,
            Route::Wait => return Turn::Blocked,
        };
        let (path, out) =
            (Path { key: slot.key, mtu, room, abilities }, (link, &mut self.counters));
        let sent = slot.socket.transmit(now, &mut self.engine, out, path, *budget_bytes);
        *budget_bytes = budget_bytes.saturating_sub(sent.bytes);
        if sent.bytes > 0 {
            let (unread, capacity) = (slot.socket.unread_bytes(), slot.socket.receive_capacity());
            slot.stretch_acks.note_ack(now, unread, capacity);
        }
        if sent.has_more { Turn::MoreToSend } else { Turn::Done }
    }

    /// When a connection next has something to send.
    #[inline]
    fn wake_at(&mut self, now: Instant, index: usize) -> Option<Instant> {
        let slot = &self.table.slots[index];
        let delayed_ack = slot.delays_ack_until().filter(|&at| at > now);
        delayed_ack.or_else(|| slot.socket.poll_at(now, &mut self.engine))
    }
}
