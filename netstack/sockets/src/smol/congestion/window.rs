//! The congestion window: Reno (RFC 5681), counting bytes (RFC 3465).

const INITIAL_SEGMENTS: usize = 10;
/// No window is larger (RFC 7323).
const MAX_BYTES: usize = 1 << 30;

#[derive(Clone, Copy)]
pub(super) struct CongestionWindow {
    /// `None` until the first data is acknowledged or lost.
    bytes: Option<usize>,
    /// Where slow start ends.
    threshold_bytes: usize,
    /// What has been acknowledged towards the next step of congestion avoidance.
    credit_bytes: usize,
}

impl Default for CongestionWindow {
    fn default() -> Self {
        Self { bytes: None, threshold_bytes: MAX_BYTES, credit_bytes: 0 }
    }
}

impl CongestionWindow {
    #[inline]
    pub(super) fn bytes(&self, segment_bytes: usize) -> usize {
        self.bytes.unwrap_or(INITIAL_SEGMENTS * segment_bytes).max(segment_bytes)
    }

    /// `acknowledged` bytes have arrived, of the `flight` that was under way.
    #[inline]
    pub(super) fn grow(&mut self, acknowledged: usize, flight: usize, segment_bytes: usize) {
        let mut bytes = self.bytes(segment_bytes);
        // A window that is not used has not been shown to fit the path (RFC 7661).
        if 2 * flight < bytes {
            return;
        }
        if bytes < self.threshold_bytes {
            bytes = (bytes + acknowledged).min(self.threshold_bytes);
        } else {
            self.credit_bytes += acknowledged;
            if self.credit_bytes >= bytes {
                self.credit_bytes -= bytes;
                bytes += segment_bytes;
            }
        }
        self.bytes = Some(bytes.min(MAX_BYTES));
    }

    /// Something of this window was lost.
    pub(super) fn halve(&mut self, segment_bytes: usize) {
        self.threshold_bytes = (self.bytes(segment_bytes) / 2).max(2 * segment_bytes);
        (self.bytes, self.credit_bytes) = (Some(self.threshold_bytes), 0);
    }

    /// Nothing gets through.
    pub(super) fn collapse(&mut self, segment_bytes: usize) {
        self.bytes = Some(segment_bytes);
    }
}
