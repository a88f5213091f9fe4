//! Checked traffic under seeded faults. `docs/simulation.md` describes a run.
//!
//! A new kind of fault is a file in `faults`, and a new kind of traffic a file in `workloads`.

mod audit;
mod faults;
mod service;
mod stage;
mod workloads;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::panic::{RefUnwindSafe, catch_unwind};
use std::time::Duration;

pub use self::service::{Exchange, check_service};
use self::stage::Stage;
use self::workloads::Workload;

const FAULTS: RangeInclusive<usize> = 3..=14;
/// How often every workload adds traffic.
const BEAT: Duration = Duration::from_secs(1);
/// A hung command takes 60 s to be noticed, and the card's restart can then be put off for 32 s.
const LINK_LIMIT: Duration = Duration::from_secs(110);
/// From when all links are up. Connection requests are repeated for 17 s, and TCP waits up to 12 s.
const TRAFFIC_LIMIT: Duration = Duration::from_secs(45);
/// Traffic has resumed once nothing has been lost for so many beats in a row.
const CLEAN_BEATS: usize = 3;

/// What happened in a run that passed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// A hash of every packet, with its time, and of all console output.
    pub digest: u64,
    /// How often each fault struck, what was checked, and the sums of the nodes' counters.
    pub tallies: BTreeMap<&'static str, u64>,
}

/// Seeds that failed. It displays with the command that replays each.
#[derive(Debug, PartialEq, Eq)]
pub struct Failures(Vec<(u64, String)>);

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(seed, cause)| {
            writeln!(f, "seed {seed} failed: {cause}")?;
            writeln!(f, "    replay: cargo run -p bareib-tests --bin turmoil -- {seed}")
        })
    }
}

/// Runs each of `seeds`, even after one has failed, and returns the sums of their outcomes.
pub fn run_seeds(seeds: Range<u64>) -> Result<Outcome, Failures> {
    gather(seeds, run)
}

fn gather(
    seeds: Range<u64>,
    run: impl Fn(u64) -> Outcome + RefUnwindSafe,
) -> Result<Outcome, Failures> {
    let (mut sum, mut failures) = (Outcome::default(), Vec::new());
    for seed in seeds {
        match catch_unwind(|| run(seed)) {
            Ok(Outcome { digest, tallies }) => {
                sum.digest = sum.digest.wrapping_add(digest);
                for (name, count) in tallies {
                    *sum.tallies.entry(name).or_default() += count;
                }
            }
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied());
                failures.push((seed, text.unwrap_or("a panic").to_owned()));
            }
        }
    }
    if failures.is_empty() { Ok(sum) } else { Err(Failures(failures)) }
}

fn run(seed: u64) -> Outcome {
    let mut stage = Stage::new(seed);
    let workloads = workloads::choose(&mut stage);
    let mut run = Run { stage, workloads };
    run.suffer();
    run.recover();
    run.wind_down();
    audit::check(&mut run.stage);
    run.stage.outcome()
}

struct Run {
    stage: Stage,
    workloads: Vec<Box<dyn Workload>>,
}

impl Run {
    fn suffer(&mut self) {
        // The other runs have their first faults while the cards start.
        if self.stage.chance(0.8) {
            self.stage.world.await_links();
            let warm_up = self.stage.span(3 * BEAT);
            self.carry(warm_up);
        }
        for _ in 0..self.stage.random.usize(FAULTS) {
            // So soon after a beat, a fault finds packets and handshakes on their way.
            let lead = self.stage.span(Duration::from_millis(1));
            self.carry(lead);
            faults::strike(&mut self.stage);
            let longest = self.stage.pick(&[1, 30, 1500, 1500, 6000]);
            let pause = self.stage.span(Duration::from_millis(longest));
            self.carry(pause);
        }
    }

    fn recover(&mut self) {
        faults::heal(&mut self.stage);
        let deadline = self.stage.now() + LINK_LIMIT;
        while !self.stage.are_links_up() {
            assert!(self.stage.now() < deadline, "a link stays down");
            self.carry(BEAT);
        }
        self.stage.note("every link is up");
        let mut deadline = self.stage.now() + TRAFFIC_LIMIT;
        let mut clean_beats = 0;
        while clean_beats < CLEAN_BEATS {
            self.carry(BEAT);
            let laggard = self.workloads.iter().find(|workload| !workload.has_caught_up());
            // A hung command holds up new connections until the card is reset.
            deadline = deadline.max(self.stage.hung_until + TRAFFIC_LIMIT);
            if let Some(laggard) = laggard {
                assert!(self.stage.now() < deadline, "traffic does not resume: {laggard}");
            }
            let is_clean = laggard.is_none() && self.stage.now() >= self.stage.hung_until;
            clean_beats = if is_clean { clean_beats + 1 } else { 0 };
        }
        self.stage.note("traffic has resumed");
    }

    fn wind_down(&mut self) {
        self.workloads.iter_mut().for_each(|workload| workload.stop(&mut self.stage));
        self.serve(TRAFFIC_LIMIT);
        if let Some(laggard) = self.workloads.iter().find(|workload| !workload.has_caught_up()) {
            panic!("traffic does not end: {laggard}");
        }
    }

    /// Lets `duration` pass, with a beat at its start and more at the usual pace.
    fn carry(&mut self, mut duration: Duration) {
        while !duration.is_zero() {
            self.workloads.iter_mut().for_each(|workload| workload.offer(&mut self.stage));
            self.serve(duration.min(BEAT));
            duration = duration.saturating_sub(BEAT);
        }
    }

    fn serve(&mut self, duration: Duration) {
        let end = self.stage.now() + duration;
        while self.stage.now() < end {
            self.workloads.iter_mut().for_each(|workload| workload.serve(&mut self.stage));
            self.stage.world.round(end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_its_seed_and_the_command_that_replays_it() {
        let odd_ones_fail = |seed| {
            assert!(seed % 2 == 0, "byte {seed} is wrong");
            Outcome::default()
        };
        assert_eq!(
            gather(6..9, odd_ones_fail).unwrap_err().to_string(),
            "seed 7 failed: byte 7 is wrong\n    \
             replay: cargo run -p bareib-tests --bin turmoil -- 7\n"
        );
    }
}
