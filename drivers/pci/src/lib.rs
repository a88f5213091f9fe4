//! The PCI configuration that every bareib driver needs: bus mastering, MSI-X and resets.
//!
//! ```
//! use bareib_pci::Endpoint;
//! use bareib_platform::PciFunction;
//!
//! /// Lets a device reach memory and interrupt, if it has an MSI-X table.
//! fn enable<P: PciFunction>(function: P) -> Option<Endpoint<P>> {
//!     let mut endpoint = Endpoint::new(function)?;
//!     let table = endpoint.map_bar(endpoint.table_bar()?)?;
//!     endpoint.vector_entry(&table)?;
//!     endpoint.restore();
//!     endpoint.connect(&table);
//!     Some(endpoint)
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

mod pending;
#[expect(unsafe_code, reason = "`pci_types` makes each access to configuration space unsafe")]
pub mod topology;

use core::fmt;
use core::time::Duration;

use bareib_platform::{PciFunction, Registers};
use pci_types::capability::{MsixCapability, PciCapability};
use pci_types::{CommandRegister, ConfigRegionAccess, EndpointHeader, PciAddress, PciHeader};

const ID: u16 = 0x00;
const COMMAND: u16 = 0x04;
/// The header dwords that software can write, but for the command: cache line size, six BARs,
/// the ROM's address and the interrupt line.
const HEADER_SETTINGS: [u16; 9] = [0x0c, 0x10, 0x14, 0x18, 0x1c, 0x20, 0x24, 0x30, 0x3c];
/// Registers within the PCI Express capability.
const DEVICE_CAPABILITIES: u16 = 0x04;
const DEVICE_CONTROL: u16 = 0x08;
const LINK_CAPABILITIES: u16 = 0x0c;
/// The link's status is the other half of this dword.
const LINK_CONTROL: u16 = 0x10;
const EXPRESS_SETTINGS: [u16; 2] = [DEVICE_CONTROL, LINK_CONTROL];
const HAS_FUNCTION_RESET: u32 = 1 << 28;
const RELAXED_ORDERING: u32 = 1 << 4;
const BEGIN_FUNCTION_RESET: u32 = 1 << 15;
/// The half of a dword that is a control register. Writing back the other would clear its status.
const CONTROL_HALF: u32 = 0xffff;
/// As many as fit in configuration space, so that a looped list ends.
const MAX_CAPABILITIES: usize = 48;
const MSIX_ENTRY_BYTES: usize = 16;

/// The one MSI-X vector in use.
pub const VECTOR: u8 = 0;
/// The 100 ms for which a function is left alone after its reset, and a margin.
pub const FUNCTION_RESET_TIME: Duration = Duration::from_millis(110);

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

/// Displays as `15b3:1003, PCIe generation 2 x8 (capable of generation 3 x8)`.
#[derive(Clone, Copy, Debug)]
pub struct Attachment {
    id: u32,
    /// The link as it is, and at its best. Both have the speed and the width in their low bits.
    link: Option<(u32, u32)>,
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:04x}", self.id & 0xffff, self.id >> 16)?;
        // A hypervisor hides the link of a function that it puts on the root bus.
        let Some((present, best @ 1..)) = self.link else { return Ok(()) };
        let link = |it: u32| {
            fmt::from_fn(move |f| write!(f, "generation {} x{}", it & 0xf, it >> 4 & 0x3f))
        };
        write!(f, ", PCIe {} (capable of {})", link(present), link(best))
    }
}

/// A function, with the configuration that the machine's firmware gave it.
pub struct Endpoint<P> {
    function: P,
    id: u32,
    msix: Option<MsixCapability>,
    /// Where its PCI Express capability starts.
    express: Option<u16>,
    /// Offsets and values, in the order in which they are put back.
    settings: heapless::Vec<(u16, u32), { EXPRESS_SETTINGS.len() + HEADER_SETTINGS.len() }>,
    command: CommandRegister,
}

impl<P: PciFunction> Endpoint<P> {
    /// Takes `function`, and stops it from reaching memory. Gives `None` if it is a bridge.
    pub fn new(function: P) -> Option<Self> {
        let config = Config(&function);
        let header = EndpointHeader::from_header(PciHeader::new(PciAddress::default()), &config)?;
        let (mut msix, mut express) = (None, None);
        for capability in header.capabilities(&config).take(MAX_CAPABILITIES) {
            match capability {
                PciCapability::MsiX(found) => msix = Some(found),
                PciCapability::PciExpress(found) => express = Some(found.offset & !3),
                _ => {}
            }
        }
        let settings = (express.into_iter())
            .flat_map(|start| EXPRESS_SETTINGS.map(|offset| start + offset))
            .map(|offset| (offset, function.read_config(offset) & CONTROL_HALF))
            .chain(HEADER_SETTINGS.map(|offset| (offset, function.read_config(offset))))
            .collect();
        let command = header.command(&config).difference(CommandRegister::BUS_MASTER_ENABLE)
            | CommandRegister::MEMORY_ENABLE
            | CommandRegister::INTERRUPT_DISABLE;
        let id = function.read_config(ID);
        let endpoint = Self { function, id, msix, express, settings, command };
        // After a warm reboot the device still writes to memory that now has other uses.
        endpoint.cut_off();
        Some(endpoint)
    }

    /// Where the function is.
    pub fn address(&self) -> PciAddress {
        self.function.address()
    }

    /// Maps BAR `index`, or returns `None` if it is not an assigned memory BAR.
    pub fn map_bar(&mut self, index: u8) -> Option<P::Bar> {
        self.function.map_bar(index)
    }

    /// The index of the BAR that holds the MSI-X table, if there is one.
    pub fn table_bar(&self) -> Option<u8> {
        self.msix.as_ref().map(MsixCapability::table_bar)
    }

    /// Where the entry of [`VECTOR`] lies in `table`, which is that BAR, if it lies within it.
    pub fn vector_entry(&self, table: &P::Bar) -> Option<usize> {
        let start = self.msix.as_ref()?.table_offset() as usize;
        let offset = start + usize::from(VECTOR) * MSIX_ENTRY_BYTES;
        (offset + MSIX_ENTRY_BYTES <= table.size_bytes()).then_some(offset)
    }

    /// Whether the function answers in configuration space, as what it was.
    pub fn is_present(&self) -> bool {
        self.function.read_config(ID) == self.id
    }

    /// Puts the saved configuration back. The registers then answer, and the device cannot reach
    /// memory.
    pub fn restore(&self) {
        // Even what reads back unchanged: under passthrough, the hypervisor answers from a copy.
        for &(offset, value) in &self.settings {
            self.function.write_config(offset, value);
        }
        self.cut_off();
    }

    /// Allows or forbids the device to let its writes overtake each other, now and after every
    /// [`restore`](Self::restore). Returns whether they now may: a device need not have the bit.
    pub fn set_relaxed_ordering(&mut self, is_allowed: bool) -> bool {
        let control = self.express.map(|start| start + DEVICE_CONTROL);
        let Some((offset, value)) = self.settings.iter_mut().find(|it| Some(it.0) == control)
        else {
            return false;
        };
        *value = *value & !RELAXED_ORDERING | if is_allowed { RELAXED_ORDERING } else { 0 };
        self.function.write_config(*offset, *value);
        self.function.read_config(*offset) & RELAXED_ORDERING != 0
    }

    /// Forbids the device to reach memory.
    pub fn cut_off(&self) {
        self.write_command(self.command);
    }

    /// Whether the device confirms that it may not reach memory. PCI orders that answer after every
    /// write that the device has made.
    pub fn is_cut_off(&self) -> bool {
        let command = CommandRegister::from_bits_retain(self.function.read_config(COMMAND) as u16);
        !command.contains(CommandRegister::BUS_MASTER_ENABLE)
    }

    /// Lets the device reach memory.
    pub fn allow_memory(&self) {
        self.write_command(self.command | CommandRegister::BUS_MASTER_ENABLE);
    }

    /// Lets the device reach memory and wake the machine. `table` is its MSI-X table's BAR.
    pub fn connect(&self, table: &P::Bar) {
        self.allow_memory();
        let (Some(mut msix), Some(entry)) = (self.msix, self.vector_entry(table)) else { return };
        let config = Config(&self.function);
        // A hypervisor does not see a device reset itself, and programs it only at this bit's rise.
        msix.set_enabled(false, &config);
        msix.set_function_mask(true, &config);
        msix.set_enabled(true, &config);
        let message = self.function.wake_message();
        let unmasked = 0;
        let words =
            [message.address as u32, (message.address >> 32) as u32, message.data, unmasked];
        for (index, word) in words.into_iter().enumerate() {
            table.write32(entry + 4 * index, word);
        }
        msix.set_function_mask(false, &config);
    }

    /// How often the device has woken the machine, wrapping, if the machine counts that.
    pub fn interrupts(&self) -> Option<u32> {
        self.function.interrupts()
    }

    /// What the function is, and how it is connected.
    pub fn attachment(&self) -> Attachment {
        let link = |offset| self.express.map(|start| self.function.read_config(start + offset));
        Attachment {
            id: self.id,
            link: link(LINK_CONTROL).map(|dword| dword >> 16).zip(link(LINK_CAPABILITIES)),
        }
    }

    /// Begins a function level reset, and returns whether the device has one. It must then be left
    /// alone for [`FUNCTION_RESET_TIME`], and [restored](Self::restore).
    pub fn begin_function_reset(&self) -> bool {
        let has_reset = |start: &u16| {
            self.function.read_config(start + DEVICE_CAPABILITIES) & HAS_FUNCTION_RESET != 0
        };
        let Some(start) = self.express.filter(has_reset) else { return false };
        let control = self.function.read_config(start + DEVICE_CONTROL) & CONTROL_HALF;
        self.function.write_config(start + DEVICE_CONTROL, control | BEGIN_FUNCTION_RESET);
        true
    }

    fn write_command(&self, command: CommandRegister) {
        self.function.write_config(COMMAND, command.bits().into());
    }
}
