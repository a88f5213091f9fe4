//! IPoIB's formats against bytes that were written out without them, and against random ones.

use std::net::{Ipv4Addr, Ipv6Addr};

use bareib_infiniband::wire::cm::ServiceId;
use bareib_infiniband::{Gid, PKey, Qpn};
use bareib_ipoib::wire::{Arp, EtherType, HardwareAddress, Header, PrivateData, broadcast_group};

const ASKER: HardwareAddress =
    HardwareAddress { connected: true, qpn: Qpn(0x10248), gid: Gid([0xa1; 16]) };
const OWNER: HardwareAddress =
    HardwareAddress { connected: false, qpn: Qpn(0x49), gid: Gid([0xb2; 16]) };

fn reply_bytes() -> Vec<u8> {
    let (kind, owner, asker) = ([0, 32, 8, 0, 20, 4, 0, 2], [0, 0, 0, 0x49], [0x80, 1, 2, 0x48]);
    [&kind[..], &owner, &[0xb2; 16], &[10, 0, 0, 2], &asker, &[0xa1; 16], &[10, 0, 0, 1]].concat()
}

#[test]
fn an_arp_reply() {
    let reply = Arp {
        is_request: false,
        sender_hardware: OWNER,
        sender: Ipv4Addr::new(10, 0, 0, 2),
        target_hardware: ASKER,
        target: Ipv4Addr::new(10, 0, 0, 1),
    };
    assert_eq!(reply.to_bytes()[..], reply_bytes());
    assert_eq!(Arp::parse(&reply_bytes()), Some(reply));
    assert_eq!(Arp { is_request: true, ..reply }.to_bytes()[6..8], [0, 1]);
}

#[test]
fn damaged_arp_is_refused_unless_only_its_addresses_changed() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut bytes = reply_bytes();
        for _ in 0..random.u8(..4) {
            bytes[random.usize(..Arp::BYTES)] = random.u8(..);
        }
        bytes.resize(random.usize(Arp::BYTES - 4..Arp::BYTES + 8), 0xff);
        let is_valid = bytes.len() >= 56 && matches!(bytes[..8], [0, 32, 8, 0, 20, 4, 0, 1 | 2]);
        let emitted = Arp::parse(&bytes).map(|arp| arp.to_bytes().to_vec());
        bytes.truncate(Arp::BYTES);
        // The other flags of a link address are reserved.
        [8, 32].into_iter().for_each(|flags| bytes[flags] &= 0x80);
        assert_eq!(emitted, is_valid.then_some(bytes));
    }
}

#[test]
fn reserved_bits_are_ignored_and_sent_as_zero() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..1000 {
        let [a, b, c, d, e, f, g, h] = random.u64(..).to_be_bytes();
        let header = Header::from_bytes(&[a, b, c, d]);
        assert_eq!(header.kind, EtherType(u16::from_be_bytes([a, b])));
        assert_eq!(header.to_bytes(), [a, b, 0, 0]);
        let offer = PrivateData::from_bytes(&[a, b, c, d, e, f, g, h]);
        assert_eq!(offer.qpn, Qpn(u32::from_be_bytes([0, b, c, d])));
        assert_eq!(offer.receive_bytes, u32::from_be_bytes([e, f, g, h]));
        assert_eq!(offer.to_bytes(), [0, b, c, d, e, f, g, h]);
    }
}

#[test]
fn names_follow_from_the_address_and_the_partition() {
    let group = Ipv6Addr::from(broadcast_group(PKey(0x0001)).0);
    assert_eq!(group.to_string(), "ff12:401b:8001::ffff:ffff");
    assert_eq!(ASKER.to_string(), format!("80:01:02:48{}", ":a1".repeat(16)));
    assert_eq!(ASKER.service(), ServiceId(0x1000_0000_0001_0248));
    assert!(ASKER.offers(ServiceId(0x0100_0000_0001_0248)) && !ASKER.offers(OWNER.service()));
    let unicast = [0, 1, 2, 0xff_ffff].map(|qpn| HardwareAddress { qpn: Qpn(qpn), ..ASKER });
    assert_eq!(unicast.map(HardwareAddress::is_unicast), [false, false, true, false]);
    assert!(!HardwareAddress { gid: broadcast_group(PKey::DEFAULT), ..ASKER }.is_unicast());
}
