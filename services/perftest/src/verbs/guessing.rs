//! The server that nobody has told of its test, which answers each message as it comes.

use core::task::{Poll, ready};
use core::time::Duration;

use bareib_perf::CONNECT_LIMIT;
use bareib_perf::statistics::Histogram;
use bareib_platform::{Instant, earliest};
use bareib_sockets::StreamError;

use super::TEST_LIMIT;
use super::guess::{Guess, IMMEDIATE};
use super::plan::Verb;
use super::probe::Probe;
use super::report::{Reports, Summary};
use super::session::Session;
use super::traffic::{Pace, Traffic};
use super::wire::{self, KEYS_BYTES, Keys, Kind, MESSAGE_BYTES, Message};
use crate::Error;
use crate::host::Host;

/// With `-R` a client ends by waiting for us to hang up. It does not say so: it only falls silent.
const LAST_SILENCE: Duration = Duration::from_secs(2);

pub(crate) struct Guessing {
    /// How many messages of the opening have been answered, and how often the first lane's keys.
    opened: usize,
    keys: u32,
    last_answer: Instant,
    /// From the third keys to the fourth.
    pause: Duration,
    probe: Probe,
    guess: Guess,
    pub(crate) traffic: Option<Traffic>,
    /// Whether the traffic has a part still to play.
    is_running: bool,
    /// Whether the connection manager has made the lanes.
    is_managed: bool,
    /// Whether the client has been sent the cause of a failure.
    pub(crate) has_explained: bool,
    reports: Reports,
}

impl Guessing {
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
            is_managed: false,
            has_explained: false,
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
                    return Poll::Ready(Err(self.guess.cause_of(error)));
                }
                self.is_running = false;
            }
            if matches!(self.guess, Guess::Failing { .. }) {
                return Poll::Pending;
            }
            match self.answer(host, session) {
                Poll::Ready(Ok(())) => self.last_answer = host.now,
                Poll::Ready(Err(Error::Lost(StreamError::Finished))) if self.is_over() => {
                    return Poll::Ready(Ok(()));
                }
                // After the card has refused its request, the client can be gone before the
                // firmware has stopped the queue pair and so shown the cause.
                Poll::Ready(Err(Error::Lost(cause))) if self.keys >= 3 => {
                    return Poll::Ready(Err(Error::Abandoned(cause)));
                }
                Poll::Pending if self.hang_up_at().is_some_and(|at| at <= host.now) => {
                    return Poll::Ready(Ok(()));
                }
                Poll::Pending if host.now >= self.deadline() => {
                    return Poll::Ready(Err(Error::TimedOut));
                }
                outcome => return outcome,
            }
        }
    }

    pub(crate) fn poll_at(&self) -> Instant {
        match &self.traffic {
            Some(traffic) if self.guess.watches() || traffic.watches() => Instant::ZERO,
            traffic => {
                let trial_at = traffic.as_ref().and_then(Traffic::trial_at);
                earliest([trial_at, self.hang_up_at()]).unwrap_or(self.deadline())
            }
        }
    }

    pub(crate) fn summary(&self) -> Summary {
        match self.reports.theirs {
            Some(theirs) => Summary::Reported { theirs, own: self.reports.own },
            None => self.traffic.as_ref().map(Summary::of).unwrap_or_default(),
        }
    }

    fn hang_up_at(&self) -> Option<Instant> {
        let heard_at = self.traffic.as_ref().map_or(Instant::ZERO, Traffic::last_progress);
        let is_write_lat = self.traffic.as_ref().is_some_and(Traffic::watches);
        // A client that has moved data since its last message has another to send.
        let may_be_over = is_write_lat || (self.keys >= 5 && heard_at <= self.last_answer);
        (self.is_managed && may_be_over).then(|| heard_at.max(self.last_answer) + LAST_SILENCE)
    }

    fn deadline(&self) -> Instant {
        self.last_answer + if self.keys < 3 { CONNECT_LIMIT } else { TEST_LIMIT }
    }

    /// Whether the client may leave now. That of a write latency test does so without a farewell.
    fn is_over(&self) -> bool {
        self.keys >= 5 || self.traffic.as_ref().is_some_and(Traffic::watches)
    }

    fn run(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        histogram: &mut Histogram,
    ) -> Result<(), Error> {
        if self.keys == 0 {
            // The one lane so far may be on its way out, to make room for the connection manager's.
            return Ok(());
        }
        let Some(traffic) = &mut self.traffic else { return self.probe.poll(host, session) };
        // A send that has finished must be heard before the silence is judged.
        traffic.poll(host, session, histogram)?;
        if self.guess != Guess::Settled {
            self.guess.revise(host, session, traffic)?;
            traffic.poll(host, session, histogram)?;
        }
        self.is_running = true;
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
            None => Kind::after_test(&ready!(session.control.peek(host, Kind::Word.bytes()))?),
        };
        let message = ready!(session.control.peek(host, kind.bytes()))?;
        let (answer, is_first_lane) = match kind {
            Kind::Word => {
                (ready!(self.swap_word(host, session, wire::number(kind, &message)))?, false)
            }
            Kind::Keys => {
                let outcome = ready!(self.swap_keys(host, session, &message));
                self.has_explained = outcome.is_err();
                outcome.inspect_err(|error| explain(host, session, error))?
            }
            _ => {
                session.hear(kind, &message)?;
                let answer = ready!(session.own(host, kind))?;
                self.opened += 1;
                (answer, false)
            }
        };
        session.control.take(host);
        session.control.send(host, kind, &answer)?;
        if is_first_lane {
            self.count_keys(host, session);
        }
        Poll::Ready(Ok(()))
    }

    /// Our keys in return for the client's, and whether those are the first lane's.
    fn swap_keys(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        message: &Message,
    ) -> Poll<Result<(Message, bool), Error>> {
        let keys = Keys::read(message)?;
        // Empty keys come before and after the connection manager makes the lanes.
        if keys == Keys::default() && self.keys == 0 && session.control.is_managed() {
            if self.is_managed {
                session.takes_requests = false;
            } else {
                ready!(session.use_manager(host));
                self.is_managed = true;
            }
            return Poll::Ready(Ok((*message, false)));
        }
        // The client of a write latency test has nothing more to say, unless it has posted receives
        // for immediate data.
        let is_write_lat =
            self.guess.watches() || self.traffic.as_ref().is_some_and(Traffic::watches);
        match self.reports.theirs {
            Some(_) if self.keys >= 5 => {
                return Poll::Ready(Err(Error::NeedsConsole("-a with -b")));
            }
            None if is_write_lat => return Poll::Ready(Err(IMMEDIATE)),
            _ => session.probes = !self.is_managed,
        }
        let lane = session.lane_of(&keys);
        if self.keys == 2 && lane == 0 {
            ready!(self.probe.wait(host, session))?;
        }
        session.hear_keys(host, lane, keys)?;
        // A UC client has connected by now, so only a UD one heeds the number.
        let own = ready!(session.own_keys(host, if session.is_undecided { 1 } else { lane }))?;
        Poll::Ready(Ok((own.to_message(), lane == 0)))
    }

    fn count_keys(&mut self, host: &mut Host<'_, '_>, session: &Session) {
        self.keys = self.keys.saturating_add(1);
        if self.keys == 2 && session.probes {
            self.probe.send(host, session);
        } else if self.keys == 4 {
            self.pause = host.now - self.last_answer;
            (self.guess, self.traffic) = Guess::new(host, session, self.probe.connected);
        }
    }

    /// Our figure in return for one of the client's, once we have it.
    fn swap_word(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &Session,
        word: u64,
    ) -> Poll<Result<Message, Error>> {
        match self.reports.words[..] {
            [] => {
                self.reports.elapsed = host.now - self.last_answer;
                self.check_guess(word, session.extent())?;
            }
            [_, iterations] => ready!(self.finish(iterations)),
            _ => {}
        }
        Poll::Ready(Ok(wire::message(&self.reports.swap(word, host.desk)?.to_be_bytes())))
    }

    /// Refuses to report on a bidirectional test in which we have not played our part.
    fn check_guess(&mut self, bytes: u64, most_bytes: usize) -> Result<(), Error> {
        let guess = core::mem::replace(&mut self.guess, Guess::Settled);
        let own_bytes = self.traffic.as_ref().filter(|it| it.posted > 0).map(|it| it.bytes);
        match own_bytes {
            _ if !(1..=most_bytes as u64).contains(&bytes) => Err(Error::NoFigures),
            Some(own) if guess == Guess::Writing && u64::from(own) != bytes => {
                Err(Error::NeedsConsole("ib_write_bw -b at this size"))
            }
            // In one direction the test comes before the fourth keys, and the report right after.
            None if self.reports.elapsed > self.pause => Err(Error::NeedsConsole("this -b test")),
            _ => Ok(()),
        }
    }

    /// Waits for the end of our direction, which is as long as the client's, and takes its figures.
    fn finish(&mut self, iterations: u64) -> Poll<()> {
        let Some(traffic) = self.traffic.as_mut().filter(|it| it.posted > 0) else {
            return Poll::Ready(());
        };
        traffic.limit = if traffic.verb == Verb::Send { traffic.heard } else { iterations };
        self.is_running &= !traffic.has_sent_all();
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
fn explain(host: &mut Host<'_, '_>, session: &mut Session, error: &Error) {
    if let Ok(text) = heapless::format!(MESSAGE_BYTES; "server: {error}") {
        let start = &text.as_bytes()[..text.len().min(KEYS_BYTES - 1)];
        _ = session.control.send(host, Kind::Keys, &wire::message(start));
    }
}
