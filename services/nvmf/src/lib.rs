//! The NVMe over Fabrics target, on RDMA and TCP. Each export is namespace 1 of a subsystem of its own.
//!
//! A `queue` is one connection's commands, and a `controller` is what one host's queues share.
//! Neither knows a transport. `tcp` and `rdma` know framing and their wire, and move data between
//! that and the very buffers that the drive uses.
//!
//! ```
//! // What a host connects to.
//! assert_eq!(bareib_nvmf::subsystem_name("store", "data"), "nqn.2026-12.local.bareib:store.data");
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod admin;
mod authentication;
mod context;
mod controller;
mod counters;
mod queue;
mod queues;
mod rdma;
mod server;
mod service;
mod tcp;
mod wire;

use bareib_storage::{QualifiedName, qualified_name};
pub use counters::Counters;
pub use server::{Machine, Server};
pub use service::Nvmf;

/// The port of the service, over TCP and over RDMA.
pub const PORT: u16 = 4420;
/// A further TCP port, for discovery alone.
pub const DISCOVERY_PORT: u16 = 8009;

/// The NQN of the subsystem whose namespace is `export` on the machine called `node`.
pub fn subsystem_name(node: &str, export: &str) -> QualifiedName {
    qualified_name("nqn", node, export)
}
