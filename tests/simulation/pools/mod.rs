//! Pools and volumes in a whole node, and what its administrator is told.

mod access;
mod damage;
mod health;
mod power_cuts;
mod release;
mod ssh;
mod volumes;

use bareib_drive::{Namespace, Profile};
use bareib_hosted::MachineConfig;
use bareib_simulation::iscsi::{self, Login};
use bareib_simulation::nbd::{self, Replies, Request};
use bareib_simulation::nvme::{self, Controller, Terms};
use bareib_simulation::{HostId, World};
use serde_json::Value;

use crate::SECOND;
use crate::nvmf::TCP;

const STORE: &str = "name=store allow=10.0.0.0/24 pool.p=serial:MODEL0001";
const MIB: u64 = 1 << 20;
/// Where the two copies of the records are.
const RECORDS: [u64; 2] = [MIB, 5 * MIB];
/// What a pool keeps for itself.
const OVERHEAD_MIB: u64 = 10;

/// An appliance and a client.
struct Site {
    world: World,
    store: HostId,
    host: HostId,
    settings: String,
    namespace: Namespace,
}

fn drive(mib: u64) -> Profile {
    let mut drive = Profile::default();
    drive.namespaces = vec![Namespace::new(1, mib * MIB, 512)];
    drive
}

impl Site {
    fn on(drive: Profile, settings: &str) -> Self {
        let (mut world, mut machine) = (World::default(), MachineConfig::default());
        let (namespace, settings) = (drive.namespaces[0].clone(), format!("{STORE} {settings}"));
        (machine.drives, machine.memory_bytes) = (vec![drive], 192 << 20);
        let (store, host) = (world.add_machine(&settings, machine), world.add(""));
        let mut site = Self { world, store, host, settings, namespace };
        site.await_start();
        site
    }

    /// With an empty pool of 32 MiB, in which `commands` have been run.
    #[track_caller]
    fn with(commands: &[&str]) -> Self {
        let mut site = Self::on(drive(32 + OVERHEAD_MIB), "");
        site.ok("pool init p");
        commands.iter().for_each(|command| _ = site.ok(command));
        site
    }

    fn await_start(&mut self) {
        self.world.await_links();
        self.world.run_for(SECOND);
        self.world[self.store].set_entropy(|| Some(fastrand::u64(..)));
    }

    fn cut_power(&mut self) {
        self.world.cut_power(self.store, &self.settings);
        self.await_start();
    }

    #[track_caller]
    fn ok(&mut self, command: &str) -> String {
        let (status, output) = self.world.command(self.store, command);
        assert_eq!(status, 0, "{command}: {output}");
        output
    }

    #[track_caller]
    fn refused(&mut self, command: &str, reason: &str) {
        let (status, output) = self.world.command(self.store, command);
        assert!(status != 0 && output.contains(reason), "{command}: {status}, {output}");
    }

    #[track_caller]
    fn list(&mut self, command: &str) -> Vec<Value> {
        let output = self.ok(&format!("{command} --json"));
        let line = output.lines().find(|it| it.starts_with("[{") || it.starts_with("[]"));
        serde_json::from_str(line.unwrap()).unwrap()
    }

    #[track_caller]
    fn assert_logged(&self, text: &str) {
        assert!(self.world[self.store].transcript().contains(text), "{text}");
    }

    fn contents(&self, offset: u64, bytes: u64) -> Vec<u8> {
        self.world[self.store].machine.drive(0).contents(self.namespace.id, offset, bytes as usize)
    }

    fn overwrite(&self, offset: u64, data: &[u8]) {
        self.world[self.store].machine.drive(0).overwrite(self.namespace.id, offset, data);
    }

    fn nbd(&mut self, volume: &str) -> Result<nbd::Client, nbd::Error> {
        nbd::Client::connect(&mut self.world, self.host, self.store, volume, Replies::Simple)
    }

    fn iscsi(&mut self, login: Login<'_>) -> Result<iscsi::Initiator<World>, iscsi::Error> {
        let address = self.world[self.store].address;
        iscsi::Initiator::dial(&mut self.world, self.host, address).log_in(&mut self.world, login)
    }

    fn nvme(&mut self, volume: &str) -> Result<Controller, nvme::Error> {
        let terms = Terms::new(self.world[self.store].address, TCP, volume);
        Controller::connect(&mut self.world, self.host, terms)
    }

    #[track_caller]
    fn write(&mut self, volume: &str, offset: u64, data: &[u8]) {
        let mut client = self.nbd(volume).unwrap();
        client.run(&mut self.world, &Request::write(offset, data)).unwrap();
        client.disconnect(&mut self.world);
    }

    /// All of a volume, as a client reads it.
    #[track_caller]
    fn read(&mut self, volume: &str) -> Vec<u8> {
        let mut client = self.nbd(volume).unwrap();
        let request = Request::read(0, client.bytes as usize);
        let data = client.run(&mut self.world, &request).unwrap();
        client.disconnect(&mut self.world);
        data
    }
}
