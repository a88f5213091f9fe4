//! What a service needs to turn a client away.

use bareib_platform::Instant;

use crate::icmp::{Dialect, HEADER_BYTES};
use crate::ip::Header;
use crate::outgoing::Draft;
use crate::smol::wire::{IpProtocol, UDP_HEADER_LEN, UdpPacket};
use crate::{BufferSize, Datagram, Sockets};

impl Sockets {
    /// Whether a new connection of that size would have to wait, or to evict another.
    pub fn is_full(&self, size: BufferSize) -> bool {
        self.table.vacancy(size).is_none()
    }

    /// Answers `datagram` as a closed port would, and within the same limit on ICMP errors.
    pub fn refuse_datagram(&mut self, now: Instant, datagram: &Datagram) {
        let Datagram { peer, destination, .. } = *datagram;
        if !self.addresses.owns(destination.ip()) {
            return;
        } else if !self.error_limit.admits(now) {
            return self.counters.icmp_errors_withheld += 1;
        }
        // The sender finds its socket by the quoted addresses and ports, so the data is left out.
        let (dialect, quoted) =
            (Dialect::of(peer.ip()), Header::new(peer.ip(), destination.ip(), IpProtocol::Udp));
        let write = |message: &mut [u8]| {
            let (error, quote) = message.split_at_mut(HEADER_BYTES);
            error.copy_from_slice(&dialect.no_port);
            let mut udp = UdpPacket::new_unchecked(quoted.write(quote, None));
            udp.set_src_port(peer.port());
            udp.set_dst_port(destination.port());
            udp.set_len(UDP_HEADER_LEN as u16);
            udp.set_checksum(0);
        };
        let header = Header::new(destination.ip(), peer.ip(), dialect.protocol);
        let payload_bytes = HEADER_BYTES + quoted.bytes() + UDP_HEADER_LEN;
        let is_taken = self.outgoing.queue(now, Draft { header, payload_bytes, write });
        self.counters.ip_no_buffer += u64::from(!is_taken);
        self.needs_poll = true;
    }
}
