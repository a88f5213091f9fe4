//! What the driver tells people.

use core::fmt::Display;

use bareib_platform::{Arena, Fifo, OutOfMemory, Report, counters};

/// Enough for what one call can say: the drive, and a line for each of its namespaces.
const NOTICES: usize = crate::MAX_DISKS + 4;

counters! {
    /// What the driver has done and met.
    pub struct Counters {
        /// I/O commands given to NVMe drives.
        nvme_commands: routine,
        /// Register writes that announced I/O commands.
        nvme_tail_doorbells: routine,
        /// Register writes that freed completion entries.
        nvme_head_doorbells: routine,
        /// I/O commands that a drive ended with an error.
        nvme_command_errors,
        /// I/O commands that were given to a drive a second time.
        nvme_retries,
        /// Times that an I/O command was not finished in time.
        nvme_timeouts,
        /// Completion entries that matched no outstanding command.
        nvme_impossible_completions,
        /// Requests that failed because their drive did not recover.
        nvme_requests_abandoned,
        /// Flushes that failed because a drive may have lost its cache.
        nvme_flushes_in_doubt,
        /// Faults after which a drive was to be reset.
        nvme_failures,
        /// Notices about drives, lost because earlier ones had not been collected.
        nvme_notices_dropped,
    }
}

pub(crate) struct Log {
    pub(crate) counters: Counters,
    pub(crate) notices: Fifo<Report>,
}

impl Log {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { counters: Counters::default(), notices: Fifo::new(arena, NOTICES)? })
    }

    pub(crate) fn say(&mut self, message: impl Display) {
        let is_dropped = self.notices.push(Report::new(message)).is_err();
        self.counters.nvme_notices_dropped += u64::from(is_dropped);
    }
}
