//! What a receiver learns from the datagrams of one stream.

use core::time::Duration;

use bareib_platform::Instant;

use super::Stamp;
use crate::figures::{Datagrams, Reception, Transfer};

/// Each new difference counts for one part in 16 of the jitter (RFC 3550, section 6.4.1).
const GAIN_SHIFT: u32 = 4;
/// Keeps the sum within its type, whatever a peer's clock says. It is about 13 days.
const MAX_DIFFERENCE_NANOS: u64 = 1 << 50;

#[derive(Clone, Copy, Default)]
pub(crate) struct Meter {
    bytes: u64,
    received: u64,
    highest: u64,
    out_of_order: u64,
    /// Arrival less sending time of the last one. The clocks' offset cancels out of differences.
    transit_nanos: u64,
    /// In sixteenths of a nanosecond.
    jitter: u64,
}

impl Meter {
    /// Takes in a datagram of `bytes` whose number is positive.
    #[inline]
    pub(crate) fn record(&mut self, now: Instant, stamp: Stamp, bytes: usize) {
        let transit_nanos = now.as_nanos().wrapping_sub(stamp.nanos());
        if self.received > 0 {
            let difference = (transit_nanos.wrapping_sub(self.transit_nanos) as i64).unsigned_abs();
            self.jitter -= self.jitter >> GAIN_SHIFT;
            self.jitter += difference.min(MAX_DIFFERENCE_NANOS);
        }
        self.transit_nanos = transit_nanos;
        self.bytes += bytes as u64;
        self.received += 1;
        self.out_of_order += u64::from(stamp.number as u64 <= self.highest);
        self.expect(stamp.number as u64);
    }

    /// Notes that at least `count` were sent.
    #[inline]
    pub(crate) fn expect(&mut self, count: u64) {
        self.highest = self.highest.max(count);
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// As in the stock programs, a duplicate is out of order and makes up for one that is lost.
    pub(crate) fn transfer(&self, time: Duration) -> Transfer {
        let datagrams = Datagrams::Received(Reception {
            expected: self.highest,
            lost: self.highest.saturating_sub(self.received),
            out_of_order: Some(self.out_of_order),
            jitter: Duration::from_nanos(self.jitter >> GAIN_SHIFT),
        });
        Transfer { datagrams, ..Transfer::new(time, self.bytes) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn measure(arrivals: impl IntoIterator<Item = (u64, Stamp)>) -> Reception {
        let mut meter = Meter::default();
        arrivals.into_iter().for_each(|(at, it)| meter.record(Instant::from_nanos(at), it, 10));
        let Datagrams::Received(reception) = meter.transfer(Duration::ZERO).datagrams else {
            unreachable!()
        };
        reception
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn jitter_is_the_rfc_s_at_any_offset_of_the_clocks(
            seconds: u32,
            delays in prop::collection::vec(0..5_000_000_u64, 1..50),
        ) {
            let arrivals = (1..).zip(&delays).map(|(number, delay)| {
                let stamp = Stamp { number, seconds, micros: number as u32 * 100 };
                (number as u64 * 100_000 + delay, stamp)
            });
            let exact = (delays.windows(2))
                .fold(0.0, |jitter, it| jitter + (it[0].abs_diff(it[1]) as f64 - jitter) / 16.0);
            prop_assert!((measure(arrivals).jitter.as_nanos() as f64 - exact).abs() <= 2.0);
        }

        #[test]
        fn what_comes_late_is_not_lost(
            numbers in prop::sample::subsequence(Vec::from_iter(1..40_i64), 1..39).prop_shuffle(),
            (at, seconds, micros) in any::<(u64, u32, u32)>(),
        ) {
            let stamp = |number| Stamp { number, seconds: seconds.rotate_left(number as u32), micros };
            let seen = measure(numbers.iter().map(|&it| (at.rotate_left(it as u32), stamp(it))));
            let highest = *numbers.iter().max().unwrap() as u64;
            let late = (0..numbers.len()).filter(|&at| numbers[..at].iter().any(|it| *it > numbers[at]));
            prop_assert_eq!((seen.expected, seen.lost), (highest, highest - numbers.len() as u64));
            prop_assert_eq!(seen.out_of_order, Some(late.count() as u64));
        }
    }
}
