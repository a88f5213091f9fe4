//! The client on the real socket layer, facing a server whose every byte the test writes.

use std::net::Ipv4Addr;
use std::time::Duration;

use bareib_dhcp::{ClientId, Dhcp, State};
use bareib_platform::{Arena, Instant};
use bareib_sockets::{Addresses, Config, Pool, Sockets};
use bareib_test_link::Wire;
use smoltcp::wire::{IpProtocol, Ipv4Packet, Ipv4Repr, UdpPacket, UdpRepr};

const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const OWN: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 50);
const GUID: u64 = 0x0002_c903_0000_0001;
const ID: &[u8] = &[0xff, 0, 0, 0, 0, 0, 2, 0, 0, 2, 0xc9, 0, 0, 2, 0xc9, 3, 0, 0, 0, 1];
const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const DECLINE: u8 = 4;
const ACK: u8 = 5;
const NAK: u8 = 6;
/// Server, a lease of 1000 s, mask, and two routers of which the first is off the subnet.
const TERMS: &[u8] = &[
    54, 4, 10, 0, 0, 1, 51, 4, 0, 0, 3, 232, 1, 4, 255, 255, 255, 0, 3, 8, 9, 9, 9, 9, 10, 0, 0,
    254,
];

struct Message {
    at_seconds: f64,
    ends: [Ipv4Addr; 2],
    bytes: Vec<u8>,
}

impl Message {
    fn option(&self, code: u8) -> Option<&[u8]> {
        let mut rest = &self.bytes[240..];
        while rest[0] != 255 {
            let (option, after) = rest.split_at(2 + usize::from(rest[1]));
            if option[0] == code {
                return Some(&option[2..]);
            }
            rest = after;
        }
        None
    }

    fn kind(&self) -> u8 {
        self.option(53).unwrap()[0]
    }

    fn reply(&self, kind: u8, options: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.bytes[..240], &[53, 1, kind], options, &[255]].concat();
        bytes[0] = 2;
        bytes[16..20].copy_from_slice(&OWN.octets());
        bytes
    }
}

struct Rig {
    now: Instant,
    sockets: Sockets,
    dhcp: Dhcp,
    log: Vec<String>,
}

impl Rig {
    fn new() -> Self {
        let mut config = Config::default();
        let none = Pool { connections: 0, buffer_bytes: 0 };
        (config.small, config.bulk) = (none, none);
        let mut arena = Arena::without_devices(vec![0; 1 << 20].leak());
        let mut sockets = Sockets::new(&mut arena, &config, 1).unwrap();
        let mut dhcp = Dhcp::new(&mut sockets, 1).unwrap();
        dhcp.set_host_name("store");
        let mut rig = Self { now: Instant::ZERO, sockets, dhcp, log: Vec::new() };
        rig.link_up();
        rig
    }

    fn bound(terms: &[u8]) -> Self {
        let mut rig = Self::new();
        rig.answer(OFFER, terms);
        rig.answer(ACK, terms);
        rig
    }

    fn link_up(&mut self) {
        self.dhcp.link_up(self.now, ClientId::from_port_guid(GUID));
    }

    fn poll(&mut self) {
        if let Some(event) = self.dhcp.poll(self.now, &mut self.sockets) {
            self.log.push(event.to_string());
            let mut addresses = Addresses::default();
            addresses.v4 = self.dhcp.lease().map(|lease| lease.address);
            self.sockets.set_addresses(&addresses);
        }
    }

    /// Runs until the client sends something. `None` if it never will.
    fn next(&mut self) -> Option<Message> {
        let mut wire = Wire::new(2044, 1);
        for _ in 0..10 {
            self.sockets.transmit(self.now, &mut wire, usize::MAX);
            if let Some(bytes) = wire.packets.pop() {
                let packet = Ipv4Packet::new_checked(&bytes[..]).unwrap();
                let udp = UdpPacket::new_checked(packet.payload()).unwrap();
                let ends = [packet.src_addr(), packet.dst_addr()];
                assert!(udp.verify_checksum(&ends[0].into(), &ends[1].into()));
                assert_eq!((udp.src_port(), udp.dst_port()), (68, 67));
                let at_seconds = (self.now - Instant::ZERO).as_secs_f64();
                return Some(Message { at_seconds, ends, bytes: udp.payload().to_vec() });
            }
            self.now = self.now.max(self.dhcp.poll_at()?);
            self.poll();
        }
        panic!("the client spins");
    }

    fn deliver(&mut self, to: Ipv4Addr, message: &[u8]) {
        let (next_header, payload_len) = (IpProtocol::Udp, 8 + message.len());
        let header =
            Ipv4Repr { src_addr: SERVER, dst_addr: to, next_header, payload_len, hop_limit: 9 };
        let mut bytes = vec![0; 20 + payload_len];
        header.emit(&mut Ipv4Packet::new_unchecked(&mut bytes), &Default::default());
        UdpRepr { src_port: 67, dst_port: 68 }.emit(
            &mut UdpPacket::new_unchecked(&mut bytes[20..]),
            &SERVER.into(),
            &to.into(),
            message.len(),
            |room| room.copy_from_slice(message),
            &Default::default(),
        );
        self.sockets.receive(self.now, &mut Wire::new(2044, 1), &mut bytes);
        self.poll();
    }

    /// Answers the next message, by broadcast if it asks for that, and returns it.
    fn answer(&mut self, kind: u8, options: &[u8]) -> Message {
        let message = self.next().unwrap();
        let to = if message.bytes[10] == 0x80 { Ipv4Addr::BROADCAST } else { OWN };
        self.deliver(to, &message.reply(kind, options));
        message
    }
}

#[test]
fn n7_a_lease_is_obtained_as_rfc_4390_says() {
    let mut rig = Rig::new();
    let [discover, request] = [OFFER, ACK].map(|kind| rig.answer(kind, TERMS));
    for (message, kind) in [(&discover, DISCOVER), (&request, REQUEST)] {
        assert_eq!(message.ends, [Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST]);
        assert_eq!(message.bytes[..4], [1, 32, 0, 0]);
        assert_eq!(message.bytes[10..240], [&[0x80][..], &[0; 225], &[99, 130, 83, 99]].concat());
        assert_eq!((message.kind(), message.option(61)), (kind, Some(ID)));
        assert_eq!(message.option(12), Some(&b"store"[..]));
        assert!(message.bytes.len() >= 300);
    }
    assert_eq!(discover.bytes[4..8], request.bytes[4..8]);
    assert_eq!([50, 54].map(|code| discover.option(code)), [None, None]);
    assert_eq!([50, 54].map(|code| request.option(code).unwrap()), [OWN.octets(), SERVER.octets()]);
    assert_eq!(rig.log, ["leased 10.0.0.50/24 from 10.0.0.1, gateway 10.0.0.254"]);
    assert_eq!(rig.dhcp.state(), State::Bound);
}

#[test]
fn the_longest_id_and_name_fit() {
    let mut rig = Rig::new();
    rig.dhcp.set_host_name(&"n".repeat(99));
    rig.dhcp.link_up(rig.now, ["7"; 64].join(":").parse().unwrap());
    rig.answer(OFFER, TERMS);
    let request = rig.next().unwrap();
    assert_eq!([61, 12].map(|code| request.option(code).unwrap().len()), [64, 63]);
}

#[test]
fn searches_back_off_and_never_end() {
    let mut rig = Rig::new();
    let times = Vec::from_iter((0..50).map(|_| rig.next().unwrap().at_seconds));
    for (pair, step) in times.windows(2).zip(1..) {
        let wait = 2_f64.powi(step).min(64.0);
        assert!((wait - 1e-6..wait * 1.25).contains(&(pair[1] - pair[0])), "{times:?}");
    }
    assert_eq!(rig.log, [format!("no offer yet for client ID {}", ClientId::from_port_guid(GUID))]);
    rig.answer(OFFER, TERMS);
    let kinds = [(); 5].map(|()| rig.next().unwrap().kind());
    assert_eq!(kinds, [REQUEST, REQUEST, REQUEST, REQUEST, DISCOVER]);
}

#[test]
fn a_lease_is_renewed_then_rebound_then_given_up() {
    let mut rig = Rig::bound(TERMS);
    let renewal = rig.answer(ACK, TERMS);
    assert_eq!((renewal.at_seconds, renewal.ends), (500.0, [OWN, SERVER]));
    assert_eq!(renewal.bytes[10..16], [0, 0, 10, 0, 0, 50]);
    assert_eq!([50, 54].map(|code| renewal.option(code)), [None, None]);
    let mut changes = Vec::new();
    while rig.dhcp.lease().is_some() {
        let message = rig.next().unwrap();
        changes.push((message.at_seconds, message.ends));
    }
    assert!((10..16).contains(&changes.len()), "{changes:?}");
    changes.dedup_by_key(|(_, ends)| *ends);
    let (nobody, all) = (Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST);
    assert_eq!(changes, [(1000.0, [OWN, SERVER]), (1375.0, [OWN, all]), (1500.0, [nobody, all])]);
    assert!(rig.log[1].starts_with("renewed 10.0.0.50/24"));
    assert_eq!(rig.log[2], "the lease of 10.0.0.50/24 expired");
}

#[test]
fn another_server_can_take_over_when_rebinding() {
    let mut rig = Rig::bound(&[&[58, 4, 0, 0, 0, 5, 59, 4, 0, 0, 0, 9], TERMS].concat());
    assert_eq!(rig.next().unwrap().at_seconds, 5.0);
    assert_eq!(rig.answer(ACK, &[&[54, 4, 10, 0, 0, 2], TERMS].concat()).at_seconds, 9.0);
    let renewal = rig.next().unwrap();
    assert_eq!((renewal.at_seconds, renewal.ends[1]), (509.0, Ipv4Addr::new(10, 0, 0, 2)));
}

#[test]
fn a_refusal_ends_the_lease_and_repeated_ones_slow_the_client() {
    let mut rig = Rig::bound(TERMS);
    rig.answer(NAK, &[]);
    assert_eq!((rig.dhcp.lease(), &*rig.log[1]), (None, "the server refused 10.0.0.50"));
    let times = [(); 5].map(|()| {
        assert_eq!(rig.answer(OFFER, TERMS).option(50), None);
        rig.answer(NAK, &TERMS[..6]).at_seconds
    });
    assert!(times[0] == 500.0 && times[4] >= 530.0, "{times:?}");
}

#[test]
fn a_declined_lease_is_reported_in_few_words_and_the_search_pauses() {
    let mut rig = Rig::bound(TERMS);
    rig.dhcp.decline(rig.now, &mut rig.sockets);
    let decline = rig.next().unwrap();
    assert_eq!((decline.kind(), &decline.bytes[8..16]), (DECLINE, &[0; 8][..]));
    assert_eq!(decline.ends, [Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST]);
    let named = [50, 54, 61].map(|code| decline.option(code).unwrap());
    assert_eq!(named, [&OWN.octets(), &SERVER.octets(), ID]);
    assert_eq!([12, 55, 57].map(|code| decline.option(code)), [None; 3]);
    let search = rig.next().unwrap();
    assert_eq!((search.kind(), search.at_seconds, search.option(50)), (DISCOVER, 10.0, None));
    assert_eq!((rig.dhcp.lease(), rig.dhcp.counters().dhcp_declines), (None, 1));
}

#[test]
fn after_ten_declines_the_search_pauses_for_a_minute() {
    let mut rig = Rig::bound(TERMS);
    let pauses = [(); 11].map(|()| {
        rig.dhcp.decline(rig.now, &mut rig.sockets);
        let declined_at = rig.next().unwrap().at_seconds;
        let pause = rig.answer(OFFER, TERMS).at_seconds - declined_at;
        rig.answer(ACK, TERMS);
        pause.round() as u8
    });
    assert_eq!(pauses, [10, 10, 10, 10, 10, 10, 10, 10, 10, 60, 60]);
}

#[test]
fn a_request_has_the_age_of_the_search_that_it_follows() {
    let mut rig = Rig::new();
    rig.next();
    let search = rig.answer(OFFER, TERMS);
    let requests = [(); 3].map(|()| rig.next().unwrap().bytes[9]);
    assert_eq!((search.bytes[9], requests), (2, [2; 3]));
}

#[test]
fn a_link_that_comes_back_confirms_the_lease_and_keeps_it_meanwhile() {
    let mut rig = Rig::bound(TERMS);
    rig.link_up();
    let confirm = rig.answer(ACK, TERMS);
    assert_eq!((confirm.kind(), confirm.ends[0]), (REQUEST, Ipv4Addr::UNSPECIFIED));
    assert_eq!([50, 54].map(|code| confirm.option(code)), [Some(&OWN.octets()[..]), None]);
    assert_eq!(rig.dhcp.state(), State::Bound);
    rig.link_up();
    assert_eq!([(); 3].map(|()| rig.next().unwrap().kind()), [REQUEST, REQUEST, DISCOVER]);
    assert!(rig.dhcp.lease().is_some());
    rig.dhcp.link_down();
    assert!(rig.next().is_none());
    assert_eq!((rig.dhcp.lease(), rig.now), (None, Instant::ZERO + Duration::from_secs(1000)));
    rig.link_up();
    assert_eq!(rig.next().unwrap().kind(), DISCOVER);
}

#[test]
fn replies_for_others_and_unusable_ones_are_counted_and_change_nothing() {
    let mut rig = Rig::new();
    rig.answer(OFFER, TERMS);
    let request = rig.next().unwrap();
    let with = |first: &[u8]| request.reply(ACK, &[first, TERMS].concat());
    let changed = |at: usize, value: u8| {
        let mut bytes = with(&[]);
        bytes[at] = value;
        bytes
    };
    let foreign = [
        changed(4, !request.bytes[4]),
        with(&[61, 2, 1, 2]),
        with(&[54, 4, 10, 0, 0, 2]),
        request.reply(NAK, &[54, 4, 10, 0, 0, 2]),
        request.reply(OFFER, TERMS),
    ];
    let unusable = [
        changed(0, 1),
        changed(236, 0),
        changed(19, 255),
        changed(16, 224),
        with(&[1, 4, 255, 0, 255, 0]),
        with(&[99, 200]),
        with(&[0; 1300]),
        request.reply(ACK, &TERMS[..6]),
        Vec::new(),
    ];
    foreign.iter().chain(&unusable).for_each(|bytes| rig.deliver(Ipv4Addr::BROADCAST, bytes));
    let counters = rig.dhcp.counters();
    assert_eq!((counters.dhcp_replies_ignored, counters.dhcp_replies_unusable), (5, 9));
    assert_eq!((rig.dhcp.state(), rig.log.len()), (State::Requesting, 0));
    // The terms, this time in the field for a boot file.
    let mut overloaded = request.reply(ACK, &[&[52, 1, 1, 0, 61, 20], ID].concat());
    overloaded[108..][..TERMS.len()].copy_from_slice(TERMS);
    rig.deliver(Ipv4Addr::BROADCAST, &overloaded);
    assert_eq!(rig.dhcp.state(), State::Bound);
}

#[test]
fn odd_terms_are_made_workable() {
    let mut endless = Rig::bound(&[54, 4, 10, 0, 0, 1, 51, 4, 255, 255, 255, 255]);
    assert!(endless.next().is_none());
    assert_eq!(endless.log, ["leased 10.0.0.50/8 from 10.0.0.1"]);
    let mut brief = Rig::bound(&[&[51, 4, 0, 0, 0, 0, 58, 4, 0, 0, 0, 0], TERMS].concat());
    assert_eq!(brief.next().unwrap().at_seconds, 5.0);
}

#[test]
fn no_series_of_damaged_replies_panics_or_spins() {
    let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
    for _ in 0..30_000 {
        // Leases of decades would soon overflow the clock.
        if rig.dhcp.poll_at().is_none_or(|at| at > rig.now + Duration::from_secs(100_000)) {
            rig.link_up();
        }
        let message = rig.next().unwrap();
        let kind =
            if message.kind() == DISCOVER { OFFER } else { [ACK, ACK, NAK][random.usize(..3)] };
        let timers = [52, 1, random.u8(..4), 58, 4, 0, 0, 0, random.u8(..), 59, 4, 0, 0, 1, 0];
        let mut bytes = message.reply(kind, &[TERMS, &timers].concat());
        for _ in 0..random.usize(..4) {
            let at = [random.usize(..240), random.usize(240..bytes.len())][random.usize(..2)];
            bytes[at] = [0, 255, random.u8(..)][random.usize(..3)];
        }
        if random.u8(..10) == 0 {
            bytes.truncate(random.usize(..bytes.len()));
        }
        rig.deliver(Ipv4Addr::BROADCAST, &bytes);
    }
    let counters = rig.dhcp.counters();
    assert!(counters.dhcp_leases > 1000 && counters.dhcp_replies_unusable > 1000, "{counters:?}");
}
