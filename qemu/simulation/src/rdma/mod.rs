//! Connections on a simulated host's own RDMA, for the initiators of iSER and of NVMe.

mod kit;
mod wire;

pub use self::kit::{DEPTH, Kit, MEMORY_BYTES};
pub use self::wire::Wire;
