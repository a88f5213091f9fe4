//! What a machine's runtime asks of a drive's driver, beyond block I/O.

use core::task::Poll;

use crate::{Arena, BlockDevice, Counter, Instant, OutOfMemory, PciFunction, Report};

/// The driver of one family of PCI drives.
pub trait Drive: BlockDevice + Sized {
    /// The PCI function that it drives.
    type Function: PciFunction;

    /// What the log calls such a drive, before its number.
    const NAME: &str;

    /// Whether `function` is a drive of this family.
    fn is_supported(function: &Self::Function) -> bool;

    /// Stops a drive that will not be used from reaching memory.
    fn cut_off(function: Self::Function);

    /// Takes a drive, which starts as it is polled.
    fn probe(function: Self::Function, arena: &mut Arena) -> Result<Self, OutOfMemory>;

    /// Flushes the drive and shuts it down. It is called in place of `poll`, until it is ready.
    fn poll_shutdown(&mut self, now: Instant) -> Poll<Result<(), Report>>;

    /// Each of the driver's counters, summed over `drives`.
    fn total_counters(drives: &[Self]) -> impl Iterator<Item = Counter>;
}
