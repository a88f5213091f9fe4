//! Gathering small disk requests into batches, by sleeping on the timer with the card unarmed.
//!
//! Where waking up is dear and spinning does not pay, as in a virtual machine that shares its CPU,
//! a node that answers each request as it comes spends most of its time on waking. It also costs its
//! client an interrupt for each answer. A client that keeps many requests out loses nothing if they
//! wait for each other. How many it keeps out cannot be seen, so naps go on only for as long as
//! requests come as fast as they did without. RDMA clients are left out: their answers cost them
//! little, so they gain nothing that would make up for the wait.

use core::time::Duration;

use bareib_platform::{Instant, counters};
use bareib_storage::Load;

/// How many requests a nap is to gather. Each is here for up to two naps, so this suits a depth of 32.
const BATCH: u32 = 12;
/// Naps end once the client has fallen so many requests behind its pace. It can save up more.
const FIRST_CREDIT: u32 = 2 * BATCH;
const MAX_CREDIT: u32 = 8 * BATCH;
/// The pace is measured over so many requests, and again after so many naps.
const SAMPLE: u64 = 128;
const MAX_NAPS: u32 = 1024;
/// Naps are tried only if the node is awake for at least this part of the time.
const LEAST_AWAKE_SHARE: u32 = 32;
/// So many naps in a row are a success. Each failure doubles the samples until the next trial.
const GOOD_RUN: u32 = 32;
const MAX_TRIAL_INTERVAL: u32 = 32;

counters! {
    /// How often requests were left to gather.
    pub struct Counters {
        /// Short sleeps that gathered disk requests into a batch.
        naps: routine,
    }
}

/// How the node has fared without naps.
#[derive(Clone, Copy, Default)]
struct Sample {
    since: Instant,
    awake: Duration,
    woke_at: Option<Instant>,
    halts: u64,
    has_overlap: bool,
}

/// Naps in a row.
#[derive(Clone, Copy)]
struct Run {
    length: Duration,
    count: u32,
    /// The time between requests without naps.
    gap: Duration,
    /// When the client will have fallen too far behind, if no more come.
    due: Instant,
}

pub(crate) struct Napper {
    bound: Duration,
    sample: Sample,
    run: Option<Run>,
    /// As of the start of the sample, or of the last nap.
    load: Load,
    trial_interval: u32,
    samples_until_trial: u32,
    pub(crate) counters: Counters,
}

impl Napper {
    pub(crate) fn new(bound: Duration) -> Self {
        Self {
            bound,
            sample: Sample::default(),
            run: None,
            load: Load::default(),
            trial_interval: 0,
            samples_until_trial: 0,
            counters: Counters::default(),
        }
    }

    /// Takes note of a pass that began at `now`. Returns how long to nap after it, if at all.
    #[inline]
    pub(crate) fn after_pass(&mut self, now: Instant, load: Load) -> Option<Duration> {
        if let Some(run) = self.run.take() {
            return self.judge(now, load, run);
        }
        self.sample.has_overlap |= load.under_way > 1;
        self.sample.woke_at.get_or_insert(now);
        None
    }

    /// Takes note that the node halts after the pass that began at `now`, until an interrupt.
    #[inline]
    pub(crate) fn halts(&mut self, now: Instant, load: Load) {
        self.sample.awake += now - self.sample.woke_at.take().unwrap_or(now);
        self.sample.halts += 1;
        if load.small >= self.load.small + SAMPLE {
            self.end_sample(now, load);
        }
    }

    fn end_sample(&mut self, now: Instant, load: Load) {
        let sample =
            core::mem::replace(&mut self.sample, Sample { since: now, ..Sample::default() });
        let before = core::mem::replace(&mut self.load, load);
        let (requests, elapsed) = (load.small - before.small, now - sample.since);
        let gap = elapsed / requests.try_into().unwrap_or(u32::MAX);
        // Requests that come in bursts share their wake-ups already, and naps only slow them.
        let may_gain = sample.has_overlap
            && load.others == before.others
            && sample.awake * LEAST_AWAKE_SHARE >= elapsed
            && 2 * requests < 3 * sample.halts
            && gap * BATCH < self.bound;
        if !may_gain {
            // What comes next is another load.
            (self.trial_interval, self.samples_until_trial) = (0, 0);
        } else if let Some(left) = self.samples_until_trial.checked_sub(1) {
            self.samples_until_trial = left;
        } else {
            self.run =
                Some(Run { length: gap * BATCH, count: 0, gap, due: now + gap * FIRST_CREDIT });
        }
    }

    fn judge(&mut self, now: Instant, load: Load, mut run: Run) -> Option<Duration> {
        let before = core::mem::replace(&mut self.load, load);
        let gathered = (load.small - before.small).min(MAX_CREDIT.into()) as u32;
        run.due = (run.due + run.gap * gathered).min(now + run.gap * MAX_CREDIT);
        if run.due < now || load.others != before.others || run.count == MAX_NAPS {
            self.trial_interval = match run.count {
                GOOD_RUN.. => 0,
                _ => MAX_TRIAL_INTERVAL.min(2 * self.trial_interval + 1),
            };
            (self.samples_until_trial, self.sample.since) = (self.trial_interval, now);
            return None;
        }
        // A client that has been relieved of interrupts may have become faster.
        if gathered > BATCH + BATCH / 4 {
            run.length -= run.length / 64;
        } else if gathered < BATCH {
            run.length = (run.length + run.length / 32).min(run.gap * BATCH);
        }
        self.run = Some(Run { count: run.count + 1, ..run });
        self.counters.naps += 1;
        Some(run.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICROSECOND: Duration = Duration::from_micros(1);
    const REQUESTS: u64 = 100_000;

    /// Serves a client that sends a request each `gap` while it has fewer than `depth` out. Each
    /// wake-up takes `cost`, and answers what the last one found. Returns the requests for each
    /// wake-up, and the pace as a share of the client's own.
    fn serve(depth: u64, gap: Duration, cost: Duration) -> (f64, f64) {
        let (mut napper, mut load) = (Napper::new(5000 * MICROSECOND), Load::default());
        let (mut now, mut wakes, mut arrived) = (Instant::ZERO, 0, 1);
        while load.small < REQUESTS {
            (load.small, wakes) = (load.small + arrived, wakes + 1);
            load.under_way = depth.min(arrived + 1) as usize;
            let nap = napper.after_pass(now, load);
            if nap.is_none() {
                napper.halts(now + cost, load);
            }
            let pause = nap.unwrap_or(gap);
            arrived = (pause.div_duration_f64(gap).round() as u64).min(depth - arrived).max(1);
            now += pause;
        }
        let ideal = gap * load.small as u32;
        (load.small as f64 / f64::from(wakes), ideal.div_duration_f64(now - Instant::ZERO))
    }

    #[test]
    fn a_deep_client_is_served_in_batches_and_no_client_is_slowed() {
        for depth in [1, 2, 4, 8, 16, 32, 128] {
            let (batch, pace) = serve(depth, 300 * MICROSECOND, 100 * MICROSECOND);
            assert!(pace > if depth == 1 { 0.9999 } else { 0.98 }, "{depth}: {pace}");
            assert_eq!(batch > 10.0, depth >= 32, "{depth}: {batch}");
        }
    }

    #[test]
    fn a_node_that_wakes_cheaply_or_seldom_never_naps() {
        assert_eq!(serve(32, 300 * MICROSECOND, 5 * MICROSECOND).0, 1.0);
        assert_eq!(serve(32, 1000 * MICROSECOND, 500 * MICROSECOND).0, 1.0);
    }
}
