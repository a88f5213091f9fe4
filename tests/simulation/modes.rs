//! Datagram and connected mode, alone and mixed.

use std::net::IpAddr;
use std::time::Duration;

use bareib_infiniband::wire::sa::Rate;
use bareib_infiniband::{Mtu, PKey};
use bareib_simulation::{Flow, World};

use crate::{CONNECTED, DATAGRAM, SECOND};

#[test]
fn n1_bulk_tcp_works_both_ways_with_connected_and_datagram_peers_on_one_subnet() {
    const BYTES: usize = 6 << 20;
    let (mut world, [a, b, c, d]) = World::of([CONNECTED, CONNECTED, DATAGRAM, DATAGRAM]);
    let pairs =
        [(a, b), (a, c), (d, b), (c, d)].map(|(client, server)| world.connect(client, server));
    let mut flows: Vec<_> = pairs
        .iter()
        .flat_map(|(near, far)| [Flow::new(near, far, BYTES), Flow::new(far, near, BYTES)])
        .collect();
    // Well short of one retransmission timeout, so nothing may be lost either.
    world.run_until(Duration::from_millis(150), |world| {
        flows.iter_mut().map(|flow| flow.pump(world)).filter(|&is_done| is_done).count() == 8
    });

    let datagrams = (BYTES / 2004) as u64;
    for host in [a, b] {
        assert!((BYTES as u64 / 65480..datagrams / 4).contains(&world[host].count("rx_connected")));
        assert!(world[host].count("rx_datagrams") > datagrams);
    }
    for host in [c, d] {
        assert_eq!(world[host].count("rx_connected") + world[host].count("rc_connections"), 0);
    }
    for host in [a, b, c, d] {
        assert_eq!(world[host].count("tx_too_large") + world[host].count("tx_queue_full"), 0);
    }
}

#[test]
fn n1_the_largest_pings_and_udp_datagrams_work_in_every_pairing_of_modes() {
    let data = Vec::from_iter((0..65507_u32).map(|at| (at % 251) as u8));
    let (mut world, hosts) = World::of(["echo=on", "echo=on", "echo=on mode=datagram"]);
    world.settle();
    let sockets = hosts.map(|host| world[host].sockets().bind_udp(9001).unwrap());
    for (from, to) in [(0, 1), (0, 2), (2, 0)] {
        let (from, to, socket) = (hosts[from], hosts[to], &sockets[from]);
        world.ping(from, to, data.len());
        for address in [IpAddr::V4(world[to].address), world[to].link_local().into()] {
            let now = world.now();
            world[from].sockets().send_datagram(now, socket, (address, 7).into(), &data).unwrap();
            world[from].wake();
            world.run_until(SECOND, |world| world[from].sockets().has_datagram(socket));
            let mut echo = vec![0; data.len()];
            let datagram = world[from].sockets().receive_datagram(socket, &mut echo).unwrap();
            assert!(datagram.bytes == data.len() && echo == data);
        }
    }
}

#[test]
fn a_group_mtu_of_4096_carries_whole_packets_of_4092_bytes() {
    let mut world = World::default();
    let group = Some((Mtu::BYTES_4096, Rate::GBITS_10));
    world.subnet.fabric().set_broadcast_group(world.now(), PKey::DEFAULT, group).unwrap();
    let [a, _] = [DATAGRAM; 2].map(|mode| world.add(mode));
    world.await_links();
    assert_eq!(world.command(a, "ping -c 1 -M do -s 4064 10.0.0.2").0, 0);
    assert!(world.command(a, "ping -c 1 -M do -s 4065 10.0.0.2").1.contains("mtu=4092"));
}

#[test]
fn each_neighbour_has_its_own_mtu() {
    let (mut world, [a, b, c]) = World::of([CONNECTED, CONNECTED, DATAGRAM]);
    world.ping(a, b, 65492);
    world.ping(a, c, 2016);
    world.ping(c, a, 2016);
    for (from, to) in [(a, c), (c, a)] {
        let (status, output) =
            world.command(from, &format!("ping -c 1 -M do -s 2017 {}", world[to].address));
        assert!(status == 1 && output.contains("message too long, mtu=2044"), "{output}");
    }
}

#[test]
fn iperf_runs_between_two_nodes() {
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, [a, _]) = World::of([mode, mode]);
        world.pass_time = Duration::from_millis(2);
        for line in
            ["iperf -c 10.0.0.2 -t 1 -P 2", "iperf3 -c 10.0.0.2 -t 1", "iperf3 -c 10.0.0.2 -t 1 -R"]
        {
            let before = world[a].count("tx_bytes") + world[a].count("rx_bytes");
            let (status, output) = world.command(a, line);
            assert!(status == 0 && output.contains("Mbits/sec"), "{output}");
            assert!(world[a].count("tx_bytes") + world[a].count("rx_bytes") - before > 10 << 20);
        }
    }
}
