//! UDP sockets.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use bareib_platform::{Arena, Instant, OutOfMemory};

use crate::addresses::Audience;
use crate::datagram_pool::{DatagramPool, Queue};
use crate::icmp::Dialect;
use crate::ip::{Flaw, Header, Packet};
use crate::opening::EPHEMERAL_PORTS;
use crate::outgoing::Draft;
use crate::smol::wire::{IpProtocol, UDP_HEADER_LEN, UdpPacket};
use crate::{Link, OpenError, Port, Sockets, checksum};

const MAX_SOCKETS: usize = 20;

/// A UDP port, or a block of them, on all addresses and groups of both families.
#[derive(Debug)]
pub struct UdpSocket {
    index: usize,
    port: u16,
}

impl UdpSocket {
    /// Its port, or the first of its block.
    pub fn port(&self) -> u16 {
        self.port
    }
}

/// Datagrams of one size between two ends, which are zeros but for their first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Burst {
    /// Our end: an address of ours, and a port that is bound.
    pub source: SocketAddr,
    /// Another host.
    pub peer: SocketAddr,
    /// The size of each one's data.
    pub bytes: usize,
    /// How many to send, if there is room.
    pub count: usize,
}

impl Burst {
    /// `count` datagrams from `source` to `peer`, each with `bytes` of data.
    #[inline]
    pub fn new(source: SocketAddr, peer: SocketAddr, bytes: usize, count: usize) -> Self {
        Self { source, peer, bytes, count }
    }
}

/// What is known of a datagram that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Datagram {
    /// Who sent it.
    pub peer: SocketAddr,
    /// Where to: an address of ours, a group or a broadcast address.
    pub destination: SocketAddr,
    /// The size of its data, including what did not fit the reader's buffer.
    pub bytes: usize,
}

#[derive(Default)]
struct Binding {
    first_port: u16,
    /// Zero while it is free.
    ports: u16,
    /// Whether it is a service's, which only the peers that the firewall admits can reach.
    is_guarded: bool,
    /// The only interface that it receives from and broadcasts on.
    interface: Option<usize>,
    tag: u32,
    kept_bytes: usize,
    unread: Queue,
}

impl Binding {
    #[inline]
    fn has(&self, port: u16) -> bool {
        port.wrapping_sub(self.first_port) < self.ports
    }
}

pub(crate) struct Udp {
    bindings: [Binding; MAX_SOCKETS],
    arrived: DatagramPool<Datagram>,
}

impl Udp {
    pub(crate) fn new(arena: &mut Arena, large: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { bindings: Default::default(), arrived: DatagramPool::new(arena, large)? })
    }

    #[inline]
    pub(crate) fn unread(
        &mut self,
        socket: &UdpSocket,
    ) -> (&mut DatagramPool<Datagram>, &mut Queue) {
        (&mut self.arrived, &mut self.bindings[socket.index].unread)
    }

    fn bind(
        &mut self,
        first_port: u16,
        ports: u16,
        (is_guarded, interface): (bool, Option<usize>),
        tag: u32,
    ) -> Result<UdpSocket, OpenError> {
        let overlaps =
            |it: &Binding| it.interface.zip(interface).is_none_or(|(one, other)| one == other);
        let is_taken =
            |port| port == 0 || self.bindings.iter().any(|it| it.has(port) && overlaps(it));
        if (0..ports).any(|offset| is_taken(first_port + offset)) {
            return Err(OpenError::PortInUse);
        }
        let index =
            self.bindings.iter().position(|it| it.ports == 0).ok_or(OpenError::Exhausted)?;
        self.bindings[index] = Binding {
            first_port,
            ports,
            is_guarded,
            interface,
            tag,
            kept_bytes: usize::MAX,
            unread: Queue::default(),
        };
        Ok(UdpSocket { index, port: first_port })
    }
}

impl Sockets {
    /// Takes datagrams for `port` from now on, from the peers that the [`Firewall`](crate::Firewall)
    /// admits. There can be 20 sockets.
    pub fn bind_udp(&mut self, port: u16) -> Result<UdpSocket, OpenError> {
        self.udp.bind(port, 1, (true, None), self.table.readiness.caller)
    }

    /// The same, on one of a link's interfaces alone. The others can have sockets of their own on
    /// that port.
    pub fn bind_udp_on(&mut self, interface: usize, port: u16) -> Result<UdpSocket, OpenError> {
        self.udp.bind(port, 1, (true, Some(interface)), self.table.readiness.caller)
    }

    /// One socket for `ports` free ports in a row, at least one, from the dynamic range. It is for
    /// a client, so the firewall lets any peer answer.
    pub fn bind_udp_block(&mut self, ports: u8) -> Result<UdpSocket, OpenError> {
        let ports = u16::from(ports.max(1));
        // All sockets together leave most of the range free, so this ends almost at once.
        loop {
            let first = self.random.u16(*EPHEMERAL_PORTS.start()..=EPHEMERAL_PORTS.end() - ports);
            match self.udp.bind(first, ports, (false, None), self.table.readiness.caller) {
                Err(OpenError::PortInUse) => {}
                outcome => return outcome,
            }
        }
    }

    /// Frees the socket's ports, and forgets what is unread.
    pub fn unbind_udp(&mut self, socket: UdpSocket) {
        self.drain_datagrams(&socket, |_, _| true);
        self.udp.bindings[socket.index].ports = 0;
    }

    /// Keeps only the first `bytes` of each datagram from now on, after checking all of it. With
    /// 128 or fewer, a datagram of any size takes the room of a small one.
    pub fn truncate_datagrams(&mut self, socket: &UdpSocket, bytes: usize) {
        self.udp.bindings[socket.index].kept_bytes = bytes;
    }

    /// Whether a datagram waits to be read.
    #[inline]
    pub fn has_datagram(&self, socket: &UdpSocket) -> bool {
        !self.udp.bindings[socket.index].unread.is_empty()
    }

    /// Takes the oldest datagram, and copies out as much of its data as fits.
    pub fn receive_datagram(&mut self, socket: &UdpSocket, out: &mut [u8]) -> Option<Datagram> {
        let (arrived, queue) = self.udp.unread(socket);
        let (&mut datagram, data) = arrived.oldest(queue)?;
        crate::stream::copy(data, out);
        arrived.pop(queue);
        Some(datagram)
    }

    /// Takes every datagram that waits, and lends each to `read` with its data. That says whether
    /// it had a use for it; the others count as drops.
    #[inline]
    pub fn drain_datagrams(
        &mut self,
        socket: &UdpSocket,
        mut read: impl FnMut(&Datagram, &[u8]) -> bool,
    ) {
        let (arrived, queue) = self.udp.unread(socket);
        while let Some((datagram, data)) = arrived.oldest(queue) {
            self.counters.udp_unwanted += u64::from(!read(datagram, data));
            arrived.pop(queue);
        }
    }

    /// Sends as much of `burst` as there is room for, and returns how many datagrams that is.
    ///
    /// Each starts with what `start` returns for its index, which must fit. The zeros after
    /// that are written straight into the link's buffer. Up to 512 datagrams or 1 MiB wait for one
    /// peer; [`poll_at`](Self::poll_at) is in the past whenever some have left.
    #[inline]
    pub fn send_burst<const N: usize>(
        &mut self,
        now: Instant,
        burst: Burst,
        mut start: impl FnMut(usize) -> [u8; N],
    ) -> Result<usize, OpenError> {
        let Burst { source, peer, bytes, count } = burst;
        if !self.addresses.owns(source.ip()) || source.is_ipv4() != peer.is_ipv4() {
            return Err(OpenError::NoAddress);
        } else if !self.addresses.is_other_host(peer.ip()) {
            return Err(OpenError::BadDestination);
        }
        check(source, peer, bytes)?;
        let padding_bytes = bytes.checked_sub(N).ok_or(OpenError::TooLarge)?;
        let next = |index| draft(source, peer, start(index), padding_bytes);
        let sent = self.outgoing.queue_padded(now, peer.ip(), (count, padding_bytes), next);
        self.needs_poll |= sent > 0;
        self.note_sender();
        Ok(sent)
    }

    /// Whether datagrams for `peer` have yet to be handed to the link.
    pub fn has_unsent_datagrams(&self, peer: IpAddr) -> bool {
        self.outgoing.is_waiting_for(peer)
    }

    /// Sends `data` to a host, a group or a broadcast address, in fragments if need be.
    pub fn send_datagram(
        &mut self,
        now: Instant,
        socket: &UdpSocket,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<(), OpenError> {
        let address = peer.ip();
        let source = match address.is_multicast() || self.addresses.is_broadcast(address) {
            true => self.addresses.source_for(address).ok_or(OpenError::NoAddress)?,
            false => self.source_towards_host(address)?,
        };
        let source = match self.udp.bindings[socket.index].interface {
            Some(index) => {
                self.addresses.interfaces[index].source_for(address).ok_or(OpenError::NoAddress)?
            }
            None => source,
        };
        self.queue_datagram(now, socket, (source, socket.port).into(), peer, data)
    }

    /// Sends `data` from 0.0.0.0 to 255.255.255.255, which needs no address.
    pub fn broadcast_unaddressed(
        &mut self,
        now: Instant,
        socket: &UdpSocket,
        port: u16,
        data: &[u8],
    ) -> Result<(), OpenError> {
        let source = (Ipv4Addr::UNSPECIFIED, socket.port).into();
        self.queue_datagram(now, socket, source, (Ipv4Addr::BROADCAST, port).into(), data)
    }

    fn queue_datagram(
        &mut self,
        now: Instant,
        socket: &UdpSocket,
        source: SocketAddr,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<(), OpenError> {
        check(source, peer, data.len())?;
        let draft = draft(source, peer, data, 0);
        self.needs_poll = true;
        self.note_sender();
        let interface = self.udp.bindings[socket.index].interface.unwrap_or(0);
        self.outgoing.queue_on(interface, now, draft).then_some(()).ok_or(OpenError::QueueFull)
    }

    #[inline]
    pub(crate) fn receive_udp(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &Packet,
        audience: Audience,
    ) -> Result<(), Flaw> {
        let header = &packet.header;
        let udp = UdpPacket::new_checked(packet.payload).map_err(|_| Flaw::Malformed)?;
        match (udp.checksum(), header.source) {
            // Only IPv4 lets a sender leave the checksum out.
            (0, IpAddr::V4(_)) => {}
            (0, IpAddr::V6(_)) => return Err(Flaw::BadChecksum),
            _ => checksum::verify(packet, &packet.payload[..udp.len().into()])?,
        }
        let bound = self.udp.bindings.iter().position(|it| {
            it.has(udp.dst_port()) && it.interface.is_none_or(|own| own == self.addresses.arrival)
        });
        if let Some(index) = bound
            && (!self.udp.bindings[index].is_guarded
                || self.passes_firewall(now, header.source, Port::Udp(udp.dst_port())))
        {
            let (binding, arrived) = (&mut self.udp.bindings[index], &mut self.udp.arrived);
            let datagram = Datagram {
                peer: (header.source, udp.src_port()).into(),
                destination: (header.destination, udp.dst_port()).into(),
                bytes: udp.payload().len(),
            };
            self.table.readiness.ready |= binding.tag;
            let kept = &udp.payload()[..datagram.bytes.min(binding.kept_bytes)];
            match arrived.push(&mut binding.unread, datagram, kept.len()) {
                Some(room) => room.copy_from_slice(kept),
                None => self.counters.udp_queue_full += 1,
            }
        } else {
            self.counters.udp_no_port += u64::from(bound.is_none());
            if audience == Audience::Us {
                self.send_error(now, link, packet, Dialect::of(header.source).no_port);
            }
        }
        Ok(())
    }
}

fn check(source: SocketAddr, peer: SocketAddr, data_bytes: usize) -> Result<(), OpenError> {
    let header = Header::new(source.ip(), peer.ip(), IpProtocol::Udp);
    if peer.port() == 0 {
        Err(OpenError::BadDestination)
    } else if data_bytes > header.max_payload_bytes() - UDP_HEADER_LEN {
        Err(OpenError::TooLarge)
    } else {
        Ok(())
    }
}

/// A datagram of `data`, which `padding_bytes` of zeros are to follow.
#[inline]
pub(crate) fn draft(
    source: SocketAddr,
    peer: SocketAddr,
    data: impl AsRef<[u8]>,
    padding_bytes: usize,
) -> Draft<impl FnOnce(&mut [u8])> {
    let payload_bytes = UDP_HEADER_LEN + data.as_ref().len();
    let write = move |payload: &mut [u8]| {
        payload[UDP_HEADER_LEN..].copy_from_slice(data.as_ref());
        let mut udp = UdpPacket::new_unchecked(payload);
        udp.set_src_port(source.port());
        udp.set_dst_port(peer.port());
        udp.set_len((payload_bytes + padding_bytes) as u16);
        // All that zeros add to the checksum is their share of the pseudo-header's length.
        udp.set_checksum(padding_bytes as u16);
    };
    Draft { header: Header::new(source.ip(), peer.ip(), IpProtocol::Udp), payload_bytes, write }
}
