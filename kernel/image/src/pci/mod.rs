//! The machine's PCI functions, with the bus numbers and BARs that firmware gave them.

mod config;

use core::iter::successors;

use bareib_pci::topology;
use bareib_platform::{MsiMessage, PciFunction};
use pci_types::{ConfigRegionAccess, PciAddress};

use self::config::Config;
pub(crate) use self::config::{describe, open_ecam};
use crate::Mmio;
use crate::interrupts::{self, LocalApic};
use crate::register::OpenRegister;

const COMMAND_OFFSET: u16 = 0x04;
const CLASS_OFFSET: u16 = 0x08;
const BUS_MASTER: u16 = 1 << 2;

/// Every function in the machine, in address order.
pub(crate) fn functions() -> impl Iterator<Item = Function> {
    let mut segments = successors(Some(0), |&segment| config::next_segment(segment));
    let mut scan = topology::Scan::new(Config, 0, 0..0);
    let found = core::iter::from_fn(move || {
        loop {
            if let found @ Some(_) = scan.next() {
                return found;
            }
            scan = topology::Scan::new(Config, segments.next()?, 0..256);
        }
    });
    let placed = found.enumerate();
    placed.map(|(place, address)| Function { address, vector: interrupts::device_vector(place) })
}

/// Ends the DMA of all that the image may have started: drives and network cards.
///
/// The others are left alone, because firmware may be running a keyboard through one.
pub(crate) fn stop_bus_masters() {
    for function in functions() {
        if let [0x01 | 0x02, _] | [0x0c, 0x06] = function.class() {
            // The upper half is the status, in which zeroes change nothing.
            let command = function.read_config(COMMAND_OFFSET) as u16 & !BUS_MASTER;
            function.write_config(COMMAND_OFFSET, command.into());
        }
    }
}

/// A function on the machine's PCI bus.
#[derive(Debug)]
pub struct Function {
    address: PciAddress,
    vector: u8,
}

impl Function {
    /// The class and the subclass.
    pub(crate) fn class(&self) -> [u8; 2] {
        ((self.read_config(CLASS_OFFSET) >> 16) as u16).to_be_bytes()
    }

    /// A register of configuration space that must be reached at its own width.
    pub(crate) fn config_register(&self, offset: u16, bytes: u8) -> Option<OpenRegister> {
        config::port_register(self.address, offset, bytes)
    }
}

impl PciFunction for Function {
    type Bar = Mmio;

    fn address(&self) -> PciAddress {
        self.address
    }

    fn read_config(&self, offset: u16) -> u32 {
        // SAFETY: the scan found a function at this address.
        unsafe { Config.read(self.address, offset) }
    }

    fn write_config(&self, offset: u16, value: u32) {
        // SAFETY: as in `read_config`. What the device is told to do is its driver's concern.
        unsafe { Config.write(self.address, offset, value) }
    }

    fn map_bar(&mut self, index: u8) -> Option<Mmio> {
        let (address, size_bytes) = topology::claim_bar(Config, self.address, index)?;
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
