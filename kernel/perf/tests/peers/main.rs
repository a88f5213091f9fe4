//! Clients and servers on two stacks, joined by a link of known speed, on virtual time.

mod bounceback;
mod faults;
mod figures;
mod rig;
mod udp;
