//! The console over SSH, for the user `admin` with one of the keys in `ssh-key=`.
//!
//! The protocol is `zssh`'s. Each connection is a future that sees only a `mailbox`, which the
//! service fills from the socket and from a remote console. It yields after each packet that it
//! sends, so a login is spread over several passes of the loop.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod keys;
mod mailbox;
mod service;
mod session;

pub use keys::HostKey;
pub use service::{Counters, PORT, Ssh, SshSettings};
pub use session::USER;
