//! Which test to run.

use core::fmt;

use bareib_rdma::{Mtu, QKey, Transport};

use super::figures::Unit;

/// The most requests that can be under way on a queue pair, and how many the stock programs keep so.
pub(crate) const MAX_DEPTH: u16 = 256;
const USUAL_DEPTH: u16 = 128;
/// The size of a bandwidth test's messages.
pub(crate) const USUAL_BYTES: u32 = 65536;
pub(crate) const ATOMIC_BYTES: u32 = 8;
/// What `-a` ends with.
pub(crate) const LAST_OF_ALL_BYTES: u32 = 8 << 20;
/// With the key that the stock programs have.
pub(crate) const DATAGRAMS: Transport = Transport::Datagram(QKey(0x1111_1111));

/// The commands' names. Each verb's bandwidth test is followed by its latency test.
pub const PROGRAMS: [&str; 8] = [
    "ib_send_bw",
    "ib_send_lat",
    "ib_write_bw",
    "ib_write_lat",
    "ib_read_bw",
    "ib_read_lat",
    "ib_atomic_bw",
    "ib_atomic_lat",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Send,
    Write,
    Read,
    Atomic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Length {
    Iterations(u32),
    Seconds(u32),
}

/// What the RDMA connection manager sets up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Managed {
    Nothing,
    /// The connection that carries the set-up, in place of TCP.
    Control,
    /// That, and the test's own.
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) verb: Verb,
    pub(crate) is_latency: bool,
    pub(crate) is_duplex: bool,
    /// Whether the server plays the client's part in the test, and the client the server's.
    pub(crate) is_reversed: bool,
    /// `None` for every power of two in turn.
    pub(crate) bytes: Option<u32>,
    pub(crate) length: Length,
    pub(crate) queue_pairs: u16,
    pub(crate) transport: Transport,
    pub(crate) managed: Managed,
    pub(crate) has_immediate: bool,
    /// Whether an atomic compares and swaps, and does not add.
    pub(crate) swaps: bool,
    pub(crate) own: Preferences,
}

/// What the two ends of a test need not agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Preferences {
    pub(crate) depth: u16,
    pub(crate) reads: Option<u8>,
    pub(crate) mtu: Option<Mtu>,
    pub(crate) unit: Unit,
}

impl Plan {
    /// The stock defaults of one of [`PROGRAMS`].
    pub(crate) fn usual(program: usize) -> Option<Self> {
        let verb = *[Verb::Send, Verb::Write, Verb::Read, Verb::Atomic].get(program / 2)?;
        let is_latency = program % 2 == 1;
        let iterations = if verb == Verb::Write && !is_latency { 5000 } else { 1000 };
        let (bytes, depth) = if is_latency { (2, 1) } else { (USUAL_BYTES, USUAL_DEPTH) };
        Some(Self {
            verb,
            is_latency,
            is_duplex: false,
            is_reversed: false,
            bytes: Some(if verb == Verb::Atomic { ATOMIC_BYTES } else { bytes }),
            length: Length::Iterations(iterations),
            queue_pairs: 1,
            transport: Transport::Reliable,
            managed: Managed::Nothing,
            has_immediate: false,
            swaps: false,
            own: Preferences { depth, reads: None, mtu: None, unit: Unit::Mib },
        })
    }

    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        *self == Self { own: self.own, ..*other }
    }

    pub(crate) fn largest_bytes(&self) -> u32 {
        self.bytes.unwrap_or(LAST_OF_ALL_BYTES)
    }

    /// The size of each round's messages. A datagram holds at most `mtu_bytes`.
    pub(crate) fn sizes(&self, mtu_bytes: u32) -> impl Iterator<Item = u32> + use<> {
        let most = if self.transport == DATAGRAMS { mtu_bytes } else { u32::MAX };
        let last = self.largest_bytes().min(most);
        let first = if self.bytes.is_some() { last } else { 2 };
        core::iter::successors(Some(first), move |&bytes| (bytes < last).then(|| 2 * bytes))
    }

    pub(crate) fn is_timed(&self) -> bool {
        matches!(self.length, Length::Seconds(_))
    }

    /// Whether each message uses up one of the peer's receives.
    pub(crate) fn is_heard(&self) -> bool {
        self.verb == Verb::Send || self.has_immediate
    }

    /// Whether each side answers the other's message with one of its own.
    pub(crate) fn is_ping_pong(&self) -> bool {
        self.is_latency && matches!(self.verb, Verb::Send | Verb::Write)
    }

    /// Whether the two sides swap their figures after each round.
    pub(crate) fn has_reports(&self) -> bool {
        self.is_duplex && !(self.is_heard() && self.is_timed())
    }

    /// Whether only one side's card has work, and the other's CPU has none.
    pub(crate) fn is_one_sided_stream(&self) -> bool {
        !self.is_latency && !self.is_duplex && !self.is_heard()
    }
}

/// As it would be typed.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = 2 * self.verb as usize + usize::from(self.is_latency);
        f.write_str(PROGRAMS[program])?;
        match self.bytes {
            _ if self.verb == Verb::Atomic => {}
            Some(bytes) => write!(f, " -s {bytes}")?,
            None => f.write_str(" -a")?,
        }
        match self.length {
            Length::Iterations(count) => write!(f, " -n {count}")?,
            Length::Seconds(seconds) => write!(f, " -D {seconds}")?,
        }
        let numbers = [
            ("-q", Some(self.queue_pairs.into()).filter(|&count| count > 1)),
            (
                "-t",
                Some(self.own.depth.into())
                    .filter(|&it| it != USUAL_DEPTH.into() && !self.is_latency),
            ),
            ("-o", self.own.reads.map(usize::from)),
            ("-m", self.own.mtu.and_then(Mtu::bytes)),
        ];
        for (option, number) in numbers {
            number.into_iter().try_for_each(|number| write!(f, " {option} {number}"))?;
        }
        let flags = [
            (self.is_duplex, " -b"),
            (self.transport == Transport::Unreliable, " -c UC"),
            (self.transport == DATAGRAMS, " -c UD"),
            (self.managed == Managed::Control, " -z"),
            (self.managed == Managed::All, " -R"),
            (self.swaps, " -A CMP_AND_SWAP"),
            (self.has_immediate, " --write_with_imm"),
            (self.is_reversed, " --reversed"),
        ];
        flags.into_iter().filter(|flag| flag.0).try_for_each(|flag| f.write_str(flag.1))
    }
}
