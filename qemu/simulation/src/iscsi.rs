//! The iSCSI initiator, on a simulated host.

use std::time::Duration;

pub use bareib_initiator::*;
use bareib_platform::Instant;
use bareib_sockets::Sockets;

use crate::{Host, HostId, World};

impl Net for World {
    type Host = HostId;

    fn now(&self) -> Instant {
        self.now()
    }

    fn sockets(&mut self, host: HostId) -> &mut Sockets {
        self[host].sockets()
    }

    fn wake(&mut self, host: HostId) {
        self[host].wake();
    }

    fn run_until(&mut self, limit: Duration, is_done: impl FnMut(&mut Self) -> bool) {
        self.run_until(limit, is_done);
    }
}

impl Host {
    /// Gives the node a source of CHAP challenges, until it reboots.
    pub fn set_entropy(&mut self, entropy: fn() -> Option<u64>) {
        self.node.set_entropy(entropy);
    }
}
