//! A machine around drives in memory.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use bareib_platform::{Arena, Instant};
use bareib_storage::{
    AllowList, BUFFER_BYTES, Capacities, Client, Config, ExportName, IoError, Operation, Refusal,
    Source, Storage, Transports,
};
use bareib_test_drive::Drive;
pub(crate) use bareib_test_drive::extent;

pub(crate) const BLOCK: usize = 512;
pub(crate) const BLOCKS: u64 = 2048;
pub(crate) const CLIENTS: usize = 8;
pub(crate) const PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2));
const DEPTH: usize = 16;

/// A drive with the namespaces 1 and 3, which can neither deallocate nor write zeroes.
pub(crate) fn drive(serial: &str) -> Drive {
    let mut drive = Drive { depth: DEPTH, ..Drive::new(BLOCKS, BLOCK) };
    let disk = &mut drive.disks[0];
    (disk.max_deallocate_blocks, disk.max_zero_blocks) = (0, 0);
    disk.serial = serial.try_into().unwrap();
    drive.add_disk(3);
    drive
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

pub(crate) fn write(start: u64, blocks: u64) -> Operation {
    Operation::Write { extent: extent(start, blocks), fua: false }
}

pub(crate) struct Rig {
    pub(crate) storage: Storage,
    pub(crate) drives: Vec<Drive>,
    pub(crate) now: Instant,
}

impl Rig {
    pub(crate) fn new(config: &Config, drives: impl Into<Vec<Drive>>) -> Self {
        let mut arena = Arena::without_devices(vec![0xee; 12 << 20].leak());
        let mut storage =
            Storage::new(&mut arena, config, Capacities::new(CLIENTS, 32, 64)).unwrap();
        storage.set_node_name("store");
        let mut rig = Self { storage, drives: drives.into(), now: Instant::ZERO };
        rig.settle();
        rig
    }

    pub(crate) fn settle(&mut self) {
        loop {
            self.storage.collect(self.now, &mut self.drives);
            let has_moved = self.storage.dispatch(self.now, &mut self.drives);
            if !has_moved && !self.drives.iter().any(Drive::is_busy) {
                return;
            }
        }
    }

    pub(crate) fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.settle();
        }
    }

    /// The one timer that an idle node has, which is due on each minute.
    pub(crate) fn next_health_reading(&self) -> Option<Instant> {
        let minutes = (self.now - Instant::ZERO).as_secs() / 60 + 1;
        Some(Instant::ZERO + Duration::from_mins(minutes))
    }

    pub(crate) fn attach(&mut self, export: usize) -> Result<Client, Refusal> {
        self.storage.attach(self.storage.exports()[export].id(), Transports::ISCSI, PEER)
    }

    /// A client of the first export, from 10.0.0.`host`.
    pub(crate) fn attach_nbd(&mut self, host: u8) -> Client {
        let peer = [10, 0, 0, host].into();
        self.storage.attach(self.storage.exports()[0].id(), Transports::NBD, peer).unwrap()
    }

    pub(crate) fn log(&mut self) -> Vec<String> {
        let notices = std::iter::from_fn(|| self.storage.next_notice(self.now));
        notices.map(|(export, line)| format!("{}: {line}", export.index())).collect()
    }

    pub(crate) fn submit(&mut self, client: &Client, operation: Operation, data: &[u8]) {
        let mut buffer = self.storage.take_buffer(client, BUFFER_BYTES).unwrap();
        buffer[..data.len()].copy_from_slice(data);
        self.storage.submit(self.now, client, 0, operation, Some(buffer));
    }

    /// The next completion, with all of its buffer.
    pub(crate) fn finish(&mut self, client: &Client) -> Result<Vec<u8>, IoError> {
        self.settle();
        let completion = self.storage.next_completion(client).expect("nothing has ended");
        let data = completion.buffer.as_deref().unwrap_or_default().to_vec();
        completion.buffer.into_iter().for_each(|it| self.storage.return_buffer(client, it));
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
