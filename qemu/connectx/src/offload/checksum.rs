//! Checksums that the card fills in as a datagram leaves, and checks as one arrives.

use super::ip::{
    IPV4_CHECKSUM, IPV4_HEADER_BYTES, IpPacket, LINK_HEADER_BYTES, TCP, UDP, set_word, sum, word,
};
use crate::queue::operation::Control;
use crate::violation::{Checked, require, violation};

/// What a header or a segment adds up to if its checksum is right.
const RIGHT_SUM: u16 = 0xffff;

/// Fills in the checksums that `control` asks for, whatever their fields hold.
#[inline]
pub(crate) fn insert(control: &Control, datagram: &mut [u8]) -> Checked {
    // Linux leaves only IPv4 to an InfiniBand port, so nothing shows that a card does more.
    let packet = IpPacket::parse(datagram).filter(|packet| packet.is_v4).ok_or_else(|| {
        violation!(ChecksumOffload, "the datagram is not an IPoIB header and an IPv4 packet")
    })?;
    require!(
        packet.end == datagram.len(),
        ChecksumOffload,
        "the IPv4 header counts {} bytes, but {} are sent",
        packet.end - LINK_HEADER_BYTES,
        datagram.len() - LINK_HEADER_BYTES
    );
    if control.sums_ip_header {
        set_word(datagram, IPV4_CHECKSUM, 0);
        set_word(datagram, IPV4_CHECKSUM, !sum(&datagram[packet.header.clone()]));
    }
    if control.sums_segment {
        let field = packet.checksum_field(datagram).ok_or_else(|| {
            violation!(ChecksumOffload, "the packet is not one whole TCP segment or UDP datagram")
        })?;
        set_word(datagram, field, 0);
        let checksum = match !packet.segment_sum(datagram) {
            // To UDP, zero means that there is no checksum.
            0 if packet.protocol == UDP => 0xffff,
            checksum => checksum,
        };
        set_word(datagram, field, checksum);
    }
    Ok(())
}

/// What the card found in a datagram, as its completion reports it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Findings {
    pub(crate) status: u16,
    /// The sum of the pseudo-header and the TCP or UDP segment, or zero if none was taken.
    pub(crate) sum: u16,
}

impl Findings {
    const IPV4: u16 = 1 << 6;
    const IPV4_FRAGMENT: u16 = 1 << 7;
    const IPV6: u16 = 1 << 8;
    const IPV4_OPTIONS: u16 = 1 << 9;
    const TCP: u16 = 1 << 10;
    const UDP: u16 = 1 << 11;
    const IP_OK: u16 = 1 << 12;

    #[inline]
    pub(crate) fn of(datagram: &[u8]) -> Self {
        let Some(packet) = IpPacket::parse(datagram) else { return Self::default() };
        let header = &datagram[packet.header.clone()];
        let is_sound = (packet.header.end..=datagram.len()).contains(&packet.end)
            && (!packet.is_v4 || sum(header) == RIGHT_SUM);
        let field = packet.checksum_field(datagram);
        let bit = |is_set: bool, bit: u16| if is_set { bit } else { 0 };
        let status = if packet.is_v4 { Self::IPV4 } else { Self::IPV6 }
            | bit(packet.is_fragment, Self::IPV4_FRAGMENT)
            | bit(packet.is_v4 && header.len() > IPV4_HEADER_BYTES, Self::IPV4_OPTIONS)
            | bit(field.is_some(), if packet.protocol == TCP { Self::TCP } else { Self::UDP })
            | bit(is_sound, Self::IP_OK);
        let has_checksum =
            field.is_some_and(|field| packet.protocol == TCP || word(datagram, field) != 0);
        Self { status, sum: if has_checksum { packet.segment_sum(datagram) } else { 0 } }
    }

    /// Whether the card vouches for both the IP header and the segment.
    pub(crate) fn is_good(&self) -> bool {
        self.status & Self::IP_OK != 0 && self.sum == RIGHT_SUM
    }

    /// Whether something was checked, and found wrong.
    pub(crate) fn is_bad(&self) -> bool {
        self.status != 0 && self.status & Self::IP_OK == 0 || ![0, RIGHT_SUM].contains(&self.sum)
    }
}
