//! Reads, writes and flushes on a member's drive. It connects again if it has to.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use super::{Member, Stage, Workload};
use crate::ledger::{Errand, Ledger};
use crate::nbd::{self, IO_ERROR};
use crate::{Host, HostId, World};

pub(super) const AREA_BYTES: usize = 64 << 10;
const MOST_ERRANDS: usize = 6;

/// The number of each errand that has ended, with the data of a read or `None` for an I/O error.
pub(super) type Answers = Vec<(u64, Option<Vec<u8>>)>;

/// A connection to the export `data`, in one protocol. None of its calls waits.
pub(super) trait DiskClient: Sized + 'static {
    const NAME: &str;
    const TALLY: &str;

    fn open(world: &mut World, from: HostId, address: IpAddr) -> Option<Self>;

    /// Returns a number by which its answer is known.
    fn begin(&mut self, errand: &Errand, block_bytes: usize) -> u64;

    /// Also returns whether the connection is still of use.
    fn answers(&mut self, world: &mut World) -> (Answers, bool);

    fn abort(self, world: &mut World);

    fn close(self, world: &mut World) {
        self.abort(world);
    }

    /// Gives back what ended connections still hold.
    fn tidy(_host: &mut Host) {}
}

impl DiskClient for nbd::Client {
    const NAME: &str = "NBD";
    const TALLY: &str = "disk_bytes_checked";

    fn open(world: &mut World, from: HostId, address: IpAddr) -> Option<Self> {
        Self::open(world, from, address, "data")
    }

    fn begin(&mut self, errand: &Errand, _: usize) -> u64 {
        self.submit(&errand.for_nbd())
    }

    fn answers(&mut self, world: &mut World) -> (Answers, bool) {
        let is_alive = self.pump(world).is_ok();
        let only_io_errors = |error: &nbd::Error| assert_eq!(*error, IO_ERROR);
        let replies = std::iter::from_fn(|| self.next_reply());
        let answers = replies.map(|it| (it.cookie, it.result.inspect_err(only_io_errors).ok()));
        (answers.collect(), is_alive)
    }

    fn abort(self, world: &mut World) {
        self.abort(world);
    }

    fn close(self, world: &mut World) {
        self.close(world);
    }
}

struct Blocks<C> {
    from: HostId,
    to: HostId,
    address: IpAddr,
    ledger: Ledger,
    block_bytes: usize,
    client: Option<C>,
    errands: BTreeMap<u64, Errand>,
    /// How often each end had been restarted when it was last looked at.
    reboots: [u32; 2],
    /// Whether nothing has failed since the last offer.
    is_clean: bool,
}

pub(super) fn make<C: DiskClient>(
    stage: &mut Stage,
    from: &Member,
    to: &Member,
) -> Box<dyn Workload> {
    let block_bytes = stage.world[to.host].machine.drive(0).profile.namespaces[0].block_bytes;
    Box::new(Blocks::<C> {
        from: from.host,
        to: to.host,
        address: stage.some_address(to),
        ledger: Ledger::new(AREA_BYTES, block_bytes),
        block_bytes,
        client: None,
        errands: BTreeMap::new(),
        reboots: [0; 2],
        is_clean: false,
    })
}

impl<C: DiskClient> Blocks<C> {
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

impl<C: DiskClient> Workload for Blocks<C> {
    fn offer(&mut self, stage: &mut Stage) {
        self.notice_reboots(stage);
        if self.client.is_none() {
            self.client = C::open(&mut stage.world, self.from, self.address);
            // So all is read back after each power cut.
            if let Some(client) = &mut self.client {
                let errand = self.ledger.read_all();
                self.errands.insert(client.begin(&errand, self.block_bytes), errand);
            }
        }
        let Some(client) = &mut self.client else { return };
        self.is_clean = true;
        while self.errands.len() < MOST_ERRANDS
            && let Some(errand) = self.ledger.draw(&mut stage.random)
        {
            self.errands.insert(client.begin(&errand, self.block_bytes), errand);
        }
    }

    fn serve(&mut self, stage: &mut Stage) {
        self.notice_reboots(stage);
        C::tidy(&mut stage.world[self.from]);
        let Some(client) = &mut self.client else { return };
        let (answers, is_alive) = client.answers(&mut stage.world);
        for (number, answer) in answers {
            self.is_clean &= answer.is_some();
            stage.tally(C::TALLY, answer.as_ref().map_or(0, Vec::len));
            self.ledger.settle(self.errands.remove(&number).unwrap(), answer.as_deref());
        }
        if !is_alive {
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

impl<C: DiskClient> fmt::Display for Blocks<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, address, errands, .. } = self;
        write!(f, "{} from {from:?} to {address}, with {} out", C::NAME, errands.len())
    }
}
