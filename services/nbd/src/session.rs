//! One client, from the greeting to its end.

use core::fmt::Display;
use core::net::IpAddr;

use bareib_platform::Instant;
use bareib_sockets::StreamError;
use bareib_storage::Storage;

use crate::handshake::Handshake;
use crate::transmission::Transmission;
use crate::{Journal, Stream};

/// Why a session is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CloseReason {
    /// The client has taken its leave, and everything has been answered.
    #[error("the client has left")]
    Done,
    /// The client named an export that it cannot have, in the one way that has no error reply.
    #[error("the export was refused")]
    Refused,
    /// What the client sent is not NBD.
    #[error("{0}")]
    Protocol(&'static str),
    /// The client was too slow.
    #[error("timed out {0}")]
    TimedOut(&'static str),
    /// The client has paused, and holds what another needs.
    #[error("it has paused {0}, and other clients need what it holds")]
    Starving(&'static str),
    /// The connection has failed, or has ended in the middle of a request.
    #[error(transparent)]
    Broken(#[from] StreamError),
    /// The export no longer has the client.
    #[error("{0}")]
    Revoked(&'static str),
    /// A simple reply has promised data that the drive then could not give.
    #[error("a read failed after its reply had begun")]
    ReadCutShort,
}

impl CloseReason {
    /// Whether what has been sent is still to reach the client. If not, it is to be reset.
    pub fn is_orderly(self) -> bool {
        matches!(self, Self::Done | Self::Refused | Self::ReadCutShort)
    }
}

/// The server's side of one connection. Poll it until it ends, or it keeps its slot and buffers.
pub struct Session {
    peer: IpAddr,
    phase: Phase,
}

#[expect(clippy::large_enum_variant, reason = "sessions lie in a table, and nothing is allocated")]
enum Phase {
    Handshake(Handshake),
    Transmission(Transmission),
    Over(CloseReason),
}

/// What a session works with during one pass.
pub(crate) struct Context<'a> {
    pub(crate) now: Instant,
    pub(crate) peer: IpAddr,
    pub(crate) storage: &'a mut Storage,
    pub(crate) journal: &'a mut Journal,
}

impl Context<'_> {
    pub(crate) fn log(&mut self, message: impl Display) {
        self.journal.log(self.now, self.peer, &message);
    }
}

impl Session {
    /// A session whose greeting is still to be sent.
    pub fn new(now: Instant, peer: IpAddr) -> Self {
        Self { peer, phase: Phase::Handshake(Handshake::new(now)) }
    }

    /// The client's address.
    pub fn peer(&self) -> IpAddr {
        self.peer
    }

    /// Its attachment, once the handshake is over.
    #[inline]
    pub(crate) fn client(&self) -> Option<&bareib_storage::Client> {
        if let Phase::Transmission(it) = &self.phase { Some(&it.client) } else { None }
    }

    /// Does a bounded amount of work, and returns whether there is more to do at once.
    ///
    /// By the time it returns a [`CloseReason`], it has given back all that it had from `storage`.
    #[inline]
    pub fn poll(
        &mut self,
        now: Instant,
        stream: &mut impl Stream,
        storage: &mut Storage,
        journal: &mut Journal,
    ) -> Result<bool, CloseReason> {
        let mut context = Context { now, peer: self.peer, storage, journal };
        let outcome = match &mut self.phase {
            Phase::Transmission(it) if let Some(why) = context.storage.revocation(&it.client) => {
                Err(CloseReason::Revoked(why))
            }
            Phase::Transmission(transmission) => transmission.poll(&mut context, stream),
            Phase::Handshake(_) => self.negotiate(&mut context, stream),
            Phase::Over(close_reason) => return Err(*close_reason),
        };
        outcome.inspect_err(|&close_reason| self.end(&mut context, close_reason))
    }

    /// When [`poll`](Self::poll) is due even if neither the client nor the drive does anything.
    #[inline]
    pub fn poll_at(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Handshake(handshake) => Some(handshake.deadline()),
            Phase::Transmission(transmission) => transmission.deadline(),
            Phase::Over(_) => None,
        }
    }

    /// Whether it is between requests, where only the client can give it work.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        matches!(&self.phase, Phase::Transmission(transmission) if transmission.is_idle())
    }

    /// Out of line, like `end`, so that the large values on its stack cost the usual pass nothing.
    #[cold]
    #[inline(never)]
    fn negotiate(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut impl Stream,
    ) -> Result<bool, CloseReason> {
        let Phase::Handshake(handshake) = &mut self.phase else { return Ok(false) };
        let has_more = handshake.poll(context, stream)?;
        let Some((client, terms)) = handshake.take_agreement() else { return Ok(has_more) };
        context.journal.counters.nbd_sessions += 1;
        self.phase = Phase::Transmission(Transmission::new(context.storage, client, terms));
        Ok(true)
    }

    #[cold]
    #[inline(never)]
    fn end(&mut self, context: &mut Context<'_>, close_reason: CloseReason) {
        match core::mem::replace(&mut self.phase, Phase::Over(close_reason)) {
            Phase::Handshake(handshake) => handshake.release(context.storage),
            Phase::Transmission(transmission) => {
                transmission.release(context.storage, close_reason)
            }
            Phase::Over(_) => {}
        }
        let counters = &mut context.journal.counters;
        let mut uncounted = 0;
        *match close_reason {
            CloseReason::Revoked(_) => &mut uncounted,
            // A refusal has been counted and logged, with its cause.
            CloseReason::Done | CloseReason::Refused => return,
            CloseReason::Protocol(_) => &mut counters.nbd_protocol_errors,
            CloseReason::TimedOut(_) | CloseReason::Starving(_) => &mut counters.nbd_timeouts,
            CloseReason::Broken(_) => &mut counters.nbd_broken,
            CloseReason::ReadCutShort => &mut counters.nbd_reads_cut_short,
        } += 1;
        context.log(format_args!("dropped: {close_reason}"));
    }
}
