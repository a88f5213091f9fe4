//! Reading in place: a service takes data straight from the link's buffers.
//!
//! A stream's packets are held from their arrival until the services have had their turn,
//! and only then shown to TCP. What the service has read by then never enters the receive buffer.

use core::ops::Range;

use bareib_platform::{Arena, DmaBuffer, Instant, OutOfMemory};

use crate::connection::{Key, Owner};
use crate::gro::{DataSegment, Flow};
use crate::ip::{Flaw, Header, Packet};
use crate::smol::wire::IpProtocol;
use crate::smol::{Position, Segment};
use crate::{Checksums, Inbound, Link, Sockets, checksum};

/// As many as a pass takes from the card by default.
const MAX_PACKETS: usize = 512;
/// Less data is cheaper to copy than to hold.
const MIN_FIRST_BYTES: usize = 512;

/// One connection's held packets, by their indices.
#[derive(Clone, Copy)]
pub(crate) struct Chain {
    /// The first with data that the service has not read.
    unread: Option<usize>,
    last: usize,
    /// Where their data ends. `None` once one has come that is not simply the next data.
    end: Option<Position>,
}

struct HeldPacket {
    buffer: DmaBuffer,
    packet: Range<usize>,
    /// What the service may still read, as a part of the buffer.
    data: Range<usize>,
    read_bytes: usize,
    slot: usize,
    interface: usize,
    next: Option<usize>,
}

pub(crate) struct HeldPackets {
    /// In the order of their arrival.
    packets: &'static mut [Option<HeldPacket>],
    count: usize,
    /// The connection of the last, with its slot. Most packets continue it.
    recent: (Flow, usize),
}

impl HeldPackets {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { packets: arena.defaults(MAX_PACKETS)?, count: 0, recent: Default::default() })
    }

    /// Adds a packet to the end of `chain`, whose data then ends at `end`.
    #[inline(always)]
    fn push(&mut self, chain: &mut Option<Chain>, packet: HeldPacket, end: Option<Position>) {
        let place = self.count;
        let unread = chain.and_then(|it| it.unread).or((!packet.data.is_empty()).then_some(place));
        if let Some(earlier) = chain.replace(Chain { unread, last: place, end }) {
            self.get(earlier.last).next = Some(place);
        }
        self.packets[place] = Some(packet);
        self.count += 1;
    }

    #[inline]
    fn get(&mut self, index: usize) -> &mut HeldPacket {
        self.packets[index].as_mut().expect("a chain names only packets that are held")
    }

    /// Lends `read` the next data of a chain, if there is any, and returns how much it has taken.
    #[inline]
    pub(crate) fn read_with(
        &mut self,
        chain: &mut Chain,
        read: impl FnOnce(&[u8]) -> usize,
    ) -> Option<usize> {
        let packet = self.get(chain.unread?);
        let taken = read(&packet.buffer[packet.data.clone()]);
        assert!(taken <= packet.data.len(), "more was taken than was lent");
        packet.data.start += taken;
        packet.read_bytes += taken;
        while let Some(packet) = chain.unread.map(|it| self.get(it)).filter(|it| it.data.is_empty())
        {
            chain.unread = packet.next;
        }
        Some(taken)
    }
}

impl Sockets {
    /// Whether [`receive_inbound`](Self::receive_inbound) can be called again before
    /// [`release_held`](Self::release_held).
    #[inline]
    pub fn can_hold(&self) -> bool {
        self.held.count < self.held.packets.len()
    }

    /// Like [`receive_in_batch`](Self::receive_in_batch), for a packet that has come on `interface`.
    /// Its buffer comes back at once, or else from [`release_held`](Self::release_held).
    ///
    /// # Panics
    ///
    /// Unless it [can hold](Self::can_hold) another.
    #[inline(always)]
    pub fn receive_inbound(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        interface: usize,
        inbound: Inbound,
    ) -> Option<DmaBuffer> {
        self.addresses.arrival = interface;
        if self.held.count > 0
            && inbound.checksums == Checksums::Verified
            && let Some(segment) = DataSegment::parse(&inbound.buffer[inbound.range.clone()])
            && let (flow, slot) = self.held.recent
            && segment.flow.is(&flow)
            && let Some(Chain { end: Some(end), .. }) = self.table.slots[slot].held
            && end.is(segment.sequence)
        {
            let (start, data_bytes) = (inbound.range.start, segment.data.len());
            let packet = start..start + segment.headers.len() + data_bytes;
            let (buffer, data) = (inbound.buffer, packet.end - data_bytes..packet.end);
            let held =
                HeldPacket { buffer, packet, data, read_bytes: 0, slot, interface, next: None };
            self.held.push(&mut self.table.slots[slot].held, held, Some(end.after(data_bytes)));
            return None;
        }
        self.hold_or_receive(now, link, interface, inbound)
    }

    #[inline(never)]
    fn hold_or_receive(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        interface: usize,
        mut inbound: Inbound,
    ) -> Option<DmaBuffer> {
        if self.held.count > 0 || inbound.range.len() > MIN_FIRST_BYTES {
            match self.hold(now, link, interface, inbound) {
                Ok(dropped) => return dropped,
                Err(other) => inbound = other,
            }
        }
        self.receive_in_batch(now, link, &mut inbound.buffer[inbound.range], inbound.checksums);
        Some(inbound.buffer)
    }

    /// Shows TCP the packets that were held, and gives each buffer to `recycle` with its interface.
    /// Call it after the services' turn, and before [`transmit`](Self::transmit).
    #[inline]
    pub fn release_held<L: Link>(
        &mut self,
        now: Instant,
        link: &mut L,
        mut recycle: impl FnMut(&mut L, usize, DmaBuffer),
    ) {
        let count = core::mem::take(&mut self.held.count);
        // A slot without a chain has gone to another connection since.
        for packet in self.held.packets[..count].iter_mut().flatten() {
            packet.read_bytes *= usize::from(self.table.slots[packet.slot].held.is_some());
        }
        for index in 0..count {
            let Some(mut packet) = self.held.packets[index].take() else { continue };
            self.table.slots[packet.slot].held = None;
            self.release(now, link, &mut packet);
            recycle(link, packet.interface, packet.buffer);
        }
    }

    /// Gives the packet back as an error if it is not one to hold, and its buffer if it is dropped.
    #[inline(never)]
    fn hold(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        interface: usize,
        inbound: Inbound,
    ) -> Result<Option<DmaBuffer>, Inbound> {
        let bytes = &inbound.buffer[inbound.range.clone()];
        let Some((index, packet, segment)) = self.claim(bytes, inbound.checksums) else {
            return Err(inbound);
        };
        if self.table.slots[index].held.is_none() {
            if segment.data_bytes() < MIN_FIRST_BYTES {
                return Err(inbound);
            }
            // GRO may have earlier segments.
            self.finish_batch(now, link);
        }
        let slot = &mut self.table.slots[index];
        let start = slot.held.map_or_else(|| slot.socket.next_expected(), |chain| chain.end);
        let end = start.and_then(|start| segment.continues(start));
        if slot.held.is_none() && end.is_none() {
            return Err(inbound);
        }
        if checksum::verify(&packet, packet.payload).is_err() {
            Flaw::BadChecksum.count(&mut self.counters);
            return Ok(Some(inbound.buffer));
        }
        let range =
            inbound.range.start..inbound.range.start + packet.header.bytes() + packet.payload.len();
        let data = range.end - end.map_or(0, |_| segment.data_bytes())..range.end;
        if let Some(segment) = DataSegment::parse(bytes) {
            self.held.recent = (segment.flow, index);
        } else if self.held.recent.1 == index {
            self.held.recent.0 = Flow::default();
        }
        let held = HeldPacket {
            buffer: inbound.buffer,
            packet: range,
            data,
            read_bytes: 0,
            slot: index,
            interface,
            next: None,
        };
        self.held.push(&mut slot.held, held, end);
        self.touch(index);
        Ok(None)
    }

    /// The slot of a plain TCP packet whose connection a service has.
    #[inline]
    fn claim<'a>(
        &mut self,
        bytes: &'a [u8],
        checksums: Checksums,
    ) -> Option<(usize, Packet<'a>, Segment<'a>)> {
        let packet = Packet::parse(bytes, checksums).ok()?;
        let header = packet.header;
        let is_plain = packet.plain?.len() == header.bytes() + packet.payload.len();
        if !is_plain || header.protocol != IpProtocol::Tcp || packet.fragment.is_some() {
            return None;
        }
        let segment = Segment::parse(&header, packet.payload)?;
        let index = self.table.find(&Key::of(&header, &segment))?;
        (self.table.slots[index].owner == Owner::Service).then_some((index, packet, segment))
    }

    #[inline]
    fn release(&mut self, now: Instant, link: &mut impl Link, held: &mut HeldPacket) {
        let (packet, read_bytes) = (&mut held.buffer[held.packet.clone()], held.read_bytes);
        if read_bytes == 0 {
            return self.receive_in_batch(now, link, packet, Checksums::Verified);
        }
        self.counters.tcp_bytes_read_in_place += read_bytes as u64;
        let (slot, is_all_read) = (&mut self.table.slots[held.slot], held.data.is_empty());
        if self.stretches_acks {
            let bytes = read_bytes + held.data.len();
            slot.stretch_acks.note_segment(now, bytes, bytes);
        }
        // A later segment acknowledges all that this one does.
        let next = held.next.map(|next| self.held.get(next));
        if is_all_read && next.is_some_and(|next| next.read_bytes > 0) {
            return slot.socket.skip(read_bytes);
        }
        self.show_last_read(now, link, held);
    }

    #[inline(never)]
    fn show_last_read(&mut self, now: Instant, link: &mut impl Link, held: &mut HeldPacket) {
        let (packet, read_bytes) = (&mut held.buffer[held.packet.clone()], held.read_bytes);
        let slot = &mut self.table.slots[held.slot];
        // TCP is left the last byte that was read, so that it acknowledges the segment.
        slot.socket.skip(read_bytes - 1);
        let header = Header::read(packet);
        let segment =
            Segment::parse(&header, &packet[header.bytes()..]).expect("it was parsed before");
        let repair = slot.socket.inspect(now, true, &slot.socket.translate(segment));
        link.select(slot.interface);
        let out = (link, &mut self.counters);
        let phase = slot.socket.receive(now, &mut self.engine, out, (&header, packet), &repair);
        if slot.socket.read_with(|_| 1) == 0 {
            slot.socket.skip(1);
        }
        self.note_progress(held.slot, phase);
    }
}
