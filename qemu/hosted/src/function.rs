//! A modelled card behind the traits that drivers use.

use bareib_connectx::Bar;
use bareib_platform::{MsiMessage, PciFunction, Registers};

use crate::Machine;

const COMMAND: u16 = 0x04;
const MEMORY_ENABLE: u32 = 1 << 1;
const FIRST_BAR: u16 = 0x10;
const LOW_WINDOW: u64 = 0xe000_0000;
const HIGH_WINDOW: u64 = 0x3800_0000_0000;
/// Enough to align the larger BAR.
const BAR_SPACING_BYTES: u64 = 16 << 20;
/// What an x86 machine would choose: a vector of its first CPU.
const WAKE: MsiMessage = MsiMessage { address: 0xfee0_0000, data: 0x30 };

/// A machine's card as a PCI function.
pub struct Function(Machine);

impl Function {
    pub(crate) fn new(machine: Machine) -> Self {
        Self(machine)
    }

    /// Does what a BIOS does before any driver runs.
    pub(crate) fn assign_bars(&self, high: bool) {
        for bar in Bar::ALL {
            let window = if high { HIGH_WINDOW } else { LOW_WINDOW };
            let address = window + u64::from(bar.index()) * BAR_SPACING_BYTES;
            let offset = FIRST_BAR + 4 * u16::from(bar.index());
            self.write_config(offset, address as u32);
            self.write_config(offset + 4, (address >> 32) as u32);
        }
        self.write_config(COMMAND, MEMORY_ENABLE);
    }
}

impl PciFunction for Function {
    type Bar = MappedBar;

    fn read_config(&self, offset: u16) -> u32 {
        let mut bytes = [0; 4];
        self.0.card().read_config(self.0.subnet().now(), offset.into(), &mut bytes);
        u32::from_le_bytes(bytes)
    }

    fn write_config(&self, offset: u16, value: u32) {
        self.0.card().write_config(self.0.subnet().now(), offset.into(), &value.to_le_bytes());
    }

    fn map_bar(&mut self, index: u8) -> Option<MappedBar> {
        Some(MappedBar { machine: self.0.clone(), bar: Bar::from_index(index)? })
    }

    fn wake_message(&self) -> MsiMessage {
        WAKE
    }
}

/// One of a card's BARs.
pub struct MappedBar {
    machine: Machine,
    bar: Bar,
}

impl MappedBar {
    fn checked(&self, offset: usize, bytes: usize) -> usize {
        let fits = offset.is_multiple_of(bytes) && offset < self.size_bytes();
        assert!(fits, "no register of {bytes} bytes is at {offset:#x}");
        offset
    }
}

impl Registers for MappedBar {
    fn size_bytes(&self) -> usize {
        self.bar.size_bytes() as usize
    }

    fn read32(&self, offset: usize) -> u32 {
        let mut bytes = [0; 4];
        self.machine.read_register(self.bar, self.checked(offset, 4), &mut bytes);
        u32::from_le_bytes(bytes)
    }

    fn write32(&self, offset: usize, value: u32) {
        self.machine.write_register(self.bar, self.checked(offset, 4), &value.to_le_bytes());
    }

    fn write64(&self, offset: usize, value: u64) {
        self.machine.write_register(self.bar, self.checked(offset, 8), &value.to_le_bytes());
    }
}
