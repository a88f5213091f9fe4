//! A block device in memory, for the tests of the layers above a driver.
//!
//! It finishes its requests in a seeded order and at a seeded pace, and panics at one that breaks a
//! disk's limits. `bareib-drive` is the model for tests of the driver itself.

#![forbid(unsafe_code)]

use std::ops::Range;

use bareib_platform::{
    BlockCompletion, BlockDevice, BlockError, BlockOperation, BlockRequest, DiskInfo, DriveState,
    Extent, Instant, Lba, NamespaceId, Report,
};

/// What a failed read leaves in its buffer.
pub const STALE: u8 = 0xee;
/// What deallocated blocks hold.
pub const DEALLOCATED: u8 = 0xdd;
const MAX_DATA_BYTES: u64 = 8 << 20;

/// A drive whose every property a test can change at any time.
pub struct Drive {
    /// Whether it takes requests.
    pub state: DriveState,
    /// How often it has started.
    pub starts: u64,
    /// How often it has lost its cache.
    pub cache_losses: u64,
    /// They all have the same contents.
    pub disks: Vec<DiskInfo>,
    /// Those contents, which repeat on a disk that is larger.
    pub data: Vec<u8>,
    /// The most requests that it holds.
    pub depth: usize,
    /// While set, it finishes nothing.
    pub is_paused: bool,
    /// How many more requests it will finish.
    pub allowance: usize,
    /// Requests that touch these bytes fail.
    pub broken: Range<u64>,
    /// Whether flushes do.
    pub fails_flushes: bool,
    /// How they fail.
    pub error: BlockError,
    /// What it has not finished.
    pub held: Vec<BlockRequest>,
    /// All that it has been given.
    pub seen: Vec<BlockOperation>,
    /// Decides its order and pace.
    pub random: fastrand::Rng,
}

impl Drive {
    /// A healthy drive with the serial number `S1`, whose one disk is full of zeroes.
    pub fn new(blocks: u64, block_bytes: usize) -> Self {
        let mut disk = DiskInfo::new(NamespaceId(1), blocks, block_bytes);
        (disk.model, disk.serial) = ("Test drive".try_into().unwrap(), "S1".try_into().unwrap());
        (disk.max_deallocate_blocks, disk.max_zero_blocks) = (u64::MAX, u64::MAX);
        Self {
            state: DriveState::Ready,
            starts: 1,
            cache_losses: 0,
            data: vec![0; disk.bytes().min(MAX_DATA_BYTES) as usize],
            disks: vec![disk],
            depth: usize::MAX,
            is_paused: false,
            allowance: usize::MAX,
            broken: 0..0,
            fails_flushes: false,
            error: BlockError::Medium,
            held: Vec::new(),
            seen: Vec::new(),
            random: fastrand::Rng::with_seed(0),
        }
    }

    /// Gives it a copy of its first disk under another number.
    pub fn add_disk(&mut self, namespace: u32) {
        let mut disk = self.disks[0].clone();
        disk.namespace = NamespaceId(namespace);
        self.disks.push(disk);
    }

    /// Whether it has a request that it will finish.
    pub fn is_busy(&self) -> bool {
        !self.is_paused && self.allowance > 0 && !self.held.is_empty()
    }

    fn perform(&mut self, operation: BlockOperation, buffer: &mut [u8]) -> Result<(), BlockError> {
        let disk = &self.disks[0];
        let (extent, limit) = match operation {
            BlockOperation::Read(extent) | BlockOperation::Write { extent, .. } => {
                (extent, disk.max_transfer_blocks)
            }
            BlockOperation::WriteZeroes { extent, .. } => (extent, disk.max_zero_blocks),
            BlockOperation::Deallocate(extent) => (extent, disk.max_deallocate_blocks),
            _ => return if self.fails_flushes { Err(self.error) } else { Ok(()) },
        };
        assert!((1..=limit).contains(&extent.blocks) && disk.holds(extent), "{operation:?}");
        let [start, bytes] = [extent.start.0, extent.blocks].map(|it| it * disk.block_bytes as u64);
        if start.max(self.broken.start) < (start + bytes).min(self.broken.end) {
            if let BlockOperation::Read(_) = operation {
                buffer[..bytes as usize].fill(STALE);
            }
            return Err(self.error);
        }
        let size = self.data.len();
        let (after, from) = self.data.split_at_mut(start as usize % size);
        let first_bytes = from.len().min(bytes as usize);
        let second_bytes = after.len().min(bytes as usize - first_bytes);
        for (at, part) in [(0, &mut from[..first_bytes]), (first_bytes, &mut after[..second_bytes])]
        {
            match operation {
                BlockOperation::Read(_) => buffer[at..][..part.len()].copy_from_slice(part),
                BlockOperation::Write { .. } => part.copy_from_slice(&buffer[at..][..part.len()]),
                BlockOperation::Deallocate(_) => part.fill(DEALLOCATED),
                _ => part.fill(0),
            }
        }
        Ok(())
    }
}

impl BlockDevice for Drive {
    fn poll(&mut self, _: Instant) {}

    fn poll_at(&self) -> Option<Instant> {
        self.is_busy().then_some(Instant::ZERO)
    }

    fn next_notice(&mut self) -> Option<Report> {
        None
    }

    fn state(&self) -> DriveState {
        self.state
    }

    fn starts(&self) -> u64 {
        self.starts
    }

    fn cache_losses(&self) -> u64 {
        self.cache_losses
    }

    fn disks(&self) -> &[DiskInfo] {
        &self.disks
    }

    fn has_room(&self) -> bool {
        self.state == DriveState::Ready && self.held.len() < self.depth
    }

    fn submit(&mut self, _: Instant, request: BlockRequest) {
        assert!(self.has_room());
        self.seen.push(request.operation);
        self.held.push(request);
    }

    fn ring(&mut self) {}

    fn next_completion(&mut self) -> Option<BlockCompletion> {
        if !self.is_busy() || self.random.u8(..3) == 0 {
            return None;
        }
        self.allowance -= 1;
        let BlockRequest { tag, operation, mut buffer, buffer_offset, .. } =
            self.held.swap_remove(self.random.usize(..self.held.len()));
        let data = buffer.as_mut().map_or(&mut [][..], |buffer| &mut buffer[buffer_offset..]);
        let result = self.perform(operation, data);
        Some(BlockCompletion { tag, buffer, result })
    }

    fn arm(&mut self) -> bool {
        false
    }
}

/// So many blocks from `start`.
pub fn extent(start: u64, blocks: u64) -> Extent {
    Extent { start: Lba(start), blocks }
}

/// Bytes that depend only on `seed`.
pub fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut data);
    data
}
