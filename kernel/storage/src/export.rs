//! One export: its rules, its disk, and the jobs that wait for it.

use core::fmt;
use core::net::IpAddr;

use bareib_platform::{Arena, DiskInfo, DmaBuffer, Fifo, Instant, Lba, OutOfMemory};

use crate::buffers::PAGE_BYTES;
use crate::client::Slot;
use crate::pool::{SPARE_BYTES, Saved};
use crate::ram::RamDisk;
use crate::unflushed::{MAX_WRITERS, Unflushed};
use crate::{
    Access, Allocation, BUFFER_BYTES, Cache, Credentials, DhchapKey, ExportConfig, ExportName,
    Fence, Identity, IoError, Operation, Refusal, Reservations, Source, Statistics, Transports,
    Unavailable, Volume,
};

/// An export's position in a machine's table. A volume's may be reused once it has been deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExportId(pub(crate) usize);

impl ExportId {
    /// For a table with [an entry for each export](crate::Storage::max_exports).
    pub fn index(self) -> usize {
        self.0
    }
}

/// The disk that an export has been given. It keeps it until the next boot, or until it is deleted.
#[derive(Clone)]
pub(crate) struct Disk {
    pub(crate) info: DiskInfo,
    pub(crate) identity: Identity,
    /// `None` for RAM.
    pub(crate) drive: Option<usize>,
    /// Where on its namespace it starts. Only a volume starts further on than at zero.
    pub(crate) start: Lba,
    /// Whether it is not the first of its drive's namespaces.
    pub(crate) is_numbered: bool,
    /// How many of the drive's cache losses have been taken in.
    pub(crate) cache_losses: u64,
}

/// A named disk, and who may reach it.
pub struct Export {
    id: ExportId,
    pub(crate) name: ExportName,
    /// Whether clients can ask for it. A pool's namespace and a vacancy for a volume are not listed.
    pub(crate) is_listed: bool,
    pub(crate) volume: Option<Volume>,
    pub(crate) rules_version: u64,
    pub(crate) source: Source,
    pub(crate) is_read_only: bool,
    pub(crate) access: Access,
    pub(crate) via: Transports,
    pub(crate) disk: Option<Disk>,
    pub(crate) ram: Option<RamDisk>,
    pub(crate) obstacle: Option<Unavailable>,
    /// What its settings must say, if that is the obstacle.
    pub(crate) proper_source: Option<Source>,
    /// The export through which its disk is written and reserved, if that is another one.
    pub(crate) twin_of: Option<ExportId>,
    pub(crate) reservations: Reservations,
    pub(crate) saved: Saved,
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
    /// Whether its jobs wait, because a change needs the drive to have none of them.
    pub(crate) is_held: bool,
    /// Where its writes also go, while it is being moved.
    pub(crate) mirror: Option<Lba>,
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
        let is_volume = matches!(source, Source::Pool(_));
        let is_cached =
            is_volume || (access.cache == Some(Cache::WriteBack) && !config.is_read_only);
        Ok(Self {
            id,
            name: config.name.clone(),
            is_listed: !is_volume && config.via != Some(Transports::empty()),
            volume: None,
            rules_version: 0,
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
            saved: Saved::Yes,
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
            spare: Some(arena.dma(if is_volume { SPARE_BYTES } else { BUFFER_BYTES }, PAGE_BYTES)?),
            is_held: false,
            mirror: None,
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

    /// What it has because it is a volume, if it is one.
    #[inline]
    pub fn volume(&self) -> Option<&Volume> {
        self.volume.as_ref()
    }

    /// The position of its drive, once it has one.
    pub fn drive(&self) -> Option<usize> {
        self.disk.as_ref()?.drive
    }

    /// A count that rises when its rules change, or when its ID stands for another volume. A login
    /// that takes several steps must fail if this is not the same at its end.
    pub fn rules_version(&self) -> u64 {
        self.rules_version
    }

    /// Its `allow=`, or else the node's.
    pub fn allow(&self) -> Option<&crate::AllowList> {
        self.access.allow.as_ref()
    }

    /// Its size and limits. Once they are known, as they are to any client, only a volume's size
    /// changes, and that only grows.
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
        match disk.drive.filter(|_| self.volume.is_none()) {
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
