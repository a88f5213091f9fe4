//! A stream in memory, and a machine around it.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use bareib_nbd::{CloseReason, Journal, Session, Stream};
use bareib_platform::{Arena, Instant};
use bareib_sockets::StreamError;
use bareib_storage::{
    AllowList, Cache, Capacities, Config, Credentials, ExportName, Source, Storage, Usage,
};
use bareib_test_drive::{Drive, noise};

use crate::messages::{FLAGS, STRUCTURED, go};

pub(crate) const BLOCK: usize = 4096;
pub(crate) const PIECE: usize = 128 << 10;
/// The drive is this large, but has only [`DATA_BYTES`] of contents, which repeat.
pub(crate) const DISK_BYTES: u64 = 8 << 40;
pub(crate) const DATA_BYTES: usize = 4 << 20;
pub(crate) const CLIENTS: usize = 3;
/// It may see `disk`, `ram`, `fixed` and `absent`.
pub(crate) const PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2));
/// It may see only `private`.
pub(crate) const OTHER_PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 1, 2));

/// The client's end of a connection.
pub(crate) struct Pipe {
    pub(crate) to_server: VecDeque<u8>,
    pub(crate) to_client: Vec<u8>,
    /// How many more bytes the server can receive, and send.
    pub(crate) receivable: usize,
    pub(crate) sendable: usize,
    /// What follows the last byte to the server. All but an orderly end also fail its sends.
    pub(crate) end: Option<StreamError>,
}

impl Stream for Pipe {
    fn receive(&mut self, out: &mut [u8]) -> Result<usize, StreamError> {
        if self.to_server.is_empty() {
            return self.end.map_or(Ok(0), Err);
        }
        let count = out.len().min(self.to_server.len()).min(self.receivable);
        std::io::Read::read_exact(&mut self.to_server, &mut out[..count]).unwrap();
        self.receivable -= count;
        Ok(count)
    }

    fn send(&mut self, bytes: &[u8]) -> Result<usize, StreamError> {
        self.end.filter(|&end| end != StreamError::Finished).map_or(Ok(()), Err)?;
        let count = bytes.len().min(self.sendable);
        self.to_client.extend_from_slice(&bytes[..count]);
        self.sendable -= count;
        Ok(count)
    }
}

pub(crate) struct Link {
    pub(crate) pipe: Pipe,
    pub(crate) session: Session,
    pub(crate) close_reason: Option<CloseReason>,
}

pub(crate) struct Rig {
    pub(crate) now: Instant,
    pub(crate) storage: Storage,
    pub(crate) drive: Drive,
    pub(crate) journal: Journal,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with_shared_buffers(16, 32)
    }

    pub(crate) fn with_shared_buffers(large: usize, small: usize) -> Self {
        let mut config = Config::default();
        config.access.allow = AllowList::parse("10.0.0.0/24");
        let sources = ["serial:S1", "ram:64K", "ram:64K", "nvme1", "ram:64K", "ram:64K"];
        let names = ["disk", "ram", "fixed", "absent", "private", "locked"];
        for (name, source) in names.into_iter().zip(sources) {
            let export = config.export(ExportName::parse(name).unwrap()).unwrap();
            (export.source, export.is_read_only) = (Source::parse(source), name == "fixed");
            export.access.cache = Some(Cache::WriteBack).filter(|_| name == "disk");
            export.access.allow = AllowList::parse("10.0.1.2").filter(|_| name == "private");
            export.access.chap = Credentials::parse("user:secret").filter(|_| name == "locked");
        }
        let bytes = (3 << 20) + large * PIECE + small * (8 << 10);
        let mut arena = Arena::without_devices(vec![0xee; bytes].leak());
        let capacities = Capacities::new(CLIENTS, large, small);
        let mut storage = Storage::new(&mut arena, &config, capacities).unwrap();
        storage.set_node_name("store");
        let data = noise(0, DATA_BYTES);
        let drive = Drive { data, ..Drive::new(DISK_BYTES / BLOCK as u64, BLOCK) };
        Self { now: Instant::ZERO, storage, drive, journal: Journal::default() }
    }

    pub(crate) fn dial(&self, peer: IpAddr) -> Link {
        let (to_server, to_client) = Default::default();
        let pipe =
            Pipe { to_server, to_client, receivable: usize::MAX, sendable: usize::MAX, end: None };
        Link { pipe, session: Session::new(self.now, peer), close_reason: None }
    }

    /// A connection in the transmission phase.
    pub(crate) fn open(&mut self, export: &str, is_structured: bool) -> Link {
        let (mut link, sessions) = (self.dial(PEER), self.journal.counters().nbd_sessions);
        let structured = if is_structured { STRUCTURED } else { &[] };
        self.say(&mut link, &[FLAGS, structured, &go(export)].concat());
        assert_eq!(self.journal.counters().nbd_sessions, sessions + 1);
        link
    }

    /// Sends `bytes`, and returns all that the server has said once it has come to rest.
    pub(crate) fn say(&mut self, link: &mut Link, bytes: &[u8]) -> Vec<u8> {
        link.pipe.to_server.extend(bytes);
        self.settle(link);
        std::mem::take(&mut link.pipe.to_client)
    }

    pub(crate) fn wait(&mut self, link: &mut Link, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.settle(link);
    }

    /// Runs passes for just as long as a node would stay awake.
    pub(crate) fn settle(&mut self, link: &mut Link) {
        assert!((0..100_000).any(|_| !self.pass(link)), "the server never comes to rest");
    }

    /// Returns whether there is more to do at once.
    pub(crate) fn pass(&mut self, link: &mut Link) -> bool {
        let drives = std::slice::from_mut(&mut self.drive);
        self.storage.collect(self.now, drives);
        let outcome =
            link.session.poll(self.now, &mut link.pipe, &mut self.storage, &mut self.journal);
        link.close_reason = outcome.err();
        let has_more = self.storage.dispatch(self.now, drives) || outcome == Ok(true);
        has_more || self.drive.is_busy()
    }

    pub(crate) fn log(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.journal.next_notice()).map(|line| line.to_string()).collect()
    }

    /// Resets the connection, and insists that nothing stays in use.
    #[track_caller]
    pub(crate) fn reset(&mut self, mut link: Link) {
        link.pipe.to_server.clear();
        (link.pipe.end, self.drive.allowance) = (Some(StreamError::Reset), usize::MAX);
        self.settle(&mut link);
        assert!(link.close_reason.is_some());
        assert_eq!(self.storage.usage(), Usage::default());
    }
}
