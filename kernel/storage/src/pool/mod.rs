//! Pools: namespaces that the appliance divides into volumes. `docs/pool-format.md` has their layout.
//!
//! The records in a pool's first partition say what its volumes are. The GPT is made from them, for
//! other systems to read. A change is prepared where no volume lies, and takes effect when the
//! records have been saved, so a power cut leaves the old state or the new.

mod change;
mod lane;
mod loading;
mod preparation;
mod records;
mod requests;
mod saving;
mod table;
mod volume;

use core::fmt;
use core::ops::Range;
use core::time::Duration;

use bareib_platform::{Arena, DiskInfo, Instant, OutOfMemory};
use gpt_disk_types::Guid;

pub(crate) use self::change::Change;
pub use self::change::{ChangeError, Progress};
use self::lane::Lane;
use self::loading::Loading;
use self::records::{COPY_BYTES, Record};
use self::saving::Saving;
use self::table::REGION_BYTES;
pub use self::volume::Volume;
pub(crate) use self::volume::{SPARE_BYTES, Saved};
use crate::{Client, Export, ExportId, IoError, Source, Storage, Unavailable, size};

/// The most volumes of one machine, over all its pools.
pub const MAX_VOLUMES: usize = 128;
/// Volumes start at multiples of this, and their sizes are multiples of it.
pub const VOLUME_UNIT_BYTES: u64 = 1 << 20;

/// Where the two copies of the records are, which together are partition 1.
const COPY_STARTS: [u64; 2] = [VOLUME_UNIT_BYTES, VOLUME_UNIT_BYTES + COPY_BYTES as u64];
const VOLUMES_START: u64 = COPY_STARTS[1] + COPY_BYTES as u64;
/// A pool's image holds the two copies of the GPT, and then one of the records.
const RECORDS_OFFSET: usize = 2 * REGION_BYTES;
/// How soon a load or a save that has failed is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// About how much memory so many pools take, with their volumes and what transports keep for those.
pub(crate) fn memory_bytes(pools: usize) -> u64 {
    if pools == 0 { 0 } else { (20 + 5 * pools as u64) << 20 }
}

/// Why a pool has no volumes to offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PoolFault {
    /// Its namespace cannot be used.
    #[error(transparent)]
    Drive(Unavailable),
    /// Its records are being read.
    #[error("it is being read")]
    Loading,
    /// Nothing says that it has ever been a pool.
    #[error("it is not formatted; `pool init` does that")]
    Unformatted,
    /// It is a pool, but cannot be trusted.
    #[error("it is damaged, and is left untouched: {0}")]
    Damaged(&'static str),
    /// A later release has written it.
    #[error("it has format {0}, which needs a later release, and is left untouched")]
    Newer(u32),
    /// The machine's other pools have left no room for its volumes.
    #[error("with its volumes there would be more than {MAX_VOLUMES}")]
    TooManyVolumes,
    /// The drive has failed a read. It is tried again.
    #[error("it cannot be read: {0}")]
    Unreadable(IoError),
}

/// What a pool is reading or writing for itself.
enum Task {
    Loading(Loading),
    Saving(Saving),
}

pub(crate) struct Pool {
    /// The whole namespace, which no transport serves.
    client: Client,
    /// `None` once it has been loaded or formatted.
    fault: Option<PoolFault>,
    guid: Guid,
    /// The highest that a copy of the records may have.
    generation: u64,
    /// The checksum of the one table that a copy of the GPT may have in place of the current one.
    other_table: u32,
    /// Whether the GPT has yet to replace whatever was on the drive.
    is_formatting: bool,
    /// Whether the records, and the GPT, must be written although nothing has changed.
    needs_records: bool,
    needs_tables: bool,
    /// The copy of the records, and of the GPT, that is written first: the one that may be bad.
    first_copy: usize,
    first_table: usize,
    /// Why the last save failed, if it did.
    failure: Option<IoError>,
    retry_at: Option<Instant>,
    task: Option<Task>,
    /// One for `task`, and one for preparing a change.
    lanes: [Lane; 2],
    image: &'static mut [u8],
}

impl Pool {
    pub(crate) fn new(arena: &mut Arena, client: Client) -> Result<Self, OutOfMemory> {
        Ok(Self {
            client,
            fault: Some(PoolFault::Loading),
            guid: Guid::ZERO,
            generation: 0,
            other_table: 0,
            is_formatting: false,
            needs_records: false,
            needs_tables: false,
            first_copy: 0,
            first_table: 0,
            failure: None,
            retry_at: None,
            task: None,
            lanes: [Lane::new(arena)?, Lane::new(arena)?],
            image: arena.bytes(RECORDS_OFFSET + COPY_BYTES)?,
        })
    }

    pub(crate) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }
}

/// The bytes of a namespace that volumes can have. The last whole unit is left to the GPT.
fn volume_area(disk: &DiskInfo) -> Range<u64> {
    let end = (disk.bytes() / VOLUME_UNIT_BYTES).saturating_sub(1) * VOLUME_UNIT_BYTES;
    VOLUMES_START..end.max(VOLUMES_START)
}

/// How a pool is. It displays as a line for people.
#[derive(Clone, Copy)]
pub struct PoolStatus<'a> {
    storage: &'a Storage,
    index: usize,
}

impl<'a> PoolStatus<'a> {
    /// The NAME of its `pool.NAME=`.
    pub fn name(&self) -> &'a str {
        self.namespace().name()
    }

    /// The value of that setting.
    pub fn source(&self) -> &'a Source {
        self.namespace().source()
    }

    /// Why it cannot be used, if it cannot.
    pub fn fault(&self) -> Option<PoolFault> {
        self.namespace().obstacle.map(PoolFault::Drive).or(self.pool().fault)
    }

    /// Why its records could not be saved. Its volumes are still served, but cannot be changed.
    pub fn failure(&self) -> Option<IoError> {
        self.pool().failure
    }

    /// How much its volumes can have together, or zero while it cannot be used.
    pub fn bytes(&self) -> u64 {
        let area = self.area();
        area.end - area.start
    }

    /// How much of that no volume has.
    pub fn free_bytes(&self) -> u64 {
        self.gaps().map(|gap| gap.end - gap.start).sum()
    }

    /// The size of the largest volume that would fit, since a partition is in one piece.
    pub fn largest_free_bytes(&self) -> u64 {
        self.gaps().map(|gap| gap.end - gap.start).max().unwrap_or(0)
    }

    /// Its volumes, served or not.
    pub fn volumes(&self) -> impl Iterator<Item = &'a Export> + Clone + use<'a> {
        let index = self.index;
        self.storage.volumes().filter(move |it| it.volume().is_some_and(|it| it.pool == index))
    }

    fn pool(&self) -> &'a Pool {
        &self.storage.pools[self.index]
    }

    fn namespace(&self) -> &'a Export {
        self.storage.export(self.pool().client.export)
    }

    fn records(&self) -> impl Iterator<Item = &'a Record> + Clone + use<'a> {
        self.volumes().filter_map(|export| Some(&export.volume()?.record))
    }

    fn area(&self) -> Range<u64> {
        self.namespace().disk().filter(|_| self.pool().fault.is_none()).map_or(0..0, volume_area)
    }

    /// The free ranges, in order.
    fn gaps(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let area = self.area();
        let mut taken: heapless::Vec<_, { MAX_VOLUMES + 1 }> =
            self.records().map(Record::range).collect();
        taken.sort_unstable_by_key(|range| range.start);
        taken.extend(Some(area.end..area.end));
        let gaps = taken
            .into_iter()
            .scan(area.start, |start, next| Some(core::mem::replace(start, next.end)..next.start));
        gaps.filter(|gap| !gap.is_empty())
    }
}

impl fmt::Display for PoolStatus<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(fault) = self.fault() {
            return write!(f, "{} is not in use: {fault}", self.source());
        }
        let (whole, free) = (size(self.bytes()), size(self.free_bytes()));
        write!(f, "{}, {} volumes, {free} of {whole} free", self.source(), self.volumes().count())?;
        self.failure().map_or(Ok(()), |error| write!(f, "; its records cannot be saved: {error}"))
    }
}

impl Storage {
    /// Every pool of the settings.
    pub fn pools(&self) -> impl Iterator<Item = PoolStatus<'_>> + Clone {
        (0..self.pools.len()).map(|index| self.pool(index))
    }

    /// The pool whose namespace this is, if it is one's.
    pub fn pool_on(&self, id: ExportId) -> Option<PoolStatus<'_>> {
        self.pools().find(|it| it.namespace().id() == id)
    }

    fn pool(&self, index: usize) -> PoolStatus<'_> {
        PoolStatus { storage: self, index }
    }

    /// The namespace of a pool that has got as far as to use it.
    fn pool_disk(&self, index: usize) -> &DiskInfo {
        self.pool(index).namespace().disk().expect("it has been bound")
    }

    /// Has the log say how a pool is now.
    fn announce_pool(&mut self, index: usize) {
        self.exports[self.pools[index].client.export.0].has_changed = true;
        self.has_changed_export = true;
    }

    /// Moves on whatever the pools have under way.
    #[inline]
    pub(crate) fn poll_pools(&mut self, now: Instant) {
        if self.has_pool_work || self.pools.iter().any(|it| it.retry_at.is_some_and(|at| at <= now))
        {
            self.advance_pools(now);
        }
    }

    #[cold]
    fn advance_pools(&mut self, now: Instant) {
        self.has_pool_work = false;
        (0..self.pools.len()).for_each(|index| self.collect_lanes(index));
        self.advance_change(now);
        for index in 0..self.pools.len() {
            self.pools[index].retry_at.take_if(|at| *at <= now);
            if self.pools[index].task.is_none() {
                self.pools[index].task = self.next_task(index);
            }
            self.pools[index].task = match self.pools[index].task.take() {
                Some(Task::Loading(it)) => self.advance_loading(now, index, it).map(Task::Loading),
                Some(Task::Saving(it)) => self.advance_saving(now, index, it).map(Task::Saving),
                None => continue,
            };
            self.has_pool_work = true;
            self.has_progress |= self.pools[index].task.is_none();
        }
    }

    fn next_task(&mut self, index: usize) -> Option<Task> {
        let (status, pool) = (self.pool(index), &self.pools[index]);
        let is_due = pool.retry_at.is_none() && status.namespace().obstacle.is_none();
        let is_awaited = self.change.as_ref().is_some_and(|it| it.is_committing(index))
            || status.volumes().any(|it| it.saved == Saved::No);
        match pool.fault {
            // The volume's export does not say yet what has been saved.
            _ if self.change.as_ref().is_some_and(|it| it.is_settling(index)) => None,
            _ if is_awaited => Some(Task::Saving(self.begin_saving(index))),
            Some(PoolFault::Loading | PoolFault::Unreadable(_)) if is_due => {
                Some(Task::Loading(Loading::default()))
            }
            None if pool.needs_records && is_due => Some(Task::Saving(self.begin_saving(index))),
            _ => None,
        }
    }
}
