//! The times of any number of round trips, in fixed memory.

use core::time::Duration;

use bareib_platform::{Arena, OutOfMemory};

use super::figures::Fixed;

/// Each doubling of the time has 256 buckets, so a percentile is off by at most 0.2%.
const PRECISION_BITS: u32 = 8;
const BUCKETS: usize = ((u32::BITS - PRECISION_BITS + 1) << PRECISION_BITS) as usize;

pub(crate) struct Histogram {
    counts: &'static mut [u32],
    sums: Sums,
}

/// Times are in nanoseconds.
#[derive(Default)]
struct Sums {
    count: u64,
    times: u128,
    squares: u128,
    least: Option<u32>,
    /// The largest, and the one after it.
    most: [u32; 2],
}

impl Histogram {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { counts: arena.defaults(BUCKETS)?, sums: Sums::default() })
    }

    pub(crate) fn clear(&mut self) {
        self.counts.fill(0);
        self.sums = Sums::default();
    }

    pub(crate) fn add(&mut self, time: Duration) {
        let nanos = u32::try_from(time.as_nanos()).unwrap_or(u32::MAX);
        let shift = (nanos | 1).ilog2().saturating_sub(PRECISION_BITS);
        let count = &mut self.counts[((shift << PRECISION_BITS) + (nanos >> shift)) as usize];
        *count = count.saturating_add(1);
        let Sums { count, times, squares, least, most } = &mut self.sums;
        *count += 1;
        *times += u128::from(nanos);
        *squares += u128::from(nanos).pow(2);
        *least = Some(least.map_or(nanos, |least| least.min(nanos)));
        *most = [most[0].max(nanos), most[1].max(most[0].min(nanos))];
    }

    /// The columns of the latency table, for round trips that are `legs` latencies long.
    ///
    /// As in the stock programs, the slowest round trip is left out, and the next one counts only
    /// as the maximum.
    pub(crate) fn micros(&self, legs: u32) -> [Fixed; 7] {
        let Sums { count, mut times, mut squares, least, most } = self.sums;
        for slow in most.map(u128::from) {
            (times, squares) = (times - slow, squares - slow * slow);
        }
        let (count, least) = (count.saturating_sub(2).max(1), least.unwrap_or(0));
        let mean = times / u128::from(count);
        let variance = (squares / u128::from(count)).saturating_sub(mean * mean) as u64;
        let at = |per_mille: u64| {
            self.ranked((count * per_mille).div_ceil(1000)).min(most[1]).max(least)
        };
        [least, most[1], at(500), mean as u32, variance.isqrt() as u32, at(990), at(999)]
            .map(|nanos| Fixed::ratio(nanos.into(), (1000 * legs).into()))
    }

    /// The middle of the bucket that holds the time which `rank` others are below.
    fn ranked(&self, rank: u64) -> u32 {
        let mut seen = 0;
        let bucket = self.counts.iter().position(|&count| {
            seen += u64::from(count);
            seen > rank
        });
        let bucket = bucket.unwrap_or(0) as u32;
        let shift = (bucket >> PRECISION_BITS).saturating_sub(1);
        ((bucket - (shift << PRECISION_BITS)) << shift) + (1 << shift >> 1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn histogram(nanos: impl IntoIterator<Item = u32>) -> Histogram {
        let mut histogram = Histogram { counts: vec![0; BUCKETS].leak(), sums: Sums::default() };
        nanos.into_iter().for_each(|nanos| histogram.add(Duration::from_nanos(nanos.into())));
        histogram
    }

    #[test]
    fn the_slowest_round_trip_is_left_out() {
        let nanos = (1..=1001).map(|step| 20 * step).chain([u32::MAX]);
        let shown = histogram(nanos).micros(2).map(|figure| figure.to_string());
        assert_eq!(shown, ["0.01", "10.01", "5.02", "5.00", "2.89", "9.90", "10.00"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_time_comes_back_nearly_as_it_was(raw in any::<u32>(), shift in 0..32) {
            let nanos = raw >> shift;
            prop_assert!(histogram([nanos]).ranked(0).abs_diff(nanos) <= nanos / 512);
        }
    }
}
