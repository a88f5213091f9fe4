//! The test itself: what one side posts, and when.

use core::ops::Range;
use core::time::Duration;

use bareib_perf::STALL_LIMIT;
use bareib_perf::statistics::Histogram;
use bareib_platform::Instant;
use bareib_rdma::{Operation, Rdma, WorkError};

use super::figures::{Results, latency_columns};
use super::meter::Meter;
use super::plan::{Length, MAX_DEPTH, Plan, Verb};
use super::session::{RECEIVE_START, Session};
use super::wire::PAGE_BYTES;
use crate::host::Host;
use crate::{Error, MAX_MESSAGE_BYTES};

/// How much of the region a peer can change.
const PEER_BYTES: usize = RECEIVE_START + MAX_MESSAGE_BYTES;
/// A write latency test counts its rounds in each message's last byte. The region cannot be changed
/// while it is open, so a message is made to end at the right place in these bytes, which count up.
pub(crate) const RAMP: Range<usize> = PEER_BYTES..PEER_BYTES + 256;
/// Ones: the first message of such a test, at whichever size the peer looks for it.
pub(crate) const OPENER: Range<usize> = RAMP.end..RAMP.end + PAGE_BYTES;
/// Up to this many receives are replaced only in a pass that has no message to hold up.
const MAX_OWED_RECEIVES: usize = 8;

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
    /// Receives that have been used, and are still to be replaced.
    owed_receives: usize,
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
            owed_receives: 0,
            failure: None,
        }
    }

    /// One side's part in `plan`, if it has any.
    pub(crate) fn planned(now: Instant, plan: &Plan, is_client: bool) -> Option<Self> {
        let pace = match plan.verb {
            Verb::Send if plan.is_latency => [Pace::Follows, Pace::Leads][usize::from(is_client)],
            Verb::Write if plan.is_latency => [Pace::Leads, Pace::Follows][usize::from(is_client)],
            _ if is_client || plan.is_duplex => Pace::Free,
            Verb::Send => Pace::Listens,
            Verb::Write | Verb::Read => return None,
        };
        let mut traffic = Self::new(now, plan.verb, pace, plan.bytes);
        if let Length::Iterations(count) = plan.length {
            traffic.limit = count.into();
        }
        Some(traffic)
    }

    /// [Advances](Self::advance), and says whether the test has failed.
    pub(crate) fn poll(
        &mut self,
        host: &mut Host<'_, '_>,
        session: &Session,
        histogram: &mut Histogram,
    ) -> Result<(), Error> {
        let now = host.now;
        self.advance(now, host.rdma, session, histogram);
        self.failure.take().map_or(Ok(()), Err)?;
        host.is_established(&session.connection)?;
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
        session: &Session,
        histogram: &mut Histogram,
    ) {
        let (plan, before) = (session.plan.as_ref(), (self.finished, self.heard));
        self.collect(rdma, session);
        if self.meter.is_none() && (self.pace == Pace::Free || self.heard > 0) {
            self.meter = Some(Meter::new(now, plan.map(|plan| plan.length)));
        }
        let allowed = match self.pace {
            Pace::Free if self.is_overdue(now) => 0,
            Pace::Free => u64::MAX,
            Pace::Leads => self.heard + 1,
            Pace::Follows => self.heard,
            Pace::Listens => 0,
        };
        // A peer that takes no sends leaves the first one waiting for ever. That one is empty, so
        // that its repetitions take nothing from the test.
        let is_trial = plan.is_none() && self.verb == Verb::Send && self.finished == 0;
        let depth = match plan {
            _ if is_trial => self.trial_at().is_none_or(|at| at <= now).into(),
            Some(plan) if !plan.is_ping_pong() => plan.depth,
            _ => MAX_DEPTH / 2,
        };
        let goal = allowed.min(self.limit).min(self.finished + u64::from(depth));
        let posted = self.posted;
        while self.posted < goal && self.post(rdma, session, is_trial) {
            if plan.is_some_and(|plan| plan.is_latency) && self.posted > 0 {
                histogram.record(now - self.last_post);
            }
            (self.posted, self.last_post) = (self.posted + 1, now);
        }
        if self.posted == posted || self.owed_receives > MAX_OWED_RECEIVES {
            (0..core::mem::take(&mut self.owed_receives)).for_each(|_| session.post_receive(rdma));
        }
        if (self.finished, self.heard) != before {
            self.last_progress = now;
            let count = self.count(plan);
            self.meter.iter_mut().for_each(|meter| meter.note(now, count, posted));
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
        let hears = self.pace != Pace::Free || (plan.is_duplex && self.verb == Verb::Send);
        let has_sent_all = self.pace == Pace::Listens || self.has_sent_all();
        self.is_overdue(now) || (has_sent_all && (!hears || self.heard >= self.limit))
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
        self.verb == Verb::Write && self.pace != Pace::Free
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

    fn collect(&mut self, rdma: &mut Rdma<'_>, session: &Session) {
        while let Some(finished) = rdma.next_finished(&session.connection) {
            let bytes = match finished.result {
                Ok(bytes) => bytes as u32,
                Err(WorkError::Flushed) => continue,
                Err(error) => return self.failure = Some(error),
            };
            if finished.work.operation == Operation::Receive {
                self.heard += 1;
                self.bytes = session.plan.map_or(bytes, |plan| plan.bytes);
                self.owed_receives += 1;
            } else {
                self.finished += 1;
                self.counted += u64::from(bytes == self.bytes);
            }
        }
        self.heard += u64::from(self.is_written_to(rdma, session));
    }

    fn post(&self, rdma: &mut Rdma<'_>, session: &Session, is_empty: bool) -> bool {
        let remote = session.remote_memory();
        let operation = match self.verb {
            Verb::Send => Operation::Send,
            Verb::Write => Operation::Write(remote),
            Verb::Read => Operation::Read(remote),
        };
        let bytes = if is_empty { 0 } else { self.bytes as usize };
        let round = usize::from((self.posted + 1) as u8);
        let end = if self.watches() { RAMP.start + round + 1 } else { bytes };
        session.post(rdma, operation, end - bytes..end)
    }
}
