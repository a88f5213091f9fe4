//! Turns the signals that ask a program to stop into an error, so that a run ends in order.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::error::{Error, Result};

static LAST_SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(|| {
    let last = Arc::new(AtomicUsize::new(0));
    for signal in [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|signal| !is_ignored(*signal)) {
        signal_hook::flag::register_usize(signal, last.clone(), signal as usize)
            .expect("these signals can be caught");
    }
    last
});

/// Under `nohup`, a hang-up is to stay ignored.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    signal == SIGHUP && mask >> (signal - 1) & 1 == 1
}

/// Fails if a signal has come. Until the first call, a signal ends the process at once.
pub(crate) fn check() -> Result<()> {
    match LAST_SIGNAL.load(Ordering::Relaxed) {
        0 => Ok(()),
        signal => Err(Error::Interrupted { signal: signal as u8 }),
    }
}
