//! Who can reach which service.

use bareib_hosted::MachineConfig;
use bareib_simulation::{HostId, World};
use bareib_sockets::StreamError;

use crate::services::dial;
use crate::{MOMENT, SECOND};

const TCP_PORTS: [u16; 8] = [7, 9, 80, 3260, 5001, 5201, 10809, 18515];

fn open_ports(world: &mut World, host: HostId, to: HostId) -> Vec<u16> {
    let is_open = |&port: &u16| match dial(world, host, to, port) {
        Ok(end) => {
            world[host].sockets().abort(end.connection);
            true
        }
        Err(cause) => {
            assert_eq!(cause, StreamError::Refused);
            false
        }
    };
    TCP_PORTS.into_iter().filter(is_open).collect()
}

fn has_udp_echo(world: &mut World, host: HostId, to: HostId) -> bool {
    let (now, peer) = (world.now(), (world[to].address, 7).into());
    let socket = world[host].sockets().bind_udp_block(1).unwrap();
    world[host].sockets().send_datagram(now, &socket, peer, b"hello").unwrap();
    world[host].wake();
    world.run_for(SECOND);
    world[host].sockets().has_datagram(&socket)
}

#[test]
fn each_list_admits_to_its_own_services_and_an_outsider_gets_only_pings() {
    let store = "echo=on rdma-bench=on allow=10.0.0.2 http.allow=10.0.0.3 iperf.allow=10.0.0.4 \
         export.all=ram:1M export.own=ram:1M export.own.allow=10.0.0.5";
    let (mut world, mut machine) = (World::default(), MachineConfig::default());
    machine.memory_bytes = 256 << 20;
    let store = world.add_machine(store, machine);
    let [friend, reader, tester, client, outsider] = [""; 5].map(|it| world.add(it));
    world.await_links();
    assert_eq!(open_ports(&mut world, outsider, store), [0; 0]);
    let counts = ["tcp_denied", "tcp_connections"].map(|name| world[store].count(name));
    assert_eq!(counts, [TCP_PORTS.len() as u64, 0]);
    world.ping(outsider, store, 56);
    assert_eq!(open_ports(&mut world, friend, store), TCP_PORTS);
    assert_eq!(open_ports(&mut world, reader, store), [80]);
    assert_eq!(open_ports(&mut world, tester, store), [5001, 5201]);
    assert_eq!(open_ports(&mut world, client, store), [3260, 10809]);
    let echoes = [friend, tester, outsider].map(|host| has_udp_echo(&mut world, host, store));
    assert_eq!(echoes, [true, false, false]);

    for line in ["iperf -c 10.0.0.1 -u -t 1", "iperf3 -c 10.0.0.1 -u -t 1"] {
        let (status, output) = world.command(tester, line);
        assert_eq!(status, 0, "{output}");
        assert_eq!(world.command(outsider, line).0, 1);
    }
    assert_eq!(world[store].mentions("iperf: 10.0.0.6: refused at port 5001"), 2, "TCP and UDP");
}

#[test]
fn a_node_is_open_until_it_has_an_export_or_a_list() {
    let cases: [(&str, &[u16]); 5] = [
        ("", &[9, 80, 5001, 5201]),
        ("iperf=off", &[9, 80]),
        ("http.allow=10.0.0.99", &[9, 5001, 5201]),
        ("allow=10.0.0.99", &[]),
        ("export.a=ram:1M", &[]),
    ];
    for (settings, ports) in cases {
        let (mut world, [node, host]) = World::of([settings, ""]);
        assert_eq!(open_ports(&mut world, host, node), ports, "{settings}");
    }
}

#[test]
fn a_closed_nodes_own_clients_reach_anyone() {
    let (mut world, [closed, other]) = World::of(["allow=10.0.0.99", ""]);
    world.ping(closed, other, 56);
    // Few passes, so that a second at full speed costs little.
    world.pass_time = 20 * MOMENT;
    for program in ["iperf", "iperf -u", "iperf3", "iperf3 -R", "iperf3 -u -R"] {
        let (status, output) = world.command(closed, &format!("{program} -c 10.0.0.2 -t 1"));
        assert_eq!(status, 0, "{output}");
    }
    assert_eq!(world[closed].count("tcp_denied") + world[closed].count("udp_denied"), 0);
}

#[test]
fn the_log_names_the_setting_and_an_outsider_cannot_flood_it() {
    let (mut world, [node, noisy, puzzled]) = World::of(["allow=10.0.0.99", "", ""]);
    for _ in 0..50 {
        assert_eq!(open_ports(&mut world, noisy, node), [0; 0]);
        world.run_for(100 * MOMENT);
    }
    assert!(dial(&mut world, puzzled, node, 80).is_err());
    let line =
        "http: 10.0.0.3: refused at port 80: the address is outside allow= and http.allow=\n";
    assert_eq!([line, "10.0.0.2: refused"].map(|it| world[node].mentions(it)), [1, 4]);
    assert_eq!(world[node].count("tcp_denied"), 4 * 50 + 1);
    world.run_for(60 * SECOND);
    assert!(dial(&mut world, puzzled, node, 80).is_err());
    assert_eq!(world[node].mentions(line), 2);
}
