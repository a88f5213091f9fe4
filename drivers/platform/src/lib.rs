//! What a bareib driver needs from its machine: time, memory, registers and PCI. Also what
//! a drive offers in return.
//!
//! Nothing here touches hardware by itself. The bare-metal image and the host process each supply
//! these pieces, so the code above them runs unchanged in both.

#![cfg_attr(not(test), no_std)]

mod arena;
mod block;
mod counters;
mod dma;
mod fifo;
mod index_set;
mod pci;
mod pool;
mod rate_limit;
mod report;
mod time;
mod timers;

pub use arena::{Arena, OutOfMemory};
pub use block::{
    BlockCompletion, BlockDevice, BlockError, BlockOperation, BlockRequest, DiskInfo, DriveState,
    Extent, Lba, NamespaceId,
};
pub use counters::Counter;
pub use dma::{BusAddress, DmaBuffer};
pub use fifo::Fifo;
pub use index_set::IndexSet;
pub use pci::{MsiMessage, PciFunction, Registers};
pub use pool::BufferPool;
pub use rate_limit::RateLimit;
pub use report::Report;
pub use time::{Instant, earliest};
pub use timers::Timers;
