//! TCP, UDP and ICMP echo over a link that carries IPv4 and IPv6. TCP is smoltcp's.
//!
//! This is the one layer through which services reach TCP. It adds a listen backlog, pooled
//! buffers, an MTU for each destination, offloads, GRO, stretch ACKs, congestion control and SACK
//! loss recovery to smoltcp, and guards against its known defects. No smoltcp type is in its API.
//! It also decides who may connect, by a [`Firewall`], and shares each pool of connections fairly
//! among the peers' addresses.
//!
//! Each connection is a socket set of its own. This layer finds the connection of a packet by
//! hash, and lets only connections with something to say transmit, so a packet costs the same
//! however many connections are idle.
//!
//! ```
//! use bareib_platform::{Arena, Instant};
//! use bareib_sockets::{BufferSize, Config, Link, Listener, Sockets};
//!
//! /// One pass of a server that greets each client and hangs up.
//! fn pass(now: Instant, sockets: &mut Sockets, listener: &Listener, link: &mut impl Link) {
//!     while let Some(client) = sockets.accept(listener) {
//!         _ = sockets.send_slice(&client, b"hello\n");
//!         sockets.close(now, client);
//!     }
//!     sockets.transmit(now, link, 64 << 10);
//! }
//!
//! let mut arena = Arena::without_devices(vec![0; 128 << 20].leak());
//! let mut sockets = Sockets::new(&mut arena, &Config::default(), 1)?;
//! let listener = sockets.listen(17, BufferSize::Small, 4)?;
//! // Clients appear once the link's packets are given to `Sockets::receive`.
//! assert!(sockets.accept(&listener).is_none());
//! # Ok::<(), Box<dyn core::error::Error>>(())
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod addresses;
mod allow_list;
mod census;
mod checksum;
mod config;
mod connection;
mod connection_table;
mod datagram_pool;
mod echo;
mod egress;
mod error;
mod firewall;
mod gro;
mod held;
mod icmp;
mod ingress;
mod interface_address;
mod ip;
mod link;
mod opening;
mod outgoing;
mod poll_set;
mod readiness;
mod reassembly;
mod refusal;
mod shares;
mod smol;
mod sockets;
mod stream;
mod stretch_acks;
mod table;
mod udp;
mod udp_echo;

pub use addresses::{Addresses, MAX_INTERFACES};
pub use allow_list::AllowList;
pub use config::{BufferSize, Config, Direct, Pool};
pub use connection_table::{ConnectionTable, Session, Turn};
pub use echo::{EchoEvent, EchoRequest};
pub use error::{OpenError, StreamError};
pub use firewall::{ChangingRules, Denial, Firewall, Port};
pub use interface_address::InterfaceAddress;
pub use link::{Abilities, Checksums, Inbound, Link, Offload, Route};
pub use opening::Listener;
pub use poll_set::PollSet;
pub use sockets::{Counters, Sockets};
pub use stream::{Connection, MIN_DIRECT_BYTES};
pub use udp::{Burst, Datagram, UdpSocket};
pub use udp_echo::UdpEcho;
