//! IPv6 on the link: addresses, duplicates, routers and neighbour discovery.

use std::net::Ipv6Addr;

use bareib_infiniband::wire::mad::Method;
use bareib_infiniband::wire::packet::Packet;
use bareib_ipoib::wire::discovery::{
    ALL_NODES, ALL_ROUTERS, Discovery, Message, Prefix, solicited_node,
};
use bareib_ipoib::wire::{HardwareAddress, Header, multicast_group};
use bareib_simulation::{
    HostId, Peer, Treatment, World, discovery_frame, discovery_packet, ipv6_packet,
    membership_packet,
};
use smoltcp::wire::{IPV6_HEADER_LEN, Icmpv6Packet};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

fn ip(text: &str) -> Ipv6Addr {
    text.parse().unwrap()
}

fn prefix(text: &str, valid_seconds: u32) -> Prefix {
    Prefix {
        bits: 64,
        is_on_link: true,
        is_autonomous: true,
        valid_seconds,
        preferred_seconds: valid_seconds,
        prefix: ip(text).octets(),
    }
}

/// The address that `host` forms in a prefix.
fn formed(world: &World, host: HostId, prefix: &str) -> Ipv6Addr {
    ip(prefix) | world[host].link_local() & ip("::ffff:ffff:ffff:ffff")
}

pub(crate) fn advertise(
    world: &mut World,
    router: HostId,
    to: HostId,
    seconds: u16,
    prefixes: &[Prefix],
) {
    let prefixes = prefixes.iter().copied().collect();
    let advertisement = Discovery {
        source: world[router].link_local(),
        destination: ALL_NODES,
        hardware: Some(world[router].link_info().hardware),
        message: Message::RouterAdvertisement { lifetime_seconds: seconds, prefixes },
    };
    world.forge_discovery(router, to, &advertisement);
    world.run_for(MOMENT);
}

/// Sets the router flag in a neighbour advertisement, which no node of ours does.
fn as_from_router(packet: &Packet<'_>) -> Treatment {
    let Some(Discovery {
        source,
        destination,
        message: Message::NeighbourAdvertisement { .. },
        ..
    }) = discovery_packet(packet)
    else {
        return Treatment::Pass;
    };
    let mut frame = packet.payload.to_vec();
    let body = &mut frame[Header::BYTES + IPV6_HEADER_LEN..];
    body[4] |= 0x80;
    Icmpv6Packet::new_unchecked(body).fill_checksum(&source, &destination);
    Treatment::Replace(frame)
}

/// Which of `hosts` a packet from `from` to `address` is handed to.
fn next_hop(world: &mut World, from: HostId, address: &str, hosts: &[HostId]) -> Option<HostId> {
    let address = ip(address);
    let own = world[from].link_info().lid;
    let seen = world.tap(move |packet, note| {
        if ipv6_packet(packet).is_some_and(|it| it.dst_addr() == address) {
            note(packet.lrh.destination);
        }
        if packet.lrh.destination == own { as_from_router(packet) } else { Treatment::Pass }
    });
    world.reaches(from, address);
    let lid = seen.try_recv().ok()?;
    hosts.iter().copied().find(|&host| world[host].link_info().lid == lid)
}

#[test]
fn both_kinds_of_address_work_in_every_pairing_of_modes() {
    for modes in [[CONNECTED; 2], [CONNECTED, DATAGRAM], [DATAGRAM, CONNECTED], [DATAGRAM; 2]] {
        let (mut world, [a, b]) = World::of([
            &format!("{} ip6=fd00::1/64", modes[0]),
            &format!("{} ip6=fd00::2/64", modes[1]),
        ]);
        world.run_for(2 * SECOND);
        for address in [world[b].link_local(), ip("fd00::2")] {
            assert_eq!(world[b].mentions(&format!("address {address} is ready")), 1);
            assert!(world.reaches(a, address));
            let (near, far) = world.connect_to(a, b, address.into());
            world.transfer(&near, &far, 1 << 20, 100 * MOMENT);
            world.transfer(&far, &near, 1 << 20, 100 * MOMENT);
        }
        assert_eq!(world[a].count("tx_connected") > 0, modes == [CONNECTED; 2]);
        assert!(!world.reaches(a, ip("fd00::3")) && !world.reaches(a, ip("fd01::2")));
    }
}

#[test]
fn an_advertisement_with_an_unpadded_link_address_does_not_misdirect_packets() {
    let (mut world, [a, router]) = World::of([DATAGRAM, DATAGRAM]);
    world.settle();
    let source = world[router].link_local();
    assert!(world.reaches(a, source));
    let mut misread = [0; 20];
    misread[..18].copy_from_slice(&world[router].link_info().hardware.to_bytes()[2..]);
    let advertisement = Discovery {
        source,
        destination: ALL_NODES,
        hardware: Some(HardwareAddress::from_bytes(&misread)),
        message: Message::RouterAdvertisement { lifetime_seconds: 1800, prefixes: [].into() },
    };
    world.forge_discovery(router, a, &advertisement);
    world.run_for(MOMENT);
    assert_eq!(world[a].mentions(&format!("IPv6 router {source} found")), 1);
    let (_, output) = world.command(a, &format!("ping -c 1 -W 0.1 {source}"));
    assert!(output.contains(" 0% packet loss"), "{output}");
    assert_eq!(world[a].count("path_failures"), 0);
}

#[test]
fn a_new_link_probes_then_announces_and_asks_for_routers_three_times() {
    let (mut world, [_]) = World::of(["join=ff02::2"]);
    world.settle();
    let said = world.watch(discovery_packet);
    let a = world.add(CONNECTED);
    world.settle();
    let (target, hardware) = (world[a].link_local(), Some(world[a].link_info().hardware));
    let said: Vec<_> = said.try_iter().collect();
    let probe = Discovery {
        source: Ipv6Addr::UNSPECIFIED,
        destination: solicited_node(target),
        hardware: None,
        message: Message::NeighbourSolicitation { target },
    };
    let count = |destination, message| {
        let expected = Discovery { source: target, destination, hardware, message };
        said.iter().filter(|&it| *it == expected).count()
    };
    let announcement =
        Message::NeighbourAdvertisement { target, is_solicited: false, overrides: true };
    assert_eq!((&said[0], said.len()), (&probe, 7));
    assert_eq!(count(ALL_NODES, announcement), 3);
    assert_eq!(count(ALL_ROUTERS, Message::RouterSolicitation), 3);
}

#[test]
fn an_address_that_another_has_is_not_used_until_it_is_free() {
    let (mut world, [owner, asker]) = World::of(["ip6=fd00::1/64", "ip6=fd00::2/64"]);
    world.settle();
    let late = world.add("ip6=fd00::1/64");
    world.run_for(100 * SECOND);
    let warning = format!("the port with LID {} has fd00::1", world[owner].link_info().lid);
    assert_eq!([&warning, "fd00::1 is ready"].map(|it| world[late].mentions(it)), [1, 0]);
    assert_eq!(next_hop(&mut world, asker, "fd00::1", &[owner, late]), Some(owner));

    world.reboot(owner, "");
    world.settle();
    assert_eq!(next_hop(&mut world, asker, "fd00::1", &[owner, late]), Some(late));
}

#[test]
fn a_rival_for_an_address_in_use_is_reported_and_contradicted_once() {
    let (mut world, [a, rival]) = World::of(["ip6=fd00::1/64", ""]);
    world.settle();
    let (target, said) = (ip("fd00::1"), world.watch(discovery_packet));
    let claim = |host: &bareib_simulation::Host| Discovery {
        source: target,
        destination: ALL_NODES,
        hardware: Some(host.link_info().hardware),
        message: Message::NeighbourAdvertisement { target, is_solicited: false, overrides: true },
    };
    for _ in 0..50 {
        world.forge_discovery(rival, a, &claim(&world[rival]));
        world.run_for(100 * MOMENT);
    }
    assert_eq!(said.try_iter().collect::<Vec<_>>(), [claim(&world[a])]);
    assert_eq!(world[a].mentions("also uses fd00::1"), 1);
    assert_eq!(world[a].count("address_conflicts"), 50);
}

#[test]
fn an_advertised_prefix_gives_an_address_for_as_long_as_it_is_valid() {
    let (mut world, [a, router]) = World::of([CONNECTED, "ip6=fd07::1/64"]);
    world.settle();
    let address = formed(&world, a, "fd07::");
    advertise(&mut world, router, a, 0, &[prefix("fd07::", 20)]);
    assert!(!world.reaches(router, address));
    world.run_for(5 * SECOND);
    assert!(world.reaches(router, address) && world.reaches(a, ip("fd07::1")));

    advertise(&mut world, router, a, 0, &[prefix("fd07::", 60)]);
    // Anyone can advertise, so nobody can take an address away early.
    advertise(&mut world, router, a, 0, &[Prefix { is_on_link: false, ..prefix("fd07::", 1) }]);
    world.run_for(58 * SECOND);
    assert!(world.reaches(router, address));
    world.run_for(3 * SECOND);
    assert!(!world.reaches(router, address));
    assert_eq!(world[a].mentions(&format!("address {address} is no longer ours")), 1);
    assert_eq!(world[a].mentions("router"), 0);
}

#[test]
fn a_deprecated_address_answers_but_starts_nothing() {
    let (mut world, [a, router]) = World::of([DATAGRAM, "ip6=fd07::1/64"]);
    world.settle();
    let [old, new] = ["fd07::", "fd08::"].map(|it| formed(&world, a, it));
    let ending = Prefix { preferred_seconds: 10, ..prefix("fd07::", 600) };
    advertise(&mut world, router, a, 0, &[ending, prefix("fd08::", 600)]);
    let sources = world.watch(|packet| {
        let sent = bareib_simulation::ipv6_packet(packet)?;
        (sent.next_header() == smoltcp::wire::IpProtocol::Udp).then(|| sent.src_addr())
    });
    for expected in [old, new] {
        world.run_for(6 * SECOND);
        world[a].send_udp(ip("fd07::1").into());
        world.run_for(SECOND);
        assert_eq!(Vec::from_iter(sources.try_iter()), [expected]);
    }
    assert!(world.reaches(router, old));
}

#[test]
fn unfit_and_surplus_prefixes_give_no_address() {
    let (mut world, [a, router]) = World::of([CONNECTED; 2]);
    world.settle();
    let fit = prefix("fd07::", u32::MAX);
    let unfit = [
        Prefix { bits: 48, ..fit },
        Prefix { bits: 200, ..fit },
        Prefix { is_autonomous: false, ..fit },
        Prefix { valid_seconds: 100, ..fit },
        prefix("fd07::", 0),
        prefix("ff05::", 100),
        prefix("fe80:1::", 100),
    ];
    advertise(&mut world, router, a, 0, &unfit);
    world.run_for(2 * SECOND);
    assert_eq!(world[a].mentions("is ready"), 1);
    let many = ["fd01::", "fd02::", "fd03::", "fd04::", "fd05::"].map(|it| prefix(it, u32::MAX));
    advertise(&mut world, router, a, 0, &many);
    world.run_for(2 * SECOND);
    assert_eq!((world[a].mentions("is ready"), world[a].count("router_offers_ignored")), (4, 2));
}

#[test]
fn other_subnets_go_to_a_router_that_answers_while_its_lifetime_lasts() {
    const FAR: &str = "2001:db8::1";
    let (mut world, [a, first, second]) = World::of(["ip6=fd00::1/64", DATAGRAM, DATAGRAM]);
    world.settle();
    let routers = [first, second];
    assert_eq!(next_hop(&mut world, a, FAR, &routers), None);
    routers.into_iter().for_each(|router| advertise(&mut world, router, a, 60, &[]));
    assert_eq!(next_hop(&mut world, a, FAR, &routers), Some(first));

    world[first].is_frozen = true;
    world.command(a, &format!("ping -c 20 -i 0.5 -W 0.1 {FAR}"));
    assert_eq!(next_hop(&mut world, a, FAR, &routers), Some(second));
    world.run_for(51 * SECOND);
    assert_eq!(next_hop(&mut world, a, FAR, &routers), None);
    assert_eq!(["found\n", "lost\n"].map(|it| world[a].mentions(it)), [2, 2]);
}

#[test]
fn a_gateway_that_is_set_comes_before_any_router() {
    let (mut world, [a, gateway, router]) =
        World::of(["ip6=fd00::1/64 gateway6=fd00::2", "ip6=fd00::2/64", ""]);
    world.settle();
    advertise(&mut world, router, a, 60, &[]);
    assert_eq!(next_hop(&mut world, a, "2001:db8::1", &[gateway, router]), Some(gateway));
}

#[test]
fn a_solicitation_is_answered_when_it_comes_over_a_connection_or_without_a_link_address() {
    for is_connected in [true, false] {
        let (mut world, [a, asker]) = World::of([CONNECTED; 2]);
        world.settle();
        let (source, target) = (world[asker].link_local(), world[a].link_local());
        let hardware = is_connected.then(|| world[asker].link_info().hardware);
        let message = Message::NeighbourSolicitation { target };
        let question = Discovery { source, destination: target, hardware, message };
        let said = world.watch(discovery_packet);
        if is_connected {
            let mut peer = Peer::join(&mut world);
            let qp = peer.connect(&mut world, a);
            peer.send_frame(&mut world, qp, &discovery_frame(&question));
        } else {
            world.forge_discovery(asker, a, &question);
        }
        world.run_for(100 * MOMENT);
        let answer =
            Message::NeighbourAdvertisement { target, is_solicited: true, overrides: true };
        assert!(said.try_iter().any(|it| it.message == answer && it.destination == source));
    }
}

#[test]
fn the_group_of_a_neighbour_is_left_once_it_is_found() {
    let (mut world, [a, b]) = World::of([DATAGRAM; 2]);
    world.settle();
    let left = world.watch(|packet| {
        membership_packet(packet)
            .filter(|(mad, _)| mad.method == Method::DELETE)
            .map(|it| it.1.group)
    });
    assert!(world.reaches(a, world[b].link_local()));
    world.settle();
    let name =
        multicast_group(solicited_node(world[b].link_local()).into(), world[a].link_info().pkey);
    assert_eq!(left.try_iter().collect::<Vec<_>>(), [name]);
}
