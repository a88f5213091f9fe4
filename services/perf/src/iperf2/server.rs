//! Takes in TCP connections, and sees to it that a client gets all of its streams or none.

use core::fmt::Write;
use core::net::IpAddr;
use core::task::Poll;
use core::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Listener, OpenError, Sockets};

use super::session::Session;
use super::{MAX_SESSIONS, PORT};
use crate::Error;

/// How long Linux tries to connect, and so how late a crowded client's other streams may come.
const CROWDING_TIME: Duration = Duration::from_secs(130);

pub(crate) struct Server {
    listener: Listener,
    sessions: heapless::Vec<Session, MAX_SESSIONS>,
    /// The last client that has lost a stream before its start, and until when that matters.
    crowded: Option<(IpAddr, Instant)>,
}

impl Server {
    pub(crate) fn new(sockets: &mut Sockets) -> Result<Self, OpenError> {
        let listener = sockets.listen(PORT, BufferSize::Bulk, MAX_SESSIONS)?;
        Ok(Self { listener, sessions: heapless::Vec::new(), crowded: None })
    }

    pub(crate) fn poll(&mut self, now: Instant, sockets: &mut Sockets, log: &mut dyn Write) {
        // A client opens all of its streams before it says, on each, how many there are.
        self.accept(now, sockets);
        let mut index = 0;
        while let Some(session) = self.sessions.get_mut(index) {
            let (had_begun, mut progress) = (session.has_begun(), session.poll(now, sockets));
            let (client, streams) = (session.peer.ip(), session.streams);
            let back = session.take_way_back(progress);
            if !had_begun && self.lacks_streams(now, sockets, &self.sessions[index]) {
                progress = Poll::Ready(Err(Error::Crowded));
            }
            match progress {
                Poll::Ready(outcome) => {
                    if matches!(outcome, Err(Error::Silent | Error::Crowded)) {
                        self.crowded = Some((client, now + CROWDING_TIME));
                    }
                    if !outcome.is_err_and(|it| self.sessions[index].outlasts(sockets, it, log)) {
                        self.sessions.remove(index).end(now, sockets, outcome, log);
                    }
                }
                Poll::Pending => index += 1,
            }
            if let (Some((port, order)), Poll::Pending | Poll::Ready(Ok(()))) = (back, progress) {
                let session = match self.sessions.is_full() {
                    true => Err(OpenError::Exhausted),
                    false => Session::connect(now, sockets, (client, port).into(), order, streams),
                };
                match session {
                    Ok(session) => self.sessions.extend([session]),
                    Err(error) => {
                        _ = writeln!(log, "iperf: {client}: {}", Error::Open(error));
                        self.turn_away(now, sockets, client, log);
                    }
                }
                // Sessions may have gone, and looking at one twice does no harm.
                index = 0;
            }
        }
        self.accept(now, sockets);
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.sessions.iter().map(Session::poll_at).min()
    }

    fn accept(&mut self, now: Instant, sockets: &mut Sockets) {
        while !self.sessions.is_full() {
            let Some(connection) = sockets.accept(&self.listener) else { return };
            self.sessions.extend([Session::new(now, sockets, connection)]);
        }
        sockets.make_room(&self.listener);
    }

    /// Whether a session belongs to a test of more streams than its client has here.
    ///
    /// That alone is no fault, as some options spread a test over addresses or over time.
    fn lacks_streams(&self, now: Instant, sockets: &Sockets, session: &Session) -> bool {
        let client = session.peer.ip();
        let has_lost_one = self.crowded.is_some_and(|(it, until)| it == client && now < until);
        session.streams > self.sessions.iter().filter(|it| it.peer.ip() == client).count()
            && (has_lost_one || self.sessions.is_full() || sockets.is_full(BufferSize::Bulk))
    }

    /// Ends the other streams of a client that has been denied one, lest their sum pass for its test's.
    fn turn_away(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        client: IpAddr,
        log: &mut dyn Write,
    ) {
        self.crowded = Some((client, now + CROWDING_TIME));
        let is_its = |it: &Session| it.peer.ip() == client && it.streams > 1;
        while let Some(index) = self.sessions.iter().position(is_its) {
            if !self.sessions[index].outlasts(sockets, Error::Crowded, log) {
                self.sessions.remove(index).end(now, sockets, Err(Error::Crowded), log);
            }
        }
    }
}
