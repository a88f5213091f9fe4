//! Telling a command that is stuck from one that waits its turn in a slow drive.

use core::time::Duration;

use bareib_platform::Instant;

/// How long the oldest command has before it is aborted, and again before the drive is reset.
pub(crate) const IO_TIMEOUT: Duration = Duration::from_secs(30);

/// The command that the drive has had longest.
#[derive(Clone, Copy)]
pub(crate) struct Oldest {
    /// Its place in the order in which commands were issued.
    pub(crate) serial: u64,
    pub(crate) id: u16,
    pub(crate) issued_at: Instant,
}

pub(crate) enum Remedy {
    Abort,
    Reset,
}

/// Times the oldest command, from when those before it were done.
#[derive(Default)]
pub(crate) struct Timeout {
    serial: Option<u64>,
    checked_at: Instant,
    deadline: Instant,
    is_aborted: bool,
}

impl Timeout {
    /// What is to be done about it now. Call this about once a second.
    pub(crate) fn check(&mut self, now: Instant, oldest: Oldest) -> Option<Remedy> {
        // An older command may have been there until just after the last call.
        let previous = core::mem::replace(&mut self.checked_at, now);
        if self.serial.replace(oldest.serial) != Some(oldest.serial) {
            (self.deadline, self.is_aborted) = (oldest.issued_at.max(previous) + IO_TIMEOUT, false);
        }
        if now < self.deadline {
            return None;
        }
        self.deadline = now + IO_TIMEOUT;
        Some(if core::mem::replace(&mut self.is_aborted, true) {
            Remedy::Reset
        } else {
            Remedy::Abort
        })
    }
}
