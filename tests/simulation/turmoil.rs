//! Faults of every kind at random moments. Once they stop, all must work again, with nothing leaked.

use bareib_connectx::Fault;
use bareib_infiniband::PortNumber;
use bareib_tests::{HostId, Treatment, World};
use fastrand::Rng;

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

const SEEDS: u64 = 16;
const FAULTS: usize = 30;
/// RST2INIT, INIT2RTR, RTR2RTS and 2ERR.
const QUEUE_PAIR_COMMANDS: [u16; 4] = [0x19, 0x1a, 0x1b, 0x1e];
/// Counters that show the faults to have struck home.
const SETBACKS: [&str; 4] = ["failures", "cm_broken", "mad_timeouts", "tx_errors"];

fn strike(world: &mut World, host: HostId, random: &mut Rng) {
    let (now, adapter) = (world.now(), world[host].machine.adapter());
    match random.u8(..12) {
        0 => world.subnet.fabric().pull(now, adapter, PortNumber(1)),
        1..4 => world.subnet.fabric().plug(now, adapter, PortNumber(1)).unwrap(),
        4 => world.subnet.fabric().stop_manager(),
        5..7 => world.subnet.fabric().start_manager(now),
        7 => world[host].inject(Fault::FirmwareError),
        8 => world[host].inject(Fault::DatagramSendError),
        9 => {
            let opcode = random.choice(QUEUE_PAIR_COMMANDS).unwrap();
            world[host].inject(Fault::FailCommand { opcode, status: 1 });
        }
        _ => {
            let (mut random, loss_percent) = (random.fork(), random.choice([0, 5, 30]).unwrap());
            world.tap::<()>(move |_, _| match random.u8(..100) < loss_percent {
                true => Treatment::Drop,
                false => Treatment::Pass,
            });
        }
    }
}

#[test]
fn nodes_recover_unaided_from_any_run_of_faults() {
    let mut suffered = [0; SETBACKS.len()];
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let (mut world, hosts) = World::of([CONNECTED, CONNECTED, DATAGRAM]);
        let mut pairs = Vec::new();
        for (index, host) in hosts.into_iter().enumerate() {
            let next = hosts[(index + 1) % hosts.len()];
            let line = format!("ping -q -i 0.3 -s 2000 {}\r", world[next].address);
            world[host].type_bytes(line.as_bytes());
            pairs.push((host, next));
        }
        for _ in 0..FAULTS {
            let longest = random.choice([MOMENT, 20 * MOMENT, 3 * SECOND]).unwrap();
            world.run_for(longest * random.u32(..100) / 100);
            strike(&mut world, random.choice(hosts).unwrap(), &mut random);
        }

        world.subnet.fabric().clear_filter();
        world.subnet.fabric().start_manager(world.now());
        for host in hosts {
            let adapter = world[host].machine.adapter();
            world.subnet.fabric().plug(world.now(), adapter, PortNumber(1)).unwrap();
        }
        // The longest pause before a card's restart, and then a few checks of each neighbour.
        world.run_for(80 * SECOND);
        hosts.into_iter().for_each(|host| world[host].type_bytes(b"\x03"));
        world.run_for(10 * SECOND);
        for host in hosts {
            assert_eq!(
                ["send_buffers", "mad_transactions"].map(|it| world[host].count(it)),
                [0; 2]
            );
        }
        for (from, to) in pairs {
            world.ping(from, to, 2000);
        }
        world.ping(hosts[1], hosts[0], 65492);
        for (total, name) in suffered.iter_mut().zip(SETBACKS) {
            *total += hosts.map(|host| world[host].count(name)).iter().sum::<u64>();
        }
    }
    assert!(!suffered.contains(&0), "{suffered:?}");
}
