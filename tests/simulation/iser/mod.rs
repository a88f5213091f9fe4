//! The iSER target in a whole node.

mod access;
mod faults;
mod opening;
mod serving;

use bareib_drive::{Namespace, Profile};
use bareib_hosted::MachineConfig;
use bareib_infiniband::PortNumber;
use bareib_simulation::iscsi::{Error, Login};
use bareib_simulation::iser::{Initiator, login};
use bareib_simulation::rdma::{Kit, MEMORY_BYTES};
use bareib_simulation::{HostId, World};

use crate::SECOND;
use crate::iscsi::noise;

const STORE: &str = "name=store export.data=serial:MODEL0001 allow=10.0.0.0/24";

/// An appliance of 128 MiB with a drive, and two hosts with initiators.
struct Site {
    world: World,
    store: HostId,
    hosts: [HostId; 2],
}

impl Site {
    fn new(settings: &str) -> Self {
        Self::with(settings, (4, MEMORY_BYTES))
    }

    fn with(settings: &str, kit: (usize, usize)) -> Self {
        let (mut world, mut machine) = (World::default(), MachineConfig::default());
        let mut drive = Profile::default();
        drive.namespaces = vec![Namespace::new(1, 8 << 20, 512)];
        machine.drives = vec![drive];
        let store = world.add_machine(&format!("{STORE} {settings}"), machine);
        let hosts =
            [(); 2].map(|()| world.add_initiator("iperf=off", MachineConfig::default(), kit));
        world.await_links();
        Self { world, store, hosts }
    }

    #[track_caller]
    fn dial(&mut self, host: usize) -> Initiator {
        let address = self.world[self.store].address;
        Initiator::dial(&mut self.world, self.hosts[host], address).unwrap()
    }

    #[track_caller]
    fn log_in(&mut self, host: usize, login: Login<'_>) -> Result<Initiator, Error> {
        self.dial(host).log_in(&mut self.world, login)
    }

    #[track_caller]
    fn open(&mut self, isid: u16) -> Initiator {
        self.log_in(0, Login { isid, ..login("data") }).unwrap()
    }

    fn pull_cable(&self, host: usize) {
        let adapter = self.world[self.hosts[host]].machine.adapter();
        let now = self.world.now();
        self.world.subnet.fabric().pull(now, adapter, PortNumber(1));
    }

    fn count(&self, name: &str) -> u64 {
        self.world[self.store].count(name)
    }

    #[track_caller]
    fn assert_logged(&self, text: &str) {
        assert!(self.world[self.store].transcript().contains(text), "{text}");
    }

    /// Insists that the appliance soon holds nothing but so many idle sessions.
    #[track_caller]
    fn assert_holds(&mut self, sessions: u64) {
        let held = ["storage_clients", "rdma_in_use", "storage_buffers", "storage_operations"];
        self.world.run_until(25 * SECOND, |world| {
            self.hosts.iter().all(|&host| Kit::tidy(&mut world[host]))
                && held.map(|name| world[self.store].count(name)) == [sessions, sessions, 0, 0]
        });
    }
}
