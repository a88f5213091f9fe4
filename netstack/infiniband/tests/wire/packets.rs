//! Whole packets. The CRCs in these were computed with zlib and a bit-by-bit shift register.

use bareib_infiniband::wire::packet::*;
use bareib_infiniband::{Gid, Guid, Lid, PKey, Psn, QKey, Qpn, ServiceLevel};

use crate::hex;

const SEND: &str = "32520102 00090304 05f08001 000a0b0c 800d0e0f cafef00d 0102030405 000000
    37b6c111 f7c5";
const ACKNOWLEDGEMENT: &str = "00020304 00070102 1100ffff 00111213 000d0e0f 1f000007 3b589314 1fe4";
const MULTICAST: &str = "0003c001 00130304 6ab12345 001c1b07
    fe800000000000000000000000000009 ff120000000000000000000000000001
    6400ffff 00ffffff 00000001 00000b1b 00000048 aabbccdd 850739fd f02a";

fn assert_is(bytes: &str, packet: Packet) {
    let mut emitted = Vec::new();
    packet.emit(&mut emitted);
    seal(&mut emitted);
    assert_eq!(emitted, hex(bytes));
    assert_eq!(Packet::parse(&emitted), Ok(packet));
}

fn lrh(destination: u16, length_dwords: u16, source: u16) -> Lrh {
    let (destination, source) = (Lid(destination), Lid(source));
    Lrh { next_header: NextHeader::LOCAL, destination, length_dwords, source, ..Lrh::default() }
}

fn bth(opcode: Opcode, destination: u32, psn: u32) -> Bth {
    let (destination, psn) = (Qpn(destination), Psn(psn));
    Bth { opcode, pkey: PKey::DEFAULT, destination, psn, ..Bth::default() }
}

#[test]
fn a_padded_send_with_immediate_data() {
    let lrh = Lrh { virtual_lane: 3, link_version: 2, ..lrh(0x102, 9, 0x304) };
    let bth = Bth { pad_bytes: 3, ..bth(Opcode::RC_SEND_ONLY_IMMEDIATE, 0xa0b0c, 0xd0e0f) };
    let packet = Packet {
        lrh: Lrh { service_level: ServiceLevel(5), ..lrh },
        bth: Bth { solicited: true, migrated: true, pkey: PKey(0x8001), ack_request: true, ..bth },
        immediate: Some(0xcafe_f00d),
        payload: &[1, 2, 3, 4, 5],
        ..Packet::default()
    };
    assert_is(SEND, packet);
}

#[test]
fn an_acknowledgement() {
    let packet = Packet {
        lrh: lrh(0x304, 7, 0x102),
        bth: bth(Opcode::RC_ACKNOWLEDGE, 0x111213, 0xd0e0f),
        aeth: Some(Aeth { syndrome: 0x1f, message_sequence: 7 }),
        ..Packet::default()
    };
    assert_is(ACKNOWLEDGEMENT, packet);
}

#[test]
fn a_multicast_datagram() {
    let grh = Grh {
        version: 6,
        traffic_class: 0xab,
        flow_label: 0x12345,
        payload_bytes: 28,
        next_header: 0x1b,
        hop_limit: 7,
        source: Gid::new(Gid::DEFAULT_PREFIX, Guid(9)),
        destination: Gid::new(0xff12 << 48, Guid(1)),
    };
    let packet = Packet {
        lrh: Lrh { next_header: NextHeader::GLOBAL, ..lrh(0xc001, 19, 0x304) },
        grh: Some(grh),
        bth: bth(Opcode::UD_SEND_ONLY, 0xff_ffff, 1),
        deth: Some(Deth { qkey: QKey(0xb1b), source: Qpn(0x48) }),
        payload: &[0xaa, 0xbb, 0xcc, 0xdd],
        ..Packet::default()
    };
    assert_is(MULTICAST, packet);
}

#[test]
fn each_rdma_packet_has_its_extended_headers_in_order() {
    let (address, key) = (0x0102_0304_0506_0708, 0x1112_1314);
    let reth = Some(Reth { address, key, bytes: 0x2122_2324 });
    let atomic = Some(AtomicEth { address, key, swap_or_add: 0x31, compare: 0x41 });
    let aeth = Some(Aeth { syndrome: 0x1f, message_sequence: 7 });
    let (plain, immediate) = (Packet::default(), Some(0x5152_5354));
    let cases: [(&[u8], _, _); 8] = [
        (&[0x06, 0x0a, 0x0c], "0102030405060708 11121314 21222324", Packet { reth, ..plain }),
        (&[0x07, 0x08, 0x0e], "", plain),
        (&[0x09], "51525354", Packet { immediate, ..plain }),
        (
            &[0x0b],
            "0102030405060708 11121314 21222324 51525354",
            Packet { reth, immediate, ..plain },
        ),
        (&[0x0d, 0x0f, 0x10], "1f000007", Packet { aeth, ..plain }),
        (&[0x12], "1f000007 0000000000000061", Packet { aeth, original: Some(0x61), ..plain }),
        (
            &[0x13, 0x14],
            "0102030405060708 11121314 0000000000000031 0000000000000041",
            Packet { atomic, ..plain },
        ),
        (&[0x16, 0x17], "11121314", Packet { invalidated_key: Some(key), ..plain }),
    ];
    for (opcodes, headers, packet) in cases {
        for &opcode in opcodes {
            let (headers, mut emitted) = (hex(headers), Vec::new());
            let (lrh, bth) = (lrh(1, 6 + headers.len() as u16 / 4, 2), bth(Opcode(opcode), 3, 4));
            let packet = Packet { lrh, bth, ..packet };
            packet.emit(&mut emitted);
            assert_eq!(emitted[20..emitted.len() - 6], headers, "opcode {opcode:#x}");
            assert_eq!(Packet::parse(&emitted), Ok(packet));
        }
    }
}

/// A switch may change the lane and the congestion byte; a router the whole LRH and three fields
/// of the GRH.
#[test]
fn the_invariant_crc_ignores_exactly_what_may_change_on_the_way() {
    let local = "f0000000 00000000 00000000 ff";
    let global = format!("fffcffff ffffffff 0fffffff 000000ff {} 00000000 ff", "00".repeat(32));
    for (packet, variant) in [(hex(SEND), hex(local)), (hex(MULTICAST), hex(&global))] {
        let covered = &packet[..packet.len() - ICRC_BYTES - VCRC_BYTES];
        for bit in 0..covered.len() * 8 {
            let (byte, mask) = (bit / 8, 1 << (bit % 8));
            let mut changed = covered.to_vec();
            changed[byte] ^= mask;
            let may_change = variant.get(byte).is_some_and(|it| it & mask != 0);
            assert_eq!(invariant_crc(&changed) == invariant_crc(covered), may_change, "bit {bit}");
        }
    }
}

#[test]
fn bad_packets_are_named() {
    let changed = |at: usize, value| {
        let mut bytes = hex(ACKNOWLEDGEMENT);
        bytes[at] = value;
        Packet::parse(&bytes).err()
    };
    assert_eq!(Packet::parse(&[0; 7]), Err(PacketError::Truncated));
    assert_eq!(changed(5, 8), Some(PacketError::WrongLength));
    assert_eq!(changed(1, 0), Some(PacketError::Unsupported), "a raw packet");
    assert_eq!(changed(8, 0x15), Some(PacketError::Unsupported), "a reserved opcode");
    assert_eq!(changed(8, 0x0c), Some(PacketError::Truncated), "no room for an RETH");
    assert_eq!(changed(1, 3), Some(PacketError::Truncated), "no room for a GRH");
    assert_eq!(changed(9, 0x10), Some(PacketError::Truncated), "padding without a payload");
}
