//! The JSON of a test's parameters and results.

use core::fmt::{self, Write};
use core::time::Duration;

use serde::Deserialize;

use super::control::Pieces;
use super::json::{self, List};
use crate::figures::{Datagrams, Reception, Transfer};
use crate::options::Options;
use crate::plan::{Direction, Plan};
use crate::udp::{self, Layout};
use crate::{Error, MAX_SECONDS, MAX_STREAMS};

const USUAL_MESSAGE_BYTES: usize = 128 << 10;

/// What a client asks for. Members that are not named here are ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    udp: bool,
    sctp: bool,
    bidirectional: bool,
    bandwidth: u64,
    fqrate: u64,
    burst: u64,
    get_server_output: u8,
    num: u64,
    blockcount: u64,
    /// Zero if the client goes by size, or runs until it is stopped.
    time: u32,
    omit: u32,
    parallel: usize,
    reverse: bool,
    len: usize,
    window: usize,
    nodelay: bool,
    udp_counters_64bit: u8,
}

impl Parameters {
    /// Reads a request, and refuses one that cannot be served as asked.
    pub(super) fn parse(json: &[u8]) -> Result<Self, Error> {
        let asked: Self = json::parse(json)?;

        let datagram_sizes = udp::sizes(Layout::Iperf3 { is_wide: asked.has_wide_numbers() });
        Err(match asked {
            Self { sctp: true, .. } => Error::Unsupported("SCTP"),
            Self { burst: 1001.., .. } | Self { len: 0x100_0001.., .. } => Error::Protocol,
            Self { udp: true, len, .. } if !datagram_sizes.contains(&len) => {
                Error::Unsupported("a datagram of less than 16 or more than 65507 bytes")
            }
            Self { parallel: 0, .. } => Error::Protocol,
            _ if asked.plan().streams() > MAX_STREAMS => Error::TooManyStreams,
            _ if asked.time.max(asked.omit) > MAX_SECONDS => Error::TooLong,
            _ => return Ok(asked),
        })
    }

    pub(super) fn plan(self) -> Plan {
        let message_bytes = if self.len == 0 { USUAL_MESSAGE_BYTES } else { self.len };
        let blocks = self.blockcount.max(self.num.div_ceil(message_bytes as u64));
        // The client ends the test once it has counted enough. What it omits or loses does not count.
        let is_exact = blocks > 0 && self.omit == 0 && !self.udp;
        Plan {
            is_server: true,
            direction: match self {
                Self { bidirectional: true, .. } => Direction::Both,
                Self { reverse: true, .. } => Direction::FromServer,
                _ => Direction::FromClient,
            },
            parallel: self.parallel,
            udp: self.udp,
            message_bytes,
            window_bytes: Some(self.window).filter(|&bytes| bytes > 0),
            nodelay: self.nodelay,
            bits_per_second: [self.bandwidth, self.fqrate]
                .into_iter()
                .filter(|&it| it > 0)
                .min()
                .unwrap_or(0),
            burst: self.burst,
            messages: is_exact.then(|| blocks.div_ceil(self.parallel.max(1) as u64)),
        }
    }

    pub(super) fn wants_output(self) -> bool {
        self.get_server_output != 0
    }

    /// Whether datagrams are numbered with 64 bits.
    pub(super) fn has_wide_numbers(self) -> bool {
        self.udp_counters_64bit != 0
    }

    /// The start of the test, which is not counted.
    pub(super) fn omitted(self) -> Duration {
        Duration::from_secs(self.omit.into())
    }

    pub(super) fn longest(self) -> Duration {
        let seconds = if self.time == 0 { MAX_SECONDS } else { self.time };
        self.omitted() + Duration::from_secs(seconds.into())
    }
}

pub(super) fn request(options: &Options) -> impl fmt::Display {
    fmt::from_fn(|f| {
        let Plan { direction, parallel, udp, message_bytes, nodelay, .. } = options.plan;
        // The stock server goes by whether these members are there, not by their values.
        f.write_char('{')?;
        for (name, is_set) in [
            ("tcp", !udp),
            ("udp", udp),
            ("reverse", direction == Direction::FromServer),
            ("bidirectional", direction == Direction::Both),
            ("nodelay", nodelay),
        ] {
            if is_set {
                write!(f, r#""{name}":true,"#)?;
            }
        }
        if let Some(bytes) = options.plan.window_bytes {
            write!(f, r#""window":{bytes},"#)?;
        }
        if udp {
            f.write_str(r#""udp_counters_64bit":1,"#)?;
        }
        for (name, value) in
            [("bandwidth", options.plan.bits_per_second), ("burst", options.plan.burst)]
        {
            if value > 0 || (udp && name == "bandwidth") {
                write!(f, r#""{name}":{value},"#)?;
            }
        }
        let (seconds, bytes) = (options.asked_seconds(), options.plan.total_bytes().unwrap_or(0));
        write!(f, r#""omit":0,"time":{seconds},"num":{bytes},"blockcount":0,"#)?;
        write!(f, r#""parallel":{parallel},"len":{message_bytes}}}"#)
    })
}

/// Our results, with how busy the CPU was, and a server's own report for a client that wants it.
pub(super) fn results(
    transfers: impl Iterator<Item = Transfer> + Clone,
    busy_percent: Option<f64>,
    report: Option<impl fmt::Display>,
) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        // All of a unikernel's time is the system's.
        let (busy, user) = busy_percent.map_or((-1.0, -1), |percent| (percent, 0));
        write!(
            f,
            r#"{{"cpu_util_total":{busy:.2},"cpu_util_user":{user},"cpu_util_system":{busy:.2},"#
        )?;
        if let Some(report) = &report {
            f.write_str(r#""server_output_text":""#)?;
            // It holds nothing else that needs an escape.
            let escaped =
                |text: &str| text.chars().try_for_each(|it| write!(f, "{}", it.escape_default()));
            write!(Pieces(escaped), "{report}")?;
            f.write_str(r#"","#)?;
        }
        let has_retransmits = u8::from(transfers.clone().any(|it| it.retransmits.is_some()));
        write!(
            f,
            r#""congestion_used":"reno","sender_has_retransmits":{has_retransmits},"streams":["#
        )?;
        for (index, Transfer { to, bytes, datagrams, retransmits, .. }) in
            transfers.clone().enumerate()
        {
            let retransmits = retransmits.map_or(-1, i128::from);
            let (comma, id) = (if index == 0 { "" } else { "," }, stream_id(index));
            let Reception { expected, lost, jitter, .. } = match datagrams {
                Datagrams::None => Reception::default(),
                Datagrams::Sent(expected) => Reception { expected, ..Reception::default() },
                Datagrams::Received(reception) => reception,
            };
            write!(f, r#"{comma}{{"id":{id},"bytes":{bytes},"retransmits":{retransmits},"#)?;
            write!(f, r#""jitter":{:.9},"#, jitter.as_secs_f64())?;
            write!(f, r#""errors":{lost},"omitted_errors":0,"packets":{expected},"#)?;
            f.write_str(r#""omitted_packets":0,"start_time":0,"#)?;
            write!(f, r#""end_time":{:.6}}}"#, to.as_secs_f64())?;
        }
        f.write_str("]}")
    })
}

#[derive(Deserialize)]
struct Results {
    streams: List<StreamResult, MAX_STREAMS>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StreamResult {
    id: usize,
    bytes: Option<u64>,
    packets: u64,
    errors: u64,
    /// Negative if it is not known.
    retransmits: Option<f64>,
    jitter: Option<f64>,
    /// Early releases send no times.
    end_time: Option<f64>,
}

pub(super) type Transfers = heapless::Vec<Transfer, MAX_STREAMS>;

/// The peer's figures for each of the streams for which ours are `own`.
pub(super) fn parse_results(
    json: &[u8],
    own: impl Iterator<Item = Transfer>,
) -> Result<Transfers, Error> {
    let Results { streams: List(streams) } = json::parse(json)?;
    let peer_s = |(index, own): (usize, Transfer)| {
        let stream = streams.iter().find(|stream| stream.id == stream_id(index))?;
        let time = stream.end_time.map_or(Some(own.to), json::duration)?;
        let datagrams = match own.datagrams {
            Datagrams::None => Datagrams::None,
            Datagrams::Received(_) => Datagrams::Sent(stream.packets),
            Datagrams::Sent(_) => Datagrams::Received(Reception {
                expected: stream.packets,
                lost: stream.errors,
                out_of_order: None,
                jitter: stream.jitter.map_or(Some(Duration::ZERO), json::duration)?,
            }),
        };
        let is_tcp_sender = datagrams == Datagrams::None && own.retransmits.is_none();
        let retransmits = stream
            .retransmits
            .filter(|it| is_tcp_sender && (0.0..1e15).contains(it))
            .map(|it| it as u64);
        Some(Transfer { datagrams, retransmits, ..Transfer::new(time, stream.bytes?) })
    };
    own.enumerate().map(peer_s).collect::<Option<_>>().ok_or(Error::Protocol)
}

/// iperf3 numbers its streams 1, 3, 4, 5 and so on.
fn stream_id(index: usize) -> usize {
    if index == 0 { 1 } else { index + 2 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// In the form in which iperf 3.18 sends them.
    const PARAMETERS: &str = concat!(
        r#"{"tcp":true,"omit":1,"time":1,"num":0,"blockcount":0,"parallel":2,"len":131072,"#,
        r#""bandwidth":20000000,"pacing_timer":1000,"title":"a \"b\"","client_version":"3.18"}"#,
    );
    const RESULTS: &str = concat!(
        r#"{"cpu_util_total":0.490388848275769,"cpu_util_user":0,"#,
        r#""cpu_util_system":0.490388848275769,"sender_has_retransmits":1,"#,
        r#""congestion_used":"bbr","streams":[{"id":1,"bytes":2490368,"retransmits":0,"#,
        r#""jitter":0,"errors":0,"omitted_errors":0,"packets":0,"omitted_packets":0,"#,
        r#""start_time":0,"end_time":1.000395},{"id":3,"bytes":2490368,"retransmits":0,"#,
        r#""jitter":0,"errors":0,"omitted_errors":0,"packets":0,"omitted_packets":0,"#,
        r#""start_time":0,"end_time":1.000403}]}"#,
    );

    fn two_streams() -> impl Iterator<Item = Transfer> {
        [Datagrams::None, Datagrams::Sent(0)]
            .map(|datagrams| Transfer { datagrams, ..Transfer::default() })
            .into_iter()
    }

    #[test]
    fn stock_messages_are_read() {
        let asked = Parameters::parse(PARAMETERS.as_bytes()).unwrap();
        assert_eq!((asked.parallel, asked.reverse, asked.longest().as_secs()), (2, false, 2));
        let results = parse_results(RESULTS.as_bytes(), two_streams()).unwrap();
        assert_eq!((results[1].bytes, results[1].to.as_micros()), (2_490_368, 1_000_403));
    }

    #[test]
    fn deep_nesting_is_refused() {
        let json = format!(r#"{{"parallel":1,"x":{}{}}}"#, "[".repeat(2000), "]".repeat(2000));
        assert_eq!(Parameters::parse(json.as_bytes()), Err(Error::Protocol));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn results_survive_the_wire(parts in prop::collection::vec(any::<(u32, u64)>(), 1..=MAX_STREAMS)) {
            let transfer = |&(seconds, bytes): &(u32, u64)| {
                Transfer::new(Duration::from_secs(seconds.into()), bytes)
            };
            let sent = parts.iter().map(transfer);
            let json = results(sent.clone(), None, None::<&str>).to_string();
            prop_assert!(sent.clone().eq(parse_results(json.as_bytes(), sent).unwrap()));
        }

        #[test]
        fn damaged_messages_are_refused_or_within_the_limits(
            at in any::<prop::sample::Index>(),
            cut in 0..8usize,
            insert in r#"[-0-9e.,:"\\{}\[\]nul]{0,8}"#,
        ) {
            let [parameters, results] = [PARAMETERS, RESULTS].map(|json| {
                let (before, after) = json.split_at(at.index(json.len()));
                [before, &insert, after.get(cut..).unwrap_or("")].concat()
            });
            if let Ok(asked) = Parameters::parse(parameters.as_bytes()) {
                prop_assert!((1..=MAX_STREAMS).contains(&asked.plan().streams()));
            }
            if let Ok(results) = parse_results(results.as_bytes(), two_streams()) {
                prop_assert_eq!(results.len(), 2);
            }
        }
    }
}
