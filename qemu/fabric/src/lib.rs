//! An emulated InfiniBand subnet: switches, subnet manager and capture.
//!
//! A [`Fabric`] owns its [`Adapter`]s and carries real packets between them. It reads no clock and
//! starts no thread, so the same calls always give the same packets.

#![forbid(unsafe_code)]

mod adapter;
mod capture;
mod counters;
mod datagram;
mod fabric;
mod impairment;
mod manager;
mod performance;
mod switch;
mod tap;
mod topology;
mod trap;
mod wire;

pub use adapter::{Adapter, AdapterId};
pub use counters::Counters;
pub use fabric::{Fabric, SwitchFull};
pub use impairment::{Impairment, ImpairmentError, MAX_DELAY, PacketClass, RATES};
pub use manager::PolicyError;
pub use performance::{PortCounters, PortError};
pub use tap::{Sender, Verdict};
pub use topology::{Layout, LayoutError, MAX_CABLES, MAX_SWITCH_PORTS, SwitchId, TrunkId};
pub use trap::Trap;
