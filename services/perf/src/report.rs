//! Figures as the stock programs print them. Output that cannot be written fails no test.

use core::fmt::{self, Write};
use core::ops::Range;
use core::time::Duration;

use crate::figures::{Datagrams, Reception, Transfer};
use crate::plan::{Direction, Plan};
use crate::statistics::ratio;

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
            (Direction::Both, true) => {
                if plan.is_server {
                    "[TX-S]"
                } else {
                    "[TX-C]"
                }
            }
            (Direction::Both, false) => {
                if plan.is_server {
                    "[RX-S]"
                } else {
                    "[RX-C]"
                }
            }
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
        _ = write!(out, "{} {:6.2}-{:<6.2} sec", self.role, from.as_secs_f64(), to.as_secs_f64());
    }
}

impl Transfer {
    fn megabits_per_second(self) -> Figure {
        Figure(ratio(self.bytes as f64 * 8e3, self.time().as_nanos() as f64))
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
                    let millis = jitter.as_secs_f64() * 1e3;
                    let percent = ratio(lost as f64 * 100.0, expected as f64);
                    write!(f, "  {millis:.3} ms  {lost}/{expected} ({percent:.2}%)")?;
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
        let seconds = self.time().as_secs_f64();
        write!(f, "{size} in {seconds:.2} s, {rate} Mbit/s{}", self.datagram_columns())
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
    for streams in plan.groups().flat_map(each_and_all) {
        let ends = ends(plan, streams.clone(), &own, &peer_s);
        for (transfer, remark) in ends.into_iter().zip(["  sender", "  receiver"]) {
            transfer.print(out, Label::new(plan, streams.clone()), remark);
        }
    }
}

/// Each stream of a direction, and then all of them if there are several.
pub(crate) fn each_and_all(group: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    group.clone().map(|index| index..index + 1).chain((group.len() > 1).then_some(group))
}

/// The sum of some streams of one direction, as their sender and as their receiver saw it.
pub(crate) fn ends(
    plan: &Plan,
    streams: Range<usize>,
    own: impl Fn(usize) -> Transfer,
    peer_s: impl Fn(usize) -> Transfer,
) -> [Transfer; 2] {
    let sends = plan.sends(streams.start);
    let (own, peer_s) =
        (Transfer::sum(streams.clone().map(own)), Transfer::sum(streams.map(peer_s)));
    if sends { [own, peer_s] } else { [peer_s, own] }
}

/// A number, shown without the decimals that a large one does not need.
struct Figure(f64);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (width, decimals) = (f.width().unwrap_or(0), if self.0 < 99.995 { 2 } else { 0 });
        write!(f, "{:width$.decimals$}", self.0)
    }
}

struct Size(u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit_bytes, unit) = match self.0.max(1).ilog2() {
            30.. => (1 << 30, " GBytes"),
            20.. => (1 << 20, " MBytes"),
            _ => (1 << 10, " KBytes"),
        };
        Figure(self.0 as f64 / f64::from(unit_bytes)).fmt(f)?;
        f.write_str(unit)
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
        assert_eq!(line(ten, 5 << 30), "[SUM]   0.00-10.00  sec   5.00 GBytes   4295 Mbits/sec\n");
        assert_eq!(line(ten, 3 << 19), "[SUM]   0.00-10.00  sec   1.50 MBytes   1.26 Mbits/sec\n");
    }

    #[test]
    fn a_peer_s_absurd_figures_still_print() {
        for time in [Duration::ZERO, Duration::from_nanos(1), Duration::MAX] {
            assert!(line(time, u64::MAX).ends_with(" Mbits/sec\n"));
        }
    }
}
