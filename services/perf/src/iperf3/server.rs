//! Sorts new connections by their cookie: a new test, a stream of the running one, or one too many.

use core::fmt::Write;
use core::task::Poll;
use core::time::Duration;

use bareib_platform::{Instant, earliest};
use bareib_sockets::{BufferSize, Connection, Listener, OpenError, Port, Sockets};

use super::session::Session;
use super::{Cookie, PORT, control};
use crate::{CONNECT_LIMIT, Error, MAX_STREAMS, framing};

/// How many connections can be waiting for their cookie.
const MAX_ARRIVALS: usize = 16;

/// The time, and for how much of it the CPU has been halted.
pub(crate) type Clocks = (Instant, Duration);

#[derive(Default)]
pub(crate) struct Server {
    listener: Option<Listener>,
    /// Oldest first.
    arrivals: heapless::Vec<Arrival, MAX_ARRIVALS>,
    session: Option<Session>,
    /// How the last test ended, until that has been asked for.
    outcome: Option<Result<(), Error>>,
}

/// A connection whose cookie has yet to come. It keeps no other client from starting a test.
struct Arrival {
    connection: Connection,
    cookie: heapless::Vec<u8, { size_of::<Cookie>() }>,
    deadline: Instant,
}

impl Server {
    pub(crate) fn listen(&mut self, sockets: &mut Sockets, port: u16) -> Result<(), OpenError> {
        self.listener = Some(sockets.listen(port, BufferSize::Bulk, MAX_STREAMS)?);
        Ok(())
    }

    /// Stops listening, and ends the test that is under way.
    pub(crate) fn stop(&mut self, now: Instant, sockets: &mut Sockets, log: &mut dyn Write) {
        self.listener.take().into_iter().for_each(|listener| sockets.unlisten(listener));
        self.arrivals.drain(..).for_each(|arrival| sockets.abort(arrival.connection));
        if let Some(session) = self.session.take() {
            _ = session.end(now, sockets, Err(Error::Interrupted), log);
        }
    }

    /// Returns how a test has ended, if one has.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        clocks: Clocks,
        sockets: &mut Sockets,
        log: &mut dyn Write,
    ) -> Option<Result<(), Error>> {
        // A test that has just ended must not turn the next one away.
        self.poll_session(clocks, sockets, log);
        self.read_cookies(clocks, sockets, log);
        while let Some(connection) = sockets.accept(self.listener.as_ref()?) {
            let now = clocks.0;
            if self.arrivals.is_full() {
                drop_arrival(self.arrivals.remove(0), sockets, Error::TimedOut, log);
            }
            let (cookie, deadline) = (heapless::Vec::new(), now + CONNECT_LIMIT);
            self.arrivals.extend([Arrival { connection, cookie, deadline }]);
            self.read_cookies(clocks, sockets, log);
        }
        let pool = self.session.as_ref().map_or(BufferSize::Bulk, Session::pool);
        sockets.resize_listener(self.listener.as_ref()?, pool);
        self.outcome.take()
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        let first_arrival = self.arrivals.first().map(|arrival| arrival.deadline);
        earliest([first_arrival, self.session.as_ref().map(Session::poll_at)])
    }

    fn poll_session(&mut self, clocks: Clocks, sockets: &mut Sockets, log: &mut dyn Write) {
        let Some(session) = &mut self.session else { return };
        if let Poll::Ready(outcome) = session.poll(clocks, sockets, log)
            && let Some(session) = self.session.take()
        {
            self.outcome = Some(session.end(clocks.0, sockets, outcome, log));
        }
    }

    fn read_cookies(&mut self, clocks: Clocks, sockets: &mut Sockets, log: &mut dyn Write) {
        let mut index = 0;
        while let Some(arrival) = self.arrivals.get_mut(index) {
            let Arrival { connection, cookie, deadline } = arrival;
            let outcome = match framing::fill(sockets, connection, cookie, size_of::<Cookie>()) {
                Poll::Ready(outcome) => outcome.map_err(Error::Lost),
                Poll::Pending if clocks.0 >= *deadline => Err(Error::TimedOut),
                Poll::Pending => {
                    index += 1;
                    continue;
                }
            };
            let arrival = self.arrivals.remove(index);
            match outcome {
                Ok(()) => self.admit(clocks, sockets, arrival, log),
                Err(error) => drop_arrival(arrival, sockets, error, log),
            }
        }
    }

    fn admit(&mut self, clocks: Clocks, sockets: &mut Sockets, new: Arrival, log: &mut dyn Write) {
        let cookie = core::array::from_fn(|index| new.cookie[index]);
        // The firewall knows nothing of a port that the console has opened.
        let is_allowed =
            sockets.admits(sockets.peer_address(&new.connection).ip(), Port::Tcp(PORT));
        let taken = match &mut self.session {
            _ if !is_allowed => Err((new.connection, Error::NotAllowed)),
            Some(session) => session
                .offer_stream(sockets, new.connection, &cookie)
                .map_err(|it| (it, Error::Busy)),
            None => {
                self.session = Some(Session::new(clocks.0, new.connection, cookie));
                Ok(())
            }
        };
        if let Err((connection, cause)) = taken {
            report(sockets, &connection, cause, log);
            control::refuse(sockets, &connection, cause);
            sockets.close(clocks.0, connection);
        }
        self.poll_session(clocks, sockets, log);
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
