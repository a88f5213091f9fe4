//! A machine with an export and its twin, and its initiators.

mod commands;
mod initiator;
mod sessions;

use std::net::{IpAddr, Ipv4Addr};

use bareib_platform::{Arena, Instant};
use bareib_scsi::{Command, Function, FunctionResponse, InitiatorPort, Lun, Scsi, TASK_WINDOW};
use bareib_storage::{
    AllowList, Cache, Capacities, Config, ExportName, Source, Storage, Transports, Usage,
};
use bareib_test_drive::Drive;

pub use self::commands::*;
pub use self::initiator::{Initiator, Outcome};
pub use self::sessions::{REGISTER, RESERVE, list};

const PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2));
const NOW: Instant = Instant::ZERO;
const MAX_PASSES: usize = 100_000;

pub struct Rig {
    pub storage: Storage,
    pub scsi: Scsi,
    pub drive: Drive,
    pub initiators: Vec<Initiator>,
    next_tag: u32,
}

impl Rig {
    /// `source` is as in the settings, or ends in `,writeback`. There are `shared` buffers beyond
    /// each client's two.
    pub fn new(arena: &mut Arena, source: &str, drive: Drive, shared: usize) -> Self {
        let mut config = Config::default();
        config.access.allow = AllowList::parse("10.0.0.0/24");
        let export = config.export(ExportName::parse("a").unwrap()).unwrap();
        let (source, flag) = source.split_once(',').unwrap_or((source, ""));
        (export.source, export.is_read_only) = (Some(Source::parse(source).unwrap()), flag == "ro");
        export.access.cache = (flag == "writeback").then_some(Cache::WriteBack);
        let twin = config.export(ExportName::parse("twin").unwrap()).unwrap();
        (twin.source, twin.is_read_only) = (Source::parse("nvme0"), true);
        let mut storage =
            Storage::new(arena, &config, Capacities::new(6, shared, shared * 16)).unwrap();
        storage.set_node_name("store");
        let scsi = Scsi::new(arena, &storage).unwrap();
        let mut rig = Self { storage, scsi, drive, initiators: Vec::new(), next_tag: 0 };
        rig.settle();
        rig
    }

    /// Opens a nexus for a new port, or another for one that has one. Fails if no client is free.
    pub fn open(&mut self, who: usize) -> Option<()> {
        let port = InitiatorPort::iscsi("iqn.2026-12.test:Host", [0, 0, 0, 0, 0xab, who as u8]);
        self.open_as(who, port.unwrap())
    }

    pub fn open_as(&mut self, who: usize, port: InitiatorPort) -> Option<()> {
        self.open_on(0, who, port)
    }

    /// Export 1 is a read-only one of the drive.
    pub fn open_on(&mut self, export: usize, who: usize, port: InitiatorPort) -> Option<()> {
        let id = self.storage.exports()[export].id();
        let client = self.storage.attach(id, Transports::ISCSI, PEER).ok()?;
        if who < self.initiators.len() {
            self.initiators.remove(who).close(&mut self.scsi, &mut self.storage);
        }
        let nexus =
            self.scsi.open(&mut self.storage, client, port, TASK_WINDOW - who % TASK_WINDOW);
        self.initiators.insert(who, Initiator::new(nexus));
        Some(())
    }

    /// Puts a command into an initiator's stream, with a new tag, which it returns.
    pub fn queue(&mut self, who: usize, mut command: Command, data: &[u8], overtakes: bool) -> u32 {
        self.next_tag += 1;
        command.tag = self.next_tag;
        self.initiators[who].queue(command, data.to_vec(), overtakes);
        command.tag
    }

    pub fn manage(&mut self, who: usize, lun: Lun, function: Function) -> Option<FunctionResponse> {
        self.scsi.manage(&mut self.storage, &self.initiators[who].nexus, 0, lun, function)
    }

    /// Returns whether a node would make another pass at once.
    pub fn pass(&mut self) -> bool {
        let drives = std::slice::from_mut(&mut self.drive);
        self.storage.collect(NOW, drives);
        self.scsi.poll(NOW, &mut self.storage);
        let mut has_moved = false;
        for initiator in &mut self.initiators {
            has_moved |= initiator.pass(&mut self.scsi, &mut self.storage);
        }
        has_moved |= self.storage.dispatch(NOW, drives);
        has_moved || self.drive.is_busy()
    }

    pub fn settle(&mut self) {
        assert!((0..MAX_PASSES).any(|_| !self.pass()), "the target never goes idle");
    }

    /// Insists that every task ends, and that nothing stays held.
    pub fn finish(&mut self) {
        self.drive.is_paused = false;
        self.initiators.iter_mut().for_each(|initiator| initiator.is_silent = false);
        self.settle();
        assert!(self.initiators.iter().all(Initiator::is_done), "a task is stuck");
        let usage = self.storage.usage();
        assert_eq!((usage.buffers, usage.operations), (0, 0));
    }

    pub fn close_all(&mut self) {
        self.initiators.drain(..).for_each(|it| it.close(&mut self.scsi, &mut self.storage));
        self.finish();
        assert_eq!(self.storage.usage(), Usage::default());
    }
}
