//! An iSCSI initiator that runs on a simulated host. It shares no code or constant with the target.
//!
//! The target's own tests borrow these files.

mod initiator;
mod login;
mod pdu;

use std::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::Sockets;

pub use self::initiator::{Initiator, Net, Outcome};
pub use self::login::{Error, Login, chap_response};
pub use self::pdu::{Digests, Pdu, cdb};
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
