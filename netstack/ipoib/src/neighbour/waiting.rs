//! Frames that wait for a way to their neighbour or group, or for room in its send queue.

use core::time::Duration;

use bareib_infiniband::verbs::Verbs;
use bareib_platform::Instant;

use crate::outbox::{Outbox, Way};
use crate::{Counters, Frame};

/// TCP holds its data back until there is a way, so only replies and pings ever wait.
const MAX_FRAMES: usize = 32;
/// Longer than any one step of finding a way takes to fail.
const MAX_WAIT: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(crate) struct Waiting {
    frames: heapless::Deque<Frame, MAX_FRAMES>,
    /// When they are dropped, unless one leaves first.
    deadline: Instant,
}

impl Waiting {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Sends `frame` if its turn has come and there is room. Returns whether it had to wait instead.
    #[inline]
    pub(crate) fn send(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        way: Option<&Way>,
        frame: Frame,
        outbox: &mut Outbox,
        counters: &mut Counters,
    ) -> bool {
        if way.is_none() {
            self.make_room(outbox, counters);
        }
        let way = way.filter(|way| self.is_empty() && verbs.send_room(way.qp) > 0);
        match way {
            Some(way) => outbox.post(verbs, way, frame, counters),
            None => self.push(now, frame, outbox, counters),
        }
        way.is_none()
    }

    /// The latest frames will be of most use when a way is found (RFC 4861, section 7.2.2).
    #[cold]
    fn make_room(&mut self, outbox: &mut Outbox, counters: &mut Counters) {
        if self.frames.is_full()
            && let Some(oldest) = self.frames.pop_front()
        {
            outbox.end_wait(&oldest);
            outbox.discard(oldest, &mut counters.tx_queue_full);
        }
    }

    fn push(&mut self, now: Instant, frame: Frame, outbox: &mut Outbox, counters: &mut Counters) {
        if self.frames.is_full() || !outbox.begin_wait(&frame) {
            return outbox.discard(frame, &mut counters.tx_queue_full);
        }
        if self.frames.is_empty() {
            self.deadline = now + MAX_WAIT;
        }
        counters.tx_waited += 1;
        self.frames.push_back(frame).expect("the queue is not full");
    }

    /// Sends as many as there is room for, and returns the deadline of those that are left.
    pub(crate) fn drain(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        way: Option<&Way>,
        outbox: &mut Outbox,
        counters: &mut Counters,
    ) -> Option<Instant> {
        while let Some(way) = way.filter(|way| verbs.send_room(way.qp) > 0) {
            let frame = self.frames.pop_front()?;
            outbox.end_wait(&frame);
            outbox.post(verbs, way, frame, counters);
            self.deadline = now + MAX_WAIT;
        }
        if now >= self.deadline {
            self.discard(outbox, &mut counters.tx_unreachable);
        }
        (!self.is_empty()).then_some(self.deadline)
    }

    pub(crate) fn discard(&mut self, outbox: &mut Outbox, cause: &mut u64) {
        while let Some(frame) = self.frames.pop_front() {
            outbox.end_wait(&frame);
            outbox.discard(frame, cause);
        }
    }
}
