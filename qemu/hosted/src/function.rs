//! A modelled card behind the traits that drivers use.

use bareib_connectx::Bar;
use bareib_platform::{MsiMessage, PciAddress, PciFunction, Registers};

use crate::Machine;

pub(crate) const COMMAND: u16 = 0x04;
pub(crate) const MEMORY_ENABLE: u32 = 1 << 1;
pub(crate) const FIRST_BAR: u16 = 0x10;
const LOW_WINDOW: u64 = 0xe000_0000;
pub(crate) const HIGH_WINDOW: u64 = 0x3800_0000_0000;
/// Enough to align the larger BAR.
const BAR_SPACING_BYTES: u64 = 16 << 20;
/// What an x86 machine would choose: a vector of its first CPU.
const WAKE: MsiMessage = MsiMessage { address: 0xfee0_0000, data: 0x30 };

/// The way to a modelled card, wherever it is kept.
pub trait Slot: Clone + 'static {
    /// Where the card is on the PCI bus.
    fn address(&self) -> PciAddress {
        PciAddress::default()
    }
    /// Reads from the configuration space.
    fn read_config(&self, offset: u64, into: &mut [u8]);
    /// Writes to the configuration space.
    fn write_config(&self, offset: u64, bytes: &[u8]);
    /// Reads from a BAR.
    fn read_register(&self, bar: Bar, offset: usize, into: &mut [u8]);
    /// Writes to a BAR.
    fn write_register(&self, bar: Bar, offset: usize, bytes: &[u8]);
    /// How many interrupts the card has raised, if they are counted.
    fn interrupts(&self) -> Option<u32> {
        None
    }
}

/// A card as a PCI function.
pub struct Function<S = Machine>(pub(crate) S);

impl<S: Slot> Function<S> {
    /// The card in `slot`, with its BARs assigned: above 4 GiB if `high_bars` is set.
    pub fn plug_in(slot: S, high_bars: bool) -> Self {
        let function = Self(slot);
        function.assign_bars(high_bars);
        function
    }

    /// Does what a BIOS does before any driver runs.
    fn assign_bars(&self, high: bool) {
        for bar in Bar::ALL {
            let window = if high { HIGH_WINDOW } else { LOW_WINDOW };
            let address = window + u64::from(bar.index()) * BAR_SPACING_BYTES;
            let offset = FIRST_BAR + 4 * u16::from(bar.index());
            self.write_config(offset, address as u32);
            self.write_config(offset + 4, (address >> 32) as u32);
        }
        self.write_config(COMMAND, self.read_config(COMMAND) & 0xffff | MEMORY_ENABLE);
    }
}

impl<S: Slot> PciFunction for Function<S> {
    type Bar = MappedBar<S>;

    fn address(&self) -> PciAddress {
        self.0.address()
    }

    fn read_config(&self, offset: u16) -> u32 {
        let mut bytes = [0; 4];
        self.0.read_config(offset.into(), &mut bytes);
        u32::from_le_bytes(bytes)
    }

    fn write_config(&self, offset: u16, value: u32) {
        self.0.write_config(offset.into(), &value.to_le_bytes());
    }

    fn map_bar(&mut self, index: u8) -> Option<Self::Bar> {
        Some(MappedBar { slot: self.0.clone(), bar: Bar::from_index(index)? })
    }

    fn wake_message(&self) -> MsiMessage {
        WAKE
    }

    fn interrupts(&self) -> Option<u32> {
        self.0.interrupts()
    }
}

/// One of a card's BARs.
pub struct MappedBar<S = Machine> {
    slot: S,
    bar: Bar,
}

impl<S: Slot> MappedBar<S> {
    fn checked(&self, offset: usize, bytes: usize) -> usize {
        let fits = offset.is_multiple_of(bytes) && offset < self.size_bytes();
        assert!(fits, "no register of {bytes} bytes is at {offset:#x}");
        offset
    }
}

impl<S: Slot> Registers for MappedBar<S> {
    fn size_bytes(&self) -> usize {
        self.bar.size_bytes() as usize
    }

    fn read32(&self, offset: usize) -> u32 {
        let mut bytes = [0; 4];
        self.slot.read_register(self.bar, self.checked(offset, 4), &mut bytes);
        u32::from_le_bytes(bytes)
    }

    fn write32(&self, offset: usize, value: u32) {
        self.slot.write_register(self.bar, self.checked(offset, 4), &value.to_le_bytes());
    }

    fn combine_writes(&self, range: std::ops::Range<usize>) -> bool {
        range.end <= self.size_bytes()
    }

    fn write64(&self, offset: usize, value: u64) {
        self.slot.write_register(self.bar, self.checked(offset, 8), &value.to_le_bytes());
    }
}
