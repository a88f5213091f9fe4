//! How a server works out a test that nobody has told it of.
//!
//! A stock client says neither its program nor its options. Once it has sent its keys four times:
//!
//! | The client | So it runs | And the server |
//! |---|---|---|
//! | offers more than one read | a read test | waits |
//! | has written already | `ib_write_bw`, which is over | waits |
//! | sends | a send test | answers each message with one like it, if the client takes those |
//! | starts to write | `ib_write_bw -b` | writes as much as it sees arriving |
//! | does nothing | `ib_write_lat`, in which the server begins | begins |

use core::time::Duration;

use bareib_platform::Instant;
use bareib_rdma::Operation;

use super::plan::Verb;
use super::session::Session;
use super::traffic::{OPENER, Pace, Traffic};
use super::wire::PAGE_BYTES;
use crate::host::Host;
use crate::{Error, MAX_MESSAGE_BYTES};

/// A stock client times its CPU for a quarter of a second before its first send. Writing to one
/// that was only slow would break its connection. This wait is in none of the client's samples.
const SILENCE: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Guess {
    /// There is nothing more to find out.
    Settled,
    /// For the client's first move, until then.
    Waiting(Instant),
    /// For the answer to the first message of `ib_write_lat`, until then.
    Opened(Instant),
    /// The client's writes may yet turn out to be longer.
    Writing,
}

impl Guess {
    /// At the fourth keys.
    pub(crate) fn new(host: &Host<'_, '_>, session: &Session) -> (Self, Option<Traffic>) {
        if session.theirs.is_some_and(|keys| keys.reads > 1) || is_written(host, session, 8) {
            return (Self::Settled, None);
        }
        let echo = Traffic::new(host.now, Verb::Send, Pace::Follows, 0);
        (Self::Waiting(host.now + SILENCE), Some(echo))
    }

    /// Whether the region must be looked at in every pass.
    pub(crate) fn watches(self) -> bool {
        matches!(self, Self::Waiting(_) | Self::Opened(_))
    }

    pub(crate) fn revise(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &Session,
        traffic: &mut Traffic,
    ) -> Result<(), Error> {
        let (now, remote) = (host.now, session.theirs.unwrap_or_default().memory);
        match *self {
            Self::Waiting(_) if traffic.heard > 0 => *self = Self::Settled,
            Self::Waiting(_) if is_written(host, session, 8) => {
                // The client's buffer follows one that starts on a page and has the messages' size.
                let bytes = PAGE_BYTES + remote.address.0 as usize % PAGE_BYTES;
                *traffic = Traffic::new(now, Verb::Write, Pace::Free, bytes as u32);
                *self = Self::Writing;
                return self.revise(host, session, traffic);
            }
            Self::Writing => {
                while let longer @ ..=MAX_MESSAGE_BYTES = traffic.bytes as usize + PAGE_BYTES
                    && is_written(host, session, longer)
                {
                    traffic.bytes = longer as u32;
                }
            }
            Self::Waiting(until) if now >= until => {
                session.post(host.rdma, Operation::Write(remote), OPENER);
                *self = Self::Opened(now + ANSWER_LIMIT);
            }
            Self::Opened(until) => {
                let is_set = |&at: &usize| host.rdma.peek_region(session.region, at) == Some(1);
                if let Some(last) = (0..PAGE_BYTES).find(is_set) {
                    (traffic.verb, traffic.pace) = (Verb::Write, Pace::Leads);
                    (*self, traffic.bytes, traffic.posted) = (Self::Settled, last as u32 + 1, 1);
                } else if now >= until {
                    return Err(Error::NeedsConsole("ib_write_lat above 4096 bytes"));
                }
            }
            Self::Waiting(_) | Self::Settled => {}
        }
        Ok(())
    }
}

/// Whether the eight bytes before `end` have changed. A stock client's data is random.
fn is_written(host: &Host<'_, '_>, session: &Session, end: usize) -> bool {
    (end - 8..end).any(|at| host.rdma.peek_region(session.region, at) != Some(0))
}
