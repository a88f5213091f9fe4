//! A PCI function and its registers.

use core::ops::Range;

pub use pci_types::PciAddress;

/// A mapped memory BAR.
///
/// Values are as the little-endian bus carries them; a driver for a big-endian device swaps them.
/// Each call is one access of that width, ordered after all earlier stores to memory. An offset
/// that is unaligned or beyond [`size_bytes`](Self::size_bytes) is a bug in the driver, and panics.
pub trait Registers {
    /// The size of the BAR.
    fn size_bytes(&self) -> usize;
    /// Reads 32 bits. A device that has gone away reads as all ones.
    fn read32(&self, offset: usize) -> u32;
    /// Writes 32 bits.
    fn write32(&self, offset: usize, value: u32);
    /// Writes 64 bits.
    fn write64(&self, offset: usize, value: u64);

    /// Maps `range` so that the CPU combines writes to it into bursts. Returns whether it could.
    /// From then on the range is written only with [`write_combined`](Self::write_combined).
    fn combine_writes(&self, _range: Range<usize>) -> bool {
        false
    }

    /// Writes `words` from `offset` on, in any order, and has them on their way when it returns.
    fn write_combined(&self, offset: usize, words: &[u64]) {
        (offset..).step_by(8).zip(words).for_each(|(offset, &word)| self.write64(offset, word));
    }
}

/// The write with which a device raises an interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MsiMessage {
    /// Where the device writes.
    pub address: u64,
    /// What it writes.
    pub data: u32,
}

/// One PCI function, with its BARs already assigned.
pub trait PciFunction {
    /// A mapping of one of its BARs.
    type Bar: Registers;

    /// Where it is on the machine's buses. A machine that has one function need not say.
    fn address(&self) -> PciAddress {
        PciAddress::default()
    }
    /// Reads the dword of configuration space at `offset`, a multiple of four.
    fn read_config(&self, offset: u16) -> u32;
    /// Writes the dword of configuration space at `offset`, a multiple of four.
    fn write_config(&self, offset: u16, value: u32);
    /// Maps BAR `index`, or returns `None` if it is not an assigned memory BAR.
    fn map_bar(&mut self, index: u8) -> Option<Self::Bar>;
    /// The message that wakes this machine when it is idle.
    fn wake_message(&self) -> MsiMessage;
    /// How often that message has come from this function, wrapping, if the machine counts it.
    fn interrupts(&self) -> Option<u32> {
        None
    }
}
