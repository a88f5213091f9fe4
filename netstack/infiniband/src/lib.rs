//! InfiniBand wire formats, the verbs trait and the management agents.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod address;
pub mod administration;
pub mod cm;
pub mod management;
pub mod verbs;
pub mod wire;

pub use address::{Gid, Guid, Lid, Mtu, PKey, PortNumber, Psn, QKey, Qpn, ServiceLevel};
