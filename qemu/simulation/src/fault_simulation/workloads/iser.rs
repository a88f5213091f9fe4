//! The disk workload's client for iSER. Like Linux's, it gives up on a target that falls silent.

use std::net::IpAddr;
use std::time::Duration;

use bareib_platform::Instant;

use super::blocks::{AREA_BYTES, Answers, DiskClient};
use crate::iscsi::Pdu;
use crate::iser::{Initiator, login};
use crate::ledger::{Errand, scsi_answer};
use crate::rdma::Kit;
use crate::{Host, HostId, World};

const STALL_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Session {
    initiator: Initiator,
    /// The command that takes the unit attention.
    first_tag: u32,
    /// When it last had nothing out, or got an answer.
    content_at: Instant,
}

impl DiskClient for Session {
    const NAME: &str = "iSER";
    const TALLY: &str = "iser_bytes_checked";

    fn open(world: &mut World, from: HostId, address: IpAddr) -> Option<Self> {
        let (mut initiator, login) = (Initiator::dial(world, from, address)?, login("data"));
        initiator.send(Pdu::login(0x87, &format!("{} {}", login.names(), login.keys)), None);
        let first_tag = initiator.submit(&[0], &[], 0);
        Some(Self { initiator, first_tag, content_at: world.now() })
    }

    fn begin(&mut self, errand: &Errand, block_bytes: usize) -> u64 {
        // NBD has the first area of the disk.
        let (cdb, out, read_bytes) = errand.for_scsi(AREA_BYTES as u64, block_bytes, false);
        self.initiator.submit(&cdb, &out, read_bytes).into()
    }

    fn answers(&mut self, world: &mut World) -> (Answers, bool) {
        let was_idle = self.initiator.in_flight() == 0;
        let mut is_alive = self.initiator.pump(world).is_ok();
        for reply in self.initiator.inbox.drain(..) {
            // The export may be waiting for its drive.
            assert!(reply.kind()[0] == 0x23 && matches!(reply.login_status(), 0 | 0x0301));
            is_alive &= reply.login_status() == 0;
        }
        if was_idle || !self.initiator.outcomes.is_empty() {
            self.content_at = world.now();
        }
        let outcomes = self.initiator.outcomes.drain(..).filter(|it| it.tag != self.first_tag);
        let answers = outcomes.map(|it| (it.tag.into(), scsi_answer(it))).collect();
        (answers, is_alive && world.now() < self.content_at + STALL_LIMIT)
    }

    fn abort(self, world: &mut World) {
        self.initiator.wire.close(world);
    }

    fn tidy(host: &mut Host) {
        Kit::tidy(host);
    }
}
