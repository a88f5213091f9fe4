//! Which test to run, and the command line that says so.

use core::fmt;
use core::net::IpAddr;
use core::ops::RangeInclusive;

use bareib_perf::{MAX_SECONDS, UsageError};
use bareib_runtime::options::{Given, Known, OPERAND};

use crate::MAX_MESSAGE_BYTES;

pub(crate) const PORT: u16 = 18515;
/// The most requests that can be under way, and how many the stock programs keep so.
pub(crate) const MAX_DEPTH: u16 = 256;
pub(crate) const USUAL_DEPTH: u16 = 128;

const SIZES: RangeInclusive<usize> = 1..=MAX_MESSAGE_BYTES;
const DEPTHS: RangeInclusive<u64> = 1..=MAX_DEPTH as u64;
const SECONDS: RangeInclusive<u64> = 1..=MAX_SECONDS as u64;
/// The stock programs take no fewer.
const ITERATIONS: RangeInclusive<u64> = 5..=u32::MAX as u64;

/// The commands' names. Each verb's bandwidth test is followed by its latency test.
pub const PROGRAMS: [&str; 6] =
    ["ib_send_bw", "ib_send_lat", "ib_write_bw", "ib_write_lat", "ib_read_bw", "ib_read_lat"];

/// `-F` silences a warning about the CPU's clock. Scripts pass it by habit, and it changes nothing.
const OPTIONS: [Known; 6] = [
    OPERAND,
    ("-s", "--size", true),
    ("-n", "--iters", true),
    ("-D", "--duration", true),
    ("-p", "--port", true),
    ("-F", "--CPU-freq", false),
];
const BANDWIDTH_OPTIONS: [Known; 2] =
    [("-b", "--bidirectional", false), ("-t", "--tx-depth", true)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Send,
    Write,
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Length {
    Iterations(u32),
    Seconds(u32),
}

/// What both ends of a test must agree on, and the depth of the send queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) verb: Verb,
    pub(crate) is_latency: bool,
    pub(crate) is_duplex: bool,
    pub(crate) bytes: u32,
    pub(crate) length: Length,
    pub(crate) depth: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) plan: Plan,
    /// `None` to be the server.
    pub(crate) server: Option<IpAddr>,
    pub(crate) port: u16,
}

impl Plan {
    /// The stock defaults of one of [`PROGRAMS`].
    pub(crate) fn usual(program: usize) -> Option<Self> {
        let verb = *[Verb::Send, Verb::Write, Verb::Read].get(program / 2)?;
        let is_latency = program % 2 == 1;
        let iterations = if verb == Verb::Write && !is_latency { 5000 } else { 1000 };
        let (bytes, depth) = if is_latency { (2, 1) } else { (65536, USUAL_DEPTH) };
        let length = Length::Iterations(iterations);
        Some(Self { verb, is_latency, is_duplex: false, bytes, length, depth })
    }

    /// Its index in [`PROGRAMS`].
    pub(crate) fn program(&self) -> usize {
        2 * self.verb as usize + usize::from(self.is_latency)
    }

    /// Whether a command line could have asked for this.
    pub(crate) fn is_valid(&self) -> bool {
        let has_valid_length = match self.length {
            Length::Iterations(count) => ITERATIONS.contains(&count.into()),
            Length::Seconds(seconds) => SECONDS.contains(&seconds.into()),
        };
        has_valid_length
            && SIZES.contains(&(self.bytes as usize))
            && DEPTHS.contains(&self.depth.into())
            && !(self.is_latency && (self.is_duplex || self.depth > 1))
    }

    pub(crate) fn is_timed(&self) -> bool {
        matches!(self.length, Length::Seconds(_))
    }

    /// Whether each side answers the other's message with one of its own.
    pub(crate) fn is_ping_pong(&self) -> bool {
        self.is_latency && self.verb != Verb::Read
    }

    /// Whether the two sides swap their figures after the test.
    pub(crate) fn has_reports(&self) -> bool {
        !self.is_latency && (self.verb != Verb::Send || (self.is_duplex && !self.is_timed()))
    }

    /// Whether only the client's card has work, and the server's CPU has none.
    pub(crate) fn is_one_sided_stream(&self) -> bool {
        !self.is_latency && !self.is_duplex && self.verb != Verb::Send
    }
}

/// As it would be typed.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (option, count) = match self.length {
            Length::Iterations(count) => ("-n", count),
            Length::Seconds(seconds) => ("-D", seconds),
        };
        let duplex = if self.is_duplex { " -b" } else { "" };
        write!(f, "{} -s {} {option} {count}{duplex}", PROGRAMS[self.program()], self.bytes)
    }
}

impl Options {
    pub(crate) fn parse(
        name: &str,
        words: &mut dyn Iterator<Item = &str>,
    ) -> Result<Self, UsageError> {
        let program = PROGRAMS.iter().position(|it| *it == name);
        let usual = program.and_then(Plan::usual).ok_or("there is no such program")?;
        let more: &[Known] = if usual.is_latency { &[] } else { &BANDWIDTH_OPTIONS };
        let given = Given::read(&[&OPTIONS, more], words)?;
        given.check(&[("-n", "-D")], &[])?;
        let iterations = given.number("-n", ITERATIONS, None)?;
        let plan = Plan {
            is_duplex: given.has("-b"),
            bytes: given.size("-s", SIZES)?.map_or(usual.bytes, |bytes| bytes as u32),
            length: match given.number("-D", SECONDS, None)? {
                Some(seconds) => Length::Seconds(seconds as u32),
                None => iterations.map_or(usual.length, |count| Length::Iterations(count as u32)),
            },
            depth: given.number("-t", DEPTHS, None)?.map_or(usual.depth, |depth| depth as u16),
            ..usual
        };
        Ok(Self { plan, server: given.address(OPERAND.0)?, port: given.port(PORT)? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(line: &str) -> Result<Options, String> {
        let mut words = line.split_whitespace();
        Options::parse(words.next().unwrap(), &mut words).map_err(|error| error.to_string())
    }

    #[test]
    fn the_defaults_are_the_stock_ones() {
        let shown = PROGRAMS.map(|name| parse(name).unwrap().plan.to_string());
        assert_eq!(shown[..2], ["ib_send_bw -s 65536 -n 1000", "ib_send_lat -s 2 -n 1000"]);
        assert_eq!(shown[2..4], ["ib_write_bw -s 65536 -n 5000", "ib_write_lat -s 2 -n 1000"]);
        assert_eq!(shown[4..], ["ib_read_bw -s 65536 -n 1000", "ib_read_lat -s 2 -n 1000"]);
    }

    #[test]
    fn every_spelling_means_the_same() {
        let short = parse("ib_read_bw -s 1048576 -D 3 -t 16 -b -p 7 10.0.0.2").unwrap();
        assert_eq!(short.plan.to_string(), "ib_read_bw -s 1048576 -D 3 -b");
        assert_eq!((short.plan.depth, short.port), (16, 7));
        assert_eq!(parse("ib_read_bw 10.0.0.2 -Fbs1M -D3 -t16 -p7"), Ok(short));
        let long = "--size=1M --duration 3 --tx-depth 16 --bidirectional --port=7 10.0.0.2";
        assert_eq!(parse(&format!("ib_read_bw {long}")), Ok(short));
    }

    #[test]
    fn errors_name_the_cause() {
        for (line, cause) in [
            ("ib_write_bw -q 4", "`-q` is not supported"),
            ("ib_write_lat -b", "`-b` is not supported"),
            ("ib_write_bw -s 9M", "-s takes a whole number from 1 to 8388608, not `9M`"),
            ("ib_write_bw -n 4", "-n takes a whole number from 5 to"),
            ("ib_write_bw -n 5 -D 1", "-n cannot be used with -D"),
            ("ib_write_bw store", "`store` is not an IP address"),
            ("ib_write_bw ::1 ::2", "expected one address"),
        ] {
            assert!(parse(line).unwrap_err().contains(cause), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_accepted_is_a_valid_plan(
            program in 0..PROGRAMS.len(),
            rest in "( -?-?[snDtbpé=]{0,2} ?([0-9]{0,3}|[0-9.é]{0,12})[kMé]?){0,3}",
        ) {
            if let Ok(options) = parse(&format!("{}{rest}", PROGRAMS[program])) {
                prop_assert!(options.plan.is_valid());
                prop_assert_eq!(parse(&options.plan.to_string()).unwrap().plan.bytes, options.plan.bytes);
            }
        }
    }
}
