//! Telling an initiator that has lost a connection from one that has lived through a restart.
//!
//! Nothing on a raw disk says which boot an initiator last saw. So each unit remembers the sessions
//! that broke off during this boot. One that comes back and is not among them is from an earlier boot.

use bareib_platform::{Arena, OutOfMemory};

use crate::InitiatorPort;

/// The oldest is forgotten, and would then get errors that it need not have.
const MAX_LOST_SESSIONS: usize = 256;

/// Digests, since a port's name has up to 240 bytes.
struct Lost {
    port: u64,
    /// That of its initiator, if that had read the disk's capacity.
    informed_initiator: Option<u64>,
}

#[derive(Default)]
pub(crate) struct LostSessions(heapless::Vec<Lost, MAX_LOST_SESSIONS>);

impl LostSessions {
    pub(crate) fn new(arena: &mut Arena) -> Result<&'static mut Self, OutOfMemory> {
        Ok(&mut arena.defaults(1)?[0])
    }

    pub(crate) fn add(&mut self, port: &InitiatorPort, knows_capacity: bool) {
        let digest = port.digest();
        self.0.retain(|it| it.port != digest);
        if self.0.is_full() {
            self.0.remove(0);
        }
        let informed_initiator = knows_capacity.then(|| port.initiator_digest());
        self.0.extend([Lost { port: digest, informed_initiator }]);
    }

    pub(crate) fn contains(&self, port: &InitiatorPort) -> bool {
        let port = port.digest();
        self.0.iter().any(|it| it.port == port)
    }

    /// Whether any port of this one's initiator had read the capacity. Some initiators pick a new
    /// ISID for each connection.
    pub(crate) fn knows_capacity(&self, port: &InitiatorPort) -> bool {
        let initiator = port.initiator_digest();
        self.0.iter().any(|it| it.informed_initiator == Some(initiator))
    }
}
