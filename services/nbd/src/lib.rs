//! A server for the network block device protocol, as `doc/proto.md` of the NBD project defines it.
//!
//! [`Server`] takes TCP connections and gives each a [`Session`], which speaks the protocol over
//! any [`Stream`]. `docs/nbd.md` lists what is supported, and the limits.
//!
//! ```
//! use bareib_nbd::Server;
//! use bareib_platform::{BlockDevice, Instant};
//! use bareib_sockets::Sockets;
//! use bareib_storage::Storage;
//!
//! /// One pass, after packets have arrived. Returns whether another is due at once.
//! fn pass(
//!     now: Instant,
//!     server: &mut Server,
//!     sockets: &mut Sockets,
//!     storage: &mut Storage,
//!     drives: &mut [impl BlockDevice],
//! ) -> bool {
//!     storage.collect(now, drives);
//!     let has_more = server.poll(now, sockets, storage);
//!     storage.dispatch(now, drives) || has_more
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod blocks;
mod command;
mod handshake;
mod journal;
mod meta_context;
mod options;
mod server;
mod service;
mod session;
mod stream;
mod transmission;
mod wire;

pub use journal::{Counters, Journal};
pub use server::{PORT, Server};
pub use service::Nbd;
pub use session::{CloseReason, Session};
pub use stream::Stream;
