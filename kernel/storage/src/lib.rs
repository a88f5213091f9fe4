//! Exports: raw blocks of drives and of RAM, for any transport to serve.
//!
//! A transport [attaches](Storage::attach) a [`Client`] to an export, borrows buffers, submits
//! [`Operation`]s and collects their [`Completion`]s. This layer enforces the access rules, the
//! bounds and `ro`, and shares buffers and drives fairly. It never sees a transport's protocol, and
//! a transport never sees a drive.
//!
//! ```
//! use bareib_platform::{BlockDevice, Extent, Instant, Lba};
//! use bareib_storage::{Client, Operation, Storage};
//!
//! /// Whether the client's export starts with a boot sector. `None` if it cannot be read.
//! fn is_bootable(
//!     storage: &mut Storage,
//!     client: &Client,
//!     drives: &mut [impl BlockDevice],
//!     clock: impl Fn() -> Instant,
//! ) -> Option<bool> {
//!     let buffer = storage.take_buffer(client, 4096)?;
//!     let first = Extent { start: Lba(0), blocks: 1 };
//!     storage.submit(clock(), client, 0, Operation::Read(first), Some(buffer));
//!     let completion = loop {
//!         storage.dispatch(clock(), drives);
//!         storage.collect(clock(), drives);
//!         if let Some(completion) = storage.next_completion(client) {
//!             break completion;
//!         }
//!     };
//!     let buffer = completion.buffer?;
//!     let is_signed = buffer[510..512] == [0x55, 0xaa];
//!     storage.return_buffer(client, buffer);
//!     completion.result.ok().map(|()| is_signed)
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod access;
mod binding;
mod buffers;
mod client;
mod config;
mod drives;
mod export;
mod identity;
mod job;
mod log_limit;
mod ram;
mod source;
mod statistics;
mod storage;

pub use access::{AllowList, Credentials, Refusal, Transports};
pub use binding::Unavailable;
pub use buffers::BUFFER_BYTES;
pub use client::{CLIENT_DEPTH, Client, Usage};
pub use config::{Access, Capacities, Config, ConfigError, ExportConfig, ExportName, MAX_EXPORTS};
pub use export::{Export, ExportId};
pub use identity::Identity;
pub use job::{Completion, IoError, Operation};
pub use log_limit::LogLimit;
pub use source::{Source, parse_size};
pub use statistics::{Counters, OperationStatistics, Statistics};
pub use storage::Storage;
