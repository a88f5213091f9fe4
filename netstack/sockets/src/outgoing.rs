//! Sends everything but TCP, in fragments where the path needs them.

use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory};

use crate::ip::{self, FRAGMENT_UNIT_BYTES, Header, Part};
use crate::shelf::Shelf;
use crate::{Addresses, Counters, Link, Route, checksum};

/// How long a datagram waits for its route, or for room on it.
const WAIT_LIMIT: Duration = Duration::from_secs(5);
/// A packet of this size is left to the link even before the path's MTU is known.
pub(crate) const SAFE_PACKET_BYTES: usize = 576;

struct Parcel {
    header: Header,
    identifier: u32,
    /// How much of the payload has left.
    sent_bytes: usize,
    deadline: Instant,
}

/// A datagram that is yet to be written.
pub(crate) struct Draft<W> {
    pub(crate) header: Header,
    pub(crate) payload_bytes: usize,
    /// Writes all of the payload, with zero for its checksum.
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

pub(crate) struct Outgoing {
    parcels: Shelf<Parcel>,
    identifier: u32,
}

impl Outgoing {
    pub(crate) fn new(
        arena: &mut Arena,
        large: usize,
        identifier: u32,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self { parcels: Shelf::new(arena, large)?, identifier })
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        !self.parcels.is_empty()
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
        let (identifier, deadline) = (self.next_identifier(), now + WAIT_LIMIT);
        let parcel = Parcel { header: draft.header, identifier, sent_bytes: 0, deadline };
        self.parcels.push(parcel, draft.payload_bytes).map(|room| draft.finish(room)).is_some()
    }

    /// Sends what the link takes, and returns whether that made room. A peer that is slow to
    /// answer does not hold up the others.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        addresses: &Addresses,
        counters: &mut Counters,
    ) -> bool {
        let (mut index, mut made_room) = (0, false);
        while let Some((parcel, payload)) = self.parcels.get(index) {
            let source = parcel.header.source;
            let is_valid =
                now < parcel.deadline && (addresses.owns(source) || source.is_unspecified());
            match if is_valid { parcel.advance(link, payload) } else { Progress::Failed } {
                Progress::Blocked => index += 1,
                progress => {
                    counters.ip_unsent += u64::from(progress == Progress::Failed);
                    self.parcels.remove(index);
                    made_room = true;
                }
            }
        }
        made_room
    }

    fn next_identifier(&mut self) -> u32 {
        self.identifier = self.identifier.wrapping_add(1);
        self.identifier
    }
}

#[derive(PartialEq)]
enum Progress {
    Sent,
    Blocked,
    Failed,
}

impl Parcel {
    fn advance(&mut self, link: &mut impl Link, payload: &[u8]) -> Progress {
        let Self { header, identifier, .. } = *self;
        loop {
            let mtu = match link.route(header.destination) {
                Route::Ready { mtu, .. } => mtu.max(ip::min_mtu(header.destination)),
                Route::Wait => return Progress::Blocked,
                Route::Unreachable => return Progress::Failed,
            };
            let (offset_bytes, rest) = (self.sent_bytes, &payload[self.sent_bytes..]);
            let is_whole = offset_bytes == 0 && header.bytes() + rest.len() <= mtu;
            let header_bytes = if is_whole { header.bytes() } else { header.fragment_bytes() };
            let room = mtu - header_bytes;
            let has_more = rest.len() > room;
            let piece = if has_more { &rest[..room - room % FRAGMENT_UNIT_BYTES] } else { rest };
            let Some(mut packet) = link.allocate(header_bytes + piece.len()) else {
                return Progress::Blocked;
            };
            let part = Part { identifier, offset_bytes, has_more };
            header.write(&mut packet, Some(part)).copy_from_slice(piece);
            link.send(header.destination, packet);
            self.sent_bytes += piece.len();
            if !has_more {
                return Progress::Sent;
            }
        }
    }
}
