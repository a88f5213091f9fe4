//! The distribution of any number of round-trip times, in fixed room.

use core::fmt;
use core::time::Duration;

/// Each doubling of the time has 2 to this power buckets, so a bucket's middle is within 0.8% of
/// all that it holds.
const PRECISION_BITS: u32 = 6;
/// About 69 s, which is longer than a client waits.
const MAX_NANOS: u64 = (1 << 36) - 1;
const BUCKETS: usize = bucket(MAX_NANOS) + 1;

pub(super) struct Latencies {
    counts: [u64; BUCKETS],
    count: u64,
    least_nanos: u64,
    most_nanos: u64,
}

const fn bucket(nanos: u64) -> usize {
    let shift = (nanos | 1).ilog2().saturating_sub(PRECISION_BITS);
    ((shift as usize) << PRECISION_BITS) + (nanos >> shift) as usize
}

fn middle_nanos(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION_BITS).saturating_sub(1);
    let start = ((bucket - (shift << PRECISION_BITS)) as u64) << shift;
    start + (1 << shift) / 2
}

impl Latencies {
    pub(super) fn new() -> Self {
        Self { counts: [0; BUCKETS], count: 0, least_nanos: MAX_NANOS, most_nanos: 0 }
    }

    pub(super) fn record(&mut self, time: Duration) {
        let nanos = time.as_nanos().min(MAX_NANOS.into()) as u64;
        self.counts[bucket(nanos)] += 1;
        self.count += 1;
        self.least_nanos = self.least_nanos.min(nanos);
        self.most_nanos = self.most_nanos.max(nanos);
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// The least time that `percent` of all do not exceed.
    fn percentile_nanos(&self, percent: u64) -> u64 {
        let (rank, mut seen) = ((self.count * percent).div_ceil(100), 0);
        let reaches_rank = |count: &u64| {
            seen += count;
            seen >= rank
        };
        let middle = self.counts.iter().position(reaches_rank).map_or(0, middle_nanos);
        middle.max(self.least_nanos).min(self.most_nanos)
    }
}

impl fmt::Display for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, p99] = [50, 99].map(|percent| self.percentile_nanos(percent));
        let figures = [self.least_nanos, median, p99, self.most_nanos];
        for (lead, nanos) in ["min/median/p99/max = ", "/", "/", "/"].into_iter().zip(figures) {
            let tenths = (nanos + 50) / 100;
            write!(f, "{lead}{}.{}", tenths / 10, tenths % 10)?;
        }
        f.write_str(" us")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn percentiles_are_within_one_part_in_128(
            samples in prop::collection::vec((0..=MAX_NANOS, 0..36), 1..120),
        ) {
            let mut times = Vec::from_iter(samples.iter().map(|(nanos, shift)| nanos >> shift));
            let mut latencies = Latencies::new();
            times.iter().for_each(|&nanos| latencies.record(Duration::from_nanos(nanos)));
            times.sort_unstable();
            for percent in [50, 99] {
                let exact = times[(times.len() * percent).div_ceil(100) - 1];
                prop_assert!(latencies.percentile_nanos(percent as u64).abs_diff(exact) <= exact / 128);
            }
        }
    }
}
