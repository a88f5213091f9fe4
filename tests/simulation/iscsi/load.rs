//! Initiators that are alone, that compete, and that come and go.

use bareib_hosted::MachineConfig;
use bareib_simulation::World;
use bareib_simulation::iscsi::{Error, Login, Pdu, cdb};

use super::{Client, STORE, gauges, log_in, noise, open};
use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

const TASK_SET_FULL: u8 = 0x28;

/// An initiator that keeps writing one stretch of the export and reading it, and checks each read.
struct Worker {
    client: Client,
    lba: u64,
    data: Vec<u8>,
    depth: usize,
    submitted: usize,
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
        let (lba, data) = ((place * bytes / 512) as u64, noise(place as u64, bytes));
        client.write(world, lba, &data).good();
        Self { client, lba, data, depth, submitted: 0, done: 0 }
    }

    fn work(&mut self, world: &mut World) {
        while self.client.in_flight() < self.depth {
            let bytes = self.data.len();
            match self.submitted % 2 {
                0 => self.client.submit(&cdb(0x8a, self.lba, bytes / 512), &self.data, 0),
                _ => self.client.submit(&cdb(0x88, self.lba, bytes / 512), &[], bytes),
            };
            self.submitted += 1;
        }
        self.client.pump(world).unwrap();
        for outcome in self.client.outcomes.drain(..).filter(|it| it.status != TASK_SET_FULL) {
            let data = outcome.good();
            assert!(data.is_empty() || data == self.data);
            self.done += 1;
        }
    }
}

fn machine(memory_mib: usize) -> MachineConfig {
    let mut machine = MachineConfig::default();
    machine.memory_bytes = memory_mib << 20;
    machine
}

/// Runs until every worker has finished `count` commands.
#[track_caller]
fn work(world: &mut World, workers: &mut [Worker], count: usize) {
    world.run_until(SECOND, |world| {
        workers.iter_mut().for_each(|worker| worker.work(world));
        workers.iter().all(|worker| worker.done >= count)
    });
}

#[test]
fn d1_a_lone_block_is_written_and_read_at_once() {
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, hosts @ [store, _]) = World::of([&format!("{STORE} {mode}"), mode]);
        let (mut client, data) = (open(&mut world, hosts, 0), noise(1, 512));
        for is_write in [true, false] {
            let passes = world[store].passes;
            world.run_for(SECOND);
            assert!(world[store].passes < passes + 20, "an idle session keeps the node awake");
            let start = world.now();
            match is_write {
                true => _ = client.write(&mut world, 7, &data).good(),
                false => assert_eq!(client.read(&mut world, 7, 512).good(), data),
            }
            assert!(world.now() - start <= 10 * world.pass_time, "{:?}", world.now() - start);
        }
    }
}

#[test]
fn d2_a_ping_is_answered_promptly_under_full_load() {
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, hosts) = World::of([&format!("{STORE} {mode}"), mode]);
        let mut workers = [0, 1, 2].map(|place| {
            let client = open(&mut world, hosts, place);
            Worker::new(&mut world, client, place, 1 << 20, 32)
        });
        work(&mut world, &mut workers, 8);
        for turn in 0..workers.len() {
            let tag = workers[turn].client.send(Pdu::ping(b"alive?"));
            world.run_until(10 * MOMENT, |world| {
                workers.iter_mut().for_each(|worker| worker.work(world));
                !workers[turn].client.inbox.is_empty()
            });
            let answer = workers[turn].client.inbox.pop_front().unwrap();
            assert_eq!((answer.word(16), &answer.data[..]), (tag, &b"alive?"[..]));
        }
    }
}

#[test]
fn d3_a_thousand_sessions_that_end_anywhere_leave_nothing_behind() {
    let (mut world, hosts @ [store, host]) = World::of([STORE, ""]);
    let (mut random, address) = (fastrand::Rng::with_seed(1), world[store].address);
    let data = noise(1, 160 << 10);
    for round in 0..1000 {
        let mut client = match round % 5 {
            0 => Client::dial(&mut world, host, address),
            _ => open(&mut world, hosts, round % 3),
        };
        match round % 5 {
            0 => _ = client.send(Pdu::login(0x87, &Login::to("data").names())),
            1 => _ = client.submit(&cdb(0x88, 0, 1024), &[], 512 << 10),
            _ => _ = client.submit(&cdb(0x8a, 0, data.len() / 512), &data, 0),
        }
        if round % 5 == 4 {
            client.log_out(&mut world);
            continue;
        }
        if round % 5 != 1 && random.bool() {
            client.unsent.truncate(random.usize(..client.unsent.len()));
        }
        for _ in 0..random.u8(1..6) {
            client.push(&mut world).unwrap();
            world.run_for(world.pass_time);
        }
        if random.bool() { client.abort(&mut world) } else { client.close(&mut world) }
    }
    world.run_for(15 * SECOND);
    assert_eq!(gauges(&world, store), [0; 4]);
    assert_eq!(["iscsi_timeouts", "iscsi_evictions"].map(|name| world[store].count(name)), [0; 2]);
    open(&mut world, hosts, 0).read(&mut world, 0, 512).good();
}

#[test]
fn thirty_two_initiators_all_make_progress_in_256_mib() {
    let mut world = World::default();
    let store = world.add_machine(STORE, machine(256));
    let hosts = [world.add(""), world.add("")];
    world.await_links();
    let worker = |place: usize| {
        let client = open(&mut world, [store, hosts[place / 16]], place);
        Worker::new(&mut world, client, place, 256 << 10, 8)
    };
    let mut workers: Vec<_> = (0..32).map(worker).collect();
    work(&mut world, &mut workers, 16);
    let done: Vec<_> = workers.iter().map(|worker| worker.done).collect();
    assert!(done.iter().all(|&count| count <= 4 * 16), "{done:?}");
}

#[test]
fn stalled_initiators_starve_nobody_and_are_dropped_while_an_idle_one_stays() {
    let (mut world, [store, bad, good]) = World::of([STORE, "", ""]);
    let mut idle = open(&mut world, [store, good], 99);
    let mut stalled = Vec::from_iter((0..15).map(|isid| open(&mut world, [store, bad], isid)));
    for (index, client) in stalled.iter_mut().enumerate() {
        for _ in 0..4 {
            match index % 3 {
                0 => client.submit(&cdb(0x88, 0, 16384), &[], 8 << 20),
                1 => client.send(Pdu::command(0xa0, &cdb(0x8a, 0, 2048), 1 << 20)),
                _ => client.submit(&cdb(0x8a, 0, 256), &[0; 128 << 10], 0),
            };
        }
        client.unsent.truncate(1000);
        client.push(&mut world).unwrap();
    }
    world.run_for(SECOND);
    assert!(world[store].count("storage_buffers") > 40);

    let client = open(&mut world, [store, good], 98);
    let mut workers = [Worker::new(&mut world, client, 1, 1 << 20, 4)];
    work(&mut world, &mut workers, 16);
    let [worker] = workers;
    worker.client.log_out(&mut world);

    let passes = world[store].passes;
    world.run_for(28 * SECOND);
    assert!(world[store].passes < passes + 2000, "stalled initiators keep the node awake");
    assert_eq!(world[store].count("iscsi_timeouts"), 0);
    world.run_for(3 * SECOND);
    assert_eq!((world[store].count("iscsi_timeouts"), gauges(&world, store)), (15, [1, 0, 0, 1]));
    for _ in 0..60 {
        idle.pump(&mut world).unwrap();
        world.run_for(10 * SECOND);
    }
    idle.read(&mut world, 0, 512).good();
}

#[test]
fn one_address_cannot_keep_another_out() {
    let mut world = World::default();
    // An appliance has the connections that the greedy one needs.
    let [store, greedy, modest] = [128, 256, 128].map(|mib| world.add_machine(STORE, machine(mib)));
    world.await_links();
    let address = world[store].address;
    let patient = Client::dial(&mut world, modest, address);
    let mut held = Vec::from_iter((0..18).map(|isid| open(&mut world, [store, greedy], isid)));
    let one_more = log_in(&mut world, [store, greedy], Login { isid: 18, ..Login::to("data") });
    assert_eq!(one_more.err(), Some(Error::Refused(0x0302)));
    for _ in 0..20 {
        held.push(Client::dial(&mut world, greedy, address));
        world.run_for(MOMENT);
    }
    assert_eq!(world[store].count("iscsi_evictions"), 11);
    let mut client = patient.log_in(&mut world, Login { isid: 99, ..Login::to("data") }).unwrap();
    client.read(&mut world, 0, 512).good();
}
