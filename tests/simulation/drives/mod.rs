//! Whole nodes with modelled NVMe drives, as their clients see them.

mod failures;
mod load;
mod naming;
mod nvme;
mod power_cuts;
mod restarts;
mod scsi;
mod shutdown;

use bareib_drive::Profile;
use bareib_hosted::MachineConfig;
use bareib_simulation::ledger::Errand;
use bareib_simulation::nbd::{self, Replies};
use bareib_simulation::{HostId, World};

/// A client, and a server with drives.
struct Site {
    world: World,
    client: HostId,
    server: HostId,
    settings: String,
    /// How many iSCSI sessions there have been.
    sessions: u16,
}

impl Site {
    fn new(exports: &str, drives: Vec<Profile>, seed: u64) -> Self {
        let mut world = World::default();
        let mut config = MachineConfig::default();
        // Filling and checking a real firmware's pages would take most of a seed's time.
        config.profile.firmware_pages = 1;
        let client = world.add_initiator("", config.clone(), (8, 256 << 10));
        (config.drives, config.seed) = (drives, seed);
        let settings = format!("name=store allow=10.0.0.0/24 {exports}");
        let server = world.add_machine(&settings, config);
        world.await_links();
        Self { world, client, server, settings, sessions: 0 }
    }

    #[track_caller]
    fn assert_logged(&self, text: &str) {
        assert!(self.world[self.server].transcript().contains(text), "{text}");
    }
}

/// A connection to an export, in any protocol.
trait Initiator {
    fn connect(site: &mut Site, export: &str) -> Self;

    /// Returns a number by which its answer is known.
    fn begin(&mut self, errand: &Errand) -> u64;

    /// What has been answered: with the data of a read, or with `None` for an I/O error.
    fn answers(&mut self, world: &mut World) -> Vec<(u64, Option<Vec<u8>>)>;

    fn abort(self, world: &mut World);
}

impl Initiator for nbd::Client {
    fn connect(site: &mut Site, export: &str) -> Self {
        Self::connect(&mut site.world, site.client, site.server, export, Replies::Simple).unwrap()
    }

    fn begin(&mut self, errand: &Errand) -> u64 {
        self.submit(&errand.for_nbd())
    }

    fn answers(&mut self, world: &mut World) -> Vec<(u64, Option<Vec<u8>>)> {
        self.pump(world).unwrap();
        let only_io_errors = |error: &nbd::Error| assert_eq!(*error, nbd::IO_ERROR);
        let replies = std::iter::from_fn(|| self.next_reply());
        replies.map(|reply| (reply.cookie, reply.result.inspect_err(only_io_errors).ok())).collect()
    }

    fn abort(self, world: &mut World) {
        self.abort(world);
    }
}
