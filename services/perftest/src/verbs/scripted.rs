//! A side that knows its test, and so each message that is due: a client, or a server that was told.

use core::task::{Poll, ready};
use core::time::Duration;

use bareib_perf::STALL_LIMIT;
use bareib_perf::statistics::Histogram;
use bareib_platform::Instant;
use bareib_sockets::StreamError;

use super::TEST_LIMIT;
use super::figures::{Bandwidth, RULE, Results, Unit};
use super::plan::{DATAGRAMS, Plan, USUAL_BYTES};
use super::report::{Reports, Summary};
use super::script::{self, Step};
use super::session::Session;
use super::traffic::Traffic;
use super::wire::{self, Keys, Kind, Message};
use crate::Error;
use crate::host::Host;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Scripted {
    plan: Plan,
    /// Whether the table goes to the console.
    is_shown: bool,
    /// How many messages of the opening are over, and how many steps.
    opened: usize,
    steps: usize,
    has_sent: bool,
    /// When the current step began, and when the last run did.
    since: Instant,
    run_began: Instant,
    /// Whether the peer may be running a test in which this side has no part.
    is_bystander: bool,
    retry_at: Option<Instant>,
    pub(crate) traffic: Option<Traffic>,
    /// Of the last run, until they are shown.
    results: Option<Results>,
    reports: Reports,
    has_heading: bool,
    pub(crate) summary: Summary,
}

impl Scripted {
    pub(crate) fn new(now: Instant, plan: Plan, is_shown: bool) -> Self {
        Self {
            plan,
            is_shown,
            opened: 0,
            steps: 0,
            has_sent: false,
            since: now,
            run_began: now,
            is_bystander: false,
            retry_at: None,
            traffic: None,
            results: None,
            reports: Reports::default(),
            has_heading: false,
            summary: Summary::default(),
        }
    }

    pub(crate) fn poll(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        histogram: &mut Histogram,
    ) -> Poll<Result<(), Error>> {
        match self.advance(host, session, histogram) {
            Poll::Pending if self.traffic.is_none() && host.now >= self.deadline() => {
                Poll::Ready(Err(Error::TimedOut))
            }
            outcome => outcome,
        }
    }

    pub(crate) fn poll_at(&self) -> Instant {
        self.traffic.as_ref().map_or(self.retry_at.unwrap_or(self.deadline()), Traffic::poll_at)
    }

    fn deadline(&self) -> Instant {
        self.since + if self.is_bystander { TEST_LIMIT } else { STALL_LIMIT }
    }

    fn advance(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        histogram: &mut Histogram,
    ) -> Poll<Result<(), Error>> {
        while let Some(&kind) = Kind::OPENING.get(self.opened) {
            let hear =
                |_: &mut Host<'_, '_>, session: &mut Session, it: &Message| session.hear(kind, it);
            ready!(self.swap(host, session, kind, hear, |host, session| session.own(host, kind)))?;
            self.opened += 1;
        }
        let mtu_bytes = session.mtu_bytes();
        if self.plan.transport == DATAGRAMS
            && self.plan.bytes.is_some_and(|bytes| bytes > mtu_bytes && bytes != USUAL_BYTES)
        {
            return Poll::Ready(Err(Error::AboveMtu(mtu_bytes)));
        }
        loop {
            // While the test runs, no time goes into looking up its step.
            let running = self.traffic.as_ref().map(|traffic| Step::Run(traffic.bytes));
            match running.or_else(|| script::steps(self.plan, mtu_bytes).nth(self.steps)) {
                Some(Step::Keys(lane)) => ready!(self.swap_keys(host, session, Some(lane)))?,
                Some(Step::BeforeConnecting) => {
                    ready!(session.use_manager(host));
                    ready!(self.swap_keys(host, session, None))?;
                }
                Some(Step::Connect) => ready!(self.connect(host, session))?,
                Some(Step::AfterConnecting) => {
                    ready!(self.swap_keys(host, session, None))?;
                    session.takes_requests = false;
                    if session.lanes.len() != self.plan.queue_pairs.into() {
                        return Poll::Ready(Err(Error::Mismatch));
                    }
                }
                Some(Step::Run(bytes)) => ready!(self.run(host, session, histogram, bytes))?,
                Some(Step::Report) => ready!(self.report(host, session))?,
                Some(Step::Show) => self.show(host),
                None if session.control.is_flushed(host) => break,
                None => return Poll::Pending,
            }
            (self.steps, self.since) = (self.steps + 1, host.now);
        }
        if self.has_heading {
            host.output.print(format_args!("{RULE}\n"));
        }
        Poll::Ready(Ok(()))
    }

    /// The client speaks first. `hear` may be given the same message again.
    fn swap(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        kind: Kind,
        hear: impl FnOnce(&mut Host<'_, '_>, &mut Session, &Message) -> Result<(), Error>,
        own: impl FnOnce(&mut Host<'_, '_>, &mut Session) -> Poll<Result<Message, Error>>,
    ) -> Poll<Result<(), Error>> {
        if session.is_client {
            if !self.has_sent {
                let message = ready!(own(host, session))?;
                session.control.send(host, kind, &message)?;
                self.has_sent = true;
            }
            let answer = ready!(session.control.peek(host, kind.bytes()))?;
            hear(host, session, &answer)?;
            session.control.take(host);
        } else {
            let message = ready!(session.control.peek(host, kind.bytes()))?;
            hear(host, session, &message)?;
            let answer = ready!(own(host, session))?;
            session.control.take(host);
            session.control.send(host, kind, &answer)?;
        }
        (self.has_sent, self.is_bystander) = (false, false);
        Poll::Ready(Ok(()))
    }

    fn swap_keys(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        lane: Option<usize>,
    ) -> Poll<Result<(), Error>> {
        let hear = |host: &mut Host<'_, '_>, session: &mut Session, message: &Message| {
            let (keys, Some(lane)) = (Keys::read(message)?, lane) else { return Ok(()) };
            if !session.is_client && session.lane_of(&keys) != lane {
                return Err(Error::Mismatch);
            }
            session.hear_keys(host, lane, keys)
        };
        self.swap(host, session, Kind::Keys, hear, |host, session| {
            let keys =
                lane.map_or(Poll::Ready(Ok(Keys::default())), |it| session.own_keys(host, it));
            keys.map_ok(Keys::to_message)
        })
    }

    fn connect(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
    ) -> Poll<Result<(), Error>> {
        self.retry_at = self.retry_at.filter(|&at| host.now < at);
        if !session.is_client {
            return Poll::Ready(Ok(()));
        } else if self.retry_at.is_none() {
            if ready!(session.connect(host, self.plan.queue_pairs.into()))? {
                return Poll::Ready(Ok(()));
            }
            self.retry_at = Some(host.now + RETRY_PAUSE);
        }
        Poll::Pending
    }

    fn run(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        histogram: &mut Histogram,
        bytes: u32,
    ) -> Poll<Result<(), Error>> {
        if self.traffic.is_none() {
            histogram.clear();
            let is_active = session.is_client != self.plan.is_reversed;
            (self.run_began, self.traffic) =
                (host.now, Traffic::planned(host.now, &self.plan, bytes, is_active));
        }
        let Some(traffic) = &mut self.traffic else {
            self.is_bystander = true;
            return Poll::Ready(Ok(()));
        };
        let outcome = traffic.poll(host, session, histogram);
        let is_over = traffic.is_done(host.now, &self.plan)
            || match session.control.peek(host, 1) {
                Poll::Pending => false,
                // The peer has gone on, so what has not come by now was lost, or was never sent.
                Poll::Ready(Ok(_)) if !session.is_client => traffic.only_waits(&self.plan),
                Poll::Ready(Ok(_)) => return Poll::Ready(Err(Error::Protocol)),
                // After write latency a side leaves without a word, and may do so a moment early.
                Poll::Ready(Err(StreamError::Finished))
                    if traffic.ends_without_farewell(&self.plan) =>
                {
                    self.plan.is_timed() || traffic.heard >= traffic.limit
                }
                Poll::Ready(Err(error)) => return Poll::Ready(outcome.and(Err(error.into()))),
            };
        if !is_over {
            outcome?;
            return Poll::Pending;
        }
        self.results = traffic.results(&self.plan, histogram);
        self.summary = Summary::of(traffic);
        self.traffic = None;
        Poll::Ready(Ok(()))
    }

    /// Swaps the figures, word by word.
    fn report(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
    ) -> Poll<Result<(), Error>> {
        let own = if let Some(Results::Bandwidth(own)) = self.results {
            own
        } else {
            Bandwidth::default()
        };
        let unit = if session.is_peer_an_image { Unit::Mib } else { self.plan.own.unit };
        let theirs = if session.is_client || self.plan.is_reversed {
            while let Some(word) =
                own.converted(Unit::Mib, unit).to_words().get(self.reports.words.len())
            {
                let mut heard = 0;
                let hear = |_: &mut Host<'_, '_>, _: &mut Session, message: &Message| {
                    heard = wire::number(Kind::Word, message);
                    Ok(())
                };
                let own = |_: &mut Host<'_, '_>, _: &mut Session| {
                    Poll::Ready(Ok(wire::message(&word.to_be_bytes())))
                };
                ready!(self.swap(host, session, Kind::Word, hear, own))?;
                self.reports.words.extend([heard]);
            }
            let words =
                core::mem::take(&mut self.reports.words).into_array().expect("all have come");
            let theirs = Bandwidth::from_words(words);
            theirs.unit().map(|unit| theirs.converted(unit, Unit::Mib))
        } else {
            // The client's unit has to be judged, unless it is known.
            let known = (session.is_peer_an_image || unit == Unit::Gbit).then_some(unit);
            (self.reports.own, self.reports.unit) = (own, self.reports.unit.or(known));
            while self.reports.theirs.is_none() {
                let word = wire::number(
                    Kind::Word,
                    &ready!(session.control.peek(host, Kind::Word.bytes()))?,
                );
                self.reports.elapsed = host.now - self.run_began;
                let answer = self.reports.swap(word, host.desk)?;
                session.control.take(host);
                session.control.send(host, Kind::Word, &wire::message(&answer.to_be_bytes()))?;
            }
            self.reports.theirs.take()
        };
        self.results = match theirs.filter(|_| self.plan.is_duplex || self.results.is_none()) {
            Some(theirs) => {
                let size = self.plan.bytes.map_or(own.bytes, u64::from);
                if theirs.bytes != size
                    && (self.plan.is_duplex || self.plan.bytes.is_some())
                    && theirs.bytes != own.bytes
                {
                    return Poll::Ready(Err(Error::Mismatch));
                }
                self.summary = Summary::Reported { theirs, own };
                Some(Results::Bandwidth(if self.plan.is_duplex {
                    own.plus(theirs)
                } else {
                    theirs
                }))
            }
            None if self.plan.is_duplex => return Poll::Ready(Err(Error::Mismatch)),
            None => None,
        };
        Poll::Ready(Ok(()))
    }

    fn show(&mut self, host: &mut Host<'_, '_>) {
        // A one-sided stream's figures are shown at once, and are still to be told to the peer.
        let is_kept = self.plan.is_one_sided_stream();
        let results = if is_kept { self.results } else { self.results.take() };
        let Some(results) = results.filter(|_| self.is_shown) else { return };
        let unit = self.plan.own.unit;
        if !core::mem::replace(&mut self.has_heading, true) {
            host.output.print(format_args!("{}", results.heading(unit)));
        }
        host.output.print(format_args!("{}", results.row(unit)));
    }
}
