//! A client's command line.

use core::net::{IpAddr, SocketAddr};
use core::ops::RangeInclusive;
use core::time::Duration;

use crate::{MAX_SECONDS, MAX_STREAMS, iperf2, iperf3};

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
    #[error("'{0}' is not supported; the options are -c, -p, -P, -t, -i and, for iperf3, -R")]
    Unknown(Word),
    #[error("-{0} needs a value")]
    NoValue(char),
    #[error("'{0}' is not an IP address")]
    NotAnAddress(Word),
    #[error("-{0} takes a whole number from {min} to {max}, not '{2}'", min = .1.start(), max = .1.end())]
    OutOfRange(char, RangeInclusive<u32>, Word),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Program {
    Iperf2,
    Iperf3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) server: SocketAddr,
    pub(crate) streams: usize,
    pub(crate) duration: Duration,
    /// Between reports of progress. Zero for none.
    pub(crate) interval: Duration,
    /// The server sends.
    pub(crate) reverse: bool,
}

const NAMES: [(char, &str); 7] = [
    ('c', "client"),
    ('p', "port"),
    ('P', "parallel"),
    ('t', "time"),
    ('i', "interval"),
    ('R', "reverse"),
    ('s', "server"),
];

impl Options {
    pub(crate) fn parse<'a>(
        program: Program,
        words: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, UsageError> {
        let (mut port, mut interval_seconds) = match program {
            Program::Iperf2 => (iperf2::PORT, 0),
            Program::Iperf3 => (iperf3::PORT, 1),
        };
        let (mut address, mut streams, mut seconds, mut reverse) = (None, 1, 10, false);
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let unknown = || Mistake::Unknown(quoted(word));
            let (letter, attached) = split_option(word).ok_or_else(unknown)?;
            let mut value = || attached.or_else(|| words.next()).ok_or(Mistake::NoValue(letter));
            match letter {
                'c' => address = Some(ip_address(value()?)?),
                'p' => port = number(letter, value()?, 1..=u16::MAX.into())? as u16,
                'P' => streams = number(letter, value()?, 1..=MAX_STREAMS as u32)?,
                't' => seconds = number(letter, value()?, 1..=MAX_SECONDS)?,
                'i' => interval_seconds = number(letter, value()?, 0..=MAX_SECONDS)?,
                'R' if program == Program::Iperf3 && attached.is_none() => reverse = true,
                's' => return Err(Mistake::NoServer.into()),
                _ => return Err(unknown().into()),
            }
        }
        Ok(Self {
            server: SocketAddr::new(address.ok_or(Mistake::NoServer)?, port),
            streams: streams as usize,
            duration: Duration::from_secs(seconds.into()),
            interval: Duration::from_secs(interval_seconds.into()),
            reverse,
        })
    }
}

/// An option's letter, and its value if that is in the same word: `-t5` or `--time=5`.
fn split_option(word: &str) -> Option<(char, Option<&str>)> {
    if let Some(long) = word.strip_prefix("--") {
        let (name, value) = long.split_once('=').map_or((long, None), |(n, v)| (n, Some(v)));
        return NAMES.iter().find(|(_, known)| *known == name).map(|&(letter, _)| (letter, value));
    }
    let mut characters = word.strip_prefix('-')?.chars();
    let letter = characters.next()?;
    Some((letter, Some(characters.as_str()).filter(|value| !value.is_empty())))
}

fn ip_address(text: &str) -> Result<IpAddr, Mistake> {
    text.parse().map_err(|_| Mistake::NotAnAddress(quoted(text)))
}

fn number(letter: char, text: &str, range: RangeInclusive<u32>) -> Result<u32, Mistake> {
    let value = text.parse().ok().filter(|value| range.contains(value));
    value.ok_or_else(|| Mistake::OutOfRange(letter, range, quoted(text)))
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
            streams: 16,
            duration: Duration::from_secs(5),
            interval: Duration::ZERO,
            reverse: true,
        };
        assert_eq!(iperf3("-c 10.0.0.2 -p 7 -P 16 -t 5 -i 0 -R"), Ok(expected));
        assert_eq!(iperf3("-R -i0 -t5 -P16 -p7 -c10.0.0.2"), Ok(expected));
        let long = "--client 10.0.0.2 --port=7 --parallel 16 --time=5 --interval 0 --reverse";
        assert_eq!(iperf3(long), Ok(expected));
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
            ("-c 10.0.0.2 -u", "'-u' is not supported"),
            ("-c 10.0.0.2 --bidir", "'--bidir' is not supported"),
        ] {
            assert!(iperf3(line).unwrap_err().contains(cause), "{line}");
        }
        assert!(Options::parse(Program::Iperf2, ["-c", "10.0.0.2", "-R"]).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_accepted_is_within_the_limits(rest in "( -?-?[PtiRé=]{0,2} ?[0-9é]{0,40}){0,3}") {
            if let Ok(options) = iperf3(&format!("-c 10.0.0.2{rest}")) {
                prop_assert!((1..=MAX_STREAMS).contains(&options.streams));
                prop_assert!((1..=MAX_SECONDS.into()).contains(&options.duration.as_secs()));
            }
        }
    }
}
