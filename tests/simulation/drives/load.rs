//! Connections to one export, which keep up random work and check every answer.

use std::collections::BTreeMap;

use bareib_nvme::LONGEST_STALL;
use bareib_simulation::World;
use bareib_simulation::ledger::{Errand, Ledger};
use fastrand::Rng;

use super::{Initiator, Site};

/// How much of the disk is worked on: more than one of the server's buffers.
const AREA_BYTES: usize = 160 << 10;

pub(super) struct Load<I> {
    pub(super) ledger: Ledger,
    /// How many errands each connection is to have out.
    pub(super) depth: usize,
    pub(super) successes: usize,
    pub(super) errors: usize,
    connections: Vec<(I, BTreeMap<u64, Errand>)>,
    random: Rng,
}

impl<I: Initiator> Load<I> {
    pub(super) fn new(block_bytes: usize, seed: u64) -> Self {
        let (ledger, random) = (Ledger::new(AREA_BYTES, block_bytes), Rng::with_seed(seed));
        Self { ledger, depth: 8, successes: 0, errors: 0, connections: Vec::new(), random }
    }

    pub(super) fn connect(&mut self, site: &mut Site, export: &str) {
        self.connections.push((I::connect(site, export), BTreeMap::new()));
    }

    pub(super) fn outstanding(&self) -> usize {
        self.connections.iter().map(|(_, errands)| errands.len()).sum()
    }

    /// To be called before every round.
    pub(super) fn serve(&mut self, world: &mut World) {
        for (initiator, errands) in &mut self.connections {
            // The second turn sends what the first has begun.
            for is_first in [true, false] {
                for (number, answer) in initiator.answers(world) {
                    *(if answer.is_some() { &mut self.successes } else { &mut self.errors }) += 1;
                    self.ledger.settle(errands.remove(&number).unwrap(), answer.as_deref());
                }
                // One long errand can leave no block free for another.
                for _ in 0..if is_first { 100 * self.depth } else { 0 } {
                    if errands.len() >= self.depth {
                        break;
                    }
                    let errand = self.ledger.draw(&mut self.random);
                    errands.extend(errand.map(|errand| (initiator.begin(&errand), errand)));
                }
            }
        }
    }

    /// Runs until `count` more errands have been answered.
    #[track_caller]
    pub(super) fn work(&mut self, world: &mut World, count: usize) {
        let goal = self.successes + self.errors + count;
        world.run_until(LONGEST_STALL, |world| {
            self.serve(world);
            self.successes + self.errors >= goal
        });
    }

    /// Waits for all that is out, and then reads everything back.
    #[track_caller]
    pub(super) fn verify(&mut self, world: &mut World) {
        let depth = std::mem::take(&mut self.depth);
        self.work(world, self.outstanding());
        let (errors, errand) = (self.errors, self.ledger.read_all());
        let (initiator, errands) = &mut self.connections[0];
        errands.insert(initiator.begin(&errand), errand);
        self.work(world, 1);
        assert_eq!(self.errors, errors, "the disk cannot be read back");
        self.depth = depth;
    }

    /// Takes in the answers that have arrived, and gives up the rest.
    pub(super) fn disconnect(&mut self, world: &mut World) {
        let depth = std::mem::take(&mut self.depth);
        self.serve(world);
        self.depth = depth;
        for (initiator, errands) in self.connections.drain(..) {
            initiator.abort(world);
            errands.into_values().for_each(|errand| self.ledger.abandon(errand));
        }
    }
}
