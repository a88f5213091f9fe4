//! Whether to go on polling after the work has run out, or to halt.
//!
//! A spin that meets the next packet saves the doorbells that arm the card, an interrupt and a
//! wake-up. One that does not is wasted, and on a CPU that is shared with the peer it delays the
//! very packet that it waits for. That is why only spins count as evidence here: work that comes
//! just after a halt may have come because of it.

use core::time::Duration;

use bareib_platform::{Instant, counters};

/// A spin that pays earns one credit, and one that does not costs two. So spinning goes on for as
/// long as two in three pay, and the most credit outlasts four misses in a row.
const MISS_COST: u8 = 2;
const MAX_CREDIT: u8 = 8;
/// Without credit, one lull in so many is spun through as a trial, at the least.
const MAX_TRIAL_INTERVAL: u16 = 256;

counters! {
    /// How lulls in the work have ended.
    pub struct Counters {
        /// Spins that met new work in time.
        spins_paid: routine,
        /// Spins that ran to their bound.
        spins_wasted: routine,
        /// Passes of a spin that only looked at the card, the console and the clock.
        glances: routine,
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Working,
    Spinning { until: Instant },
    Resting,
}

pub(crate) struct Spinner {
    bound: Duration,
    phase: Phase,
    credit: u8,
    /// How many lulls go by between two trials. It doubles with each that fails.
    trial_interval: u16,
    lulls_until_trial: u16,
    pub(crate) counters: Counters,
}

impl Spinner {
    pub(crate) fn new(bound: Duration) -> Self {
        Self {
            bound,
            phase: Phase::Resting,
            credit: 0,
            trial_interval: 1,
            lulls_until_trial: 0,
            counters: Counters::default(),
        }
    }

    /// Takes note of a pass that began at `now`, and returns whether another is to follow at once.
    #[inline]
    pub(crate) fn goes_on(&mut self, now: Instant, had_work: bool) -> bool {
        if let Phase::Spinning { until } = self.phase {
            // Work that is found too late was waited for off the CPU, and the spin gained nothing.
            if now >= until {
                self.lose();
            } else if had_work {
                self.gain();
            }
        }
        self.phase = match self.phase {
            _ if had_work => Phase::Working,
            Phase::Working => self.begin_lull(now),
            phase => phase,
        };
        !matches!(self.phase, Phase::Resting)
    }

    /// When the spin that is under way ends.
    pub(crate) fn until(&self) -> Option<Instant> {
        if let Phase::Spinning { until } = self.phase { Some(until) } else { None }
    }

    fn begin_lull(&mut self, now: Instant) -> Phase {
        if self.bound.is_zero() || self.lulls_until_trial > 0 {
            self.lulls_until_trial = self.lulls_until_trial.saturating_sub(1);
            return Phase::Resting;
        }
        Phase::Spinning { until: now + self.bound }
    }

    fn gain(&mut self) {
        self.counters.spins_paid += 1;
        self.credit = MAX_CREDIT.min(self.credit + 1);
        if self.credit == MAX_CREDIT {
            self.trial_interval = 1;
        }
    }

    fn lose(&mut self) {
        self.counters.spins_wasted += 1;
        (self.phase, self.credit) = (Phase::Resting, self.credit.saturating_sub(MISS_COST));
        if self.credit == 0 {
            self.lulls_until_trial = self.trial_interval;
            self.trial_interval = MAX_TRIAL_INTERVAL.min(2 * self.trial_interval);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASS: Duration = Duration::from_micros(1);

    /// Runs lulls of these lengths in microseconds, and returns how many ended in a halt.
    fn halts(spinner: &mut Spinner, lulls: impl IntoIterator<Item = u32>) -> usize {
        let halted = lulls.into_iter().filter(|&micros| {
            assert!(spinner.goes_on(Instant::ZERO, true));
            let has_halted =
                !(0..micros).all(|at| spinner.goes_on(Instant::ZERO + at * PASS, false));
            spinner.goes_on(Instant::ZERO + micros * PASS, true);
            has_halted
        });
        halted.count()
    }

    #[test]
    fn spinning_follows_whether_it_pays() {
        let spinner = &mut Spinner::new(50 * PASS);
        assert_eq!(halts(spinner, [20; 1000]), 0);
        assert_eq!(halts(spinner, [20, 20, 20, 500].repeat(100)), 100);

        let before = spinner.counters.spins_wasted;
        assert_eq!(halts(spinner, [51; 5000]), 5000);
        assert!(spinner.counters.spins_wasted - before < 35);

        assert!(halts(spinner, [20; 1000]) <= MAX_TRIAL_INTERVAL.into());
        assert_eq!(halts(spinner, [20; 1000]), 0);
    }

    #[test]
    fn a_spin_that_pays_only_half_the_time_is_given_up() {
        let spinner = &mut Spinner::new(50 * PASS);
        halts(spinner, [5, 500].repeat(2000));
        assert!(spinner.counters.spins_wasted < 30);
    }

    #[test]
    fn work_that_is_found_after_the_bound_earns_nothing() {
        let spinner = &mut Spinner::new(50 * PASS);
        assert!(spinner.goes_on(Instant::ZERO, true) && spinner.goes_on(Instant::ZERO, false));
        assert!(spinner.goes_on(Instant::ZERO + 3000 * PASS, true));
        assert_eq!((spinner.counters.spins_paid, spinner.counters.spins_wasted), (0, 1));
    }

    #[test]
    fn neither_a_timer_nor_a_bound_of_zero_starts_a_spin() {
        assert!(!Spinner::new(50 * PASS).goes_on(Instant::ZERO, false));
        assert_eq!(halts(&mut Spinner::new(Duration::ZERO), [1; 10]), 10);
    }
}
