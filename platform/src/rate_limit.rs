//! A steady pace, with room for a burst.

use core::time::Duration;

use crate::Instant;

/// Lets `BURST` events through at once, and then one in every `INTERVAL_MS`.
#[derive(Debug, Default)]
pub struct RateLimit<const BURST: u32, const INTERVAL_MS: u64> {
    /// When the events so far would all have passed, at their steady pace.
    paid_until: Instant,
}

impl<const BURST: u32, const INTERVAL_MS: u64> RateLimit<BURST, INTERVAL_MS> {
    /// Whether an event may pass now. If so, it is counted.
    pub fn admits(&mut self, now: Instant) -> bool {
        let interval = Duration::from_millis(INTERVAL_MS);
        let paid_until = self.paid_until.max(now) + interval;
        let is_within = paid_until - now <= interval * BURST;
        if is_within {
            self.paid_until = paid_until;
        }
        is_within
    }
}

/// How much peers can make a service log: a burst of eight lines, and then one a second.
pub type LogLimit = RateLimit<8, 1000>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_earned_back_at_the_steady_pace_and_no_further() {
        let mut limit = RateLimit::<3, 10>::default();
        let admitted = [0, 9, 10, 30, 1000].map(|millis| {
            let now = Instant::ZERO + Duration::from_millis(millis);
            (0..9).filter(|_| limit.admits(now)).count()
        });
        assert_eq!(admitted, [3, 0, 1, 2, 3]);
    }
}
