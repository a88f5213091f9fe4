//! A client's command line.

use core::net::SocketAddr;
use core::ops::RangeInclusive;
use core::time::Duration;

use bareib_runtime::options::{Given, Known, UsageError};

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

const AMOUNTS: RangeInclusive<usize> = 1..=1 << 50;
const MAX_BURST: u64 = 1000;

const NO_SERVER: &str =
    "name the server with -c ADDR; this machine's own server is always listening";
const TOO_MANY_BOTH_WAYS: &str = "a test in both directions takes at most 64 streams in each";
const TOO_MUCH_BACK: &str = "an iperf2 server sends less than 2G on a stream; use -t";
const _: () = assert!(MAX_STREAMS == 2 * 64);

/// How an iperf2 server sends, in a test of both directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WayBack {
    /// `--full-duplex`: on the client's connections.
    Same,
    /// On its own, to this port: at once for `-d`, and afterwards for `-r`.
    Own { port: u16, is_at_once: bool },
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
    pub(crate) way_back: Option<WayBack>,
    pub(crate) is_json: bool,
    pub(crate) plan: Plan,
}

const SHARED_OPTIONS: [Known; 13] = [
    ("-J", "--json", false),
    ("-R", "--reverse", false),
    ("-n", "--bytes", true),
    ("-1", "--one-off", false),
    ("-c", "--client", true),
    ("-s", "--server", false),
    ("-p", "--port", true),
    ("-P", "--parallel", true),
    ("-t", "--time", true),
    ("-i", "--interval", true),
    ("-w", "--window", true),
    ("-u", "--udp", false),
    ("-b", "--bandwidth", true),
];
const IPERF2_OPTIONS: [Known; 9] = [
    ("-n", "--num", true),
    ("-d", "--dualtest", false),
    ("-r", "--tradeoff", false),
    ("-L", "--listenport", true),
    ("--full-duplex", "--full-duplex", false),
    ("-l", "--len", true),
    ("-N", "--nodelay", false),
    ("--bounceback", "--bounceback", false),
    ("--bounceback-request", "--bounceback-request", true),
];
const IPERF3_OPTIONS: [Known; 5] = [
    ("-l", "--length", true),
    ("-N", "--no-delay", false),
    ("-b", "--bitrate", true),
    ("-k", "--blockcount", true),
    ("--bidir", "--bidir", false),
];

const CONFLICTS: [(&str, &str); 25] = [
    ("-n", "-t"),
    ("-k", "-t"),
    ("-k", "-n"),
    ("-d", "-r"),
    ("-d", "-R"),
    ("-r", "-R"),
    ("--full-duplex", "-d"),
    ("--full-duplex", "-r"),
    ("--full-duplex", "-R"),
    ("-d", "-u"),
    ("-r", "-u"),
    ("--full-duplex", "-u"),
    ("--bounceback", "-R"),
    ("--bounceback", "-d"),
    ("--bounceback", "-r"),
    ("--bounceback", "--full-duplex"),
    ("--bounceback", "-n"),
    ("--bounceback", "-b"),
    ("-R", "--bidir"),
    ("-w", "-u"),
    ("-N", "-u"),
    ("--bounceback", "-u"),
    ("--bounceback", "-P"),
    ("--bounceback", "-w"),
    ("--bounceback-request", "-l"),
];
const NEEDS: [(&str, &str); 2] = [("-1", "-s"), ("--bounceback-request", "--bounceback")];

fn plan(given: &Given<'_>, program: Program) -> Result<Plan, UsageError> {
    let udp = given.has("-u");
    let (sizes, usual_bytes) = match program {
        _ if given.has("--bounceback") => (iperf2::REQUEST_SIZES, REQUEST_BYTES),
        _ if !udp => (TCP_MESSAGE_SIZES, TCP_MESSAGE_BYTES),
        Program::Iperf2 => (udp::sizes(Layout::Iperf2 { is_wide: true }), IPERF2_DATAGRAM_BYTES),
        Program::Iperf3 => (udp::sizes(Layout::Iperf3 { is_wide: true }), IPERF3_DATAGRAM_BYTES),
    };
    let size = if given.has("-l") { "-l" } else { "--bounceback-request" };
    let message_bytes = given.size(size, sizes)?.unwrap_or(usual_bytes);
    let parallel = given.number("-P", 1..=MAX_STREAMS as u64, None)?.unwrap_or(1);
    let blocks = given.size("-n", AMOUNTS)?.map(|bytes| bytes.div_ceil(message_bytes));
    let blocks = blocks.or(given.size("-k", AMOUNTS)?).map(|count| count as u64);
    let (rate, burst) = rate(given, program)?;
    let is_both = ["--bidir", "-d", "-r", "--full-duplex"].into_iter().any(|it| given.has(it));
    let plan = Plan {
        is_server: false,
        direction: match (given.has("-R"), is_both) {
            (true, _) => Direction::FromServer,
            (_, true) => Direction::Both,
            _ => Direction::FromClient,
        },
        parallel: parallel as usize,
        udp,
        message_bytes,
        window_bytes: given.size("-w", WINDOW_SIZES)?,
        nodelay: given.has("-N"),
        bits_per_second: rate.unwrap_or(if udp { BITS_PER_SECOND } else { 0 }),
        burst,
        // iperf2's amount is for each stream, and iperf3's for all together.
        messages: blocks
            .map(|it| it.div_ceil(if program == Program::Iperf3 { parallel } else { 1 })),
    };
    let is_sent_back = program == Program::Iperf2 && plan.direction != Direction::FromClient;
    if plan.streams() > MAX_STREAMS {
        Err(TOO_MANY_BOTH_WAYS.into())
    } else if is_sent_back && udp {
        Err("-R cannot be used with -u; iperf3 can do that".into())
    } else if is_sent_back && plan.total_bytes().is_some_and(|all| all / parallel > i32::MAX as u64)
    {
        Err(TOO_MUCH_BACK.into())
    } else {
        Ok(plan)
    }
}

/// The rate of `-b`, and the burst that iperf3 takes after a slash.
fn rate(given: &Given<'_>, program: Program) -> Result<(Option<u64>, u64), UsageError> {
    let rate = |given: &Given<'_>| given.number("-b", 0..=MAX_BITS_PER_SECOND, Some(1000));
    match given.text("-b").and_then(|text| text.split_once('/')) {
        Some((text, burst)) if program == Program::Iperf3 => {
            let burst = burst.parse().ok().filter(|it| (1..=MAX_BURST).contains(it));
            let alone = Given::read(&[&SHARED_OPTIONS], &mut ["-b", text].into_iter())?;
            Ok((rate(&alone)?, burst.ok_or("a burst is 1 to 1000 messages")?))
        }
        _ => Ok((rate(given)?, 0)),
    }
}

/// The port of `iperf3 -s`, if that is what the words ask for.
pub(crate) fn server_port<'a>(
    mut words: impl Iterator<Item = &'a str>,
) -> Option<Result<u16, UsageError>> {
    let given = Given::read(&[&SHARED_OPTIONS, &IPERF3_OPTIONS], &mut words).ok()?;
    (given.has("-s") && !given.has("-c")).then(|| given.port(iperf3::PORT))
}

impl Options {
    pub(crate) fn parse<'a>(
        program: Program,
        words: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, UsageError> {
        let own: &[Known] = match program {
            Program::Iperf2 => &IPERF2_OPTIONS,
            Program::Iperf3 => &IPERF3_OPTIONS,
        };
        let given = Given::read(&[&SHARED_OPTIONS, own], &mut words.into_iter())?;
        given.check(&CONFLICTS, &NEEDS)?;
        let (usual_port, usual_interval) = match program {
            Program::Iperf2 => (iperf2::PORT, 0),
            Program::Iperf3 => (iperf3::PORT, 1),
        };
        let plan = plan(&given, program)?;
        let seconds = given.number("-t", 1..=MAX_SECONDS.into(), None)?;
        let seconds =
            seconds.unwrap_or(if plan.messages.is_some() { MAX_SECONDS.into() } else { 10 });
        let back_port = given
            .number("-L", 1..=u16::MAX.into(), None)?
            .map_or(iperf2::BACK_PORT, |it| it as u16);
        let way_back = match (given.has("-d"), given.has("-r")) {
            (false, false) if given.has("-L") => return Err("-L needs -d or -r".into()),
            (false, false) => given.has("--full-duplex").then_some(WayBack::Same),
            (is_at_once, _) => Some(WayBack::Own { port: back_port, is_at_once }),
        };
        let interval = given.number("-i", 0..=MAX_SECONDS.into(), None)?.unwrap_or(usual_interval);
        let address = given.address("-c")?.filter(|_| !given.has("-s")).ok_or(NO_SERVER)?;
        Ok(Self {
            server: SocketAddr::new(address, given.port(usual_port)?),
            duration: Duration::from_secs(seconds),
            interval: Duration::from_secs(interval),
            bounceback: given.has("--bounceback"),
            way_back,
            is_json: given.has("-J"),
            plan,
        })
    }

    /// Zero for a test that goes by size.
    pub(crate) fn asked_seconds(&self) -> u64 {
        if self.plan.messages.is_some() { 0 } else { self.duration.as_secs() }
    }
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
            way_back: None,
            is_json: false,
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
            ("-c store", "`store` is not an IP address"),
            ("-c 10.0.0.2 -t", "-t needs a value"),
            ("-c 10.0.0.2 -P 129", "-P takes a whole number from 1 to 128, not `129`"),
            ("-c 10.0.0.2 -p 65536", "from 1 to 65535"),
            ("-c 10.0.0.2 -Z", "`-Z` is not supported"),
            ("-c 10.0.0.2 -u2", "`-u2` is not supported"),
            ("-c 10.0.0.2 --bounceback", "`--bounceback` is not supported"),
            ("-c 10.0.0.2 -b 1M/0", "a burst is 1 to 1000"),
            ("-c 10.0.0.2 -n 1M -t 2", "-n cannot be used with -t"),
            ("-c 10.0.0.2 -u -w 1M", "-w cannot be used with -u"),
            ("-c 10.0.0.2 --bidir -R", "-R cannot be used with --bidir"),
            ("-c 10.0.0.2 --bidir -P 65", "at most 64 streams in each"),
            ("-c 10.0.0.2 -u -l 15", "-l takes a whole number from 16 to 65507, not `15`"),
            ("-c 10.0.0.2 -l 64K -u", "to 65507, not `64K`"),
            ("-c 10.0.0.2 -u -b 99999999999G", "-b takes"),
            ("-c 10.0.0.2 -t 1k", "-t takes"),
        ] {
            assert!(iperf3(line).unwrap_err().contains(cause), "{line}");
        }
        assert!(Options::parse(Program::Iperf2, ["-c", "10.0.0.2", "-R", "-u"]).is_err());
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
