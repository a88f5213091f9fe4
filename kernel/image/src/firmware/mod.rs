//! The ACPI tables. A machine may lack any of them, or all.

mod aml;
mod fadt;
mod fields;
mod madt;
mod numa;
mod spcr;
#[cfg(test)]
mod tests;

use core::{ptr, slice};

pub(crate) use self::fadt::Fadt;
pub(crate) use self::fields::Fields;
pub(crate) use self::madt::{IsaRoute, Madt};
pub(crate) use self::spcr::SerialPort;
use crate::paging::{self, Access};

const HEADER_BYTES: usize = 36;
/// Far more than a large server's bytecode.
const MAX_TABLE_BYTES: usize = 16 << 20;

/// Gives so many bytes at a physical address, if they can be reached.
type Memory = fn(u64, usize) -> Option<&'static [u8]>;

/// The firmware's tables.
///
/// Only the root pointer's checksum counts: machines ship with sound tables whose sums are wrong.
#[derive(Debug)]
pub(crate) struct Firmware {
    memory: Memory,
    /// The XSDT or the RSDT.
    root: Fields<'static>,
}

impl Firmware {
    /// # Safety
    ///
    /// The address must be the one that the boot loader gave.
    pub(crate) unsafe fn new(rsdp_address: Option<u64>) -> Self {
        Self::within(rsdp_address, |address, bytes| {
            paging::map(address..address.checked_add(bytes as u64)?, Access::Read).ok()?;
            // SAFETY: the range is now mapped for ever, and the firmware keeps a table there.
            Some(unsafe {
                slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), bytes)
            })
        })
    }

    fn within(rsdp_address: Option<u64>, memory: Memory) -> Self {
        let mut firmware = Self { memory, root: Fields::default() };
        firmware.root = rsdp_address.and_then(|it| firmware.root_by(it)).unwrap_or_default();
        firmware
    }

    fn root_by(&self, rsdp_address: u64) -> Option<Fields<'static>> {
        let pointer = (self.memory)(rsdp_address, 20)?;
        let sum = pointer.iter().fold(0, |sum, byte| byte.wrapping_add(sum));
        if !pointer.starts_with(b"RSD PTR ") || sum != 0 {
            return None;
        }
        let is_extended = Fields(pointer).byte(15) >= 2;
        let extended = is_extended.then(|| (self.memory)(rsdp_address, 36)).flatten();
        extended
            .and_then(|pointer| self.table_at(Fields(pointer).number(24, 8), b"XSDT"))
            .or_else(|| self.table_at(Fields(pointer).number(16, 4), b"RSDT"))
    }

    fn table_at(&self, address: u64, signature: &[u8; 4]) -> Option<Fields<'static>> {
        let header = (self.memory)(address, HEADER_BYTES).filter(|it| it.starts_with(signature))?;
        let bytes = Fields(header).number(4, 4) as usize;
        (HEADER_BYTES..=MAX_TABLE_BYTES).contains(&bytes).then_some(())?;
        (self.memory)(address, bytes).map(Fields)
    }

    fn tables(&self, signature: &[u8; 4]) -> impl Iterator<Item = Fields<'static>> {
        let width = if self.root.0.starts_with(b"XSDT") { 8 } else { 4 };
        let entries = self.root.array(HEADER_BYTES, width);
        entries.filter_map(move |entry| self.table_at(entry.number(0, width), signature))
    }

    /// The first table with this signature, or an empty one.
    pub(crate) fn table(&self, signature: &[u8; 4]) -> Fields<'static> {
        self.tables(signature).next().unwrap_or_default()
    }

    pub(crate) fn fadt(&self) -> Fadt<'static> {
        Fadt(self.table(b"FACP"))
    }

    pub(crate) fn madt(&self) -> Madt<'static> {
        Madt(self.table(b"APIC"))
    }

    pub(crate) fn serial_port(&self) -> Option<SerialPort> {
        SerialPort::named_by(self.table(b"SPCR"))
    }

    /// The names of the firmware's maker and of the board, if there are tables.
    pub(crate) fn maker(&self) -> Option<&'static [u8]> {
        self.root.0.get(10..24)
    }

    /// The sleep types that switch the machine off: PM1a's and PM1b's.
    pub(crate) fn soft_off_types(&self) -> Option<[u8; 2]> {
        self.bytecode().find_map(aml::soft_off_types)
    }

    fn bytecode(&self) -> impl Iterator<Item = &'static [u8]> {
        let dsdt = self.table_at(self.fadt().dsdt_address(), b"DSDT");
        dsdt.into_iter().chain(self.tables(b"SSDT")).map(|table| table.after(HEADER_BYTES))
    }
}
