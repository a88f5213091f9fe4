//! Sends everything but TCP, in fragments where the path needs them.

use core::net::IpAddr;
use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory};

use crate::addresses::OwnAddresses;
use crate::datagram_pool::{DatagramPool, Queue};
use crate::ip::{self, FRAGMENT_UNIT_BYTES, Header, Part};
use crate::{Counters, Link, Route, checksum};

/// How long a datagram waits for its route, or for room on it.
const WAIT_LIMIT: Duration = Duration::from_secs(5);
/// A packet of this size is left to the link even before the path's MTU is known.
pub(crate) const SAFE_PACKET_BYTES: usize = 576;
/// Padded datagrams are refused while this many, or this many bytes, wait for their destination:
/// what one pass can send. More would only add delay.
const BACKLOG_DATAGRAMS: usize = 512;
const BACKLOG_BYTES: usize = 1 << 20;
/// How many destinations can be waited for, for each large datagram that there is room for.
const PEERS_FOR_EACH_LARGE: usize = 16;

struct Queued {
    header: Header,
    /// Where it leaves if it has no source address.
    interface: usize,
    identifier: u32,
    /// The size of the payload. What is not in the pool is zeros.
    bytes: usize,
    /// How much of the payload has left.
    sent_bytes: usize,
    deadline: Instant,
}

/// A datagram that is yet to be written.
pub(crate) struct Draft<W> {
    pub(crate) header: Header,
    pub(crate) payload_bytes: usize,
    /// Writes all of the payload. What it leaves in the checksum field becomes part of the sum.
    pub(crate) write: W,
}

impl<W: FnOnce(&mut [u8])> Draft<W> {
    pub(crate) fn packet_bytes(&self) -> usize {
        self.header.bytes() + self.payload_bytes
    }

    fn finish(self, payload: &mut [u8]) {
        (self.write)(payload);
        checksum::fill(&self.header, payload);
    }
}

/// The datagrams for one destination, which leave in order.
#[derive(Default)]
struct PeerQueue {
    destination: Option<IpAddr>,
    /// That of the datagram which was last offered to the link.
    interface: usize,
    queue: Queue,
    bytes: usize,
}

pub(crate) struct Outgoing {
    pool: DatagramPool<Queued>,
    /// Those in use come first.
    peers: &'static mut [PeerQueue],
    peers_in_use: usize,
    /// The interface and destination whose datagrams last used up the link's room.
    crowded: Option<(usize, IpAddr)>,
    identifier: u32,
}

impl Outgoing {
    pub(crate) fn new(
        arena: &mut Arena,
        large: usize,
        identifier: u32,
    ) -> Result<Self, OutOfMemory> {
        let pool = DatagramPool::new(arena, large)?;
        let peers = arena.defaults(large * PEERS_FOR_EACH_LARGE)?;
        Ok(Self { pool, peers, peers_in_use: 0, crowded: None, identifier })
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.peers_in_use > 0
    }

    pub(crate) fn is_waiting_for(&self, destination: IpAddr) -> bool {
        self.peer_of(destination).is_some()
    }

    /// Writes one packet straight into the link's buffer. Returns whether there was one.
    pub(crate) fn send_whole(
        &mut self,
        link: &mut impl Link,
        draft: Draft<impl FnOnce(&mut [u8])>,
        dont_fragment: bool,
    ) -> bool {
        let Some(mut packet) = link.allocate(draft.packet_bytes()) else { return false };
        let (header, part) = (draft.header, Part::whole(self.next_identifier()));
        draft.finish(header.write(&mut packet, (!dont_fragment).then_some(part)));
        link.send(header.destination, packet);
        true
    }

    /// Keeps a datagram for [`transmit`](Self::transmit). Returns whether there was room.
    pub(crate) fn queue(&mut self, now: Instant, draft: Draft<impl FnOnce(&mut [u8])>) -> bool {
        self.queue_on(0, now, draft)
    }

    /// The same, and without a source address it leaves by `interface`.
    pub(crate) fn queue_on(
        &mut self,
        interface: usize,
        now: Instant,
        draft: Draft<impl FnOnce(&mut [u8])>,
    ) -> bool {
        let Some(peer) = self.peer_for(draft.header.destination) else { return false };
        self.push((peer, interface), now + WAIT_LIMIT, draft, 0)
    }

    /// Keeps up to `most` datagrams for `destination`, each a draft and then `padding_bytes` of
    /// zeros. Returns for how many there was room.
    #[inline]
    pub(crate) fn queue_padded<W: FnOnce(&mut [u8])>(
        &mut self,
        now: Instant,
        destination: IpAddr,
        (most, padding_bytes): (usize, usize),
        mut draft: impl FnMut(usize) -> Draft<W>,
    ) -> usize {
        let Some(peer) = self.peer_for(destination) else { return 0 };
        let deadline = now + WAIT_LIMIT;
        let is_refused = |&index: &usize| {
            let PeerQueue { queue, bytes, .. } = &self.peers[peer];
            queue.len() >= BACKLOG_DATAGRAMS
                || *bytes >= BACKLOG_BYTES
                || !self.push((peer, 0), deadline, draft(index), padding_bytes)
        };
        (0..most).find(is_refused).unwrap_or(most)
    }

    /// Sends what the link takes, and returns whether that made room, or if there is to be another
    /// call at once. A peer that is slow to answer does not hold up the others.
    ///
    /// If datagrams have used up the link and `others_wait`, the next room is left to those.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        (addresses, counters): (&OwnAddresses, &mut Counters),
        others_wait: bool,
    ) -> bool {
        if let Some(crowded) = self.crowded.take().filter(|_| others_wait) {
            link.select(crowded.0);
            if link.route(crowded.1) != Route::Wait {
                return true;
            }
            self.crowded = Some(crowded);
        }
        let (mut index, mut made_room) = (0, false);
        while let Some(peer) = self.peers[..self.peers_in_use].get_mut(index) {
            let has_moved = peer.transmit(now, link, &mut self.pool, addresses, counters);
            made_room |= has_moved;
            if peer.queue.is_empty() {
                self.peers_in_use -= 1;
                self.peers.swap(index, self.peers_in_use);
            } else {
                let crowded = peer.destination.filter(|_| has_moved).map(|it| (peer.interface, it));
                self.crowded = crowded.or(self.crowded);
                index += 1;
            }
        }
        // The queues take turns at being first, for they share the link's buffers.
        if made_room && self.peers_in_use > 1 {
            self.peers[..self.peers_in_use].rotate_left(1);
        }
        made_room
    }

    fn peer_of(&self, destination: IpAddr) -> Option<usize> {
        self.peers[..self.peers_in_use].iter().position(|it| it.destination == Some(destination))
    }

    /// The destination's queue, or one that becomes it with the first [`push`](Self::push).
    fn peer_for(&mut self, destination: IpAddr) -> Option<usize> {
        self.peer_of(destination).or_else(|| {
            self.peers.get_mut(self.peers_in_use)?.destination = Some(destination);
            Some(self.peers_in_use)
        })
    }

    #[inline]
    fn push(
        &mut self,
        (index, interface): (usize, usize),
        deadline: Instant,
        draft: Draft<impl FnOnce(&mut [u8])>,
        padding_bytes: usize,
    ) -> bool {
        let (identifier, bytes) = (self.next_identifier(), draft.payload_bytes + padding_bytes);
        let datagram =
            Queued { header: draft.header, interface, identifier, bytes, sent_bytes: 0, deadline };
        let peer = &mut self.peers[index];
        let Some(room) = self.pool.push(&mut peer.queue, datagram, draft.payload_bytes) else {
            return false;
        };
        draft.finish(room);
        peer.bytes += bytes;
        self.peers_in_use = self.peers_in_use.max(index + 1);
        true
    }

    fn next_identifier(&mut self) -> u32 {
        self.identifier = self.identifier.wrapping_add(1);
        self.identifier
    }
}

impl PeerQueue {
    /// Returns whether a datagram has left or was given up.
    fn transmit(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        pool: &mut DatagramPool<Queued>,
        addresses: &OwnAddresses,
        counters: &mut Counters,
    ) -> bool {
        let (mut allowance, mut has_moved) = (Allowance::default(), false);
        while let Some((datagram, start)) = pool.oldest(&self.queue) {
            let source = datagram.header.source;
            let interface = addresses.interface_of(source);
            let is_valid =
                now < datagram.deadline && (interface.is_some() || source.is_unspecified());
            let interface = interface.unwrap_or(datagram.interface);
            if core::mem::replace(&mut self.interface, interface) != interface {
                allowance = Allowance::default();
            }
            link.select(interface);
            match is_valid.then(|| datagram.advance(link, &mut allowance, start)) {
                Some(Progress::Sent) => {}
                Some(Progress::Blocked) => break,
                Some(Progress::Failed) | None => counters.ip_unsent += 1,
            }
            self.bytes -= datagram.bytes;
            pool.pop(&mut self.queue);
            has_moved = true;
        }
        has_moved
    }
}

/// What is left of the link's last answer, so that it is not asked for each packet.
#[derive(Default)]
struct Allowance {
    mtu: usize,
    packets: usize,
}

enum Progress {
    Sent,
    Blocked,
    Failed,
}

impl Queued {
    #[inline]
    fn advance(
        &mut self,
        link: &mut impl Link,
        allowance: &mut Allowance,
        start: &[u8],
    ) -> Progress {
        let Self { header, identifier, .. } = *self;
        loop {
            if allowance.packets == 0 {
                *allowance = match link.route(header.destination) {
                    Route::Ready { mtu, room, .. } => {
                        Allowance { mtu: mtu.max(ip::min_mtu(header.destination)), packets: room }
                    }
                    Route::Wait => return Progress::Blocked,
                    Route::Unreachable => return Progress::Failed,
                };
            }
            let (offset_bytes, rest) = (self.sent_bytes, self.bytes - self.sent_bytes);
            let is_whole = offset_bytes == 0 && header.bytes() + rest <= allowance.mtu;
            let header_bytes = if is_whole { header.bytes() } else { header.fragment_bytes() };
            let room = allowance.mtu - header_bytes;
            let has_more = rest > room;
            let piece_bytes = if has_more { room - room % FRAGMENT_UNIT_BYTES } else { rest };
            let Some(mut packet) = link.allocate(header_bytes + piece_bytes) else {
                return Progress::Blocked;
            };
            let part = Part { identifier, offset_bytes, has_more };
            let piece = header.write(&mut packet, Some(part));
            let copied = crate::stream::copy(start.get(offset_bytes..).unwrap_or(&[]), piece);
            piece[copied..].fill(0);
            link.send(header.destination, packet);
            allowance.packets = allowance.packets.saturating_sub(1);
            self.sent_bytes += piece_bytes;
            if !has_more {
                return Progress::Sent;
            }
        }
    }
}
