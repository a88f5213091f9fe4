//! The arguments of `ping`.

use core::net::IpAddr;
use core::time::Duration;

use bareib_runtime::Excerpt;

/// What fits the largest IPv4 packet.
const MAX_DATA_BYTES: u16 = 65507;
const MAX_WAIT: Duration = Duration::from_secs(3600);
const SECONDS: &str = "0.001 to 3600 seconds";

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

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum UsageError {
    #[error("unknown option {0}; try `help`")]
    UnknownOption(Excerpt),
    #[error("-{0} cannot be {1}: expected {2}")]
    BadValue(char, Excerpt, &'static str),
    #[error("-{0} needs a value")]
    NoValue(char),
    #[error("{0} is not an IP address")]
    BadAddress(Excerpt),
    #[error("expected one address")]
    AddressCount,
}

impl Options {
    pub(super) fn parse<'a>(mut words: impl Iterator<Item = &'a str>) -> Result<Self, UsageError> {
        let (mut peer, mut count, mut data_bytes, mut is_quiet) = (None, None, 56, false);
        let (mut interval, mut linger) = (Duration::from_secs(1), Duration::from_secs(5));
        let mut dont_fragment = false;
        while let Some(word) = words.next() {
            let Some(mut option) = word.strip_prefix('-').map(str::chars) else {
                let address = word.parse().map_err(|_| UsageError::BadAddress(word.into()))?;
                match peer.replace(address) {
                    None => continue,
                    Some(_) => return Err(UsageError::AddressCount),
                }
            };
            let (letter, attached) = match (option.next(), option.as_str()) {
                (Some('q'), "") => {
                    is_quiet = true;
                    continue;
                }
                (Some(letter @ ('c' | 's' | 'i' | 'W' | 'M')), attached) => (letter, attached),
                _ => return Err(UsageError::UnknownOption(word.into())),
            };
            let value = if attached.is_empty() { words.next() } else { Some(attached) };
            let value = value.ok_or(UsageError::NoValue(letter))?;
            let bad = |expected| UsageError::BadValue(letter, value.into(), expected);
            match letter {
                'c' => {
                    count = Some(
                        value.parse().ok().filter(|&it| it > 0).ok_or_else(|| bad("1 or more"))?,
                    )
                }
                's' => {
                    let fitting = value.parse().ok().filter(|&it| it <= MAX_DATA_BYTES);
                    data_bytes = fitting.ok_or_else(|| bad("0 to 65507 bytes"))?;
                }
                'i' => interval = seconds(value).ok_or_else(|| bad(SECONDS))?,
                'W' => linger = seconds(value).ok_or_else(|| bad(SECONDS))?,
                _ if matches!(value, "do" | "want" | "dont") => dont_fragment = value == "do",
                _ => return Err(bad("do, want or dont")),
            }
        }
        let peer = peer.ok_or(UsageError::AddressCount)?;
        Ok(Self { peer, count, data_bytes, interval, linger, is_quiet, dont_fragment })
    }
}

/// A decimal number of seconds, to the millisecond.
fn seconds(text: &str) -> Option<Duration> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.bytes().chain([b'0'; 3]).take(fraction.len().max(3));
    let mut digits = whole.bytes().chain(fraction).enumerate();
    let millis = digits.try_fold(0_u64, |millis, (place, digit)| {
        let digit = char::from(digit).to_digit(10)?;
        if place < whole.len() + 3 {
            millis.checked_mul(10)?.checked_add(digit.into())
        } else {
            Some(millis)
        }
    })?;
    Some(Duration::from_millis(millis)).filter(|&it| !it.is_zero() && it <= MAX_WAIT)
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
        assert_eq!(parse("-c3 -s 65492 10.0.0.1 -i .2 -W 1.2509 -M do -q"), Ok(expected));
    }

    #[test]
    fn errors_name_their_cause() {
        for (line, message) in [
            ("", "expected one address"),
            ("10.0.0.1 10.0.0.2", "expected one address"),
            ("store", "`store` is not an IP address"),
            ("-f 10.0.0.1", "unknown option `-f`; try `help`"),
            ("10.0.0.1 -c", "-c needs a value"),
            ("-c 0 10.0.0.1", "-c cannot be `0`: expected 1 or more"),
            ("-s 65508 10.0.0.1", "-s cannot be `65508`: expected 0 to 65507 bytes"),
            ("-i 0.1234x 10.0.0.1", "-i cannot be `0.1234x`: expected 0.001 to 3600 seconds"),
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
            assert!(
                !options.interval.is_zero() && options.interval.max(options.linger) <= MAX_WAIT
            );
        }
    }
}
