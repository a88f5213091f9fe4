//! The ledger's errands as SCSI commands, over iSCSI and over iSER.

use bareib_simulation::iscsi::{self, Login, cdb};
use bareib_simulation::ledger::{Errand, scsi_answer};
use bareib_simulation::{World, iser};

use super::{Initiator, Site};

pub(super) struct Session<I = iscsi::Initiator<World>> {
    initiator: I,
    block_bytes: usize,
    has_unmap: bool,
}

pub(super) type IserSession = Session<iser::Initiator>;

fn read_capacity() -> Vec<u8> {
    let mut command = cdb(0x9e, 0, 32);
    command[1] = 0x10;
    command
}

impl<I> Session<I> {
    fn new(initiator: I, capacity: &[u8]) -> Self {
        let block_bytes = u16::from_be_bytes([capacity[10], capacity[11]]).into();
        Self { initiator, block_bytes, has_unmap: capacity[14] & 0x80 != 0 }
    }
}

impl Initiator for Session {
    fn connect(site: &mut Site, export: &str) -> Self {
        site.sessions += 1;
        let (world, login) = (&mut site.world, Login { isid: site.sessions, ..Login::to(export) });
        let address = world[site.server].address;
        let mut initiator =
            iscsi::Initiator::dial(world, site.client, address).log_in(world, login).unwrap();
        let capacity = initiator.run(world, &read_capacity(), &[], 32).good();
        Self::new(initiator, &capacity)
    }

    fn begin(&mut self, errand: &Errand) -> u64 {
        let (cdb, out, read_bytes) = errand.for_scsi(0, self.block_bytes, self.has_unmap);
        self.initiator.submit(&cdb, &out, read_bytes).into()
    }

    fn answers(&mut self, world: &mut World) -> Vec<(u64, Option<Vec<u8>>)> {
        self.initiator.pump(world).unwrap();
        self.initiator.outcomes.drain(..).map(|it| (it.tag.into(), scsi_answer(it))).collect()
    }

    fn abort(self, world: &mut World) {
        self.initiator.abort(world);
    }
}

impl Initiator for IserSession {
    fn connect(site: &mut Site, export: &str) -> Self {
        site.sessions += 1;
        let (world, login) =
            (&mut site.world, Login { isid: site.sessions, ..iser::login(export) });
        let address = world[site.server].address;
        let initiator = iser::Initiator::dial(world, site.client, address).unwrap();
        let mut initiator = initiator.log_in(world, login).unwrap();
        let capacity = initiator.run(world, &read_capacity(), &[], 32).good();
        Self::new(initiator, &capacity)
    }

    fn begin(&mut self, errand: &Errand) -> u64 {
        let (cdb, out, read_bytes) = errand.for_scsi(0, self.block_bytes, self.has_unmap);
        self.initiator.submit(&cdb, &out, read_bytes).into()
    }

    fn answers(&mut self, world: &mut World) -> Vec<(u64, Option<Vec<u8>>)> {
        self.initiator.pump(world).unwrap();
        self.initiator.outcomes.drain(..).map(|it| (it.tag.into(), scsi_answer(it))).collect()
    }

    fn abort(self, world: &mut World) {
        self.initiator.wire.close(world);
    }
}
