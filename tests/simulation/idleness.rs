//! Connections, clients and neighbours that are idle add nothing to the work of those that are not.

use std::net::Ipv4Addr;
use std::task::Poll;

use bareib_ipoib::wire::{Arp, HardwareAddress};
use bareib_simulation::iscsi::{Initiator, Login};
use bareib_simulation::nbd::{Client, Replies, Request};
use bareib_simulation::{End, HostId, World};
use bareib_sockets::{BufferSize, Connection, StreamError};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

const DISCARD_PORT: u16 = 9;

/// How often the receiver looks at any connection during a transfer, and for how many passes.
fn cost(world: &mut World, from: &End, to: &End) -> [u64; 2] {
    let work = |world: &mut World| [world[to.host].sockets().visits(), world[to.host].passes];
    world.run_for(SECOND);
    let before = work(world);
    for _ in 0..50 {
        world.transfer(from, to, 10_000, SECOND);
        // Long enough for timers to run.
        world.run_for(100 * MOMENT);
    }
    let after = work(world);
    [after[0] - before[0], after[1] - before[1]]
}

#[track_caller]
fn assert_no_more(with_idlers: [u64; 2], alone: [u64; 2]) {
    let is_level = with_idlers.iter().zip(alone).all(|(&with, alone)| with <= alone + alone / 20);
    assert!(is_level && alone[0] > 100, "{with_idlers:?} against {alone:?}");
}

fn dial_discard(world: &mut World, from: HostId, to: HostId, count: usize) -> Vec<Connection> {
    let (now, peer) = (world.now(), (world[to].address, DISCARD_PORT).into());
    let dial = |_| world[from].sockets().connect(now, peer, BufferSize::Tiny).unwrap();
    let connections = (0..count).map(dial).collect();
    world[from].wake();
    world.run_for(SECOND);
    connections
}

#[test]
fn a_transfer_costs_the_same_beside_256_idle_connections() {
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, [a, b]) = World::of([mode; 2]);
        let (near, far) = world.connect(a, b);
        let alone = cost(&mut world, &near, &far);
        let idlers = dial_discard(&mut world, a, b, 256);
        assert_no_more(cost(&mut world, &near, &far), alone);

        world.run_for(300 * SECOND);
        assert_eq!(world[b].count("tcp_connections"), 257);
        for connection in &idlers {
            assert_eq!(world[a].sockets().send_slice(connection, &[0; 1000]), Ok(1000));
        }
        world[a].wake();
        world.run_for(SECOND);
        for connection in idlers {
            let now = world.now();
            assert_eq!(world[a].sockets().unacknowledged(&connection), 0);
            world[a].sockets().close(now, connection);
        }
        world[a].wake();
        world.run_until(SECOND, |world| world[b].count("tcp_connections") == 1);
    }
}

#[test]
fn discard_takes_any_amount_and_can_be_turned_off() {
    let (mut world, [a, b]) = World::of(["discard=off", ""]);
    let refused = &dial_discard(&mut world, b, a, 1)[0];
    assert_eq!(world[b].sockets().handshake(refused), Poll::Ready(Err(StreamError::Refused)));
    let (connection, mut sent) = (&dial_discard(&mut world, a, b, 1)[0], 0);
    world.run_until(SECOND, |world| {
        sent += world[a].sockets().send_slice(connection, &[0; 1000]).unwrap();
        world[a].wake();
        sent > 100_000
    });
}

#[test]
fn a_transfer_costs_the_same_beside_idle_nbd_and_iscsi_clients() {
    let store = "name=store export.data=ram:8M allow=10.0.0.0/24";
    let (mut world, [store, host]) = World::of([store, ""]);
    let (near, far) = world.connect(host, store);
    let (alone, address) = (cost(&mut world, &near, &far), world[store].address);
    let mut nbd = Vec::from_iter(
        (0..8).map(|_| Client::connect(&mut world, host, store, "data", Replies::Simple).unwrap()),
    );
    let mut iscsi = Vec::from_iter((0..8).map(|isid| {
        let login = Login { isid, ..Login::to("data") };
        Initiator::dial(&mut world, host, address).log_in(&mut world, login).unwrap()
    }));
    assert_no_more(cost(&mut world, &near, &far), alone);
    for (nbd, iscsi) in nbd.iter_mut().zip(&mut iscsi) {
        nbd.run(&mut world, &Request::write(0, &[7; 512])).unwrap();
        assert_eq!(iscsi.read(&mut world, 0, 512).good(), [7; 512]);
    }
}

#[test]
fn a_busy_neighbour_costs_the_same_beside_400_idle_ones() {
    let (mut world, [a, b]) = World::of(["ip=10.0.0.1/16 mode=datagram", DATAGRAM]);
    let (near, far) = world.connect(a, b);
    let (target, sender_hardware) = (world[a].address, world[b].link_info().hardware);
    let ask = |world: &mut World, sender| {
        let target_hardware = HardwareAddress::default();
        world.forge_arp(
            b,
            a,
            Arp { is_request: true, sender_hardware, sender, target_hardware, target },
        );
        world.run_for(MOMENT);
    };
    let visits = |world: &mut World| {
        world.run_for(10 * SECOND);
        let before = world[a].count("neighbour_visits");
        for _ in 0..100 {
            ask(world, world[b].address);
            world.transfer(&near, &far, 1000, SECOND);
            world.run_for(100 * MOMENT);
        }
        world[a].count("neighbour_visits") - before
    };
    let alone = visits(&mut world);
    (0..400).for_each(|index| ask(&mut world, Ipv4Addr::from_bits(target.to_bits() + 256 + index)));
    assert_eq!(world[a].count("neighbours"), 401);
    let crowded = visits(&mut world);
    assert!(alone >= 100 && crowded <= alone + alone / 10, "{crowded} against {alone}");
}
