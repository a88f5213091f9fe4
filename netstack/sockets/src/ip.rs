//! IPv4 and IPv6 headers, read into and written from one form.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bareib_checksum::sum;

use crate::smol::wire::{IPV4_HEADER_LEN, IPV6_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv6Packet};
use crate::{Checksums, Counters, checksum};

const HOP_LIMIT: u8 = 64;
/// Multicast stays on the link (RFC 1112).
const MULTICAST_HOP_LIMIT: u8 = 1;
const FRAGMENT_HEADER_BYTES: usize = 8;
/// Fragments start at multiples of this.
pub(crate) const FRAGMENT_UNIT_BYTES: usize = 8;
/// The largest payload of either family.
pub(crate) const MAX_PAYLOAD_BYTES: usize = u16::MAX as usize;
/// The largest packet that IPv4 can describe.
pub(crate) const MAX_PACKET_BYTES: usize = u16::MAX as usize;

/// Why an arriving packet is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Malformed,
    BadChecksum,
    NotForUs,
    Unsupported,
}

impl Flaw {
    #[cold]
    pub(crate) fn count(self, counters: &mut Counters) {
        *match self {
            Self::Malformed => &mut counters.ip_malformed,
            Self::BadChecksum => &mut counters.ip_bad_checksum,
            Self::NotForUs => &mut counters.ip_wrong_address,
            Self::Unsupported => &mut counters.ip_unsupported,
        } += 1;
    }
}

/// What both families say of a payload. Its two addresses are of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) source: IpAddr,
    pub(crate) destination: IpAddr,
    pub(crate) protocol: IpProtocol,
    pub(crate) hop_limit: u8,
}

/// Which part of a datagram a packet holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub(crate) identifier: u32,
    pub(crate) offset_bytes: usize,
    pub(crate) has_more: bool,
}

impl Part {
    pub(crate) fn whole(identifier: u32) -> Self {
        Self { identifier, offset_bytes: 0, has_more: false }
    }

    #[inline]
    fn is_fragment(&self) -> bool {
        self.has_more || self.offset_bytes > 0
    }
}

/// A packet that has arrived.
pub(crate) struct Packet<'a> {
    pub(crate) header: Header,
    pub(crate) payload: &'a [u8],
    /// All of it, if it came in one piece and without extension headers.
    pub(crate) plain: Option<&'a [u8]>,
    pub(crate) fragment: Option<Part>,
    pub(crate) checksums: Checksums,
}

/// The size of a header without options, in the family of `address`.
#[inline]
pub(crate) fn header_bytes(address: IpAddr) -> usize {
    if address.is_ipv4() { IPV4_HEADER_LEN } else { IPV6_HEADER_LEN }
}

/// The smallest MTU that we work with: what IPv4 needs (RFC 791), and as much payload for IPv6.
#[inline]
pub(crate) fn min_mtu(address: IpAddr) -> usize {
    header_bytes(address) + 48
}

impl Header {
    /// The header of a packet of our own.
    pub(crate) fn new(source: IpAddr, destination: IpAddr, protocol: IpProtocol) -> Self {
        let hop_limit = if destination.is_multicast() { MULTICAST_HOP_LIMIT } else { HOP_LIMIT };
        Self { source, destination, protocol, hop_limit }
    }

    /// Reads a header whose version and length are known to be right.
    #[inline]
    pub(crate) fn read(bytes: &[u8]) -> Self {
        if bytes[0] >> 4 == 4 {
            let packet = Ipv4Packet::new_unchecked(bytes);
            let (source, destination) = (packet.src_addr().into(), packet.dst_addr().into());
            Self {
                source,
                destination,
                protocol: packet.next_header(),
                hop_limit: packet.hop_limit(),
            }
        } else {
            let packet = Ipv6Packet::new_unchecked(bytes);
            let (source, destination) = (packet.src_addr().into(), packet.dst_addr().into());
            Self {
                source,
                destination,
                protocol: packet.next_header(),
                hop_limit: packet.hop_limit(),
            }
        }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        header_bytes(self.source)
    }

    /// The size of the headers of a fragment.
    pub(crate) fn fragment_bytes(&self) -> usize {
        self.bytes() + if self.source.is_ipv6() { FRAGMENT_HEADER_BYTES } else { 0 }
    }

    /// Only IPv4 counts its header in its length field.
    pub(crate) fn max_payload_bytes(&self) -> usize {
        MAX_PAYLOAD_BYTES - if self.source.is_ipv4() { IPV4_HEADER_LEN } else { 0 }
    }

    /// Writes the headers of a packet that fills `bytes`, and returns the room for its payload.
    /// Without a `part`, routers may not fragment it.
    pub(crate) fn write<'a>(&self, bytes: &'a mut [u8], part: Option<Part>) -> &'a mut [u8] {
        match (self.source, self.destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => self.write_v4(from, to, bytes, part),
            (IpAddr::V6(from), IpAddr::V6(to)) => self.write_v6(from, to, bytes, part),
            _ => unreachable!("both addresses are of one family"),
        }
    }

    fn write_v4<'a>(
        &self,
        source: Ipv4Addr,
        destination: Ipv4Addr,
        bytes: &'a mut [u8],
        part: Option<Part>,
    ) -> &'a mut [u8] {
        let total_bytes = bytes.len();
        let (header, payload) = bytes.split_at_mut(IPV4_HEADER_LEN);
        header.fill(0);
        let mut packet = Ipv4Packet::new_unchecked(header);
        packet.set_version(4);
        packet.set_header_len(IPV4_HEADER_LEN as u8);
        packet.set_total_len(total_bytes as u16);
        packet.set_dont_frag(part.is_none());
        if let Some(part) = part {
            packet.set_ident(part.identifier as u16);
            packet.set_more_frags(part.has_more);
            packet.set_frag_offset(part.offset_bytes as u16);
        }
        packet.set_hop_limit(self.hop_limit);
        packet.set_next_header(self.protocol);
        packet.set_src_addr(source);
        packet.set_dst_addr(destination);
        checksum::fill_in_header(packet.into_inner());
        payload
    }

    fn write_v6<'a>(
        &self,
        source: Ipv6Addr,
        destination: Ipv6Addr,
        bytes: &'a mut [u8],
        part: Option<Part>,
    ) -> &'a mut [u8] {
        let (header, payload) = bytes.split_at_mut(IPV6_HEADER_LEN);
        header.fill(0);
        let mut packet = Ipv6Packet::new_unchecked(header);
        packet.set_version(6);
        packet.set_payload_len(payload.len() as u16);
        packet.set_hop_limit(self.hop_limit);
        packet.set_src_addr(source);
        packet.set_dst_addr(destination);
        let Some(part) = part.filter(Part::is_fragment) else {
            packet.set_next_header(self.protocol);
            return payload;
        };
        packet.set_next_header(IpProtocol::Ipv6Frag);
        let (extension, payload) = payload.split_at_mut(FRAGMENT_HEADER_BYTES);
        let [high, low] = (part.offset_bytes as u16 | u16::from(part.has_more)).to_be_bytes();
        extension[..4].copy_from_slice(&[self.protocol.into(), 0, high, low]);
        extension[4..].copy_from_slice(&part.identifier.to_be_bytes());
        payload
    }
}

impl<'a> Packet<'a> {
    /// Reads the IP header. IPv6 extension headers are still part of the payload.
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8], checksums: Checksums) -> Result<Self, Flaw> {
        let (plain, payload, fragment) = match bytes.first().map(|byte| byte >> 4) {
            Some(4) => {
                let packet = Ipv4Packet::new_checked(bytes).map_err(|_| Flaw::Malformed)?;
                let plain = &bytes[..packet.total_len().into()];
                let (header, payload) = plain.split_at(packet.header_len().into());
                if header.len() < IPV4_HEADER_LEN {
                    return Err(Flaw::Malformed);
                } else if checksums != Checksums::Verified && !checksum::is_right(sum(header)) {
                    return Err(Flaw::BadChecksum);
                }
                let part = Part {
                    identifier: packet.ident().into(),
                    offset_bytes: packet.frag_offset().into(),
                    has_more: packet.more_frags(),
                };
                (plain, payload, Some(part).filter(Part::is_fragment))
            }
            Some(6) => {
                let packet = Ipv6Packet::new_checked(bytes).map_err(|_| Flaw::Malformed)?;
                (&bytes[..packet.total_len()], packet.payload(), None)
            }
            _ => return Err(Flaw::Malformed),
        };
        Ok(Self { header: Header::read(bytes), payload, plain: Some(plain), fragment, checksums })
    }

    /// Writes it to the start of `room` as one packet, without options or extension headers.
    pub(crate) fn copy_plainly<'r>(&self, room: &'r mut [u8]) -> &'r mut [u8] {
        let copy = &mut room[..self.header.bytes() + self.payload.len()];
        self.header.write(copy, None).copy_from_slice(self.payload);
        copy
    }

    /// Steps over IPv6 extension headers (RFC 8200), up to the payload or a fragment of it.
    pub(crate) fn skip_extensions(&mut self) -> Result<(), Flaw> {
        while self.header.source.is_ipv6() && self.fragment.is_none() {
            let kind = self.header.protocol;
            let bytes = match (kind, self.payload) {
                (IpProtocol::Ipv6Frag, _) => FRAGMENT_HEADER_BYTES,
                // Hop-by-hop options must come first.
                (IpProtocol::HopByHop, _) if self.plain.is_none() => return Err(Flaw::Malformed),
                (IpProtocol::HopByHop | IpProtocol::Ipv6Opts | IpProtocol::Ipv6Route, payload) => {
                    8 * (1 + usize::from(*payload.get(1).ok_or(Flaw::Malformed)?))
                }
                (IpProtocol::Ipv6NoNxt, _) => return Err(Flaw::Unsupported),
                _ => break,
            };
            let (extension, rest) = self.payload.split_at_checked(bytes).ok_or(Flaw::Malformed)?;
            match (kind, extension) {
                (IpProtocol::Ipv6Frag, &[_, _, high, low, a, b, c, d]) => {
                    let part = Part {
                        identifier: u32::from_be_bytes([a, b, c, d]),
                        offset_bytes: u16::from_be_bytes([high, low & !7]).into(),
                        has_more: low & 1 == 1,
                    };
                    self.fragment = Some(part).filter(Part::is_fragment);
                }
                // With no segments left, the packet has arrived. We forward nothing.
                (IpProtocol::Ipv6Route, [_, _, _, 0, ..]) => {}
                (IpProtocol::Ipv6Route, _) => return Err(Flaw::Unsupported),
                _ => check_options(&extension[2..])?,
            }
            (self.header.protocol, self.payload, self.plain) = (extension[0].into(), rest, None);
            self.checksums = Checksums::Unknown;
        }
        Ok(())
    }
}

/// We act on no option, so each must be of a type whose top bits allow skipping it.
fn check_options(mut options: &[u8]) -> Result<(), Flaw> {
    loop {
        options = match options {
            [] => return Ok(()),
            [0, rest @ ..] => rest,
            [0x40..=0xff, ..] => return Err(Flaw::Unsupported),
            [_, length, rest @ ..] => rest.get(usize::from(*length)..).ok_or(Flaw::Malformed)?,
            [_] => return Err(Flaw::Malformed),
        };
    }
}
