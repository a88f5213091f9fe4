//! Finding out whether a stock client has a reliable connection, which its set-up does not say.
//!
//! The server announces a first packet sequence number that is one too high. So the client's card
//! takes the server's first request, an empty write, for a duplicate: it acknowledges the request
//! and does not carry it out, whatever access the test allows. Only an RC queue pair does that.
//! Any other is then met with both a UC and a UD queue pair, as nothing tells those two apart.

use core::task::Poll;
use core::time::Duration;

use bareib_platform::Instant;
use bareib_rdma::{Operation, WorkError};

use super::session::Session;
use crate::Error;
use crate::host::Host;

/// Half the shortest time after which a card sends a request again.
const RETRANSMISSION_TIME: Duration = Duration::from_millis(33);

#[derive(Default)]
pub(crate) struct Probe {
    /// While it is under way.
    sent_at: Option<Instant>,
    is_awaited: bool,
    is_unanswered: bool,
    pub(crate) connected: Connected,
}

/// When the client connected its queue pair, as far as the probe's answer shows.
#[derive(Clone, Copy, Default)]
pub(crate) enum Connected {
    /// After its first keys, like the bandwidth tests and `ib_send_lat`.
    Early,
    /// Only after its second keys, like the other latency tests.
    Late,
    #[default]
    Unknown,
}

impl Probe {
    /// At the client's second keys.
    pub(crate) fn send(&mut self, host: &mut Host<'_, '_>, session: &Session) {
        session.write(host.rdma, 0, 0..0);
        self.sent_at = Some(host.now);
    }

    pub(crate) fn poll(&mut self, host: &mut Host<'_, '_>, session: &Session) -> Result<(), Error> {
        let (Some(sent_at), Some(lane)) = (self.sent_at, session.lanes.first()) else {
            return if self.is_unanswered {
                Ok(())
            } else {
                session.is_established(host).map(drop)
            };
        };
        while let Some(finished) = host.rdma.next_finished(&lane.connection) {
            match finished.result {
                Ok(_) if finished.work.operation == Operation::Receive => {
                    return Err(Error::Protocol);
                }
                Ok(_) => {
                    self.connected = match host.now - sent_at > RETRANSMISSION_TIME {
                        false => Connected::Early,
                        true if self.is_awaited => Connected::Late,
                        true => Connected::Unknown,
                    };
                    self.sent_at = None;
                }
                Err(WorkError::Flushed) => {}
                Err(WorkError::RetriesExceeded) => {
                    (self.sent_at, self.is_unanswered) = (None, true)
                }
                Err(error) => return Err(error.into()),
            }
        }
        if self.is_unanswered { Ok(()) } else { session.is_established(host).map(drop) }
    }

    /// At the client's third keys, by which every program has connected.
    pub(crate) fn wait(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
    ) -> Poll<Result<(), Error>> {
        self.is_awaited = true;
        match self.sent_at {
            Some(_) => Poll::Pending,
            None if self.is_unanswered => session.try_unreliable(host),
            None => Poll::Ready(Ok(())),
        }
    }
}
