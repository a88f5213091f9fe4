//! Spares a steady sender most of its acknowledgements.
//!
//! A receiver that keeps up answers every segment, and each answer costs the sender an interrupt.
//! But a sender with a small window waits for those answers. So they are held back only after a long
//! run without loss, which has opened its window, and ever more seldom if it turns out to wait.

use core::time::Duration;

use bareib_platform::Instant;

/// The part of the receive buffer that may go unacknowledged. In a wide buffer that is about
/// what one pass takes in, so a fast sender is answered as often as without any hold.
const HELD_PART: usize = 8;
/// How many buffers' worth must arrive undisturbed at first, as a power of two, and at most.
const MIN_LOG_RUN: u32 = 1;
const MAX_LOG_RUN: u32 = 7;
/// A sender that is silent for this long may be waiting for us.
const MAX_GAP: Duration = Duration::from_millis(5);
/// Less than the shortest timeout that a sender like us has.
const MAX_HOLD: Duration = Duration::from_millis(8);

#[derive(Clone, Copy, Default)]
pub(crate) struct Thinning {
    /// What has arrived in order since the last disturbance, and since the last acknowledgement.
    run_bytes: usize,
    held_bytes: usize,
    /// When the first and the last of the held bytes came.
    first_at: Instant,
    last_at: Instant,
    /// How often lately a hold has ended in silence.
    strikes: u32,
    /// Whether the window that the sender knows has room for a hold, and as much again.
    is_window_wide: bool,
}

impl Thinning {
    /// A segment has come, of whose `bytes` the service can now read `readable_bytes`.
    #[inline]
    pub(crate) fn note_segment(&mut self, now: Instant, bytes: usize, readable_bytes: usize) {
        if readable_bytes != bytes {
            self.run_bytes = 0;
        } else if bytes > 0 {
            if self.held_bytes == 0 {
                self.first_at = now;
            }
            self.last_at = now;
            self.run_bytes = self.run_bytes.saturating_add(bytes);
            self.held_bytes += bytes;
        }
    }

    /// Until when the acknowledgement is held, if it is, by a buffer of `capacity_bytes`.
    #[inline]
    pub(crate) fn holds_until(&self, capacity_bytes: usize) -> Option<Instant> {
        let holds = self.is_window_wide
            && self.is_steady(capacity_bytes)
            && (1..capacity_bytes / HELD_PART).contains(&self.held_bytes);
        holds.then(|| (self.last_at + MAX_GAP).min(self.first_at + MAX_HOLD))
    }

    /// An acknowledgement has left, while `unread_bytes` were in the buffer.
    #[inline]
    pub(crate) fn note_ack(&mut self, now: Instant, unread_bytes: usize, capacity_bytes: usize) {
        if self.holds_until(capacity_bytes).is_some() && now >= self.last_at + MAX_GAP {
            self.run_bytes = 0;
            self.strikes = (self.strikes + 1).min(MAX_LOG_RUN - MIN_LOG_RUN);
        } else if self.strikes > 0 && self.run_bytes >= self.needed_bytes(capacity_bytes) * 2 {
            // Holding has now paid for as long as it was off.
            self.strikes -= 1;
            self.run_bytes = self.needed_bytes(capacity_bytes);
        }
        self.held_bytes = 0;
        self.is_window_wide = unread_bytes <= capacity_bytes / 2;
    }

    #[inline]
    fn is_steady(&self, capacity_bytes: usize) -> bool {
        self.run_bytes >= self.needed_bytes(capacity_bytes)
    }

    #[inline]
    fn needed_bytes(&self, capacity_bytes: usize) -> usize {
        capacity_bytes << (MIN_LOG_RUN + self.strikes)
    }
}
