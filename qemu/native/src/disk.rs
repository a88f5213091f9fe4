//! NVMe requests to a whole node with a modelled drive, measured a slice at a time.

use std::time::Duration;

use bareib_drive::{Namespace, Profile};
use bareib_hosted::MachineConfig;
use bareib_node::Settings;
use bareib_simulation::nvme::{Command, Controller, TcpTerms, Terms, Transport};
use bareib_simulation::{HostId, World};

use crate::floor::Floor;
use crate::{Error, cycles};

const EXPORT: &str = "name=store export.data=serial:MODEL0001 allow=10.0.0.2";
const DISK_BYTES: usize = 8 << 20;
const MEMORY_BYTES: usize = 256 << 20;
/// Under a millisecond of the node's time.
const SLICE_BYTES: usize = 4 << 20;
/// These touch every buffer, and open TCP's window.
const WARM_UP_SLICES: usize = 12;
/// As for a stream. Within it, the drive answers all that it has.
const ROUND_TIME: Duration = Duration::from_micros(200);
const TIMEOUT: Duration = Duration::from_secs(60);

/// What a host keeps asking for.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// Over RDMA, or else over TCP.
    pub is_rdma: bool,
    /// Writes, or else reads.
    pub is_write: bool,
    /// The size of each request.
    pub bytes: usize,
}

impl Load {
    /// How many requests are out at once.
    pub const DEPTH: usize = 32;
}

/// What some megabytes of requests have cost.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DiskSlice {
    /// The node's cycles for each request.
    pub cycles: f64,
    /// How often it touched a register of the card or the drive, for each request.
    pub register_accesses: f64,
    /// As in a stream's [`Slice`](crate::Slice).
    pub floors: [f64; 2],
}

/// An appliance, and a host that keeps it busy. They are built on the stack.
pub struct Disk {
    world: World,
    store: HostId,
    host: Controller,
    load: Load,
    data: Vec<u8>,
    submitted: usize,
    completed: usize,
    floor: Floor,
}

impl Disk {
    /// Boots both nodes with `settings`, connects them and warms them up.
    pub fn start(settings: &str, load: Load) -> Result<Self, Error> {
        let own = format!("{EXPORT} {settings}");
        Settings::default().apply(own.as_bytes()).map_err(|it| Error::Start(it.to_string()))?;
        let (mut world, mut machine, mut drive) =
            (World::default(), MachineConfig::default(), Profile::default());
        (world.pass_time, machine.memory_bytes) = (ROUND_TIME, MEMORY_BYTES);
        drive.namespaces = vec![Namespace::new(1, DISK_BYTES as u64, 512)];
        drive.latency = Duration::ZERO..=Duration::ZERO;
        let mut appliance = machine.clone();
        appliance.drives = vec![drive];
        let store = world.add_machine(&own, appliance);
        let client = world.add_initiator(settings, machine, (2, (Load::DEPTH + 1) * load.bytes));
        world[store].machine.set_meter(cycles::now);
        world.run_for(TIMEOUT / 10);
        let transport =
            if load.is_rdma { Transport::Rdma } else { Transport::Tcp(TcpTerms::PLAIN) };
        let terms = Terms::new(world[store].address, transport, "data");
        let host = Controller::connect(&mut world, client, terms)
            .map_err(|it| Error::Disk(format!("{it:?}")))?;
        let (data, floor) = (vec![0x5a; load.bytes], Floor::new(SLICE_BYTES));
        let mut disk = Self { world, store, host, load, data, submitted: 0, completed: 0, floor };
        (0..WARM_UP_SLICES).try_for_each(|_| disk.slice().map(drop))?;
        Ok(disk)
    }

    /// Runs the next slice.
    pub fn slice(&mut self) -> Result<DiskSlice, Error> {
        let Self { world, store, host, load, data, submitted, completed, floor } = self;
        let totals =
            |world: &World| [world[*store].ticks, world[*store].machine.register_accesses()];
        let (before, first, mut outcome) = (totals(world), *completed, Ok(()));
        world.run_until(TIMEOUT, |world| {
            // The link is never the limit: all that a node has posted arrives before its peer's next pass.
            while world.subnet.poll() {}
            outcome = host.pump(world).map_err(|it| format!("{it:?}"));
            for completion in host.io[0].completions.drain(..) {
                *completed += 1;
                if completion.status != 0 {
                    outcome = Err(format!("status {:#x}", completion.status));
                }
            }
            while *submitted < *completed + Load::DEPTH {
                let lba = (*submitted * load.bytes % DISK_BYTES / 512) as u64;
                host.io[0].submit(if load.is_write {
                    Command::write(lba, data)
                } else {
                    Command::read(lba, load.bytes)
                });
                *submitted += 1;
            }
            outcome =
                outcome.clone().and_then(|()| host.pump(world).map_err(|it| format!("{it:?}")));
            while world.subnet.poll() {}
            outcome.is_err() || (*completed - first) * load.bytes >= SLICE_BYTES
        });
        outcome.map_err(Error::Disk)?;
        let after = totals(world);
        let [cycles, register_accesses] =
            [0, 1].map(|it| (after[it] - before[it]) as f64 / (*completed - first) as f64);
        Ok(DiskSlice { cycles, register_accesses, floors: floor.measure(SLICE_BYTES) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_counted_on_both_transports_and_share_their_doorbells() {
        for (is_rdma, bytes) in [(true, 16 << 10), (false, 128 << 10)] {
            let load = Load { is_rdma, is_write: !is_rdma, bytes };
            let slice = Disk::start("mode=connected", load).unwrap().slice().unwrap();
            assert!(
                slice.cycles > 0.0 && (0.01..2.0).contains(&slice.register_accesses),
                "{slice:?}"
            );
        }
    }
}
