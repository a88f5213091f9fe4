//! Telling an initiator that has lost a connection from one that has lived through a restart.
//!
//! Nothing on a raw disk says which boot an initiator last saw. So each unit remembers the sessions
//! that broke off during this boot. One that comes back and is not among them is from an earlier boot.

use core::net::IpAddr;

use bareib_platform::{Arena, OutOfMemory};
use bareib_storage::Storage;

use crate::InitiatorPort;
use crate::engine::Session;

/// The oldest is forgotten, and would then get errors that it need not have.
const MAX_LOST_SESSIONS: usize = 256;

/// All that outlasts a connection of an initiator that picks a new ISID for each. Its name alone will
/// not do, since many keep their program's default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Initiator {
    name_digest: u64,
    address: IpAddr,
}

impl Initiator {
    pub(crate) fn of(storage: &Storage, session: &Session) -> Self {
        Self {
            name_digest: session.port.initiator_digest(),
            address: storage.peer(&session.client),
        }
    }
}

struct Lost {
    /// A digest, since a port's name has up to 240 bytes.
    port: u64,
    /// Its initiator, if that had probed the disk.
    prober: Option<Initiator>,
}

#[derive(Default)]
pub(crate) struct LostSessions(heapless::Vec<Lost, MAX_LOST_SESSIONS>);

impl LostSessions {
    pub(crate) fn new(arena: &mut Arena) -> Result<&'static mut Self, OutOfMemory> {
        Ok(&mut arena.defaults(1)?[0])
    }

    pub(crate) fn add(&mut self, storage: &Storage, session: &Session) {
        let port = session.port.digest();
        self.0.retain(|it| it.port != port);
        if self.0.is_full() {
            self.0.remove(0);
        }
        let prober = session.has_probed.then(|| Initiator::of(storage, session));
        self.0.extend([Lost { port, prober }]);
    }

    pub(crate) fn contains(&self, port: &InitiatorPort) -> bool {
        let port = port.digest();
        self.0.iter().any(|it| it.port == port)
    }

    pub(crate) fn has_probed(&self, initiator: Initiator) -> bool {
        self.0.iter().any(|it| it.prober == Some(initiator))
    }
}
