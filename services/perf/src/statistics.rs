//! What the IP and the RDMA benchmarks compute their figures with.

use core::time::Duration;

/// Each doubling of the time has 2 to this power buckets, so a bucket's middle is within 0.2% of
/// all that it holds.
const PRECISION_BITS: u32 = 8;
/// About 69 s, which is longer than a client waits.
const MAX_NANOS: u64 = (1 << 36) - 1;
const BUCKETS: usize = bucket(MAX_NANOS) + 1;

/// The quotient, or zero where nothing was measured to divide by.
pub fn ratio(numerator: f64, denominator: f64) -> f64 {
    if denominator == 0.0 { 0.0 } else { numerator / denominator }
}

/// The distribution of any number of round-trip times, in fixed memory.
pub struct Histogram {
    counts: [u64; BUCKETS],
    totals: Totals,
}

/// What a [`Histogram`] knows exactly. Times are in nanoseconds, and zero where there is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// How many times there are.
    pub count: u64,
    /// Their sum.
    pub sum: u128,
    /// The sum of their squares.
    pub squares: u128,
    /// The shortest.
    pub least: u64,
    /// The longest, and the second longest.
    pub most: [u64; 2],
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

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: [0; BUCKETS], totals: Totals::default() }
    }
}

impl Histogram {
    /// Forgets all times.
    pub fn clear(&mut self) {
        self.counts.fill(0);
        self.totals = Totals::default();
    }

    /// Adds a time. One above 69 s counts as that.
    #[inline]
    pub fn record(&mut self, time: Duration) {
        let nanos = time.as_nanos().min(MAX_NANOS.into()) as u64;
        self.counts[bucket(nanos)] += 1;
        let Totals { count, sum, squares, least, most } = &mut self.totals;
        *least = if *count == 0 { nanos } else { nanos.min(*least) };
        *most = [most[0].max(nanos), most[1].max(most[0].min(nanos))];
        *count += 1;
        *sum += u128::from(nanos);
        *squares += u128::from(nanos).pow(2);
    }

    /// The count, the sums and the extremes.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// The time that `rank` others are below, to within 0.2%.
    pub fn ranked_nanos(&self, rank: u64) -> u64 {
        let mut seen = 0;
        let passes_rank = |count: &u64| {
            seen += count;
            seen > rank
        };
        let middle = self.counts.iter().position(passes_rank).map_or(MAX_NANOS, middle_nanos);
        middle.clamp(self.totals.least, self.totals.most[0])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn ranks_are_within_one_part_in_512_and_the_extremes_are_exact(
            samples in prop::collection::vec((0..=MAX_NANOS, 0..36), 2..120),
            rank in any::<prop::sample::Index>(),
        ) {
            let mut times = Vec::from_iter(samples.iter().map(|(nanos, shift)| nanos >> shift));
            let mut histogram = Histogram::default();
            times.iter().for_each(|&nanos| histogram.record(Duration::from_nanos(nanos)));
            times.sort_unstable();
            let (rank, last) = (rank.index(times.len()), times.len() - 1);
            let error = histogram.ranked_nanos(rank as u64).abs_diff(times[rank]);
            prop_assert!(error <= times[rank] / 512);
            let Totals { least, most, .. } = histogram.totals();
            prop_assert_eq!((least, most), (times[0], [times[last], times[last - 1]]));
        }
    }
}
