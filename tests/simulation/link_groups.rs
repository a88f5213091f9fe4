//! Multicast groups: joining, sending, leaving, and a manager that loses or changes them.

use std::collections::BTreeSet;
use std::sync::mpsc::Receiver;

use bareib_infiniband::wire::mad::Method;
use bareib_infiniband::wire::sa::{JoinState, Rate};
use bareib_infiniband::{Gid, Mtu, PKey, PortNumber};
use bareib_ipoib::wire::{broadcast_group, multicast_group};
use bareib_simulation::{HostId, Treatment, World, membership_packet};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

/// All nodes, all hosts, and the group in which the link-local address is asked for.
const STANDING_GROUPS: u64 = 3;

fn name(address: &str) -> Gid {
    multicast_group(address.parse().unwrap(), PKey::DEFAULT)
}

/// Each request of `host` about the group of `address`.
fn requests(world: &mut World, host: HostId, address: &str) -> Receiver<(Method, JoinState)> {
    let (lid, name) = (world[host].link_info().lid, name(address));
    world.watch(move |packet| {
        let (mad, record) = membership_packet(packet)?;
        (packet.lrh.source == lid && record.group == name)
            .then_some((mad.method, record.join_state))
    })
}

/// Sends `count` UDP datagrams to `address`, ten in a second.
fn send(world: &mut World, from: HostId, address: &str, count: usize) {
    for _ in 0..count {
        world[from].send_udp(address.parse().unwrap());
        world.run_for(100 * MOMENT);
    }
}

/// Sends one, and returns how many each of `hosts` reads.
fn arrivals<const N: usize>(
    world: &mut World,
    from: HostId,
    address: &str,
    hosts: [HostId; N],
) -> [usize; N] {
    hosts.into_iter().for_each(|host| _ = world[host].read_udp());
    send(world, from, address, 1);
    hosts.map(|host| world[host].read_udp())
}

fn assert_nothing_is_held(world: &World, host: HostId) {
    let held = ["groups", "send_buffers", "mad_transactions"].map(|it| world[host].count(it));
    assert_eq!(held, [STANDING_GROUPS, 0, 0]);
}

#[test]
fn a_group_reaches_its_listeners_and_a_broadcast_reaches_all() {
    for (address, expected) in [
        ("239.1.2.3", [1, 0, 0]),
        ("ff05::1234", [1, 1, 0]),
        ("224.0.0.1", [1; 3]),
        ("ff02::1", [1; 3]),
        ("10.0.0.255", [1; 3]),
        ("255.255.255.255", [1; 3]),
    ] {
        let (mut world, [a, b, c, d]) =
            World::of(["ip6=fd00::1/64", "join=239.1.2.3,ff05::1234", "join=ff05::1234", DATAGRAM]);
        world.settle();
        let before = world[d].count("rx_datagrams");
        assert_eq!(arrivals(&mut world, a, address, [b, c, d]), expected, "{address}");
        assert_eq!(world[d].count("rx_datagrams") - before, expected[2] as u64);
    }
}

#[test]
fn a_sender_joins_on_demand_and_leaves_when_it_has_been_idle() {
    let (mut world, [a, _]) = World::of([CONNECTED, "join=239.1.2.3"]);
    world.settle();
    let asked = requests(&mut world, a, "239.1.2.3");
    send(&mut world, a, "239.1.2.3", 50);
    assert_eq!(world[a].count("groups"), STANDING_GROUPS + 1);
    world.settle();
    let expected = [Method::SET, Method::DELETE].map(|it| (it, JoinState::SEND_ONLY_NON_MEMBER));
    assert_eq!(asked.try_iter().collect::<Vec<_>>(), expected);
    assert_nothing_is_held(&world, a);
}

#[test]
fn a_sender_follows_a_group_that_ends_and_comes_back_with_another_lid() {
    let (mut world, [a, b]) = World::of([CONNECTED, "join=239.1.2.3"]);
    world.settle();
    assert_eq!(arrivals(&mut world, a, "239.1.2.3", [b]), [1]);
    let adapter = world[b].machine.adapter();
    world.subnet.fabric().pull(world.now(), adapter, PortNumber(1));
    world.add("join=239.9.9.9,239.8.8.8");
    world.run_for(2 * SECOND);
    let c = world.add("join=239.1.2.3");
    world.run_for(2 * SECOND);
    assert_eq!(arrivals(&mut world, a, "239.1.2.3", [c]), [0]);
    send(&mut world, a, "239.1.2.3", 80);
    assert_eq!(arrivals(&mut world, a, "239.1.2.3", [c]), [1]);
}

#[test]
fn a_sender_to_many_groups_keeps_only_the_latest() {
    let (mut world, [a]) = World::of([CONNECTED]);
    world.settle();
    for last in 0..100 {
        send(&mut world, a, &format!("239.0.0.{last}"), 1);
    }
    let numbers = ["groups", "groups_evicted", "tx_groups_full"].map(|it| world[a].count(it));
    assert_eq!(numbers, [STANDING_GROUPS + 32, 68, 0]);
    world.settle();
    assert_nothing_is_held(&world, a);
}

#[test]
fn s4_lost_joins_are_repeated_at_a_bounded_pace_until_one_is_answered() {
    for is_answer_lost in [false, true] {
        let mut world = World::default();
        let lost = world.tap(move |packet, note| match membership_packet(packet) {
            Some((mad, record))
                if mad.method.is_response() == is_answer_lost
                    && record.group != broadcast_group(PKey::DEFAULT) =>
            {
                note(());
                Treatment::Drop
            }
            _ => Treatment::Pass,
        });
        let [a, b] = [CONNECTED; 2].map(|mode| world.add(mode));
        world.run_for(100 * SECOND);
        let per_group = lost.try_iter().count() as u64 / (2 * STANDING_GROUPS);
        assert!((25..200).contains(&per_group), "{per_group}");
        assert_eq!(world[a].mentions("cannot join the multicast group") as u64, STANDING_GROUPS);
        assert_eq!(world[a].mentions("address fe80:"), 0);
        world.ping(a, b, 56);

        world.subnet.fabric().clear_filter();
        world.run_for(6 * SECOND);
        assert!(world.reaches(a, world[b].link_local()));
        world.settle();
        assert_nothing_is_held(&world, a);
    }
}

#[test]
fn s4_a_hundred_restarts_in_mid_join_leak_nothing() {
    let mut world = World::default();
    let [a, b] = [CONNECTED, DATAGRAM].map(|mode| world.add(mode));
    world.settle();
    let mut random = fastrand::Rng::with_seed(4);
    let joins = world.watch(|packet| membership_packet(packet).map(drop));
    for _ in 0..100 {
        world.subnet.fabric().stop_manager();
        joins.try_iter().count();
        world.subnet.fabric().start_manager(world.now());
        let mut left = random.usize(1..8);
        world.run_until(5 * SECOND, |_| {
            left = left.saturating_sub(joins.try_iter().count());
            left == 0
        });
    }
    world.run_for(5 * SECOND);
    assert!(world.reaches(a, world[b].link_local()) && world.reaches(b, world[a].address));
    world.settle();
    [a, b].into_iter().for_each(|host| assert_nothing_is_held(&world, host));
}

#[test]
fn s3_every_group_is_joined_again_under_a_new_manager() {
    let (mut world, [a, b]) = World::of([CONNECTED, "join=239.1.2.3"]);
    world.settle();
    assert_eq!(arrivals(&mut world, a, "239.1.2.3", [b]), [1]);
    let lid = world[b].link_info().lid;
    let joined = world.watch(move |packet| {
        let (_, record) = membership_packet(packet).filter(|_| packet.lrh.source == lid)?;
        Some(record.group).filter(|_| record.join_state == JoinState::FULL_MEMBER)
    });
    world.subnet.fabric().stop_manager();
    world.subnet.fabric().start_manager(world.now());
    world.run_for(2 * SECOND);
    assert_eq!(joined.try_iter().collect::<BTreeSet<_>>().len() as u64, STANDING_GROUPS + 2);
    assert_eq!(arrivals(&mut world, a, "239.1.2.3", [b]), [1]);
    assert!(world.reaches(a, world[b].link_local()));
}

#[test]
fn s5_a_missing_or_too_fast_broadcast_group_is_named_once_and_joined_when_it_can_be() {
    const GBITS_100: Rate = Rate(16);
    for (group, cause) in [
        (None, "the group does not exist"),
        (Some((Mtu::BYTES_2048, GBITS_100)), "the port may be below the group's rate or MTU"),
    ] {
        let mut world = World::default();
        world.subnet.fabric().set_broadcast_group(world.now(), PKey::DEFAULT, group).unwrap();
        let [a, b] = [DATAGRAM; 2].map(|mode| world.add(mode));
        world.run_for(60 * SECOND);
        assert_eq!((world[a].is_up(), world[a].mentions(cause)), (false, 1));

        let group = Some((Mtu::BYTES_4096, Rate::GBITS_10));
        world.subnet.fabric().set_broadcast_group(world.now(), PKey::DEFAULT, group).unwrap();
        world.run_until(5 * SECOND, |world| world[a].is_up() && world[b].is_up());
        assert_eq!(world[a].link_info().datagram_mtu, 4092);
        world.ping(a, b, 4064);
        world.run_for(2 * SECOND);
        assert!(world.reaches(a, world[b].link_local()));
    }
}

#[test]
fn s6_packets_for_a_group_without_listeners_are_dropped_quietly_until_one_comes() {
    let (mut world, [a]) = World::of([CONNECTED]);
    world.settle();
    let (before, asked) = (world[a].count("tx_no_listeners"), requests(&mut world, a, "239.1.2.3"));
    send(&mut world, a, "239.1.2.3", 200);
    assert_eq!(world[a].count("tx_no_listeners") - before, 200);
    assert!((5..12).contains(&asked.try_iter().count()));
    assert_eq!((world[a].count("tx_unreachable"), world[a].mentions("cannot")), (0, 0));

    let listener = world.add("join=239.1.2.3");
    world.run_for(5 * SECOND);
    assert_eq!(arrivals(&mut world, a, "239.1.2.3", [listener]), [1]);
}

#[test]
fn s7_the_link_follows_its_partition_key_with_its_ipv6_groups() {
    const CAUSE: &str = "link down: port 1 is not a member of partition 0x8001";
    let mut world = World::default();
    let [a, b] = [1, 2].map(|n| world.add(&format!("pkey=0x8001 ip6=fd00::{n}/64 join=ff05::7")));
    let give = |world: &mut World, host: HostId, keys: &[u16]| {
        let keys: Vec<_> = keys.iter().copied().map(PKey).collect();
        let adapter = world[host].machine.adapter();
        world.subnet.fabric().set_partitions(world.now(), adapter, PortNumber(1), &keys).unwrap();
        world.run_for(3 * SECOND);
    };
    give(&mut world, b, &[0x8001]);
    assert_eq!(world[a].mentions(CAUSE), 1);
    let mut outages = 1;
    // Full, moved within the table, removed, limited, changed, put back.
    for keys in [&[0x8001][..], &[0x8002, 0x8001], &[], &[0x0001], &[0x8002], &[0x8001]] {
        give(&mut world, a, keys);
        let Some(&key) = keys.iter().find(|&key| key & 0x7fff == 1) else {
            outages += 1;
            assert_eq!((world[a].is_up(), world[a].mentions(CAUSE)), (false, outages));
            continue;
        };
        assert_eq!(world[a].link_info().pkey, PKey(key));
        assert_eq!(arrivals(&mut world, b, "ff02::1", [a]), [1]);
        assert_eq!(arrivals(&mut world, b, "ff05::7", [a]), [1]);
        world.ping(a, b, 56);
        let (near, far) = world.connect_to(b, a, "fd00::1".parse().unwrap());
        world.transfer(&near, &far, 100_000, 100 * MOMENT);
        world[b].sockets().abort(near.connection);
        world[a].sockets().abort(far.connection);
    }
}
