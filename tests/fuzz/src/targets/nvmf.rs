//! The NVMe over Fabrics target in a whole node, facing a host that sends any commands and bytes.

use std::time::Duration;

use bareib_hosted::MachineConfig;
use bareib_simulation::nvme::{
    Command, Controller, DISCOVERY, Pdu, Queue, TcpTerms, Terms, Transport, number,
};
use bareib_simulation::rdma::Kit;
use bareib_simulation::{HostId, World};

use crate::Target;
use crate::input::{Input, piece};

pub(super) const TARGET: Target = Target { name: "nvmf", run, seeds, quick_cases: 30 };

const SETTINGS: &str = "name=store allow=10.0.0.2 export.a=ram:512K export.b=ram:4K \
    export.b.dhchap=DHHC-1:00:J0qR2WNHWlQcsHLbbnAJ90qQOCgwxh9SLRo7BIMIUsGJ8cUH:";
const MEMORY_BYTES: usize = 320 << 10;
const MOMENT: Duration = Duration::from_millis(2);
/// These bound the cost of one input.
const MAX_MESSAGES: usize = 300;
const MAX_CONNECTIONS: usize = 30;

/// The queues that a burst can go to: one without a Connect, one whose host has yet to prove itself,
/// that of discovery, and the two of a controller.
const FRESH: u8 = 0;
const UNPROVEN: u8 = 1;
const LISTING: u8 = 2;
const ADMIN: u8 = 3;
const IO: u8 = 4;
/// Added to one of those, the messages go as they are. Otherwise each is a command and its data, and
/// gets a sound ID, SGL and frame.
const RAW: u8 = 5;
const HANG_UP: u8 = 10;
const WAIT: u8 = 11;

struct Rig {
    world: World,
    hosts: [HostId; 2],
    transport: Transport,
    /// The step that they were made for, and the queues, of which the last is spoken to.
    caller: Option<(u8, Vec<Queue>)>,
    connections: usize,
    is_deep: bool,
}

impl Rig {
    fn say(&mut self, step: u8, mut bytes: Vec<u8>) {
        if self.caller.as_ref().is_none_or(|(own, _)| *own != step) {
            self.hang_up();
            self.caller = Some((step, self.call(step % RAW)));
        }
        let queue = self.caller.as_mut().and_then(|(_, queues)| queues.last_mut()).unwrap();
        if step >= RAW {
            queue.send_bytes(&bytes);
        } else {
            bytes.resize(bytes.len().max(64), 0);
            let command = Command::new(0).with(0, &bytes[..64]);
            queue.submit(match bytes[if bytes[0] == 0x7f { 4 } else { 0 }] & 3 {
                1 => command.sending(&bytes[64..]),
                2 => command.fetching(number(&bytes[32..35]) as usize % MEMORY_BYTES),
                _ => command,
            });
        }
        self.wait(MOMENT);
    }

    fn call(&mut self, kind: u8) -> Vec<Queue> {
        let (world, [store, host]) = (&mut self.world, self.hosts);
        world.run_until(Duration::from_secs(60), |world| {
            Kit::tidy(&mut world[host]) && world[store].count("nvmf_queues") == 0
        });
        self.connections += 1;
        let mut terms = Terms::new(
            world[store].address,
            self.transport,
            if kind == UNPROVEN { "b" } else { "a" },
        );
        if kind <= UNPROVEN {
            let mut queue = Queue::dial(world, host, terms.target, self.transport, 0).unwrap();
            queue.run(
                world,
                if kind == FRESH { Command::new(0x18) } else { terms.connect(0, 0xffff) },
            );
            return vec![queue];
        } else if kind == LISTING {
            (terms.subsystem, terms.queues) = (DISCOVERY.into(), 0);
        }
        let Controller { admin, io: mut queues, .. } =
            Controller::connect(world, host, terms).unwrap();
        queues.insert(if kind == IO { 0 } else { queues.len() }, admin);
        queues
    }

    fn wait(&mut self, time: Duration) {
        let Some((step, queues)) = &mut self.caller else { return self.world.run_for(time) };
        let (queue, end, mut is_alive) =
            (queues.last_mut().unwrap(), self.world.now() + time, true);
        self.world.run_until(time, |world| {
            is_alive = queue.pump(world).is_ok();
            !is_alive || world.now() >= end
        });
        self.is_deep |= queue.completions.drain(..).any(|it| it.status == 0);
        let clients = self.world[self.hosts[0]].count("storage_clients");
        assert!(clients == 0 || !matches!(*step % RAW, UNPROVEN | LISTING), "a stranger is in");
        if !is_alive {
            self.hang_up();
        }
    }

    fn hang_up(&mut self) {
        self.caller
            .take()
            .into_iter()
            .flat_map(|(_, queues)| queues)
            .for_each(|it| it.close(&mut self.world));
    }
}

/// The first byte chooses the transport: TCP with each set of digests, or else RDMA.
fn run(bytes: &[u8]) -> bool {
    let (mut world, mut machine) = (World::default(), MachineConfig::default());
    machine.profile.firmware_pages = 1;
    let store = world.add_machine(SETTINGS, machine.clone());
    let host = world.add_initiator("", machine, (2, MEMORY_BYTES));
    world.await_links();
    world[store].set_entropy(|| Some(0x5a5a_0123_4567_89ab));
    let (mut input, mut messages) = (Input::new(bytes), 0..MAX_MESSAGES);
    let transport = match input.u8(..8) {
        digests @ ..4 => Transport::Tcp(TcpTerms { digests, capsule_bytes: 2048, pdu_bytes: 1000 }),
        _ => Transport::Rdma,
    };
    let mut rig = Rig {
        world,
        hosts: [store, host],
        transport,
        caller: None,
        connections: 0,
        is_deep: false,
    };
    while let Some(step) = input.step(WAIT + 1).filter(|_| messages.next().is_some()) {
        match step {
            HANG_UP => rig.hang_up(),
            WAIT => rig.wait(input.pause()),
            _ => {
                for (bytes, _) in input.burst().into_iter().zip(&mut messages) {
                    if rig.connections < MAX_CONNECTIONS {
                        rig.say(step, bytes);
                    }
                }
            }
        }
    }

    rig.hang_up();
    rig.world.run_for(Duration::from_secs(60));
    let held =
        ["storage_clients", "storage_buffers", "storage_operations", "rdma_in_use", "nvmf_queues"];
    assert_eq!(held.map(|gauge| rig.world[store].count(gauge)), [0; 5]);
    rig.is_deep
}

fn seeds() -> Vec<Vec<u8>> {
    let say = |step, variants, command: Command| {
        let entry = command.clone().with_dword(8, command.read_bytes as u32).entry;
        piece(&[step, variants, 1], &[&entry[..], &command.out].concat())
    };
    let authenticate = |start: &[u8], bytes: usize| {
        let command = |kind, bytes: usize| {
            Command::fabrics(kind).with(41, &[1, 1, 0xe9]).with_dword(11, bytes as u32)
        };
        let message = [start, &vec![1; bytes - start.len()]].concat();
        [
            say(UNPROVEN, 3, command(5, bytes).sending(&message)),
            say(UNPROVEN, 0, command(6, 512).fetching(512)),
            vec![WAIT, 5],
        ]
        .concat()
    };
    let write = Command::write(1, &[7; 3072]);
    let dialogues = [
        vec![
            say(IO, 10, write.clone()),
            say(IO, 10, Command::read(1, 300 << 10)),
            say(IO, 10, Command::deallocate(&[(1, 2), (8, 8)])),
            say(IO, 5, Command::on_blocks(8, 1, 9)),
        ],
        vec![
            say(IO, 5, Command::reservation(0x0d, 0, 0, &[0, 1])),
            say(IO, 9, Command::reservation(0x11, 0, 1, &[1, 1])),
            say(IO, 5, Command::io(0x0e).with_dword(10, 63).with_dword(11, 1).fetching(256)),
            say(IO, 5, Command::reservation(0x15, 0, 1, &[1])),
        ],
        vec![
            say(ADMIN, 10, Command::identify(3, 1)),
            say(ADMIN, 10, Command::log(2, 0, 512)),
            say(ADMIN, 10, Command::set_feature(0x0b, 1 << 8)),
            say(ADMIN, 6, Command::new(0x0c)),
            say(ADMIN, 10, Command::fabrics(4).with_dword(11, 0x1c)),
            say(LISTING, 20, Command::log(0x70, 1024, 8192)),
        ],
        vec![
            say(FRESH, 5, Terms::new([10, 0, 0, 1], Transport::Rdma, "a").connect(0, 0xffff)),
            authenticate(&[0, 0, 0, 0, 7, 0, 0, 1, 1, 0, 1, 1], 72),
            authenticate(&[1, 2, 0, 0, 7, 0, 32, 0, 1, 0, 0, 1], 336),
        ],
    ];
    let mut seeds = Vec::from_iter(
        dialogues.iter().flat_map(|steps| [3, 4].map(|way| [vec![way], steps.concat()].concat())),
    );
    let raw = |variants, bytes: &[u8]| piece(&[RAW + IO, variants, 1], bytes);
    let [whole, head, data] = [
        Pdu::command(&write, 1, true),
        Pdu::command(&write, 1, false),
        Pdu::data(1, 0, 0, &write.out),
    ];
    seeds.push(
        [
            vec![0],
            raw(0, &head.to_bytes(0)),
            raw(10, &data.to_bytes(0)),
            raw(10, &whole.to_bytes(0)),
        ]
        .concat(),
    );
    seeds.push([vec![4], raw(20, &[whole.fields, whole.data].concat())].concat());
    seeds
}
