//! What the storage services ask of a drive.

use core::fmt;
use core::task::Poll;

use crate::{DmaBuffer, Health, Instant, Report};

/// The number of a block on a disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lba(pub u64);

/// Which of a drive's disks is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NamespaceId(pub u32);

impl fmt::Display for NamespaceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A run of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The first block.
    pub start: Lba,
    /// How many there are.
    pub blocks: u64,
}

/// One disk: what it is called, its size, and what it can do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskInfo {
    /// Its number on its drive.
    pub namespace: NamespaceId,
    /// The drive's model, as printable ASCII without spaces at either end.
    pub model: heapless::String<40>,
    /// The drive's serial number, likewise.
    pub serial: heapless::String<20>,
    /// Its size, which in bytes fits an `i64`.
    pub blocks: u64,
    /// The size of a block: a power of two from 512 to 4096.
    pub block_bytes: usize,
    /// The size in which the drive prefers to be written: a power of two, at least a block.
    pub physical_block_bytes: usize,
    /// The most blocks in one read or write. At least one.
    pub max_transfer_blocks: u64,
    /// The most blocks in one [`BlockOperation::Deallocate`], or zero if it has none.
    pub max_deallocate_blocks: u64,
    /// The most blocks in one [`BlockOperation::WriteZeroes`], or zero if it has none.
    pub max_zero_blocks: u64,
    /// Whether the drive can write zeroes by deallocating, which takes almost no time.
    pub zeroes_can_deallocate: bool,
    /// Whether a write without FUA can be lost until a flush.
    pub has_volatile_cache: bool,
    /// Whether the drive is known to leave a write with FUA in that cache too.
    pub ignores_fua: bool,
    /// Whether the drive refuses all writes.
    pub is_write_protected: bool,
}

impl DiskInfo {
    /// A nameless disk that can only read, write and flush, in any size.
    pub fn new(namespace: NamespaceId, blocks: u64, block_bytes: usize) -> Self {
        Self {
            namespace,
            model: heapless::String::new(),
            serial: heapless::String::new(),
            blocks,
            block_bytes,
            physical_block_bytes: block_bytes,
            max_transfer_blocks: u64::MAX,
            max_deallocate_blocks: 0,
            max_zero_blocks: 0,
            zeroes_can_deallocate: false,
            has_volatile_cache: true,
            ignores_fua: false,
            is_write_protected: false,
        }
    }

    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.blocks * self.block_bytes as u64
    }

    /// Whether all of `extent` lies on the disk.
    #[inline]
    pub fn holds(&self, extent: Extent) -> bool {
        extent.start.0.checked_add(extent.blocks).is_some_and(|end| end <= self.blocks)
    }
}

/// What a drive is to do. An extent is not empty, lies on the disk and keeps to its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockOperation {
    /// Fills the buffer.
    Read(Extent),
    /// Writes the buffer.
    Write {
        /// Where.
        extent: Extent,
        /// Force unit access: it completes only once it would survive a power cut.
        fua: bool,
    },
    /// Completes once every write that had completed before would survive a power cut.
    Flush,
    /// Says that the blocks are no longer needed. They may read as anything afterwards.
    Deallocate(Extent),
    /// Makes the blocks read as zeroes.
    WriteZeroes {
        /// Where.
        extent: Extent,
        /// As for a write.
        fua: bool,
        /// Whether the drive may also deallocate them.
        may_deallocate: bool,
    },
}

/// An operation on its way to a drive.
#[derive(Debug)]
pub struct BlockRequest {
    /// Comes back in the completion.
    pub tag: u32,
    /// The disk.
    pub namespace: NamespaceId,
    /// What to do.
    pub operation: BlockOperation,
    /// For a read or a write.
    pub buffer: Option<DmaBuffer>,
    /// Where in the buffer the data starts. Its bus address is a multiple of 512.
    pub buffer_offset: usize,
}

/// A request that the drive has finished with.
#[derive(Debug)]
pub struct BlockCompletion {
    /// That of the request.
    pub tag: u32,
    /// The request's buffer. After a failed read its contents are arbitrary.
    pub buffer: Option<DmaBuffer>,
    /// Whether it was done.
    pub result: Result<(), BlockError>,
}

/// Why a drive did not do what was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BlockError {
    /// The blocks cannot be read or written.
    #[error("medium error")]
    Medium,
    /// A thinly provisioned drive is full.
    #[error("the drive is full")]
    NoSpace,
    /// The drive reported any other error.
    #[error("the drive reported an error")]
    Device,
    /// The drive is being reset, and the same request may well succeed later.
    #[error("the drive is not ready")]
    NotReady,
    /// The drive did not answer, has failed or is gone.
    #[error("the drive does not answer")]
    Unavailable,
}

/// Whether a drive takes requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DriveState {
    /// It is starting or being reset. That ends in bounded time, so requests may wait for it.
    Starting,
    /// It does.
    Ready,
    /// It did not start. It stays so through any further attempts, until one succeeds.
    Failed,
}

/// A polled drive with any number of disks. No call blocks.
///
/// **Every request comes back in exactly one [`BlockCompletion`]**, in bounded time, whatever happens
/// to the drive, and only once the drive can no longer touch its buffer or carry it out. Requests
/// that are outstanding together run in any order.
pub trait BlockDevice {
    /// Advances start-up, timeouts and recovery.
    fn poll(&mut self, now: Instant);

    /// When [`poll`](Self::poll) next has something to do that no interrupt will announce.
    fn poll_at(&self) -> Option<Instant>;

    /// The next line for the log.
    fn next_notice(&mut self) -> Option<Report>;

    /// Whether it takes requests.
    fn state(&self) -> DriveState;

    /// How often it has become [`DriveState::Ready`]. [`disks`](Self::disks) changes only with this.
    fn starts(&self) -> u64;

    /// How often it may have lost what was in its volatile cache. The count rises before any
    /// request that ran after the loss comes back.
    fn cache_losses(&self) -> u64;

    /// The disks that can be used, as found at its last start, in the order of their numbers.
    fn disks(&self) -> &[DiskInfo];

    /// Whether it takes another request now. Never unless it is [`DriveState::Ready`].
    fn has_room(&self) -> bool;

    /// Queues a request. The drive need not see it until [`ring`](Self::ring).
    ///
    /// # Panics
    ///
    /// If there is no room, or the buffer is too short for the operation.
    fn submit(&mut self, now: Instant, request: BlockRequest);

    /// Tells the drive of everything submitted and consumed since the last call.
    fn ring(&mut self);

    /// The next request to come back.
    fn next_completion(&mut self) -> Option<BlockCompletion>;

    /// Asks the drive for its health, or takes the answer. That comes as a completion does, with an
    /// interrupt. `None` if the drive does not tell.
    fn poll_health(&mut self) -> Poll<Option<Health>> {
        Poll::Ready(None)
    }

    /// Whether the drive has announced a change of its health, which
    /// [`poll_health`](Self::poll_health) has yet to ask about.
    fn has_health_event(&self) -> bool {
        false
    }

    /// Asks for an interrupt at the next completion. Returns whether one is waiting already.
    #[must_use]
    fn arm(&mut self) -> bool;
}
