//! Generic receive offload (GRO): merges consecutive TCP segments of a batch into one aggregate,
//! which TCP then handles as a single segment.

use bareib_checksum::{Sum, copy_and_sum, sum};
use bareib_platform::{Arena, OutOfMemory};

use crate::smol::wire::{IPV4_HEADER_LEN, IPV6_HEADER_LEN, IpProtocol, TCP_HEADER_LEN};
use crate::{Checksums, checksum};

/// How many connections can have an aggregate at once, when their segments arrive interleaved.
const MAX_FLOWS: usize = 4;
/// Half of the largest packet, so that an aggregate stays in the L1 cache between its two copies.
const AGGREGATE_BYTES: usize = 33 << 10;
/// Merging costs a copy, which outweighs TCP's work for a segment that is larger than this.
const MAX_SEGMENT_BYTES: usize = 4096;
/// A smaller segment is seldom followed by more.
const MIN_FIRST_BYTES: usize = 512;

const IPV4_HEADERS_BYTES: usize = IPV4_HEADER_LEN + TCP_HEADER_LEN;
const IPV6_HEADERS_BYTES: usize = IPV6_HEADER_LEN + TCP_HEADER_LEN;
/// A TCP header without options, and with the ACK flag alone.
const PLAIN_SEGMENT: u16 = 0x5010;
const PUSH: u16 = 0x0008;

/// The addresses and ports of a connection, as they lie in its packets.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flow {
    ports: u32,
    addresses: [u64; 4],
    headers_bytes: usize,
}

impl Flow {
    /// Word by word, as a derived comparison would call `memcmp`.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        let ([a, b, c, d], [e, f, g, h]) = (self.addresses, other.addresses);
        (self.ports, self.headers_bytes) == (other.ports, other.headers_bytes)
            && (a ^ e) | (b ^ f) | (c ^ g) | (d ^ h) == 0
    }
}

/// A segment that holds data and says nothing else but its acknowledgement and window.
pub(crate) struct DataSegment<'a> {
    pub(crate) flow: Flow,
    pub(crate) sequence: u32,
    /// The acknowledgement and the window, which all segments of an aggregate share.
    feedback: (u32, u16),
    is_pushed: bool,
    pub(crate) headers: &'a [u8],
    pub(crate) data: &'a [u8],
}

#[inline]
fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    *bytes[offset..].first_chunk().expect("the field lies within the header")
}

impl<'a> DataSegment<'a> {
    /// `None` for any other packet, well-formed or not.
    #[inline(always)]
    pub(crate) fn parse(packet: &'a [u8]) -> Option<Self> {
        const VERSION_4_WITHOUT_OPTIONS: u8 = 0x45;
        const FRAGMENT_BITS: u16 = 0x3fff;
        let tcp = u8::from(IpProtocol::Tcp);
        if *packet.first()? == VERSION_4_WITHOUT_OPTIONS {
            let ip = packet.first_chunk::<IPV4_HEADERS_BYTES>()?;
            let is_whole = u16::from_be_bytes(field(ip, 6)) & FRAGMENT_BITS == 0;
            let packet = packet.get(..u16::from_be_bytes(field(ip, 2)).into())?;
            let addresses = [u64::from_ne_bytes(field(ip, 12)), 0, 0, 0];
            Self::within::<IPV4_HEADERS_BYTES>(packet, addresses)
                .filter(|_| is_whole && ip[9] == tcp)
        } else {
            let ip = packet.first_chunk::<IPV6_HEADERS_BYTES>()?;
            let payload_bytes = usize::from(u16::from_be_bytes(field(ip, 4)));
            let packet = packet.get(..IPV6_HEADER_LEN + payload_bytes)?;
            let addresses = [8, 16, 24, 32].map(|at| u64::from_ne_bytes(field(ip, at)));
            Self::within::<IPV6_HEADERS_BYTES>(packet, addresses)
                .filter(|_| ip[0] >> 4 == 6 && ip[6] == tcp)
        }
    }

    #[inline(always)]
    fn within<const HEADERS_BYTES: usize>(packet: &'a [u8], addresses: [u64; 4]) -> Option<Self> {
        let (headers, data) = packet.split_first_chunk::<HEADERS_BYTES>()?;
        let tcp = headers.last_chunk::<TCP_HEADER_LEN>()?;
        let flags = u16::from_be_bytes(field(tcp, 12));
        let ports = u32::from_ne_bytes(field(tcp, 0));
        (flags & !PUSH == PLAIN_SEGMENT && (1..=MAX_SEGMENT_BYTES).contains(&data.len())).then(
            || Self {
                flow: Flow { ports, addresses, headers_bytes: HEADERS_BYTES },
                sequence: u32::from_be_bytes(field(tcp, 4)),
                feedback: (u32::from_ne_bytes(field(tcp, 8)), u16::from_ne_bytes(field(tcp, 14))),
                is_pushed: flags & PUSH != 0,
                headers,
                data,
            },
        )
    }

    /// Copies the data to `room`, and returns whether the packet is undamaged.
    #[inline(always)]
    fn copy_data(&self, room: &mut [u8], checksums: Checksums) -> bool {
        if checksums == Checksums::Verified {
            room.copy_from_slice(self.data);
            return true;
        }
        self.copy_and_verify(room)
    }

    #[inline(never)]
    fn copy_and_verify(&self, room: &mut [u8]) -> bool {
        let (ip, tcp) = self.headers.split_at(self.headers.len() - TCP_HEADER_LEN);
        let is_v4 = ip.len() == IPV4_HEADER_LEN;
        let pseudo_header = sum(&ip[if is_v4 { 12 } else { 8 }..])
            + Sum::of_word(u8::from(IpProtocol::Tcp).into())
            + Sum::of_word((tcp.len() + self.data.len()) as u16);
        checksum::is_right(pseudo_header + sum(tcp) + copy_and_sum(room, self.data))
            && (!is_v4 || checksum::is_right(sum(ip)))
    }
}

/// The segments of one connection so far, behind the headers of the first.
#[derive(Default)]
struct Aggregate {
    flow: Flow,
    next_sequence: u32,
    feedback: (u32, u16),
    buffer: &'static mut [u8],
    bytes: usize,
}

impl Aggregate {
    #[inline]
    fn continues_with(&self, segment: &DataSegment) -> bool {
        (self.next_sequence, self.feedback) == (segment.sequence, segment.feedback)
            && self.bytes + segment.data.len() <= AGGREGATE_BYTES
    }

    #[inline(always)]
    fn append(&mut self, segment: &DataSegment, checksums: Checksums) -> bool {
        let end = self.bytes + segment.data.len();
        let is_undamaged = segment.copy_data(&mut self.buffer[self.bytes..end], checksums);
        if is_undamaged {
            self.bytes = end;
            self.next_sequence = segment.sequence.wrapping_add(segment.data.len() as u32);
        }
        is_undamaged
    }
}

/// What became of a segment.
pub(crate) enum Offer {
    /// It continues an aggregate.
    Merged,
    /// It starts one.
    Started,
    /// This aggregate must be delivered before the segment is offered again.
    After(AggregateId),
    /// It is to be delivered as it is.
    Declined,
}

#[derive(Clone, Copy)]
pub(crate) struct AggregateId(usize);

/// A flushed aggregate, as a packet. Its data is verified; its checksum fields mean nothing.
pub(crate) struct Merged {
    buffer: &'static mut [u8],
    bytes: usize,
}

impl Merged {
    pub(crate) fn packet(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.bytes]
    }
}

pub(crate) struct Gro {
    /// The open ones come first.
    aggregates: [Aggregate; MAX_FLOWS],
    open: usize,
}

impl Gro {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let mut aggregates = <[Aggregate; MAX_FLOWS]>::default();
        for aggregate in &mut aggregates {
            aggregate.buffer = arena.bytes(AGGREGATE_BYTES)?;
        }
        Ok(Self { aggregates, open: 0 })
    }

    #[inline]
    pub(crate) fn offer(&mut self, segment: &DataSegment, checksums: Checksums) -> Offer {
        if let Some(index) =
            self.aggregates[..self.open].iter().position(|it| it.flow.is(&segment.flow))
        {
            let aggregate = &mut self.aggregates[index];
            let has_merged =
                aggregate.continues_with(segment) && aggregate.append(segment, checksums);
            return if has_merged { Offer::Merged } else { Offer::After(AggregateId(index)) };
        }
        let is_promising = !segment.is_pushed && segment.data.len() >= MIN_FIRST_BYTES;
        let Some(aggregate) = self.aggregates.get_mut(self.open).filter(|_| is_promising) else {
            return Offer::Declined;
        };
        (aggregate.flow, aggregate.feedback, aggregate.bytes) =
            (segment.flow, segment.feedback, segment.headers.len());
        aggregate.buffer[..aggregate.bytes].copy_from_slice(segment.headers);
        if !aggregate.append(segment, checksums) {
            return Offer::Declined;
        }
        self.open += 1;
        Offer::Started
    }

    /// Any aggregate that is open.
    #[inline]
    pub(crate) fn any(&self) -> Option<AggregateId> {
        self.open.checked_sub(1).map(AggregateId)
    }

    /// Flushes an aggregate. [`recycle`](Self::recycle) must follow before the next offer.
    pub(crate) fn flush(&mut self, AggregateId(index): AggregateId) -> Merged {
        self.open -= 1;
        self.aggregates.swap(index, self.open);
        let Aggregate { flow, buffer, bytes, .. } = &mut self.aggregates[self.open];
        let (offset, length) = match flow.headers_bytes {
            IPV4_HEADERS_BYTES => (2, *bytes),
            _ => (4, *bytes - IPV6_HEADER_LEN),
        };
        buffer[offset..][..2].copy_from_slice(&(length as u16).to_be_bytes());
        Merged { buffer: core::mem::take(buffer), bytes: *bytes }
    }

    pub(crate) fn recycle(&mut self, merged: Merged) {
        self.aggregates[self.open].buffer = merged.buffer;
    }
}
