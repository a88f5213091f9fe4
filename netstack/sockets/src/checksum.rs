//! The internet checksum (RFC 1071), on wide words.

use smoltcp::wire::{IpProtocol, Ipv4Packet};

const TCP_CHECKSUM_OFFSET: usize = 16;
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

/// The place of the transport checksum in the payload, and what it must be changed by.
fn transport(packet: &Ipv4Packet<&[u8]>) -> Option<(usize, [u8; 2])> {
    let payload = packet.payload();
    let (offset, pseudo_header) = match packet.next_header() {
        IpProtocol::Tcp => {
            let addresses = [packet.src_addr(), packet.dst_addr()]
                .map(|address| u64::from(u32::from_le_bytes(address.octets())));
            let protocol = u64::from(u8::from(IpProtocol::Tcp)) << 8;
            let length = u64::from((payload.len() as u16).swap_bytes());
            (TCP_CHECKSUM_OFFSET, addresses[0] + addresses[1] + protocol + length)
        }
        IpProtocol::Icmp => (ICMP_CHECKSUM_OFFSET, 0),
        _ => return None,
    };
    Some((offset, complement(add(sum(payload), pseudo_header))))
}

/// Whether the header's checksum is right, and that of a TCP or ICMP payload.
pub(crate) fn verify(packet: &Ipv4Packet<&[u8]>) -> bool {
    let header = &packet.as_ref()[..packet.header_len().into()];
    complement(sum(header)) == [0; 2] && transport(packet).is_none_or(|(_, rest)| rest == [0; 2])
}

/// Fills in the TCP or ICMP checksum of a packet of our own, in which that field is zero.
pub(crate) fn fill_transport(packet: &mut [u8]) {
    if let Some((offset, checksum)) = transport(&Ipv4Packet::new_unchecked(packet)) {
        Ipv4Packet::new_unchecked(packet).payload_mut()[offset..][..2].copy_from_slice(&checksum);
    }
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
