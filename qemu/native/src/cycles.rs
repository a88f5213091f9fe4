//! The CPU's time-stamp counter.

use std::arch::x86_64::{_mm_lfence, _rdtsc};
use std::time::Instant;

pub(crate) fn now() -> u64 {
    // SAFETY: every x86_64 CPU has both instructions, and neither touches memory. The fence keeps
    // the read from overtaking the work before it.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

/// Does `work`, and counts its cycles.
pub(crate) fn count<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let start = now();
    let result = work();
    (result, now().saturating_sub(start))
}

/// Finds how fast the counter runs, which is the CPU's nominal rate whatever its present one.
pub struct CycleClock {
    started: Instant,
    first_cycle: u64,
}

impl CycleClock {
    /// Starts to compare the counter with the host's clock.
    pub fn start() -> Self {
        Self { started: Instant::now(), first_cycle: now() }
    }

    /// Cycles each second since the start.
    pub fn hertz(&self) -> f64 {
        now().saturating_sub(self.first_cycle) as f64 / self.started.elapsed().as_secs_f64()
    }
}
