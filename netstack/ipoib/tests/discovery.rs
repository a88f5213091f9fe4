//! Neighbour discovery and group names, against bytes written out by hand and against random ones.

use std::net::Ipv6Addr;

use bareib_infiniband::{Gid, Guid, PKey, Qpn};
use bareib_ipoib::wire::discovery::{Discovery, MAX_PREFIXES, Message, Prefix, solicited_node};
use bareib_ipoib::wire::{HardwareAddress, multicast_group};
use bareib_ipoib::{GroupError, GroupList, InterfaceAddress6};

const OWNER: HardwareAddress =
    HardwareAddress { connected: true, qpn: Qpn(0x10248), gid: Gid([0xa1; 16]) };
const PREFIX: Prefix = Prefix {
    bits: 64,
    is_on_link: true,
    is_autonomous: false,
    valid_seconds: 0x0102_0304,
    preferred_seconds: 5,
    prefix: [0xfd; 16],
};

fn ip(text: &str) -> Ipv6Addr {
    text.parse().unwrap()
}

fn address_option(kind: u8) -> Vec<u8> {
    [&[kind, 3, 0, 0, 0x80, 1, 2, 0x48][..], &[0xa1; 16]].concat()
}

fn prefix_option() -> Vec<u8> {
    [[3, 4, 64, 0x80, 1, 2, 3, 4, 0, 0, 0, 5, 0, 0, 0, 0], [0xfd; 16]].concat()
}

/// An IPv6 packet around `body`, whose checksum is filled in.
fn packet(source: &str, destination: &str, body: &[&[u8]]) -> Vec<u8> {
    let header = [0x60, 0, 0, 0, 0, 0, 58, 255];
    let addresses = [ip(source).octets(), ip(destination).octets()].concat();
    sealed([&header[..], &addresses, &body.concat()].concat())
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    let length = bytes.len() as u16 - 40;
    bytes[4..6].copy_from_slice(&length.to_be_bytes());
    bytes[42..44].fill(0);
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum = bytes[8..].chunks(2).map(word).sum::<u32>() + u32::from(length) + 58;
    let folded = ((sum - 1) % 0xffff + 1) as u16;
    bytes[42..44].copy_from_slice(&(!folded).to_be_bytes());
    bytes
}

fn examples() -> Vec<(Discovery, Vec<u8>)> {
    let target = ip("fd00::12:3456");
    let example = |source, destination, message, body: &[&[u8]]| {
        let hardware = (source != "::").then_some(OWNER);
        let discovery =
            Discovery { source: ip(source), destination: ip(destination), hardware, message };
        (discovery, packet(source, destination, body))
    };
    let (asks, answers) = ([135, 0, 0, 0, 0, 0, 0, 0], [136, 0, 0, 0, 0x60, 0, 0, 0]);
    let advertises = [134, 0, 0, 0, 0, 0, 7, 8, 0, 0, 0, 0, 0, 0, 0, 0];
    let solicitation = Message::NeighbourSolicitation { target };
    let answer = Message::NeighbourAdvertisement { target, is_solicited: true, overrides: true };
    let router = Message::RouterAdvertisement { lifetime_seconds: 1800, prefixes: [PREFIX].into() };
    let (from, about, target) = (address_option(1), address_option(2), target.octets());
    vec![
        example("fe80::1", "ff02::1:ff12:3456", solicitation.clone(), &[&asks, &target, &from]),
        example("::", "ff02::1:ff12:3456", solicitation, &[&asks, &target]),
        example("fd00::12:3456", "fe80::1", answer, &[&answers, &target, &about]),
        example("fe80::1", "ff02::2", Message::RouterSolicitation, &[&[133], &[0; 7], &from]),
        example("fe80::1", "ff02::1", router, &[&advertises, &prefix_option(), &from]),
    ]
}

#[test]
fn each_message_has_its_bytes() {
    for (discovery, bytes) in examples() {
        assert_eq!(discovery.to_bytes()[..], bytes);
        assert_eq!(Discovery::parse(&bytes), Some(discovery));
    }
}

#[test]
fn packets_that_break_a_rule_are_claimed_and_refused() {
    let [ask, probe, answer, _, router] = examples().try_into().unwrap();
    let changed = |(_, bytes): &(Discovery, Vec<u8>), offset: usize, new: &[u8]| {
        let mut bytes = bytes.clone();
        bytes.resize(bytes.len().max(offset + new.len()), 0);
        bytes[offset..][..new.len()].copy_from_slice(new);
        bytes
    };
    let cases = [
        ("forwarded", changed(&ask, 7, &[254])),
        ("checksum", changed(&ask, 50, &[1])),
        ("code", sealed(changed(&ask, 41, &[1]))),
        ("multicast target", sealed(changed(&ask, 48, &[0xff]))),
        ("multicast source", sealed(changed(&ask, 8, &[0xff]))),
        ("empty option", sealed(changed(&ask, 88, &[9, 0, 0, 0, 0, 0, 0, 0]))),
        ("overlong option", sealed(changed(&ask, 65, &[4]))),
        ("Ethernet address", sealed(changed(&ask, 65, &[1])[..72].to_vec())),
        ("group as link address", sealed(changed(&ask, 72, &[0xff]))),
        ("probe with link address", sealed(changed(&probe, 64, &address_option(1)))),
        ("probe to another group", sealed(changed(&probe, 39, &[0]))),
        ("solicited answer to a group", sealed(changed(&answer, 24, &[0xff]))),
        ("router beyond the link", sealed(changed(&router, 8, &[0xfd]))),
    ];
    for (flaw, bytes) in cases {
        assert!(Discovery::claims(&bytes) && Discovery::parse(&bytes).is_none(), "{flaw}");
    }
    assert!(!Discovery::claims(&changed(&ask, 40, &[128])));
    assert!(!Discovery::claims(&changed(&ask, 6, &[6])));
}

#[test]
fn unknown_options_and_surplus_prefixes_are_skipped() {
    let (mut discovery, bytes) = examples().pop().unwrap();
    let more = [&bytes[..], &[5, 1, 0, 0, 0, 0, 5, 0], &prefix_option().repeat(20)].concat();
    let prefixes = [PREFIX; MAX_PREFIXES].into();
    discovery.message = Message::RouterAdvertisement { lifetime_seconds: 1800, prefixes };
    assert_eq!(Discovery::parse(&sealed(more)), Some(discovery));
}

#[test]
fn whatever_is_read_from_a_damaged_packet_survives_being_written() {
    let (mut random, examples, mut accepted) = (fastrand::Rng::with_seed(3), examples(), 0);
    for _ in 0..50_000 {
        let mut bytes = random.choice(&examples).unwrap().1.clone();
        if random.bool() {
            bytes.resize_with(random.usize(1..bytes.len() + 40), || random.u8(..5));
        }
        for _ in 0..random.u8(..4) {
            let offset = random.usize(..bytes.len());
            bytes[offset] = if random.bool() { random.u8(..5) } else { random.u8(..) };
        }
        if bytes.len() >= 44 && random.u8(..8) > 0 {
            bytes = sealed(bytes);
        }
        if let Some(discovery) = Discovery::parse(&bytes) {
            assert_eq!(Discovery::parse(&discovery.to_bytes()), Some(discovery), "{bytes:x?}");
            accepted += 1;
        }
    }
    assert!((5_000..45_000).contains(&accepted), "{accepted}");
}

#[test]
fn names_follow_rfc_4391() {
    for (address, pkey, name) in [
        ("224.0.0.2", 0x8000, "ff12:401b:8000::2"),
        ("239.255.1.2", 0x0001, "ff12:401b:8001::fff:102"),
        ("ff02::2", 0x8000, "ff12:601b:8000::2"),
        ("ff35:1:2:3:4:5:6:7", 0xffff, "ff12:601b:ffff:3:4:5:6:7"),
    ] {
        assert_eq!(multicast_group(address.parse().unwrap(), PKey(pkey)).to_string(), name);
    }
    assert_eq!(solicited_node(ip("fd00::aabb:ccdd")), ip("ff02::1:ffbb:ccdd"));
    for guid in [0x0002_c903_00a1_b2c1, 0x0202_c903_00a1_b2c1] {
        let hardware = HardwareAddress { gid: Gid::new(0xfec0 << 48, Guid(guid)), ..OWNER };
        assert_eq!(hardware.link_local(), ip("fe80::202:c903:a1:b2c1"));
    }
}

#[test]
fn settings_take_only_what_can_work() {
    let subnet = |text, bits| InterfaceAddress6::new(ip(text), bits);
    for (text, bits) in [("::", 64), ("::1", 64), ("ff02::1", 64), ("::ffff:1.2.3.4", 96)] {
        assert_eq!(subnet(text, bits), None);
    }
    assert_eq!(subnet("fd00::1", 129), None);
    let covers = |bits| subnet("fd00::1", bits).unwrap().contains(ip("fd00:0:0:1::1"));
    assert_eq!([0, 63, 64, 128].map(covers), [true, true, false, false]);

    let (mut groups, host) = (GroupList::default(), ip("fd00::1").into());
    assert_eq!(groups.add(host), Err(GroupError::NotMulticast(host)));
    for last in (0..8).chain(0..8) {
        groups.add([239, 0, 0, last].into()).unwrap();
    }
    assert_eq!(groups.add([239, 0, 0, 8].into()), Err(GroupError::TooMany));
    assert_eq!(groups.iter().count(), 8);
}
