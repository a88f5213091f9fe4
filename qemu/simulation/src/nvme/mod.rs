//! An NVMe over Fabrics host, on TCP and on RDMA. It shares no code or constant with the target, and
//! checks all that it gets.

mod command;
mod controller;
mod queue;
mod rdma;
mod tcp;

pub use self::command::{Command, Completion};
pub use self::controller::{Controller, Error, Terms};
pub use self::queue::{Queue, Transport};
pub use self::tcp::{Pdu, TcpTerms};

/// The subsystem that lists the others.
pub const DISCOVERY: &str = "nqn.2014-08.org.nvmexpress.discovery";

/// The subsystem of an export of the node `store`.
pub fn subsystem(export: &str) -> String {
    format!("nqn.2026-12.local.bareib:store.{export}")
}

/// A little-endian number of up to eight bytes.
pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte))
}
