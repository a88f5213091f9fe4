//! How much a transport's clients can make it log.

use core::time::Duration;

use bareib_platform::Instant;

const BURST_LINES: u32 = 8;
const LINE_INTERVAL: Duration = Duration::from_secs(1);

/// Lets a burst of eight lines through, and then one a second.
#[derive(Debug, Default)]
pub struct LogLimit {
    /// When the lines so far would all have been written, at their steady pace.
    paid_until: Instant,
}

impl LogLimit {
    /// Whether a line may be written now. If so, it is counted.
    pub fn admits(&mut self, now: Instant) -> bool {
        let paid_until = self.paid_until.max(now) + LINE_INTERVAL;
        let is_within = paid_until - now <= LINE_INTERVAL * BURST_LINES;
        if is_within {
            self.paid_until = paid_until;
        }
        is_within
    }
}
