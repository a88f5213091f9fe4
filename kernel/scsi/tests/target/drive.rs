//! A drive in memory, which finishes its requests in any order.

use bareib_platform::{
    BlockCompletion, BlockDevice, BlockError, BlockOperation, BlockRequest, DiskInfo, DriveState,
    Extent, Instant, NamespaceId, Report,
};

/// What a failed read leaves in its buffer.
pub(crate) const STALE: u8 = 0xee;
pub(crate) const DEALLOCATED: u8 = 0xdd;

pub(crate) struct Drive {
    pub(crate) disk: DiskInfo,
    /// The first blocks. Later ones read as zeroes, and keep nothing.
    pub(crate) data: Vec<u8>,
    pub(crate) is_paused: bool,
    /// Requests that reach this block fail in this way, and so do flushes.
    pub(crate) fault: Option<(u64, BlockError)>,
    pub(crate) held: Vec<BlockRequest>,
    pub(crate) seen: Vec<BlockOperation>,
    pub(crate) random: fastrand::Rng,
}

impl Drive {
    pub(crate) fn new(blocks: u64, block_bytes: usize) -> Self {
        let mut disk = DiskInfo::new(NamespaceId(1), blocks, block_bytes);
        (disk.model, disk.serial) = ("Test drive".try_into().unwrap(), "S1".try_into().unwrap());
        (disk.max_deallocate_blocks, disk.max_zero_blocks) = (u64::MAX, u64::MAX);
        let data = vec![0; disk.bytes().min(4 << 20) as usize];
        let random = fastrand::Rng::with_seed(0);
        Self { disk, data, is_paused: false, fault: None, held: vec![], seen: vec![], random }
    }

    fn blocks(&mut self, extent: Extent) -> Result<&mut [u8], BlockError> {
        assert!(extent.blocks > 0 && self.disk.holds(extent), "{extent:?}");
        let range = extent.start.0..extent.start.0 + extent.blocks;
        if let Some((_, error)) = self.fault.filter(|(block, _)| range.contains(block)) {
            return Err(error);
        }
        let [start, end] = [range.start, range.end]
            .map(|it| self.data.len().min(it as usize * self.disk.block_bytes));
        Ok(&mut self.data[start..end])
    }

    fn perform(&mut self, operation: BlockOperation, buffer: &mut [u8]) -> Result<(), BlockError> {
        match operation {
            BlockOperation::Read(extent) => {
                let bytes = extent.blocks as usize * self.disk.block_bytes;
                let blocks = self.blocks(extent).inspect_err(|_| buffer.fill(STALE))?;
                buffer[..blocks.len()].copy_from_slice(blocks);
                buffer[blocks.len()..bytes].fill(0);
            }
            BlockOperation::Write { extent, .. } => {
                let blocks = self.blocks(extent)?;
                blocks.copy_from_slice(&buffer[..blocks.len()]);
            }
            BlockOperation::WriteZeroes { extent, .. } => self.blocks(extent)?.fill(0),
            BlockOperation::Deallocate(extent) => self.blocks(extent)?.fill(DEALLOCATED),
            _ => return self.fault.map_or(Ok(()), |(_, error)| Err(error)),
        }
        Ok(())
    }
}

impl BlockDevice for Drive {
    fn poll(&mut self, _: Instant) {}
    fn poll_at(&self) -> Option<Instant> {
        None
    }
    fn next_notice(&mut self) -> Option<Report> {
        None
    }
    fn state(&self) -> DriveState {
        DriveState::Ready
    }
    fn starts(&self) -> u64 {
        1
    }
    fn disks(&self) -> &[DiskInfo] {
        std::slice::from_ref(&self.disk)
    }
    fn has_room(&self) -> bool {
        true
    }
    fn submit(&mut self, _: Instant, request: BlockRequest) {
        self.seen.push(request.operation);
        self.held.push(request);
    }
    fn ring(&mut self) {}
    fn arm(&mut self) -> bool {
        false
    }

    fn next_completion(&mut self) -> Option<BlockCompletion> {
        if self.is_paused || self.held.is_empty() || self.random.u8(..3) == 0 {
            return None;
        }
        let BlockRequest { tag, operation, mut buffer, buffer_offset, .. } =
            self.held.swap_remove(self.random.usize(..self.held.len()));
        let data = buffer.as_mut().map_or(&mut [][..], |buffer| &mut buffer[buffer_offset..]);
        let result = self.perform(operation, data);
        Some(BlockCompletion { tag, buffer, result })
    }
}
