//! IP over InfiniBand, in datagram mode (RFC 4391) and connected mode (RFC 4755).
//!
//! [`Ipoib`] knows the card only as [`Verbs`](bareib_infiniband::verbs::Verbs), and is a
//! [`Link`](bareib_sockets::Link) to the IP layer above. Packets are written and read in the card's
//! own buffers.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod bringup;
mod config;
mod control;
mod groups;
mod heard;
mod interface;
mod learn;
mod locate;
mod neighbour;
mod neighbours;
mod notice;
mod outbox;
mod own;
mod receive;
mod review;
mod state;
mod transmit;
pub mod wire;

pub use config::{Config, GroupError, GroupList, InterfaceAddress6, Mode};
pub use interface::{Counters, Ipoib, Usage};
pub use locate::Location;
pub use neighbour::{NeighbourInfo, NeighbourState};
pub use notice::Notice;
pub use outbox::Frame;
pub use state::{DownReason, LinkInfo, LinkState};
pub use transmit::Attached;
