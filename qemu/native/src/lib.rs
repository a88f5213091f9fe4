//! Counts the cycles that the real driver and stack take on the host's CPU.
//!
//! Two nodes and the card model take turns on one thread, on virtual time, while a TCP stream runs
//! from one to the other. A node is charged for its own passes, less what the model spends on its
//! register accesses. The stream is cut into [`Slice`]s so short that most of them escape the host's
//! scheduler, and the floor is measured after each. A [`Disk`] does the same for NVMe requests.

#![deny(unsafe_code)]

#[expect(unsafe_code, reason = "reads the time-stamp counter")]
mod cycles;
mod disk;
mod floor;
mod host;
mod sink;
mod stream;

pub use cycles::CycleClock;
pub use disk::{Disk, DiskSlice, Load};
pub use stream::{Slice, Stream};

/// Why a case could not be measured.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings are wrong, or the nodes do not fit in memory.
    #[error("a node cannot start: {0}")]
    Start(String),
    /// The stream broke, stalled or arrived changed, or the card model saw a violation.
    #[error("the stream failed: {0}")]
    Stream(String),
    /// An NVMe host was refused or dropped, or one of its commands failed.
    #[error("the NVMe host failed: {0}")]
    Disk(String),
}
