//! One session's use of an export, and what it holds.

use core::net::IpAddr;

use bareib_platform::{Arena, Fifo, OutOfMemory};

use crate::ExportId;
use crate::buffers::Held;
use crate::unflushed::WriterId;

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
}

pub(crate) struct Slot {
    /// `None` while the slot is free.
    pub(crate) export: Option<ExportId>,
    /// The client's address. Once it has gone this is `None`, and the slot waits for the drive.
    pub(crate) peer: Option<IpAddr>,
    /// Whether its transport is SCSI, which keeps the reservations and can answer "not ready".
    pub(crate) is_scsi: bool,
    /// Without an entry, its writes go through the drive's cache.
    pub(crate) writer: Option<WriterId>,
    /// Whether a flush has told it of lost writes.
    pub(crate) knows_of_loss: bool,
    pub(crate) held: Held,
    pub(crate) jobs: usize,
    pub(crate) finished: Fifo<u32>,
}

impl Slot {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self {
            export: None,
            peer: None,
            is_scsi: false,
            writer: None,
            knows_of_loss: false,
            held: Held::default(),
            jobs: 0,
            finished: Fifo::new(arena, CLIENT_DEPTH)?,
        })
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.peer.is_none()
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
