//! A polled InfiniBand driver for ConnectX-2, ConnectX-3 and ConnectX-3 Pro.
//!
//! [`Mlx4`] implements [`Verbs`](bareib_infiniband::verbs::Verbs) and
//! [`RdmaVerbs`](bareib_infiniband::verbs::RdmaVerbs). It never blocks: the reset, the
//! firmware's start, control calls and recovery all advance in `poll`.
//!
//! ```
//! use bareib_infiniband::verbs::{Event, QpConfig, QpKind, Verbs};
//! use bareib_mlx4::Mlx4;
//! use bareib_platform::{Arena, Instant, PciFunction};
//!
//! fn start<P: PciFunction>(
//!     function: P,
//!     mut arena: Arena,
//!     clock: impl Fn() -> Instant,
//! ) -> Result<Mlx4<P>, Box<dyn std::error::Error>> {
//!     let mut card = Mlx4::new(function, &mut arena)?;
//!     card.declare_qp(&mut arena, QpConfig::new(QpKind::Datagram, 64, 64))?;
//!     card.power_on(arena);
//!     loop {
//!         card.poll(clock());
//!         match card.next_event() {
//!             Some(Event::Started) => return Ok(card),
//!             Some(Event::Failed(cause)) => return Err(cause.to_string().into()),
//!             _ => {}
//!         }
//!     }
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

mod blueflame;
mod bring_up;
mod card;
mod check;
mod choice;
mod command;
mod control;
mod driver;
mod error;
mod events;
mod groups;
mod info;
mod interrupt;
mod layout;
mod pci;
mod plan;
mod ports;
mod queues;
mod rdma;
mod reset;
mod ring;
mod verbs;

pub use bareib_infiniband::Check;
pub use driver::Mlx4;
pub use error::ProbeError;
pub use info::{CardInfo, Counters};
pub use pci::{MELLANOX, cut_off, is_supported, model_name};

/// The unit in which the card maps memory, and the size of a doorbell page and of a mailbox.
const PAGE_BYTES: usize = 4096;
const CACHE_LINE_BYTES: usize = 64;

/// Memory for unit tests, full of junk as a machine's may be.
#[cfg(test)]
fn test_arena() -> bareib_platform::Arena {
    bareib_platform::Arena::without_devices(vec![0xa5; 1 << 20].leak())
}
