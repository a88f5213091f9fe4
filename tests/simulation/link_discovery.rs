//! The rules of neighbour discovery (RFC 4861) about timing, confirmation and routers.

use bareib_ipoib::wire::discovery::{ALL_NODES, Discovery, Message};
use bareib_ipoib::wire::{EtherType, Header};
use bareib_simulation::{Treatment, World, discovery_packet, ipv6_packet};
use smoltcp::wire::{Icmpv6Packet, Icmpv6Repr, IpProtocol, Ipv6Packet, Ipv6Repr};

use crate::link_ipv6::advertise;
use crate::{DATAGRAM, MOMENT, SECOND};

fn is_solicitation(discovery: &Discovery) -> bool {
    matches!(discovery.message, Message::NeighbourSolicitation { .. })
}

#[test]
fn a_silent_neighbour_is_solicited_three_times_a_second_apart() {
    let (mut world, [a, b]) = World::of([DATAGRAM; 2]);
    world.settle();
    let asked = world.watch(|packet| discovery_packet(packet).filter(is_solicitation));
    world[b].is_frozen = true;
    let address = world[b].link_local();
    world[a].send_udp(address.into());
    world.run_for(MOMENT);
    let counts = [(); 7].map(|()| {
        let count = asked.try_iter().count();
        world.run_for(SECOND / 2);
        count
    });
    assert_eq!((counts, world[a].count("arp_timeouts")), ([1, 0, 1, 0, 1, 0, 0], 1));
}

#[test]
fn a_known_neighbour_outlasts_a_lost_solicitation_while_the_manager_is_away() {
    let (mut world, [a, b]) = World::of([DATAGRAM; 2]);
    world.settle();
    let (own, target) = (world[a].link_local(), world[b].link_local());
    assert!(world.reaches(a, target));
    world.run_for(60 * SECOND);
    world.subnet.fabric().stop_manager();
    let mut is_first = true;
    let lost = world.tap(move |packet, note| {
        let is_ours = |it: Discovery| is_solicitation(&it) && it.source == own;
        if discovery_packet(packet).is_some_and(is_ours) && std::mem::take(&mut is_first) {
            note(());
            return Treatment::Drop;
        }
        Treatment::Pass
    });
    let (_, report) = world.command(a, &format!("ping -c 10 {target}"));
    assert!(report.contains(" 0% packet loss"), "{report}");
    assert_eq!((lost.try_iter().count(), world[a].count("arp_timeouts")), (1, 0));
}

#[test]
fn only_a_solicited_advertisement_confirms_a_neighbour() {
    for is_solicited in [false, true] {
        let (mut world, [a, b]) = World::of([DATAGRAM; 2]);
        world.settle();
        let (own, target) = (world[a].link_local(), world[b].link_local());
        assert!(world.reaches(a, target));
        world.run_for(40 * SECOND);
        let advertisement = Discovery {
            source: target,
            destination: if is_solicited { own } else { ALL_NODES },
            hardware: Some(world[b].link_info().hardware),
            message: Message::NeighbourAdvertisement { target, is_solicited, overrides: true },
        };
        world.forge_discovery(b, a, &advertisement);
        world.run_for(MOMENT);
        let asked = world.watch(move |packet| {
            discovery_packet(packet).filter(|it| is_solicitation(it) && it.source == own)
        });
        assert!(world.reaches(a, target));
        assert_eq!(asked.try_iter().count(), usize::from(!is_solicited));
    }
}

#[test]
fn a_router_that_answers_as_a_host_is_a_router_no_longer() {
    let (mut world, [a, router]) = World::of([DATAGRAM; 2]);
    world.settle();
    advertise(&mut world, router, a, 1800, &[]);
    let address = world[router].link_local();
    assert!(world.reaches(a, address));
    assert_eq!(world[a].mentions(&format!("IPv6 router {address} lost")), 1);
}

#[test]
fn routers_are_solicited_once_even_if_one_has_spoken_first() {
    let (mut world, [router]) = World::of(["join=ff02::2"]);
    world.settle();
    let asked = world.watch(|packet| {
        discovery_packet(packet).filter(|it| it.message == Message::RouterSolicitation)
    });
    let a = world.add(DATAGRAM);
    world.await_links();
    (0..2).for_each(|_| advertise(&mut world, router, a, 1800, &[]));
    world.settle();
    assert_eq!(asked.try_iter().count(), 1);
}

#[test]
fn the_latest_packets_are_those_that_wait_for_a_neighbour() {
    let (mut world, [a, b]) = World::of([DATAGRAM; 2]);
    world.settle();
    let (own, mut is_first) = (world[a].link_local(), true);
    let numbers = world.tap(move |packet, note| {
        if discovery_packet(packet).is_some() && std::mem::take(&mut is_first) {
            return Treatment::Drop;
        }
        // The sequence number of an echo reply.
        let sent = ipv6_packet(packet).filter(|it| it.src_addr() == own);
        if let Some(&[129, _, _, _, _, _, _, number, ..]) = sent.as_ref().map(|it| it.payload()) {
            note(number);
        }
        Treatment::Pass
    });
    let asker = world[b].link_local();
    for seq_no in 0..40 {
        let request = Icmpv6Repr::EchoRequest { ident: 1, seq_no, data: &[] };
        let header = Ipv6Repr {
            src_addr: asker,
            dst_addr: own,
            next_header: IpProtocol::Icmpv6,
            payload_len: request.buffer_len(),
            hop_limit: 64,
        };
        let mut bytes = vec![0; header.buffer_len() + header.payload_len];
        let mut packet = Ipv6Packet::new_unchecked(&mut bytes);
        header.emit(&mut packet);
        let body = &mut Icmpv6Packet::new_unchecked(packet.payload_mut());
        request.emit(&asker, &own, body, &Default::default());
        world.forge(b, a, &[&Header { kind: EtherType::IPV6 }.to_bytes(), &bytes[..]].concat());
    }
    world.run_for(2 * SECOND);
    assert_eq!(Vec::from_iter(numbers.try_iter()), Vec::from_iter(8..40));
}
