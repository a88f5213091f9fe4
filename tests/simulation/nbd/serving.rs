//! Data, and connections from their start to their end.

use std::net::Ipv6Addr;

use bareib_simulation::World;
use bareib_simulation::nbd::{Client, Replies, Request};
use bareib_sockets::StreamError;
use fastrand::Rng;

use super::{STORE, either, gauges, noise, open};
use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

#[test]
fn what_one_connection_writes_another_reads_over_either_family() {
    for mode in [CONNECTED, DATAGRAM] {
        let store = format!("{mode} ip6=fd00::1/64 export.data=ram:8M allow=10.0.0.2,fd00::2");
        let (mut world, [store, host]) = World::of([&store, &format!("{mode} ip6=fd00::2/64")]);
        world.run_for(3 * SECOND);
        let mut writer = open(&mut world, host, store);
        let address = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1).into();
        let reader = Client::dial(&mut world, host, address);
        let mut reader = reader.negotiate(&mut world, "", Replies::Structured).unwrap();
        assert_eq!((reader.bytes, reader.block_bytes), (8 << 20, 1));

        let mut data = noise(1, 5 << 20);
        writer.run(&mut world, &Request::write(512, &data)).unwrap();
        writer.submit(&Request::write_zeroes(1024, 1 << 20).with_fua(true));
        data[512..][..1 << 20].fill(0);
        assert!(writer.disconnect(&mut world)[0].result.is_ok());
        assert!(reader.run(&mut world, &Request::read(512, data.len())) == Ok(data));
    }
}

#[test]
fn a_node_without_exports_does_not_listen() {
    let (mut world, [node, host]) = World::of(["", ""]);
    let outcome = Client::connect(&mut world, host, node, "", Replies::Simple);
    assert_eq!(outcome.err(), Some(StreamError::Refused.into()));
}

#[test]
fn d1_a_lone_request_completes_at_once_and_the_node_sleeps_again() {
    for (index, settings) in [CONNECTED, DATAGRAM, "nodelay=off"].into_iter().enumerate() {
        let (mut world, [store, host]) = World::of([&format!("{STORE} {settings}"), settings]);
        let mut client = Client::connect(&mut world, host, store, "", either(index)).unwrap();
        for request in [Request::write(0, &[7; 512]), Request::read(0, 512), Request::flush()] {
            let passes = world[store].passes;
            world.run_for(SECOND);
            assert!(world[store].is_asleep() && world[store].passes < passes + 100);
            let start = world.now();
            client.run(&mut world, &request).unwrap();
            assert!(world.now() - start <= 6 * world.pass_time, "{:?}", world.now() - start);
        }
    }
}

#[test]
fn d3_a_thousand_clients_come_and_go_and_leave_nothing_behind() {
    let (mut world, [store, host]) = World::of([STORE, ""]);
    let (before, mut random) = (gauges(&world, store), Rng::with_seed(3));
    let write = Request::write(0, &noise(3, 160 << 10)).to_bytes(0);
    for round in 0..1000 {
        let address = world[store].address.into();
        let mut client = Client::dial(&mut world, host, address);
        if round % 5 == 0 {
            let handshake = b"\0\0\0\x03IHAVEOPT\0\0\0\x01\0\0\0\x04data";
            client.submit_bytes(&handshake[..random.usize(..=handshake.len())]);
            world.run_for(MOMENT);
        } else {
            client = client.negotiate(&mut world, "data", either(round)).unwrap();
        }
        match round % 5 {
            1 => {
                client.submit(&Request::read(0, 4096));
                assert!(client.disconnect(&mut world)[0].result.is_ok());
                continue;
            }
            2 => client.submit_bytes(&write[..random.usize(..28)]),
            3 => client.submit_bytes(&write[..random.usize(28..write.len())]),
            4 => _ = client.submit(&Request::read(0, 1 << 20)),
            _ => {}
        }
        client.push(&mut world).unwrap();
        world.run_for(world.pass_time * random.u32(..6));
        if random.bool() { client.close(&mut world) } else { client.abort(&mut world) }
    }
    // The end that closes first waits for stray segments.
    world.run_until(15 * SECOND, |world| gauges(world, store) == before);
    assert!(world[store].count("nbd_sessions") >= 800 && world[store].count("nbd_broken") > 400);
    assert_eq!(world[store].count("nbd_timeouts") + world[store].count("nbd_no_room"), 0);
    open(&mut world, host, store).run(&mut world, &Request::flush()).unwrap();
}
