//! The ledger's errands as SCSI commands over iSCSI.

use bareib_tests::World;
use bareib_tests::iscsi::{self, Login, cdb};
use bareib_tests::ledger::{Errand, scsi_answer};

use super::{Initiator, Site};

pub(super) struct Session {
    initiator: iscsi::Initiator<World>,
    block_bytes: usize,
    has_unmap: bool,
}

impl Initiator for Session {
    fn connect(site: &mut Site, export: &str) -> Self {
        site.sessions += 1;
        let (world, login) = (&mut site.world, Login { isid: site.sessions, ..Login::to(export) });
        let address = world[site.server].address;
        let mut initiator =
            iscsi::Initiator::dial(world, site.client, address).log_in(world, login).unwrap();
        let mut read_capacity = cdb(0x9e, 0, 32);
        read_capacity[1] = 0x10;
        let capacity = initiator.run(world, &read_capacity, &[], 32).good();
        let block_bytes = u16::from_be_bytes([capacity[10], capacity[11]]).into();
        Self { initiator, block_bytes, has_unmap: capacity[14] & 0x80 != 0 }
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
