//! A client's schedule.

use core::fmt::Write;
use core::time::Duration;

use bareib_platform::Instant;

use crate::figures::Transfer;
use crate::plan::Plan;
use crate::report::Label;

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
        out: &mut dyn Write,
    ) {
        if !self.take_turn(now) {
            return;
        }
        for (group, printed) in plan.groups().zip(&mut self.printed) {
            let total = Transfer::sum(group.clone().map(&transfer));
            total.since(*printed).print(out, Label::new(plan, group), "");
            *printed = total;
        }
    }
}
