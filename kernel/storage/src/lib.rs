//! Exports: raw blocks of drives and of RAM, for any transport to serve.
//!
//! A transport [attaches](Storage::attach) a [`Client`] to an export, borrows buffers, submits
//! [`Operation`]s and collects their [`Completion`]s. This layer enforces the access rules, the
//! bounds, `ro`, durability and fencing, and shares buffers and drives fairly. It never sees a transport's protocol, and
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
mod durability;
mod export;
mod exports;
mod fence;
mod health;
mod holes;
mod identity;
mod job;
mod journal;
mod name;
mod operation;
mod pool;
mod ram;
mod reservations;
mod rules;
mod secrets;
mod sessions;
mod source;
mod statistics;
mod storage;
mod unflushed;

pub use access::{AllowList, HostList, Refusal, Transports};
pub use binding::Unavailable;
pub use buffers::{BUFFER_BYTES, Shortages};
pub use client::{CLIENT_DEPTH, Client, Load, Usage};
pub use config::{
    Access, Cache, Capacities, Config, ConfigError, ExportConfig, ExportName, MAX_EXPORTS,
    MAX_POOLS,
};
pub use export::{Export, ExportId};
pub use exports::Exports;
pub use fence::{Fence, Reservation};
pub use health::{DriveReport, MAX_DRIVES};
pub use holes::Allocation;
pub use identity::{Identity, digest};
pub use name::{MAX_QUALIFIED_NAME_BYTES, QualifiedName, is_spelling_of, qualified_name};
pub use operation::{BlockPart, Completion, IoError, Operation};
pub use pool::{
    ChangeError, MAX_VOLUMES, PoolFault, PoolStatus, Progress, VOLUME_UNIT_BYTES, Volume,
};
pub use reservations::{
    MAX_REGISTRATIONS, Registrant, Registration, ReservationChange, ReservationError,
    ReservationNotice, ReservationType, Reservations,
};
pub use rules::{Rule, VolumeSettings};
pub use secrets::{Credentials, DhchapKey};
pub use sessions::{SessionInfo, Traffic};
pub use source::{Source, parse_size, size};
pub use statistics::{Counters, LATENCY_BOUNDS, OperationStatistics, Statistics};
pub use storage::Storage;
