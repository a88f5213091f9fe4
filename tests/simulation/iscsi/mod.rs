//! The iSCSI target in a whole node.

mod access;
mod load;

use bareib_simulation::iscsi::{Error, Initiator, Login};
use bareib_simulation::{HostId, World};
pub(crate) use bareib_test_drive::noise;

const STORE: &str = "name=store export.data=ram:8M allow=10.0.0.0/24";

type Client = Initiator<World>;

#[track_caller]
fn log_in(
    world: &mut World,
    [store, host]: [HostId; 2],
    login: Login<'_>,
) -> Result<Client, Error> {
    let address = world[store].address;
    Client::dial(world, host, address).log_in(world, login)
}

#[track_caller]
fn open(world: &mut World, hosts: [HostId; 2], isid: usize) -> Client {
    log_in(world, hosts, Login { isid: isid as u16, ..Login::to("data") }).unwrap()
}

fn gauges(world: &World, store: HostId) -> [u64; 4] {
    ["storage_clients", "storage_buffers", "storage_operations", "tcp_connections"]
        .map(|name| world[store].count(name))
}
