//! The simulation: real nodes, card model and fabric in one process, on virtual time.
//!
//! A node here sleeps exactly as it does on bare metal: until its card's interrupt, its own
//! deadline or input. So a wake-up that it fails to arrange shows as a stall.

#![deny(unsafe_code)]

mod console;
mod control;
pub mod fault_simulation;
mod flow;
mod forge;
mod host;
pub mod iscsi;
pub mod iser;
pub mod ledger;
pub mod nbd;
pub mod nvme;
mod peer;
pub mod rdma;
pub mod ssh;
mod tap;
mod world;

pub use console::Console;
pub use control::{arp_packet, discovery_frame, discovery_packet, membership_packet};
pub use flow::{End, Flow};
pub use forge::{echo_frame, ip_packet, ipv6_packet, tcp_frame, tcp_segment, udp_frame};
pub use host::Host;
pub use peer::Peer;
pub use tap::{Treatment, management_datagram};
pub use world::{HostId, World};
