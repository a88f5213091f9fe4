//! A DHCPv4 client for IP over InfiniBand (RFC 2131, RFC 4390).
//!
//! A 20-byte link address does not fit in a DHCP message. So the client leaves that field empty,
//! is known by its [`ClientId`] alone, and asks for broadcast replies while it has no address.
//!
//! ```
//! use bareib_dhcp::{ClientId, Dhcp, Lease};
//! use bareib_platform::Instant;
//! use bareib_sockets::{OpenError, Sockets};
//!
//! fn start(now: Instant, sockets: &mut Sockets, port_guid: u64) -> Result<Dhcp, OpenError> {
//!     let mut client = Dhcp::new(sockets, port_guid ^ now.as_nanos())?;
//!     client.link_up(now, ClientId::from_port_guid(port_guid));
//!     Ok(client)
//! }
//!
//! /// After packets have arrived, and at `Dhcp::poll_at`. The client sets no address by itself.
//! fn pass(now: Instant, client: &mut Dhcp, sockets: &mut Sockets, apply: fn(Option<Lease>)) {
//!     while client.poll(now, sockets).is_some() {
//!         apply(client.lease());
//!     }
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod client;
mod identity;
mod lease;
mod status;
mod wire;

pub use client::Dhcp;
pub use identity::{ClientId, ClientIdError};
pub use lease::{Event, Lease};
pub use status::{Counters, State};
