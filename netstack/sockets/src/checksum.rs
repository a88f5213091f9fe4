//! The checksums of IPv4 headers, and of TCP, UDP and ICMP.

use core::net::IpAddr;

use bareib_checksum::{Sum, sum};

use crate::Checksums;
use crate::ip::{Flaw, Header, Packet};
use crate::smol::wire::{IPV4_HEADER_LEN, IpProtocol};

const IPV4_CHECKSUM_OFFSET: usize = 10;
const TCP_CHECKSUM_OFFSET: usize = 16;
const UDP_CHECKSUM_OFFSET: usize = 6;
const ICMP_CHECKSUM_OFFSET: usize = 2;

/// Whether this is the sum of bytes that hold their right checksum.
#[inline]
pub(crate) fn is_right(sum: Sum) -> bool {
    sum.fold() == u16::MAX
}

#[inline]
pub(crate) fn pseudo_header(header: &Header, payload_bytes: usize) -> Sum {
    let address = |address| match address {
        IpAddr::V4(it) => {
            Sum::of_word((it.to_bits() >> 16) as u16) + Sum::of_word(it.to_bits() as u16)
        }
        IpAddr::V6(it) => sum(&it.octets()),
    };
    match header.protocol {
        IpProtocol::Icmp => Sum::default(),
        protocol => {
            address(header.source)
                + address(header.destination)
                + Sum::of_word(u8::from(protocol).into())
                + Sum::of_word(payload_bytes as u16)
        }
    }
}

/// Checks the TCP, UDP or ICMP `payload` of `packet`, unless the link has.
#[inline]
pub(crate) fn verify(packet: &Packet, payload: &[u8]) -> Result<(), Flaw> {
    // A link vouches for no other protocol, and sums to the end of the packet.
    let is_vouched_for = packet.checksums == Checksums::Verified
        && matches!(packet.header.protocol, IpProtocol::Tcp | IpProtocol::Udp)
        && payload.len() == packet.payload.len();
    match is_vouched_for || is_right(pseudo_header(&packet.header, payload.len()) + sum(payload)) {
        true => Ok(()),
        false => Err(Flaw::BadChecksum),
    }
}

/// Fills in the checksum of a TCP, UDP or ICMP payload of our own, in which that field is zero.
#[inline]
pub(crate) fn fill(header: &Header, payload: &mut [u8]) {
    let checksum = !(pseudo_header(header, payload.len()) + sum(payload)).fold();
    let (offset, checksum) = match (header.protocol, checksum) {
        (IpProtocol::Tcp, _) => (TCP_CHECKSUM_OFFSET, checksum),
        // In UDP, zero means that there is no checksum.
        (IpProtocol::Udp, 0) => (UDP_CHECKSUM_OFFSET, u16::MAX),
        (IpProtocol::Udp, _) => (UDP_CHECKSUM_OFFSET, checksum),
        _ => (ICMP_CHECKSUM_OFFSET, checksum),
    };
    payload[offset..][..2].copy_from_slice(&checksum.to_be_bytes());
}

/// Fills in the checksum of an IPv4 header of our own, in which that field is zero.
#[inline]
pub(crate) fn fill_in_header(packet: &mut [u8]) {
    let checksum = !sum(&packet[..IPV4_HEADER_LEN]).fold();
    packet[IPV4_CHECKSUM_OFFSET..][..2].copy_from_slice(&checksum.to_be_bytes());
}

/// Leaves the checksum of an IPv4 header of our own to the link.
#[inline]
pub(crate) fn clear_in_header(packet: &mut [u8]) {
    packet[IPV4_CHECKSUM_OFFSET..][..2].fill(0);
}
