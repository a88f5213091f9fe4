//! Sorts new connections by their cookie: a new test, a stream of the running one, or one too many.

use core::fmt::Write;
use core::task::Poll;

use bareib_platform::{Instant, earliest};
use bareib_sockets::{BufferSize, Connection, Listener, OpenError, Sockets};

use super::session::Session;
use super::{Cookie, PORT, control};
use crate::{CONNECT_LIMIT, Error, MAX_STREAMS, framing};

pub(crate) struct Server {
    listener: Listener,
    /// Oldest first.
    arrivals: heapless::Vec<Arrival, MAX_STREAMS>,
    session: Option<Session>,
}

/// A connection whose cookie has yet to come. It keeps no other client from starting a test.
struct Arrival {
    connection: Connection,
    cookie: heapless::Vec<u8, { size_of::<Cookie>() }>,
    deadline: Instant,
}

impl Server {
    pub(crate) fn new(sockets: &mut Sockets) -> Result<Self, OpenError> {
        let listener = sockets.listen(PORT, BufferSize::Bulk, MAX_STREAMS)?;
        Ok(Self { listener, arrivals: heapless::Vec::new(), session: None })
    }

    pub(crate) fn poll(&mut self, now: Instant, sockets: &mut Sockets, log: &mut dyn Write) {
        // A test that has just ended must not turn the next one away.
        self.poll_session(now, sockets, log);
        self.read_cookies(now, sockets, log);
        while let Some(connection) = sockets.accept(&self.listener) {
            if self.arrivals.is_full() {
                drop_arrival(self.arrivals.remove(0), sockets, Error::TimedOut, log);
            }
            let (cookie, deadline) = (heapless::Vec::new(), now + CONNECT_LIMIT);
            self.arrivals.extend([Arrival { connection, cookie, deadline }]);
            self.read_cookies(now, sockets, log);
        }
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        let first_arrival = self.arrivals.first().map(|arrival| arrival.deadline);
        earliest([first_arrival, self.session.as_ref().map(Session::poll_at)])
    }

    fn poll_session(&mut self, now: Instant, sockets: &mut Sockets, log: &mut dyn Write) {
        let Some(session) = &mut self.session else { return };
        if let Poll::Ready(outcome) = session.poll(now, sockets, log)
            && let Some(session) = self.session.take()
        {
            session.end(now, sockets, outcome, log);
        }
    }

    fn read_cookies(&mut self, now: Instant, sockets: &mut Sockets, log: &mut dyn Write) {
        let mut index = 0;
        while let Some(arrival) = self.arrivals.get_mut(index) {
            let Arrival { connection, cookie, deadline } = arrival;
            let outcome = match framing::fill(sockets, connection, cookie, size_of::<Cookie>()) {
                Poll::Ready(outcome) => outcome.map_err(Error::Lost),
                Poll::Pending if now >= *deadline => Err(Error::TimedOut),
                Poll::Pending => {
                    index += 1;
                    continue;
                }
            };
            let arrival = self.arrivals.remove(index);
            match outcome {
                Ok(()) => self.admit(now, sockets, arrival, log),
                Err(error) => drop_arrival(arrival, sockets, error, log),
            }
        }
    }

    fn admit(&mut self, now: Instant, sockets: &mut Sockets, new: Arrival, log: &mut dyn Write) {
        let cookie = core::array::from_fn(|index| new.cookie[index]);
        match &mut self.session {
            None => self.session = Some(Session::new(now, new.connection, cookie)),
            Some(session) => {
                if let Err(connection) = session.offer_stream(sockets, new.connection, &cookie) {
                    report(sockets, &connection, Error::Busy, log);
                    control::refuse(sockets, &connection, Error::Busy);
                    sockets.close(now, connection);
                }
            }
        }
        self.poll_session(now, sockets, log);
    }
}

fn drop_arrival(arrival: Arrival, sockets: &mut Sockets, cause: Error, log: &mut dyn Write) {
    report(sockets, &arrival.connection, cause, log);
    sockets.abort(arrival.connection);
}

/// Logs something about a client.
pub(super) fn report(
    sockets: &Sockets,
    client: &Connection,
    message: impl core::fmt::Display,
    log: &mut dyn Write,
) {
    _ = writeln!(log, "iperf3: {}: {message}", sockets.peer_address(client));
}
