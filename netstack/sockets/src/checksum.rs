//! The internet checksum (RFC 1071), on wide words.

use core::net::IpAddr;

use smoltcp::wire::IpProtocol;

use crate::ip::{Flaw, Header};

const TCP_CHECKSUM_OFFSET: usize = 16;
const UDP_CHECKSUM_OFFSET: usize = 6;
const ICMP_CHECKSUM_OFFSET: usize = 2;

/// The one's-complement sum of `bytes`, as a little-endian load of a checksum field would see it.
fn sum(bytes: &[u8]) -> u64 {
    // A 128-bit accumulator compiles to an add and an add-with-carry for each word, and two of
    // them let a CPU run both chains at once.
    let (blocks, rest) = bytes.as_chunks::<128>();
    let (mut even, mut odd) = (0_u128, 0_u128);
    for block in blocks {
        for [first, second] in block.as_chunks::<8>().0.as_chunks().0 {
            even += u128::from(u64::from_le_bytes(*first));
            odd += u128::from(u64::from_le_bytes(*second));
        }
    }
    let (words, tail) = rest.as_chunks();
    for word in words {
        even += u128::from(u64::from_le_bytes(*word));
    }
    odd += tail.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte));
    let total = even + odd;
    add(total as u64, (total >> 64) as u64)
}

fn add(left: u64, right: u64) -> u64 {
    let (total, carry) = left.overflowing_add(right);
    total + u64::from(carry)
}

/// What a checksum field must hold. It is zero over bytes that already hold the right one.
fn complement(sum: u64) -> [u8; 2] {
    // Adding a word to its own rotation leaves the end-around sum of its halves in the top half.
    let half = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    let quarter = (half.wrapping_add(half.rotate_left(16)) >> 16) as u16;
    (!quarter).to_le_bytes()
}

/// What the checksum of a TCP, UDP or ICMP payload must be changed by.
#[inline]
fn transport(header: &Header, payload: &[u8]) -> [u8; 2] {
    let address = |address| match address {
        IpAddr::V4(address) => u64::from(u32::from_le_bytes(address.octets())),
        IpAddr::V6(address) => sum(&address.octets()),
    };
    let pseudo_header = match header.protocol {
        IpProtocol::Icmp => 0,
        protocol => {
            let protocol = u64::from(u8::from(protocol)) << 8;
            let length = u64::from((payload.len() as u16).swap_bytes());
            add(add(address(header.source), address(header.destination)), protocol + length)
        }
    };
    complement(add(sum(payload), pseudo_header))
}

/// Whether an IPv4 header is undamaged.
#[inline]
pub(crate) fn is_right_in_header(header: &[u8]) -> bool {
    complement(sum(header)) == [0; 2]
}

/// Checks a TCP, UDP or ICMP payload.
#[inline]
pub(crate) fn verify(header: &Header, payload: &[u8]) -> Result<(), Flaw> {
    if transport(header, payload) == [0; 2] { Ok(()) } else { Err(Flaw::BadChecksum) }
}

/// Fills in the checksum of a TCP, UDP or ICMP payload of our own, in which that field is zero.
#[inline]
pub(crate) fn fill(header: &Header, payload: &mut [u8]) {
    let (offset, checksum) = match (header.protocol, transport(header, payload)) {
        (IpProtocol::Tcp, checksum) => (TCP_CHECKSUM_OFFSET, checksum),
        // In UDP, zero means that there is no checksum.
        (IpProtocol::Udp, [0, 0]) => (UDP_CHECKSUM_OFFSET, [0xff; 2]),
        (IpProtocol::Udp, checksum) => (UDP_CHECKSUM_OFFSET, checksum),
        (_, checksum) => (ICMP_CHECKSUM_OFFSET, checksum),
    };
    payload[offset..][..2].copy_from_slice(&checksum);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_smoltcp_at_every_length_and_alignment() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noise = vec![0; 66_000];
        random.fill(&mut noise);
        for bytes in [noise, vec![0xff; 66_000], vec![0; 66_000]] {
            for length in (0..600).chain([2024, 65_499, 65_500]) {
                let part = &bytes[random.usize(..16)..][..length];
                let expected = !smoltcp::wire::checksum::data(part);
                assert_eq!(complement(sum(part)), expected.to_be_bytes(), "{length} bytes");
            }
        }
    }
}
