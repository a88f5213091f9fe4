//! PCI configuration space and the MSI-X table.

/// The size of the configuration space.
pub const CONFIG_BYTES: u64 = 4096;
/// The number of MSI-X vectors.
pub const MSIX_VECTORS: u16 = 128;

pub(crate) const MSIX_TABLE: u64 = 0x7_c000;
pub(crate) const MSIX_TABLE_END: u64 = MSIX_TABLE + 16 * MSIX_VECTORS as u64;
pub(crate) const MSIX_PENDING: u64 = 0x7_d000;
pub(crate) const MSIX_PENDING_END: u64 = MSIX_PENDING + MSIX_VECTORS as u64 / 8;

const VENDOR_MELLANOX: u32 = 0x15b3;
const COMMAND: usize = 0x04;
const FIRST_BAR: usize = 0x10;
const POWER: usize = 0x40;
const EXPRESS: usize = 0x60;
const MSIX: usize = 0x9c;
const MODELLED_BYTES: usize = 256;

/// One of the card's two 64-bit memory BARs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bar {
    /// BAR 0: the command register, reset and the MSI-X table.
    Registers,
    /// BAR 2: the UAR pages. It is prefetchable.
    Doorbells,
}

impl Bar {
    /// Both of them.
    pub const ALL: [Self; 2] = [Self::Registers, Self::Doorbells];

    /// The BAR with this number.
    pub fn from_index(index: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|bar| bar.index() == index)
    }

    /// Its number in configuration space.
    pub fn index(self) -> u8 {
        match self {
            Self::Registers => 0,
            Self::Doorbells => 2,
        }
    }

    /// Its size.
    pub fn size_bytes(self) -> u64 {
        match self {
            Self::Registers => 1 << 20,
            Self::Doorbells => 8 << 20,
        }
    }

    fn config_offset(self) -> usize {
        FIRST_BAR + 4 * usize::from(self.index())
    }
}

/// The first 256 bytes of configuration space. The rest reads as zeros.
pub(crate) struct ConfigSpace {
    bytes: [u8; MODELLED_BYTES],
    writable: [u8; MODELLED_BYTES],
}

impl ConfigSpace {
    pub(crate) fn new(device_id: u16) -> Self {
        let address_bits = |bar: Bar| !(bar.size_bytes() as u32 - 1);
        // Offset, value at reset, writable bits.
        let dwords = [
            (0x00, u32::from(device_id) << 16 | VENDOR_MELLANOX, 0),
            (COMMAND, 0x0010_0000, 0x0546),
            (0x08, 0x0280_0000, 0),
            (0x0c, 0, 0xff),
            (FIRST_BAR, 0x4, address_bits(Bar::Registers)),
            (FIRST_BAR + 4, 0, !0),
            (FIRST_BAR + 8, 0xc, address_bits(Bar::Doorbells)),
            (FIRST_BAR + 12, 0, !0),
            (0x2c, 0x0050 << 16 | VENDOR_MELLANOX, 0),
            (0x34, POWER as u32, 0),
            (0x3c, 0, 0xff),
            (POWER, 0x0003_0001 | (MSIX as u32) << 8, 0),
            (POWER + 4, 0x8, 0x3),
            // An endpoint on eight lanes of 8 GT/s.
            (EXPRESS, 0x0002_0010, 0),
            (EXPRESS + 0x04, 0x0000_8e01, 0),
            (EXPRESS + 0x08, 0x0000_2000, 0x7fff),
            (EXPRESS + 0x0c, 0x0000_0083, 0),
            (EXPRESS + 0x10, 0x0083_0000, 0xcb),
            (EXPRESS + 0x2c, 0x0000_000e, 0),
            (MSIX, u32::from(MSIX_VECTORS - 1) << 16 | (EXPRESS as u32) << 8 | 0x11, 0xc000_0000),
            (MSIX + 4, MSIX_TABLE as u32, 0),
            (MSIX + 8, MSIX_PENDING as u32, 0),
        ];
        let mut space = Self { bytes: [0; _], writable: [0; _] };
        for (offset, value, writable) in dwords {
            space.bytes[offset..][..4].copy_from_slice(&u32::to_le_bytes(value));
            space.writable[offset..][..4].copy_from_slice(&u32::to_le_bytes(writable));
        }
        space
    }

    pub(crate) fn read(&self, offset: u64, into: &mut [u8]) {
        let stored = self.bytes.iter().skip(offset as usize);
        into.fill(0);
        into.iter_mut().zip(stored).for_each(|(byte, stored)| *byte = *stored);
    }

    pub(crate) fn write(&mut self, offset: u64, bytes: &[u8]) {
        let stored = self.bytes.iter_mut().zip(self.writable).skip(offset as usize);
        for ((stored, writable), byte) in stored.zip(bytes) {
            *stored = *stored & !writable | byte & writable;
        }
    }

    pub(crate) fn decodes(&self, bar: Bar) -> bool {
        let mut address = [0; 8];
        self.read(bar.config_offset() as u64, &mut address);
        self.bytes[COMMAND] & 0x2 != 0 && u64::from_le_bytes(address) & !0xf != 0
    }

    pub(crate) fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & 0x4 != 0
    }

    pub(crate) fn is_msix_enabled(&self) -> bool {
        self.bytes[MSIX + 3] & 0x80 != 0
    }

    pub(crate) fn is_msix_masked(&self) -> bool {
        self.bytes[MSIX + 3] & 0x40 != 0
    }
}

/// The MSI-X table, and the vectors that wait to be unmasked.
pub(crate) struct MsixTable {
    entries: [[u32; 4]; MSIX_VECTORS as usize],
    pub(crate) pending: u128,
}

impl MsixTable {
    pub(crate) fn new() -> Self {
        Self { entries: [[0, 0, 0, 1]; _], pending: 0 }
    }

    /// The dword at `offset` in BAR 0, which lies within the table.
    pub(crate) fn dword(&mut self, offset: u64) -> &mut u32 {
        &mut self.entries.as_flattened_mut()[(offset - MSIX_TABLE) as usize / 4]
    }

    pub(crate) fn is_masked(&self, vector: u16) -> bool {
        self.entries[usize::from(vector)][3] & 1 != 0
    }
}
