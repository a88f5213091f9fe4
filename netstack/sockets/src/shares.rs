//! Fair shares of each pool of connections, over all listeners together.
//!
//! An address may take whatever is free. Once a pool is full, a new connection takes the slot of
//! one from the address that holds the most, if that holds at least two more than the newcomer's.
//! Protected connections, and those that we opened, are neither counted nor evicted.

use core::net::IpAddr;
use core::time::Duration;

use bareib_platform::Instant;

use crate::census::Census;
use crate::connection::{Key, Owner, Slot};
use crate::ip::Header;
use crate::smol::wire::{IPV6_HEADER_LEN, IpProtocol};
use crate::table::longest_silent;
use crate::{BufferSize, Connection, Link, Listener, Sockets, StreamError};

pub(crate) const MAX_HELD_SYNS: usize = 16;
/// The longest headers. A SYN with data is not held; its sender repeats it without.
const MAX_SYN_BYTES: usize = IPV6_HEADER_LEN + 60;
/// By then the peer has repeated its SYN (RFC 6298).
const HOLD_LIMIT: Duration = Duration::from_secs(1);

/// A SYN that waits for a service to let go of an evicted connection. If it were dropped instead,
/// the address that lost the slot would take it back before the SYN was repeated.
pub(crate) struct HeldSyn {
    key: Key,
    size: BufferSize,
    packet: heapless::Vec<u8, MAX_SYN_BYTES>,
    until: Instant,
}

impl Sockets {
    /// Exempts a connection from eviction for as long as its service has it. The service must then
    /// limit how many of those one address can have.
    #[inline]
    pub fn protect(&mut self, connection: &Connection) {
        self.table.slots[connection.0].is_protected = true;
    }

    /// For a service that has accepted all the connections that it can serve at once. If one waits
    /// whose address has at least two fewer of those than another, one of the other's is evicted.
    #[inline]
    pub fn make_room(&mut self, listener: &Listener) {
        if !self.table.arrivals[listener.0].is_empty()
            && let Some(victim) = self.victim_among_accepted(listener.0)
        {
            self.evict(victim);
        }
    }

    /// The connection that `listener` should be given next.
    pub(crate) fn next_arrival(&self, listener: usize) -> Option<usize> {
        if self.table.arrivals[listener].is_empty() {
            return None;
        }
        let held = census(self.accepted(listener));
        let ranks = self
            .arrivals(listener)
            .map(|(index, it)| (held.count(it.peer()), it.socket.heard_at(), index));
        ranks.min().map(|(.., index)| index)
    }

    /// A listening socket for the connection attempt `key`, if there is room for it now.
    #[inline(never)]
    pub(crate) fn answer(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        listener: usize,
        key: Key,
        packet: &[u8],
    ) -> Option<usize> {
        if self.held_syns.iter().any(|held| held.key == key && now < held.until) {
            return None;
        }
        let (size, backlog) = (self.listeners[listener].size, self.listeners[listener].backlog);
        let may_wait = of(key.peer.ip(), self.arrivals(listener)).count() < backlog;
        let room = || self.table.vacancy(size).or_else(|| self.victim_in_pool(size, key.peer.ip()));
        let Some(index) = may_wait.then(room).flatten() else {
            self.counters.tcp_backlog_full += 1;
            return None;
        };
        let slot = &mut self.table.slots[index];
        if slot.owner == Owner::Service {
            let held = packet.try_into().ok().and_then(|packet| {
                self.held_syns.push(HeldSyn { key, size, packet, until: now + HOLD_LIMIT }).ok()
            });
            match held {
                Some(()) => self.evict(index),
                None => self.counters.tcp_backlog_full += 1,
            }
            return None;
        }
        if slot.is_evictable() && slot.established && !slot.is_spent() {
            slot.fail(StreamError::Evicted);
            self.send_reset(now, link, index);
        }
        self.open_slot(now, index, key, Owner::Listener(listener));
        self.table.slots[index].socket.listen(key.local.port());
        Some(index)
    }

    /// Takes in the held SYNs for which there is room now, before any other packet can take that.
    #[cold]
    pub(crate) fn answer_held_syns(&mut self, now: Instant, link: &mut impl Link) {
        for mut held in core::mem::take(&mut self.held_syns) {
            if now >= held.until || !self.addresses.owns(held.key.local.ip()) {
                self.counters.tcp_backlog_full += 1;
            } else if self.table.vacancy(held.size).is_some() {
                let header = Header::new(held.key.peer.ip(), held.key.local.ip(), IpProtocol::Tcp);
                // It was found well-formed when it arrived.
                _ = self.receive_tcp(now, link, &header, &mut held.packet);
            } else {
                self.held_syns.extend([held]);
            }
        }
    }

    fn evict(&mut self, index: usize) {
        self.table.slots[index].fail(StreamError::Evicted);
        self.counters.tcp_evictions += 1;
        self.touch(index);
    }

    /// The slot of a full pool that a new connection from `peer` may have.
    fn victim_in_pool(&self, size: BufferSize, peer: IpAddr) -> Option<usize> {
        let evictable = self.table.slots_of(size).filter(|(_, slot)| slot.is_evictable());
        let census = census(evictable.clone());
        let held = self.held_syns.iter().filter(|it| (it.size, it.key.peer.ip()) == (size, peer));
        let own = census.count(peer) + held.count();
        victim(evictable, &census, own).or_else(|| {
            // A flood of SYNs displaces its own kind, but not the handshake of a more modest peer.
            let half_open = self.table.slots_of(size).filter(|(_, slot)| slot.is_half_open());
            longest_silent(
                half_open.filter(|(_, it)| it.peer() == peer || census.count(it.peer()) > own),
            )
        })
    }

    fn victim_among_accepted(&self, listener: usize) -> Option<usize> {
        let accepted = self.accepted(listener);
        // The service is about to let go of one that has failed, which makes room too.
        if accepted.clone().any(|(_, slot)| slot.failure.is_some()) {
            return None;
        }
        let evictable = accepted.filter(|(_, slot)| slot.is_evictable());
        let peer = self.table.slots[self.next_arrival(listener)?].peer();
        let census = census(evictable.clone());
        victim(evictable, &census, census.count(peer))
    }

    fn arrivals(&self, listener: usize) -> impl Slots<'_> {
        self.table.arrivals[listener].iter().map(|index| (index, &self.table.slots[index]))
    }

    fn accepted(&self, listener: usize) -> impl Slots<'_> {
        let pool = self.table.slots_of(self.listeners[listener].size);
        pool.filter(move |(_, slot)| {
            slot.owner == Owner::Service && slot.listener == Some(listener)
        })
    }
}

/// Some of the table's slots, each with its index.
trait Slots<'a>: Iterator<Item = (usize, &'a Slot)> + Clone {}

impl<'a, T: Iterator<Item = (usize, &'a Slot)> + Clone> Slots<'a> for T {}

fn of<'a>(peer: IpAddr, slots: impl Slots<'a>) -> impl Slots<'a> {
    slots.filter(move |(_, slot)| slot.peer() == peer)
}

fn census<'a>(slots: impl Slots<'a>) -> Census {
    slots.map(|(_, slot)| slot.peer()).collect()
}

/// Which of `slots` gives way to an address that holds `own` of them: the one that is least missed,
/// of the address that holds the most. A lead of only one would have the two take turns for ever.
fn victim<'a>(slots: impl Slots<'a>, census: &Census, own: usize) -> Option<usize> {
    let (_, greediest) = census.greediest().filter(|&(most, _)| most >= own + 2)?;
    let worth =
        |slot: &Slot| (slot.established, slot.owner == Owner::Service, slot.socket.heard_at());
    of(greediest, slots).min_by_key(|(_, slot)| worth(slot)).map(|(index, _)| index)
}
