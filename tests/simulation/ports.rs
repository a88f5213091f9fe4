//! Both ports at once, and what is said of each.

use std::net::{IpAddr, Ipv4Addr};

use bareib_connectx::{Fault, Profile};
use bareib_fabric::{Impairment, PacketClass};
use bareib_hosted::MachineConfig;
use bareib_infiniband::PortNumber;
use bareib_simulation::nvme::{Command, Controller, DISCOVERY, Terms};
use bareib_simulation::{HostId, World};

use crate::SECOND;
use crate::nbd::reports::get;
use crate::nvmf::{BOTH, listed};

const PORTS: [PortNumber; 2] = [PortNumber(1), PortNumber(2)];
const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 101)];
const STORE: &str = "name=store export.data=ram:1M allow=10.0.0.0/24,fd00::/64 \
    port1.ip=10.0.0.1/24 port2.ip=10.0.0.101/24 port1.ip6=fd00::1/64 port2.ip6=fd00::101/64 \
    port2.mode=datagram";

fn site(settings: &str) -> (World, HostId, HostId) {
    let (mut world, mut machine) = (World::default(), MachineConfig::default());
    (machine.profile, machine.memory_bytes) = (Profile::named("two-ports").unwrap(), 192 << 20);
    let store = world.add_machine(settings, machine);
    let host = world.add_initiator("ip6=fd00::2/64", MachineConfig::default(), (8, 128 << 10));
    world.run_for(5 * SECOND);
    (world, store, host)
}

fn silence(world: &World, store: HostId, port: PortNumber) {
    let cable = Impairment::of(PacketClass::All).on_link(world[store].machine.adapter(), port);
    world.subnet.fabric().impair(cable.losing(1.0, 0)).unwrap();
}

#[test]
fn either_port_serves_and_lists_both_in_either_family() {
    let (mut world, _, host) = site(STORE);
    for addresses in [["10.0.0.1", "10.0.0.101"], ["fd00::1", "fd00::101"]] {
        for (address, transport) in
            addresses.into_iter().flat_map(|it| BOTH.map(|transport| (it, transport)))
        {
            let terms = Terms::new(address.parse::<IpAddr>().unwrap(), transport, "data");
            let asking = Terms { subsystem: DISCOVERY.into(), queues: 0, ..terms.clone() };
            let mut discovery = Controller::connect(&mut world, host, asking).unwrap();
            assert_eq!(
                listed(&mut world, &mut discovery),
                addresses.map(|it| format!("data {it}:4420"))
            );
            let mut controller = Controller::connect(&mut world, host, terms).unwrap();
            controller.run(&mut world, Command::read(0, 64 << 10)).good();
            [discovery, controller].into_iter().for_each(|it| it.close(&mut world));
            world.run_for(SECOND);
        }
    }
}

#[test]
fn a_port_that_is_pulled_or_silent_takes_only_its_own_connections_with_it() {
    for (dead, is_pulled) in [(0, true), (0, false), (1, true), (1, false)] {
        let (mut world, store, host) = site(STORE);
        let mut survivors = BOTH.map(|it| {
            Controller::connect(&mut world, host, Terms::new(ADDRESSES[1 - dead], it, "data"))
                .unwrap()
        });
        assert!(world.reaches(host, ADDRESSES[dead]));
        match is_pulled {
            true => {
                world.subnet.fabric().pull(world.now(), world[store].machine.adapter(), PORTS[dead])
            }
            false => silence(&world, store, PORTS[dead]),
        }
        for _ in 0..30 {
            let start = world.now();
            survivors
                .iter_mut()
                .for_each(|it| _ = it.run(&mut world, Command::read(0, 64 << 10)).good());
            assert!(world.now() - start < SECOND / 10);
            world.run_for(SECOND);
        }
        assert!(!world.reaches(host, ADDRESSES[dead]));
        let line = format!("port {}: {}", PORTS[dead], if is_pulled { "down" } else { "silent" });
        assert!(world.command(store, "status").1.contains(&line), "{line}");
    }
}

#[test]
fn both_come_back_after_the_card_is_reset() {
    let (mut world, store, host) = site(STORE);
    world[store].inject(Fault::FirmwareError);
    world.run_for(60 * SECOND);
    assert!(ADDRESSES.into_iter().all(|address| world.reaches(host, address)));
}

#[test]
fn a_standby_that_dies_shows_in_the_log_the_page_and_the_metrics() {
    let (mut world, store, host) = site("");
    assert_eq!(world[store].mentions("port 2: active, 40 Gb/s (4x QDR)"), 1);
    let downs = world[store].mentions("port 2: down");
    world.subnet.fabric().pull(world.now(), world[store].machine.adapter(), PORTS[1]);
    world.run_for(20 * SECOND);
    assert_eq!(world[store].mentions("port 2: down"), downs + 1);
    assert_eq!(world[store].mentions("port 2: link_downed has risen to 1"), 1);
    world.ping(host, store, 56);
    let (_, status) = world.command(store, "status");
    let [json, metrics] =
        ["/status.json", "/metrics"].map(|path| get(&mut world, host, store, path));
    for (text, part) in [
        (&status, "port 1: active, 40 Gb/s (4x QDR)\nport 2: down, link_downed 1\nlink: up"),
        (
            &json,
            r#"{"port":1,"state":"active","description":"active, 40 Gb/s (4x QDR)","rate_mbits":40000,"#,
        ),
        (&json, r#"{"port":2,"state":"down","#),
        (&metrics, "bareib_port_up{port=\"1\"} 1\nbareib_port_up{port=\"2\"} 0\n"),
        (&metrics, "bareib_port_rate_bytes_per_second{port=\"1\"} 5000000000\n"),
        (&metrics, "bareib_port_errors_total{port=\"2\",kind=\"link_downed\"} 1\n"),
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

#[test]
fn a_silent_port_is_logged_and_so_is_its_recovery() {
    let (mut world, store, host) = site("");
    world.ping(host, store, 56);
    silence(&world, store, PORTS[0]);
    world.run_for(30 * SECOND);
    world.subnet.fabric().clear_impairments();
    world.run_for(30 * SECOND);
    assert_eq!(
        [world[store].mentions("port 1: silent"), world[store].mentions("port 1: active")],
        [1, 2]
    );
}

#[test]
fn each_port_asks_for_a_lease_under_an_id_of_its_own() {
    let (world, store, _) = site("port1.ip=dhcp port2.ip=dhcp");
    let log = world[store].transcript();
    let ids = Vec::from_iter(
        log.lines().filter_map(|line| Some(line.split_once("asking as client ")?.1)),
    );
    assert!(matches!(ids[..], [first, second] if first != second), "{ids:?}");
}
