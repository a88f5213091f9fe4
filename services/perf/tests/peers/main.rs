//! Clients and servers on two stacks, joined by a link of known speed, on virtual time.

mod bounceback;
mod faults;
mod figures;
mod iperf2_server;
mod rig;
mod udp;
