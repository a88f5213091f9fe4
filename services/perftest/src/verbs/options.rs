//! The command line of a test.

use core::net::IpAddr;
use core::ops::RangeInclusive;

use bareib_perf::{MAX_SECONDS, UsageError};
use bareib_rdma::{Mtu, Transport};
use bareib_runtime::options::{Given, Known, OPERAND};

use super::figures::Unit;
use super::plan::{DATAGRAMS, Length, MAX_DEPTH, Managed, PROGRAMS, Plan, Preferences, Verb};
use crate::{MAX_MESSAGE_BYTES, MAX_QUEUE_PAIRS};

pub(crate) const PORT: u16 = 18515;
/// The stock programs take no fewer.
const ITERATIONS: RangeInclusive<u64> = 5..=u32::MAX as u64;

const COMMON: [Known; 10] = [
    OPERAND,
    ("-n", "--iters", true),
    ("-D", "--duration", true),
    ("-p", "--port", true),
    ("-c", "--connection", true),
    ("-m", "--mtu", true),
    ("-R", "--rdma_cm", false),
    ("-z", "--comm_rdma_cm", false),
    ("--reversed", "--reversed", false),
    ("--report_gbits", "--report_gbits", false),
];
/// Scripts pass these by habit. They are about the stock program's own clock, device or queues.
const WITHOUT_EFFECT: [Known; 6] = [
    ("-F", "--CPU-freq", false),
    ("-d", "--ib-dev", true),
    ("-i", "--ib-port", true),
    ("-r", "--rx-depth", true),
    ("-N", "--noPeak", false),
    ("--perform_warm_up", "--perform_warm_up", false),
];
const SIZES: [Known; 2] = [("-s", "--size", true), ("-a", "--all", false)];
const BANDWIDTH: [Known; 3] =
    [("-b", "--bidirectional", false), ("-t", "--tx-depth", true), ("-q", "--qp", true)];
const IMMEDIATE: Known = ("--write_with_imm", "--write_with_imm", false);
const READS: Known = ("-o", "--outs", true);
const ATOMIC: Known = ("-A", "--atomic_type", true);
const CONFLICTS: [(&str, &str); 5] =
    [("-n", "-D"), ("-a", "-s"), ("-a", "-D"), ("--reversed", "-R"), ("--reversed", "-b")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) plan: Plan,
    /// `None` to be the server.
    pub(crate) server: Option<IpAddr>,
    pub(crate) port: u16,
}

impl Options {
    pub(crate) fn parse(
        name: &str,
        words: &mut dyn Iterator<Item = &str>,
    ) -> Result<Self, UsageError> {
        let program = PROGRAMS.iter().position(|it| *it == name);
        let usual = program.and_then(Plan::usual).ok_or("there is no such program")?;
        let of_verb: [&[Known]; 2] = match usual.verb {
            Verb::Send => [&SIZES, &[]],
            Verb::Write => [&SIZES, &[IMMEDIATE]],
            Verb::Read => [&SIZES, &[READS]],
            Verb::Atomic => [&[ATOMIC], &[READS]],
        };
        let of_kind: &[Known] = if usual.is_latency { &[] } else { &BANDWIDTH };
        let given =
            Given::read(&[&COMMON, &WITHOUT_EFFECT, of_verb[0], of_verb[1], of_kind], words)?;
        given.check(&CONFLICTS, &[])?;
        let iterations = given.number("-n", ITERATIONS, None)?;
        let bytes = given.size("-s", 1..=MAX_MESSAGE_BYTES)?.map(|bytes| bytes as u32);
        let plan = Plan {
            is_duplex: given.has("-b"),
            is_reversed: given.has("--reversed"),
            bytes: bytes.or(usual.bytes).filter(|_| !given.has("-a")),
            length: match given.number("-D", 1..=MAX_SECONDS.into(), None)? {
                Some(seconds) => Length::Seconds(seconds as u32),
                None => iterations.map_or(usual.length, |count| Length::Iterations(count as u32)),
            },
            queue_pairs: given.number("-q", 1..=MAX_QUEUE_PAIRS as u64, None)?.unwrap_or(1) as u16,
            transport: transport(&given, usual.verb)?,
            managed: match (given.has("-R"), given.has("-z")) {
                (true, _) => Managed::All,
                (false, true) => Managed::Control,
                (false, false) => Managed::Nothing,
            },
            has_immediate: given.has(IMMEDIATE.0),
            swaps: match given.text("-A") {
                None | Some("FETCH_AND_ADD") => false,
                Some("CMP_AND_SWAP") => true,
                Some(_) => return Err("-A takes FETCH_AND_ADD or CMP_AND_SWAP".into()),
            },
            own: preferences(&given, usual.own)?,
            ..usual
        };
        Ok(Self { plan, server: given.address(OPERAND.0)?, port: given.port(PORT)? })
    }
}

fn transport(given: &Given<'_>, verb: Verb) -> Result<Transport, UsageError> {
    let is = |name: &str| given.text("-c").unwrap_or("RC").eq_ignore_ascii_case(name);
    Ok(match verb {
        _ if is("RC") => Transport::Reliable,
        _ if given.has("-R") => return Err("-R takes only -c RC".into()),
        Verb::Send | Verb::Write if is("UC") => Transport::Unreliable,
        Verb::Send if is("UD") => DATAGRAMS,
        _ => return Err("-c takes RC, or UC for sends and writes, or UD for sends".into()),
    })
}

fn preferences(given: &Given<'_>, usual: Preferences) -> Result<Preferences, UsageError> {
    let mtu = given.size("-m", 256..=4096)?.map(|bytes| {
        let found = (1..=5).map(Mtu).find(|mtu| mtu.bytes() == Some(bytes));
        found.ok_or("-m takes 256, 512, 1024, 2048 or 4096")
    });
    Ok(Preferences {
        depth: given.number("-t", 1..=MAX_DEPTH.into(), None)?.map_or(usual.depth, |it| it as u16),
        reads: given.number("-o", 1..=16, None)?.map(|reads| reads as u8),
        mtu: mtu.transpose()?,
        unit: if given.has("--report_gbits") { Unit::Gbit } else { Unit::Mib },
    })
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
        assert_eq!(shown[6..], ["ib_atomic_bw -n 1000", "ib_atomic_lat -n 1000"]);
        assert_eq!(shown[4..6], ["ib_read_bw -s 65536 -n 1000", "ib_read_lat -s 2 -n 1000"]);
    }

    #[test]
    fn every_spelling_means_the_same() {
        let short = parse("ib_read_bw -s 1048576 -D 3 -t 16 -b -p 7 10.0.0.2").unwrap();
        assert_eq!(short.plan.to_string(), "ib_read_bw -s 1048576 -D 3 -t 16 -b");
        assert_eq!((short.plan.own.depth, short.port), (16, 7));
        assert_eq!(parse("ib_read_bw 10.0.0.2 -Fbs1M -D3 -t16 -p7"), Ok(short));
        let long = "--size=1M --duration 3 --tx-depth 16 --bidirectional --port=7 10.0.0.2";
        assert_eq!(parse(&format!("ib_read_bw {long}")), Ok(short));
    }

    #[test]
    fn errors_name_the_cause() {
        for (line, cause) in [
            ("ib_write_lat -q 4", "`-q` is not supported"),
            ("ib_write_bw -c UD", "or UD for sends"),
            ("ib_send_bw -R -c UD", "-R takes only -c RC"),
            ("ib_send_bw -m 3000", "-m takes 256,"),
            ("ib_write_lat -b", "`-b` is not supported"),
            ("ib_write_bw -s 2G", "-s takes a whole number from 1 to 1073741824, not `2G`"),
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
            fn what_is_accepted_can_be_told_to_a_server(
                program in 0..PROGRAMS.len(),
                rest in "( -?-?[snDtbpaqoRzé=]{0,2} ?([0-9]{0,3}|[0-9.é]{0,12})[kMé]?){0,3}",
            ) {
                if let Ok(options) = parse(&format!("{}{rest}", PROGRAMS[program])) {
                    prop_assert_eq!(parse(&options.plan.to_string()).unwrap().plan, options.plan);
    }
            }
        }
}
