//! Clients that compete.

use bareib_hosted::MachineConfig;
use bareib_simulation::World;
use bareib_simulation::nbd::{Client, Request};

use super::{STORE, either, gauges, noise, open};
use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

/// A client that keeps writing one stretch of the export and reading it, and checks each read.
struct Worker {
    client: Client,
    data: Vec<u8>,
    requests: [Request; 2],
    depth: usize,
    done: usize,
}

impl Worker {
    fn new(
        world: &mut World,
        mut client: Client,
        place: usize,
        bytes: usize,
        depth: usize,
    ) -> Self {
        let (offset, data) = ((place * bytes) as u64, noise(place as u64, bytes));
        let requests = [Request::write(offset, &data), Request::read(offset, bytes)];
        client.run(world, &requests[0]).unwrap();
        Self { client, data, requests, depth, done: 0 }
    }

    fn work(&mut self, world: &mut World) {
        while self.client.in_flight() < self.depth {
            self.client.submit(&self.requests[(self.done + self.client.in_flight()) % 2]);
        }
        self.client.pump(world).unwrap();
        while let Some(reply) = self.client.next_reply() {
            assert!(reply.result.is_ok_and(|data| data.is_empty() || data == self.data));
            self.done += 1;
        }
    }
}

/// Runs until every worker has finished `count` requests.
#[track_caller]
fn work(world: &mut World, workers: &mut [Worker], count: usize) {
    world.run_until(SECOND, |world| {
        workers.iter_mut().for_each(|worker| worker.work(world));
        workers.iter().all(|worker| worker.done >= count)
    });
}

#[test]
fn d2_a_small_request_and_a_ping_are_answered_promptly_under_full_load() {
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, [store, host]) = World::of([&format!("{STORE} {mode}"), mode]);
        let mut small = open(&mut world, host, store);
        let mut workers = [0, 1, 2, 3].map(|place| {
            let client = Client::connect(&mut world, host, store, "", either(place)).unwrap();
            Worker::new(&mut world, client, place, 1 << 20, 16)
        });
        work(&mut world, &mut workers, 4);
        for _ in 0..3 {
            let shown = world[host].transcript().len();
            world[host].type_bytes(b"ping -c 1 10.0.0.1\r");
            small.submit(&Request::read(0, 512));
            world.run_until(MOMENT, |world| {
                workers.iter_mut().for_each(|worker| worker.work(world));
                small.pump(world).unwrap();
                small.in_flight() == 0 && world[host].transcript()[shown..].contains(" 1 received")
            });
            assert_eq!(small.next_reply().unwrap().result.unwrap(), workers[0].data[..512]);
        }
    }
}

#[test]
fn thirty_two_clients_all_make_progress_in_256_mib() {
    let mut world = World::default();
    let mut machine = MachineConfig::default();
    machine.memory_bytes = 256 << 20;
    let store = world.add_machine(STORE, machine);
    let hosts = [world.add(""), world.add("")];
    world.await_links();
    let worker = |place: usize| {
        let client = Client::connect(&mut world, hosts[place / 16], store, "", either(place));
        Worker::new(&mut world, client.unwrap(), place, 256 << 10, 8)
    };
    let mut workers: Vec<_> = (0..32).map(worker).collect();
    work(&mut world, &mut workers, 16);
    let done: Vec<_> = workers.iter().map(|worker| worker.done).collect();
    // The first four have room for all eight of their requests in their windows, and the rest for one.
    assert!(done.iter().all(|&count| count <= 8 * 16), "{done:?}");
}

#[test]
fn stalled_clients_that_starve_nobody_stay_as_an_idle_one_does() {
    let (mut world, [store, bad, good]) = World::of([STORE, "", ""]);
    let mut idle = open(&mut world, good, store);
    let mut stalled: Vec<_> = (0..16).map(|_| open(&mut world, bad, store)).collect();
    let (deaf, trickling) = stalled.split_at_mut(12);
    for client in deaf {
        (0..4).for_each(|_| _ = client.submit(&Request::read(0, 8 << 20)));
        client.push(&mut world).unwrap();
    }
    for client in &mut *trickling {
        client.submit_bytes(&Request::write(0, &[0; 128 << 10]).to_bytes(0)[..100]);
        client.push(&mut world).unwrap();
    }
    world.run_for(SECOND);
    assert!(world[store].count("storage_buffers") > 80);

    let client = open(&mut world, good, store);
    let mut workers = [Worker::new(&mut world, client, 1, 1 << 20, 4)];
    work(&mut world, &mut workers, 16);
    let [worker] = workers;
    worker.client.disconnect(&mut world);

    let passes = world[store].passes;
    for _ in 0..5 {
        for client in &mut *trickling {
            client.submit_bytes(&[0]);
            client.push(&mut world).unwrap();
        }
        world.run_for(10 * SECOND);
    }
    assert!(world[store].passes < passes + 2000, "stalled clients keep the node awake");
    world.run_for(600 * SECOND);
    assert_eq!((world[store].count("nbd_timeouts"), gauges(&world, store)[0]), (0, 17));
    idle.run(&mut world, &Request::flush()).unwrap();
}

#[test]
fn a_client_that_vanishes_gives_up_its_place() {
    let (mut world, [store, host]) = World::of([STORE, ""]);
    let _client = open(&mut world, host, store);
    world.run_for(MOMENT);
    world[host].is_frozen = true;
    world.run_until(121 * SECOND, |world| gauges(world, store) == [0; 4]);
    assert!(world[store].transcript().contains("nbd: 10.0.0.2: dropped: connection timed out"));
}

#[test]
fn a_reader_that_is_suspended_for_ten_minutes_goes_on() {
    let (mut world, [store, host]) = World::of([STORE, ""]);
    let mut clients = [(); 4].map(|()| open(&mut world, host, store));
    for client in &mut clients {
        (0..4).for_each(|_| _ = client.submit(&Request::read(0, 4 << 20)));
        client.push(&mut world).unwrap();
    }
    world.run_for(600 * SECOND);
    for client in clients {
        let replies = client.disconnect(&mut world);
        assert!(replies.len() == 4 && replies.iter().all(|reply| reply.result.is_ok()));
    }
}
