//! UDP sockets, and the echo service on top of them.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use bareib_platform::{Arena, Instant, OutOfMemory};
use smoltcp::wire::{IpProtocol, UDP_HEADER_LEN, UdpPacket};

use crate::addresses::Audience;
use crate::icmp::Dialect;
use crate::ip::{Flaw, Header, Packet};
use crate::outgoing::Draft;
use crate::shelf::Shelf;
use crate::{Link, OpenError, Sockets, checksum};

const MAX_SOCKETS: usize = 8;

/// A UDP port, on all addresses and groups of both families.
#[derive(Debug)]
pub struct UdpSocket(u16);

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

pub(crate) struct Udp {
    ports: heapless::Vec<u16, MAX_SOCKETS>,
    arrived: Shelf<Datagram>,
}

impl Udp {
    pub(crate) fn new(arena: &mut Arena, large: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { ports: heapless::Vec::new(), arrived: Shelf::new(arena, large)? })
    }

    fn oldest(&self, socket: &UdpSocket) -> Option<usize> {
        self.arrived.labels().position(|datagram| datagram.destination.port() == socket.0)
    }

    /// Returns whether there was room. No one port may take all of it.
    fn keep(&mut self, datagram: Datagram, data: &[u8]) -> bool {
        let port = datagram.destination.port();
        let unread = self.arrived.labels().filter(|it| it.destination.port() == port).count();
        unread < self.arrived.capacity() / 2
            && self
                .arrived
                .push(datagram, data.len())
                .map(|room| room.copy_from_slice(data))
                .is_some()
    }
}

impl Sockets {
    /// Takes datagrams for `port` from now on. At most 8 ports can be bound.
    pub fn bind_udp(&mut self, port: u16) -> Result<UdpSocket, OpenError> {
        if port == 0 || self.udp.ports.contains(&port) {
            return Err(OpenError::PortInUse);
        }
        self.udp.ports.push(port).map_err(|_| OpenError::Exhausted)?;
        Ok(UdpSocket(port))
    }

    /// Whether a datagram waits to be read.
    #[inline]
    pub fn has_datagram(&self, socket: &UdpSocket) -> bool {
        self.udp.oldest(socket).is_some()
    }

    /// Takes the oldest datagram, and copies out as much of its data as fits.
    pub fn receive_datagram(&mut self, socket: &UdpSocket, out: &mut [u8]) -> Option<Datagram> {
        let index = self.udp.oldest(socket)?;
        let (&mut datagram, data) = self.udp.arrived.get(index)?;
        crate::stream::copy(data, out);
        self.udp.arrived.remove(index);
        Some(datagram)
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
        self.queue_datagram(now, (source, socket.0).into(), peer, data)
    }

    /// Sends `data` from 0.0.0.0 to 255.255.255.255, which needs no address.
    pub fn broadcast_unaddressed(
        &mut self,
        now: Instant,
        socket: &UdpSocket,
        port: u16,
        data: &[u8],
    ) -> Result<(), OpenError> {
        let source = (Ipv4Addr::UNSPECIFIED, socket.0).into();
        self.queue_datagram(now, source, (Ipv4Addr::BROADCAST, port).into(), data)
    }

    fn queue_datagram(
        &mut self,
        now: Instant,
        source: SocketAddr,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<(), OpenError> {
        let draft = draft(source, peer, data);
        if peer.port() == 0 {
            return Err(OpenError::BadDestination);
        } else if draft.payload_bytes > draft.header.max_payload_bytes() {
            return Err(OpenError::TooLarge);
        }
        self.has_news = true;
        self.outgoing.queue(now, draft).then_some(()).ok_or(OpenError::QueueFull)
    }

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
            _ => checksum::verify(header, &packet.payload[..udp.len().into()])?,
        }
        if self.udp.ports.contains(&udp.dst_port()) {
            let datagram = Datagram {
                peer: (header.source, udp.src_port()).into(),
                destination: (header.destination, udp.dst_port()).into(),
                bytes: udp.payload().len(),
            };
            self.counters.udp_queue_full += u64::from(!self.udp.keep(datagram, udp.payload()));
        } else {
            self.counters.udp_no_port += 1;
            if audience == Audience::Us {
                self.send_error(now, link, packet, Dialect::of(header.source).no_port);
            }
        }
        Ok(())
    }
}

fn draft(source: SocketAddr, peer: SocketAddr, data: &[u8]) -> Draft<impl FnOnce(&mut [u8])> {
    let payload_bytes = UDP_HEADER_LEN + data.len();
    let write = move |payload: &mut [u8]| {
        let mut udp = UdpPacket::new_unchecked(payload);
        udp.set_src_port(source.port());
        udp.set_dst_port(peer.port());
        udp.set_len(payload_bytes as u16);
        udp.set_checksum(0);
        udp.payload_mut().copy_from_slice(data);
    };
    Draft { header: Header::new(source.ip(), peer.ip(), IpProtocol::Udp), payload_bytes, write }
}

/// The echo service of RFC 862, on UDP port 7.
///
/// It answers what is sent to an address of ours or to a group that was joined on request. So that
/// it cannot be drawn into a loop, it ignores broadcasts, and services that answer anything.
#[derive(Debug)]
pub struct UdpEcho(UdpSocket);

impl UdpEcho {
    const PORT: u16 = 7;
    /// No port, then echo, active users, daytime, quote of the day, character generator and time.
    const IGNORED_PORTS: [u16; 7] = [0, Self::PORT, 11, 13, 17, 19, 37];

    /// Binds the port.
    pub fn new(sockets: &mut Sockets) -> Result<Self, OpenError> {
        sockets.bind_udp(Self::PORT).map(Self)
    }

    /// Answers what has arrived, as far as there is room. Call it before each
    /// [`Sockets::transmit`].
    pub fn poll(&self, now: Instant, sockets: &mut Sockets) {
        let Sockets { udp, addresses, outgoing, counters, has_news, .. } = sockets;
        while let Some(index) = udp.oldest(&self.0)
            && let Some((&mut Datagram { peer, destination, .. }, data)) = udp.arrived.get(index)
        {
            let asked = Header::new(peer.ip(), destination.ip(), IpProtocol::Udp);
            let is_welcome = !Self::IGNORED_PORTS.contains(&peer.port())
                && matches!(
                    addresses.audience(asked.destination),
                    Some(Audience::Us | Audience::JoinedGroup)
                );
            if let Some(source) = addresses.source_of_reply(&asked).filter(|_| is_welcome) {
                if !outgoing.queue(now, draft((source, Self::PORT).into(), peer, data)) {
                    return;
                }
                *has_news = true;
            } else {
                counters.udp_echo_ignored += 1;
            }
            udp.arrived.remove(index);
        }
    }
}
