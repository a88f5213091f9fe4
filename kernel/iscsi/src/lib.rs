//! The iSCSI target of RFC 7143, with one connection a session and error recovery level 0.
//!
//! It is divided as in RFC 5047. A `session` knows logins, sequence numbers and tasks, and takes and
//! gives whole headers. A data mover, `tcp` or `iser`, knows framing, digests and its wire.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

mod counters;
#[allow(unsafe_code, reason = "the CRC32C instruction")]
mod digest;
mod iser;
mod login;
mod name;
mod pdu;
mod portal;
mod server;
mod session;
mod table;
mod tcp;
mod text;

pub use counters::Counters;
pub use name::{TargetName, target_name};
pub use portal::Portal;
pub use server::{Entropy, Machine, PORT, Server};
