//! What a bareib driver needs from its machine: time, memory, registers and PCI.
//!
//! Nothing here touches hardware by itself. The bare-metal image and the host process each supply
//! these pieces, so the code above them runs unchanged in both.

#![cfg_attr(not(test), no_std)]

mod arena;
mod counters;
mod dma;
mod fifo;
mod pci;
mod time;

pub use arena::{Arena, OutOfMemory};
pub use counters::Counter;
pub use dma::{BusAddress, DmaBuffer};
pub use fifo::Fifo;
pub use pci::{MsiMessage, PciFunction, Registers};
pub use time::{Instant, earliest};
