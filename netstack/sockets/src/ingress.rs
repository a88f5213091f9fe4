//! Checks each arriving packet, and hands it to its connection.

use bareib_platform::Instant;
use smoltcp::iface::SocketSet;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::socket::tcp::State;
use smoltcp::wire::{
    Icmpv4Message, Icmpv4Packet, IpProtocol, Ipv4Packet, TcpControl, TcpPacket, TcpRepr,
};

use crate::connection::{Key, Owner};
use crate::device::{Exchange, to_smoltcp};
use crate::{Link, Sockets, StreamError, checksum, guard};

impl Sockets {
    /// Takes in one IP packet. Replies that cannot wait go straight to `link`.
    pub fn receive(&mut self, now: Instant, link: &mut impl Link, packet: &[u8]) {
        let Some(packet) = self.admit(packet) else { return };
        match packet.next_header() {
            IpProtocol::Tcp => match parse_tcp(&packet) {
                Some(segment) => self.receive_tcp(now, link, &packet, &segment),
                None => self.counters.ip_malformed += 1,
            },
            IpProtocol::Icmp => match Icmpv4Packet::new_checked(packet.payload()) {
                Ok(message) if message.msg_type() == Icmpv4Message::EchoReply => {
                    self.echo.receive_reply(now, &packet, &message, &mut self.counters);
                }
                Ok(_) => self.deliver(now, link, &packet, None),
                Err(_) => self.counters.ip_malformed += 1,
            },
            _ => self.deliver(now, link, &packet, None),
        }
    }

    /// The packet, if it is whole, undamaged and ours.
    fn admit<'a>(&mut self, bytes: &'a [u8]) -> Option<Ipv4Packet<&'a [u8]>> {
        const SHORTEST_HEADER_BYTES: u8 = 20;
        let counters = &mut self.counters;
        let checked = Ipv4Packet::new_checked(bytes)
            .ok()
            .filter(|packet| packet.version() == 4 && packet.header_len() >= SHORTEST_HEADER_BYTES);
        let Some(packet) = checked else {
            counters.ip_malformed += 1;
            return None;
        };
        let is_ours = self.address.is_some_and(|own| {
            let source = packet.src_addr();
            packet.dst_addr() == own.address() && source != own.address() && own.is_host(source)
        });
        let cause = if !is_ours {
            &mut counters.ip_not_for_us
        } else if packet.more_frags() || packet.frag_offset() != 0 {
            &mut counters.ip_fragments
        } else if !checksum::verify(&packet) {
            &mut counters.ip_bad_checksum
        } else {
            return Some(packet);
        };
        *cause += 1;
        None
    }

    fn receive_tcp(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &Ipv4Packet<&[u8]>,
        segment: &TcpRepr,
    ) {
        let peer = (packet.src_addr(), segment.src_port).into();
        let key = Key { peer, local_port: segment.dst_port };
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
            let listener = self.listeners.iter().position(|it| it.port == key.local_port);
            if let (None, Some(listener)) = (found, listener) {
                found = self.answer(now, listener, key);
                if found.is_none() {
                    // Silence makes the peer try again, where a reset would make it give up.
                    self.counters.tcp_backlog_full += 1;
                    return;
                }
            }
        }
        let Some(index) = found else { return self.deliver(now, link, packet, None) };
        let slot = &mut self.table.slots[index];
        if guard::is_unacceptable(slot, segment) {
            self.counters.tcp_unacceptable += 1;
            return;
        }
        let before = slot.socket().state();
        match guard::inspect(slot, segment) {
            Some(repair) => self.deliver_repaired(now, link, packet, index, &repair),
            None => self.deliver(now, link, packet, found),
        }
        self.note_progress(now, index, before);
    }

    #[cold]
    fn deliver_repaired(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &Ipv4Packet<&[u8]>,
        index: usize,
        repair: &guard::Repair,
    ) {
        let scratch = core::mem::take(&mut self.scratch);
        let copy = repair.apply(packet, scratch);
        self.deliver(now, link, &Ipv4Packet::new_unchecked(copy), Some(index));
        if repair.detaches_fin {
            guard::turn_into_fin(copy);
            self.deliver(now, link, &Ipv4Packet::new_unchecked(copy), Some(index));
        }
        self.scratch = scratch;
    }

    /// A listening socket for the connection attempt `key`, if there is room for it.
    fn answer(&mut self, now: Instant, listener: usize, key: Key) -> Option<usize> {
        let (listening, owner) = (&self.listeners[listener], Owner::Listener(listener));
        let waiting = self.table.slots.iter().filter(|it| it.owner == owner && it.established);
        if waiting.count() >= listening.backlog {
            return None;
        }
        let index = self.open_slot(now, listening.size, key, owner)?;
        let socket = self.table.slots[index].socket_mut();
        socket.listen(key.local_port).expect("the socket is closed and the port is not 0");
        Some(index)
    }

    /// Lets smoltcp process the packet. Without a connection it answers as a closed port does.
    fn deliver(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &Ipv4Packet<&[u8]>,
        connection: Option<usize>,
    ) {
        let peer = packet.src_addr().into();
        let mut exchange = Exchange::new(link, peer, self.discard, &mut self.counters.ip_no_buffer);
        exchange.incoming = Some(packet.as_ref());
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
                        self.listeners[listener].has_arrivals = true;
                    }
                }
            }
        }
        self.touch(index);
    }
}

/// The segment, if smoltcp too will find it well-formed.
#[inline]
fn parse_tcp<'a>(packet: &Ipv4Packet<&'a [u8]>) -> Option<TcpRepr<'a>> {
    let (source, destination) = (packet.src_addr().into(), packet.dst_addr().into());
    let segment = TcpPacket::new_unchecked(packet.payload());
    TcpRepr::parse(&segment, &source, &destination, &ChecksumCapabilities::ignored()).ok()
}
