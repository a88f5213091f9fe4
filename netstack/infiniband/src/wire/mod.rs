//! Packets and management datagrams as they are on the wire.
//!
//! Fields carry the names that the InfiniBand Architecture Specification (IBA), volume 1, gives
//! them. Each layout is a table of positions, from which `parse` and `to_bytes` are derived.

pub mod cm;
mod crc;
mod layout;
pub mod mad;
mod opcode;
pub mod packet;
pub mod pma;
pub mod sa;
pub mod smp;

#[doc(hidden)]
pub use layout::Field;
