//! Who is attached to the exports, and ending a session from our side.

use core::net::IpAddr;

use bareib_platform::Instant;

use crate::{Cache, Client, Export, Operation, Storage, Transports};

/// What one session has read and written. As for an export, each 128 KiB counts as an operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Reads that have succeeded.
    pub reads: u64,
    /// Their size.
    pub read_bytes: u64,
    /// Writes that have succeeded.
    pub writes: u64,
    /// Their size.
    pub written_bytes: u64,
}

impl Traffic {
    #[inline]
    pub(crate) fn record(&mut self, operation: Operation, bytes: u64) {
        let (count, sum) = match operation {
            Operation::Read(_) => (&mut self.reads, &mut self.read_bytes),
            Operation::Write { .. } | Operation::WritePart { .. } => {
                (&mut self.writes, &mut self.written_bytes)
            }
            _ => return,
        };
        (*count, *sum) = (*count + 1, *sum + bytes);
    }
}

/// One client of an export.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct SessionInfo<'a> {
    /// No other session has it during this boot.
    pub id: u64,
    /// What it is attached to.
    pub export: &'a Export,
    /// How.
    pub transport: Transports,
    /// Its address.
    pub peer: IpAddr,
    /// The node's address that it has reached, if its transport has said.
    pub local: Option<IpAddr>,
    /// Its NQN or IQN, which the peer has chosen. NBD has none.
    pub host: Option<&'a str>,
    /// When it attached.
    pub since: Instant,
    /// What it has moved.
    pub traffic: Traffic,
}

impl Storage {
    /// Every session of a transport.
    pub fn sessions(&self) -> impl Iterator<Item = SessionInfo<'_>> + Clone {
        let slots = self.slots.iter().filter(|it| !it.transport.is_empty());
        slots.filter(|it| it.revocation.is_none()).filter_map(|slot| {
            Some(SessionInfo {
                id: slot.id,
                export: self.export(slot.export?),
                transport: slot.transport,
                peer: slot.peer?,
                local: slot.local,
                host: Some(slot.host.as_str()).filter(|it| !it.is_empty()),
                since: slot.since,
                traffic: slot.traffic,
            })
        })
    }

    /// Says at which of the node's addresses a client has arrived.
    pub fn set_local_address(&mut self, client: &Client, address: IpAddr) {
        self.slots[client.slot].local = Some(address);
    }

    /// Ends the session with this ID. Nothing more of it reaches the drive. Returns whether it was there.
    pub fn end_session(&mut self, id: u64) -> bool {
        let exists = self.sessions().any(|it| it.id == id);
        let slots = self.slots.iter_mut().filter(|it| exists && it.id == id);
        slots.for_each(|slot| slot.revoke("an administrator has ended the session"));
        (self.changes, self.has_progress) = (self.changes + 1, true);
        exists
    }

    /// Why a client's session must end, if it must. Its transport then hangs up. That comes about
    /// only together with a rise of [`changes`](Self::changes).
    #[inline]
    pub fn revocation(&self, client: &Client) -> Option<&'static str> {
        self.slots[client.slot].revocation
    }

    /// The cache mode to tell a client of. A host keeps the one that it was first told until it has
    /// left in good order, since it would not notice a change, and so not begin to flush.
    #[inline]
    pub fn cache_of(&self, client: &Client) -> Cache {
        self.slots[client.slot].cache
    }
}
