//! Reads, writes and flushes over NBD, on a member's drive. It connects again if it has to.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use super::{Member, Stage, Workload};
use crate::HostId;
use crate::ledger::{Errand, Ledger};
use crate::nbd::{Client, IO_ERROR};

const AREA_BYTES: usize = 64 << 10;
const MOST_ERRANDS: usize = 6;

struct Blocks {
    from: HostId,
    to: HostId,
    address: IpAddr,
    ledger: Ledger,
    client: Option<Client>,
    errands: BTreeMap<u64, Errand>,
    /// How often each end had been restarted when it was last looked at.
    reboots: [u32; 2],
    /// Whether nothing has failed since the last offer.
    is_clean: bool,
}

pub(super) fn make(stage: &mut Stage, from: &Member, to: &Member) -> Box<dyn Workload> {
    let block_bytes = stage.world[to.host].machine.drive(0).profile.namespaces[0].block_bytes;
    Box::new(Blocks {
        from: from.host,
        to: to.host,
        address: stage.some_address(to),
        ledger: Ledger::new(AREA_BYTES, block_bytes),
        client: None,
        errands: BTreeMap::new(),
        reboots: [0; 2],
        is_clean: false,
    })
}

impl Blocks {
    fn notice_reboots(&mut self, stage: &mut Stage) {
        let reboots = [self.from, self.to].map(|host| stage.world[host].reboots);
        let old = std::mem::replace(&mut self.reboots, reboots);
        if old[0] != reboots[0] {
            // The connection has gone with its node.
            self.client = None;
        }
        if old != reboots {
            self.hang_up(stage);
        }
        if old[1] != reboots[1] {
            self.ledger.cut_power();
        }
    }

    fn hang_up(&mut self, stage: &mut Stage) {
        self.client.take().into_iter().for_each(|client| client.abort(&mut stage.world));
        std::mem::take(&mut self.errands).into_values().for_each(|it| self.ledger.abandon(it));
        self.is_clean = false;
    }
}

impl Workload for Blocks {
    fn offer(&mut self, stage: &mut Stage) {
        self.notice_reboots(stage);
        if self.client.is_none() {
            self.client = Client::open(&mut stage.world, self.from, self.address, "data");
            // So all is read back after each power cut.
            if let Some(client) = &mut self.client {
                let errand = self.ledger.read_all();
                self.errands.insert(client.submit(&errand.for_nbd()), errand);
            }
        }
        let Some(client) = &mut self.client else { return };
        self.is_clean = true;
        while self.errands.len() < MOST_ERRANDS
            && let Some(errand) = self.ledger.draw(&mut stage.random)
        {
            self.errands.insert(client.submit(&errand.for_nbd()), errand);
        }
    }

    fn serve(&mut self, stage: &mut Stage) {
        self.notice_reboots(stage);
        let Some(client) = &mut self.client else { return };
        let outcome = client.pump(&mut stage.world);
        while let Some(reply) = client.next_reply() {
            let answer = reply.result.inspect_err(|error| assert_eq!(*error, IO_ERROR)).ok();
            self.is_clean &= answer.is_some();
            stage.tally("disk_bytes_checked", answer.as_ref().map_or(0, Vec::len));
            self.ledger.settle(self.errands.remove(&reply.cookie).unwrap(), answer.as_deref());
        }
        if outcome.is_err() {
            self.hang_up(stage);
        }
    }

    fn has_caught_up(&self) -> bool {
        self.is_clean && self.errands.is_empty()
    }

    fn stop(&mut self, stage: &mut Stage) {
        self.client.take().into_iter().for_each(|client| client.close(&mut stage.world));
    }
}

impl fmt::Display for Blocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NBD from {:?} to {}, with {} out", self.from, self.address, self.errands.len())
    }
}
