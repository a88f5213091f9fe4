//! How a server works out a test that nobody has told it of.
//!
//! A stock client says neither its program nor its options. Once it has sent its keys four times:
//!
//! | The client | So it runs | And the server |
//! |---|---|---|
//! | offers more than one read | a read test, or one of atomics | waits |
//! | has written already | `ib_write_bw`, which is over | waits |
//! | sends | a send test | answers each message with one like it, if the client takes those |
//! | starts to write | `ib_write_bw -b` | writes as much as it sees arriving |
//! | has connected late, or does nothing | `ib_write_lat`, in which the server begins | begins |
//! | writes, and uses up a receive | a test with `--write_with_imm` | makes it fail |

use core::time::Duration;

use bareib_platform::Instant;
use bareib_rdma::{Closure, RegionState, WorkError};

use super::plan::{LAST_OF_ALL_BYTES, Verb};
use super::probe::Connected;
use super::session::Session;
use super::traffic::{Pace, Traffic};
use super::wire::PAGE_BYTES;
use crate::Error;
use crate::host::Host;

/// A stock client times its CPU for a quarter of a second before its first send. Writing to one
/// that was only slow would break its connection.
const SILENCE: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

const LONG_WRITE_LAT: Error = Error::NeedsConsole("ib_write_lat above 4096 bytes");
pub(crate) const IMMEDIATE: Error = Error::NeedsConsole("--write_with_imm");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Guess {
    /// There is nothing more to find out.
    Settled,
    /// For the client's first move, until then.
    Waiting(Instant),
    /// For the answer to the first message of `ib_write_lat`, until then.
    Opened(Instant),
    /// With `-a`, that program goes on to messages of twice the size.
    Answered,
    /// The client's writes may yet turn out to be longer.
    Writing,
    /// The test cannot be served, and the client looks at nothing but its buffer and its card.
    ///
    /// So the region is closed, and each place in which `ib_write_lat` may await its first message
    /// gets one, up to the end of the buffer. Either the client's answer or the write beyond that
    /// end breaks its connection, which it reports.
    Failing { cause: Error, next_bytes: usize, until: Instant },
}

impl Guess {
    /// At the fourth keys.
    pub(crate) fn new(
        host: &Host<'_, '_>,
        session: &Session,
        connected: Connected,
    ) -> (Self, Option<Traffic>) {
        if session.lanes[0].theirs.is_some_and(|keys| keys.reads > 1)
            || is_written(host, session, 8)
        {
            return (Self::Settled, None);
        }
        let echo = Traffic::new(host.now, Verb::Send, Pace::Follows, 0);
        let silence = match connected {
            Connected::Early => ANSWER_LIMIT,
            Connected::Late => Duration::ZERO,
            Connected::Unknown => SILENCE,
        };
        (Self::Waiting(host.now + silence), Some(echo))
    }

    /// Whether the region must be looked at in every pass.
    pub(crate) fn watches(self) -> bool {
        matches!(self, Self::Waiting(_) | Self::Opened(_) | Self::Failing { .. })
    }

    /// What `error` means at this point.
    pub(crate) fn cause_of(self, error: Error) -> Error {
        match (self, error) {
            (Self::Failing { cause, .. }, _) => cause,
            (Self::Opened(_), Error::Work(WorkError::RemoteAccess | WorkError::Remote)) => {
                Error::Passive
            }
            (_, Error::Closed(Closure::Broken) | Error::Work(WorkError::Length)) => {
                Error::BadRequest
            }
            _ => error,
        }
    }

    pub(crate) fn revise(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &Session,
        traffic: &mut Traffic,
    ) -> Result<(), Error> {
        let now = host.now;
        match *self {
            Self::Waiting(_) | Self::Writing if traffic.heard > 0 => {
                match is_written(host, session, 8) {
                    true => self.fail(host, session, traffic, IMMEDIATE),
                    false => *self = Self::Settled,
                }
            }
            Self::Waiting(_) if is_written(host, session, 8) => {
                *traffic = Traffic::new(now, Verb::Write, Pace::Free, least_bytes(session) as u32);
                *self = Self::Writing;
                return self.revise(host, session, traffic);
            }
            Self::Writing => {
                while let longer = traffic.bytes as usize + PAGE_BYTES
                    && longer <= session.extent()
                    && is_written(host, session, longer)
                {
                    traffic.bytes = longer as u32;
                }
            }
            Self::Waiting(until) if now >= until => {
                session.write(host.rdma, 0, session.layout.opener());
                *self = Self::Opened(now + ANSWER_LIMIT);
            }
            Self::Opened(until) => {
                if let Some(bytes) = (1..=PAGE_BYTES).find(|&it| is_answered(host, session, it)) {
                    (traffic.verb, traffic.pace) = (Verb::Write, Pace::Leads);
                    (*self, traffic.bytes, traffic.posted) = (Self::Answered, bytes as u32, 1);
                } else if now >= until {
                    self.fail(host, session, traffic, LONG_WRITE_LAT);
                }
            }
            Self::Answered => {
                let bytes = 2 * traffic.bytes as usize;
                if bytes <= LAST_OF_ALL_BYTES as usize && is_answered(host, session, bytes) {
                    (traffic.bytes, traffic.posted, traffic.heard) = (bytes as u32, 1, 0);
                    if bytes < LAST_OF_ALL_BYTES as usize {
                        open(host, session, 2 * bytes);
                    }
                }
            }
            Self::Failing { cause, until, .. } if now >= until => return Err(cause),
            Self::Failing { cause, mut next_bytes, until } => {
                let is_closed = host.rdma.region_state(session.region) == RegionState::Closed;
                while is_closed && open(host, session, next_bytes) {
                    next_bytes += PAGE_BYTES;
                }
                *self = Self::Failing { cause, next_bytes, until };
            }
            Self::Waiting(_) | Self::Settled => {}
        }
        Ok(())
    }

    fn fail(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &Session,
        traffic: &mut Traffic,
        cause: Error,
    ) {
        host.rdma.close_region(session.region);
        (traffic.verb, traffic.pace) = (Verb::Send, Pace::Listens);
        let (next_bytes, until) = (least_bytes(session), host.now + ANSWER_LIMIT);
        *self = Self::Failing { cause, next_bytes, until };
    }
}

/// The size of the client's messages, less some whole pages, unless they are smaller than a page.
/// Its buffer follows one that starts on a page and has the messages' size.
fn least_bytes(session: &Session) -> usize {
    PAGE_BYTES + session.remote_memory(0).address.0 as usize % PAGE_BYTES
}

/// Writes the last byte of the first message of `ib_write_lat` at this size, if there is room.
fn open(host: &mut Host<'_, '_>, session: &Session, bytes: usize) -> bool {
    let start = session.layout.opener().start;
    session.write(host.rdma, bytes - 1, start..start + 1)
}

/// Whether the answer to that message has come.
fn is_answered(host: &Host<'_, '_>, session: &Session, bytes: usize) -> bool {
    host.rdma.peek_region(session.region, bytes - 1) == Some(1)
}

/// Whether the eight bytes before `end` have changed. A stock client's data is random.
fn is_written(host: &Host<'_, '_>, session: &Session, end: usize) -> bool {
    (end - 8..end).any(|at| host.rdma.peek_region(session.region, at) != Some(0))
}
