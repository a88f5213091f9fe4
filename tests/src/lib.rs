//! The simulation: real nodes, card model and fabric in one process, on virtual time.
//!
//! A node here sleeps exactly as it does on bare metal: until its card's interrupt, its own
//! deadline or input. So a wake-up that it fails to arrange shows as a stall.

#![forbid(unsafe_code)]

mod flow;
mod host;
mod world;

pub use flow::{End, Flow};
pub use host::Host;
pub use world::{HostId, World};
