//! Figures as the stock programs print them. Output that cannot be written fails no test.

use core::fmt::{self, Write};
use core::time::Duration;

use bareib_platform::Instant;

use crate::streams::Streams;

pub(crate) const HEADING: &str = "[ ID] Interval           Transfer      Bitrate";

/// Bytes that were delivered within a span, which counts from the start of a test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Transfer {
    pub(crate) from: Duration,
    pub(crate) to: Duration,
    pub(crate) bytes: u64,
}

impl Transfer {
    pub(crate) fn new(time: Duration, bytes: u64) -> Self {
        Self { from: Duration::ZERO, to: time, bytes }
    }

    /// The total of streams that ran side by side.
    pub(crate) fn sum(parts: impl Iterator<Item = Self>) -> Self {
        parts.fold(Self::default(), |sum, part| {
            Self::new(sum.to.max(part.to), sum.bytes.saturating_add(part.bytes))
        })
    }

    fn time(self) -> Duration {
        self.to.saturating_sub(self.from)
    }

    fn megabits_per_second(self) -> Figure {
        let hundredths = (u128::from(self.bytes) * 8 * 100_000).checked_div(self.time().as_nanos());
        Figure(hundredths.unwrap_or(0).try_into().unwrap_or(u64::MAX))
    }

    /// A line of a client's table, for one stream by its index, or else for all.
    pub(crate) fn print(self, out: &mut dyn Write, stream: Option<usize>, remark: &str) {
        _ = match stream {
            Some(index) => write!(out, "[{:3}]", index + 1),
            None => write!(out, "[SUM]"),
        };
        let (from, to) = (Seconds(self.from), Seconds(self.to));
        let (size, rate) = (Size(self.bytes), self.megabits_per_second());
        _ = writeln!(out, " {from:6}-{to:<6} sec  {size:5}  {rate:5} Mbits/sec{remark}");
    }
}

/// For the log. The unit is spelt apart from a client's, so that no script takes one for the other.
impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, rate) = (Size(self.bytes), self.megabits_per_second());
        write!(f, "{size} in {} s, {rate} Mbit/s", Seconds(self.time()))
    }
}

/// Prints what all streams together have moved, once in each interval.
pub(crate) struct Progress {
    interval: Duration,
    started: Instant,
    next: Instant,
    end: Instant,
    printed: Transfer,
}

impl Progress {
    pub(crate) fn new(now: Instant, interval: Duration, duration: Duration) -> Self {
        let (next, end) = (now + interval, now + duration);
        Self { interval, started: now, next, end, printed: Transfer::default() }
    }

    /// When the test is to stop.
    pub(crate) fn end(&self) -> Instant {
        self.end
    }

    /// The next report, or else the end.
    pub(crate) fn poll_at(&self) -> Instant {
        if self.interval.is_zero() { self.end } else { self.next.min(self.end) }
    }

    pub(crate) fn poll(&mut self, now: Instant, streams: &Streams, out: &mut dyn Write) {
        if self.interval.is_zero() || now < self.poll_at() {
            return;
        }
        let total = Transfer::new(now - self.started, streams.total().bytes);
        let latest =
            Transfer { from: self.printed.to, bytes: total.bytes - self.printed.bytes, ..total };
        latest.print(out, (streams.len() == 1).then_some(0), "");
        self.printed = total;
        while self.next <= now {
            self.next += self.interval;
        }
    }
}

/// Hundredths, shown without the decimals that a large number does not need.
struct Figure(u64);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            hundredths @ ..10_000 => pad_hundredths(f, hundredths.into()),
            hundredths => (hundredths / 100).fmt(f),
        }
    }
}

struct Size(u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shift, unit) = match self.0.max(1).ilog2() {
            30.. => (30, " GBytes"),
            20.. => (20, " MBytes"),
            _ => (10, " KBytes"),
        };
        Figure(((u128::from(self.0) * 100) >> shift) as u64).fmt(f)?;
        f.write_str(unit)
    }
}

struct Seconds(Duration);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        pad_hundredths(f, (self.0.as_millis() + 5) / 10)
    }
}

/// Integers only, because printing floats would add several kilobytes to the image.
fn pad_hundredths(f: &mut fmt::Formatter<'_>, hundredths: u128) -> fmt::Result {
    let text: heapless::String<48> =
        heapless::format!("{}.{:02}", hundredths / 100, hundredths % 100)?;
    let width = f.width().unwrap_or(0);
    match f.align() {
        Some(fmt::Alignment::Left) => write!(f, "{text:<width$}"),
        _ => write!(f, "{text:>width$}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(time: Duration, bytes: u64) -> String {
        let mut line = String::new();
        Transfer::new(time, bytes).print(&mut line, None, "");
        line
    }

    #[test]
    fn sizes_are_binary_and_rates_decimal() {
        let ten = Duration::from_secs(10);
        assert_eq!(line(ten, 5 << 30), "[SUM]   0.00-10.00  sec   5.00 GBytes   4294 Mbits/sec\n");
        assert_eq!(line(ten, 3 << 19), "[SUM]   0.00-10.00  sec   1.50 MBytes   1.25 Mbits/sec\n");
    }

    #[test]
    fn a_peer_s_absurd_figures_still_print() {
        for time in [Duration::ZERO, Duration::from_nanos(1), Duration::MAX] {
            assert!(line(time, u64::MAX).ends_with(" Mbits/sec\n"));
        }
    }
}
