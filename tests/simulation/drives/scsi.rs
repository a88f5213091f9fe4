//! The ledger's errands as SCSI commands over iSCSI.

use bareib_tests::World;
use bareib_tests::iscsi::{self, Login, cdb};
use bareib_tests::ledger::{Action, Errand};

use super::{Initiator, Site};

const FORCE_UNIT_ACCESS: u8 = 1 << 3;
const CHECK_CONDITION: u8 = 2;
/// NOT READY, MEDIUM ERROR and HARDWARE ERROR.
const DRIVE_FAULTS: [u8; 3] = [2, 3, 4];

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
        let (lba, blocks) =
            (errand.offset / self.block_bytes as u64, errand.bytes / self.block_bytes);
        let mut write = cdb(0x8a, lba, blocks);
        write[1] = if errand.is_forced { FORCE_UNIT_ACCESS } else { 0 };
        let (initiator, zeroes) = (&mut self.initiator, vec![0; errand.bytes]);
        u64::from(match &errand.action {
            Action::Read => initiator.submit(&cdb(0x88, lba, blocks), &[], errand.bytes),
            Action::Write(data) => initiator.submit(&write, data, 0),
            Action::Flush => initiator.submit(&cdb(0x91, 0, 0), &[], 0),
            Action::Zero if !errand.is_forced => {
                initiator.submit(&cdb(0x93, lba, blocks), &zeroes[..self.block_bytes], 0)
            }
            Action::Trim if self.has_unmap => {
                let (head, count) = ([0, 22, 0, 16, 0, 0, 0, 0], (blocks as u64) << 32);
                let list = [head, lba.to_be_bytes(), count.to_be_bytes()].concat();
                initiator.submit(&[0x42, 0, 0, 0, 0, 0, 0, 0, 24, 0], &list, 0)
            }
            // WRITE SAME has no FUA bit.
            Action::Zero | Action::Trim => initiator.submit(&write, &zeroes, 0),
        })
    }

    fn answers(&mut self, world: &mut World) -> Vec<(u64, Option<Vec<u8>>)> {
        self.initiator.pump(world).unwrap();
        let answer = |outcome: iscsi::Outcome| {
            let has_failed = outcome.status == CHECK_CONDITION
                && outcome.sense.is_some_and(|[key, ..]| DRIVE_FAULTS.contains(&key));
            (outcome.tag.into(), (!has_failed).then(|| outcome.good()))
        };
        self.initiator.outcomes.drain(..).map(answer).collect()
    }

    fn abort(self, world: &mut World) {
        self.initiator.abort(world);
    }
}
