//! Full and limited members of a partition, and moves to the other port.

use bareib_connectx::Profile;
use bareib_hosted::MachineConfig;
use bareib_infiniband::{PKey, PortNumber};
use bareib_simulation::{HostId, World, arp_packet};

use crate::{CONNECTED, DATAGRAM, SECOND};

const FULL: PKey = PKey(0x8001);
const LIMITED: PKey = PKey(0x0001);

fn give(world: &World, host: HostId, port: u8, keys: &[PKey]) {
    let adapter = world[host].machine.adapter();
    world.subnet.fabric().set_partitions(world.now(), adapter, PortNumber(port), keys).unwrap();
}

#[test]
fn a_partition_is_found_at_the_last_of_128_places() {
    let mut world = World::default();
    let keys = Vec::from_iter((0x8002..0x8080).map(PKey).chain([FULL]));
    let [a, b] = [CONNECTED; 2].map(|mode| world.add(&format!("pkey=0x8001 {mode}")));
    [a, b].into_iter().for_each(|host| give(&world, host, 1, &keys));
    world.settle();
    world.ping(a, b, 9000);
    assert_eq!(world[a].link_info().pkey, FULL);
}

#[test]
fn s7_limited_members_reach_a_full_member_but_not_each_other_or_an_outsider() {
    for mode in [CONNECTED, DATAGRAM] {
        let mut world = World::default();
        let [server, one, other] = [FULL, LIMITED, LIMITED].map(|key| {
            let host = world.add(&format!("pkey=0x8001 {mode}"));
            give(&world, host, 1, &[key]);
            host
        });
        let outsider = world.add(mode);
        world.settle();
        for client in [one, other] {
            world.ping(client, server, 9000);
            world.ping(server, client, 9000);
            assert!(world.reaches(client, world[server].link_local()));
        }
        for (from, to) in [(one, other), (server, outsider), (outsider, one)] {
            assert_eq!(world.command(from, &format!("ping -c 2 {}", world[to].address)).0, 1);
        }
    }
}

#[test]
fn s7_a_node_follows_its_key_to_the_other_port_and_leaves_every_group_on_the_first() {
    let mut world = World::default();
    let mut config = MachineConfig::default();
    config.profile = Profile::named("two-ports").unwrap();
    let (mover, peer) = (world.add_machine("pkey=0x8001", config), world.add("pkey=0x8001"));
    give(&world, peer, 1, &[FULL]);
    let adapter = world[mover].machine.adapter();
    for (port, former) in [(1, 2), (2, 1), (1, 2)] {
        give(&world, mover, port, &[FULL]);
        give(&world, mover, former, &[]);
        world.run_for(SECOND);
        world.settle();
        let groups = |port| world.subnet.fabric().memberships(adapter, PortNumber(port)).len();
        assert_eq!([port, former].map(groups), [4, 0]);
        world.ping(peer, mover, 56);
    }
}

#[test]
fn a_late_announcement_from_the_former_port_is_no_conflict() {
    let (mut world, [peer]) = World::of([CONNECTED]);
    let mut config = MachineConfig::default();
    config.profile = Profile::named("two-ports").unwrap();
    let mover = world.add_machine(CONNECTED, config);
    let (address, said) = (world[mover].address, world.watch(arp_packet));
    world.settle();
    let announcement = said.try_iter().find(|arp| arp.sender == address).unwrap();
    let (adapter, port) = (world[mover].machine.adapter(), world[mover].link_info().port);
    world.subnet.fabric().pull(world.now(), adapter, port);
    world.run_for(SECOND);
    assert_ne!(world[mover].link_info().hardware, announcement.sender_hardware);
    world.forge_arp(peer, mover, announcement);
    world.run_for(SECOND);
    assert_eq!(world[mover].count("address_conflicts"), 0);
}
