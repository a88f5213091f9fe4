//! One export: its rules, its disk, and the jobs that wait for it.

use core::fmt;
use core::net::IpAddr;

use bareib_platform::{Arena, DiskInfo, DmaBuffer, Fifo, OutOfMemory};

use crate::buffers::PAGE_BYTES;
use crate::ram::RamDisk;
use crate::{
    Access, BUFFER_BYTES, Credentials, ExportConfig, ExportName, Identity, IoError, Operation,
    Refusal, Source, Statistics, Transports, Unavailable,
};

/// An export's place in [`Storage::exports`](crate::Storage::exports), from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExportId(pub(crate) usize);

impl ExportId {
    /// For a table with an entry for each export.
    pub fn index(self) -> usize {
        self.0
    }
}

/// The disk that an export has been given. It keeps it until the next boot.
pub(crate) struct Disk {
    pub(crate) info: DiskInfo,
    pub(crate) identity: Identity,
    /// `None` for RAM.
    pub(crate) drive: Option<usize>,
}

/// A named disk, and who may reach it.
pub struct Export {
    id: ExportId,
    name: ExportName,
    pub(crate) source: Source,
    pub(crate) is_read_only: bool,
    pub(crate) access: Access,
    via: Transports,
    pub(crate) disk: Option<Disk>,
    pub(crate) ram: Option<RamDisk>,
    pub(crate) obstacle: Option<Unavailable>,
    /// Whether `obstacle` has changed since the log last told of it.
    pub(crate) has_news: bool,
    pub(crate) clients: usize,
    pub(crate) statistics: Statistics,
    /// Jobs whose next piece has not been submitted, oldest first.
    pub(crate) waiting: Fifo<u32>,
    pub(crate) pieces_in_flight: usize,
    /// The job that has the export to itself. It is not in `waiting`.
    pub(crate) exclusive: Option<u32>,
    pub(crate) spare: Option<DmaBuffer>,
}

impl Export {
    pub(crate) fn new(
        arena: &mut Arena,
        id: ExportId,
        config: &ExportConfig,
        common: &Access,
        max_jobs: usize,
    ) -> Result<Self, OutOfMemory> {
        let source = config.source.clone().expect("the settings have been checked");
        let access = config.access.over(common);
        let unfit = if access.chap.is_some() { Transports::NBD } else { Transports::empty() };
        Ok(Self {
            id,
            name: config.name.clone(),
            ram: match source {
                Source::Ram { bytes } => Some(RamDisk::new(arena, bytes)?),
                _ => None,
            },
            source,
            is_read_only: config.is_read_only,
            via: config.via.unwrap_or(Transports::all() - unfit),
            access,
            disk: None,
            obstacle: Some(Unavailable::Starting),
            has_news: false,
            clients: 0,
            statistics: Statistics::default(),
            waiting: Fifo::new(arena, max_jobs)?,
            pieces_in_flight: 0,
            exclusive: None,
            spare: Some(arena.dma(BUFFER_BYTES, PAGE_BYTES)?),
        })
    }

    /// Its place among the exports.
    pub fn id(&self) -> ExportId {
        self.id
    }

    /// What clients ask for.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Where its settings say that its blocks are.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Its size and limits. Once they are known, as they are to any client, they never change.
    pub fn disk(&self) -> Option<&DiskInfo> {
        self.disk.as_ref().map(|disk| &disk.info)
    }

    /// Its serial number and NAA, known along with [`disk`](Self::disk).
    pub fn identity(&self) -> Option<&Identity> {
        self.disk.as_ref().map(|disk| &disk.identity)
    }

    /// Why it takes no new clients, if it does not.
    pub fn obstacle(&self) -> Option<Unavailable> {
        self.obstacle
    }

    /// Whether the settings or the drive forbid writes.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only || self.disk().is_some_and(|disk| disk.is_write_protected)
    }

    /// Whether its contents are lost at the next boot, whatever has been flushed.
    pub fn is_volatile(&self) -> bool {
        self.ram.is_some()
    }

    /// The transports that serve it.
    pub fn via(&self) -> Transports {
        self.via
    }

    /// What an initiator must prove. Checking that is the transport's job.
    pub fn chap(&self) -> Option<&Credentials> {
        self.access.chap.as_ref()
    }

    /// What the target proves to an initiator that asks.
    pub fn chap_mutual(&self) -> Option<&Credentials> {
        self.access.chap_mutual.as_ref()
    }

    /// How many clients are attached.
    pub fn clients(&self) -> usize {
        self.clients
    }

    /// What has been done for them.
    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    /// Whether `peer` may learn of it and attach to it, over any of `transports`.
    pub fn admits(&self, transports: Transports, peer: IpAddr) -> Result<(), Refusal> {
        if !self.access.allow.as_ref().is_some_and(|allow| allow.contains(peer)) {
            return Err(Refusal::Address);
        }
        self.via.intersects(transports).then_some(()).ok_or(Refusal::Transport)
    }

    /// Its size and flags, or why it is not served, for people.
    pub fn summary(&self) -> impl fmt::Display {
        fmt::from_fn(|f| match (self.obstacle, self.disk()) {
            (None, Some(DiskInfo { blocks, block_bytes, .. })) => {
                write!(f, "{}, {blocks} blocks of {block_bytes} bytes", self.source)?;
                f.write_str(if self.is_read_only() { ", read-only" } else { "" })?;
                f.write_str(if self.is_volatile() {
                    ", volatile: lost at the next boot"
                } else {
                    ""
                })?;
                write!(f, ", via {}", self.via)
            }
            (obstacle, _) => {
                write!(
                    f,
                    "{} is not served: {}",
                    self.source,
                    obstacle.unwrap_or(Unavailable::Starting)
                )
            }
        })
    }

    pub(crate) fn check(&self, operation: Operation) -> Result<(), IoError> {
        if operation.changes_disk() && self.is_read_only() {
            return Err(IoError::ReadOnly);
        }
        let is_within = self.disk().is_some_and(|disk| disk.holds(operation.extent()));
        is_within.then_some(()).ok_or(IoError::OutOfRange)
    }
}
