//! Exports: raw blocks of drives and of RAM, for any transport to serve.
//!
//! A transport [attaches](Storage::attach) a [`Client`] to an export, borrows buffers, submits
//! [`Operation`]s and collects their [`Completion`]s. This layer enforces the access rules, the
//! bounds and `ro`, and shares buffers and drives fairly. It never sees a transport's protocol, and
//! a transport never sees a drive.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod access;
mod binding;
mod buffers;
mod config;
mod drives;
mod export;
mod identity;
mod job;
mod log_limit;
mod ram;
mod statistics;
mod storage;

pub use access::{AllowList, Credentials, Refusal, Transports};
pub use binding::Unavailable;
pub use buffers::BUFFER_BYTES;
pub use config::{
    Access, Capacities, Config, ConfigError, ExportConfig, ExportName, MAX_EXPORTS, Source,
    parse_size,
};
pub use export::{Export, ExportId};
pub use identity::Identity;
pub use job::{Completion, IoError, Operation};
pub use log_limit::LogLimit;
pub use statistics::{Counters, OperationStatistics, Statistics};
pub use storage::{CLIENT_DEPTH, Client, Storage, Usage};
