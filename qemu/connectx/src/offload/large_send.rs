//! Large sends (LSO): one work request that leaves as many TCP segments.

use std::ops::Range;

use super::ip::{
    IPV4_IDENTIFIER, IPV4_LENGTH, IpPacket, LINK_HEADER_BYTES, TCP, TCP_HEADER_BYTES, set_word,
    word,
};
use crate::queue::operation::Control;
use crate::queue::send::BLOCK_BYTES;
use crate::violation::{Checked, require, violation};

/// The longest large send, with its headers, as on real cards.
pub(crate) const LOG_MAX_LARGE_SEND_BYTES: u8 = 17;
/// The MSS and the length of the headers come before the headers.
const SIZES_BYTES: usize = 4;

/// Offsets in a TCP header, and its flags.
const SEQUENCE: usize = 4;
const DATA_OFFSET: usize = 12;
const FLAGS: usize = 13;
const FIN_PSH: u8 = 0x09;
const SYN_RST_URG: u8 = 0x26;
const CWR: u8 = 0x80;

/// The LSO segment of a work request, and how far the card has come with the request.
pub(crate) struct LargeSend {
    /// Where in the request the headers lie that every packet starts with.
    pub(crate) headers: Range<usize>,
    pub(crate) mss: usize,
    /// How much of the TCP payload has left.
    pub(crate) sent_bytes: usize,
    tcp_start: usize,
}

impl LargeSend {
    /// Reads the segment that starts `offset` bytes into `wqe`.
    pub(crate) fn parse(control: &Control, wqe: &[u8], offset: usize) -> Checked<Self> {
        require!(
            control.sums_ip_header && control.sums_segment,
            LargeSend,
            "the request does not ask for both checksums"
        );
        let start = offset + SIZES_BYTES;
        require!(start <= wqe.len(), LargeSend, "the request has no LSO segment");
        let (mss, bytes) = (usize::from(word(wqe, offset)), usize::from(word(wqe, offset + 2)));
        require!(mss > 0, LargeSend, "the MSS is zero");
        let headers = wqe.get(start..start + bytes).ok_or_else(|| {
            violation!(LargeSend, "{bytes} bytes of headers pass the end of the request")
        })?;
        require!(
            control.has_long_headers == (SIZES_BYTES + bytes > BLOCK_BYTES),
            LargeSend,
            "the headers have {bytes} bytes: the BLH bit is for more than 60, and only for those"
        );
        let tcp_start = IpPacket::parse(headers)
            .filter(|packet| packet.is_v4 && packet.protocol == TCP && !packet.is_fragment)
            .ok_or_else(|| violation!(LargeSend, "the headers are not of IPoIB, IPv4 and TCP"))?
            .header
            .end;
        let tcp = &headers[tcp_start..];
        require!(
            tcp.len() >= TCP_HEADER_BYTES && usize::from(tcp[DATA_OFFSET] >> 4) * 4 == tcp.len(),
            LargeSend,
            "the {bytes} bytes of headers do not end where the TCP header does"
        );
        require!(tcp[FLAGS] & SYN_RST_URG == 0, LargeSend, "SYN, RST or URG would be repeated");
        Ok(Self { headers: start..start + bytes, mss, sent_bytes: 0, tcp_start })
    }

    /// Turns a copy of the headers, with the next piece of the payload behind it, into a packet
    /// that lacks only its checksums.
    #[inline]
    pub(crate) fn finish_packet(&mut self, datagram: &mut [u8], is_last: bool) {
        set_word(datagram, IPV4_LENGTH, (datagram.len() - LINK_HEADER_BYTES) as u16);
        let ordinal = (self.sent_bytes / self.mss) as u16;
        set_word(datagram, IPV4_IDENTIFIER, word(datagram, IPV4_IDENTIFIER).wrapping_add(ordinal));
        let tcp = &mut datagram[self.tcp_start..];
        let first = u32::from(word(tcp, SEQUENCE)) << 16 | u32::from(word(tcp, SEQUENCE + 2));
        let sequence = first.wrapping_add(self.sent_bytes as u32);
        tcp[SEQUENCE..SEQUENCE + 4].copy_from_slice(&sequence.to_be_bytes());
        if self.sent_bytes > 0 {
            tcp[FLAGS] &= !CWR;
        }
        if !is_last {
            tcp[FLAGS] &= !FIN_PSH;
        }
        self.sent_bytes += datagram.len() - self.headers.len();
    }
}
