//! One address with many idle connections, and another that wants a few.

use std::time::Duration;

use bareib_hosted::MachineConfig;
use bareib_simulation::iscsi::{Initiator, Login};
use bareib_simulation::nbd::{Client, Replies, Request};
use bareib_simulation::{HostId, World, iser};
use bareib_sockets::{BufferSize, Connection};

use crate::services::dial;
use crate::{MOMENT, SECOND};

const STORE: &str = "name=store export.data=ram:1M allow=10.0.0.0/24 echo=on";
const NBD: u16 = 10809;
const ISCSI: u16 = 3260;
/// Far less than any retransmission takes.
const AT_ONCE: Duration = Duration::from_millis(5);

/// The store, the greedy host and the modest one, which know each other's addresses.
fn site() -> (World, [HostId; 3]) {
    let (mut world, hosts @ [store, greedy, modest]) = World::of([STORE, "", ""]);
    world.ping(greedy, store, 56);
    world.ping(modest, store, 56);
    (world, hosts)
}

/// Starts connections that say nothing. Those that get no answer keep trying.
fn crowd(world: &mut World, from: HostId, to: HostId, port: u16, count: usize) -> Vec<Connection> {
    let peer = (world[to].address, port).into();
    let dial = |_| {
        let now = world.now();
        let connection = world[from].sockets().connect(now, peer, BufferSize::Tiny).unwrap();
        world[from].wake();
        world.run_for(MOMENT / 5);
        connection
    };
    (0..count).map(dial).collect()
}

#[track_caller]
fn at_once<T>(world: &mut World, action: impl FnOnce(&mut World) -> T) -> T {
    let start = world.now();
    let outcome = action(world);
    assert!(world.now() - start < AT_ONCE, "it took {:?}", world.now() - start);
    outcome
}

fn attach(world: &mut World, host: HostId, store: HostId) -> Client {
    Client::connect(world, host, store, "data", Replies::Simple).unwrap()
}

fn log_in(world: &mut World, host: HostId, store: HostId, isid: u16) -> Initiator<World> {
    let (address, login) = (world[store].address, Login { isid, ..Login::to("data") });
    Initiator::dial(world, host, address).log_in(world, login).unwrap()
}

#[test]
fn idle_connections_to_any_service_delay_no_other_address() {
    for ports in [[NBD, ISCSI], [ISCSI, NBD], [5001, 5201], [7, ISCSI]] {
        let (mut world, [store, greedy, modest]) = site();
        let _idle = ports.map(|port| crowd(&mut world, greedy, store, port, 100));
        assert_eq!(world[store].count("tcp_connections"), 32, "{ports:?}: alone, it gets all");
        // More sessions than the greedy address is left with connections.
        for isid in 0..9 {
            at_once(&mut world, |world| attach(world, modest, store));
            at_once(&mut world, |world| log_in(world, modest, store, isid));
            world.run_for(100 * MOMENT);
        }
        assert_eq!(world[store].count("storage_clients"), 18);
    }
}

#[test]
fn a_burst_of_connections_gets_in_while_the_greedy_address_keeps_knocking() {
    let (mut world, [store, greedy, modest]) = site();
    let _idle = [NBD, ISCSI].map(|port| crowd(&mut world, greedy, store, port, 20));
    let address = world[store].address.into();
    let dialled = [(); 8].map(|()| Client::dial(&mut world, modest, address));
    let _more = crowd(&mut world, greedy, store, ISCSI, 10);
    for client in dialled {
        at_once(&mut world, |world| client.negotiate(world, "data", Replies::Simple)).unwrap();
    }
}

#[test]
fn sessions_are_never_evicted_however_many_their_address_has() {
    let (mut world, [store, owner, other]) = site();
    let nbd = Vec::from_iter((0..9).map(|_| attach(&mut world, owner, store)));
    let iscsi = Vec::from_iter((0..9).map(|isid| log_in(&mut world, owner, store, isid)));
    let _idle = [NBD, ISCSI, 5001].map(|port| crowd(&mut world, other, store, port, 50));
    world.run_for(SECOND);
    for (mut nbd, mut iscsi) in nbd.into_iter().zip(iscsi) {
        nbd.run(&mut world, &Request::read(0, 512)).unwrap();
        iscsi.read(&mut world, 0, 512).good();
    }
}

#[test]
fn the_page_echo_and_discard_are_shared_too() {
    let (mut world, [store, greedy, modest]) = site();
    for (port, idle, request) in [(80, 20, "GET / HTTP/1.0\r\n\r\n"), (7, 20, "hi"), (9, 256, "")] {
        let idle = crowd(&mut world, greedy, store, port, idle);
        at_once(&mut world, |world| {
            let connection = dial(world, modest, store, port).unwrap().connection;
            world[modest].sockets().send_slice(&connection, request.as_bytes()).unwrap();
            world[modest].wake();
            world.run_until(20 * SECOND, |world| {
                request.is_empty()
                    || world[modest].sockets().receive_slice(&connection, &mut [0]) == Ok(1)
            });
        });
        idle.into_iter().for_each(|connection| world[greedy].sockets().abort(connection));
        world[greedy].wake();
        world.run_for(MOMENT);
    }
}

#[test]
fn idle_iser_connections_delay_no_other_address() {
    let mut world = World::default();
    let store = world.add(STORE);
    let [greedy, modest] = [(100, 4096), (4, bareib_simulation::rdma::MEMORY_BYTES)].map(|kit| {
        let mut machine = MachineConfig::default();
        machine.memory_bytes = 256 << 20;
        world.add_initiator("", machine, kit)
    });
    world.await_links();
    world.ping(modest, store, 56);
    let address = world[store].address;
    let _idle = [(); 100].map(|()| {
        world.run_for(10 * MOMENT);
        iser::Initiator::dial(&mut world, greedy, address).unwrap()
    });
    world.run_for(10 * MOMENT);
    assert!(world[store].count("iscsi_evictions") > 50);
    // Not even a peer that has stopped answering holds on to what it is evicted from.
    world[greedy].is_frozen = true;
    let start = world.now();
    let dialled = [(); 4].map(|()| iser::Initiator::dial(&mut world, modest, address).unwrap());
    for (isid, client) in (0..).zip(dialled) {
        client.log_in(&mut world, Login { isid, ..iser::login("data") }).unwrap();
    }
    at_once(&mut world, |world| log_in(world, modest, store, 9));
    assert!(world.now() - start < SECOND, "{:?}", world.now() - start);
}
