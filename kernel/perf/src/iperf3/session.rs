//! The server's side of one test.

use core::fmt::Write;
use core::task::{Poll, ready};

use bareib_platform::Instant;
use bareib_sockets::{Connection, Sockets};

use super::Cookie;
use super::control::{self, Control, State};
use super::messages::{self, Parameters};
use super::server::report;
use crate::streams::{Flow, Streams};
use crate::{CONNECT_LIMIT, Error, PATIENCE};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Greeting,
    AwaitingParameters,
    AwaitingStreams,
    Running { omitting_until: Option<Instant> },
    AwaitingResults,
    AwaitingDone,
}

pub(super) struct Session {
    control: Control,
    cookie: Cookie,
    asked: Parameters,
    streams: Streams,
    phase: Phase,
    /// When the phase must be over.
    deadline: Instant,
}

impl Session {
    pub(super) fn new(now: Instant, connection: Connection, cookie: Cookie) -> Self {
        Self {
            control: Control::new(connection),
            cookie,
            asked: Parameters::default(),
            streams: Streams::default(),
            phase: Phase::Greeting,
            deadline: now + CONNECT_LIMIT,
        }
    }

    /// Takes the connection if it is a stream that this test is waiting for.
    pub(super) fn offer_stream(
        &mut self,
        connection: Connection,
        cookie: &Cookie,
    ) -> Result<(), Connection> {
        match self.phase == Phase::AwaitingStreams && *cookie == self.cookie {
            true => self.streams.add(connection),
            false => Err(connection),
        }
    }

    pub(super) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        log: &mut dyn Write,
    ) -> Poll<Result<(), Error>> {
        match self.advance(now, sockets, log) {
            Poll::Pending if now >= self.gives_up_at() => Poll::Ready(Err(Error::TimedOut)),
            other => other,
        }
    }

    pub(super) fn poll_at(&self) -> Instant {
        match self.phase {
            Phase::Running { omitting_until: Some(until) } => until.min(self.gives_up_at()),
            _ => self.gives_up_at(),
        }
    }

    pub(super) fn end(
        mut self,
        now: Instant,
        sockets: &mut Sockets,
        outcome: Result<(), Error>,
        log: &mut dyn Write,
    ) {
        let connection = self.control.connection;
        // A client that has its results may leave as it likes.
        if let Err(error) = outcome
            && self.phase != Phase::AwaitingDone
        {
            report(sockets, &connection, error, log);
            control::refuse(sockets, &connection, error);
        }
        sockets.close(now, connection);
        self.streams.abort(sockets);
    }

    fn gives_up_at(&self) -> Instant {
        match self.phase {
            Phase::Running { .. } => self.deadline.min(self.streams.stalls_at()),
            _ => self.deadline,
        }
    }

    fn advance(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        log: &mut dyn Write,
    ) -> Poll<Result<(), Error>> {
        loop {
            let (next, limit) = match self.phase {
                Phase::Greeting => {
                    self.control.announce(sockets, State::ExchangeParameters)?;
                    (Phase::AwaitingParameters, CONNECT_LIMIT)
                }
                Phase::AwaitingParameters => {
                    self.asked = ready!(self.control.receive_json(sockets, Parameters::parse))?;
                    self.control.announce(sockets, State::CreateStreams)?;
                    (Phase::AwaitingStreams, PATIENCE)
                }
                Phase::AwaitingStreams if self.streams.len() < self.asked.parallel => {
                    return self.control.expect(sockets, None);
                }
                Phase::AwaitingStreams => {
                    self.control.announce(sockets, State::Start)?;
                    self.control.announce(sockets, State::Running)?;
                    self.streams.start_counting(now);
                    let omitted = Some(self.asked.omitted()).filter(|time| !time.is_zero());
                    let omitting_until = omitted.map(|time| now + time);
                    (Phase::Running { omitting_until }, self.asked.longest() + PATIENCE)
                }
                Phase::Running { omitting_until } => {
                    ready!(self.run(now, sockets, omitting_until))?;
                    let verb = if self.asked.reverse { "sent" } else { "received" };
                    let news = format_args!("{verb} {}", self.streams.total());
                    report(sockets, &self.control.connection, news, log);
                    self.control.announce(sockets, State::ExchangeResults)?;
                    (Phase::AwaitingResults, PATIENCE)
                }
                Phase::AwaitingResults => {
                    ready!(self.control.receive_json(sockets, |_| Ok(())))?;
                    self.control.send_json(sockets, messages::results(self.streams.transfers()))?;
                    self.control.announce(sockets, State::DisplayResults)?;
                    (Phase::AwaitingDone, CONNECT_LIMIT)
                }
                Phase::AwaitingDone => return self.control.expect(sockets, Some(State::Done)),
            };
            (self.phase, self.deadline) = (next, now + limit);
        }
    }

    /// Moves data until the client ends the test.
    fn run(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        omitting_until: Option<Instant>,
    ) -> Poll<Result<(), Error>> {
        let flow = if self.asked.reverse { Flow::Send } else { Flow::Receive };
        let pumped = self.streams.pump(now, sockets, flow);
        if omitting_until.is_some_and(|until| until <= now) {
            self.streams.start_counting(now);
            self.phase = Phase::Running { omitting_until: None };
        }
        let ended = self.control.expect(sockets, Some(State::End));
        // A client may close its streams once it has ended the test, and no sooner.
        if ended.is_pending() {
            pumped?;
        }
        ended
    }
}
