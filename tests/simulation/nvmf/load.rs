//! Many hosts, and many requests.

use bareib_fabric::Fabric;
use bareib_hosted::{MachineConfig, Subnet};
use bareib_simulation::World;
use bareib_simulation::nvme::{Command, Controller, Terms, Transport};

use super::{BOTH, STORE, Site, TCP, appliance, noise};
use crate::{MOMENT, SECOND};

const HOSTS: usize = 64;
const QUEUES: usize = 4;
const DEPTH: usize = 4;
const BYTES: usize = 16 << 10;

#[test]
fn sixty_four_hosts_with_four_queues_each_all_make_progress() {
    let mut world = World::on(Subnet::with_fabric(Fabric::with_cables(HOSTS + 1)));
    world.subnet.fabric().start_manager(world.now());
    // Each round visits every node, so there should be few.
    world.pass_time = MOMENT / 4;
    let (mut large, mut small) = (appliance(), MachineConfig::default());
    (large.memory_bytes, small.profile.firmware_pages) = (768 << 20, 1);
    let store = world.add_machine(STORE, large);
    let machines = Vec::from_iter(
        (0..HOSTS).map(|_| world.add_initiator("", small.clone(), (1 + QUEUES, 128 << 10))),
    );
    world.await_links();
    for transport in BOTH {
        let mut hosts = Vec::from_iter(machines.iter().map(|&machine| {
            let terms = Terms::new(world[store].address, transport, "data");
            let terms = Terms {
                host: format!("nqn.2026-12.local.bareib:{machine:?}"),
                queues: QUEUES,
                ..terms
            };
            Controller::dial(&mut world, machine, terms).unwrap()
        }));
        world.run_until(20 * SECOND, |world| {
            hosts.iter_mut().for_each(|host| host.pump(world).unwrap());
            hosts.iter().all(Controller::is_ready)
        });
        assert_eq!(world[store].count("nvmf_queues"), (HOSTS * (1 + QUEUES)) as u64);

        // Each queue writes a place of its own, and from then on reads and writes it in turn.
        let data = Vec::from_iter(
            (0..HOSTS * QUEUES).map(|place| noise(world.now().as_nanos() + place as u64, BYTES)),
        );
        let mut counts = vec![(0, 0); data.len()];
        world.run_until(20 * SECOND, |world| {
            for (place, queue) in hosts.iter_mut().flat_map(|host| &mut host.io).enumerate() {
                let ((begun, done), lba) = (&mut counts[place], (place * BYTES / 512) as u64);
                while *begun < *done + if *done == 0 { 1 } else { DEPTH } {
                    queue.submit(if *begun % 2 == 0 {
                        Command::write(lba, &data[place])
                    } else {
                        Command::read(lba, BYTES)
                    });
                    *begun += 1;
                }
                queue.pump(world).unwrap();
                for read in queue.completions.drain(..).map(|it| it.good()) {
                    assert!(read.is_empty() || read == data[place]);
                    *done += 1;
                }
            }
            counts.iter().map(|it| it.1).sum::<usize>() >= 30 * counts.len()
        });
        assert!(counts.iter().all(|it| it.1 >= 8), "{transport:?}: {counts:?}");
        hosts.into_iter().for_each(|host| host.close(&mut world));
        world.run_until(25 * SECOND, |world| world[store].count("nvmf_queues") == 0);
    }
}

#[test]
fn a_trickle_from_a_deep_queue_is_gathered_and_a_lone_request_never_waits() {
    let mut site = Site::new("nap=8ms");
    let mut host = site.open(TCP);
    for _ in 0..400 {
        host.run(&mut site.world, Command::read(0, 4096)).good();
    }
    assert_eq!(site.count("naps"), 0);
    let before = site.count("send_doorbells");
    for _ in 0..2000 {
        host.io[0].submit(Command::read(0, 4096));
        host.pump(&mut site.world).unwrap();
        site.world.run_for(MOMENT / 8);
    }
    host.io[0].wait(&mut site.world, |it| it.completions.len() == 2000).unwrap();
    assert!(site.count("send_doorbells") - before < 600);

    site.world.run_for(SECOND);
    let (naps, start) = (site.count("naps"), site.world.now());
    host.run(&mut site.world, Command::read(0, 4096)).good();
    assert!(site.world.now() - start < MOMENT && site.count("naps") == naps);
}

#[test]
fn requests_over_rdma_are_never_left_to_gather() {
    let mut site = Site::new("nap=8ms");
    let mut host = site.open(Transport::Rdma);
    for _ in 0..600 {
        host.io[0].submit(Command::read(0, 4096));
        host.pump(&mut site.world).unwrap();
        site.world.run_for(MOMENT / 8);
    }
    host.io[0].wait(&mut site.world, |it| it.completions.len() == 600).unwrap();
    assert_eq!(site.count("naps"), 0);
}
