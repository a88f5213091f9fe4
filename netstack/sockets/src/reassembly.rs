//! Reassembles IP fragments, in a few fixed buffers.

use core::ops::Range;
use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory};

use crate::Counters;
use crate::ip::{FRAGMENT_UNIT_BYTES, Header, MAX_PAYLOAD_BYTES, Packet, Part};

/// How long all fragments have to arrive. Short, as IPv4's 16-bit identifiers soon come round.
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// A datagram that has made no progress for this long yields its buffer to a new one.
const STALL_LIMIT: Duration = Duration::from_millis(250);
const UNIT_WORDS: usize = MAX_PAYLOAD_BYTES.div_ceil(FRAGMENT_UNIT_BYTES * 64);

struct Partial {
    header: Header,
    identifier: u32,
    /// One bit for each unit that has arrived.
    units: [u64; UNIT_WORDS],
    received_bytes: usize,
    /// Where the furthest fragment ends.
    end_bytes: usize,
    has_last: bool,
    heard_at: Instant,
    deadline: Instant,
}

struct ReassemblyBuffer {
    partial: Option<Partial>,
    buffer: &'static mut [u8],
}

/// A datagram that is whole again. Its buffer must go back, by [`Reassembly::recycle`].
pub(crate) struct Whole {
    header: Header,
    slot: usize,
    buffer: &'static mut [u8],
    bytes: usize,
}

impl Whole {
    pub(crate) fn packet(&self) -> Packet<'_> {
        Packet {
            header: self.header,
            payload: &self.buffer[..self.bytes],
            plain: None,
            checksums: crate::Checksums::Unknown,
            fragment: None,
        }
    }
}

pub(crate) struct Reassembly {
    slots: &'static mut [ReassemblyBuffer],
    /// No datagram's time is up before this.
    pub(crate) next_deadline: Option<Instant>,
}

impl Reassembly {
    pub(crate) fn new(arena: &mut Arena, count: usize) -> Result<Self, OutOfMemory> {
        let slots = arena.table(count, |arena, _| {
            arena.bytes(MAX_PAYLOAD_BYTES).map(|buffer| ReassemblyBuffer { partial: None, buffer })
        })?;
        Ok(Self { slots, next_deadline: None })
    }

    /// Takes in a fragment, and returns the datagram that it completes.
    pub(crate) fn add(
        &mut self,
        now: Instant,
        packet: &Packet,
        part: Part,
        counters: &mut Counters,
    ) -> Option<Whole> {
        let range = part.offset_bytes..part.offset_bytes + packet.payload.len();
        let is_ragged = part.has_more && !range.end.is_multiple_of(FRAGMENT_UNIT_BYTES);
        if range.is_empty() || is_ragged || range.end > packet.header.max_payload_bytes() {
            counters.ip_malformed += 1;
            return None;
        }
        self.expire(now, counters);
        let Some(index) = self.find_or_start(now, &packet.header, part, counters) else {
            counters.ip_fragments_no_room += 1;
            return None;
        };
        let slot = &mut self.slots[index];
        let partial = slot.partial.as_mut()?;
        match partial.claim(&range, part.has_more) {
            Fit::New => slot.buffer[range].copy_from_slice(packet.payload),
            Fit::Repeat => {
                counters.ip_fragments_repeated += 1;
                return None;
            }
            // Nobody can tell which version is meant, so neither is used (RFC 5722).
            Fit::Conflict => {
                counters.ip_reassembly_conflicts += 1;
                slot.partial = None;
                return None;
            }
        }
        partial.heard_at = now;
        if part.offset_bytes == 0 {
            partial.header = packet.header;
        }
        let done = slot.partial.take_if(|it| it.has_last && it.received_bytes == it.end_bytes)?;
        let buffer = core::mem::take(&mut slot.buffer);
        Some(Whole { header: done.header, slot: index, buffer, bytes: done.end_bytes })
    }

    pub(crate) fn recycle(&mut self, whole: Whole) {
        self.slots[whole.slot].buffer = whole.buffer;
    }

    /// Gives up the datagrams whose time is up.
    #[inline]
    pub(crate) fn expire(&mut self, now: Instant, counters: &mut Counters) {
        if self.next_deadline.is_none_or(|at| at > now) {
            return;
        }
        for slot in &mut *self.slots {
            let expired = slot.partial.take_if(|partial| partial.deadline <= now);
            counters.ip_reassembly_abandoned += u64::from(expired.is_some());
        }
        self.next_deadline = self.partials().map(|(_, partial)| partial.deadline).min();
    }

    fn partials(&self) -> impl Iterator<Item = (usize, &Partial)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(index, slot)| Some((index, slot.partial.as_ref()?)))
    }

    fn find_or_start(
        &mut self,
        now: Instant,
        header: &Header,
        part: Part,
        counters: &mut Counters,
    ) -> Option<usize> {
        if let Some((index, _)) = self.partials().find(|(_, it)| it.is_for(header, part)) {
            return Some(index);
        }
        // Taking the buffer of a datagram that is still arriving would let none finish under
        // load. A sender that starts its next datagram has sent all of the one before.
        let is_stalled = |partial: &Partial| {
            partial.heard_at + STALL_LIMIT <= now
                || (partial.header.source == header.source && part.offset_bytes == 0)
        };
        let index = self.slots.iter().position(|slot| slot.partial.is_none()).or_else(|| {
            let stalled = self.partials().filter(|(_, partial)| is_stalled(partial));
            stalled.min_by_key(|(_, partial)| partial.heard_at).map(|(index, _)| index)
        })?;
        let deadline = now + TIME_LIMIT;
        let evicted = self.slots[index].partial.replace(Partial {
            header: *header,
            identifier: part.identifier,
            units: [0; UNIT_WORDS],
            received_bytes: 0,
            end_bytes: 0,
            has_last: false,
            heard_at: now,
            deadline,
        });
        counters.ip_reassembly_abandoned += u64::from(evicted.is_some());
        self.next_deadline.get_or_insert(deadline);
        Some(index)
    }
}

enum Fit {
    New,
    /// It adds nothing to what has arrived.
    Repeat,
    /// It overlaps in part, or disagrees about where the datagram ends.
    Conflict,
}

impl Partial {
    fn is_for(&self, header: &Header, part: Part) -> bool {
        let own = &self.header;
        (self.identifier, own.source, own.destination) == (part.identifier, header.source, header.destination)
            // In IPv6, only the first fragment's protocol counts.
            && (own.source.is_ipv6() || own.protocol == header.protocol)
    }

    fn claim(&mut self, range: &Range<usize>, has_more: bool) -> Fit {
        if (self.has_last && range.end > self.end_bytes)
            || (!has_more && range.end < self.end_bytes)
        {
            return Fit::Conflict;
        }
        let units = range.start / FRAGMENT_UNIT_BYTES..range.end.div_ceil(FRAGMENT_UNIT_BYTES);
        let known = units.clone().filter(|unit| self.units[unit / 64] >> (unit % 64) & 1 == 1);
        match known.count() {
            0 => {}
            count if count == units.len() && (has_more || self.has_last) => return Fit::Repeat,
            _ => return Fit::Conflict,
        }
        units.for_each(|unit| self.units[unit / 64] |= 1 << (unit % 64));
        self.received_bytes += range.len();
        self.end_bytes = self.end_bytes.max(range.end);
        self.has_last |= !has_more;
        Fit::New
    }
}
