//! Stretch ACKs: one ACK for many segments, to spare a steady sender most of its interrupts.
//!
//! A receiver that keeps up acknowledges every segment, and each ACK costs the sender an interrupt.
//! But a sender with a small congestion window waits for those ACKs. So they are delayed only after
//! much data has arrived without loss, which has opened that window. If a delayed ACK times out,
//! twice as much must arrive without loss before ACKs are delayed again.

use core::time::Duration;

use bareib_platform::Instant;

/// The part of the receive buffer that may go unacknowledged. In a wide buffer that is about
/// what one pass takes in, so a fast sender is answered as often as without any delay.
const UNACKED_PART: usize = 8;
/// How many buffers' worth must arrive without loss at first, as a power of two, and at most.
const MIN_LOG_BUFFERS: u32 = 1;
const MAX_LOG_BUFFERS: u32 = 7;
/// A sender that is silent for this long may be waiting for us.
const MAX_GAP: Duration = Duration::from_millis(5);
/// Less than the shortest RTO that a sender like us has.
const MAX_DELAY: Duration = Duration::from_millis(8);

#[derive(Clone, Copy, Default)]
pub(crate) struct StretchAcks {
    /// What has arrived in order since the last loss or timeout, and since the last ACK.
    in_order_bytes: usize,
    unacked_bytes: usize,
    /// When the first and the last of the unacknowledged bytes came.
    first_at: Instant,
    last_at: Instant,
    /// How often lately a delayed ACK has timed out.
    backoff: u32,
    /// Whether the window that the sender knows is at least half of the buffer.
    is_window_wide: bool,
}

impl StretchAcks {
    /// A segment has come, of whose `bytes` the service can now read `readable_bytes`.
    #[inline]
    pub(crate) fn note_segment(&mut self, now: Instant, bytes: usize, readable_bytes: usize) {
        if readable_bytes != bytes {
            self.in_order_bytes = 0;
        } else if bytes > 0 {
            if self.unacked_bytes == 0 {
                self.first_at = now;
            }
            self.last_at = now;
            self.in_order_bytes = self.in_order_bytes.saturating_add(bytes);
            self.unacked_bytes += bytes;
        }
    }

    /// Until when the ACK is delayed, if it is, with a buffer of `capacity_bytes`.
    #[inline]
    pub(crate) fn delays_until(&self, capacity_bytes: usize) -> Option<Instant> {
        let delays = self.is_window_wide
            && self.is_steady(capacity_bytes)
            && (1..capacity_bytes / UNACKED_PART).contains(&self.unacked_bytes);
        delays.then(|| (self.last_at + MAX_GAP).min(self.first_at + MAX_DELAY))
    }

    /// An acknowledgement has left, while `unread_bytes` were in the buffer.
    #[inline]
    pub(crate) fn note_ack(&mut self, now: Instant, unread_bytes: usize, capacity_bytes: usize) {
        if self.delays_until(capacity_bytes).is_some() && now >= self.last_at + MAX_GAP {
            self.in_order_bytes = 0;
            self.backoff = (self.backoff + 1).min(MAX_LOG_BUFFERS - MIN_LOG_BUFFERS);
        } else if self.backoff > 0 && self.in_order_bytes >= self.needed_bytes(capacity_bytes) * 2 {
            // Delaying has now worked for as long as it was off.
            self.backoff -= 1;
            self.in_order_bytes = self.needed_bytes(capacity_bytes);
        }
        self.unacked_bytes = 0;
        self.is_window_wide = unread_bytes <= capacity_bytes / 2;
    }

    #[inline]
    fn is_steady(&self, capacity_bytes: usize) -> bool {
        self.in_order_bytes >= self.needed_bytes(capacity_bytes)
    }

    #[inline]
    fn needed_bytes(&self, capacity_bytes: usize) -> usize {
        capacity_bytes << (MIN_LOG_BUFFERS + self.backoff)
    }
}
