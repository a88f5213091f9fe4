//! Which queue pairs have work to do, and which wait for a time.

use std::collections::VecDeque;

use bareib_platform::{Instant, earliest};

/// Queue pairs by their indices. Each knows which lists it is on, and so is on each at most once.
#[derive(Default)]
pub(crate) struct Schedule {
    /// They owe an acknowledgement. These go first, so that bulk data cannot make a peer time out.
    pub(super) responding: VecDeque<u32>,
    /// They may have a request or a reply to send, and are served in turn, a packet each.
    pub(super) sending: VecDeque<u32>,
    waiting: Vec<u32>,
    /// No deadline of those that wait is earlier.
    next_deadline: Option<Instant>,
}

impl Schedule {
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        let is_idle = self.responding.is_empty() && self.sending.is_empty();
        if is_idle { self.next_deadline } else { Some(Instant::ZERO) }
    }

    #[inline]
    pub(super) fn wait(&mut self, index: u32, deadline: Instant, was_waiting: bool) {
        if !was_waiting {
            self.waiting.push(index);
        }
        self.next_deadline = earliest([self.next_deadline, Some(deadline)]);
    }

    pub(super) fn stop_waiting(&mut self, index: u32) {
        self.waiting.retain(|&waiting| waiting != index);
        if self.waiting.is_empty() {
            self.next_deadline = None;
        }
    }

    /// Empties the waiting list if a deadline may have passed. The caller puts back what is not due.
    #[inline]
    pub(super) fn take_waiting(&mut self, now: Instant) -> Option<Vec<u32>> {
        self.next_deadline
            .take_if(|deadline| *deadline <= now)
            .map(|_| std::mem::take(&mut self.waiting))
    }

    pub(crate) fn forget(&mut self, index: u32) {
        self.responding.retain(|&listed| listed != index);
        self.sending.retain(|&listed| listed != index);
        self.stop_waiting(index);
    }
}
