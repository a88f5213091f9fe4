//! What a polled component wants after a poll.

use crate::Instant;

/// When to poll again, if nothing becomes ready before. The more urgent of two is the smaller, so
/// [`min`](Ord::min) combines the wishes of several parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub enum Next {
    /// In the next pass of the loop, which follows at once: there is work left.
    Again,
    /// Busy-poll: without a pause, and with as little else between two polls as can be.
    Spin,
    /// At this time.
    At(Instant),
    /// Not until something is ready.
    Idle,
}

impl From<Option<Instant>> for Next {
    #[inline]
    fn from(deadline: Option<Instant>) -> Self {
        deadline.map_or(Self::Idle, Self::At)
    }
}
