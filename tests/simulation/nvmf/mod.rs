//! The NVMe over Fabrics target in a whole node.

mod access;
mod events;
mod faults;
mod load;
mod serving;
mod traps;

use bareib_drive::{Namespace, Profile};
use bareib_hosted::MachineConfig;
use bareib_simulation::nvme::{Controller, DISCOVERY, Error, Queue, TcpTerms, Terms, Transport};
use bareib_simulation::rdma::{Kit, MEMORY_BYTES};
use bareib_simulation::{HostId, World};

use crate::SECOND;
use crate::iscsi::noise;

const STORE: &str = "name=store export.data=serial:MODEL0001 allow=10.0.0.0/24";
const DISK_BYTES: u64 = 16 << 20;
pub(crate) const TCP: Transport = Transport::Tcp(TcpTerms::PLAIN);
pub(crate) const BOTH: [Transport; 2] = [Transport::Rdma, TCP];

/// An appliance of 128 MiB with a drive, and two hosts.
struct Site {
    world: World,
    store: HostId,
    hosts: [HostId; 2],
}

fn appliance() -> MachineConfig {
    let (mut machine, mut drive) = (MachineConfig::default(), Profile::default());
    drive.namespaces = vec![Namespace::new(1, DISK_BYTES, 512)];
    machine.drives = vec![drive];
    machine
}

impl Site {
    fn new(settings: &str) -> Self {
        let mut world = World::default();
        let store = world.add_machine(&format!("{STORE} {settings}"), appliance());
        let mut machine = MachineConfig::default();
        machine.memory_bytes *= 2;
        let hosts = [(); 2].map(|()| world.add_initiator("", machine.clone(), (16, MEMORY_BYTES)));
        world.await_links();
        world[store].set_entropy(|| Some(fastrand::u64(..)));
        Self { world, store, hosts }
    }

    fn terms(&self, transport: Transport, export: &str) -> Terms {
        Terms::new(self.world[self.store].address, transport, export)
    }

    fn connect(&mut self, host: usize, terms: Terms) -> Result<Controller, Error> {
        Controller::connect(&mut self.world, self.hosts[host], terms)
    }

    #[track_caller]
    fn open(&mut self, transport: Transport) -> Controller {
        self.connect(0, self.terms(transport, "data")).unwrap()
    }

    /// The second host's, under a name of its own.
    #[track_caller]
    fn open_other(&mut self, transport: Transport) -> Controller {
        let host = "nqn.2026-12.local.bareib:other".into();
        self.connect(1, Terms { host, ..self.terms(transport, "data") }).unwrap()
    }

    #[track_caller]
    fn discover(&mut self, host: usize, transport: Transport) -> Controller {
        let terms = Terms { subsystem: DISCOVERY.into(), queues: 0, ..self.terms(transport, "") };
        self.connect(host, terms).unwrap()
    }

    /// A connection of the first host, with no Connect.
    fn dial(&mut self, transport: Transport, id: u16) -> Queue {
        let target = self.terms(transport, "").target;
        Queue::dial(&mut self.world, self.hosts[0], target, transport, id).unwrap()
    }

    fn count(&self, name: &str) -> u64 {
        self.world[self.store].count(name)
    }

    fn contents(&self, offset: u64, bytes: usize) -> Vec<u8> {
        self.world[self.store].machine.drive(0).contents(1, offset, bytes)
    }

    #[track_caller]
    fn assert_logged(&self, text: &str) {
        assert!(self.world[self.store].transcript().contains(text), "{text}");
    }

    /// Insists that the appliance soon holds nothing but so many idle controllers of one I/O queue.
    #[track_caller]
    fn assert_holds(&mut self, controllers: u64) {
        let held = ["storage_clients", "nvmf_queues", "storage_buffers", "storage_operations"];
        self.world.run_until(25 * SECOND, |world| {
            self.hosts.iter().all(|&host| Kit::tidy(&mut world[host]))
                && held.map(|name| world[self.store].count(name))
                    == [controllers, 2 * controllers, 0, 0]
        });
    }
}

/// The subsystem and the address of each entry of the discovery log.
#[track_caller]
pub(crate) fn listed(world: &mut World, discovery: &mut Controller) -> Vec<String> {
    let log =
        discovery.admin.run(world, bareib_simulation::nvme::Command::log(0x70, 0, 16 << 10)).good();
    let text =
        |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches([' ', '\0']).to_owned();
    let entries = log.chunks(1024).skip(1).take(log[8].into());
    let describe = |it: &[u8]| {
        let subsystem = text(&it[256..512]);
        format!(
            "{} {}:{}",
            subsystem.rsplit('.').next().unwrap(),
            text(&it[512..768]),
            text(&it[32..64])
        )
    };
    entries.map(describe).collect()
}
