//! Storage over TCP, whose data passes between packets and the drive's buffers without a stop.

use bareib_fabric::{Impairment, PacketClass};
use bareib_simulation::iscsi::{Initiator, Login};
use bareib_simulation::nbd::{Client, Replies, Request};
use bareib_simulation::nvme::{Command, Controller, Terms};
use bareib_simulation::{HostId, World};

use crate::iscsi::noise;
use crate::nvmf::TCP;
use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

const BYTES: usize = 128 << 10;
const ROUNDS: u64 = 24;

fn site(mode: &str) -> (World, [HostId; 2]) {
    World::of([&format!("name=store export.data=ram:2M allow=10.0.0.0/24 {mode}"), mode])
}

/// Writes data over one protocol, and reads it back.
type RoundTrip = Box<dyn FnMut(&mut World, &[u8]) -> Vec<u8>>;

fn protocols(world: &mut World, [store, host]: [HostId; 2]) -> [RoundTrip; 3] {
    let address = world[store].address;
    let mut nbd = Client::connect(world, host, store, "data", Replies::Structured).unwrap();
    let mut iscsi = Initiator::dial(world, host, address).log_in(world, Login::to("data")).unwrap();
    let mut nvme = Controller::connect(world, host, Terms::new(address, TCP, "data")).unwrap();
    [
        Box::new(move |world, data| {
            nbd.run(world, &Request::write(0, data)).unwrap();
            nbd.run(world, &Request::read(0, data.len())).unwrap()
        }),
        Box::new(move |world, data| {
            iscsi.write(world, 0, data).good();
            iscsi.read(world, 0, data.len()).good()
        }),
        Box::new(move |world, data| {
            nvme.run(world, Command::write(0, data)).good();
            nvme.run(world, Command::read(0, data.len())).good()
        }),
    ]
}

#[test]
fn each_protocols_data_stays_out_of_the_sockets_buffers_both_ways() {
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, hosts @ [store, _]) = site(mode);
        let counts = |world: &World| {
            ["tcp_bytes_read_in_place", "tcp_bytes_sent_direct"].map(|it| world[store].count(it))
        };
        for (index, mut round_trip) in protocols(&mut world, hosts).into_iter().enumerate() {
            let before = counts(&world);
            for data in (0..ROUNDS).map(|seed| noise(seed, BYTES)) {
                assert!(round_trip(&mut world, &data) == data);
            }
            for (after, before) in counts(&world).into_iter().zip(before) {
                let percent = 100 * (after - before) / (ROUNDS * BYTES as u64);
                assert!(percent >= 95, "{mode}, protocol {index}: {percent}%");
            }
        }
    }
}

#[test]
fn such_data_survives_loss() {
    for (seed, loss) in [(1, 0.002), (2, 0.02), (3, 0.1)] {
        let (mut world, hosts @ [store, _]) = site(DATAGRAM);
        let mut protocols = protocols(&mut world, hosts);
        world.subnet.fabric().impair(Impairment::of(PacketClass::Ud).losing(loss, seed)).unwrap();
        let mut random = fastrand::Rng::with_seed(seed);
        for turn in 0..ROUNDS {
            let data = noise(turn, 512 * random.usize(1..1024));
            assert!(protocols[turn as usize % 3](&mut world, &data) == data);
        }
        assert!(world[store].count("tcp_bytes_sent_direct") > 0);
    }
}

#[test]
fn a_reader_that_pauses_with_a_shut_window_gets_all_of_it_before_the_end_of_the_stream() {
    let (mut world, [store, host]) = site(CONNECTED);
    let data = noise(1, 1 << 20);
    // More readers than can send in that way at once.
    let mut readers = Vec::from_iter(
        (0..6).map(|_| Client::connect(&mut world, host, store, "data", Replies::Simple).unwrap()),
    );
    readers[0].run(&mut world, &Request::write(0, &data)).unwrap();
    for reader in &mut readers {
        (0..8).for_each(|_| _ = reader.submit(&Request::read(0, data.len())));
        reader.pump(&mut world).unwrap();
        world.run_for(10 * MOMENT);
    }
    world.run_for(5 * SECOND);
    for reader in readers {
        let replies = reader.disconnect(&mut world);
        assert!(replies.len() == 8 && replies.iter().all(|it| it.result.as_ref() == Ok(&data)));
    }
    // The buffers of connections that have ended are there for the next.
    let mut reader = Client::connect(&mut world, host, store, "data", Replies::Simple).unwrap();
    let before = world[store].count("tcp_bytes_sent_direct");
    reader.run(&mut world, &Request::read(0, BYTES)).unwrap();
    assert!(world[store].count("tcp_bytes_sent_direct") - before >= BYTES as u64);
}
