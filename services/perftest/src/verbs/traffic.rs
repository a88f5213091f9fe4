//! The test itself: what one side posts, and when.

use core::time::Duration;

use bareib_perf::STALL_LIMIT;
use bareib_perf::statistics::Histogram;
use bareib_platform::Instant;
use bareib_rdma::{Operation, Rdma, RemoteMemory, Transport, Work, WorkError};

use super::figures::{Results, latency_columns};
use super::layout::GRH_BYTES;
use super::meter::Meter;
use super::plan::{Length, MAX_DEPTH, Plan, Verb};
use super::session::Session;
use crate::Error;
use crate::host::Host;

/// What a byte takes at 2 Gbit/s, which is slower than any link.
const SLOW_BYTE_TIME: Duration = Duration::from_nanos(4);

/// What lets a side post.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Room in its queue.
    Free,
    /// The peer's answer to its last message.
    Leads,
    /// A message from the peer.
    Follows,
    /// Nothing.
    Listens,
}

pub(crate) struct Traffic {
    pub(crate) verb: Verb,
    pub(crate) pace: Pace,
    pub(crate) bytes: u32,
    /// How many messages to post, and to hear if the peer sends any.
    pub(crate) limit: u64,
    pub(crate) posted: u64,
    finished: u64,
    /// Those of the finished ones that had the full size.
    counted: u64,
    pub(crate) heard: u64,
    pub(crate) meter: Option<Meter>,
    last_post: Instant,
    last_progress: Instant,
    /// The lane of the next post.
    lane: usize,
    has_immediate: bool,
    swaps: bool,
    failure: Option<WorkError>,
}

impl Traffic {
    /// With no limit.
    pub(crate) fn new(now: Instant, verb: Verb, pace: Pace, bytes: u32) -> Self {
        Self {
            verb,
            pace,
            bytes,
            limit: u64::MAX,
            posted: 0,
            finished: 0,
            counted: 0,
            heard: 0,
            meter: None,
            last_post: now,
            last_progress: now,
            lane: 0,
            has_immediate: false,
            swaps: false,
            failure: None,
        }
    }

    /// One side's part in `plan`, if it has any.
    pub(crate) fn planned(now: Instant, plan: &Plan, bytes: u32, is_active: bool) -> Option<Self> {
        let pace = match plan.verb {
            Verb::Send if plan.is_latency => [Pace::Follows, Pace::Leads][usize::from(is_active)],
            Verb::Write if plan.is_latency => [Pace::Leads, Pace::Follows][usize::from(is_active)],
            _ if is_active || plan.is_duplex => Pace::Free,
            _ if plan.is_heard() => Pace::Listens,
            _ => return None,
        };
        let mut traffic = Self::new(now, plan.verb, pace, bytes);
        (traffic.has_immediate, traffic.swaps) = (plan.has_immediate, plan.swaps);
        if let Length::Iterations(count) = plan.length {
            traffic.limit = u64::from(count) * u64::from(plan.queue_pairs);
        }
        Some(traffic)
    }

    /// [Advances](Self::advance), and says whether the test has failed.
    pub(crate) fn poll(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &mut Session,
        histogram: &mut Histogram,
    ) -> Result<(), Error> {
        let now = host.now;
        self.advance(now, host.rdma, session, histogram);
        self.failure.take().map_or(Ok(()), Err)?;
        session.is_established(host)?;
        let is_stalled = now >= self.last_progress + STALL_LIMIT
            && (self.watches() || session.plan.is_some_and(|plan| !self.is_done(now, &plan)));
        if is_stalled { Err(Error::TimedOut) } else { Ok(()) }
    }

    /// Collects what has finished, and posts all that may follow it.
    #[inline(never)]
    pub(crate) fn advance(
        &mut self,
        now: Instant,
        rdma: &mut Rdma<'_>,
        session: &mut Session,
        histogram: &mut Histogram,
    ) {
        let before @ (_, heard) = (self.finished, self.heard);
        let last_lane = self.collect(rdma, session);
        if session.is_undecided && self.heard > heard {
            self.decide(session, last_lane);
        }
        let (plan, posted) = (session.plan.as_ref(), self.posted);
        let is_trial = plan.is_none() && self.verb == Verb::Send && self.finished == 0;
        let goal = self.goal(now, session, is_trial);
        while self.posted < goal && self.post(rdma, session, is_trial) {
            self.posted += 1;
        }
        if self.posted == posted + 1 && self.last_exchange(plan).is_some() {
            // The peer waits for this message, and the rest can be done while it travels.
            rdma.flush();
            if plan.is_some() && posted > 0 {
                histogram.record(now - self.last_post);
            }
            self.last_post = now;
        }
        for lane in 0..session.lanes.len() {
            let used = core::mem::take(&mut session.lanes[lane].used_receives);
            (0..used).for_each(|_| session.post_receive(rdma, lane));
        }
        let plan = session.plan.as_ref();
        if self.meter.is_none() && (self.pace == Pace::Free || self.heard > 0) {
            self.meter = Some(Meter::new(now, plan.map(|plan| plan.length)));
        }
        if (self.finished, self.heard) != before {
            self.last_progress = now;
            let count = self.count(plan);
            self.meter.iter_mut().for_each(|meter| meter.note(now, count, posted));
        }
    }

    /// How many messages may have been posted by now.
    #[inline]
    fn goal(&self, now: Instant, session: &Session, is_trial: bool) -> u64 {
        let allowed = match self.pace {
            Pace::Free if self.is_overdue(now) => 0,
            Pace::Free => u64::MAX,
            Pace::Leads => self.heard + 1,
            Pace::Follows => self.heard,
            Pace::Listens => 0,
        };
        // A peer that takes no sends leaves the first one waiting for ever. That one is empty, so
        // that its repetitions take nothing from the test.
        let depth = match &session.plan {
            _ if is_trial => usize::from(
                self.heard > 1
                    || self.meter.is_some() && self.trial_at().is_none_or(|at| at <= now),
            ),
            Some(plan) if !plan.is_ping_pong() => usize::from(plan.own.depth) * session.width(),
            _ => usize::from(MAX_DEPTH / 2) * session.width(),
        };
        allowed.min(self.limit).min(self.finished + depth as u64)
    }

    /// Learns from a message on `lane` which transport an unknown peer has.
    #[cold]
    fn decide(&mut self, session: &mut Session, lane: usize) {
        session.lanes.swap(0, lane);
        // No answer would ever be refused, so only the peer's haste shows that it awaits none.
        if self.pace == Pace::Follows && self.heard > self.posted + 1 {
            self.pace = Pace::Listens;
        }
    }

    /// When an empty first answer may leave, while the test may be one of latency. Any sooner, and
    /// it would make the client's shortest round trip.
    pub(crate) fn trial_at(&self) -> Option<Instant> {
        let is_due = self.pace == Pace::Follows && (self.heard, self.posted) == (1, 0);
        self.meter.as_ref().filter(|_| is_due).map(|it| it.start + SLOW_BYTE_TIME * self.bytes)
    }

    /// Whether this side has done all that `plan` asks of it.
    pub(crate) fn is_done(&self, now: Instant, plan: &Plan) -> bool {
        let hears = self.pace != Pace::Free || (plan.is_duplex && plan.is_heard());
        let has_sent_all = self.pace == Pace::Listens || self.has_sent_all();
        self.is_overdue(now) || (has_sent_all && (!hears || self.heard >= self.limit))
    }

    /// Whether all that is left for this side is to hear of the peer.
    pub(crate) fn only_waits(&self, plan: &Plan) -> bool {
        self.pace == Pace::Listens
            || self.has_sent_all()
            || (plan.is_timed() && plan.is_ping_pong())
    }

    pub(crate) fn ends_without_farewell(&self, plan: &Plan) -> bool {
        plan.is_latency && self.verb == Verb::Write
    }

    pub(crate) fn last_progress(&self) -> Instant {
        self.last_progress
    }

    pub(crate) fn has_sent_all(&self) -> bool {
        self.finished >= self.limit
    }

    /// From the first message to the last.
    pub(crate) fn span(&self) -> Duration {
        self.meter.as_ref().map_or(Duration::ZERO, |meter| self.last_progress - meter.start)
    }

    /// For a side that is not done.
    pub(crate) fn poll_at(&self) -> Instant {
        let end =
            self.meter.as_ref().and_then(Meter::end).unwrap_or(self.last_progress + STALL_LIMIT);
        if self.watches() { Instant::ZERO } else { end.min(self.last_progress + STALL_LIMIT) }
    }

    /// When this side last got on, if it has one message under way at a time.
    pub(crate) fn last_exchange(&self, plan: Option<&Plan>) -> Option<Instant> {
        let is_latency =
            plan.map_or(matches!(self.pace, Pace::Leads | Pace::Follows), |it| it.is_latency);
        is_latency.then_some(self.last_progress)
    }

    /// Whether the peer's messages are writes, which raise no interrupt.
    pub(crate) fn watches(&self) -> bool {
        self.verb == Verb::Write && self.pace != Pace::Free && !self.has_immediate
    }

    /// Whether the peer's next write has come.
    #[inline]
    pub(crate) fn is_written_to(&self, rdma: &Rdma<'_>, session: &Session) -> bool {
        // A peer's empty message has no last byte, and no region has one at that offset.
        let last_byte = || rdma.peek_region(session.region, (self.bytes as usize).wrapping_sub(1));
        self.watches() && last_byte() == Some((self.heard + 1) as u8)
    }

    pub(crate) fn results(&self, plan: &Plan, histogram: &Histogram) -> Option<Results> {
        let (meter, bytes) = (self.meter.as_ref()?, self.bytes);
        let legs = if plan.is_ping_pong() { 2 } else { 1 };
        Some(if !plan.is_latency {
            Results::Bandwidth(meter.bandwidth(bytes))
        } else if plan.is_timed() {
            let (micros, per_second) = meter.pace(legs);
            Results::MeanLatency { bytes, iterations: meter.count(), micros, per_second }
        } else {
            Results::Latency {
                bytes,
                iterations: self.posted,
                micros: latency_columns(histogram, legs),
            }
        })
    }

    fn is_overdue(&self, now: Instant) -> bool {
        self.meter.as_ref().and_then(Meter::end).is_some_and(|end| now >= end)
    }

    /// The messages that make up this side's figure.
    fn count(&self, plan: Option<&Plan>) -> u64 {
        match plan {
            _ if self.pace == Pace::Listens => self.heard,
            // No reports are swapped after this test, so each side counts both directions.
            Some(plan) if plan.is_duplex && !plan.has_reports() => self.counted + self.heard,
            _ => self.counted,
        }
    }

    /// Returns the lane of the last message that has come.
    #[inline]
    fn collect(&mut self, rdma: &mut Rdma<'_>, session: &mut Session) -> usize {
        let (is_told, mut last_lane) = (session.plan.is_some(), 0);
        for (index, lane) in session.lanes.iter_mut().enumerate() {
            while let Some(finished) = rdma.next_finished(&lane.connection) {
                let bytes = match finished.result {
                    Ok(bytes) => bytes as u32,
                    Err(WorkError::Flushed) => continue,
                    Err(error) => {
                        self.failure = Some(error);
                        return last_lane;
                    }
                };
                if matches!(finished.work.operation, Operation::Receive) {
                    (self.heard, lane.used_receives, last_lane) =
                        (self.heard + 1, lane.used_receives + 1, index);
                    if !is_told {
                        let is_datagram = matches!(lane.transport, Transport::Datagram(_));
                        self.bytes =
                            bytes.saturating_sub(if is_datagram { GRH_BYTES as u32 } else { 0 });
                    }
                } else {
                    self.finished += 1;
                    self.counted += u64::from(bytes == self.bytes);
                }
            }
        }
        self.heard += u64::from(self.is_written_to(rdma, session));
        last_lane
    }

    #[inline]
    fn post(&mut self, rdma: &mut Rdma<'_>, session: &Session, is_empty: bool) -> bool {
        let remote @ RemoteMemory { address, key } = session.remote_memory(self.lane);
        let operation = match self.verb {
            Verb::Send => Operation::Send,
            Verb::Write => Operation::Write(remote),
            Verb::Read => Operation::Read(remote),
            Verb::Atomic if self.swaps => {
                Operation::CompareSwap { address, key, expected: 0, new: 0 }
            }
            Verb::Atomic => Operation::FetchAdd(remote, 1),
        };
        let bytes = if is_empty { 0 } else { self.bytes as usize };
        let round = usize::from((self.posted + 1) as u8);
        let end = if self.watches() { session.layout.ramp().start + round + 1 } else { bytes };
        let mut work = Work::new(operation, session.region, end - bytes..end);
        work.immediate = self.has_immediate.then_some(0);
        let is_posted = session.post(rdma, self.lane, work);
        self.lane += usize::from(is_posted);
        self.lane = if self.lane < session.width() { self.lane } else { 0 };
        is_posted
    }
}
