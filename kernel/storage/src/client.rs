//! One session's use of an export, and what it holds.

use core::net::IpAddr;

use bareib_platform::{Arena, Fifo, Instant, OutOfMemory};

use crate::buffers::Held;
use crate::unflushed::WriterId;
use crate::{Cache, ExportId, QualifiedName, Registrant, Traffic, Transports};

/// How many operations one client can have submitted and not yet collected.
pub const CLIENT_DEPTH: usize = 128;

/// One session's use of one export.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a client keeps its slot until it is detached"]
pub struct Client {
    pub(crate) slot: usize,
    pub(crate) export: ExportId,
}

impl Client {
    /// What it is attached to.
    pub fn export(&self) -> ExportId {
        self.export
    }

    /// For a client that is never detached.
    pub(crate) fn duplicate(&self) -> Self {
        Self { slot: self.slot, export: self.export }
    }
}

pub(crate) struct Slot {
    /// `None` while the slot is free.
    pub(crate) export: Option<ExportId>,
    /// The client's address. Once it has gone this is `None`, and the slot waits for the drive.
    pub(crate) peer: Option<IpAddr>,
    /// Empty for a service's own client.
    pub(crate) transport: Transports,
    pub(crate) registrant: Option<Registrant>,
    /// Whether the disk's reservation gives that full access.
    pub(crate) is_admitted: bool,
    /// SCSI judges a command as it begins, and lets it finish under a later reservation. That holds
    /// while the reservations were last changed over SCSI, whose aborts are then certain.
    pub(crate) judges_itself: bool,
    /// Whether its operations are to end without reaching the drive.
    pub(crate) is_cancelled: bool,
    /// Without an entry, its writes go through the drive's cache.
    pub(crate) writer: Option<WriterId>,
    /// Whether a flush has told it of lost writes.
    pub(crate) knows_of_loss: bool,
    pub(crate) held: Held,
    pub(crate) jobs: usize,
    pub(crate) finished: Fifo<u32>,
    /// The mode that it believes in. Its writes stay in the cache only if the export's agrees.
    pub(crate) cache: Cache,
    pub(crate) traffic: Traffic,
    /// Why its transport must hang up.
    pub(crate) revocation: Option<&'static str>,
    pub(crate) id: u64,
    pub(crate) since: Instant,
    pub(crate) local: Option<IpAddr>,
    /// Empty unless its transport has names.
    pub(crate) host: QualifiedName,
}

impl Slot {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self {
            export: None,
            peer: None,
            transport: Transports::empty(),
            registrant: None,
            is_admitted: false,
            judges_itself: false,
            is_cancelled: false,
            writer: None,
            knows_of_loss: false,
            held: Held::default(),
            jobs: 0,
            finished: Fifo::new(arena, CLIENT_DEPTH)?,
            cache: Cache::default(),
            traffic: Traffic::default(),
            revocation: None,
            id: 0,
            since: Instant::ZERO,
            local: None,
            host: QualifiedName::new(),
        })
    }

    pub(crate) fn revoke(&mut self, why: &'static str) {
        (self.revocation, self.is_cancelled) = (self.revocation.or(Some(why)), true);
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.peer.is_none()
    }

    /// Whether its protocol has an answer that makes the client send a request again.
    pub(crate) fn can_retry(&self) -> bool {
        self.transport.intersects(Transports::SCSI | Transports::NVME)
    }
}

/// How much of each resource is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Clients, with those that have gone but still have requests on a drive.
    pub clients: usize,
    /// Buffers that are with a transport or a drive.
    pub buffers: usize,
    /// Operations that have been submitted and not collected.
    pub operations: usize,
}

/// How much work the exports get.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    /// Operations so far with up to 16 KiB of data, for clients that do not use RDMA.
    pub small: u64,
    /// All others.
    pub others: u64,
    /// Operations that have been submitted and not collected.
    pub under_way: usize,
}
