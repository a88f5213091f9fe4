//! The machine's PCI functions, with the bus numbers and BARs that firmware gave them.

mod topology;

use bareib_platform::{MsiMessage, PciFunction};
use pci_types::{ConfigRegionAccess, PciAddress};
use x86_64::instructions::port::Port;

use crate::Mmio;
use crate::interrupts::{self, LocalApic};

const ADDRESS_PORT: u16 = 0xcf8;
const DATA_PORT: u16 = 0xcfc;
const ADDRESS_ENABLE: u32 = 1 << 31;
const REACHABLE_CONFIG_BYTES: u16 = 256;

/// Configuration space through the I/O ports. What they do not reach reads as all ones.
///
/// An access takes two steps, so no interrupt handler may make one.
#[derive(Clone, Copy)]
struct ConfigPorts;

impl ConfigPorts {
    fn select(address: PciAddress, offset: u16) -> Option<Port<u32>> {
        (offset < REACHABLE_CONFIG_BYTES).then(|| {
            let slot = address.device() << 3 | address.function();
            let selector = u32::from_be_bytes([0, address.bus(), slot, offset as u8 & !3]);
            // SAFETY: this is the host bridge's address register, which has no effect by itself.
            unsafe { Port::new(ADDRESS_PORT).write(ADDRESS_ENABLE | selector) };
            Port::new(DATA_PORT)
        })
    }
}

impl ConfigRegionAccess for ConfigPorts {
    unsafe fn read(&self, address: PciAddress, offset: u16) -> u32 {
        // SAFETY: the port now leads to the word that the caller answers for.
        Self::select(address, offset).map_or(u32::MAX, |mut data| unsafe { data.read() })
    }

    unsafe fn write(&self, address: PciAddress, offset: u16, value: u32) {
        if let Some(mut data) = Self::select(address, offset) {
            // SAFETY: as in `read`.
            unsafe { data.write(value) };
        }
    }
}

/// Every function in the machine, in address order.
pub(crate) fn functions() -> impl Iterator<Item = Function> {
    let found = topology::scan(ConfigPorts, 0..=u8::MAX).enumerate();
    found.map(|(place, address)| Function { address, vector: interrupts::device_vector(place) })
}

/// A function on the machine's PCI bus.
#[derive(Debug)]
pub struct Function {
    address: PciAddress,
    vector: u8,
}

impl PciFunction for Function {
    type Bar = Mmio;

    fn read_config(&self, offset: u16) -> u32 {
        // SAFETY: the scan found a function at this address.
        unsafe { ConfigPorts.read(self.address, offset) }
    }

    fn write_config(&self, offset: u16, value: u32) {
        // SAFETY: as in `read_config`. What the device is told to do is its driver's concern.
        unsafe { ConfigPorts.write(self.address, offset, value) }
    }

    fn map_bar(&mut self, index: u8) -> Option<Mmio> {
        let (address, size_bytes) = topology::claim_bar(ConfigPorts, self.address, index)?;
        // SAFETY: firmware assigned this range to the function.
        unsafe { Mmio::map(address as u64, size_bytes) }.ok()
    }

    fn wake_message(&self) -> MsiMessage {
        LocalApic::get().wake_message(self.vector)
    }

    fn interrupts(&self) -> Option<u32> {
        Some(interrupts::arrivals(self.vector))
    }
}
