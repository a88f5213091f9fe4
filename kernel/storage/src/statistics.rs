//! What has been done for an export's clients, and what has been refused.

use core::time::Duration;

use crate::Operation;

bareib_platform::counters! {
    /// What the exports have refused, by cause.
    pub struct Counters {
        /// Storage clients refused by `allow=` or `via=`.
        storage_clients_denied,
        /// Storage clients refused because their export had no disk behind it.
        storage_clients_unserved,
        /// Storage clients refused because every slot, or their address's share, was taken.
        storage_clients_no_room,
        /// Times that a host's writes under `cache=writeback` were lost, or may have been.
        storage_write_losses,
        /// Requests answered as not ready, because their drive was being reset.
        storage_requests_deferred,
        /// Times that a pool's records could not be written.
        pool_save_failures,
        /// Lines about exports that the rate limit kept out of the log.
        storage_log_withheld,
    }
}

/// The upper bounds of the buckets in [`OperationStatistics::latencies`].
pub const LATENCY_BOUNDS: [Duration; 9] = [
    Duration::from_micros(100),
    Duration::from_micros(250),
    Duration::from_millis(1),
    Duration::from_micros(2500),
    Duration::from_millis(10),
    Duration::from_millis(25),
    Duration::from_millis(100),
    Duration::from_secs(1),
    Duration::from_secs(10),
];

/// One kind of operation on one export.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperationStatistics {
    /// How many have ended, in failure or not.
    pub count: u64,
    /// How many of those failed on the drive.
    pub errors: u64,
    /// The size of those that succeeded.
    pub bytes: u64,
    /// The time from submission to completion, summed.
    pub latency: Duration,
    /// The longest such time.
    pub max_latency: Duration,
    /// How many took up to each of [`LATENCY_BOUNDS`], and longer than the bound before.
    pub latencies: [u64; LATENCY_BOUNDS.len()],
}

/// Each kind of operation on one export.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    kinds: [OperationStatistics; KINDS.len()],
    pub(crate) refused: u64,
}

const KINDS: [&str; 6] =
    ["read", "write", "flush", "deallocate", "write_zeroes", "compare_and_write"];

impl Statistics {
    /// Each kind's name and figures.
    pub fn kinds(&self) -> impl Iterator<Item = (&'static str, OperationStatistics)> + use<> {
        KINDS.into_iter().zip(self.kinds)
    }

    /// Requests that were out of range, past a limit, fenced, or writes to a read-only export.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// `bytes` is `None` for a failure.
    pub(crate) fn record(&mut self, operation: Operation, bytes: Option<u64>, latency: Duration) {
        let kind = &mut self.kinds[match operation {
            Operation::Read(_) | Operation::Compare(_) => 0,
            Operation::Write { .. } | Operation::WritePart { .. } => 1,
            Operation::Flush => 2,
            Operation::Drain => return,
            Operation::Deallocate(_) => 3,
            Operation::WriteZeroes { .. } | Operation::ZeroPart { .. } => 4,
            Operation::CompareAndWrite { .. } => 5,
        }];
        kind.count += 1;
        kind.errors += u64::from(bytes.is_none());
        // Trimming a large disk again and again adds up fast.
        kind.bytes = kind.bytes.wrapping_add(bytes.unwrap_or(0));
        kind.latency += latency;
        kind.max_latency = kind.max_latency.max(latency);
        if let Some(bucket) = LATENCY_BOUNDS.iter().position(|&bound| latency <= bound) {
            kind.latencies[bucket] += 1;
        }
    }
}
