//! Gathering small disk requests into batches, by sleeping on the timer with the card unarmed.
//!
//! Where waking up is dear and spinning does not pay, as in a virtual machine that shares its CPU,
//! a node that answers each request as it comes spends most of its time on waking. It also costs its
//! client an interrupt for each answer. A client that keeps many requests out loses nothing if they
//! wait for each other. How many it keeps out cannot be seen, so naps go on only for as long as
//! requests come as fast as they did without.

use core::time::Duration;

use bareib_platform::{Instant, counters};
use bareib_storage::Load;

/// How many requests a nap is to gather. Each is here for up to two naps, so this suits a depth of 32.
const BATCH: u32 = 12;
/// Naps end once they have fallen so many requests short of that, less one for each.
const MAX_CREDIT: u32 = 6 * BATCH;
const FIRST_CREDIT: u32 = 2 * BATCH;
/// The pace is measured over so many requests, and again after so many naps.
const SAMPLE: u64 = 64;
const MAX_NAPS: u32 = 1024;
/// Naps are tried only if the node is awake for at least this part of the time.
const LEAST_AWAKE_SHARE: u32 = 10;
/// So many naps in a row are a success. Each failure doubles the requests until the next trial.
const GOOD_RUN: u32 = 32;
const MAX_TRIAL_INTERVAL: u64 = 256 * SAMPLE;

counters! {
    /// How often requests were left to gather.
    pub struct Counters {
        /// Short sleeps that gathered disk requests into a batch.
        naps: routine,
    }
}

#[derive(Clone, Copy)]
enum Phase {
    /// Until that many small requests have been started.
    Waiting {
        until: u64,
    },
    Measuring {
        since: Instant,
        awake: Duration,
        halts: u64,
        has_overlap: bool,
    },
    Napping {
        length: Duration,
        credit: u32,
        count: u32,
    },
}

pub(crate) struct Napper {
    bound: Duration,
    phase: Phase,
    /// As of the start of the measurement, or of the last nap.
    load: Load,
    woke_at: Option<Instant>,
    trial_interval: u64,
    pub(crate) counters: Counters,
}

impl Napper {
    pub(crate) fn new(bound: Duration) -> Self {
        Self {
            bound,
            phase: Phase::Waiting { until: if bound.is_zero() { u64::MAX } else { SAMPLE } },
            load: Load::default(),
            woke_at: None,
            trial_interval: SAMPLE,
            counters: Counters::default(),
        }
    }

    /// Takes note of a pass that began at `now`. Returns how long to nap after it, if at all.
    #[inline]
    pub(crate) fn after_pass(&mut self, now: Instant, load: Load) -> Option<Duration> {
        match &mut self.phase {
            Phase::Waiting { .. } => None,
            Phase::Measuring { has_overlap, .. } => {
                *has_overlap |= load.under_way > 1;
                self.woke_at.get_or_insert(now);
                None
            }
            Phase::Napping { .. } => self.judge_nap(load),
        }
    }

    /// Takes note that the node halts after the pass that began at `now`, until an interrupt.
    #[inline]
    pub(crate) fn halts(&mut self, now: Instant, load: Load) {
        match &mut self.phase {
            Phase::Waiting { until } if load.small >= *until => {
                (self.load, self.woke_at) = (load, None);
                self.phase = Phase::Measuring {
                    since: now,
                    awake: Duration::ZERO,
                    halts: 0,
                    has_overlap: false,
                };
            }
            Phase::Measuring { since, awake, halts, has_overlap } => {
                *awake += now - self.woke_at.take().unwrap_or(now);
                *halts += 1;
                let (requests, elapsed) = (load.small - self.load.small, now - *since);
                if requests < SAMPLE {
                    return;
                }
                let length = elapsed * BATCH / requests as u32;
                let may_gain = *has_overlap
                    && load.large == self.load.large
                    && *awake * LEAST_AWAKE_SHARE >= elapsed
                    && 2 * requests < *halts * u64::from(BATCH)
                    && length <= self.bound;
                self.load = load;
                self.phase = match may_gain {
                    true => Phase::Napping { length, credit: FIRST_CREDIT, count: 0 },
                    false => Phase::Waiting { until: load.small + SAMPLE },
                };
            }
            _ => {}
        }
    }

    fn judge_nap(&mut self, load: Load) -> Option<Duration> {
        let Phase::Napping { length, credit, count } = self.phase else { return None };
        let before = core::mem::replace(&mut self.load, load);
        let gathered = (load.small - before.small).min(MAX_CREDIT.into()) as u32;
        let credit = (credit + gathered + 1).min(MAX_CREDIT + BATCH).checked_sub(BATCH);
        let Some(credit) = credit.filter(|_| load.large == before.large && count < MAX_NAPS) else {
            self.trial_interval = match count {
                GOOD_RUN.. => 1,
                _ => MAX_TRIAL_INTERVAL.min(2 * self.trial_interval.max(SAMPLE)),
            };
            self.phase = Phase::Waiting { until: load.small + self.trial_interval };
            return None;
        };
        // A client that has been relieved of interrupts may have become faster.
        let length = if gathered > BATCH + BATCH / 4 { length - length / 32 } else { length };
        self.phase = Phase::Napping { length, credit, count: count + 1 };
        self.counters.naps += 1;
        Some(length)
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
