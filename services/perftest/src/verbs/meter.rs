//! How much was done, in what time.

use core::time::Duration;

use bareib_perf::statistics::ratio;
use bareib_platform::Instant;

use super::figures::Bandwidth;
use super::plan::Length;

/// A peak is sought in stretches of this many messages, which is twice the deepest queue.
const STRETCH: u64 = 512;

#[derive(Clone, Copy, Default)]
struct Mark {
    at: Instant,
    count: u64,
}

/// Counts messages. As in the stock programs, a timed test leaves out its first and last quarter,
/// in whole seconds.
pub(crate) struct Meter {
    pub(crate) start: Instant,
    seconds: Option<u32>,
    from: Mark,
    to: Mark,
    /// When the first message of the current stretch was posted, and how many came before it.
    stretch: Mark,
    /// The shortest time and the count of any stretch.
    best: Option<(Duration, u64)>,
    /// The last mark below each power of two.
    milestones: [Mark; u32::BITS as usize + 1],
}

impl Meter {
    pub(crate) fn new(start: Instant, length: Option<Length>) -> Self {
        let first = Mark { at: start, count: 0 };
        Self {
            start,
            seconds: if let Some(Length::Seconds(seconds)) = length { Some(seconds) } else { None },
            from: first,
            to: first,
            stretch: first,
            best: None,
            milestones: [first; _],
        }
    }

    /// When a timed test ends.
    pub(crate) fn end(&self) -> Option<Instant> {
        self.seconds.map(|seconds| self.after(seconds))
    }

    /// Takes note that `count` messages have been delivered so far, of `posted`.
    pub(crate) fn note(&mut self, now: Instant, count: u64, posted: u64) {
        let mark = Mark { at: now, count };
        if let Some(seconds) = self.seconds {
            if now < self.after(seconds / 4) {
                self.from = mark;
            } else if now > self.after(seconds - seconds / 4) {
                return;
            }
        }
        self.to = mark;
        if let Some(milestone) = self.milestones.get_mut((count | 1).ilog2() as usize) {
            *milestone = mark;
        }
        if let done @ STRETCH.. = count.saturating_sub(self.stretch.count) {
            let time = now - self.stretch.at;
            let is_best = self.best.is_none_or(|(best_time, best_done)| {
                time.as_nanos() * u128::from(best_done) < best_time.as_nanos() * u128::from(done)
            });
            self.best = if is_best { Some((time, done)) } else { self.best };
            self.stretch = Mark { at: now, count: posted.max(count) };
        }
    }

    /// Forgets what came long after the first `count` messages.
    pub(crate) fn cut_back(&mut self, count: u64) {
        let about = ((count | 1).ilog2() as usize).min(self.milestones.len() - 1);
        let (early, late) = self.milestones.split_at(about);
        let mut nearest_first = early.last().into_iter().chain(late);
        self.to = nearest_first.find(|mark| mark.count > 0).copied().unwrap_or(self.to);
        self.best = None;
    }

    pub(crate) fn count(&self) -> u64 {
        self.to.count - self.from.count
    }

    pub(crate) fn bandwidth(&self, bytes: u32) -> Bandwidth {
        let mut figures = Bandwidth::new(bytes, self.count(), self.to.at - self.from.at);
        if self.seconds.is_none() {
            let best = self.best.map(|(time, count)| Bandwidth::new(bytes, count, time).average);
            figures.peak = figures.average.max(best.unwrap_or_default());
        }
        figures
    }

    /// The microseconds of each of a round trip's `legs`, and the round trips in a second.
    pub(crate) fn pace(&self, legs: u32) -> (f64, f64) {
        let (seconds, count) = ((self.to.at - self.from.at).as_secs_f64(), self.count() as f64);
        (ratio(seconds * 1e6, count * f64::from(legs)), ratio(count, seconds))
    }

    fn after(&self, seconds: u32) -> Instant {
        self.start + Duration::from_secs(seconds.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A run of 8 s in which each millisecond delivers `rate(second)` messages of 1 MiB.
    fn run(length: Option<Length>, rate: impl Fn(u64) -> u64) -> Meter {
        let (mut meter, mut count) = (Meter::new(Instant::ZERO, length), 0);
        for millis in 1..=8000 {
            count += rate((millis - 1) / 1000);
            meter.note(Instant::ZERO + Duration::from_millis(millis), count, count);
        }
        meter
    }

    fn peak_and_average(meter: &Meter) -> String {
        let figures = meter.bandwidth(1 << 20);
        format!("{:.1} {:.1}", figures.peak, figures.average)
    }

    #[test]
    fn the_peak_is_the_best_stretch() {
        let meter = run(None, |second| if second == 3 { 9 } else { 1 });
        assert_eq!(peak_and_average(&meter), "9000.0 2000.0");
    }

    #[test]
    fn a_timed_test_leaves_out_its_margins() {
        let meter =
            run(Some(Length::Seconds(8)), |second| if second == 0 || second == 7 { 9 } else { 1 });
        assert_eq!(peak_and_average(&meter), "0.0 1000.0");
    }

    #[test]
    fn what_follows_the_peers_last_message_can_be_cut_off() {
        let mut meter = run(None, |second| if second < 2 { 1 } else { 9 });
        meter.cut_back(2000);
        assert_eq!(peak_and_average(&meter), "1000.0 1000.0");
    }
}
