//! The NBD server in a whole node.

mod access;
mod load;
pub(crate) mod reports;
mod serving;

use bareib_simulation::nbd::{Client, Replies};
use bareib_simulation::{HostId, World};
use bareib_test_drive::noise;

const STORE: &str = "export.data=ram:8M allow=10.0.0.0/24";
const GAUGES: [&str; 4] =
    ["storage_clients", "storage_buffers", "storage_operations", "tcp_connections"];

#[track_caller]
fn open(world: &mut World, host: HostId, store: HostId) -> Client {
    Client::connect(world, host, store, "data", Replies::Simple).unwrap()
}

/// The two kinds of replies in turn.
fn either(index: usize) -> Replies {
    [Replies::Simple, Replies::Structured][index % 2]
}

fn gauges(world: &World, store: HostId) -> [u64; 4] {
    GAUGES.map(|name| world[store].count(name))
}
