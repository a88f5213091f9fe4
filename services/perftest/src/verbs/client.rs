//! The client, which knows its test and so each message that is due.

use core::task::{Poll, ready};

use bareib_perf::statistics::Histogram;
use bareib_perf::{CONNECT_LIMIT, STALL_LIMIT};
use bareib_platform::Instant;
use bareib_sockets::StreamError;

use super::figures::{Bandwidth, Results, Unit};
use super::plan::{Plan, Verb};
use super::session::Session;
use super::traffic::Traffic;
use super::wire::{self, Kind};
use crate::Error;
use crate::host::Host;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Swap(Kind),
    Run,
}

pub(crate) struct Client {
    plan: Plan,
    /// How many steps are over.
    steps: usize,
    has_sent: bool,
    /// For the peer's answer.
    deadline: Instant,
    pub(crate) traffic: Option<Traffic>,
    results: Option<Results>,
    /// The server's report, as far as it has come.
    words: heapless::Vec<u64, { Bandwidth::WORDS }>,
}

/// The step at `index` in the stock program's order.
fn step(plan: &Plan, index: usize) -> Option<Step> {
    let keys = Step::Swap(Kind::Keys);
    // Such a server sleeps through the test, and learns of its end from the fourth keys.
    let late_keys = usize::from(plan.is_one_sided_stream());
    let words = if plan.has_reports() { Bandwidth::WORDS } else { 0 };
    let has_farewell = !(plan.is_latency && plan.verb == Verb::Write);
    let rest = [
        (keys, 4 - late_keys),
        (Step::Run, 1),
        (keys, late_keys),
        (Step::Swap(Kind::Word), words),
        (keys, has_farewell.into()),
    ];
    let rest = rest.into_iter().flat_map(|(step, count)| core::iter::repeat_n(step, count));
    Kind::OPENING.into_iter().map(Step::Swap).chain(rest).nth(index)
}

impl Client {
    pub(crate) fn new(now: Instant, plan: Plan) -> Self {
        let (deadline, words) = (now + CONNECT_LIMIT, heapless::Vec::new());
        Self { plan, steps: 0, has_sent: false, deadline, traffic: None, results: None, words }
    }

    pub(crate) fn poll(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        histogram: &mut Histogram,
    ) -> Poll<Result<(), Error>> {
        match self.advance(host, session, histogram) {
            Poll::Pending if self.traffic.is_none() && host.now >= self.deadline => {
                Poll::Ready(Err(Error::TimedOut))
            }
            Poll::Ready(Err(Error::Lost(_))) if self.steps == 0 => {
                Poll::Ready(Err(Error::TurnedAway))
            }
            outcome => outcome,
        }
    }

    pub(crate) fn poll_at(&self) -> Instant {
        self.traffic.as_ref().map_or(self.deadline, Traffic::poll_at)
    }

    fn advance(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        histogram: &mut Histogram,
    ) -> Poll<Result<(), Error>> {
        if self.steps == 0 && !self.has_sent {
            ready!(host.sockets.handshake(&session.control)).map_err(Error::Connect)?;
        }
        // While the test runs, no time goes into looking up its step.
        while let Some(step) =
            if self.traffic.is_some() { Some(Step::Run) } else { step(&self.plan, self.steps) }
        {
            match step {
                Step::Swap(kind) => ready!(self.swap(host, session, kind))?,
                Step::Run => ready!(self.run(host, session, histogram))?,
            }
            (self.steps, self.has_sent, self.deadline) =
                (self.steps + 1, false, host.now + STALL_LIMIT);
        }
        if let (Some(Results::Bandwidth(own)), Ok(words), true) =
            (&mut self.results, self.words[..].try_into(), self.plan.is_duplex)
        {
            let theirs = Bandwidth::from_words(words);
            let unit =
                theirs.unit().filter(|_| theirs.bytes == own.bytes).ok_or(Error::Mismatch)?;
            *own = own.plus(theirs.converted(unit, Unit::Mib));
        }
        self.results.iter().for_each(|results| host.output.print(format_args!("{results}")));
        Poll::Ready(Ok(()))
    }

    fn swap(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        kind: Kind,
    ) -> Poll<Result<(), Error>> {
        if !self.has_sent {
            let message = match (kind, self.results) {
                (Kind::Version, _) => wire::version(Some(&self.plan)),
                (Kind::Word, Some(Results::Bandwidth(own))) => {
                    wire::message(&own.to_words()[self.words.len()].to_be_bytes())
                }
                _ => ready!(session.own(host, kind))?,
            };
            session.send(host, kind, &message)?;
            self.has_sent = true;
        }
        let answer = ready!(session.peek(host, kind.bytes()))?;
        session.take();
        match kind {
            Kind::Version => _ = wire::read_version(&answer)?,
            Kind::Word => self.words.extend([wire::number(kind, &answer)]),
            _ => session.hear(host, kind, &answer)?,
        }
        Poll::Ready(Ok(()))
    }

    fn run(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        histogram: &mut Histogram,
    ) -> Poll<Result<(), Error>> {
        if self.traffic.is_none() {
            self.traffic = Traffic::planned(host.now, &self.plan, true);
        }
        let traffic = self.traffic.as_mut().expect("a client always has a part");
        traffic.poll(host, session, histogram)?;
        if traffic.is_done(host.now, &self.plan) {
            self.results = traffic.results(&self.plan, histogram);
            self.traffic = None;
            return Poll::Ready(Ok(()));
        }
        match ready!(session.peek(host, 1)) {
            // A server of write latency leaves without a word, and may do so a moment before us.
            Err(StreamError::Finished) if traffic.watches() => Poll::Pending,
            Err(error) => Poll::Ready(Err(error.into())),
            Ok(_) => Poll::Ready(Err(Error::Protocol)),
        }
    }
}
