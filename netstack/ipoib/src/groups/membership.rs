//! Joining one group, again and again: after a refusal, and whenever the manager may have forgotten.

use core::task::Poll;
use core::time::Duration;

use bareib_infiniband::Qpn;
use bareib_infiniband::administration::{Query, QueryError};
use bareib_infiniband::management::Port;
use bareib_infiniband::verbs::{Destination, GlobalRoute};
use bareib_infiniband::wire::sa::MemberRecord;
use bareib_platform::Instant;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct Membership {
    /// The group, or why the last join failed. `None` until there is an answer.
    pub(crate) outcome: Option<Result<MemberRecord, QueryError>>,
    /// When the next join is due.
    pub(crate) join_at: Option<Instant>,
    pub(crate) query: Query<MemberRecord>,
    /// The port's registration that the join is for.
    registration: Option<u32>,
    /// Whether `outcome` was granted under that registration.
    pub(crate) is_current: bool,
    backoff: Duration,
}

impl Membership {
    /// Withdraws any question, and makes the next `update` start afresh.
    pub(crate) fn suspend(&mut self, port: &mut Port) {
        self.query.cancel(port);
        self.registration = None;
    }

    /// Takes in the answer, if it has come, and notes whether the membership may have lapsed.
    pub(crate) fn update(&mut self, port: &mut Port, registration: u32) {
        if self.registration.replace(registration) != Some(registration) {
            self.query.cancel(port);
            (self.join_at, self.backoff) = (Some(Instant::ZERO), FIRST_BACKOFF);
            self.is_current = false;
        }
        match self.query.answer(port) {
            Poll::Pending => {}
            Poll::Ready(Ok(group)) => {
                (self.outcome, self.join_at, self.backoff) = (Some(Ok(group)), None, FIRST_BACKOFF);
                self.is_current = true;
            }
            // The switches still forward the group while their manager is away.
            Poll::Ready(Err(QueryError::NoAnswer)) if matches!(self.outcome, Some(Ok(_))) => {}
            Poll::Ready(Err(cause)) => self.outcome = Some(Err(cause)),
        }
    }

    #[inline]
    pub(crate) fn is_due(&self, now: Instant) -> bool {
        self.join_at.is_some_and(|at| at <= now) && !self.query.is_open()
    }

    /// The query in which to join now. Should that fail, the next join is due after a longer wait.
    pub(crate) fn attempt(&mut self, now: Instant) -> &mut Query<MemberRecord> {
        self.join_at = Some(now + self.backoff);
        self.backoff = MAX_BACKOFF.min(self.backoff * 2);
        &mut self.query
    }

    /// When the next join is due, unless the end of the open one comes first.
    pub(crate) fn wake_at(&self) -> Option<Instant> {
        self.join_at.filter(|_| !self.query.is_open())
    }
}

/// Where datagrams for `group` go.
pub(crate) fn destination(group: &MemberRecord) -> Destination {
    let MemberRecord { group: gid, traffic_class, flow_label, hop_limit, .. } = *group;
    let mut destination =
        Destination::new(group.lid, Qpn::MULTICAST, group.qkey, group.service_level);
    destination.rate = group.rate;
    destination.global = Some(GlobalRoute { gid, traffic_class, flow_label, hop_limit });
    destination
}
