//! The card's parser of IPoIB datagrams, and the Internet checksum (RFC 1071).

use std::ops::Range;

/// The IPoIB header: an EtherType and two reserved bytes (RFC 4391).
pub(super) const LINK_HEADER_BYTES: usize = 4;
pub(super) const TCP: u8 = 6;
pub(super) const UDP: u8 = 17;
pub(super) const IPV4_HEADER_BYTES: usize = 20;
pub(super) const TCP_HEADER_BYTES: usize = 20;
const IPV6_HEADER_BYTES: usize = 40;
const UDP_HEADER_BYTES: usize = 8;
/// "More fragments", and the fragment's offset.
const FRAGMENT_MASK: u16 = 0x3fff;

/// Offsets of 16-bit fields, from the start of the datagram.
pub(super) const IPV4_LENGTH: usize = LINK_HEADER_BYTES + 2;
pub(super) const IPV4_IDENTIFIER: usize = LINK_HEADER_BYTES + 4;
pub(super) const IPV4_CHECKSUM: usize = LINK_HEADER_BYTES + 10;

pub(super) fn word(bytes: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}

pub(super) fn set_word(bytes: &mut [u8], offset: usize, value: u16) {
    bytes[offset..offset + 2].copy_from_slice(&value.to_be_bytes());
}

fn fold(mut sum: u64) -> u16 {
    while sum > 0xffff {
        sum = (sum >> 16) + (sum & 0xffff);
    }
    sum as u16
}

/// The ones' complement sum of at most 256 KiB, taken as big-endian words.
#[inline]
pub(super) fn sum(bytes: &[u8]) -> u16 {
    // A sum of whole dwords and one of their upper halves give that of the lower halves too, and
    // both fit 32-bit lanes, which the compiler can add several at a time.
    let (dwords, rest) = bytes.as_chunks();
    let (mut whole, mut upper) = (0_u32, 0_u32);
    for dword in dwords.iter().map(|dword| u32::from_le_bytes(*dword)) {
        whole = whole.wrapping_add(dword);
        upper = upper.wrapping_add(dword >> 16);
    }
    let lower = whole.wrapping_sub(upper << 16);
    let last = rest.iter().rev().fold(0, |last, &byte| last << 8 | u64::from(byte));
    fold(u64::from(lower) + u64::from(upper) + last).swap_bytes()
}

/// Where the parts of an IP packet lie in a datagram that holds at least its whole header.
pub(super) struct IpPacket {
    pub(super) is_v4: bool,
    pub(super) is_fragment: bool,
    pub(super) protocol: u8,
    pub(super) header: Range<usize>,
    /// Where the header says that the packet ends, which may be anywhere.
    pub(super) end: usize,
    addresses: Range<usize>,
}

impl IpPacket {
    #[inline]
    pub(super) fn parse(datagram: &[u8]) -> Option<Self> {
        const START: usize = LINK_HEADER_BYTES;
        let ip = datagram.get(START..START + IPV4_HEADER_BYTES)?;
        let packet = match (word(datagram, 0), ip[0] >> 4, usize::from(ip[0] & 0xf) * 4) {
            (0x0800, 4, header_bytes @ IPV4_HEADER_BYTES..) => Self {
                is_v4: true,
                is_fragment: word(ip, 6) & FRAGMENT_MASK != 0,
                protocol: ip[9],
                header: START..START + header_bytes,
                end: START + usize::from(word(ip, 2)),
                addresses: START + 12..START + IPV4_HEADER_BYTES,
            },
            (0x86dd, 6, _) => Self {
                is_v4: false,
                is_fragment: false,
                protocol: ip[6],
                header: START..START + IPV6_HEADER_BYTES,
                end: START + IPV6_HEADER_BYTES + usize::from(word(ip, 4)),
                addresses: START + 8..START + IPV6_HEADER_BYTES,
            },
            _ => return None,
        };
        (packet.header.end <= datagram.len()).then_some(packet)
    }

    /// The offset of the TCP or UDP checksum, if the packet holds one whole segment of either.
    #[inline]
    pub(super) fn checksum_field(&self, datagram: &[u8]) -> Option<usize> {
        let segment = datagram.get(self.header.end..self.end).filter(|_| !self.is_fragment)?;
        match (self.protocol, segment.len()) {
            (TCP, TCP_HEADER_BYTES..) => Some(self.header.end + 16),
            (UDP, bytes @ UDP_HEADER_BYTES..) if usize::from(word(segment, 4)) == bytes => {
                Some(self.header.end + 6)
            }
            _ => None,
        }
    }

    /// The sum of the pseudo-header and the segment, for a packet that has a checksum field.
    #[inline]
    pub(super) fn segment_sum(&self, datagram: &[u8]) -> u16 {
        let segment = &datagram[self.header.end..self.end];
        let addresses = sum(&datagram[self.addresses.clone()]);
        let pseudo_header = u64::from(addresses) + u64::from(self.protocol) + segment.len() as u64;
        fold(pseudo_header + u64::from(sum(segment)))
    }
}
