//! A client's command line.

use core::net::{IpAddr, SocketAddr};
use core::ops::RangeInclusive;
use core::time::Duration;

use crate::plan::{Direction, Plan};
use crate::udp::{self, Layout};
use crate::{MAX_SECONDS, MAX_STREAMS, iperf2, iperf3};

/// The stock programs' defaults, but that iperf3 goes by the path's MTU for its datagrams.
const TCP_MESSAGE_BYTES: usize = 128 << 10;
const IPERF2_DATAGRAM_BYTES: usize = 1470;
const IPERF3_DATAGRAM_BYTES: usize = 1448;
const REQUEST_BYTES: usize = 100;
const BITS_PER_SECOND: u64 = 1_000_000;
/// iperf3's own limits.
const TCP_MESSAGE_SIZES: RangeInclusive<usize> = 1..=1 << 20;
const WINDOW_SIZES: RangeInclusive<usize> = 1..=512 << 20;
const MAX_BITS_PER_SECOND: u64 = 1_000_000_000_000;

/// As much of a word as an error quotes.
type Word = heapless::String<32>;

/// What is wrong with a client's arguments.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct UsageError(#[from] Mistake);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Mistake {
    #[error("name the server with -c ADDR; this machine's own server is always listening")]
    NoServer,
    #[error("'{0}' is not supported; `help` lists the options")]
    Unknown(Word),
    #[error("{0} needs a value")]
    NoValue(&'static str),
    #[error("'{0}' is not an IP address")]
    NotAnAddress(Word),
    #[error("{0} takes a whole number from {min} to {max}, not '{2}'", min = .1.start(), max = .1.end())]
    OutOfRange(&'static str, RangeInclusive<u64>, Word),
    #[error("{0} cannot be used with {1}")]
    Conflict(&'static str, &'static str),
    #[error("{0} needs {1}")]
    Needs(&'static str, &'static str),
    #[error("--bidir takes at most {} streams in each direction", MAX_STREAMS / 2)]
    TooManyBothWays,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Program {
    Iperf2,
    Iperf3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) server: SocketAddr,
    pub(crate) duration: Duration,
    /// Between reports of progress. Zero for none.
    pub(crate) interval: Duration,
    /// Requests and replies, instead of streams.
    pub(crate) bounceback: bool,
    pub(crate) plan: Plan,
}

/// Each option's usual name, its long one, whether it takes a value, and who alone knows it.
const OPTIONS: [(&str, &str, bool, Option<Program>); 17] = [
    ("-c", "--client", true, None),
    ("-p", "--port", true, None),
    ("-P", "--parallel", true, None),
    ("-t", "--time", true, None),
    ("-i", "--interval", true, None),
    ("-l", "--len", true, Some(Program::Iperf2)),
    ("-l", "--length", true, Some(Program::Iperf3)),
    ("-w", "--window", true, None),
    ("-N", "--nodelay", false, Some(Program::Iperf2)),
    ("-N", "--no-delay", false, Some(Program::Iperf3)),
    ("-u", "--udp", false, None),
    ("-b", "--bandwidth", true, None),
    ("-b", "--bitrate", true, Some(Program::Iperf3)),
    ("-R", "--reverse", false, Some(Program::Iperf3)),
    ("--bidir", "--bidir", false, Some(Program::Iperf3)),
    ("--bounceback", "--bounceback", false, Some(Program::Iperf2)),
    ("--bounceback-request", "--bounceback-request", true, Some(Program::Iperf2)),
];

const CONFLICTS: [(&str, &str); 7] = [
    ("-R", "--bidir"),
    ("-w", "-u"),
    ("-N", "-u"),
    ("--bounceback", "-u"),
    ("--bounceback", "-P"),
    ("--bounceback", "-w"),
    ("--bounceback-request", "-l"),
];
const NEEDS: [(&str, &str); 2] = [("-b", "-u"), ("--bounceback-request", "--bounceback")];

/// The last value of each option that was given.
struct Given<'a>(heapless::LinearMap<&'static str, &'a str, { OPTIONS.len() }>);

impl<'a> Given<'a> {
    fn read(program: Program, words: impl IntoIterator<Item = &'a str>) -> Result<Self, Mistake> {
        let (mut given, mut words) = (heapless::LinearMap::new(), words.into_iter());
        while let Some(word) = words.next() {
            let (typed, attached) = split_option(word);
            let known = OPTIONS.iter().find(|&&(name, long, _, only)| {
                [name, long].contains(&typed) && only.is_none_or(|only| only == program)
            });
            _ = match (known, attached) {
                (Some(&(name, _, true, _)), _) => {
                    let value = attached.or_else(|| words.next());
                    given.insert(name, value.ok_or(Mistake::NoValue(name))?)
                }
                (Some(&(name, ..)), None) => given.insert(name, ""),
                _ if matches!(word, "-s" | "--server") => return Err(Mistake::NoServer),
                _ => return Err(Mistake::Unknown(quoted(word))),
            };
        }
        Ok(Self(given))
    }

    fn has(&self, name: &'static str) -> bool {
        self.0.contains_key(&name)
    }

    /// With a `kilo`, the value may end in K, M or G, and then have decimals.
    fn number(
        &self,
        name: &'static str,
        range: RangeInclusive<u64>,
        kilo: Option<u64>,
    ) -> Result<Option<u64>, Mistake> {
        let Some(text) = self.0.get(&name) else { return Ok(None) };
        let value = text.parse().ok().or_else(|| scaled(text, kilo?));
        let value = value.filter(|value| range.contains(value));
        value.map(Some).ok_or_else(|| Mistake::OutOfRange(name, range, quoted(text)))
    }

    fn size(
        &self,
        name: &'static str,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>, Mistake> {
        let range = *range.start() as u64..=*range.end() as u64;
        Ok(self.number(name, range, Some(1024))?.map(|bytes| bytes as usize))
    }

    fn plan(&self, program: Program) -> Result<Plan, Mistake> {
        let udp = self.has("-u");
        let (sizes, usual_bytes) = match program {
            _ if self.has("--bounceback") => (iperf2::REQUEST_SIZES, REQUEST_BYTES),
            _ if !udp => (TCP_MESSAGE_SIZES, TCP_MESSAGE_BYTES),
            Program::Iperf2 => {
                (udp::sizes(Layout::Iperf2 { is_wide: true }), IPERF2_DATAGRAM_BYTES)
            }
            Program::Iperf3 => {
                (udp::sizes(Layout::Iperf3 { is_wide: true }), IPERF3_DATAGRAM_BYTES)
            }
        };
        let size = if self.has("-l") { "-l" } else { "--bounceback-request" };
        let rate = self.number("-b", 0..=MAX_BITS_PER_SECOND, Some(1000))?;
        let plan = Plan {
            is_server: false,
            direction: match (self.has("-R"), self.has("--bidir")) {
                (true, _) => Direction::FromServer,
                (_, true) => Direction::Both,
                _ => Direction::FromClient,
            },
            parallel: self.number("-P", 1..=MAX_STREAMS as u64, None)?.unwrap_or(1) as usize,
            udp,
            message_bytes: self.size(size, sizes)?.unwrap_or(usual_bytes),
            window_bytes: self.size("-w", WINDOW_SIZES)?,
            nodelay: self.has("-N"),
            bits_per_second: rate.unwrap_or(if udp { BITS_PER_SECOND } else { 0 }),
        };
        (plan.streams() <= MAX_STREAMS).then_some(plan).ok_or(Mistake::TooManyBothWays)
    }
}

impl Options {
    pub(crate) fn parse<'a>(
        program: Program,
        words: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, UsageError> {
        let given = Given::read(program, words)?;
        if let Some(&(one, other)) = CONFLICTS.iter().find(|it| given.has(it.0) && given.has(it.1))
        {
            return Err(Mistake::Conflict(one, other).into());
        }
        if let Some(&(one, other)) = NEEDS.iter().find(|it| given.has(it.0) && !given.has(it.1)) {
            return Err(Mistake::Needs(one, other).into());
        }
        let (usual_port, usual_interval) = match program {
            Program::Iperf2 => (iperf2::PORT, 0),
            Program::Iperf3 => (iperf3::PORT, 1),
        };
        let plan = given.plan(program)?;
        let port =
            given.number("-p", 1..=u16::MAX.into(), None)?.map_or(usual_port, |it| it as u16);
        let seconds = given.number("-t", 1..=MAX_SECONDS.into(), None)?.unwrap_or(10);
        let interval = given.number("-i", 0..=MAX_SECONDS.into(), None)?.unwrap_or(usual_interval);
        Ok(Self {
            server: SocketAddr::new(
                ip_address(given.0.get(&"-c").ok_or(Mistake::NoServer)?)?,
                port,
            ),
            duration: Duration::from_secs(seconds),
            interval: Duration::from_secs(interval),
            bounceback: given.has("--bounceback"),
            plan,
        })
    }
}

/// An option's name, and its value if that is in the same word: `-t5` or `--time=5`.
fn split_option(word: &str) -> (&str, Option<&str>) {
    let parts = match word.starts_with("--") {
        true => word.split_once('='),
        false => word.split_at_checked(2).filter(|(_, value)| !value.is_empty()),
    };
    parts.map_or((word, None), |(name, value)| (name, Some(value)))
}

fn ip_address(text: &str) -> Result<IpAddr, Mistake> {
    text.parse().map_err(|_| Mistake::NotAnAddress(quoted(text)))
}

/// The value of such text as `64K` or `2.5g`.
fn scaled(text: &str, kilo: u64) -> Option<u64> {
    let (digits, suffix) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let power = ["k", "m", "g"].iter().position(|it| it.eq_ignore_ascii_case(suffix))?;
    let unit = kilo.pow(power as u32 + 1);
    let (whole, decimals) = digits.split_once('.').unwrap_or((digits, "0"));
    let scale = 10_u64.checked_pow(decimals.len() as u32)?;
    let fraction = decimals.parse::<u64>().ok()?.checked_mul(unit)? / scale;
    whole.parse::<u64>().ok()?.checked_mul(unit)?.checked_add(fraction)
}

fn quoted(text: &str) -> Word {
    let mut word = Word::new();
    _ = text.chars().try_for_each(|character| word.push(character));
    word
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn iperf3(line: &str) -> Result<Options, String> {
        Options::parse(Program::Iperf3, line.split_whitespace()).map_err(|it| it.to_string())
    }

    #[test]
    fn every_spelling_means_the_same() {
        let expected = Options {
            server: "10.0.0.2:7".parse().unwrap(),
            duration: Duration::from_secs(5),
            interval: Duration::ZERO,
            bounceback: false,
            plan: Plan {
                direction: Direction::FromServer,
                parallel: 16,
                message_bytes: 128 << 10,
                ..Plan::default()
            },
        };
        assert_eq!(iperf3("-c 10.0.0.2 -p 7 -P 16 -t 5 -i 0 -R"), Ok(expected));
        assert_eq!(iperf3("-R -i0 -t5 -P16 -p7 -c10.0.0.2"), Ok(expected));
        let long = "--client 10.0.0.2 --port=7 --parallel 16 --time=5 --interval 0 --reverse";
        assert_eq!(iperf3(long), Ok(expected));
    }

    #[test]
    fn sizes_are_binary_and_rates_decimal() {
        let tcp = iperf3("-c 10.0.0.2 -l 8k --window=1.5M -N").unwrap().plan;
        assert_eq!((tcp.message_bytes, tcp.window_bytes, tcp.nodelay), (8192, Some(3 << 19), true));
        for (rate, expected) in [("", 1_000_000), ("-b 0", 0), ("-b2.05G", 2_050_000_000)] {
            let udp = iperf3(&format!("-c 10.0.0.2 -u {rate}")).unwrap().plan;
            assert_eq!((udp.message_bytes, udp.bits_per_second), (1448, expected));
        }
    }

    #[test]
    fn errors_name_the_cause() {
        for (line, cause) in [
            ("-t 5", "name the server with -c"),
            ("-s", "always listening"),
            ("-c store", "'store' is not an IP address"),
            ("-c 10.0.0.2 -t", "-t needs a value"),
            ("-c 10.0.0.2 -P 17", "-P takes a whole number from 1 to 16, not '17'"),
            ("-c 10.0.0.2 -p 65536", "from 1 to 65535"),
            ("-c 10.0.0.2 -Z", "'-Z' is not supported"),
            ("-c 10.0.0.2 -u1", "'-u1' is not supported"),
            ("-c 10.0.0.2 --bounceback", "'--bounceback' is not supported"),
            ("-c 10.0.0.2 -b 1M", "-b needs -u"),
            ("-c 10.0.0.2 -u -w 1M", "-w cannot be used with -u"),
            ("-c 10.0.0.2 --bidir -R", "-R cannot be used with --bidir"),
            ("-c 10.0.0.2 --bidir -P 9", "at most 8 streams in each direction"),
            ("-c 10.0.0.2 -u -l 15", "-l takes a whole number from 16 to 65507, not '15'"),
            ("-c 10.0.0.2 -l 64K -u", "to 65507, not '64K'"),
            ("-c 10.0.0.2 -u -b 99999999999G", "-b takes"),
            ("-c 10.0.0.2 -t 1k", "-t takes"),
        ] {
            assert!(iperf3(line).unwrap_err().contains(cause), "{line}");
        }
        assert!(Options::parse(Program::Iperf2, ["-c", "10.0.0.2", "-R"]).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_accepted_is_within_the_limits(rest in "( -?-?(bidir|[PtiRulwbé=]{0,2}) ?([0-9.]{0,3}|[0-9.é]{0,40})[kGé]?){0,3}") {
            if let Ok(options) = iperf3(&format!("-c 10.0.0.2{rest}")) {
                prop_assert!((1..=MAX_STREAMS).contains(&options.plan.streams()));
                prop_assert!(TCP_MESSAGE_SIZES.contains(&options.plan.message_bytes));
                prop_assert!((1..=MAX_SECONDS.into()).contains(&options.duration.as_secs()));
            }
        }
    }
}
