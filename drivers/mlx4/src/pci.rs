//! The card as a PCI function: its identity and its BARs.

use bareib_pci::Endpoint;
use bareib_platform::{PciFunction, Registers};

use crate::Mlx4;
use crate::error::{Fault, ProbeError};

/// The PCI vendor ID of these cards.
pub const MELLANOX: u16 = 0x15b3;
const VIRTUAL_FUNCTIONS: [u16; 2] = [0x1002, 0x1004];
const REGISTER_BAR: u8 = 0;
const DOORBELL_BAR: u8 = 2;
const SMALLEST_BAR_BYTES: usize = 1 << 20;

const ID: u16 = 0x00;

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
    model_of(id as u16, (id >> 16) as u16)
}

/// The name of the card with these PCI IDs, such as `ConnectX-3`, or why the driver refuses it.
pub fn model_name(vendor: u16, device: u16) -> Result<&'static str, ProbeError> {
    model_of(vendor, device).map(Model::name)
}

fn model_of(vendor: u16, device: u16) -> Result<Model, ProbeError> {
    match (vendor, device) {
        // Cards that have only Ethernet, and IDs that say so, must not hide an InfiniBand card.
        (MELLANOX, 0x6340 | 0x634a | 0x6354 | 0x6732 | 0x673c | 0x6746) => Ok(Model::ConnectX2),
        (MELLANOX, 0x1003 | 0x1005 | 0x1006 | 0x1008..=0x1010) => Ok(Model::ConnectX3),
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

/// Stops a card that will not be used from reaching memory, as a warm reboot may have left it doing.
pub fn cut_off(function: impl PciFunction) {
    Endpoint::new(function);
}

impl<P: PciFunction> Mlx4<P> {
    /// Sets or clears the PCI Express bit for relaxed ordering, which starts out clear. It outlasts
    /// resets of the card. With it, nothing promises that data arrives before its completion. It
    /// applies to the alternatives that have been added, too.
    pub fn set_relaxed_ordering(&mut self, is_allowed: bool) -> Result<(), ProbeError> {
        for card in self.choice.alternatives.iter_mut().chain([&mut self.pci]) {
            if !card.endpoint.set_relaxed_ordering(is_allowed) && is_allowed {
                return Err(ProbeError::NoRelaxedOrdering);
            }
        }
        Ok(())
    }
}

/// A BAR, read and written in the card's big-endian order.
pub(crate) struct Bar<R>(pub(crate) R);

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

/// The card's function, with the configuration that the machine's firmware gave it.
pub(crate) struct Pci<P: PciFunction> {
    pub(crate) endpoint: Endpoint<P>,
    pub(crate) model: Model,
    pub(crate) registers: Bar<P::Bar>,
    pub(crate) doorbells: Bar<P::Bar>,
}

impl<P: PciFunction> Pci<P> {
    pub(crate) fn new(mut function: P) -> Result<Self, ProbeError> {
        let model = identify(&function)?;
        let mut map = |index| {
            let bar = function.map_bar(index).filter(|bar| bar.size_bytes() >= SMALLEST_BAR_BYTES);
            bar.map(Bar).ok_or(ProbeError::Bar(index))
        };
        let (registers, doorbells) = (map(REGISTER_BAR)?, map(DOORBELL_BAR)?);
        let mut endpoint = Endpoint::new(function).ok_or(ProbeError::Unsupported)?;
        // PCI Express has it on after a reset, and many machines' firmware leaves it so.
        endpoint.set_relaxed_ordering(false);
        let pci = Self { endpoint, model, registers, doorbells };
        pci.table().ok_or(ProbeError::NoMsiX)?;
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

    /// Lets the card reach memory and wake the machine.
    pub(crate) fn connect(&self) {
        self.endpoint.connect(self.table().expect("the probe has found it"));
    }

    /// The BAR that holds the MSI-X table.
    fn table(&self) -> Option<&P::Bar> {
        let Bar(bar) = self.bar_holding(self.endpoint.table_bar()?, 0, 0)?;
        self.endpoint.vector_entry(bar).map(|_| bar)
    }
}
