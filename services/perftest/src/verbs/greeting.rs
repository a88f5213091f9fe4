//! The first messages: the versions, and between two images the plan.

use core::task::{Poll, ready};

use super::session::Session;
use super::wire::{self, Kind};
use crate::Error;
use crate::host::Host;

#[derive(Clone, Copy, Default)]
pub(crate) enum Greeting {
    #[default]
    Connecting,
    /// For the peer's message of this kind.
    Waiting(Kind),
}

impl Greeting {
    pub(crate) fn poll(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
    ) -> Poll<Result<(), Error>> {
        match self.advance(host, session) {
            Poll::Ready(Err(Error::Lost(_))) if session.is_client => {
                Poll::Ready(Err(Error::TurnedAway))
            }
            outcome => outcome,
        }
    }

    fn advance(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
    ) -> Poll<Result<(), Error>> {
        loop {
            let Self::Waiting(kind) = *self else {
                session.own_address = ready!(session.control.establish(host))?;
                if session.is_client {
                    session.control.send(host, Kind::Version, &wire::version(true))?;
                }
                *self = Self::Waiting(Kind::Version);
                continue;
            };
            let message = ready!(session.control.peek(host, kind.bytes()))?;
            session.control.take(host);
            if kind == Kind::Plan {
                return Poll::Ready(if session.is_client {
                    Ok(())
                } else {
                    take_plan(host, session, &message)
                });
            }
            session.is_peer_an_image = wire::read_version(&message)?;
            match (session.is_peer_an_image, session.plan.filter(|_| session.is_client)) {
                (true, Some(plan)) => session.control.send(host, Kind::Plan, &wire::plan(&plan))?,
                (false, Some(_)) => {}
                (is_image, None) => session.control.send(host, kind, &wire::version(is_image))?,
            }
            if !session.is_peer_an_image {
                return Poll::Ready(Ok(()));
            }
            *self = Self::Waiting(Kind::Plan);
        }
    }
}

fn take_plan(
    host: &mut Host<'_, '_>,
    session: &mut Session,
    message: &wire::Message,
) -> Result<(), Error> {
    let theirs = wire::read_plan(message)?;
    match session.plan {
        Some(own) if !own.agrees_with(&theirs) => return Err(Error::Mismatch),
        Some(_) => {}
        None => {
            session.limits.check(theirs.largest_bytes() as usize, theirs.queue_pairs.into())?;
            session.follow(theirs);
        }
    }
    session.control.send(host, Kind::Plan, message)
}
