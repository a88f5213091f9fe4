//! Figures as the stock programs print them. Output that cannot be written fails no test.

use core::fmt::{self, Write};
use core::ops::Range;
use core::time::Duration;

use crate::figures::{Datagrams, Reception, Transfer};
use crate::plan::{Direction, Plan};

pub(crate) const HEADING: &str = "[ ID] Interval           Transfer      Bitrate";

/// The start of a line of a client's table.
#[derive(Clone, Copy, Default)]
pub(crate) struct Label {
    /// Its index, or `None` for all of one direction.
    stream: Option<usize>,
    /// Tells the directions apart, if there are two.
    role: &'static str,
}

impl Label {
    /// For one stream, or for the sum of several in one direction.
    pub(crate) fn new(plan: &Plan, streams: Range<usize>) -> Self {
        let role = match (plan.direction, plan.sends(streams.start)) {
            (Direction::Both, true) => "[TX-C]",
            (Direction::Both, false) => "[RX-C]",
            _ => "",
        };
        Self { stream: (streams.len() == 1).then_some(streams.start), role }
    }

    /// Starts a line, up to the end of the span that it is about.
    pub(crate) fn print(self, out: &mut dyn Write, from: Duration, to: Duration) {
        _ = match self.stream {
            Some(index) => write!(out, "[{:3}]", index + 1),
            None => write!(out, "[SUM]"),
        };
        _ = write!(out, "{} {:6}-{:<6} sec", self.role, Seconds(from), Seconds(to));
    }
}

impl Transfer {
    fn megabits_per_second(self) -> Figure {
        let hundredths = (u128::from(self.bytes) * 8 * 100_000).checked_div(self.time().as_nanos());
        Figure(hundredths.unwrap_or(0).try_into().unwrap_or(u64::MAX))
    }

    /// A line of a client's table.
    pub(crate) fn print(self, out: &mut dyn Write, label: Label, remark: &str) {
        label.print(out, self.from, self.to);
        let (size, rate) = (Size(self.bytes), self.megabits_per_second());
        _ = writeln!(out, "  {size:5}  {rate:5} Mbits/sec{}{remark}", self.datagram_columns());
    }

    fn datagram_columns(self) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let moved = match self.datagrams {
                Datagrams::None => return Ok(()),
                Datagrams::Sent(count) => {
                    write!(f, "  {count} datagrams")?;
                    count
                }
                Datagrams::Received(Reception { expected, lost, out_of_order, jitter }) => {
                    let micros = (jitter.as_nanos() + 500) / 1000;
                    write!(f, "  {}.{:03} ms  {lost}/{expected} (", micros / 1000, micros % 1000)?;
                    let share = (u128::from(lost) * 10_000).checked_div(expected.into());
                    pad_hundredths(f, share.unwrap_or(0))?;
                    f.write_str("%)")?;
                    if let Some(count) = out_of_order {
                        write!(f, "  {count} out-of-order")?;
                    }
                    expected.saturating_sub(lost)
                }
            };
            write!(f, "  {} pps", per_second(moved, self.time()))
        })
    }
}

/// For the log. The unit is spelt apart from a client's, so that no script takes one for the other.
impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, rate) = (Size(self.bytes), self.megabits_per_second());
        write!(f, "{size} in {} s, {rate} Mbit/s{}", Seconds(self.time()), self.datagram_columns())
    }
}

pub(crate) fn per_second(count: u64, time: Duration) -> u128 {
    let nanos = time.as_nanos();
    (u128::from(count) * 1_000_000_000 + nanos / 2).checked_div(nanos).unwrap_or(0)
}

/// Prints each stream as both ends saw it, and each direction's sum.
pub(crate) fn summarise(
    plan: &Plan,
    own: impl Fn(usize) -> Transfer,
    peer_s: impl Fn(usize) -> Transfer,
    out: &mut dyn Write,
) {
    for group in plan.groups() {
        let each = group.clone().map(|index| index..index + 1);
        for streams in each.chain((group.len() > 1).then_some(group)) {
            let mut ends = [
                Transfer::sum(streams.clone().map(&own)),
                Transfer::sum(streams.clone().map(&peer_s)),
            ];
            if !plan.sends(streams.start) {
                ends.reverse();
            }
            for (transfer, remark) in ends.into_iter().zip(["  sender", "  receiver"]) {
                transfer.print(out, Label::new(plan, streams.clone()), remark);
            }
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

pub(crate) struct Seconds(pub(crate) Duration);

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
        Transfer::new(time, bytes).print(&mut line, Label::default(), "");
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
