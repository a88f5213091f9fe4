//! Checks each arriving packet, and hands it to its connection.

use core::net::IpAddr;

use bareib_platform::Instant;
use smoltcp::iface::SocketSet;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::socket::tcp::State;
use smoltcp::wire::{IpProtocol, TcpControl, TcpPacket, TcpRepr};

use crate::addresses::Audience;
use crate::connection::{Key, Owner};
use crate::device::{Exchange, to_smoltcp};
use crate::icmp::Dialect;
use crate::ip::{Flaw, Packet};
use crate::{Link, Sockets, StreamError, checksum, guard};

impl Sockets {
    /// Takes in one IP packet. Replies that cannot wait go straight to `link`.
    pub fn receive(&mut self, now: Instant, link: &mut impl Link, packet: &[u8]) {
        if let Err(flaw) = self.admit(now, link, packet) {
            flaw.count(&mut self.counters);
        }
    }

    #[inline]
    fn admit(&mut self, now: Instant, link: &mut impl Link, bytes: &[u8]) -> Result<(), Flaw> {
        let packet = Packet::parse(bytes)?;
        let audience = self.addresses.audience(packet.header.destination).ok_or(Flaw::NotForUs)?;
        if !self.addresses.is_other_host(packet.header.source) {
            return Err(Flaw::NotForUs);
        }
        match (packet.header.protocol, packet.fragment, audience) {
            (IpProtocol::Tcp, None, Audience::Us) => self.receive_tcp(now, link, &packet),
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
            IpProtocol::Tcp => self.receive_tcp(now, link, packet),
            _ => {
                self.send_error(now, link, packet, icmp.no_protocol);
                Err(Flaw::Unsupported)
            }
        }
    }

    #[inline]
    fn receive_tcp(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &Packet,
    ) -> Result<(), Flaw> {
        checksum::verify(&packet.header, packet.payload)?;
        self.receive_segment(now, link, packet, &parse_tcp(packet).ok_or(Flaw::Malformed)?);
        Ok(())
    }

    fn receive_segment(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &Packet,
        segment: &TcpRepr,
    ) {
        let key = Key {
            peer: (packet.header.source, segment.src_port).into(),
            local: (packet.header.destination, segment.dst_port).into(),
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
            if let (None, Some(listener)) = (found, listener) {
                found = self.answer(now, listener, key);
                if found.is_none() {
                    // Silence makes the peer try again, where a reset would make it give up.
                    self.counters.tcp_backlog_full += 1;
                    return;
                }
            }
        }
        let Some(index) = found else { return self.deliver(now, link, packet, None, None) };
        let slot = &mut self.table.slots[index];
        if guard::is_unacceptable(slot, segment) {
            self.counters.tcp_unacceptable += 1;
            return;
        }
        let before = slot.socket().state();
        let repair = guard::inspect(slot, segment);
        self.deliver(now, link, packet, found, repair);
        self.note_progress(now, index, before);
    }

    #[inline]
    fn deliver(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &Packet,
        connection: Option<usize>,
        repair: Option<guard::Repair>,
    ) {
        match (packet.plain, repair) {
            (Some(bytes), None) => self.process(now, link, packet.header.source, bytes, connection),
            (_, repair) => {
                self.deliver_copy(now, link, packet, connection, &repair.unwrap_or_default())
            }
        }
    }

    #[cold]
    fn deliver_copy(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &Packet,
        connection: Option<usize>,
        repair: &guard::Repair,
    ) {
        let (scratch, peer) = (core::mem::take(&mut self.scratch), packet.header.source);
        let copy = repair.apply(packet, scratch);
        self.process(now, link, peer, copy, connection);
        if repair.detaches_fin {
            self.process(now, link, peer, guard::turn_into_fin(&packet.header, copy), connection);
        }
        self.scratch = scratch;
    }

    /// A listening socket for the connection attempt `key`, if there is room for it.
    fn answer(&mut self, now: Instant, listener: usize, key: Key) -> Option<usize> {
        let (listening, owner) = (&self.listeners[listener], Owner::Listener(listener));
        if self.table.arrivals[listener].iter().count() >= listening.backlog {
            return None;
        }
        let index = self.open_slot(now, listening.size, key, owner)?;
        let socket = self.table.slots[index].socket_mut();
        socket.listen(key.local.port()).expect("the socket is closed and the port is not 0");
        Some(index)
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
        let (interface, now) = (self.interfaces.widest(), to_smoltcp(now));
        let Some(slot) = connection.map(|index| &mut self.table.slots[index]) else {
            interface.poll_ingress_single(now, &mut exchange, &mut SocketSet::new(&mut [][..]));
            return;
        };
        exchange.outlet.numbers = slot.numbers;
        interface.poll_ingress_single(now, &mut exchange, &mut slot.set);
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
fn parse_tcp<'a>(packet: &Packet<'a>) -> Option<TcpRepr<'a>> {
    let (source, destination) = (packet.header.source.into(), packet.header.destination.into());
    let segment = TcpPacket::new_unchecked(packet.payload);
    TcpRepr::parse(&segment, &source, &destination, &ChecksumCapabilities::ignored()).ok()
}
