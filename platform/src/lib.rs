//! What a bareib driver needs from its machine: time, memory, registers and PCI. Also what
//! a drive offers in return.
//!
//! Nothing here touches hardware by itself. The bare-metal image and the host process each supply
//! these pieces, so the code above them runs unchanged in both.
//!
//! ```
//! use bareib_platform::{Arena, BufferPool};
//!
//! // All memory is shared out at start-up, and never given back.
//! let mut arena = Arena::without_devices(vec![0; 1 << 20].leak());
//! let mut pool = BufferPool::new(&mut arena, 1, 4096)?;
//!
//! // A buffer is an owned value, which a driver holds for as long as its device does.
//! let mut buffer = pool.take().unwrap();
//! buffer[..5].copy_from_slice(b"hello");
//! assert!(pool.take().is_none());
//! pool.put(buffer);
//! assert_eq!(pool.idle(), 1);
//! # Ok::<(), bareib_platform::OutOfMemory>(())
//! ```

#![cfg_attr(not(test), no_std)]

mod arena;
mod block;
mod counters;
mod dma;
mod drive;
mod fifo;
mod health;
mod index_set;
mod next;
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
pub use drive::Drive;
pub use fifo::Fifo;
pub use health::Health;
pub use index_set::{IndexSet, set_bits};
pub use next::Next;
pub use pci::{MsiMessage, PciAddress, PciFunction, Registers};
pub use pool::BufferPool;
pub use rate_limit::{LogLimit, RateLimit};
pub use report::Report;
pub use time::{Instant, earliest};
pub use timers::Timers;
