//! The card as a PCI function: its identity, its BARs, and the configuration that a reset wipes.

use bareib_platform::{PciFunction, Registers};
use pci_types::capability::{MsixCapability, PciCapability};
use pci_types::{CommandRegister, ConfigRegionAccess, EndpointHeader, PciAddress, PciHeader};

use crate::error::{Fault, ProbeError};

const MELLANOX: u16 = 0x15b3;
const VIRTUAL_FUNCTIONS: [u16; 2] = [0x1002, 0x1004];
const REGISTER_BAR: u8 = 0;
const DOORBELL_BAR: u8 = 2;
const SMALLEST_BAR_BYTES: usize = 1 << 20;

const ID: u16 = 0x00;
const COMMAND: u16 = 0x04;
/// The header dwords that software can write, but for the command: cache line size, six BARs,
/// the ROM's address and the interrupt line.
const HEADER_SETTINGS: [u16; 9] = [0x0c, 0x10, 0x14, 0x18, 0x1c, 0x20, 0x24, 0x30, 0x3c];
/// Device control and link control, within the PCI Express capability.
const EXPRESS_SETTINGS: [u16; 2] = [0x08, 0x10];
/// The half of a dword that is a control register. Writing back the other would clear its status.
const CONTROL_HALF: u32 = 0xffff;
/// As many as fit in configuration space, so that a looped list ends.
const MAX_CAPABILITIES: usize = 48;
const MSIX_ENTRY_BYTES: usize = 16;
/// The one MSI-X vector in use.
pub(crate) const VECTOR: u8 = 0;

/// A generation of the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Model {
    /// The first ConnectX has the same device IDs, and the same interface.
    ConnectX2,
    ConnectX3,
    ConnectX3Pro,
}

impl Model {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ConnectX2 => "ConnectX-2",
            Self::ConnectX3 => "ConnectX-3",
            Self::ConnectX3Pro => "ConnectX-3 Pro",
        }
    }
}

fn identify(function: &impl PciFunction) -> Result<Model, ProbeError> {
    let id = function.read_config(ID);
    match (id as u16, (id >> 16) as u16) {
        (MELLANOX, 0x6340 | 0x634a | 0x6354 | 0x6732 | 0x673c | 0x6746) => Ok(Model::ConnectX2),
        (MELLANOX, 0x1003) => Ok(Model::ConnectX3),
        (MELLANOX, 0x1007) => Ok(Model::ConnectX3Pro),
        (MELLANOX, device) if VIRTUAL_FUNCTIONS.contains(&device) => {
            Err(ProbeError::VirtualFunction)
        }
        _ => Err(ProbeError::Unsupported),
    }
}

/// Whether `function` belongs to a card of this family.
///
/// That includes virtual functions, so that [`Mlx4::new`](crate::Mlx4::new) can say why it refuses
/// them.
pub fn is_supported(function: &impl PciFunction) -> bool {
    identify(function) != Err(ProbeError::Unsupported)
}

/// A BAR, read and written in the card's big-endian order.
pub(crate) struct Bar<R>(R);

impl<R: Registers> Bar<R> {
    pub(crate) fn size_bytes(&self) -> usize {
        self.0.size_bytes()
    }

    /// Reads a register that never holds all ones.
    pub(crate) fn read(&self, offset: usize) -> Result<u32, Fault> {
        Some(self.read_any(offset)).filter(|&value| value != u32::MAX).ok_or(Fault::Unreachable)
    }

    pub(crate) fn read_any(&self, offset: usize) -> u32 {
        self.0.read32(offset).swap_bytes()
    }

    #[inline]
    pub(crate) fn write(&self, offset: usize, value: u32) {
        self.0.write32(offset, value.swap_bytes());
    }

    /// Writes two registers in one access.
    pub(crate) fn write_pair(&self, offset: usize, first: u32, second: u32) {
        self.0.write64(offset, (u64::from(first) << 32 | u64::from(second)).swap_bytes());
    }
}

/// One function's configuration space, as `pci_types` wants it.
struct Config<'a, P>(&'a P);

#[expect(unsafe_code, reason = "the trait's methods are unsafe; their bodies are not")]
impl<P: PciFunction> ConfigRegionAccess for Config<'_, P> {
    unsafe fn read(&self, _: PciAddress, offset: u16) -> u32 {
        self.0.read_config(offset & !3)
    }

    unsafe fn write(&self, _: PciAddress, offset: u16, value: u32) {
        self.0.write_config(offset & !3, value);
    }
}

/// The card's function, with the configuration that the machine's firmware gave it.
pub(crate) struct Pci<P: PciFunction> {
    function: P,
    pub(crate) model: Model,
    pub(crate) registers: Bar<P::Bar>,
    pub(crate) doorbells: Bar<P::Bar>,
    msix: MsixCapability,
    /// Offsets and values, in the order in which they are put back.
    settings: heapless::Vec<(u16, u32), { EXPRESS_SETTINGS.len() + HEADER_SETTINGS.len() }>,
    command: CommandRegister,
}

impl<P: PciFunction> Pci<P> {
    pub(crate) fn new(mut function: P) -> Result<Self, ProbeError> {
        let model = identify(&function)?;
        let mut map = |index| {
            let bar = function.map_bar(index).filter(|bar| bar.size_bytes() >= SMALLEST_BAR_BYTES);
            bar.map(Bar).ok_or(ProbeError::Bar(index))
        };
        let (registers, doorbells) = (map(REGISTER_BAR)?, map(DOORBELL_BAR)?);

        let config = Config(&function);
        let header = EndpointHeader::from_header(PciHeader::new(PciAddress::default()), &config)
            .ok_or(ProbeError::Unsupported)?;
        let (mut msix, mut express) = (None, None);
        for capability in header.capabilities(&config).take(MAX_CAPABILITIES) {
            match capability {
                PciCapability::MsiX(found) => msix = Some(found),
                PciCapability::PciExpress(found) => express = Some(found.offset & !3),
                _ => {}
            }
        }
        let express = express
            .into_iter()
            .flat_map(|start| EXPRESS_SETTINGS.map(|offset| start + offset))
            .map(|offset| (offset, function.read_config(offset) & CONTROL_HALF));
        let settings = express
            .chain(HEADER_SETTINGS.map(|offset| (offset, function.read_config(offset))))
            .collect();
        let command = header.command(&config).difference(CommandRegister::BUS_MASTER_ENABLE)
            | CommandRegister::MEMORY_ENABLE
            | CommandRegister::INTERRUPT_DISABLE;

        let msix = msix.ok_or(ProbeError::NoMsiX)?;
        let pci = Self { function, model, registers, doorbells, msix, settings, command };
        pci.vector_entry().ok_or(ProbeError::NoMsiX)?;
        // After a warm reboot the card still writes to memory that now has other uses.
        pci.write_command(command);
        Ok(pci)
    }

    /// The BAR with this index, if the `bytes` at `offset` are registers within it.
    pub(crate) fn bar_holding(&self, index: u8, offset: u64, bytes: usize) -> Option<&Bar<P::Bar>> {
        let bar = match index {
            REGISTER_BAR => &self.registers,
            DOORBELL_BAR => &self.doorbells,
            _ => return None,
        };
        (offset.is_multiple_of(4) && offset <= (bar.size_bytes() - bytes) as u64).then_some(bar)
    }

    /// Whether the function answers in configuration space.
    pub(crate) fn is_present(&self) -> bool {
        self.function.read_config(ID) as u16 == MELLANOX
    }

    /// Puts the saved configuration back. The registers then answer, and the card cannot reach
    /// memory.
    pub(crate) fn restore(&self) {
        // Even what reads back unchanged: under passthrough, the hypervisor answers from a copy.
        for &(offset, value) in &self.settings {
            self.function.write_config(offset, value);
        }
        self.write_command(self.command);
    }

    /// Whether the card confirms that it may not reach memory. PCI orders that answer after every
    /// write that the card has made.
    pub(crate) fn is_cut_off(&self) -> bool {
        let command = CommandRegister::from_bits_retain(self.function.read_config(COMMAND) as u16);
        !command.contains(CommandRegister::BUS_MASTER_ENABLE)
    }

    /// Lets the card reach memory and wake the machine.
    pub(crate) fn connect(&mut self) {
        self.write_command(self.command | CommandRegister::BUS_MASTER_ENABLE);
        let config = Config(&self.function);
        self.msix.set_function_mask(true, &config);
        self.msix.set_enabled(true, &config);
        if let Some((Bar(table), entry)) = self.vector_entry() {
            let message = self.function.wake_message();
            let unmasked = 0;
            let words =
                [message.address as u32, (message.address >> 32) as u32, message.data, unmasked];
            for (index, word) in words.into_iter().enumerate() {
                table.write32(entry + 4 * index, word);
            }
        }
        self.msix.set_function_mask(false, &config);
    }

    fn vector_entry(&self) -> Option<(&Bar<P::Bar>, usize)> {
        let offset = self.msix.table_offset() as usize + usize::from(VECTOR) * MSIX_ENTRY_BYTES;
        Some((self.bar_holding(self.msix.table_bar(), offset as u64, MSIX_ENTRY_BYTES)?, offset))
    }

    fn write_command(&self, command: CommandRegister) {
        self.function.write_config(COMMAND, command.bits().into());
    }
}
