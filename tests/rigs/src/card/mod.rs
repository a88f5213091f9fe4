//! A small host that drives a card. It spells out every offset, and shares none with the model.

mod queues;
mod rdma;

use std::time::Duration;

use bareib_connectx::{Bar, Bus, Card, DmaError, Profile, Rule};
use bareib_fabric::Adapter;
use bareib_infiniband::wire::mad::Method;
use bareib_infiniband::wire::smp::{self, PortInfo, PortState, Smp};
use bareib_infiniband::{Guid, Lid, PortNumber};
use bareib_platform::{BusAddress, Instant};

pub use self::queues::*;
pub use self::rdma::*;

/// All memory lies above 4 GiB.
pub const RAM: u64 = 0x2_0000_0000;
pub const RAM_BYTES: u64 = 32 << 20;
pub const INBOX: u64 = RAM;
pub const OUTBOX: u64 = RAM + 0x1000;
pub const HCR: u64 = 0x80680;
pub const PORT: PortNumber = PortNumber(1);
pub const LID: Lid = Lid(5);
pub const MILLISECOND: Duration = Duration::from_millis(1);

/// Where each table lies in ICM.
pub const fn table(number: u64) -> u64 {
    (1 << 32) + (number << 20)
}
pub const QP_TABLE: u64 = table(0);
/// RDMARC, with four entries for each QP. Only those of QPs 0x400 to 0x43f are mapped.
pub const REPLY_TABLE: u64 = table(8) + (512 << 10);
pub const ICM_BYTES: u64 = table(9);

pub struct Ram {
    bytes: Vec<u8>,
    pub interrupts: Vec<u16>,
    pub intercepts_msix: bool,
    /// The address and size of each write, if they are being recorded.
    pub writes: Option<Vec<(u64, usize)>>,
}

impl Ram {
    fn slice(&mut self, address: u64, bytes: usize) -> Result<&mut [u8], DmaError> {
        let start = address.checked_sub(RAM).ok_or(DmaError)? as usize;
        self.bytes.get_mut(start..).and_then(|rest| rest.get_mut(..bytes)).ok_or(DmaError)
    }
}

impl Bus for Ram {
    fn read(&mut self, address: BusAddress, into: &mut [u8]) -> Result<(), DmaError> {
        into.copy_from_slice(self.slice(address.0, into.len())?);
        Ok(())
    }

    fn write(&mut self, address: BusAddress, bytes: &[u8]) -> Result<(), DmaError> {
        self.slice(address.0, bytes.len())?.copy_from_slice(bytes);
        self.writes.iter_mut().for_each(|log| log.push((address.0, bytes.len())));
        Ok(())
    }

    fn interrupt(&mut self, vector: u16) {
        self.interrupts.push(vector);
    }

    fn intercepts_msix_table(&self) -> bool {
        self.intercepts_msix
    }
}

/// A big-endian structure, built or read a dword at a time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    pub fn put(mut self, offset: usize, field: &[u8]) -> Self {
        self.0.resize(self.0.len().max(offset + field.len()), 0);
        self.0[offset..][..field.len()].copy_from_slice(field);
        self
    }

    pub fn dword(self, offset: usize, value: u32) -> Self {
        self.put(offset, &value.to_be_bytes())
    }

    pub fn qword(self, offset: usize, value: u64) -> Self {
        self.put(offset, &value.to_be_bytes())
    }

    pub fn get(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.0[offset..][..4].try_into().unwrap())
    }
}

pub fn bytes() -> Bytes {
    Bytes::default()
}

pub struct Host {
    pub card: Card<Ram>,
    pub now: Instant,
    pub toggle: bool,
    pub firmware_area: u64,
    pub auxiliary_area: u64,
    /// The physical addresses of two tables.
    pub mpt: u64,
    pub mtt: u64,
    pub events: Ring,
    pub cq: Ring,
    pub next_free: u64,
    next_mtt: u64,
}

impl Host {
    /// A card whose BARs are assigned and which may do DMA.
    pub fn powered(profile: Profile) -> Self {
        Self::with_guid(profile, Guid(0x0002_c903_0000_0010))
    }

    pub fn with_guid(profile: Profile, guid: Guid) -> Self {
        let ram = Ram {
            bytes: vec![0; RAM_BYTES as usize],
            interrupts: Vec::new(),
            intercepts_msix: false,
            writes: None,
        };
        let mut host = Self {
            card: Card::new(ram, profile, guid, 1),
            now: Instant::ZERO,
            toggle: false,
            firmware_area: 0,
            auxiliary_area: 0,
            mpt: 0,
            mtt: 0,
            events: Ring::default(),
            cq: Ring::default(),
            next_free: 0,
            next_mtt: 0,
        };
        host.enable();
        host
    }

    /// What must follow power-on and every reset.
    pub fn enable(&mut self) {
        for (offset, value) in [(0x10, 0xfe00_0000), (0x18, 0), (0x1c, 0x80), (0x04, 6)] {
            self.set_config(offset, value);
        }
        (self.toggle, self.next_free, self.next_mtt) = (false, RAM + 0x2000, 1024);
    }

    /// A running card with an EQ, a CQ and a region for all memory. Its ports are closed.
    pub fn started(profile: Profile) -> Self {
        let mut host = Self::powered(profile);
        host.start();
        host
    }

    /// The default card, with an active port at [`LID`].
    pub fn active() -> Self {
        let mut host = Self::started(Profile::default());
        host.activate(PORT, LID);
        host
    }

    pub fn start(&mut self) {
        self.run_firmware();
        self.map_icm(None);
        let log_eqs = self.card.profile().log_eqs.min(6);
        self.succeed(0x07, 0, &init_hca().qword(0x80, table(5) | u64::from(log_eqs)));
        self.create_queues();
    }

    pub fn create_queues(&mut self) {
        self.events = self.create_eq(EQ, 8, |context| context);
        assert_eq!(self.command(0x12, 0, u64::MAX, EQ), 0);
        self.cq = self.create_cq(CQ, 10, |context| context);
        self.succeed(0x0d, MPT, &region(MPT, 0xf00));
        assert_eq!(self.command(0x23, 0, 0, SPECIAL_QPS), 0);
        self.expect_clean();
    }

    pub fn run_firmware(&mut self) {
        assert_eq!(self.command(0x04, 0, 0, 0), 0);
        let pages = self.output().get(0) >> 16;
        self.firmware_area = self.map(0xfff, 0, pages.into());
        assert_eq!(self.command(0xff6, 0, 0, 0), 0);
    }

    /// Maps every table but the one at `missing`, and leaves out the QP table's last page.
    pub fn map_icm(&mut self, missing: Option<u64>) {
        assert_eq!(self.command(0xffd, 0, ICM_BYTES, 0), 0);
        let pages = self.read(HCR + 0x10);
        self.auxiliary_area = self.map(0xffc, 0, pages.into());
        let control = [(0, 32), (1 << 30, 8), (2 << 30, 16), (3 << 30, 1)];
        let tables = (0..).map(table).zip([127, 32, 1, 16, 32, 2, 32, 64, 1]);
        for (address, pages) in
            control.into_iter().chain(tables).chain([(REPLY_TABLE + 0x400 * 128, 2)])
        {
            if Some(address) != missing {
                let physical = self.map(0xffa, address, pages);
                if address == table(6) {
                    self.mpt = physical;
                } else if address == table(7) {
                    self.mtt = physical;
                }
            }
        }
    }

    /// Gives the card new pages, and returns their address.
    pub fn map(&mut self, opcode: u16, icm_address: u64, pages: u64) -> u64 {
        let physical = self.allocate(pages * 4096);
        for first in (0..pages).step_by(256) {
            let count = (pages - first).min(256);
            let entries = (0..count).fold(bytes(), |entries, entry| {
                let (at, offset) = (entry as usize * 16, (first + entry) * 4096);
                entries.qword(at, icm_address + offset).qword(at + 8, physical + offset)
            });
            self.succeed(opcode, count as u32, &entries);
        }
        physical
    }

    pub fn open_port(&mut self, port: PortNumber) {
        self.card.set_cable(self.now, port, true);
        assert_eq!(self.command(0x09, 0, 0, port.0.into()), 0);
        self.run(5 * MILLISECOND);
    }

    pub fn activate(&mut self, port: PortNumber, lid: Lid) {
        self.open_port(port);
        for state in [PortState::ARMED, PortState::ACTIVE] {
            assert_eq!(self.set_port_info(port, PortInfo { lid, state, ..PortInfo::default() }), 0);
        }
        assert_eq!(self.event_types().last(), Some(&9));
    }

    /// Returns the status of the response.
    pub fn set_port_info(&mut self, port: PortNumber, info: PortInfo) -> u16 {
        let request = Smp { data: info.to_bytes(), ..Smp::new(Method::SET, smp::PORT_INFO, 0) };
        self.ask(port, request).status.0
    }

    pub fn ask(&mut self, port: PortNumber, request: Smp) -> Smp {
        self.succeed(0x24, port.0.into(), &bytes().put(0, &request.to_bytes()));
        Smp::parse(&self.output().0).unwrap()
    }

    pub fn allocate(&mut self, bytes: u64) -> u64 {
        let address = self.next_free;
        self.next_free += bytes.next_multiple_of(4096);
        self.store(address, &vec![0; bytes as usize]);
        address
    }

    /// Lists memory in the MTT, and returns the offset of its first entry.
    pub fn translate(&mut self, address: u64, bytes: u64) -> u64 {
        let offset = self.next_mtt * 8;
        for page in (address..address + bytes).step_by(4096) {
            self.store(self.mtt + self.next_mtt * 8, &(page | 1).to_be_bytes());
            self.next_mtt += 1;
        }
        offset
    }

    pub fn store(&mut self, address: u64, bytes: &[u8]) {
        self.card.bus_mut().slice(address, bytes.len()).unwrap().copy_from_slice(bytes);
    }

    pub fn load(&mut self, address: u64, bytes: usize) -> Bytes {
        Bytes(self.card.bus_mut().slice(address, bytes).unwrap().to_vec())
    }

    pub fn output(&mut self) -> Bytes {
        self.load(OUTBOX, 0x200)
    }

    pub fn config(&mut self, offset: u64) -> u32 {
        let mut dword = [0; 4];
        self.card.read_config(self.now, offset, &mut dword);
        u32::from_le_bytes(dword)
    }

    pub fn set_config(&mut self, offset: u64, value: u32) {
        self.card.write_config(self.now, offset, &value.to_le_bytes());
    }

    pub fn read(&mut self, offset: u64) -> u32 {
        let mut dword = [0; 4];
        self.card.read_bar(self.now, Bar::Registers, offset, &mut dword);
        u32::from_be_bytes(dword)
    }

    pub fn write(&mut self, offset: u64, value: u32) {
        self.card.write_bar(self.now, Bar::Registers, offset, &value.to_be_bytes());
    }

    pub fn ring(&mut self, page: u32, offset: u64, value: &[u8]) {
        self.card.write_bar(self.now, Bar::Doorbells, u64::from(page) * 4096 + offset, value);
    }

    /// Posts a command. `control` has the opcode, its modifier and the event bit.
    pub fn post(&mut self, control: u32, input: u64, modifier: u32) {
        self.toggle = !self.toggle;
        let control = control | 1 << 23 | u32::from(self.toggle) << 21;
        let hcr = bytes()
            .qword(0, input)
            .dword(8, modifier)
            .qword(12, OUTBOX)
            .dword(20, 0xbeef << 16)
            .dword(24, control);
        (0..28).step_by(4).for_each(|offset| self.write(HCR + offset as u64, hcr.get(offset)));
    }

    pub fn is_busy(&mut self) -> bool {
        self.read(HCR + 0x18) & 1 << 23 != 0
    }

    /// Waits for the posted command, and returns its status.
    pub fn finish(&mut self) -> u8 {
        let mut pause = Duration::from_micros(10);
        while self.is_busy() {
            assert!(pause.as_secs() < 60, "the command never ends");
            self.now += pause;
            pause *= 2;
        }
        (self.read(HCR + 0x18) >> 24) as u8
    }

    pub fn command(&mut self, opcode: u16, variant: u8, input: u64, modifier: u32) -> u8 {
        self.post(u32::from(variant) << 12 | u32::from(opcode), input, modifier);
        self.finish()
    }

    /// Runs a command that has an input mailbox.
    pub fn submit(&mut self, opcode: u16, modifier: u32, input: &Bytes) -> u8 {
        self.store(INBOX, &[0; 4096]);
        self.store(INBOX, &input.0);
        self.command(opcode, 0, INBOX, modifier)
    }

    #[track_caller]
    pub fn succeed(&mut self, opcode: u16, modifier: u32, input: &Bytes) {
        assert_eq!(self.submit(opcode, modifier, input), 0, "{:?}", self.card.take_violations());
    }

    /// The command fails, and breaks exactly this rule.
    #[track_caller]
    pub fn refuse(&mut self, opcode: u16, modifier: u32, input: &Bytes, rule: Rule) {
        assert_ne!(self.submit(opcode, modifier, input), 0);
        self.expect(rule);
    }

    /// Lets the card work for a while, and returns the packets that it sends.
    pub fn run(&mut self, duration: Duration) -> Vec<Vec<u8>> {
        let (end, mut packets) = (self.now + duration, Vec::new());
        while let Some(due) = self.card.poll_at().filter(|&due| due <= end) {
            self.now = self.now.max(due);
            let mut packet = Vec::new();
            if self.card.transmit(self.now, &mut packet).is_some() {
                packets.push(packet);
            }
        }
        self.now = end;
        packets
    }

    /// The packets that the card sends at once.
    pub fn drain(&mut self) -> Vec<Vec<u8>> {
        self.run(Duration::ZERO)
    }

    /// This rule was broken since the last look, and no other.
    #[track_caller]
    pub fn expect(&mut self, rule: Rule) {
        let violations = self.card.take_violations();
        assert!(!violations.is_empty(), "no violation, where {rule:?} was expected");
        assert!(violations.iter().all(|violation| violation.rule == rule), "{violations:?}");
    }

    #[track_caller]
    pub fn expect_clean(&mut self) {
        assert_eq!(self.card.take_violations(), []);
    }
}

impl Adapter for Host {
    fn set_cable(&mut self, now: Instant, port: PortNumber, plugged: bool) {
        self.card.set_cable(now, port, plugged);
    }

    fn is_link_up(&self, port: PortNumber) -> bool {
        self.card.is_link_up(port)
    }

    fn transmit(&mut self, now: Instant, packet: &mut Vec<u8>) -> Option<PortNumber> {
        self.now = now;
        self.card.transmit(now, packet)
    }

    fn receive(&mut self, now: Instant, port: PortNumber, packet: &[u8]) {
        self.card.receive(now, port, packet);
    }

    fn poll_at(&self) -> Option<Instant> {
        self.card.poll_at()
    }
}

pub fn strict() -> Profile {
    Profile::default().strict()
}

pub fn profile(name: &str) -> Profile {
    Profile::named(name).unwrap()
}

pub fn init_hca() -> Bytes {
    bytes()
        .put(0, &[2])
        .qword(0x30, table(0) | 11)
        .qword(0x60, table(1))
        .qword(0x70, table(2))
        .qword(0x48, table(3) | 9)
        .qword(0x50, table(4) | 10)
        .qword(0x80, table(5) | 6)
        .qword(0x90, REPLY_TABLE | 2)
        .qword(0xf0, table(6))
        .dword(0xf8, 11)
        .qword(0x100, table(7))
        .qword(0xc0, table(8))
        .dword(0xd0, 6)
        .dword(0xd4, 4)
        .dword(0xd8, 6)
        .put(0x12a, &[8])
}
