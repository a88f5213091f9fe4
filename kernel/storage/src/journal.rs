//! What the exports have to say on the console.

use core::fmt::Display;
use core::time::Duration;

use bareib_platform::{Instant, LogLimit, Report};

use crate::{ExportId, Storage};

/// How soon [`LogLimit`] has room again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Journal {
    lines: heapless::Deque<(ExportId, Report), 8>,
    limit: LogLimit,
    /// Some clients reserve and release all the time. The state in which they leave a disk is
    /// always logged, but late.
    fence_limit: LogLimit,
    pub(crate) fences_due: Option<Instant>,
}

impl Storage {
    /// Logs a line about an export, unless there have been too many.
    #[cold]
    pub fn log(&mut self, now: Instant, export: ExportId, message: impl Display) {
        let Journal { lines, limit, .. } = &mut self.journal;
        let is_logged =
            limit.admits(now) && lines.push_back((export, Report::new(message))).is_ok();
        self.counters.storage_log_withheld += u64::from(!is_logged);
        self.has_progress = true;
    }

    /// The next line for the log, and the export that it is about.
    #[inline]
    pub fn next_notice(&mut self, now: Instant) -> Option<(ExportId, Report)> {
        let journal = &mut self.journal;
        if let Some(line) = journal.lines.pop_front() {
            return Some(line);
        }
        journal.fences_due.take_if(|due| *due <= now)?;
        let export = self.exports.iter_mut().find(|export| export.has_fence_changed)?;
        if !journal.fence_limit.admits(now) {
            journal.fences_due = Some(now + RETRY_INTERVAL);
            return None;
        }
        (export.has_fence_changed, journal.fences_due) = (false, Some(now));
        Some((export.id(), Report::new(export.fence())))
    }
}
