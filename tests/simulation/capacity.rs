//! More peers than any table holds: the node evicts or refuses, counts that, and keeps serving.

use std::net::Ipv4Addr;
use std::task::Poll;

use bareib_fabric::Fabric;
use bareib_hosted::{MachineConfig, Subnet};
use bareib_ipoib::Config;
use bareib_ipoib::wire::{Arp, HardwareAddress};
use bareib_simulation::{HostId, World};
use bareib_sockets::{BufferSize, Connection, OpenError};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

const NODES: usize = 256;
const BULK_CONNECTIONS: u64 = 36;
const PORT: u16 = 6000;
const MESSAGE_BYTES: usize = 5000;

/// A node that sends the hub a message, and tries again until the hub has taken it.
struct Caller {
    host: HostId,
    connection: Option<Connection>,
    has_sent: bool,
}

fn message(from: Ipv4Addr) -> Vec<u8> {
    (0..MESSAGE_BYTES).map(|at| from.octets()[at % 4] ^ (at / 4) as u8).collect()
}

impl Caller {
    fn call(&mut self, world: &mut World, hub: Ipv4Addr) {
        let (now, host) = (world.now(), &mut world[self.host]);
        let address = host.address;
        let sockets = host.sockets();
        match self.connection.as_ref().map(|it| (it, sockets.handshake(it))) {
            _ if self.has_sent => return,
            Some((_, Poll::Pending)) => return,
            None => {
                self.connection = sockets.connect(now, (hub, PORT).into(), BufferSize::Small).ok()
            }
            Some((connection, Poll::Ready(outcome))) => {
                self.has_sent = outcome.is_ok();
                if self.has_sent {
                    assert_eq!(
                        sockets.send_slice(connection, &message(address)),
                        Ok(MESSAGE_BYTES)
                    );
                }
                sockets.close(now, self.connection.take().unwrap());
            }
        }
        host.wake();
    }
}

fn crowd() -> (World, Vec<HostId>) {
    let mut world = World::on(Subnet::with_fabric(Fabric::with_cables(NODES)));
    world.subnet.fabric().start_manager(world.now());
    // Each round visits every node, so there should be few.
    world.pass_time = MOMENT;
    let hosts = Vec::from_iter((0..NODES).map(|index| {
        let mut config = MachineConfig::default();
        config.profile.firmware_pages = 1;
        let mode = if index % 8 == 7 { DATAGRAM } else { CONNECTED };
        world.add_machine(&format!("ip={}/16 {mode}", world.next_address()), config)
    }));
    world.await_links();
    (world, hosts)
}

#[test]
fn a_subnet_of_256_nodes_talks_to_one_beyond_its_reliable_and_tcp_connections() {
    let (mut world, hosts) = crowd();
    let (&hub, others) = hosts.split_first().unwrap();
    let (address, limit) = (world[hub].address, Config::default().connections as u64);
    for &host in others {
        world[host].type_bytes(format!("ping -q -c 3 -s 1500 {address}\r").as_bytes());
    }
    world.run_for(4 * SECOND);
    for &host in others {
        assert_eq!(world[host].mentions("3 packets transmitted, 3 received"), 1, "{host:?}");
    }
    assert_eq!(world[hub].count("neighbours"), others.len() as u64);
    assert_eq!(world[hub].count("rc_connections"), limit);
    assert!(world[hub].count("cm_refused") > 0 && world[hub].count("datagram_fallbacks") > 0);

    world.run_for(10 * SECOND);
    let listener = world[hub].sockets().listen(PORT, BufferSize::Bulk, NODES).unwrap();
    let mut callers = Vec::from_iter(others.iter().map(|&host| Caller {
        host,
        connection: None,
        has_sent: false,
    }));
    let (mut open, mut served) = (Vec::new(), 0);
    world.run_until(120 * SECOND, |world| {
        callers.iter_mut().for_each(|caller| caller.call(world, address));
        let (now, sockets) = (world.now(), world[hub].sockets());
        open.extend(
            std::iter::from_fn(|| sockets.accept(&listener)).map(|it| (it, Vec::<u8>::new())),
        );
        for (connection, bytes) in &mut open {
            _ = sockets.receive_with(connection, |more| (bytes.extend(more), more.len()).1);
        }
        let before = served;
        for (connection, bytes) in open.extract_if(.., |(_, bytes)| bytes.len() >= MESSAGE_BYTES) {
            let std::net::IpAddr::V4(peer) = sockets.peer_address(&connection).ip() else {
                panic!()
            };
            assert!(bytes == message(peer), "the message of {peer} is wrong");
            sockets.close(now, connection);
            served += 1;
        }
        if served > before {
            world[hub].wake();
        }
        served == others.len()
    });
    assert!(world[hub].count("tcp_evictions") > 0 && world[hub].count("cm_evicted") > 0);
    // A neighbour's connection is kept in repair for 5 s after its last packet.
    world.run_for(10 * SECOND);
    let held = ["send_buffers", "tcp_connections", "mad_transactions"];
    assert_eq!(held.map(|it| world[hub].count(it)), [0; 3]);
    let on_card = world[hub].machine.card().census().unwrap().connections as u64;
    assert_eq!(on_card, world[hub].count("rc_connections"));
}

#[test]
fn beyond_512_neighbours_the_idlest_is_evicted_and_a_busy_one_stays() {
    const STRANGERS: u32 = 700;
    let (mut world, [a, b]) = World::of(["ip=10.0.0.1/16", CONNECTED]);
    let (near, far) = world.connect(a, b);
    let (target, sender_hardware) = (world[a].address, world[b].link_info().hardware);
    for index in 0..STRANGERS {
        let sender = Ipv4Addr::from_bits(target.to_bits() + 256 + index);
        let target_hardware = HardwareAddress::default();
        world.forge_arp(
            b,
            a,
            Arp { is_request: true, sender_hardware, sender, target_hardware, target },
        );
        world.transfer(&near, &far, 1000, 10 * MOMENT);
    }
    let numbers = ["neighbours", "neighbours_evicted", "cm_connected"].map(|it| world[a].count(it));
    assert_eq!(numbers, [512, u64::from(STRANGERS) + 1 - 512, 1]);
    let newcomer = world.add(CONNECTED);
    world.await_links();
    world.ping(newcomer, a, 56);
}

#[test]
fn beyond_36_bulk_tcp_connections_one_over_its_share_waits_and_the_others_go_on() {
    let (mut world, [hub, a, b]) = World::of([CONNECTED; 3]);
    let (peer, now) = ((world[hub].address, PORT).into(), world.now());
    let (near, far) = world.connect(a, hub);
    world[hub].sockets().listen(PORT, BufferSize::Bulk, 100).unwrap();
    let mut call = |host: HostId| world[host].sockets().connect(now, peer, BufferSize::Bulk);
    // Each address has half.
    let _others =
        Vec::from_iter((1..BULK_CONNECTIONS).map(|it| call([a, b][it as usize % 2]).unwrap()));
    world[a].wake();
    world[b].wake();
    world.run_for(SECOND);

    let now = world.now();
    let late = world[b].sockets().connect(now, peer, BufferSize::Bulk).unwrap();
    world[b].wake();
    world.run_for(SECOND);
    assert_eq!(world[b].sockets().handshake(&late), Poll::Pending);
    assert_eq!(world[hub].count("tcp_connections"), BULK_CONNECTIONS);
    assert!(world[hub].count("tcp_backlog_full") > 0);
    let outward = (world[a].address, PORT).into();
    assert_eq!(
        world[hub].sockets().connect(now, outward, BufferSize::Bulk),
        Err(OpenError::Exhausted)
    );
    world.transfer(&near, &far, 1 << 20, SECOND);
    world[hub].sockets().abort(far.connection);
    world[hub].wake();
    world.run_until(5 * SECOND, |world| world[b].sockets().handshake(&late) == Poll::Ready(Ok(())));
}

#[test]
fn beyond_64_groups_that_cannot_be_left_yet_packets_are_dropped_and_counted() {
    let (mut world, [a, b]) = World::of([CONNECTED, "join=239.1.2.3"]);
    world.settle();
    world.ping(a, b, 56);
    world[b].read_udp();
    world.subnet.fabric().stop_manager();
    for last in 0..62 {
        world[a].send_udp(Ipv4Addr::new(239, 0, 0, last).into());
        world.run_for(MOMENT);
    }
    assert_eq!(world[a].count("groups"), 64);
    // To find an IPv6 neighbour takes one more group.
    assert!(!world.reaches(a, world[b].link_local()));
    assert!(world[a].count("tx_groups_full") > 0);
    world.ping(a, b, 56);
    world.subnet.fabric().start_manager(world.now());
    world.settle();
    world[a].send_udp(Ipv4Addr::new(239, 1, 2, 3).into());
    world.run_for(10 * MOMENT);
    assert_eq!(world[b].read_udp(), 1);
}
