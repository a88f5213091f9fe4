//! One export: its rules, its disk, and the jobs that wait for it.

use core::fmt;
use core::net::IpAddr;

use bareib_platform::{Arena, DiskInfo, DmaBuffer, Fifo, Instant, Lba, OutOfMemory};

use crate::buffers::PAGE_BYTES;
use crate::client::Slot;
use crate::health::HealthReading;
use crate::ram::RamDisk;
use crate::unflushed::{MAX_WRITERS, Unflushed};
use crate::{
    Access, Allocation, BUFFER_BYTES, Cache, Credentials, DhchapKey, ExportConfig, ExportName,
    Fence, Identity, IoError, Operation, Refusal, Reservations, Source, Statistics, Transports,
    Unavailable,
};

/// An export's position in [`Storage::exports`](crate::Storage::exports), from zero.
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
    /// Whether it is not the first of its drive's namespaces.
    pub(crate) is_numbered: bool,
    /// How many of the drive's cache losses have been taken in.
    pub(crate) cache_losses: u64,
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
    /// What its settings must say, if that is the obstacle.
    pub(crate) proper_source: Option<Source>,
    /// The export through which its disk is written and reserved, if that is another one.
    pub(crate) twin_of: Option<ExportId>,
    pub(crate) reservations: Reservations,
    pub(crate) health: HealthReading,
    pub(crate) fence: Fence,
    /// Whether that has changed since the log last told of it.
    pub(crate) has_fence_changed: bool,
    pub(crate) unflushed: Unflushed,
    /// Whether `obstacle` has changed since the log last told of it.
    pub(crate) has_changed: bool,
    pub(crate) clients: usize,
    pub(crate) statistics: Statistics,
    /// Jobs whose next piece has not been submitted, oldest first.
    pub(crate) waiting: Fifo<u32>,
    /// Since when its drive has been in a reset.
    pub(crate) resetting_since: Option<Instant>,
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
        let is_cached = access.cache == Some(Cache::WriteBack) && !config.is_read_only;
        Ok(Self {
            id,
            name: config.name.clone(),
            ram: match source {
                Source::Ram { bytes } => Some(RamDisk::new(arena, bytes)?),
                _ => None,
            },
            source,
            is_read_only: config.is_read_only,
            via: config.via.unwrap_or_else(|| access.safe_transports()),
            access,
            disk: None,
            obstacle: Some(Unavailable::Starting),
            proper_source: None,
            twin_of: None,
            reservations: Reservations::new(arena)?,
            health: HealthReading::default(),
            fence: Fence::default(),
            has_fence_changed: false,
            unflushed: Unflushed::new(arena, if is_cached { MAX_WRITERS } else { 0 })?,
            has_changed: false,
            clients: 0,
            statistics: Statistics::default(),
            waiting: Fifo::new(arena, max_jobs)?,
            resetting_since: None,
            pieces_in_flight: 0,
            exclusive: None,
            spare: Some(arena.dma(BUFFER_BYTES, PAGE_BYTES)?),
        })
    }

    /// Its position among the exports.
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

    /// When it acknowledges a write.
    pub fn cache(&self) -> Cache {
        self.access.cache.unwrap_or_default()
    }

    /// If it is a read-only twin, the export through which its disk is written and reserved.
    pub fn twin_of(&self) -> Option<ExportId> {
        self.twin_of
    }

    /// Its disk's reservation and write protection.
    pub fn fence(&self) -> &Fence {
        &self.fence
    }

    /// The run of blocks that begins at `start`, or `None` past the end. A drive does not tell
    /// where its holes are, so only a RAM disk has any.
    pub fn allocation(&self, start: Lba) -> Option<Allocation> {
        let blocks = self.disk()?.blocks.checked_sub(start.0).filter(|&left| left > 0)?;
        let all_data = Allocation { blocks, is_hole: false };
        Some(self.ram.as_ref().map_or(all_data, |ram| ram.allocation(start)))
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

    /// What an NVMe host must prove. Checking that is the transport's job.
    pub fn dhchap(&self) -> Option<&DhchapKey> {
        self.access.dhchap.as_ref()
    }

    /// What the controller proves to a host that asks.
    pub fn dhchap_mutual(&self) -> Option<&DhchapKey> {
        self.access.dhchap_mutual.as_ref()
    }

    /// Whether the host with this NQN or IQN may learn of it and log in. Asking is the transport's job.
    pub fn admits_host(&self, name: &str) -> Result<(), Refusal> {
        let is_listed = self.access.hosts.as_ref().is_none_or(|hosts| hosts.contains(name));
        is_listed.then_some(()).ok_or(Refusal::Host)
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
        fmt::from_fn(|f| match (self.obstacle, &self.disk) {
            (None, Some(disk)) => self.describe(disk, f),
            (obstacle, _) => {
                let obstacle = obstacle.unwrap_or(Unavailable::Starting);
                write!(f, "{} is not served: {obstacle}", self.source)?;
                let Some(proper @ Source::Serial { serial, .. }) = &self.proper_source else {
                    return Ok(());
                };
                let quote = match serial.contains([' ', ',']) {
                    true if serial.contains('"') => "'",
                    true => "\"",
                    false => "",
                };
                write!(f, "; use export.{}={quote}{proper}{quote}", self.name)
            }
        })
    }

    fn describe(&self, disk: &Disk, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DiskInfo { blocks, block_bytes, namespace, ref serial, .. } = disk.info;
        let size = format_args!("{blocks} blocks of {block_bytes} bytes");
        match disk.drive {
            Some(drive) => {
                let namespace_if_numbered = disk.is_numbered.then_some(namespace);
                let position = Source::Position { drive, namespace: namespace_if_numbered };
                write!(f, "{position}, {size}, serial:{serial}/{namespace}")
            }
            None => write!(f, "{}, {size}", self.source),
        }?;
        let flags = [
            (self.is_read_only(), ", read-only"),
            (self.is_volatile(), ", volatile: lost at the next boot"),
            (self.cache() == Cache::WriteBack && !self.is_read_only(), ", write-back"),
        ];
        flags.iter().filter(|it| it.0).try_for_each(|it| f.write_str(it.1))?;
        write!(f, ", via {}", self.via)
    }

    #[inline]
    pub(crate) fn check_fence(&self, operation: Operation, client: &Slot) -> Result<(), IoError> {
        if client.judges_itself { Ok(()) } else { self.fence.check(operation, client.is_admitted) }
    }

    #[inline]
    pub(crate) fn check(&self, operation: Operation, client: &Slot) -> Result<(), IoError> {
        if operation.changes_disk() && self.is_read_only() {
            return Err(IoError::ReadOnly);
        }
        let is_within = self.disk().is_some_and(|disk| {
            disk.holds(operation.extent())
                && operation.part().is_none_or(|part| part.range().end <= disk.block_bytes)
        });
        is_within.then_some(()).ok_or(IoError::OutOfRange)?;
        self.check_fence(operation, client)
    }
}
