//! A strict register-level model of an NVMe drive, whose cache loses unflushed writes.
//!
//! It follows the NVM Express specification, and shares no layout with the driver. Whatever the
//! specification forbids or leaves undefined is a [`Violation`]. Register accesses only note what is
//! to be done; the [`Drive`] reaches memory in [`poll`](Drive::poll) alone.

#![forbid(unsafe_code)]

mod admin;
mod config;
mod drive;
mod fault;
mod identify;
mod io;
mod medium;
mod profile;
mod queue;
mod registers;
mod transfer;
mod violation;
mod work;

pub use drive::{Counters, Drive};
pub use fault::{Fault, Opcode, Status};
pub use profile::{Limits, Namespace, Profile};
pub use violation::Violation;

const PAGE_BYTES: usize = 4096;
