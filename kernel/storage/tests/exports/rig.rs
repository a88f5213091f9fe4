//! A drive in memory, and a machine around it.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};

use bareib_platform::{
    Arena, BlockCompletion, BlockDevice, BlockError, BlockOperation, BlockRequest, DiskInfo,
    DriveState, Extent, Instant, Lba, NamespaceId, Report,
};
use bareib_storage::{
    AllowList, BUFFER_BYTES, Capacities, Client, Config, ExportName, IoError, Operation, Refusal,
    Source, Storage, Transports,
};

pub(crate) const BLOCK: usize = 512;
pub(crate) const BLOCKS: u64 = 2048;
pub(crate) const CLIENTS: usize = 8;
pub(crate) const PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2));
const DEPTH: usize = 16;

pub(crate) struct Drive {
    pub(crate) state: DriveState,
    pub(crate) starts: u64,
    pub(crate) disks: Vec<DiskInfo>,
    pub(crate) data: Vec<u8>,
    /// While set, requests stay in `held`.
    pub(crate) is_paused: bool,
    pub(crate) error: Option<BlockError>,
    pub(crate) held: VecDeque<BlockRequest>,
    pub(crate) seen: Vec<BlockOperation>,
}

impl Drive {
    pub(crate) fn new(serial: &str) -> Self {
        let disk = |namespace| {
            let mut disk = DiskInfo::new(NamespaceId(namespace), BLOCKS, BLOCK);
            (disk.model, disk.serial) =
                ("Test drive".try_into().unwrap(), serial.try_into().unwrap());
            disk
        };
        Self {
            state: DriveState::Ready,
            starts: 1,
            disks: vec![disk(1), disk(3)],
            data: vec![0; BLOCKS as usize * BLOCK],
            is_paused: false,
            error: None,
            held: VecDeque::new(),
            seen: Vec::new(),
        }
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
        self.state
    }
    fn starts(&self) -> u64 {
        self.starts
    }
    fn disks(&self) -> &[DiskInfo] {
        &self.disks
    }
    fn has_room(&self) -> bool {
        self.state == DriveState::Ready && self.held.len() < DEPTH
    }
    fn submit(&mut self, _: Instant, request: BlockRequest) {
        assert!(self.has_room());
        self.seen.push(request.operation);
        self.held.push_back(request);
    }
    fn ring(&mut self) {}
    fn arm(&mut self) -> bool {
        false
    }

    /// The newest first, since nothing may rely on the order.
    fn next_completion(&mut self) -> Option<BlockCompletion> {
        let request = if self.is_paused { None } else { self.held.pop_back() }?;
        let BlockRequest { tag, operation, mut buffer, buffer_offset, .. } = request;
        let data = buffer.as_mut().map_or(&mut [][..], |buffer| &mut buffer[buffer_offset..]);
        let disk = &self.disks[0];
        let range = |extent: Extent, limit| {
            assert!((1..=limit).contains(&extent.blocks), "{operation:?}");
            extent.start.0 as usize * BLOCK..(extent.start.0 + extent.blocks) as usize * BLOCK
        };
        match operation {
            _ if self.error.is_some() => {}
            BlockOperation::Read(extent) => {
                let range = range(extent, disk.max_transfer_blocks);
                data[..range.len()].copy_from_slice(&self.data[range]);
            }
            BlockOperation::Write { extent, .. } => {
                let range = range(extent, disk.max_transfer_blocks);
                self.data[range.clone()].copy_from_slice(&data[..range.len()]);
            }
            BlockOperation::WriteZeroes { extent, .. } => {
                self.data[range(extent, disk.max_zero_blocks)].fill(0)
            }
            BlockOperation::Deallocate(extent) => {
                self.data[range(extent, disk.max_deallocate_blocks)].fill(0xdd)
            }
            _ => {}
        }
        Some(BlockCompletion { tag, buffer, result: self.error.map_or(Ok(()), Err) })
    }
}

/// Exports called `a`, `b` and so on, open to [`PEER`].
pub(crate) fn config(sources: &[&str]) -> Config {
    let mut config = Config::default();
    config.access.allow = AllowList::parse("10.0.0.0/24");
    for (letter, text) in ('a'..).zip(sources) {
        let export = config.export(ExportName::parse(&letter.to_string()).unwrap()).unwrap();
        export.source = Some(Source::parse(text.trim_end_matches(",ro")).unwrap());
        export.is_read_only = text.ends_with(",ro");
    }
    config
}

pub(crate) fn extent(start: u64, blocks: u64) -> Extent {
    Extent { start: Lba(start), blocks }
}

pub(crate) fn write(start: u64, blocks: u64) -> Operation {
    Operation::Write { extent: extent(start, blocks), forced: false }
}

pub(crate) struct Rig {
    pub(crate) storage: Storage,
    pub(crate) drives: Vec<Drive>,
}

impl Rig {
    pub(crate) fn new(config: &Config, drives: impl Into<Vec<Drive>>) -> Self {
        let mut arena = Arena::identity_mapped(vec![0xee; 12 << 20].leak());
        let mut storage =
            Storage::new(&mut arena, config, Capacities::new(CLIENTS, 32, 64)).unwrap();
        storage.set_node_name("store");
        let mut rig = Self { storage, drives: drives.into() };
        rig.settle();
        rig
    }

    pub(crate) fn settle(&mut self) {
        loop {
            self.storage.collect(Instant::ZERO, &mut self.drives);
            let has_moved = self.storage.dispatch(Instant::ZERO, &mut self.drives);
            if !has_moved
                && self.drives.iter().all(|drive| drive.is_paused || drive.held.is_empty())
            {
                return;
            }
        }
    }

    pub(crate) fn attach(&mut self, export: usize) -> Result<Client, Refusal> {
        self.storage.attach(self.storage.exports()[export].id(), Transports::ISCSI, PEER)
    }

    pub(crate) fn submit(&mut self, client: &Client, operation: Operation, data: &[u8]) {
        let mut buffer = self.storage.take_buffer(client, BUFFER_BYTES).unwrap();
        buffer[..data.len()].copy_from_slice(data);
        self.storage.submit(Instant::ZERO, client, 0, operation, Some(buffer));
    }

    /// The next completion, with all of its buffer.
    pub(crate) fn finish(&mut self, client: &Client) -> Result<Vec<u8>, IoError> {
        self.settle();
        let completion = self.storage.next_completion(client).expect("nothing has ended");
        let buffer = completion.buffer.unwrap();
        let data = buffer.to_vec();
        self.storage.return_buffer(client, buffer);
        completion.result.map(|()| data)
    }

    pub(crate) fn run(
        &mut self,
        client: &Client,
        operation: Operation,
        data: &[u8],
    ) -> Result<Vec<u8>, IoError> {
        self.submit(client, operation, data);
        self.finish(client)
    }
}
