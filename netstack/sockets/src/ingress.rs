//! Checks each arriving packet, and hands it to its connection.

use core::net::IpAddr;

use bareib_platform::Instant;
use smoltcp::iface::SocketSet;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::socket::tcp::State;
use smoltcp::wire::{IpProtocol, TcpControl, TcpPacket, TcpRepr};

use crate::addresses::Audience;
use crate::clock::to_smoltcp;
use crate::coalesce::{Offer, Piece, RunId};
use crate::connection::{Key, Owner};
use crate::device::Exchange;
use crate::icmp::Dialect;
use crate::ip::{Flaw, Header, Packet};
use crate::{Checksums, Link, Port, Sockets, StreamError, checksum, guard};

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

    /// Like [`receive`](Self::receive), for one packet of several. Its data may be held back, to
    /// be joined to that of the next, until [`finish_batch`](Self::finish_batch).
    #[inline]
    pub fn receive_in_batch(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &mut [u8],
        checksums: Checksums,
    ) {
        let Some(piece) = Piece::parse(packet) else {
            // It may belong to the connection of a run, which it must not overtake.
            self.finish_batch(now, link);
            return self.take_in(now, link, packet, checksums);
        };
        while let Some(coalescer) = &mut self.coalescer {
            match coalescer.offer(&piece, checksums) {
                Offer::Joined => return self.counters.tcp_coalesced += 1,
                Offer::Started => return self.has_news = true,
                Offer::After(run) => self.take_run(now, link, run),
                Offer::Declined => break,
            }
        }
        self.take_in(now, link, packet, checksums);
    }

    /// Hands on all that [`receive_in_batch`](Self::receive_in_batch) has held back.
    #[inline]
    pub fn finish_batch(&mut self, now: Instant, link: &mut impl Link) {
        while let Some(run) = self.coalescer.as_ref().and_then(|it| it.any()) {
            self.take_run(now, link, run);
        }
    }

    #[inline(never)]
    fn take_run(&mut self, now: Instant, link: &mut impl Link, run: RunId) {
        let Some(mut joined) = self.coalescer.as_mut().map(|it| it.close(run)) else { return };
        self.take_in(now, link, joined.packet(), Checksums::Verified);
        if let Some(coalescer) = &mut self.coalescer {
            coalescer.recycle(joined);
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
        let segment = parse_tcp(header, &packet[header.bytes()..]).ok_or(Flaw::Malformed)?;
        let index = match self.find_addressee(now, link, (header, packet), &segment) {
            Addressee::Connection(index) => index,
            Addressee::ClosedPort => {
                self.process(now, link, header.source, packet, None);
                return Ok(());
            }
            Addressee::Nobody => return Ok(()),
        };
        let slot = &mut self.table.slots[index];
        let (before, unread_bytes) = (slot.socket().state(), slot.socket().recv_queue());
        let data_bytes = segment.payload.len();
        let window = slot.pace(now, &segment);
        let mut repair = guard::inspect(slot, &segment);
        repair.window.get_or_insert(window);
        repair.apply(header, packet);
        self.process(now, link, header.source, packet, Some(index));
        if repair.detaches_fin {
            let fin = guard::turn_into_fin(header, packet);
            self.process(now, link, header.source, fin, Some(index));
        }
        if self.thins_acks {
            let slot = &mut self.table.slots[index];
            let readable_bytes = slot.socket().recv_queue().saturating_sub(unread_bytes);
            slot.thinning.note_segment(now, data_bytes, readable_bytes);
        }
        self.note_progress(now, index, before);
        Ok(())
    }

    #[inline]
    fn find_addressee(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        (header, packet): (&Header, &[u8]),
        segment: &TcpRepr,
    ) -> Addressee {
        let key = Key {
            peer: (header.source, segment.src_port).into(),
            local: (header.destination, segment.dst_port).into(),
        };
        let mut found = self.table.find(&key);
        if segment.control == TcpControl::Syn && segment.ack_number.is_none() {
            // The peer may use a port again before we have finished waiting on its last use.
            let is_spent = |&mut index: &mut usize| {
                let slot = &self.table.slots[index];
                slot.owner == Owner::Orphan && !slot.socket().is_open()
            };
            if let Some(spent) = found.take_if(is_spent) {
                self.table.release(spent);
            }
            let listener = self.listeners.iter().position(|it| it.port == key.local.port());
            if let (None, Some(listener)) = (found, listener)
                && self.passes_firewall(now, header.source, Port::Tcp(segment.dst_port))
            {
                found = self.answer(now, link, listener, key, packet);
                if found.is_none() {
                    // Silence makes the peer try again, where a reset would make it give up.
                    return Addressee::Nobody;
                }
            }
        }
        let Some(index) = found else { return Addressee::ClosedPort };
        if guard::is_unacceptable(&self.table.slots[index], segment) {
            self.counters.tcp_unacceptable += 1;
            return Addressee::Nobody;
        }
        Addressee::Connection(index)
    }

    /// Lets smoltcp process the packet. Without a connection it answers as a closed port does.
    fn process(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        peer: IpAddr,
        packet: &[u8],
        connection: Option<usize>,
    ) {
        let mut exchange = Exchange::new(link, peer, self.discard, &mut self.counters.ip_no_buffer);
        exchange.incoming = Some(packet);
        let interface = self.interfaces.widest();
        let Some(slot) = connection.map(|index| &mut self.table.slots[index]) else {
            let mut nobody = SocketSet::new(&mut [][..]);
            interface.poll_ingress_single(to_smoltcp(now), &mut exchange, &mut nobody);
            return;
        };
        exchange.outlet.numbers = slot.numbers;
        exchange.outlet.frontier = slot.pacer.frontier();
        interface.poll_ingress_single(slot.clock_on_arrival(now), &mut exchange, &mut slot.set);
        slot.numbers = exchange.outlet.numbers;
    }

    /// Records what a segment did to its connection, which smoltcp does not remember for us.
    fn note_progress(&mut self, now: Instant, index: usize, before: State) {
        let slot = &mut self.table.slots[index];
        slot.heard_at = now;
        match slot.socket().state() {
            // The peer reset its handshake. The socket would meet the next with this one's window.
            State::Listen => return self.table.release(index),
            State::SynSent | State::SynReceived => {}
            State::Closed if !slot.established => {
                _ = slot.failure.get_or_insert(StreamError::Refused)
            }
            State::Closed
                if slot.peer_finished
                    && before != State::CloseWait
                    && slot.socket().send_queue() == 0 => {}
            State::Closed => _ = slot.failure.get_or_insert(StreamError::Reset),
            state => {
                slot.peer_finished |=
                    matches!(state, State::CloseWait | State::Closing | State::TimeWait);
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

/// The segment, if smoltcp too will find it well-formed.
#[inline]
fn parse_tcp<'a>(header: &Header, payload: &'a [u8]) -> Option<TcpRepr<'a>> {
    let (source, destination) = (header.source.into(), header.destination.into());
    let segment = TcpPacket::new_unchecked(payload);
    TcpRepr::parse(&segment, &source, &destination, &ChecksumCapabilities::ignored()).ok()
}
