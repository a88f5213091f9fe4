//! The server, which answers each message as it comes, whether or not it knows the test.

use core::task::{Poll, ready};
use core::time::Duration;

use bareib_perf::statistics::Histogram;
use bareib_perf::{CONNECT_LIMIT, MAX_SECONDS};
use bareib_platform::Instant;
use bareib_sockets::StreamError;

use super::SERVICE;
use super::figures::{Results, Unit};
use super::guess::{Guess, IMMEDIATE};
use super::plan::{Plan, Verb};
use super::probe::Probe;
use super::report::Reports;
use super::session::Session;
use super::traffic::{Pace, Traffic};
use super::wire::{self, KEYS_BYTES, Kind, Message};
use crate::host::Host;
use crate::{Error, MAX_MESSAGE_BYTES};

/// After the third keys the client may run its test, of which our CPU sees nothing.
const TEST_LIMIT: Duration = Duration::from_secs(MAX_SECONDS as u64 + 60);

pub(crate) struct Server {
    /// How many messages of the opening have been answered, and how many keys.
    opened: usize,
    keys: u32,
    last_answer: Instant,
    /// From the third keys to the fourth.
    pause: Duration,
    probe: Probe,
    guess: Guess,
    pub(crate) traffic: Option<Traffic>,
    /// Whether the traffic has a part still to play, and so a deadline.
    is_running: bool,
    reports: Reports,
}

impl Server {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            opened: 0,
            keys: 0,
            last_answer: now,
            pause: Duration::ZERO,
            probe: Probe::default(),
            guess: Guess::Settled,
            traffic: None,
            is_running: false,
            reports: Reports::default(),
        }
    }

    pub(crate) fn poll(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        histogram: &mut Histogram,
    ) -> Poll<Result<(), Error>> {
        loop {
            if let Err(error) = self.run(host, session, histogram) {
                // A client that has said farewell may take its queue pair away at any moment.
                if self.keys < 5 {
                    if error == Error::Unreliable {
                        explain(host, session, Kind::Keys, &error);
                    }
                    let is_guessing = session.plan.is_none();
                    return Poll::Ready(Err(if is_guessing {
                        self.guess.cause_of(error)
                    } else {
                        error
                    }));
                }
                self.is_running = false;
            }
            if matches!(self.guess, Guess::Failing { .. }) {
                return Poll::Pending;
            }
            match self.answer(host, session) {
                Poll::Ready(Ok(())) => self.last_answer = host.now,
                Poll::Ready(Err(Error::Lost(StreamError::Finished))) if self.is_over(session) => {
                    return Poll::Ready(Ok(()));
                }
                // After the card has refused its request, the client can be gone before the
                // firmware has stopped the queue pair and so shown the cause.
                Poll::Ready(Err(Error::Lost(cause)))
                    if self.keys >= 3 && session.plan.is_none() =>
                {
                    return Poll::Ready(Err(Error::Abandoned(cause)));
                }
                Poll::Pending if host.now >= self.deadline() => {
                    return Poll::Ready(Err(Error::TimedOut));
                }
                outcome => return outcome,
            }
        }
    }

    pub(crate) fn poll_at(&self, session: &Session) -> Instant {
        match &self.traffic {
            Some(traffic) if self.guess.watches() || traffic.watches() => Instant::ZERO,
            Some(traffic) if self.is_running && session.plan.is_some() => traffic.poll_at(),
            Some(traffic) => traffic.trial_at().unwrap_or(self.deadline()),
            None => self.deadline(),
        }
    }

    /// The table of a test that has ended, if this side has one.
    pub(crate) fn results(&self, plan: &Plan, histogram: &Histogram) -> Option<Results> {
        match self.reports.theirs {
            Some(theirs) => Some(Results::Bandwidth(theirs.plus(self.reports.own))),
            None => self.traffic.as_ref()?.results(plan, histogram),
        }
    }

    /// Logs a line for a test that has ended.
    pub(crate) fn log(&self, host: &mut Host<'_, '_>, session: &Session) {
        let mut log = |message| host.log(SERVICE, session.peer, &message);
        match (self.reports.theirs, self.traffic.as_ref().filter(|it| it.heard > 0)) {
            (Some(theirs), _) => {
                let (count, bytes) = (theirs.iterations, theirs.bytes);
                let rate = theirs.plus(self.reports.own).average;
                let ways = if self.reports.own.iterations > 0 { " each way" } else { "" };
                log(format_args!("{count} messages of {bytes} bytes{ways}, {rate} MiB/s"));
            }
            (None, Some(traffic @ Traffic { heard, bytes, .. })) => {
                let micros = traffic.span().as_micros() as u64;
                log(format_args!("{heard} messages of up to {bytes} bytes came in {micros} us"));
            }
            _ => log(format_args!("a test of which only the client has figures")),
        }
    }

    fn deadline(&self) -> Instant {
        self.last_answer + if self.keys < 3 { CONNECT_LIMIT } else { TEST_LIMIT }
    }

    /// Whether the client may leave now. That of a write latency test does so without a farewell.
    fn is_over(&self, session: &Session) -> bool {
        let is_counted = session.plan.is_some_and(|plan| !plan.is_timed());
        let is_ping_pong_done =
            |it: &Traffic| it.watches() && (!is_counted || it.heard >= it.limit);
        self.keys >= 5 || self.traffic.as_ref().is_some_and(is_ping_pong_done)
    }

    fn run(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &Session,
        histogram: &mut Histogram,
    ) -> Result<(), Error> {
        let Some(traffic) = &mut self.traffic else {
            self.probe.poll(host, session)?;
            return host.is_established(&session.connection).map(drop);
        };
        // A send that has finished must be heard before the silence is judged.
        traffic.poll(host, session, histogram)?;
        if self.guess != Guess::Settled {
            self.guess.revise(host, session, traffic)?;
            traffic.poll(host, session, histogram)?;
        }
        self.is_running = session.plan.is_none_or(|plan| !traffic.is_done(host.now, &plan));
        Ok(())
    }

    /// Answers one message.
    fn answer(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
    ) -> Poll<Result<(), Error>> {
        let kind = match Kind::OPENING.get(self.opened) {
            Some(&kind) => kind,
            None if self.keys < 4 => Kind::Keys,
            None if !self.reports.words.is_empty() => Kind::Word,
            None => Kind::after_test(&ready!(session.peek(host, Kind::Word.bytes()))?),
        };
        let message = ready!(session.peek(host, kind.bytes()))?;
        let answer = match kind {
            Kind::Version => self.greet(session, &message).map(|()| wire::version(None))?,
            Kind::Word => ready!(self.swap_word(host, session, wire::number(kind, &message)))?,
            _ => {
                // The client of a write latency test has nothing more to say, unless it has
                // posted receives for immediate data.
                let is_write_lat =
                    self.guess.watches() || self.traffic.as_ref().is_some_and(Traffic::watches);
                let heard = match self.reports.theirs {
                    Some(_) if self.keys >= 5 => Err(Error::Unsupported("-a with -b")),
                    None if is_write_lat => Err(IMMEDIATE),
                    _ => session.hear(host, kind, &message),
                };
                heard.inspect_err(|error| explain(host, session, kind, error))?;
                if self.keys == 2 {
                    ready!(self.probe.wait());
                }
                ready!(session.own(host, kind))?
            }
        };
        session.take();
        session.send(host, kind, &answer)?;
        match kind {
            Kind::Keys => self.count_keys(host, session),
            Kind::Word => {}
            _ => self.opened += 1,
        }
        Poll::Ready(Ok(()))
    }

    /// Checks the client's version, and takes its plan if it tells one.
    fn greet(&mut self, session: &mut Session, message: &Message) -> Result<(), Error> {
        match (session.plan, wire::read_version(message)?) {
            (Some(own), Some(theirs)) if own != (Plan { depth: own.depth, ..theirs }) => {
                return Err(Error::Mismatch);
            }
            (own, Some(theirs)) => {
                (session.plan, self.reports.unit) = (own.or(Some(theirs)), Some(Unit::Mib))
            }
            (_, None) => session.probes = true,
        }
        Ok(())
    }

    fn count_keys(&mut self, host: &mut Host<'_, '_>, session: &Session) {
        self.keys = self.keys.saturating_add(1);
        if self.keys == 2 && session.probes {
            self.probe.send(host, session);
        } else if self.keys == 4 {
            self.pause = host.now - self.last_answer;
            (self.guess, self.traffic) = match &session.plan {
                Some(plan) => (Guess::Settled, Traffic::planned(host.now, plan, false)),
                None => Guess::new(host, session, self.probe.connected),
            };
        }
    }

    /// Our figure in return for one of the client's, once we have it.
    fn swap_word(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &Session,
        word: u64,
    ) -> Poll<Result<Message, Error>> {
        match (&self.reports.words[..], session.plan) {
            ([], Some(plan)) if word != plan.bytes.into() => {
                return Poll::Ready(Err(Error::Mismatch));
            }
            ([], plan) => {
                self.reports.elapsed = host.now - self.last_answer;
                if plan.is_none() {
                    self.check_guess(word)?;
                }
            }
            (&[_, iterations], _) => ready!(self.finish(session, iterations)),
            _ => {}
        }
        Poll::Ready(Ok(wire::message(&self.reports.swap(word, host.desk)?.to_be_bytes())))
    }

    /// Refuses to report on a bidirectional test in which we have not played our part.
    fn check_guess(&mut self, bytes: u64) -> Result<(), Error> {
        let guess = core::mem::replace(&mut self.guess, Guess::Settled);
        let own_bytes = self.traffic.as_ref().filter(|it| it.posted > 0).map(|it| it.bytes);
        match own_bytes {
            _ if !(1..=MAX_MESSAGE_BYTES as u64).contains(&bytes) => Err(Error::NoFigures),
            Some(own) if guess == Guess::Writing && u64::from(own) != bytes => {
                Err(Error::NeedsConsole("ib_write_bw -b at this size"))
            }
            // In one direction the test comes before the fourth keys, and the report right after.
            None if self.reports.elapsed > self.pause => Err(Error::NeedsConsole("this -b test")),
            _ => Ok(()),
        }
    }

    /// Waits for the end of our direction, which is as long as the client's, and takes its figures.
    fn finish(&mut self, session: &Session, iterations: u64) -> Poll<()> {
        let Some(traffic) = self.traffic.as_mut().filter(|it| it.posted > 0) else {
            return Poll::Ready(());
        };
        if session.plan.is_none() {
            traffic.limit = if traffic.verb == Verb::Send { traffic.heard } else { iterations };
            self.is_running &= !traffic.has_sent_all();
        }
        if self.is_running {
            return Poll::Pending;
        }
        if let Some(meter) = &mut traffic.meter {
            // What we wrote while the client was working out its figures had the link to itself.
            if traffic.pace == Pace::Free && traffic.posted > traffic.limit {
                meter.cut_back(iterations);
            }
            self.reports.own = meter.bandwidth(traffic.bytes);
        }
        Poll::Ready(())
    }
}

/// The protocol has no refusal, but a stock client prints keys that it cannot read.
fn explain(host: &mut Host<'_, '_>, session: &Session, kind: Kind, error: &Error) {
    if let (Kind::Keys, Ok(text)) = (kind, heapless::format!(KEYS_BYTES; "server: {error}")) {
        _ = session.send(host, kind, &wire::message(text.as_bytes()));
    }
}
