//! A DHCPv4 client for IP over InfiniBand (RFC 2131, RFC 4390).
//!
//! A 20-byte link address does not fit in a DHCP message. So the client leaves that field empty,
//! is known by its [`ClientId`] alone, and asks for broadcast replies while it has no address.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod client;
mod identity;
mod lease;
mod wire;

pub use client::{Counters, Dhcp, State};
pub use identity::{ClientId, ClientIdError};
pub use lease::{Event, Lease};
