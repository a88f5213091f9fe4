//! The command line of `rping`.

use core::net::SocketAddr;
use core::ops::RangeInclusive;

use bareib_perf::UsageError;
use bareib_runtime::options::{Given, Known};

pub(crate) const PORT: u16 = 7174;
/// The stock program's limits. The least holds the longest count.
pub(crate) const SIZES: RangeInclusive<usize> = 26..=65535;
const USUAL_BYTES: usize = 64;

const OPTIONS: [Known; 8] = [
    ("-c", "", false),
    ("-s", "", false),
    ("-a", "", true),
    ("-p", "", true),
    ("-C", "", true),
    ("-S", "", true),
    ("-V", "", false),
    ("-v", "", false),
];

/// A server takes its client's word for the count and the size, and listens on every address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Options {
    /// `None` to be the server.
    pub(crate) server: Option<SocketAddr>,
    /// Zero for no end.
    pub(crate) count: u32,
    pub(crate) bytes: usize,
    pub(crate) validates: bool,
    pub(crate) is_verbose: bool,
}

impl Options {
    pub(crate) fn parse(words: &mut dyn Iterator<Item = &str>) -> Result<Self, UsageError> {
        let given = Given::read(&[&OPTIONS], words)?;
        given.check(&[("-c", "-s")], &[("-c", "-a")])?;
        let (address, port) = (given.address("-a")?, given.port(PORT)?);
        if !given.has("-c") && !given.has("-s") {
            return Err("choose the client with -c, or the server with -s".into());
        } else if given.has("-s") && port != PORT {
            return Err("the server listens on port 7174 only".into());
        }
        Ok(Self {
            server: address.filter(|_| given.has("-c")).map(|it| SocketAddr::new(it, port)),
            count: given.number("-C", 0..=u32::MAX.into(), None)?.unwrap_or(0) as u32,
            bytes: given.size("-S", SIZES)?.unwrap_or(USUAL_BYTES),
            validates: given.has("-V"),
            is_verbose: given.has("-v"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, String> {
        Options::parse(&mut line.split_whitespace()).map_err(|error| error.to_string())
    }

    #[test]
    fn flags_may_share_a_word() {
        let server = Some("10.0.0.2:7174".parse().unwrap());
        let expected = Options { server, count: 3, bytes: 99, validates: true, is_verbose: true };
        assert_eq!(parse("-c -a 10.0.0.2 -C 3 -S 99 -V -v"), Ok(expected));
        assert_eq!(parse("-cvVC3 -S99 -a10.0.0.2"), Ok(expected));
        assert_eq!(parse("-s -a 10.0.0.2").unwrap().server, None);
    }

    #[test]
    fn errors_name_the_cause() {
        for (line, cause) in [
            ("-v", "choose the client with -c"),
            ("-c", "-c needs -a"),
            ("-s -c", "-c cannot be used with -s"),
            ("-s -p 7", "port 7174 only"),
            ("-s -P", "`-P` is not supported"),
            ("-s -S 64K", "from 26 to 65535, not `64K`"),
        ] {
            assert!(parse(line).unwrap_err().contains(cause), "{line}");
        }
    }
}
