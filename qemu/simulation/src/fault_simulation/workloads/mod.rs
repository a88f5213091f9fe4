//! Traffic in which every byte is checked.

mod blocks;
mod datagrams;
mod iser;
mod nvme;
mod pings;
mod stream;

use std::fmt::Display;

use super::stage::{Member, Stage};
use crate::{Host, nbd};

/// Traffic between members. It displays as what it is, and how far it has come.
///
/// It panics as soon as it sees what no fault can excuse.
pub(super) trait Workload: Display {
    /// Adds a little traffic.
    fn offer(&mut self, stage: &mut Stage);

    /// Writes and checks what it can. Called before every round, so it must be cheap when idle.
    fn serve(&mut self, stage: &mut Stage);

    /// Whether the last offer has arrived in full or, once stopped, all has ended in good order.
    fn has_caught_up(&self) -> bool;

    /// Begins to give back all that it holds. No offer follows.
    fn stop(&mut self, _stage: &mut Stage) {}
}

/// Makes a workload from one member to another, on a port that nothing else uses.
type Maker = fn(&mut Stage, &Member, &Member, u16) -> Box<dyn Workload>;

const MAKERS: [Maker; 3] = [datagrams::make, pings::make, stream::make];
const FIRST_PORT: u16 = 8100;

/// One workload of each kind from every member, each to a peer of its own, and four to each drive.
pub(super) fn choose(stage: &mut Stage) -> Vec<Box<dyn Workload>> {
    let members = stage.members.clone();
    let mut workloads = Vec::new();
    for (index, from) in members.iter().enumerate() {
        for make in MAKERS {
            let to = &members[(index + stage.random.usize(1..members.len())) % members.len()];
            workloads.push(make(stage, from, to, FIRST_PORT + workloads.len() as u16));
        }
        if !stage.world[from.host].machine.drives().is_empty() {
            let client = &members[(index + 1) % members.len()];
            workloads.push(blocks::make::<nbd::Client>(stage, client, from));
            workloads.push(blocks::make::<iser::Session>(stage, client, from));
            workloads.push(blocks::make::<nvme::Association<false>>(stage, client, from));
            workloads.push(blocks::make::<nvme::Association<true>>(stage, client, from));
        }
    }
    workloads
}

/// Mostly small, often around a datagram's MTU, and sometimes up to `largest`.
fn some_size(stage: &mut Stage, largest: usize) -> usize {
    let usual = stage.pick(&[0..=100, 0..=100, 0..=100, 1950..=2100, 4000..=4100, 0..=9000]);
    let range = if stage.chance(0.06) { 0..=largest } else { usual };
    stage.random.usize(range)
}

/// A handle that a node has given out, and that its reboot voids.
struct PerBoot<T>(Option<(u32, T)>);

impl<T> PerBoot<T> {
    fn get(&mut self, host: &mut Host, open: impl FnOnce(&mut Host) -> T) -> &T {
        self.0.take_if(|(reboots, _)| *reboots != host.reboots);
        &self.0.get_or_insert_with(|| (host.reboots, open(host))).1
    }
}
