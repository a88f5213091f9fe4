//! The server's side.

use core::task::{Poll, ready};

use bareib_platform::Instant;
use bareib_sockets::{Connection, Sockets};

use super::message::{Incoming, Outgoing};
use crate::Error;

pub(crate) struct Responder {
    request: Incoming,
    reply: Option<Outgoing>,
    answered: u64,
}

impl Responder {
    /// For a connection that began with `start`.
    pub(crate) fn new(start: &[u8]) -> Self {
        Self { request: Incoming::after(start), reply: None, answered: 0 }
    }

    pub(crate) fn answered(&self) -> u64 {
        self.answered
    }

    /// Answers requests until the client stops. The next is read only once a reply is buffered.
    pub(crate) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        connection: &Connection,
    ) -> Poll<Result<(), Error>> {
        loop {
            if let Some(reply) = &mut self.reply {
                ready!(reply.poll(sockets, connection))?;
                self.reply = None;
                self.answered += 1;
            }
            let request = ready!(self.request.poll(sockets, connection, |it| Ok(it.sizes()?[0])))?;
            if request.is_last() {
                return Poll::Ready(Ok(()));
            }
            self.reply = Some(Outgoing::new(request.reply(now), request.sizes()?[1]));
        }
    }
}
