//! ICMP of both families: answers to pings, and errors about what we cannot take.

use core::net::IpAddr;

use bareib_platform::{Instant, RateLimit};

use crate::addresses::Audience;
use crate::ip::{Flaw, Header, Packet};
use crate::outgoing::{Draft, SAFE_PACKET_BYTES};
use crate::smol::wire::{IPV6_MIN_MTU, IpProtocol};
use crate::{Link, Route, Sockets, checksum};

/// Type, code, checksum, and four bytes that depend on the type.
pub(crate) const HEADER_BYTES: usize = 8;
/// After a burst of 50, errors leave at most every 10 ms (RFC 4443, 2.4).
pub(crate) type ErrorLimit = RateLimit<50, 10>;

/// The numbers in which ICMP (RFC 792) and ICMPv6 (RFC 4443) differ.
pub(crate) struct Dialect {
    pub(crate) protocol: IpProtocol,
    pub(crate) echo_request: u8,
    echo_reply: u8,
    pub(crate) no_port: [u8; HEADER_BYTES],
    pub(crate) no_protocol: [u8; HEADER_BYTES],
    max_error_bytes: usize,
}

impl Dialect {
    pub(crate) fn of(address: IpAddr) -> &'static Self {
        match address {
            IpAddr::V4(_) => &Self {
                protocol: IpProtocol::Icmp,
                echo_request: 8,
                echo_reply: 0,
                no_port: [3, 3, 0, 0, 0, 0, 0, 0],
                no_protocol: [3, 2, 0, 0, 0, 0, 0, 0],
                max_error_bytes: SAFE_PACKET_BYTES,
            },
            IpAddr::V6(_) => &Self {
                protocol: IpProtocol::Icmpv6,
                echo_request: 128,
                echo_reply: 129,
                no_port: [1, 4, 0, 0, 0, 0, 0, 0],
                // It points at the quoted header's "next header" field.
                no_protocol: [4, 1, 0, 0, 0, 0, 0, 6],
                max_error_bytes: IPV6_MIN_MTU,
            },
        }
    }
}

impl Sockets {
    pub(crate) fn receive_icmp(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &Packet,
        audience: Audience,
    ) -> Result<(), Flaw> {
        let Packet { header, payload, .. } = packet;
        let (&[kind, code, ..], _) =
            payload.split_first_chunk::<HEADER_BYTES>().ok_or(Flaw::Malformed)?;
        checksum::verify(packet, payload)?;
        let dialect = Dialect::of(header.source);
        if (kind, code, audience) == (dialect.echo_reply, 0, Audience::Us) {
            self.echo.receive_reply(now, packet, &mut self.counters);
            self.table.readiness.ready |= self.table.readiness.pingers;
        } else if (kind, code) == (dialect.echo_request, 0) && audience != Audience::Broadcast {
            let source = self.addresses.source_of_reply(header).ok_or(Flaw::NotForUs)?;
            let header = Header::new(source, header.source, dialect.protocol);
            let write = |reply: &mut [u8]| {
                reply.copy_from_slice(payload);
                reply[..4].copy_from_slice(&[dialect.echo_reply, 0, 0, 0]);
            };
            self.reply(now, link, Draft { header, payload_bytes: payload.len(), write });
        } else {
            self.counters.icmp_ignored += 1;
        }
        Ok(())
    }

    /// Tells the sender of `packet`, which was for us alone, why it was dropped.
    pub(crate) fn send_error(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        packet: &Packet,
        error: [u8; HEADER_BYTES],
    ) {
        if !self.error_limit.admits(now) {
            self.counters.icmp_errors_withheld += 1;
            return;
        }
        let dialect = Dialect::of(packet.header.source);
        let header = Header::new(packet.header.destination, packet.header.source, dialect.protocol);
        let scratch = core::mem::take(&mut self.scratch);
        let quote = packet.plain.unwrap_or_else(|| packet.copy_plainly(scratch));
        let payload_bytes =
            (HEADER_BYTES + quote.len()).min(dialect.max_error_bytes - header.bytes());
        let write = |message: &mut [u8]| {
            message[..HEADER_BYTES].copy_from_slice(&error);
            message[HEADER_BYTES..].copy_from_slice(&quote[..payload_bytes - HEADER_BYTES]);
        };
        self.reply(now, link, Draft { header, payload_bytes, write });
        self.scratch = scratch;
    }

    fn reply(&mut self, now: Instant, link: &mut impl Link, draft: Draft<impl FnOnce(&mut [u8])>) {
        self.addresses.select(link, draft.header.source);
        let mtu = match link.route(draft.header.destination) {
            Route::Ready { mtu, .. } => mtu,
            Route::Wait | Route::Unreachable => SAFE_PACKET_BYTES,
        };
        let is_taken = if draft.packet_bytes() <= mtu {
            self.outgoing.send_whole(link, draft, false)
        } else {
            self.needs_poll = true;
            self.outgoing.queue(now, draft)
        };
        self.counters.ip_no_buffer += u64::from(!is_taken);
    }
}
