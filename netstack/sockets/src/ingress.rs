//! Checks each arriving packet, and hands it to its connection.

use bareib_platform::Instant;

use crate::addresses::Audience;
use crate::connection::{Key, Owner};
use crate::gro::{AggregateId, DataSegment, Offer};
use crate::icmp::Dialect;
use crate::ip::{Flaw, Header, Packet};
use crate::smol::wire::IpProtocol;
use crate::smol::{Phase, Segment};
use crate::{Checksums, Link, Port, Sockets, StreamError, checksum};

/// Whom a segment is for.
enum Addressee {
    Connection(usize),
    ClosedPort,
    /// It is dropped and has been counted, or it is kept for later.
    Nobody,
}

impl Sockets {
    /// Takes in one IP packet, and may change it. Replies that cannot wait go straight to `link`.
    pub fn receive(&mut self, now: Instant, link: &mut impl Link, packet: &mut [u8]) {
        self.finish_batch(now, link);
        self.take_in(now, link, packet, Checksums::Unknown);
    }

    /// Like [`receive`](Self::receive), for one packet of several. Its data may be held back, for
    /// GRO to merge with that of the next, until [`finish_batch`](Self::finish_batch).
    #[inline]
    pub fn receive_in_batch(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &mut [u8],
        checksums: Checksums,
    ) {
        let Some(segment) = DataSegment::parse(packet) else {
            // It may belong to the connection of an aggregate, which it must not overtake.
            self.finish_batch(now, link);
            return self.take_in(now, link, packet, checksums);
        };
        while let Some(gro) = &mut self.gro {
            match gro.offer(&segment, checksums) {
                Offer::Merged => return self.counters.tcp_coalesced += 1,
                Offer::Started => return self.needs_poll = true,
                Offer::After(aggregate) => self.flush_aggregate(now, link, aggregate),
                Offer::Declined => break,
            }
        }
        self.take_in(now, link, packet, checksums);
    }

    /// Hands on all that [`receive_in_batch`](Self::receive_in_batch) has held back.
    #[inline]
    pub fn finish_batch(&mut self, now: Instant, link: &mut impl Link) {
        while let Some(aggregate) = self.gro.as_ref().and_then(|it| it.any()) {
            self.flush_aggregate(now, link, aggregate);
        }
    }

    #[inline(never)]
    fn flush_aggregate(&mut self, now: Instant, link: &mut impl Link, aggregate: AggregateId) {
        let Some(mut merged) = self.gro.as_mut().map(|it| it.flush(aggregate)) else { return };
        self.take_in(now, link, merged.packet(), Checksums::Verified);
        if let Some(gro) = &mut self.gro {
            gro.recycle(merged);
        }
    }

    #[inline(never)]
    fn take_in(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &mut [u8],
        checksums: Checksums,
    ) {
        if let Err(flaw) = self.admit(now, link, packet, checksums) {
            flaw.count(&mut self.counters);
        }
    }

    #[inline]
    fn admit(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        bytes: &mut [u8],
        checksums: Checksums,
    ) -> Result<(), Flaw> {
        let packet = Packet::parse(bytes, checksums)?;
        let header = packet.header;
        let audience = self.addresses.audience(header.destination).ok_or(Flaw::NotForUs)?;
        if !self.addresses.is_other_host(header.source) {
            return Err(Flaw::NotForUs);
        }
        let plain_bytes = header.bytes() + packet.payload.len();
        let has_no_options = packet.plain.is_some_and(|it| it.len() == plain_bytes);
        match (header.protocol, packet.fragment, audience) {
            (IpProtocol::Tcp, None, Audience::Us) if has_no_options => {
                checksum::verify(&packet, packet.payload)?;
                self.receive_tcp(now, link, &header, &mut bytes[..plain_bytes])
            }
            _ => self.receive_other(now, link, packet, audience),
        }
    }

    /// All but plain TCP, kept out of its way.
    #[inline(never)]
    fn receive_other(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        mut packet: Packet,
        audience: Audience,
    ) -> Result<(), Flaw> {
        packet.skip_extensions()?;
        let Some(part) = packet.fragment else {
            return self.dispatch(now, link, &packet, audience);
        };
        let Some(whole) = self.reassembly.add(now, &packet, part, &mut self.counters) else {
            return Ok(());
        };
        let mut packet = whole.packet();
        let outcome = packet.skip_extensions().and_then(|()| match packet.fragment {
            Some(_) => Err(Flaw::Malformed),
            None => self.dispatch(now, link, &packet, audience),
        });
        self.reassembly.recycle(whole);
        outcome
    }

    fn dispatch(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &Packet,
        audience: Audience,
    ) -> Result<(), Flaw> {
        let icmp = Dialect::of(packet.header.source);
        match packet.header.protocol {
            IpProtocol::Udp => self.receive_udp(now, link, packet, audience),
            other if other == icmp.protocol => self.receive_icmp(now, link, packet, audience),
            _ if audience != Audience::Us => Err(Flaw::NotForUs),
            IpProtocol::Tcp => {
                checksum::verify(packet, packet.payload)?;
                let scratch = core::mem::take(&mut self.scratch);
                let outcome =
                    self.receive_tcp(now, link, &packet.header, packet.copy_plainly(scratch));
                self.scratch = scratch;
                outcome
            }
            _ => {
                self.send_error(now, link, packet, icmp.no_protocol);
                Err(Flaw::Unsupported)
            }
        }
    }

    /// `packet` is verified, and has `header` without options.
    pub(crate) fn receive_tcp(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        header: &Header,
        packet: &mut [u8],
    ) -> Result<(), Flaw> {
        let segment = Segment::parse(header, &packet[header.bytes()..]).ok_or(Flaw::Malformed)?;
        let index = match self.find_addressee(now, link, (header, packet), &segment) {
            Addressee::Connection(index) => index,
            Addressee::ClosedPort => {
                self.addresses.select(link, header.destination);
                self.engine.refuse(now, (link, &mut self.counters), header.source, packet);
                return Ok(());
            }
            Addressee::Nobody => return Ok(()),
        };
        let slot = &mut self.table.slots[index];
        let segment = slot.socket.translate(segment);
        // Among held packets, one that came in fragments or with IP options would be out of turn.
        if slot.held.is_some() || slot.socket.is_unacceptable(slot.established, &segment) {
            self.counters.tcp_unacceptable += 1;
            return Ok(());
        }
        link.select(slot.interface);
        let (data_bytes, unread_bytes) = (segment.data_bytes(), slot.socket.unread_bytes());
        let repair = slot.socket.inspect(now, slot.established, &segment);
        let out = (link, &mut self.counters);
        let phase = slot.socket.receive(now, &mut self.engine, out, (header, packet), &repair);
        if self.stretches_acks {
            let readable_bytes = slot.socket.unread_bytes().saturating_sub(unread_bytes);
            slot.stretch_acks.note_segment(now, data_bytes, readable_bytes);
        }
        self.note_progress(index, phase);
        Ok(())
    }

    #[inline]
    fn find_addressee(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        (header, packet): (&Header, &[u8]),
        segment: &Segment,
    ) -> Addressee {
        let key = Key::of(header, segment);
        let mut found = self.table.find(&key);
        if segment.opens_connection() {
            // The peer may use a port again before we have finished waiting on its last use.
            let is_spent = |&mut index: &mut usize| {
                let slot = &self.table.slots[index];
                slot.owner == Owner::Orphan && !slot.socket.is_open()
            };
            if let Some(spent) = found.take_if(is_spent) {
                self.table.release(spent);
            }
            let listener = self.listeners.iter().position(|it| it.port == key.local.port());
            let listener = listener.filter(|_| key.local.port() != crate::opening::UNUSED);
            if let (None, Some(listener)) = (found, listener)
                && self.passes_firewall(now, header.source, Port::Tcp(segment.destination_port()))
            {
                found = self.answer(now, link, listener, key, packet);
                if found.is_none() {
                    // Silence makes the peer try again, where a reset would make it give up.
                    return Addressee::Nobody;
                }
            }
        }
        found.map_or(Addressee::ClosedPort, Addressee::Connection)
    }

    /// Records what a segment did to its connection, which the socket does not remember.
    #[inline]
    pub(crate) fn note_progress(&mut self, index: usize, phase: Phase) {
        let slot = &mut self.table.slots[index];
        match phase {
            Phase::Abandoned => return self.table.release(index),
            Phase::Handshake => {}
            Phase::Closed { .. } if !slot.established => {
                _ = slot.failure.get_or_insert(StreamError::Refused)
            }
            Phase::Closed { has_delivered_all: true } if slot.peer_finished => {}
            Phase::Closed { .. } => _ = slot.failure.get_or_insert(StreamError::Reset),
            Phase::Synchronised { has_peer_finished } => {
                slot.peer_finished |= has_peer_finished;
                if !slot.established {
                    (slot.established, slot.deadline) = (true, None);
                    if let Owner::Listener(listener) = slot.owner {
                        self.table.arrivals[listener].insert(index);
                    }
                }
            }
        }
        self.touch(index);
    }
}
