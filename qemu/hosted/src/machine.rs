//! One machine: its memory, its devices and its interrupt.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::{io, mem};

use bareib_connectx::{Bar, Bus, Card, DmaError, Profile};
use bareib_drive::Drive;
use bareib_fabric::{AdapterId, SwitchFull};
use bareib_infiniband::{Guid, PortNumber};
use bareib_platform::{Arena, BusAddress, PciAddress};

use crate::ram::{PAGE_BYTES, Ram};
use crate::{Function, Slot, Subnet};

/// A locally administered GUID. Each card takes a few numbers from its own, for its ports.
const FIRST_GUID: u64 = 0x0202_c903_00b0_0000;
const GUIDS_PER_CARD: u64 = 16;

/// What a machine is made of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MachineConfig {
    /// The kind of card.
    pub profile: Profile,
    /// Whether its cards are made [strict](Profile::strict), as they are by default.
    pub is_strict: bool,
    /// The ports that have a cable; by default all that speak InfiniBand.
    pub cabled: Option<Vec<PortNumber>>,
    /// Further cards, at 01:00.0, 02:00.0 and so on, with their InfiniBand ports cabled. The
    /// machine's own card comes on the bus after them.
    pub earlier_cards: Vec<Profile>,
    /// Its NVMe drives; none by default.
    pub drives: Vec<bareib_drive::Profile>,
    /// The size of memory; 128 MiB by default.
    pub memory_bytes: usize,
    /// Where the card finds that memory, on a 4 KiB boundary.
    pub memory_address: BusAddress,
    /// Whether memory starts out as junk. The host then has to provide all of it at once.
    pub junk: bool,
    /// Whether the BARs lie above 4 GiB.
    pub high_bars: bool,
    /// The source of the card's junk, and of its and the drives' other choices.
    pub seed: u64,
}

impl Default for MachineConfig {
    fn default() -> Self {
        Self {
            profile: Profile::default(),
            is_strict: true,
            cabled: None,
            earlier_cards: Vec::new(),
            drives: Vec::new(),
            memory_bytes: 128 << 20,
            memory_address: BusAddress(1 << 20),
            junk: false,
            high_bars: false,
            seed: 0,
        }
    }
}

/// Why a machine could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MachineError {
    /// The host would not map its memory.
    #[error("cannot map the machine's memory: {0}")]
    Memory(#[from] io::Error),
    /// Its memory does not start on a page, or runs past the last address.
    #[error("the machine's memory must start on a 4 KiB boundary and end below 2^64")]
    MemoryAddress,
    /// There is nowhere to plug its cables in.
    #[error(transparent)]
    SwitchFull(#[from] SwitchFull),
}

/// A machine, as its card sees it.
pub struct MachineBus {
    /// Shared by all of the machine's cards.
    pub(crate) ram: Rc<RefCell<Ram>>,
    interrupted: bool,
    interrupts: u32,
    loses_interrupts: bool,
}

impl Bus for MachineBus {
    fn read(&mut self, address: BusAddress, into: &mut [u8]) -> Result<(), DmaError> {
        self.ram.borrow().read(address, into)
    }

    fn write(&mut self, address: BusAddress, bytes: &[u8]) -> Result<(), DmaError> {
        self.ram.borrow_mut().write(address, bytes)
    }

    fn interrupt(&mut self, _vector: u16) {
        self.interrupted |= !self.loses_interrupts;
        self.interrupts = self.interrupts.wrapping_add((!self.loses_interrupts).into());
    }
}

type WriteHook = Box<dyn FnMut(&Subnet, Bar, usize)>;

/// A machine with its card. Clones refer to the same machine.
#[derive(Clone)]
pub struct Machine(Rc<State>);

struct State {
    subnet: Subnet,
    adapter: AdapterId,
    guid: Guid,
    /// The number of the card's PCI bus.
    bus: u8,
    earlier_cards: Vec<Machine>,
    drives: RefCell<Vec<Drive>>,
    high_bars: bool,
    register_accesses: Cell<u64>,
    write_hook: Cell<Option<WriteHook>>,
    /// The clock that it is metered by, and how much of that the models have taken.
    meter: Cell<Option<fn() -> u64>>,
    model_ticks: Cell<u64>,
}

impl Subnet {
    /// Plugs in a new machine, and returns it with all of its memory.
    ///
    /// Its card's BARs are assigned, and its GUID follows from how many machines came before it.
    pub fn add_machine(&self, config: MachineConfig) -> Result<(Machine, Arena), MachineError> {
        let MachineConfig { memory_address, memory_bytes, .. } = config;
        if !memory_address.0.is_multiple_of(PAGE_BYTES as u64)
            || memory_address.0.checked_add(memory_bytes as u64).is_none()
        {
            return Err(MachineError::MemoryAddress);
        }
        let (ram, arena) = Ram::new(memory_address, memory_bytes, config.junk)?;
        let (ram, mut earlier_cards) = (Rc::new(RefCell::new(ram)), Vec::new());
        for (bus, profile) in (1..).zip(config.earlier_cards.iter().cloned()) {
            let MachineConfig { seed, is_strict, .. } = config;
            let config = MachineConfig { profile, seed, is_strict, ..MachineConfig::default() };
            earlier_cards.push(self.add_card(config, &ram, bus, Vec::new())?);
        }
        let bus = earlier_cards.len() as u8 + 1;
        Ok((self.add_card(config, &ram, bus, earlier_cards)?, arena))
    }

    fn add_card(
        &self,
        config: MachineConfig,
        ram: &Rc<RefCell<Ram>>,
        bus: u8,
        earlier_cards: Vec<Machine>,
    ) -> Result<Machine, MachineError> {
        let profile = if config.is_strict { config.profile.strict() } else { config.profile };
        let ram = Rc::clone(ram);
        let cabled = config.cabled.unwrap_or_else(|| profile.infiniband_ports().collect());
        let guid = Guid(FIRST_GUID + GUIDS_PER_CARD * self.fabric().adapters().count() as u64);
        let host = MachineBus { ram, interrupted: false, interrupts: 0, loses_interrupts: false };
        let card = Card::new(host, profile, guid, config.seed);
        let drives =
            (0..).zip(config.drives).map(|(index, it)| Drive::new(it, config.seed ^ index));
        let machine = Machine(Rc::new(State {
            subnet: self.clone(),
            adapter: self.fabric().add(self.now(), card, &cabled)?,
            guid,
            bus,
            earlier_cards,
            drives: RefCell::new(drives.collect()),
            high_bars: config.high_bars,
            register_accesses: Cell::new(0),
            write_hook: Cell::new(None),
            meter: Cell::new(None),
            model_ticks: Cell::new(0),
        }));
        machine.assign_bars();
        Ok(machine)
    }
}

impl Machine {
    /// The subnet that it is on.
    pub fn subnet(&self) -> &Subnet {
        &self.0.subnet
    }

    /// How the fabric knows its card.
    pub fn adapter(&self) -> AdapterId {
        self.0.adapter
    }

    /// Its card's GUID. That of each port is greater by the port's number.
    pub fn guid(&self) -> Guid {
        self.0.guid
    }

    /// Each of its cards in PCI order, as a machine that shares its memory. The last is itself.
    pub fn cards(&self) -> impl Iterator<Item = &Self> {
        self.0.earlier_cards.iter().chain([self])
    }

    /// Its card, as a driver takes it.
    pub fn function(&self) -> Function {
        Function(self.clone())
    }

    /// Its card, for faults, counters and violations.
    ///
    /// # Panics
    ///
    /// Any use of the subnet or of its machines panics while the result is held.
    pub fn card(&self) -> RefMut<'_, Card<MachineBus>> {
        RefMut::map(self.subnet().fabric(), |fabric| fabric.adapter_mut(self.adapter()))
    }

    /// All of its drives. As with [`card`](Self::card), the result must not be kept.
    pub fn drives(&self) -> RefMut<'_, Vec<Drive>> {
        self.0.drives.borrow_mut()
    }

    /// Whether a device has raised an interrupt since the last call.
    pub fn take_interrupt(&self) -> bool {
        self.cards().filter(|it| mem::take(&mut it.card().bus_mut().interrupted)).count() > 0
    }

    /// From now on no interrupt arrives, as on a machine that routes them wrongly.
    pub fn lose_interrupts(&self) {
        self.cards().for_each(|it| it.card().bus_mut().loses_interrupts = true);
    }

    /// How many times the BARs of the card and the drives have been read or written.
    pub fn register_accesses(&self) -> u64 {
        self.0.register_accesses.get()
    }

    /// Gives [`measure`](Self::measure) its clock.
    pub fn set_meter(&self, clock: fn() -> u64) {
        self.0.meter.set(Some(clock));
    }

    /// Does `work`, and returns the ticks that it has taken, less those of the devices' models.
    /// Without a meter that is zero.
    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> (T, u64) {
        let Some(clock) = self.0.meter.get() else { return (work(), 0) };
        let (before, start) = (self.0.model_ticks.get(), clock());
        let result = work();
        let ticks = clock().saturating_sub(start);
        (result, ticks.saturating_sub(self.0.model_ticks.get() - before))
    }

    /// Has a model act on an access to one of its registers.
    pub(crate) fn access<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.register_accesses.update(|count| count + 1);
        let (result, ticks) = self.measure(work);
        self.0.model_ticks.update(|total| total + ticks);
        result
    }

    /// Runs `hook` just before each write to a BAR, with the BAR and the offset, in place of any
    /// earlier hook. It may poll the subnet, and so make things happen in the middle of a driver's
    /// call.
    pub fn before_register_write(&self, hook: impl FnMut(&Subnet, Bar, usize) + 'static) {
        self.0.write_hook.set(Some(Box::new(hook)));
    }

    /// The BIOS does this at every boot, and a card that was just reset needs it.
    pub(crate) fn assign_bars(&self) {
        self.cards().for_each(|it| _ = Function::plug_in(it.clone(), it.0.high_bars));
        self.assign_drive_bars();
    }

    /// Restarts the machine without resetting its devices, which go on using the same addresses.
    ///
    /// Returns all of the memory again, with its contents. The old driver must not be polled again.
    pub fn reboot_warm(&self) -> Result<Arena, MachineError> {
        self.assign_bars();
        Ok(self.card().bus_mut().ram.borrow_mut().reboot()?)
    }
}

impl Slot for Machine {
    fn address(&self) -> PciAddress {
        PciAddress::new(0, self.0.bus, 0, 0)
    }

    fn read_config(&self, offset: u64, into: &mut [u8]) {
        self.card().read_config(self.subnet().now(), offset, into);
    }

    fn write_config(&self, offset: u64, bytes: &[u8]) {
        self.card().write_config(self.subnet().now(), offset, bytes);
    }

    fn read_register(&self, bar: Bar, offset: usize, into: &mut [u8]) {
        self.access(|| self.card().read_bar(self.subnet().now(), bar, offset as u64, into));
    }

    fn write_register(&self, bar: Bar, offset: usize, bytes: &[u8]) {
        if let Some(mut hook) = self.0.write_hook.take() {
            hook(self.subnet(), bar, offset);
            // The hook may have set its own successor.
            self.0.write_hook.set(self.0.write_hook.take().or(Some(hook)));
        }
        self.access(|| self.card().write_bar(self.subnet().now(), bar, offset as u64, bytes));
    }

    fn interrupts(&self) -> Option<u32> {
        Some(self.card().bus_mut().interrupts)
    }
}
