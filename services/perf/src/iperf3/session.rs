//! The server's side of one test.

use core::fmt::{self, Write};
use core::task::{Poll, ready};
use core::time::Duration;

use bareib_platform::{Instant, earliest};
use bareib_sockets::{BufferSize, Connection, Sockets};

use super::Cookie;
use super::control::{self, Control, State};
use super::data::Data;
use super::greeting;
use super::messages::{self, Parameters};
use super::server::{Clocks, report};
use crate::figures::Transfer;
use crate::plan::Plan;
use crate::report::{HEADING, Label, each_and_all};
use crate::statistics::ratio;
use crate::streams::{self, Stage, Streams};
use crate::{CONNECT_LIMIT, Error, STALL_LIMIT};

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
    plan: Plan,
    data: Data,
    phase: Phase,
    /// Where the streams that have yet to come take their buffers.
    pool: BufferSize,
    /// How long the CPU had been halted when the test began, and how busy it was until its end.
    asleep: Duration,
    started: Instant,
    busy_percent: Option<f64>,
    /// When the phase must be over.
    deadline: Instant,
}

impl Session {
    pub(super) fn new(now: Instant, connection: Connection, cookie: Cookie) -> Self {
        Self {
            control: Control::new(connection),
            cookie,
            asked: Parameters::default(),
            plan: Plan::default(),
            data: Data::Tcp(Streams::new(Plan::default())),
            pool: BufferSize::Bulk,
            asleep: Duration::ZERO,
            started: now,
            busy_percent: None,
            phase: Phase::Greeting,
            deadline: now + CONNECT_LIMIT,
        }
    }

    /// The pool for the connections that come next.
    pub(super) fn pool(&self) -> BufferSize {
        if self.phase == Phase::AwaitingStreams { self.pool } else { BufferSize::Bulk }
    }

    /// Takes the connection if it is a stream that this test is waiting for.
    pub(super) fn offer_stream(
        &mut self,
        sockets: &mut Sockets,
        connection: Connection,
        cookie: &Cookie,
    ) -> Result<(), Connection> {
        match (&mut self.data, self.phase) {
            (Data::Tcp(streams), Phase::AwaitingStreams) if *cookie == self.cookie => {
                streams.add(sockets, connection)
            }
            _ => Err(connection),
        }
    }

    pub(super) fn poll(
        &mut self,
        (now, asleep): Clocks,
        sockets: &mut Sockets,
        log: &mut dyn Write,
    ) -> Poll<Result<(), Error>> {
        match self.advance((now, asleep), sockets, log) {
            Poll::Pending if now >= self.gives_up_at() => Poll::Ready(Err(Error::TimedOut)),
            other => other,
        }
    }

    pub(super) fn poll_at(&self) -> Instant {
        match self.phase {
            Phase::Running { omitting_until } => earliest([omitting_until, self.data.poll_at()])
                .map_or(self.gives_up_at(), |at| at.min(self.gives_up_at())),
            _ => self.gives_up_at(),
        }
    }

    pub(super) fn end(
        self,
        now: Instant,
        sockets: &mut Sockets,
        outcome: Result<(), Error>,
        log: &mut dyn Write,
    ) -> Result<(), Error> {
        // A client that has its results may leave as it likes.
        let outcome =
            outcome.or_else(|error| (self.phase == Phase::AwaitingDone).then_some(()).ok_or(error));
        let connection = self.control.connection;
        if let Err(error) = outcome {
            report(sockets, &connection, error, log);
            control::refuse(sockets, &connection, error);
        }
        sockets.close(now, connection);
        self.data.abort(sockets);
        outcome
    }

    fn gives_up_at(&self) -> Instant {
        match self.phase {
            Phase::Running { .. } => self.deadline.min(self.data.stalls_at()),
            _ => self.deadline,
        }
    }

    fn advance(
        &mut self,
        (now, asleep): Clocks,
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
                    self.plan = self.asked.plan();
                    if !self.plan.udp {
                        self.pool = streams::choose_pool(sockets, self.plan.streams())
                            .ok_or(Error::Crowded)?;
                    }
                    let port = sockets.local_address(&self.control.connection).port();
                    self.data =
                        Data::for_server(sockets, port, self.plan, self.asked.has_wide_numbers())?;
                    self.control.announce(sockets, State::CreateStreams)?;
                    (Phase::AwaitingStreams, STALL_LIMIT)
                }
                Phase::AwaitingStreams => {
                    let is_complete = match &mut self.data {
                        Data::Tcp(streams) => streams.is_complete(),
                        Data::Udp(flows) => {
                            greeting::answer(now, sockets, flows, &self.control.connection)?
                        }
                    };
                    if !is_complete {
                        return self.control.expect(sockets, None);
                    }
                    self.control.announce(sockets, State::Start)?;
                    self.control.announce(sockets, State::Running)?;
                    self.data.start(now, sockets, false);
                    (self.started, self.asleep) = (now, asleep);
                    let omitted = Some(self.asked.omitted()).filter(|time| !time.is_zero());
                    let omitting_until = omitted.map(|time| now + time);
                    (Phase::Running { omitting_until }, self.asked.longest() + STALL_LIMIT)
                }
                Phase::Running { omitting_until } => {
                    ready!(self.run(now, sockets, omitting_until))?;
                    let time = now - self.started;
                    let busy = time.saturating_sub(asleep - self.asleep);
                    self.busy_percent = Some(100.0 * ratio(busy.as_secs_f64(), time.as_secs_f64()));
                    for group in self.plan.groups() {
                        let verb = if self.plan.sends(group.start) { "sent" } else { "received" };
                        let total = Transfer::sum(group.map(|index| self.data.transfer(index)));
                        report(
                            sockets,
                            &self.control.connection,
                            format_args!("{verb} {total}"),
                            log,
                        );
                    }
                    self.control.announce(sockets, State::ExchangeResults)?;
                    (Phase::AwaitingResults, STALL_LIMIT)
                }
                Phase::AwaitingResults => {
                    self.data.discard(sockets);
                    ready!(self.control.receive_json(sockets, |_| Ok(())))?;
                    let transfers = (0..self.plan.streams()).map(|index| self.data.transfer(index));
                    let table = self.asked.wants_output().then(|| self.table());
                    self.control.send_json(
                        sockets,
                        messages::results(transfers, self.busy_percent, table),
                    )?;
                    self.control.announce(sockets, State::DisplayResults)?;
                    (Phase::AwaitingDone, CONNECT_LIMIT)
                }
                Phase::AwaitingDone => return self.control.expect(sockets, Some(State::Done)),
            };
            (self.phase, self.deadline) = (next, now + limit);
        }
    }

    /// The figures of this end, as a stock server prints them.
    fn table(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            writeln!(f, "{HEADING}")?;
            for streams in self.plan.groups().flat_map(each_and_all) {
                let remark = if self.plan.sends(streams.start) { "  sender" } else { "  receiver" };
                let total = Transfer::sum(streams.clone().map(|index| self.data.transfer(index)));
                total.print(f, Label::new(&self.plan, streams), remark);
            }
            Ok(())
        })
    }

    /// Moves data until the client ends the test.
    fn run(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        omitting_until: Option<Instant>,
    ) -> Poll<Result<(), Error>> {
        let pumped = self.data.pump(now, sockets, Stage::Send);
        if omitting_until.is_some_and(|until| until <= now) {
            self.data.count_from(now);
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
