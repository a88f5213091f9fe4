//! The PCI configuration space, and the MSI-X table.

use crate::Profile;

const DWORDS: usize = 64;
const COMMAND: usize = 1;
const BARS: usize = 4;
const MSIX: usize = 0x50 / 4;
const EXPRESS: usize = 0x70 / 4;
pub(crate) const DEVICE_CONTROL: usize = EXPRESS + 2;
const VECTORS: usize = 4;

pub(crate) const BAR_BYTES: usize = 0x4000;
/// Where the table lies in whichever BAR holds it.
pub(crate) const TABLE_OFFSET: usize = 0x3000;

pub(crate) struct Config {
    values: [u32; DWORDS],
    writable: [u32; DWORDS],
    /// Address, upper address, data and control of each vector.
    table: [[u32; 4]; VECTORS],
}

impl Config {
    /// As it is after a reset.
    pub(crate) fn new(profile: &Profile) -> Self {
        let (mut values, mut writable) = ([0; DWORDS], [0; DWORDS]);
        let id = u32::from(profile.pci_id.1) << 16 | u32::from(profile.pci_id.0);
        values[..3].copy_from_slice(&[id, 0x0010_0000, 0x0108_0200]);
        writable[COMMAND] = 0x0546;
        for bar in [Some(0), profile.table_bar].into_iter().flatten().map(usize::from) {
            // 64 bits wide, and not prefetchable.
            values[BARS + bar] = 0b100;
            writable[BARS + bar..][..2].copy_from_slice(&[!(BAR_BYTES as u32 - 1), u32::MAX]);
        }
        values[0x34 / 4] = 4 * EXPRESS as u32;
        values[EXPRESS] = 0x0002_0010;
        values[EXPRESS + 1] = u32::from(profile.has_function_reset) << 28;
        (writable[DEVICE_CONTROL], writable[EXPRESS + 4]) = (0x7fff, 0x03cb);
        if let Some(bar) = profile.table_bar {
            values[EXPRESS] |= (4 * MSIX as u32) << 8;
            let table = TABLE_OFFSET as u32 | u32::from(bar);
            let header = (VECTORS as u32 - 1) << 16 | 0x11;
            values[MSIX..][..3].copy_from_slice(&[header, table, table + 0x800]);
            writable[MSIX] = 0xc000_0000;
        }
        Self { values, writable, table: [[0, 0, 0, 1]; VECTORS] }
    }

    pub(crate) fn read(&self, offset: u16) -> u32 {
        self.values.get(usize::from(offset / 4)).copied().unwrap_or(0)
    }

    /// Returns whether the write begins a function level reset.
    pub(crate) fn write(&mut self, offset: u16, value: u32) -> bool {
        let index = usize::from(offset / 4);
        let Some(&mask) = self.writable.get(index) else { return false };
        self.values[index] = self.values[index] & !mask | value & mask;
        index == DEVICE_CONTROL && value & 0x8000 != 0 && self.values[EXPRESS + 1] >> 28 & 1 != 0
    }

    /// Whether the BAR has an address, and answers there.
    pub(crate) fn decodes(&self, bar: u8) -> bool {
        let low = BARS + usize::from(bar);
        self.values[COMMAND] & 0b10 != 0 && (self.values[low] >> 4 | self.values[low + 1]) != 0
    }

    pub(crate) fn is_bus_master(&self) -> bool {
        self.values[COMMAND] & 0b100 != 0
    }

    pub(crate) fn has_vector(vector: u16) -> bool {
        usize::from(vector) < VECTORS
    }

    pub(crate) fn can_raise(&self, vector: u16) -> bool {
        let [address, _, _, control] = self.table[usize::from(vector)];
        self.values[MSIX] >> 30 == 0b10 && control & 1 == 0 && address != 0
    }

    /// The dword of the table that lies at `offset` in its BAR.
    pub(crate) fn table_dword(&mut self, offset: usize) -> Option<&mut u32> {
        self.table.as_flattened_mut().get_mut(offset.checked_sub(TABLE_OFFSET)? / 4)
    }
}
