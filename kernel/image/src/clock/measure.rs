//! Comparing a hardware counter's rate with the TSC's.
//!
//! The CPU can be taken away at any instruction, by a hypervisor or by firmware. So each reading
//! of the counter is bracketed by two of the TSC, and a measurement goes on until the brackets at
//! its two ends are narrow beside its length. A pause in between matters only if the counter could
//! have wrapped unseen, and then the measurement starts again.

/// The error is at most about one part in this many from the brackets, and as much from rounding.
const PRECISION: u64 = 5000;
/// About 10 ms.
const MIN_TSC_TICKS: u64 = 25_000_000;
/// No x86_64 machine has a slower TSC.
const MIN_TSC_HZ: u64 = 500_000_000;
/// The start is the narrowest of this many readings.
const START_CANDIDATES: usize = 16;
/// A counter that gives one value this many times running is absent or stopped.
const MAX_EQUAL_READINGS: u32 = 10_000;
const MAX_READINGS: u32 = 10_000_000;

/// A counter that counts up and wraps.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    pub(crate) bits: u32,
    /// Its rate, or an upper bound if that is what is being measured.
    pub(crate) max_hz: u64,
}

/// How far the TSC and a counter advanced in the same time. Neither is zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    tsc_ticks: u64,
    counter_ticks: u64,
}

impl Span {
    pub(crate) fn tsc_hz(self, counter_hz: u64) -> u64 {
        (u128::from(counter_hz) * u128::from(self.tsc_ticks) / u128::from(self.counter_ticks))
            as u64
    }

    pub(crate) fn counter_hz(self, tsc_hz: u64) -> u64 {
        (u128::from(tsc_hz) * u128::from(self.counter_ticks) / u128::from(self.tsc_ticks)) as u64
    }
}

#[derive(Clone, Copy)]
struct Reading {
    tsc_before: u64,
    value: u32,
    tsc_after: u64,
}

impl Reading {
    fn width(self) -> u64 {
        self.tsc_after.saturating_sub(self.tsc_before)
    }

    fn middle(self) -> u64 {
        self.tsc_before + self.width() / 2
    }
}

/// Watches `counter` through `read`. Returns `None` if it does not run, or cannot be followed.
pub(crate) fn measure(
    counter: Counter,
    tsc: impl Fn() -> u64,
    read: impl Fn() -> u32,
) -> Option<Span> {
    // One copy serves every counter.
    follow(counter, &tsc, &read)
}

#[inline(never)]
fn follow(counter: Counter, tsc: &dyn Fn() -> u64, read: &dyn Fn() -> u32) -> Option<Span> {
    let take = || Reading { tsc_before: tsc(), value: read(), tsc_after: tsc() };
    let take_start = || (0..START_CANDIDATES).map(|_| take()).min_by_key(|start| start.width());
    let mask = u32::MAX >> (u32::BITS - counter.bits);
    let longest_safe_pause = u64::from(mask) * MIN_TSC_HZ / counter.max_hz;

    let mut start = take_start()?;
    let (mut last, mut counter_ticks, mut equal_readings) = (start, 0, 0);
    for _ in 0..MAX_READINGS {
        let next = take();
        if next.tsc_after.saturating_sub(last.tsc_before) > longest_safe_pause {
            start = take_start()?;
            (last, counter_ticks) = (start, 0);
            continue;
        }
        let step = next.value.wrapping_sub(last.value) & mask;
        equal_readings = if step == 0 { equal_readings + 1 } else { 0 };
        if equal_readings == MAX_EQUAL_READINGS {
            return None;
        }
        counter_ticks += u64::from(step);
        last = next;

        let tsc_ticks = next.middle().saturating_sub(start.middle());
        let doubt = (start.width() + next.width()) / 2;
        if tsc_ticks >= MIN_TSC_TICKS.max(doubt * PRECISION) && counter_ticks >= PRECISION {
            return Some(Span { tsc_ticks, counter_ticks });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::super::reference::{PIT, PM_TIMER};
    use super::*;

    const TSC_HZ: u64 = 2_600_000_000;

    /// Measures on a machine where each access takes `delay_nanos`. Also gives the time it took.
    fn simulate(counter: Counter, delay_nanos: impl FnMut() -> u64) -> (Span, u64) {
        let (now, delay_nanos) = (Cell::new(123_456_789), RefCell::new(delay_nanos));
        let ticks = |hz: u64| {
            now.set(now.get() + delay_nanos.borrow_mut()());
            (u128::from(now.get()) * u128::from(hz) / 1_000_000_000) as u64
        };
        let read = || (ticks(counter.max_hz) % (1 << counter.bits)) as u32;
        (measure(counter, || ticks(TSC_HZ), read).unwrap(), now.get() - 123_456_789)
    }

    fn assert_close(measured: u64, actual: u64) {
        assert!(measured.abs_diff(actual) < actual / 2000, "{measured} Hz for {actual} Hz");
    }

    #[test]
    fn an_undisturbed_measurement_is_quick_and_right_both_ways() {
        for counter in [PIT, PM_TIMER] {
            let (span, nanos) = simulate(counter, || 500);
            assert_close(span.tsc_hz(counter.max_hz), TSC_HZ);
            assert_close(span.counter_hz(TSC_HZ), counter.max_hz);
            assert!(nanos < 11_000_000);
        }
    }

    #[test]
    fn pauses_of_any_length_at_any_point_do_not_skew_it() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let counter = if seed % 2 == 0 { PIT } else { PM_TIMER };
            let (span, _) = simulate(counter, || match random.u32(..5000) {
                // From microseconds to many wraps of either counter.
                0 => random.u64(1000..2000) << random.u32(..24),
                _ => random.u64(200..2000),
            });
            assert_close(span.tsc_hz(counter.max_hz), TSC_HZ);
        }
    }

    #[test]
    fn an_absent_counter_is_given_up_quickly() {
        let ticks = Cell::new(0);
        let tsc = || ticks.replace(ticks.get() + 1000);
        assert!(measure(PIT, tsc, || u32::MAX).is_none());
        assert!(ticks.get() < MIN_TSC_TICKS);
    }
}
