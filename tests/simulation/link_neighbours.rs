//! Announcements, conflicts, ageing, and peers or ports that move.

use std::net::{IpAddr, Ipv4Addr};

use bareib_connectx::Profile;
use bareib_hosted::MachineConfig;
use bareib_infiniband::{Lid, PortNumber, Qpn};
use bareib_ipoib::wire::discovery::{ALL_NODES, Discovery, Message};
use bareib_ipoib::wire::{Arp, HardwareAddress};
use bareib_simulation::{
    Flow, HostId, Treatment, World, arp_packet, ip_packet, management_datagram,
};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

fn announcement(sender: Ipv4Addr, sender_hardware: HardwareAddress) -> Arp {
    let target_hardware = HardwareAddress::default();
    Arp { is_request: true, sender_hardware, sender, target_hardware, target: sender }
}

/// Pings ten times a second, and insists on an answer within five seconds but not to the first.
#[track_caller]
fn assert_found_again(world: &mut World, from: HostId, address: IpAddr) {
    assert!(!world.reaches(from, address));
    assert!((0..50).any(|_| world.reaches(from, address)), "{address} is lost");
}

fn addresses(world: &World, host: HostId) -> [IpAddr; 2] {
    [world[host].address.into(), world[host].link_local().into()]
}

#[test]
fn an_address_is_announced_twice_when_the_link_comes_up_and_once_more_later() {
    let mut world = World::default();
    let said = world.watch(arp_packet);
    let a = world.add(CONNECTED);
    for _ in 0..2 {
        world.await_links();
        world.run_for(4 * SECOND);
        let expected = announcement(world[a].address, world[a].link_info().hardware);
        assert_eq!(said.try_iter().collect::<Vec<_>>(), [expected; 2]);
        world.settle();
        assert_eq!(said.try_iter().collect::<Vec<_>>(), [expected]);
        let adapter = world[a].machine.adapter();
        world.subnet.fabric().pull(world.now(), adapter, PortNumber(1));
        world.run_for(SECOND);
        world.subnet.fabric().plug(world.now(), adapter, PortNumber(1)).unwrap();
    }
}

#[test]
fn two_hosts_with_one_address_each_warn_once_and_then_fall_silent() {
    let (mut world, [a]) = World::of([CONNECTED]);
    world.settle();
    let said = world.watch(arp_packet);
    let b = world.add("ip=10.0.0.1/24");
    world.settle();
    for (host, rival) in [(a, b), (b, a)] {
        let warning =
            format!("the port with LID {} also uses 10.0.0.1", world[rival].link_info().lid);
        assert_eq!(world[host].mentions(&warning), 1);
    }
    assert!((4..7).contains(&said.try_iter().count()));
}

#[test]
fn a_probe_for_our_address_gets_a_reply() {
    let (mut world, [a, b]) = World::of([CONNECTED; 2]);
    world.settle();
    let said = world.watch(arp_packet);
    let probe = announcement(Ipv4Addr::UNSPECIFIED, world[b].link_info().hardware);
    world.forge_arp(b, a, Arp { target: world[a].address, ..probe });
    world.run_for(MOMENT);
    let reply = Arp {
        is_request: false,
        sender_hardware: world[a].link_info().hardware,
        sender: world[a].address,
        target_hardware: probe.sender_hardware,
        target: Ipv4Addr::UNSPECIFIED,
    };
    assert_eq!(said.try_iter().collect::<Vec<_>>(), [reply]);
    assert_eq!(world[a].count("address_conflicts"), 0);
}

#[test]
fn n2_a_silent_datagram_peer_is_found_at_its_new_queue_pair() {
    let (mut world, [a, b]) = World::of([CONNECTED, DATAGRAM]);
    world.settle();
    let former = HardwareAddress { qpn: Qpn(0x4321), ..world[b].link_info().hardware };
    let target = world[b].link_local();
    let message = Message::NeighbourAdvertisement { target, is_solicited: false, overrides: true };
    let advertisement =
        Discovery { source: target, destination: ALL_NODES, hardware: Some(former), message };
    for address in addresses(&world, b) {
        assert!(world.reaches(a, address));
        match address {
            IpAddr::V4(address) => world.forge_arp(b, a, announcement(address, former)),
            IpAddr::V6(_) => world.forge_discovery(b, a, &advertisement),
        }
        world.run_for(MOMENT);
        assert_found_again(&mut world, a, address);
    }
}

#[test]
fn n2_a_peer_that_announces_itself_is_found_at_once() {
    let (mut world, [a, b]) = World::of([DATAGRAM; 2]);
    world.settle();
    world.ping(a, b, 56);
    let (address, present) = (world[b].address, world[b].link_info().hardware);
    let former = HardwareAddress { qpn: Qpn(0x4321), ..present };
    for (hardware, expected) in [(former, false), (present, true)] {
        world.forge_arp(b, a, announcement(address, hardware));
        world.run_for(MOMENT);
        assert_eq!(world.reaches(a, address), expected);
    }
}

#[test]
fn n2_a_silent_datagram_peer_is_found_at_its_new_lid() {
    let (mut world, [a, b]) = World::of([CONNECTED, DATAGRAM]);
    world.settle();
    for (address, lid) in addresses(&world, b).into_iter().zip([Lid(77), Lid(78)]) {
        assert!(world.reaches(a, address));
        world.tap::<()>(move |packet, _| {
            let is_announcement = packet.lrh.source == lid && packet.lrh.destination.is_multicast();
            if is_announcement { Treatment::Drop } else { Treatment::Pass }
        });
        let adapter = world[b].machine.adapter();
        world.subnet.fabric().set_lid_silently(world.now(), adapter, PortNumber(1), lid).unwrap();
        world.run_for(SECOND);
        assert_eq!(world[b].link_info().lid, lid);
        assert_found_again(&mut world, a, address);
    }
}

#[test]
fn a_peer_that_answers_is_asked_rarely_and_one_that_only_listens_is_asked_alone() {
    for (is_one_way, expected) in [(false, 1..=2), (true, 12..=20)] {
        let (mut world, [a, b]) = World::of([DATAGRAM; 2]);
        world.settle();
        world.ping(a, b, 56);
        let (asker, peer) = (world[a].link_info().lid, world[b].link_info().lid);
        let asked = world.tap(move |packet, note| {
            let is_question = arp_packet(packet).is_some_and(|arp| arp.is_request);
            if is_question || management_datagram(packet).is_some() {
                note((packet.lrh.source, packet.lrh.destination));
            }
            let is_reply = packet.lrh.source == peer && ip_packet(packet).is_some();
            if is_one_way && is_reply { Treatment::Drop } else { Treatment::Pass }
        });
        world.command(a, "ping -q -c 600 -i 0.1 -W 0.1 10.0.0.2");
        let asked: Vec<_> = asked.try_iter().collect();
        assert!(expected.contains(&asked.len()), "{asked:?}");
        assert!(asked.iter().all(|it| [(asker, peer), (peer, asker)].contains(it)), "{asked:?}");
    }
}

#[test]
fn idle_neighbours_are_forgotten_with_their_connections() {
    let (mut world, [a, idle, busy]) = World::of([CONNECTED; 3]);
    let held = |world: &World| ["neighbours", "rc_connections"].map(|it| world[a].count(it));
    world.ping(a, idle, 56);
    for _ in 0..7 {
        world.ping(a, busy, 56);
        assert_eq!(held(&world), [2, 4]);
        world.run_for(100 * SECOND);
    }
    assert_eq!(held(&world), [1, 2]);
    world.ping(a, busy, 56);
    world.ping(a, idle, 56);
    assert_eq!(held(&world), [2, 4]);
    world.run_for(700 * SECOND);
    assert_eq!(held(&world), [0, 0]);
}

#[test]
fn tcp_transfers_of_both_families_survive_a_move_to_the_other_port_and_back() {
    const BYTES: usize = 24 << 20;
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, [peer]) = World::of([mode]);
        let mut config = MachineConfig::default();
        config.profile = Profile::named("two-ports").unwrap();
        let mover = world.add_machine(mode, config);
        world.settle();
        let (adapter, groups) = (world[mover].machine.adapter(), world[mover].count("groups"));
        let [(near, far), (near6, far6)] =
            addresses(&world, mover).map(|address| world.connect_to(peer, mover, address));
        for _ in 0..2 {
            let mut flows = [Flow::new(&near, &far, BYTES), Flow::new(&far6, &near6, BYTES)];
            let mut pump = |world: &mut World| {
                flows.each_mut().map(|flow| (flow.pump(world), flow.received()).1)
            };
            world.run_until(5 * SECOND, |world| pump(world).iter().all(|&it| it > 0));
            assert!(pump(&mut world).iter().all(|&it| it < BYTES));
            let port = world[mover].link_info().port;
            world.subnet.fabric().pull(world.now(), adapter, port);
            world.run_until(4 * SECOND, |world| pump(world) == [BYTES; 2]);
            assert_ne!(world[mover].link_info().port, port);
            world.subnet.fabric().plug(world.now(), adapter, port).unwrap();
            world.settle();
        }
        let numbers = ["groups", "address_conflicts"].map(|it| world[mover].count(it));
        assert_eq!(numbers, [groups, 0]);
    }
}
