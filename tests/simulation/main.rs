//! Whole nodes against the card model. A test that starts with a code, such as `q1_`, is about that
//! row of `docs/failures.md`.

mod admission;
mod bring_up;
mod capacity;
mod card_choice;
mod card_faults;
mod console;
mod dhcp;
mod drives;
mod fabric_tools;
mod fault_simulation;
mod frame_sizes;
mod idleness;
mod interrupts;
mod iperf;
mod iscsi;
mod iser;
mod latency;
mod link_connections;
mod link_discovery;
mod link_groups;
mod link_handshakes;
mod link_ipv6;
mod link_neighbours;
mod modes;
mod nbd;
mod neighbours;
mod nvmf;
mod offloads;
mod one_copy;
mod own_service;
mod partitions;
mod perftest;
mod pools;
mod ports;
mod power_button;
mod queues;
mod rdma;
mod restarts;
mod selftest;
mod services;
mod shares;
mod subnet_manager;
mod tcp_defects;
mod tuning;

use std::time::Duration;

const CONNECTED: &str = "mode=connected";
const DATAGRAM: &str = "mode=datagram";
/// Time for some dozens of passes, but for no timer of the stack to run out.
const MOMENT: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// The depth of the send queue that packets to a neighbour take.
fn send_depth(mode: &str) -> u64 {
    let config = bareib_ipoib::Config::default();
    (if mode == CONNECTED { config.connected_sends } else { config.datagram_sends }) as u64
}
