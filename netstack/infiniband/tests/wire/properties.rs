//! What holds for any bytes.

use bareib_infiniband::wire::packet::{self, Packet, PacketError, seal};
use bareib_infiniband::wire::{cm, mad, sa, smp};
use fastrand::Rng;

macro_rules! check_layouts {
    ($random:ident: $($type:ty),+ $(,)?) => {$({
        let name = stringify!($type);
        let significant = <$type>::from_bytes(&[0xff; _]).to_bytes();
        for _ in 0..200 {
            let mut bytes = [0; <$type>::BYTES];
            $random.fill(&mut bytes);
            let value = <$type>::from_bytes(&bytes);
            let kept = std::array::from_fn(|index| bytes[index] & significant[index]);
            assert_eq!(value.to_bytes(), kept, "{name}");
            assert_eq!(<$type>::parse(&[&kept[..], &[0xff]].concat()), Some(value), "{name}");
            assert_eq!(<$type>::parse(&bytes[..$random.usize(..bytes.len())]), None, "{name}");
        }
    })+};
}

#[test]
fn every_layout_keeps_its_fields_and_clears_its_reserved_bits() {
    let mut random = Rng::with_seed(1);
    check_layouts!(random:
        packet::Lrh, packet::Grh, packet::Bth, packet::Deth, packet::Aeth, mad::Mad,
        packet::Reth, packet::AtomicEth,
        smp::Smp, smp::NodeInfo, smp::PortInfo, smp::SmInfo,
        sa::SaData, sa::PathRecord, sa::MemberRecord,
        cm::Exchange, cm::Request, cm::Reply, cm::Reject, cm::Receipt, cm::DisconnectRequest,
    );
}

#[test]
fn a_value_too_wide_for_its_field_spares_its_neighbours() {
    let bth =
        packet::Bth { pad_bytes: 0xff, psn: bareib_infiniband::Psn(!0), ..Default::default() };
    assert_eq!(bth.to_bytes(), [0, 0x30, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff]);
}

/// Random bytes, mostly with the length and an opcode that get them past the first checks.
fn plausible_packet(random: &mut Rng) -> Vec<u8> {
    let dwords = random.u8(..40);
    let mut bytes = vec![0; usize::from(dwords) * 4 + 2];
    random.fill(&mut bytes);
    if bytes.len() > 8 && random.u8(..8) > 0 {
        bytes[1] |= 2;
        bytes[4..6].copy_from_slice(&[0, dwords]);
        let opcode_at = if bytes[1] & 1 == 0 { 8 } else { 48 };
        if let Some(opcode) = bytes.get_mut(opcode_at) {
            *opcode =
                random.choice((0..0x18).chain([0x64, 0x65, *opcode]).collect::<Vec<_>>()).unwrap();
        }
    }
    bytes
}

#[test]
fn any_bytes_are_refused_or_survive_being_emitted() {
    let mut random = Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let mut bytes = plausible_packet(&mut random);
        seal(&mut bytes);
        let Ok(packet) = Packet::parse(&bytes) else { continue };
        accepted += 1;
        let mut emitted = Vec::new();
        packet.emit(&mut emitted);
        let derived = packet.grh.map(|grh| packet::Grh {
            version: 6,
            next_header: 0x1b,
            payload_bytes: (bytes.len() - 50) as u16,
            ..grh
        });
        assert_eq!(Packet::parse(&emitted), Ok(Packet { grh: derived, ..packet }));
        let cut = Packet::parse(&emitted[..random.usize(..emitted.len())]);
        assert!(matches!(cut, Err(PacketError::Truncated | PacketError::WrongLength)));
    }
    assert!(accepted > 5000, "only {accepted} got past the parser");
}
