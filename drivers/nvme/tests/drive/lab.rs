//! A machine with one drive, whose driver sleeps as it does on bare metal.

use std::cell::RefMut;
use std::time::Duration;

use bareib_drive::{Drive, Profile};
use bareib_hosted::{Device, Machine, MachineConfig, Subnet};
use bareib_nvme::Nvme;
use bareib_platform::{
    Arena, BlockCompletion, BlockDevice, BlockError, BlockOperation, BlockRequest, BusAddress,
    DmaBuffer, DriveState, Extent, Instant, Lba, earliest,
};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
const PASS: Duration = Duration::from_micros(5);
const WAIT_LIMIT: Duration = Duration::from_secs(300);

pub(crate) fn profile(change: impl FnOnce(&mut Profile)) -> Profile {
    let mut profile = Profile::default();
    change(&mut profile);
    profile
}

pub(crate) fn extent(start: u64, blocks: u64) -> Extent {
    Extent { start: Lba(start), blocks }
}

pub(crate) fn write(start: u64, blocks: u64) -> BlockOperation {
    BlockOperation::Write { extent: extent(start, blocks), fua: false }
}

pub(crate) fn read(start: u64, blocks: u64) -> BlockOperation {
    BlockOperation::Read(extent(start, blocks))
}

pub(crate) struct Lab {
    pub(crate) machine: Machine,
    pub(crate) driver: Nvme<Device>,
    pub(crate) arena: Arena,
    pub(crate) notices: Vec<String>,
    pub(crate) completions: Vec<BlockCompletion>,
    /// The position among the disks of the one that requests go to.
    pub(crate) disk: usize,
    wake_at: Option<Instant>,
}

impl Lab {
    /// The driver has not been polled yet.
    pub(crate) fn new(profile: Profile, seed: u64) -> Self {
        let mut config = MachineConfig::default();
        (config.drives, config.seed, config.junk) = (vec![profile], seed, true);
        (config.memory_bytes, config.memory_address) = (4 << 20, BusAddress(7 << 32));
        let (machine, arena) = Subnet::new().add_machine(config).unwrap();
        Self::boot(machine, arena)
    }

    pub(crate) fn started(profile: Profile) -> Self {
        let mut lab = Self::new(profile, 0);
        lab.await_state(DriveState::Ready);
        lab
    }

    pub(crate) fn reboot_warm(self) -> Self {
        let arena = self.machine.reboot_warm().unwrap();
        Self::boot(self.machine, arena)
    }

    fn boot(machine: Machine, mut arena: Arena) -> Self {
        let driver = Nvme::new(machine.devices().remove(1), &mut arena).unwrap();
        let (notices, completions) = (Vec::new(), Vec::new());
        Self { machine, driver, arena, notices, completions, disk: 0, wake_at: Some(Instant::ZERO) }
    }

    pub(crate) fn drive(&self) -> RefMut<'_, Drive> {
        self.machine.drive(0)
    }

    pub(crate) fn now(&self) -> Instant {
        self.machine.subnet().now()
    }

    pub(crate) fn buffer(&mut self, bytes: usize, value: u8) -> Option<DmaBuffer> {
        let mut buffer = self.arena.dma(bytes, 4096).unwrap();
        buffer.fill(value);
        Some(buffer)
    }

    pub(crate) fn submit_at(
        &mut self,
        tag: u32,
        operation: BlockOperation,
        buffer: Option<DmaBuffer>,
        buffer_offset: usize,
    ) {
        let namespace = self.driver.disks()[self.disk].namespace;
        let request = BlockRequest { tag, namespace, operation, buffer, buffer_offset };
        self.driver.submit(self.now(), request);
        self.wake_at = Some(Instant::ZERO);
    }

    /// With a buffer of 4 KiB that is full of the tag.
    pub(crate) fn submit(&mut self, tag: u8, operation: BlockOperation) {
        let buffer = self.buffer(4096, tag);
        self.submit_at(tag.into(), operation, buffer, 0);
    }

    #[track_caller]
    pub(crate) fn finish(&mut self) -> BlockCompletion {
        self.run_until(|lab| !lab.completions.is_empty());
        self.completions.remove(0)
    }

    #[track_caller]
    pub(crate) fn run(&mut self, operation: BlockOperation) -> Result<(), BlockError> {
        self.submit(1, operation);
        self.finish().result
    }

    #[track_caller]
    pub(crate) fn await_state(&mut self, state: DriveState) -> Duration {
        self.run_until(|lab| lab.driver.state() == state)
    }

    #[track_caller]
    pub(crate) fn assert_said(&self, text: &str) {
        assert!(self.notices.iter().any(|it| it.contains(text)), "{text}: {:#?}", self.notices);
    }

    pub(crate) fn run_for(&mut self, duration: Duration) {
        let end = self.now() + duration;
        while self.now() < end {
            self.round(end);
        }
    }

    #[track_caller]
    pub(crate) fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) -> Duration {
        let start = self.now();
        while !is_done(self) {
            assert!(self.now() < start + WAIT_LIMIT, "not done: {:#?}", self.notices);
            self.round(start + WAIT_LIMIT);
        }
        self.now() - start
    }

    fn round(&mut self, limit: Instant) {
        let now = self.now();
        self.machine.poll_drives();
        let is_awake = self.machine.take_interrupt() || self.wake_at.is_some_and(|at| at <= now);
        if is_awake {
            self.pass(now);
        }
        assert_eq!(self.drive().take_violations(), []);
        let next = earliest([self.wake_at, self.machine.drives_poll_at(), Some(limit)]).unwrap();
        self.machine.subnet().advance_to(if is_awake { now + PASS } else { next });
    }

    fn pass(&mut self, now: Instant) {
        self.driver.poll(now);
        while let Some(completion) = self.driver.next_completion() {
            let is_abandoned = completion.result == Err(BlockError::Unavailable);
            if is_abandoned && self.driver.state() != DriveState::Ready {
                assert!(!self.drive().could_touch_buffers(), "a buffer came back too soon");
            }
            self.completions.push(completion);
        }
        let notices = std::iter::from_fn(|| self.driver.next_notice());
        self.notices.extend(notices.map(|notice| notice.to_string()));
        self.driver.ring();
        self.wake_at = if self.driver.arm() { Some(now) } else { self.driver.poll_at() };
    }
}
