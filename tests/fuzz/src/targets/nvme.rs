//! The NVMe driver, facing corrupt data from a drive: in its configuration space, its registers,
//! its Identify pages and its completions.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use bareib_connectx::{Bus, DmaError};
use bareib_drive::{Drive, Fault, Opcode, Profile, Status};
use bareib_nvme::{LONGEST_STALL, Nvme};
use bareib_platform::{
    BlockDevice, BlockOperation, BlockRequest, BufferPool, BusAddress, DiskInfo, Extent, Instant,
    Lba, MsiMessage, PciFunction, Registers, earliest,
};

use crate::Target;
use crate::corruption::{Corruption, corrupt};
use crate::input::Input;
use crate::memory::Memory;

pub(super) const TARGET: Target = Target { name: "nvme", run, seeds, quick_cases: 1000 };

const BUFFER_BYTES: usize = 16 << 10;
/// More than any sound start takes. Corrupt data can keep the driver scanning for longer.
const MAX_ROUNDS: usize = 5000;
const FAULTS: [Fault; 9] = [
    Fault::Hang,
    Fault::Stall,
    Fault::Fatal,
    Fault::Wedge,
    Fault::NeverReady,
    Fault::Remove,
    Fault::Lose(Opcode::READ),
    Fault::Fail(Opcode::WRITE, Status::NOT_READY),
    Fault::Fail(Opcode::IDENTIFY, Status::INTERNAL_ERROR),
];

const CORRUPT: u8 = 0;
const WAIT: u8 = 1;
const REQUEST: u8 = 2;
const FAULT: u8 = 3;
const REPAIR: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Channel {
    Config,
    Register,
    Page,
    Completion,
}

struct Wires {
    memory: Memory,
    corruptions: Vec<Corruption<Channel>>,
}

impl Wires {
    fn corrupted(&mut self, channel: Channel, value: u32) -> u32 {
        let mut bytes = value.to_le_bytes();
        corrupt(&mut self.corruptions, channel, &mut bytes);
        u32::from_le_bytes(bytes)
    }
}

impl Bus for Wires {
    fn read(&mut self, address: BusAddress, into: &mut [u8]) -> Result<(), DmaError> {
        self.memory.read(address, into)
    }

    fn write(&mut self, address: BusAddress, bytes: &[u8]) -> Result<(), DmaError> {
        let channel = if bytes.len() == 16 { Channel::Completion } else { Channel::Page };
        corrupt(&mut self.corruptions, channel, self.memory.write(address, bytes)?);
        Ok(())
    }

    fn interrupt(&mut self, _: u16) {}
}

struct Machine {
    drive: Drive,
    wires: Wires,
    now: Instant,
}

impl Machine {
    fn poll(&mut self) {
        self.drive.poll(self.now, &mut self.wires);
    }
}

/// The function, or its BAR with this index.
struct Port(Rc<RefCell<Machine>>, u8);

impl PciFunction for Port {
    type Bar = Self;

    fn read_config(&self, offset: u16) -> u32 {
        let Machine { drive, wires, now } = &mut *self.0.borrow_mut();
        wires.corrupted(Channel::Config, drive.read_config(*now, offset))
    }

    fn write_config(&self, offset: u16, value: u32) {
        let Machine { drive, now, .. } = &mut *self.0.borrow_mut();
        drive.write_config(*now, offset, value);
    }

    fn map_bar(&mut self, index: u8) -> Option<Self> {
        self.0.borrow().drive.bar_bytes(index).map(|_| Self(self.0.clone(), index))
    }

    fn wake_message(&self) -> MsiMessage {
        MsiMessage { address: 0xfee0_0000, data: 0x30 }
    }
}

impl Registers for Port {
    fn size_bytes(&self) -> usize {
        self.0.borrow().drive.bar_bytes(self.1).unwrap()
    }

    fn read32(&self, offset: usize) -> u32 {
        assert!(offset.is_multiple_of(4) && offset < self.size_bytes());
        let Machine { drive, wires, now } = &mut *self.0.borrow_mut();
        wires.corrupted(Channel::Register, drive.read_register(*now, self.1, offset))
    }

    fn write32(&self, offset: usize, value: u32) {
        assert!(offset.is_multiple_of(4) && offset < self.size_bytes());
        let Machine { drive, now, .. } = &mut *self.0.borrow_mut();
        drive.write_register(*now, self.1, offset, value);
    }

    fn write64(&self, _: usize, _: u64) {
        panic!("not every drive takes a 64-bit access");
    }
}

struct Lab {
    machine: Rc<RefCell<Machine>>,
    driver: Nvme<Port>,
    buffers: BufferPool,
    outstanding: BTreeSet<u32>,
    has_succeeded: bool,
}

impl Lab {
    /// Returns whether it got to the end of `duration`.
    fn run_for(&mut self, duration: Duration) -> bool {
        let end = self.machine.borrow().now + duration;
        (0..MAX_ROUNDS).any(|_| self.round(end))
    }

    fn round(&mut self, end: Instant) -> bool {
        let now = self.machine.borrow().now;
        self.driver.poll(now);
        while let Some(completion) = self.driver.next_completion() {
            assert!(self.outstanding.remove(&completion.tag), "a request came back twice");
            self.buffers.put(completion.buffer.expect("its buffer comes with it"));
            self.has_succeeded |= completion.result.is_ok();
        }
        while let Some(notice) = self.driver.next_notice() {
            assert!(!notice.to_string().contains(char::is_control), "{notice:?}");
        }
        self.driver.disks().iter().for_each(check);
        self.driver.ring();
        self.machine.borrow_mut().poll();
        let wake_at = if self.driver.arm() { Some(now) } else { self.driver.poll_at() };
        let mut machine = self.machine.borrow_mut();
        machine.now = now.max(earliest([wake_at, machine.drive.poll_at(), Some(end)]).unwrap());
        now >= end
    }

    fn request(&mut self, tag: u32, input: &mut Input) {
        let (kind, count, place) = (input.u8(..5), input.u64(1..=32), input.u8(..));
        let disks = self.driver.disks();
        let Some(disk) = disks.get(usize::from(place) % disks.len().max(1)) else { return };
        let blocks =
            count.min((BUFFER_BYTES / disk.block_bytes) as u64).min(disk.max_transfer_blocks);
        let (extent, fua) = (Extent { start: Lba(place.into()), blocks }, place % 2 == 0);
        let operation = match kind {
            0 => BlockOperation::Read(extent),
            1 => BlockOperation::Write { extent, fua },
            2 => BlockOperation::Flush,
            3 => BlockOperation::Deallocate(extent),
            _ => BlockOperation::WriteZeroes { extent, fua, may_deallocate: true },
        };
        if self.driver.has_room() && self.buffers.idle() > 0 {
            let (namespace, buffer) = (disk.namespace, self.buffers.take());
            let request = BlockRequest { tag, namespace, operation, buffer, buffer_offset: 0 };
            self.driver.submit(self.machine.borrow().now, request);
            self.outstanding.insert(tag);
        }
    }
}

/// What [`DiskInfo`] promises.
fn check(disk: &DiskInfo) {
    assert!([512, 1024, 2048, 4096].contains(&disk.block_bytes) && disk.max_transfer_blocks > 0);
    assert!(
        disk.physical_block_bytes.is_power_of_two()
            && disk.physical_block_bytes >= disk.block_bytes
    );
    assert!(i64::try_from(disk.bytes()).is_ok_and(|bytes| bytes > 0));
    assert!(![0, u32::MAX].contains(&disk.namespace.0));
    for text in [disk.serial.as_str(), disk.model.as_str()] {
        assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text == text.trim());
    }
}

fn corruption(input: &mut Input) -> Corruption<Channel> {
    Corruption {
        channel: input.pick(&[
            Channel::Config,
            Channel::Register,
            Channel::Page,
            Channel::Completion,
        ]),
        skipped: input.u8(..64),
        times: 1,
        offset: input.usize(..1024),
        bytes: (0..input.u8(1..=8)).map(|_| input.u8(..)).collect(),
    }
}

fn run(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    let seed = input.u8(..).into();
    let drive = Drive::new(Profile::random(&mut fastrand::Rng::with_seed(seed), 1 << 21), seed);
    // SAFETY: the lab holds all that is cut from the arena, and the memory lasts as long as it does.
    let (memory, mut arena) = unsafe { Memory::new() };
    let wires = Wires { memory, corruptions: Vec::new() };
    let machine = Rc::new(RefCell::new(Machine { drive, wires, now: Instant::ZERO }));
    let port = Port(machine.clone(), 0);
    [0x10, 0x20].into_iter().for_each(|bar| port.write_config(bar, u32::from(bar) << 24));
    let mut step = input.step(REPAIR + 1);
    while step == Some(CORRUPT) {
        machine.borrow_mut().wires.corruptions.push(corruption(&mut input));
        step = input.step(REPAIR + 1);
    }
    let mut lab = Lab {
        driver: Nvme::new(port, &mut arena).unwrap(),
        buffers: BufferPool::aligned(&mut arena, 16, BUFFER_BYTES, 512).unwrap(),
        machine: machine.clone(),
        outstanding: BTreeSet::new(),
        has_succeeded: false,
    };
    for tag in 0..200 {
        match step {
            None => break,
            Some(CORRUPT) => machine.borrow_mut().wires.corruptions.push(corruption(&mut input)),
            Some(WAIT) => _ = lab.run_for(input.pause()),
            Some(REQUEST) => lab.request(tag, &mut input),
            Some(FAULT) => machine.borrow_mut().drive.inject(input.pick(&FAULTS)),
            Some(_) => machine.borrow_mut().drive.repair(),
        }
        step = input.step(REPAIR + 1);
    }
    // A drive that denies having been cut off may keep its buffers, so corruption ends here.
    machine.borrow_mut().wires.corruptions.clear();
    let has_waited = lab.outstanding.is_empty() || (0..3).any(|_| lab.run_for(LONGEST_STALL));
    assert!(has_waited, "the driver spins");
    assert_eq!(lab.outstanding, BTreeSet::new(), "requests never came back");
    lab.has_succeeded
}

fn seeds() -> Vec<Vec<u8>> {
    let start = [WAIT, 10];
    let traffic: Vec<_> =
        (0..5).flat_map(|kind| [REQUEST, kind, 23, kind]).chain([WAIT, 4]).collect();
    let mut seeds = Vec::new();
    // Corruptions that change nothing or come late, for mutation to move to where they matter.
    for (profile, (channel, skipped)) in
        (0..).zip([(0, 63), (1, 63), (2, 0), (2, 1), (2, 2), (2, 3), (3, 0), (3, 9)])
    {
        seeds.push(
            [&[profile, CORRUPT, channel, skipped, 3, 4, 0, 0][..], &start, &traffic].concat(),
        );
    }
    for fault in 0..FAULTS.len() as u8 {
        let harm = [&[FAULT, fault][..], &traffic, &[WAIT, 14, REPAIR, WAIT, 14]].concat();
        seeds.push([&[fault][..], &start, &traffic, &harm, &traffic].concat());
    }
    seeds
}
