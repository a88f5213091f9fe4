//! Making and reading IPoIB frames, for traffic that no node would send.

use std::net::{Ipv4Addr, SocketAddrV4};

use bareib_infiniband::wire::packet::{Bth, Deth, Lrh, Opcode, Packet};
use bareib_infiniband::{QKey, Qpn};
use bareib_ipoib::wire::{EtherType, Header};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    Icmpv4Packet, Icmpv4Repr, IpProtocol, Ipv4Packet, Ipv4Repr, Ipv6Packet, TcpPacket, TcpRepr,
    UdpPacket, UdpRepr,
};

use crate::{HostId, World};

/// The key of the built-in manager's broadcast group.
const QKEY: QKey = QKey(0x0b1b);

impl World {
    /// The datagram in which `from` would send `frame` to `to`.
    pub fn datagram(&self, from: HostId, to: HostId, frame: &[u8]) -> Vec<u8> {
        let (from, to) = (self[from].link_info(), self[to].link_info());
        let (opcode, destination) = (Opcode::UD_SEND_ONLY, to.hardware.qpn);
        let packet = Packet {
            lrh: Lrh { source: from.lid, destination: to.lid, ..Lrh::default() },
            bth: Bth { opcode, destination, pkey: to.pkey, ..Bth::default() },
            deth: Some(Deth { qkey: QKEY, source: from.hardware.qpn }),
            payload: frame,
            ..Packet::default()
        };
        let mut bytes = Vec::new();
        packet.emit(&mut bytes);
        bytes
    }

    /// Makes `frame` arrive at the card of `to`, as a datagram from `from`.
    pub fn forge(&self, from: HostId, to: HostId, frame: &[u8]) {
        self.deliver(&self.datagram(from, to, frame));
    }

    /// Makes `count` echo requests arrive at once, so that `to` has as many replies to send.
    pub fn forge_pings(&self, from: HostId, to: HostId, count: u64) {
        let frame = echo_frame(self[from].address, self[to].address);
        (0..count).for_each(|_| self.forge(from, to, &frame));
    }
}

/// A frame that holds an echo request.
pub fn echo_frame(from: Ipv4Addr, to: Ipv4Addr) -> Vec<u8> {
    let request = Icmpv4Repr::EchoRequest { ident: 1, seq_no: 1, data: b"forged" };
    frame(from, to, IpProtocol::Icmp, request.buffer_len(), |payload| {
        request.emit(&mut Icmpv4Packet::new_unchecked(payload), &ChecksumCapabilities::default());
    })
}

/// A frame that holds `segment`.
pub fn tcp_frame(from: Ipv4Addr, to: Ipv4Addr, segment: &TcpRepr<'_>) -> Vec<u8> {
    frame(from, to, IpProtocol::Tcp, segment.buffer_len(), |payload| {
        let (packet, sums) = (&mut TcpPacket::new_unchecked(payload), Default::default());
        segment.emit(packet, &from.into(), &to.into(), &sums);
    })
}

/// A frame that holds a UDP datagram.
pub fn udp_frame(from: SocketAddrV4, to: SocketAddrV4, data: &[u8]) -> Vec<u8> {
    let header = UdpRepr { src_port: from.port(), dst_port: to.port() };
    let (from, to) = (*from.ip(), *to.ip());
    frame(from, to, IpProtocol::Udp, header.header_len() + data.len(), |payload| {
        let (packet, sums) = (&mut UdpPacket::new_unchecked(payload), Default::default());
        let write = |room: &mut [u8]| room.copy_from_slice(data);
        header.emit(packet, &from.into(), &to.into(), data.len(), write, &sums);
    })
}

/// What a frame of `kind` holds, if it fits one InfiniBand packet.
pub(crate) fn contents<'a>(packet: &Packet<'a>, kind: EtherType) -> Option<&'a [u8]> {
    let (header, rest) = packet.payload.split_first_chunk()?;
    let is_frame = matches!(packet.bth.opcode, Opcode::UD_SEND_ONLY | Opcode::RC_SEND_ONLY)
        && packet.bth.destination > Qpn::GENERAL_SERVICES;
    (is_frame && Header::from_bytes(header).kind == kind).then_some(rest)
}

/// The IPv6 packet in a frame that fits one InfiniBand packet.
pub fn ipv6_packet<'a>(packet: &Packet<'a>) -> Option<Ipv6Packet<&'a [u8]>> {
    contents(packet, EtherType::IPV6).map(|bytes| Ipv6Packet::new_checked(bytes).unwrap())
}

/// The IPv4 packet in a frame that fits one InfiniBand packet.
pub fn ip_packet<'a>(packet: &Packet<'a>) -> Option<Ipv4Packet<&'a [u8]>> {
    contents(packet, EtherType::IPV4).map(|bytes| Ipv4Packet::new_checked(bytes).unwrap())
}

/// The source, the destination and the TCP segment of such a packet.
pub fn tcp_segment<'a>(packet: &Packet<'a>) -> Option<(Ipv4Addr, Ipv4Addr, TcpRepr<'a>)> {
    let ip = ip_packet(packet).filter(|ip| ip.next_header() == IpProtocol::Tcp)?;
    let (from, to, segment) =
        (ip.src_addr(), ip.dst_addr(), TcpPacket::new_unchecked(ip.payload()));
    Some((
        from,
        to,
        TcpRepr::parse(&segment, &from.into(), &to.into(), &Default::default()).unwrap(),
    ))
}

fn frame(
    src_addr: Ipv4Addr,
    dst_addr: Ipv4Addr,
    next_header: IpProtocol,
    payload_len: usize,
    write_payload: impl FnOnce(&mut [u8]),
) -> Vec<u8> {
    let header = Ipv4Repr { src_addr, dst_addr, next_header, payload_len, hop_limit: 64 };
    let mut frame = Header { kind: EtherType::IPV4 }.to_bytes().to_vec();
    frame.resize(Header::BYTES + header.buffer_len() + payload_len, 0);
    let mut packet = Ipv4Packet::new_unchecked(&mut frame[Header::BYTES..]);
    header.emit(&mut packet, &ChecksumCapabilities::default());
    write_payload(packet.payload_mut());
    frame
}
