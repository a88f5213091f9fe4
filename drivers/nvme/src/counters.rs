//! What the driver counts.

use bareib_platform::{Counter, PciFunction, counters};

use crate::Nvme;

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
        /// I/O commands that took so long that the drive was asked to abort them.
        nvme_aborts,
        /// Times that a drive was reset because an abort had not helped.
        nvme_timeouts,
        /// Completion entries that matched no outstanding command.
        nvme_impossible_completions,
        /// Requests that failed because their drive did not recover.
        nvme_requests_abandoned,
        /// Times that a drive may have lost its volatile write cache.
        nvme_cache_losses,
        /// Faults after which a drive was to be reset.
        nvme_failures,
        /// Notices about drives, lost because earlier ones had not been collected.
        nvme_notices_dropped,
    }
}

/// Each counter, summed over `drives`. There are none if there is no drive.
pub fn total_counters<P: PciFunction>(
    drives: &[Nvme<P>],
) -> impl Iterator<Item = Counter> + use<P> {
    let mut totals = [0; size_of::<Counters>() / size_of::<u64>()];
    for drive in drives {
        totals.iter_mut().zip(drive.counters().named()).for_each(|(sum, (_, count))| *sum += count);
    }
    let count = if drives.is_empty() { 0 } else { totals.len() };
    Counters::default().described().zip(totals).take(count).map(|(mut counter, total)| {
        counter.value = total;
        counter
    })
}
