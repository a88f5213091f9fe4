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

const NO_SERVER: &str =
    "name the server with -c ADDR; this machine's own server is always listening";
const TOO_MANY_BOTH_WAYS: &str = "--bidir takes at most 8 streams in each direction";
const _: () = assert!(MAX_STREAMS == 2 * 8);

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

const SHARED_OPTIONS: [Known; 9] = [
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
const IPERF2_OPTIONS: [Known; 4] = [
    ("-l", "--len", true),
    ("-N", "--nodelay", false),
    ("--bounceback", "--bounceback", false),
    ("--bounceback-request", "--bounceback-request", true),
];
const IPERF3_OPTIONS: [Known; 5] = [
    ("-l", "--length", true),
    ("-N", "--no-delay", false),
    ("-b", "--bitrate", true),
    ("-R", "--reverse", false),
    ("--bidir", "--bidir", false),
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

fn plan(given: &Given<'_>, program: Program) -> Result<Plan, UsageError> {
    let udp = given.has("-u");
    let (sizes, usual_bytes) = match program {
        _ if given.has("--bounceback") => (iperf2::REQUEST_SIZES, REQUEST_BYTES),
        _ if !udp => (TCP_MESSAGE_SIZES, TCP_MESSAGE_BYTES),
        Program::Iperf2 => (udp::sizes(Layout::Iperf2 { is_wide: true }), IPERF2_DATAGRAM_BYTES),
        Program::Iperf3 => (udp::sizes(Layout::Iperf3 { is_wide: true }), IPERF3_DATAGRAM_BYTES),
    };
    let size = if given.has("-l") { "-l" } else { "--bounceback-request" };
    let rate = given.number("-b", 0..=MAX_BITS_PER_SECOND, Some(1000))?;
    let plan = Plan {
        is_server: false,
        direction: match (given.has("-R"), given.has("--bidir")) {
            (true, _) => Direction::FromServer,
            (_, true) => Direction::Both,
            _ => Direction::FromClient,
        },
        parallel: given.number("-P", 1..=MAX_STREAMS as u64, None)?.unwrap_or(1) as usize,
        udp,
        message_bytes: given.size(size, sizes)?.unwrap_or(usual_bytes),
        window_bytes: given.size("-w", WINDOW_SIZES)?,
        nodelay: given.has("-N"),
        bits_per_second: rate.unwrap_or(if udp { BITS_PER_SECOND } else { 0 }),
    };
    (plan.streams() <= MAX_STREAMS).then_some(plan).ok_or(TOO_MANY_BOTH_WAYS.into())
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
        let seconds = given.number("-t", 1..=MAX_SECONDS.into(), None)?.unwrap_or(10);
        let interval = given.number("-i", 0..=MAX_SECONDS.into(), None)?.unwrap_or(usual_interval);
        let address = given.address("-c")?.filter(|_| !given.has("-s")).ok_or(NO_SERVER)?;
        Ok(Self {
            server: SocketAddr::new(address, given.port(usual_port)?),
            duration: Duration::from_secs(seconds),
            interval: Duration::from_secs(interval),
            bounceback: given.has("--bounceback"),
            plan,
        })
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
            ("-c 10.0.0.2 -P 17", "-P takes a whole number from 1 to 16, not `17`"),
            ("-c 10.0.0.2 -p 65536", "from 1 to 65535"),
            ("-c 10.0.0.2 -Z", "`-Z` is not supported"),
            ("-c 10.0.0.2 -u1", "`-u1` is not supported"),
            ("-c 10.0.0.2 --bounceback", "`--bounceback` is not supported"),
            ("-c 10.0.0.2 -b 1M", "-b needs -u"),
            ("-c 10.0.0.2 -u -w 1M", "-w cannot be used with -u"),
            ("-c 10.0.0.2 --bidir -R", "-R cannot be used with --bidir"),
            ("-c 10.0.0.2 --bidir -P 9", "at most 8 streams in each direction"),
            ("-c 10.0.0.2 -u -l 15", "-l takes a whole number from 16 to 65507, not `15`"),
            ("-c 10.0.0.2 -l 64K -u", "to 65507, not `64K`"),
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
