//! A client's schedule.

use core::time::Duration;

use bareib_platform::Instant;

use crate::figures::Transfer;
use crate::output::Output;
use crate::plan::Plan;

/// The times at which a client reports, and at which it stops.
pub(crate) struct Progress {
    interval: Duration,
    next: Instant,
    end: Instant,
    /// The totals of each direction at the last report.
    printed: [Transfer; 2],
}

impl Progress {
    pub(crate) fn new(now: Instant, interval: Duration, duration: Duration) -> Self {
        Self { interval, next: now + interval, end: now + duration, printed: Default::default() }
    }

    /// When the test is to stop.
    pub(crate) fn end(&self) -> Instant {
        self.end
    }

    /// Whether the time is up, or the planned amount has moved in one direction.
    #[inline]
    pub(crate) fn is_over(
        &self,
        now: Instant,
        plan: &Plan,
        transfer: impl Fn(usize) -> Transfer,
    ) -> bool {
        let moved =
            |group: core::ops::Range<usize>| group.map(|it| transfer(it).bytes).sum::<u64>();
        now >= self.end
            || plan.total_bytes().is_some_and(|all| plan.groups().any(|it| moved(it) >= all))
    }

    /// The next report, or else the end.
    pub(crate) fn poll_at(&self) -> Instant {
        if self.interval.is_zero() { self.end } else { self.next.min(self.end) }
    }

    /// Whether it is time for a report, which the caller then prints.
    #[inline]
    pub(crate) fn take_turn(&mut self, now: Instant) -> bool {
        let is_due = !self.interval.is_zero() && now >= self.poll_at();
        while is_due && self.next <= now {
            self.next += self.interval;
        }
        is_due
    }

    /// Prints what has moved in each direction, once in each interval.
    pub(crate) fn poll(
        &mut self,
        now: Instant,
        plan: &Plan,
        transfer: impl Fn(usize) -> Transfer,
        out: &mut Output<'_>,
    ) {
        if !self.take_turn(now) {
            return;
        }
        let mut added = [Transfer::default(); 2];
        for (index, group) in plan.groups().enumerate() {
            let total = Transfer::sum(group.map(&transfer));
            added[index] = total.since(core::mem::replace(&mut self.printed[index], total));
        }
        out.interval(plan, added);
    }
}
