//! A strict model of the ConnectX-3 InfiniBand card.
//!
//! A [`Card`] has the real firmware interface, and works from the rings and tables in its host's
//! memory, which it reaches through a [`Bus`]. Its other side is a [`bareib_fabric::Adapter`]. It
//! knows nothing of who drives it, takes its time from the caller, and given the same seed and the
//! same calls it does the same. What a real card would refuse or silently corrupt, it records as a
//! [`Violation`]. `docs/card-model.md` lists the rules.

#![forbid(unsafe_code)]

mod blueflame;
mod bus;
mod card;
mod census;
mod command;
mod config;
mod counters;
mod device;
mod fault;
mod flow;
mod gateway;
mod hcr;
mod host;
mod icm;
mod memory;
mod multicast;
mod offload;
mod port;
mod private_area;
mod profile;
mod queue;
mod region;
mod registers;
mod sma;
mod transport;
mod trap;
mod violation;
mod window;

pub use bus::{Bus, DmaError};
pub use card::Card;
pub use census::Census;
pub use config::{Bar, CONFIG_BYTES, MSIX_VECTORS};
pub use counters::Counters;
pub use fault::Fault;
pub use profile::{Offloads, Profile, Reserved, UnknownProfile};
pub use violation::{Rule, Violation};
