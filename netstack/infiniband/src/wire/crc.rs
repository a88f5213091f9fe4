//! The two checksums that end a packet (IBA 7.8).

use crc::{Algorithm, CRC_32_ISO_HDLC, Crc};

use super::packet::{Bth, Grh, ICRC_BYTES, Lrh, NextHeader, VCRC_BYTES};

static INVARIANT: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
static VARIANT: Crc<u16> = Crc::<u16>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    // The crate computes without these two.
    check: 0,
    residue: 0,
});

/// The ICRC of a packet, given from its LRH to the end of its padding.
///
/// Fields that a switch or a router may change count as all ones. Of the LRH that is the virtual
/// lane, or all of it if a GRH lets the packet cross a router.
pub fn invariant_crc(covered: &[u8]) -> [u8; ICRC_BYTES] {
    let global = Lrh::parse(covered).is_some_and(|lrh| lrh.next_header == NextHeader::GLOBAL);
    let mut mask = [0; Lrh::BYTES + Grh::BYTES + Bth::BYTES];
    mask[..Lrh::BYTES].copy_from_slice(&Lrh { virtual_lane: !0, ..Lrh::default() }.to_bytes());
    let mut bth_offset = Lrh::BYTES;
    if global {
        mask[..Lrh::BYTES].fill(0xff);
        let hop_fields = Grh { traffic_class: !0, flow_label: !0, hop_limit: !0, ..Grh::default() };
        mask[Lrh::BYTES..][..Grh::BYTES].copy_from_slice(&hop_fields.to_bytes());
        bth_offset += Grh::BYTES;
    }
    const BTH_CONGESTION_BYTE: usize = 4;
    mask[bth_offset + BTH_CONGESTION_BYTE] = 0xff;

    let (headers, rest) = covered.split_at(covered.len().min(mask.len()));
    mask.iter_mut().zip(headers).for_each(|(masked, byte)| *masked |= byte);
    let mut digest = INVARIANT.digest();
    digest.update(&mask[..headers.len()]);
    digest.update(rest);
    digest.finalize().to_le_bytes()
}

/// The VCRC of a packet, given from its LRH to the end of its ICRC.
pub fn variant_crc(covered: &[u8]) -> [u8; VCRC_BYTES] {
    VARIANT.checksum(covered).to_le_bytes()
}

/// Fills in both CRCs of a whole packet. Bytes too few to hold them are left alone.
pub fn seal(packet: &mut [u8]) {
    let Some((packet, vcrc)) = packet.split_last_chunk_mut() else { return };
    let Some((covered, icrc)) = packet.split_last_chunk_mut() else { return };
    *icrc = invariant_crc(covered);
    *vcrc = variant_crc(packet);
}
