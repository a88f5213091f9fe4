//! Making IP packets for seeds, and mending mutated ones so that they get past the first checks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub(crate) const ICMP: u8 = 1;
pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;
pub(crate) const ICMP6: u8 = 58;

/// The machine under test is number 1, and its peer number 2.
pub(crate) const fn v4(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, host)
}

pub(crate) const fn v6(host: u8) -> Ipv6Addr {
    Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, host as u16)
}

/// A packet from the peer to `destination`.
pub(crate) fn packet(destination: impl Into<IpAddr>, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let mut packet = match destination.into() {
        IpAddr::V4(to) => {
            let start = [0x45, 0, 0, 0, 0, 1, 0, 0, 64, protocol, 0, 0];
            [&start[..], &v4(2).octets(), &to.octets(), payload].concat()
        }
        IpAddr::V6(to) => {
            let start = [0x60, 0, 0, 0, 0, 0, protocol, 255];
            [&start[..], &v6(2).octets(), &to.octets(), payload].concat()
        }
    };
    mend_lengths(&mut packet);
    mend_checksums(&mut packet);
    packet
}

pub(crate) fn echo_request(destination: IpAddr, data: &[u8]) -> Vec<u8> {
    let (protocol, kind) = if destination.is_ipv4() { (ICMP, 8) } else { (ICMP6, 128) };
    packet(destination, protocol, &[&[kind, 0, 0, 0, 0, 1, 0, 1], data].concat())
}

pub(crate) fn udp(from: u8, to: u8, data: &[u8]) -> Vec<u8> {
    [&[0, from, 0, to, 0, 0, 0, 0], data].concat()
}

/// The protocol of a packet that is not a fragment, and where its payload starts.
pub(crate) fn payload_at(packet: &[u8]) -> Option<(u8, usize)> {
    match *packet {
        [first @ 0x45..=0x4f, _, _, _, _, _, flags, 0, _, protocol, ..] if flags & 0x3f == 0 => {
            Some((protocol, usize::from(first & 0xf) * 4))
        }
        [0x60..=0x6f, _, _, _, _, _, mut protocol, ..] => {
            let mut at = 40;
            // Hop-by-hop options, routing and destination options.
            while matches!(protocol, 0 | 43 | 60) {
                protocol = *packet.get(at)?;
                at += 8 + 8 * usize::from(*packet.get(at + 1)?);
            }
            Some((protocol, at))
        }
        _ => None,
    }
    .filter(|&(_, at)| at <= packet.len())
}

pub(crate) fn mend_lengths(packet: &mut [u8]) {
    let length = packet.len();
    match packet.first() {
        Some(0x40..=0x4f) => put(packet, 2, length as u16),
        _ => put(packet, 4, length.saturating_sub(40) as u16),
    }
    if let Some((UDP, at)) = payload_at(packet) {
        put(packet, at + 4, (length - at) as u16);
    }
}

pub(crate) fn mend_checksums(packet: &mut [u8]) {
    let is_v4 = matches!(packet.first(), Some(0x45..=0x4f));
    if is_v4 {
        put(packet, 10, 0);
        let header = &packet[..packet.len().min(usize::from(packet[0] & 0xf) * 4)];
        put(packet, 10, checksum(header, 0));
    }
    let Some((protocol, at)) = payload_at(packet) else { return };
    let field = match protocol {
        ICMP | ICMP6 => at + 2,
        UDP => at + 6,
        TCP => at + 16,
        _ => return,
    };
    put(packet, field, 0);
    let addresses = &packet[if is_v4 { 12..20 } else { 8..40 }];
    let pseudo_header = sum(addresses) + u64::from(protocol) + (packet.len() - at) as u64;
    let value = checksum(&packet[at..], if protocol == ICMP { 0 } else { pseudo_header });
    put(packet, field, if protocol == UDP && value == 0 { u16::MAX } else { value });
}

fn put(packet: &mut [u8], at: usize, value: u16) {
    if let Some(field) = packet.get_mut(at..at + 2) {
        field.copy_from_slice(&value.to_be_bytes());
    }
}

fn sum(bytes: &[u8]) -> u64 {
    let (words, odd) = bytes.as_chunks();
    let whole: u64 = words.iter().map(|&word| u64::from(u16::from_be_bytes(word))).sum();
    whole + odd.first().map_or(0, |&byte| u64::from(byte) << 8)
}

fn checksum(bytes: &[u8], start: u64) -> u16 {
    let mut total = start + sum(bytes);
    while total > 0xffff {
        total = (total & 0xffff) + (total >> 16);
    }
    !(total as u16)
}
