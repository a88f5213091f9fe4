//! What the server counts, and what it has to say on the console.

use core::fmt::Display;
use core::net::IpAddr;

use bareib_platform::{Instant, LogLimit, Report, counters};

/// The most that [`LogLimit`] lets through in one pass.
const BURST_LINES: usize = 8;

counters! {
    /// What the NBD server has done, and what it has given up.
    pub struct Counters {
        /// NBD connections that went on to use an export.
        nbd_sessions: routine,
        /// NBD requests that were read, whatever became of them.
        nbd_requests: routine,
        /// NBD connections reset because their address had too many.
        nbd_no_room,
        /// NBD requests for an export that is unknown, hidden from the client, not served or full.
        nbd_exports_refused,
        /// NBD options that were malformed or too long.
        nbd_options_refused,
        /// NBD clients dropped for a wrong magic number or an unknown handshake flag.
        nbd_protocol_errors,
        /// NBD clients dropped for being too slow with the handshake, or for pausing at others' expense.
        nbd_timeouts,
        /// NBD connections that failed, or ended in the middle of a request.
        nbd_broken,
        /// NBD clients dropped because a read failed after its simple reply had begun.
        nbd_reads_cut_short,
        /// Lines about NBD clients that the rate limit kept out of the log.
        nbd_log_withheld,
    }
}

/// The counters and the log lines of all sessions.
#[derive(Default)]
pub struct Journal {
    pub(crate) counters: Counters,
    lines: heapless::Deque<Report, BURST_LINES>,
    limit: LogLimit,
}

impl Journal {
    /// What has been served and dropped.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The next line for the log.
    #[inline]
    pub fn next_notice(&mut self) -> Option<Report> {
        self.lines.pop_front()
    }

    #[cold]
    pub(crate) fn log(&mut self, now: Instant, peer: IpAddr, message: &dyn Display) {
        let is_logged = self.limit.admits(now)
            && self.lines.push_back(Report::new(format_args!("{peer}: {message}"))).is_ok();
        self.counters.nbd_log_withheld += u64::from(!is_logged);
    }
}
