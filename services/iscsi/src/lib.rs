//! The iSCSI target of RFC 7143, with one connection a session and error recovery level 0.
//!
//! It is divided as in RFC 5047. A `session` knows logins, sequence numbers and tasks, and takes and
//! gives whole headers. A data mover, `tcp` or `iser`, knows framing, digests and its wire.
//!
//! ```
//! use bareib_iscsi::{Machine, Server, target_name};
//! use bareib_platform::{BlockDevice, Instant};
//! use bareib_scsi::Scsi;
//! use bareib_sockets::Sockets;
//! use bareib_storage::Storage;
//!
//! /// One pass, after packets have arrived. Returns whether another is due at once.
//! fn pass(
//!     now: Instant,
//!     server: &mut Server,
//!     sockets: &mut Sockets,
//!     (storage, scsi): (&mut Storage, &mut Scsi),
//!     drives: &mut [impl BlockDevice],
//!     log: &mut dyn core::fmt::Write,
//! ) -> bool {
//!     storage.collect(now, drives);
//!     scsi.poll(now, storage);
//!     // Without these two there is no iSER and no CHAP.
//!     let (rdma, entropy) = (None, || None);
//!     let has_more = server.poll(now, Machine { sockets, rdma, storage, scsi, entropy, log });
//!     storage.dispatch(now, drives) || has_more
//! }
//!
//! // What an initiator logs in to.
//! assert_eq!(target_name("store", "data"), "iqn.2026-12.local.bareib:store.data");
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod counters;
mod iser;
mod login;
mod name;
mod pdu;
mod server;
mod service;
mod session;
mod table;
mod tcp;
mod text;

pub use bareib_runtime::Portal;
pub use counters::Counters;
pub use name::{TargetName, target_name};
pub use server::{Entropy, Machine, PORT, Server};
pub use service::Iscsi;
