//! IP over InfiniBand, in datagram mode (RFC 4391) and connected mode (RFC 4755).
//!
//! [`Ipoib`] knows the card only as [`Verbs`](bareib_infiniband::verbs::Verbs), and is a
//! [`Link`](bareib_sockets::Link) to the IP layer above. Packets are written and read in the card's
//! own buffers.
//!
//! ```
//! use bareib_infiniband::management::Management;
//! use bareib_infiniband::verbs::Verbs;
//! use bareib_ipoib::Ipoib;
//! use bareib_platform::Instant;
//! use bareib_sockets::Sockets;
//!
//! /// One pass of a poll loop, from the card to TCP and back.
//! fn pass(
//!     now: Instant,
//!     card: &mut impl Verbs,
//!     management: &mut Management,
//!     ipoib: &mut Ipoib,
//!     sockets: &mut Sockets,
//! ) {
//!     card.poll(now);
//!     while let Some(event) = card.next_event() {
//!         management.handle_event(&event);
//!         ipoib.handle_event(&event);
//!     }
//!     for _ in 0..512 {
//!         let Some(completion) = card.next_completion() else { break };
//!         if !management.owns(&completion) {
//!             ipoib.attach(now, card, management).complete(completion, |link, packet, _| {
//!                 sockets.receive(now, link, packet);
//!             });
//!         } else if let Some(datagram) = management.complete(completion) {
//!             ipoib.attach(now, card, management).receive_management(&datagram);
//!         }
//!     }
//!     management.poll(now, card);
//!     if management.take_news() {
//!         ipoib.review_soon();
//!     }
//!     if ipoib.poll(now, card, management) {
//!         sockets.set_addresses(&ipoib.addresses());
//!     }
//!     sockets.transmit(now, &mut ipoib.attach(now, card, management), 512 << 10);
//!     card.flush();
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod bringup;
mod config;
mod control;
mod groups;
mod heard;
mod interface;
mod ipv4;
mod learn;
mod locate;
mod multihomed;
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
pub use multihomed::Multihomed;
pub use neighbour::{NeighbourInfo, NeighbourState};
pub use notice::Notice;
pub use outbox::Frame;
pub use state::{DownReason, LinkInfo, LinkState};
pub use transmit::Attached;
