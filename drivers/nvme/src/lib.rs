//! A polled driver for NVMe drives.
//!
//! [`Nvme`] implements [`BlockDevice`](bareib_platform::BlockDevice) with one I/O queue. It never
//! blocks: start-up, timeouts and recovery all advance in `poll`. Names in capitals are those of the
//! NVM Express specification.
//!
//! ```
//! use bareib_nvme::Nvme;
//! use bareib_platform::{Arena, BlockDevice, DriveState, Instant, OutOfMemory, PciFunction};
//!
//! /// Starts a drive, and adds up its namespaces. One that fails to start has none.
//! fn size_bytes(
//!     function: impl PciFunction,
//!     arena: &mut Arena,
//!     clock: impl Fn() -> Instant,
//! ) -> Result<u64, OutOfMemory> {
//!     let mut drive = Nvme::new(function, arena)?;
//!     while drive.state() == DriveState::Starting {
//!         drive.poll(clock());
//!     }
//!     Ok(drive.disks().iter().map(|disk| disk.bytes()).sum())
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

mod bring_up;
mod command;
mod composer;
mod controller;
mod counters;
mod device;
mod drive;
mod driver;
mod error;
mod function_reset;
mod health;
mod identify;
mod log;
mod queue;
mod quirks;
mod requests;
#[expect(unsafe_code, reason = "memory that the drive uses at the same time")]
mod shared;
mod shutdown;
mod timeout;

pub use controller::{cut_off, is_supported};
pub use counters::{Counters, total_counters};
pub use driver::{LONGEST_STALL, Nvme};

/// The memory page size that the drive is set to.
const PAGE_BYTES: usize = 4096;
/// The largest read or write, if the drive has no lower limit.
const MAX_TRANSFER_BYTES: usize = 128 << 10;
/// The most namespaces of one drive that are used.
const MAX_DISKS: usize = 32;
