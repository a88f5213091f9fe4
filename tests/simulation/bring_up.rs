//! Cards, ports and partitions, and the reason given when the link stays down.

use bareib_connectx::{Fault, Profile};
use bareib_hosted::{Function, MachineConfig, Subnet};
use bareib_infiniband::PortNumber;
use bareib_node::{Node, Settings};
use bareib_simulation::World;

use crate::{CONNECTED, SECOND};

fn machine(profile: &str) -> MachineConfig {
    let mut config = MachineConfig::default();
    config.profile = Profile::named(profile).unwrap();
    config
}

#[test]
fn every_card_with_an_infiniband_port_pings_and_is_pinged() {
    let (mut world, [first]) = World::of([CONNECTED]);
    let usable =
        Profile::names().map(machine).filter(|it| it.profile.infiniband_ports().count() > 0);
    let hosts: Vec<_> = usable.map(|config| world.add_machine(CONNECTED, config)).collect();
    assert_eq!(hosts.len(), Profile::names().count() - 1);
    world.await_links();
    for host in hosts {
        world.ping(host, first, 65492);
        world.ping(first, host, 56);
    }
}

#[test]
fn q11_a_link_that_stays_down_names_its_reason() {
    let mut world = World::default();
    let cases = [
        ("connectx3", "port=2", "the card has no port 2"),
        ("connectx3", "pkey=0x8001", "port 1 is not a member of partition 0x8001"),
        ("ethernet-only", "", "port 1 is set to Ethernet"),
        ("ethernet-first", "port=1", "port 1 is set to Ethernet"),
    ];
    let hosts = cases
        .map(|(profile, settings, reason)| (world.add_machine(settings, machine(profile)), reason));
    world.run_for(20 * SECOND);
    for (host, reason) in hosts {
        let log = world[host].transcript();
        let last = log.lines().rfind(|line| line.contains("] link ")).unwrap();
        assert!(last.ends_with(&format!("link down: {reason}")), "{log}");
        assert!(world.command(host, "status").1.contains(&format!("link: down ({reason})")));
    }
}

#[test]
fn q11_a_pulled_cable_is_named_and_traffic_resumes_when_it_is_back() {
    let (mut world, [a, b]) = World::of([CONNECTED; 2]);
    let (near, far) = world.connect(a, b);
    let adapter = world[a].machine.adapter();
    world.subnet.fabric().pull(world.now(), adapter, PortNumber(1));
    world.run_until(SECOND, |world| {
        world[a].transcript().ends_with("port 1 has no physical link\nbareib> ")
    });
    world.run_for(5 * SECOND);
    world.subnet.fabric().plug(world.now(), adapter, PortNumber(1)).unwrap();
    world.await_links();
    world.transfer(&near, &far, 1 << 20, SECOND);
}

#[test]
fn q11_the_port_is_the_one_that_is_named_or_else_one_that_works() {
    let mut world = World::default();
    let hosts =
        ["port=1", "port=2", ""].map(|settings| world.add_machine(settings, machine("two-ports")));
    let [first, second, either] = hosts;
    world.await_links();
    assert_eq!([first, second].map(|host| world[host].link_info().port.0), [1, 2]);
    world.ping(either, second, 56);
    let (adapter, port) = (world[either].machine.adapter(), world[either].link_info().port);
    world.subnet.fabric().pull(world.now(), adapter, port);
    world.run_for(2 * SECOND);
    assert_ne!(world[either].link_info().port, port);
    world.ping(either, second, 56);
}

#[test]
fn q11_a_late_cable_in_the_second_port_is_found_without_any_link_event() {
    let (mut world, [peer]) = World::of([CONNECTED]);
    // This firmware shows the driver none of the manager's requests either.
    let mut config = machine("two-ports");
    (config.profile.firmware_answers_smps, config.cabled) = (true, Some(Vec::new()));
    let late = world.add_machine(CONNECTED, config);
    world.run_for(20 * SECOND);
    assert_eq!(world[late].mentions("has no physical link"), 1);
    world[late].inject(Fault::NoPortEvents);
    let adapter = world[late].machine.adapter();
    world.subnet.fabric().plug(world.now(), adapter, PortNumber(2)).unwrap();
    world.run_until(2 * SECOND, |world| world[late].is_up());
    assert_eq!(world[late].link_info().port, PortNumber(2));
    world.ping(late, peer, 56);
}

#[test]
fn a_machine_without_a_card_or_with_too_little_memory_is_told_so() {
    let start = |memory_mib: usize, has_card: bool| {
        let mut config = MachineConfig::default();
        config.memory_bytes = memory_mib << 20;
        let (machine, arena) = Subnet::new().add_machine(config).unwrap();
        let functions: Option<Function> = has_card.then(|| machine.function());
        Node::start(&Settings::default(), functions, arena, 1).err().unwrap().to_string()
    };
    assert_eq!(start(128, false), "no ConnectX-2 or ConnectX-3 card was found on the PCI bus");
    for memory_mib in [1, 16, 64, 80] {
        let error = start(memory_mib, true);
        assert!(error.starts_with("out of memory") && error.contains("needs 128 MiB"), "{error}");
    }
}
