//! The arguments of `ping`.

use core::net::IpAddr;
use core::ops::RangeInclusive;
use core::time::Duration;

use bareib_runtime::options::{Given, Known, OPERAND, UsageError};

const KNOWN: &[Known] = &[
    OPERAND,
    ("-c", "", true),
    ("-s", "", true),
    ("-i", "", true),
    ("-W", "", true),
    ("-M", "", true),
    ("-q", "", false),
];
/// What fits the largest IPv4 packet.
const MAX_DATA_BYTES: u16 = 65507;
const WAIT_SECONDS: RangeInclusive<f64> = 0.001..=3600.0;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Options {
    pub(super) peer: IpAddr,
    /// `None` goes on until it is interrupted.
    pub(super) count: Option<u64>,
    pub(super) data_bytes: u16,
    pub(super) interval: Duration,
    /// How long the last request waits for its reply.
    pub(super) linger: Duration,
    pub(super) is_quiet: bool,
    pub(super) dont_fragment: bool,
}

impl Options {
    pub(super) fn parse<'a>(mut words: impl Iterator<Item = &'a str>) -> Result<Self, UsageError> {
        let given = Given::read(&[KNOWN], &mut words)?;
        let data_bytes = given.number("-s", 0..=MAX_DATA_BYTES.into(), None)?;
        Ok(Self {
            peer: given.address(OPERAND.0)?.ok_or("expected one address")?,
            count: given.number("-c", 1..=u64::MAX, None)?,
            data_bytes: data_bytes.map_or(56, |bytes| bytes as u16),
            interval: given.seconds("-i", WAIT_SECONDS)?.unwrap_or(Duration::from_secs(1)),
            linger: given.seconds("-W", WAIT_SECONDS)?.unwrap_or(Duration::from_secs(5)),
            is_quiet: given.has("-q"),
            dont_fragment: match given.text("-M") {
                Some("do") => true,
                None | Some("want" | "dont") => false,
                Some(_) => return Err("-M takes do, want or dont".into()),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, String> {
        Options::parse(line.split_whitespace()).map_err(|error| error.to_string())
    }

    #[test]
    fn options_come_in_any_order_and_either_form() {
        let expected = Options {
            peer: [10, 0, 0, 1].into(),
            count: Some(3),
            data_bytes: 65492,
            interval: Duration::from_millis(200),
            linger: Duration::from_millis(1250),
            is_quiet: true,
            dont_fragment: true,
        };
        assert_eq!(parse("-c3 -s 65492 10.0.0.1 -i .2 -W 1.25 -M do -q"), Ok(expected));
    }

    #[test]
    fn errors_name_their_cause() {
        for (line, message) in [
            ("", "expected one address"),
            ("10.0.0.1 10.0.0.2", "expected one address"),
            ("store", "`store` is not an IP address"),
            ("-f 10.0.0.1", "`-f` is not supported; `help` lists the options"),
            ("10.0.0.1 -c", "-c needs a value"),
            ("-c 0 10.0.0.1", "-c takes a whole number from 1 to 18446744073709551615, not `0`"),
            ("-s 65508 10.0.0.1", "-s takes a whole number from 0 to 65507, not `65508`"),
            ("-i 0.1234x 10.0.0.1", "-i takes 0.001 to 3600 seconds, not `0.1234x`"),
            ("-W nan 10.0.0.1", "-W takes 0.001 to 3600 seconds, not `nan`"),
            ("-M maybe 10.0.0.1", "-M takes do, want or dont"),
        ] {
            assert_eq!(parse(line).unwrap_err(), message);
        }
    }

    #[test]
    fn whatever_is_accepted_is_within_the_limits() {
        const PIECES: [&str; 12] = [
            " -c",
            " -s",
            " -i",
            " -W",
            " -",
            " ",
            ".",
            "0",
            "7",
            "99999999999",
            "é",
            " 10.0.0.1 ",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        let lines = (0..50_000).map(|_| {
            (0..random.usize(..7)).map(|_| PIECES[random.usize(..12)]).collect::<String>()
        });
        let accepted: Vec<_> = lines.filter_map(|line| parse(&line).ok()).collect();
        assert!(accepted.len() > 100);
        for options in accepted {
            assert!(options.data_bytes <= MAX_DATA_BYTES && options.count != Some(0));
            let waits = [options.interval, options.linger].map(|it| it.as_secs_f64());
            assert!(waits.iter().all(|it| WAIT_SECONDS.contains(it)));
        }
    }
}
