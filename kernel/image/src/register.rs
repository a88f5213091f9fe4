//! Single registers of the chipset, in whichever address space they are.

use core::ptr;

use x86_64::instructions::port::Port;

use crate::paging::{self, Access};

const CONFIG_ADDRESS_PORT: u16 = 0xcf8;
const CONFIG_DATA_PORT: u16 = 0xcfc;
const CONFIG_ENABLE: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Memory,
    Port,
    /// PCI configuration space through its ports. The address is a bus, a slot and an offset, a
    /// byte each. An access takes two steps, so no handler that returns may make one.
    Config,
}

/// Whether the machine has the ports of [`Space::Config`].
pub(crate) fn has_config_ports() -> bool {
    let mut address = Port::new(CONFIG_ADDRESS_PORT);
    // SAFETY: this is the host bridge's address register, which has no effect by itself, or nothing.
    unsafe {
        address.write(CONFIG_ENABLE);
        address.read() == CONFIG_ENABLE
    }
}

/// A register of one, two or four bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Register {
    space: Space,
    address: u64,
    bytes: u8,
}

impl Register {
    /// Returns `None` for an address that the space does not have.
    pub(crate) fn new(space: Space, address: u64, bytes: u8) -> Option<Self> {
        let is_aligned = address.is_multiple_of(bytes.into());
        let exists = match space {
            Space::Memory => is_aligned,
            Space::Port => address <= u16::MAX.into(),
            Space::Config => is_aligned && address < 1 << 24,
        };
        exists.then_some(Self { space, address, bytes })
    }

    pub(crate) fn space(self) -> Space {
        self.space
    }

    pub(crate) fn with_bytes(self, bytes: u8) -> Option<Self> {
        Self::new(self.space, self.address, bytes)
    }

    /// The register of the same width that lies `bytes` further on.
    pub(crate) fn offset(self, bytes: u8) -> Option<Self> {
        Self::new(self.space, self.address.checked_add(bytes.into())?, self.bytes)
    }

    /// Maps the register if it is in memory.
    ///
    /// # Safety
    ///
    /// It must be a device's, and the caller answers for what using it makes that device do.
    pub(crate) unsafe fn open(self) -> Option<OpenRegister> {
        if self.space == Space::Memory {
            let end = self.address.checked_add(self.bytes.into())?;
            paging::map(self.address..end, Access::Device).ok()?;
        }
        Some(OpenRegister(self))
    }
}

/// A register that is ready for use. Using it takes no lock, so a last report can.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenRegister(Register);

impl OpenRegister {
    /// A port of one byte.
    ///
    /// # Safety
    ///
    /// As for [`Register::open`], but the port may also be nothing's.
    pub(crate) const unsafe fn port(number: u16) -> Self {
        Self(Register { space: Space::Port, address: number as u64, bytes: 1 })
    }

    /// A stand-in, for as long as `word` lives.
    #[cfg(test)]
    pub(crate) fn in_ram(word: *mut u32) -> Self {
        Self(Register { space: Space::Memory, address: word.expose_provenance() as u64, bytes: 4 })
    }

    pub(crate) fn read(self) -> u32 {
        let memory = ptr::with_exposed_provenance::<u8>(self.0.address as usize);
        // SAFETY: whoever opened the register answers for it. In memory it is mapped and aligned.
        unsafe {
            match (self.select(), self.0.bytes) {
                (Some(port), 1) => Port::<u8>::new(port).read().into(),
                (Some(port), 2) => Port::<u16>::new(port).read().into(),
                (Some(port), _) => Port::new(port).read(),
                (None, 1) => memory.read_volatile().into(),
                (None, 2) => memory.cast::<u16>().read_volatile().into(),
                (None, _) => memory.cast::<u32>().read_volatile(),
            }
        }
    }

    /// Writes as much of `value` as fits.
    pub(crate) fn write(self, value: u32) {
        let memory = ptr::with_exposed_provenance_mut::<u8>(self.0.address as usize);
        // SAFETY: as in `read`.
        unsafe {
            match (self.select(), self.0.bytes) {
                (Some(port), 1) => Port::new(port).write(value as u8),
                (Some(port), 2) => Port::new(port).write(value as u16),
                (Some(port), _) => Port::new(port).write(value),
                (None, 1) => memory.write_volatile(value as u8),
                (None, 2) => memory.cast::<u16>().write_volatile(value as u16),
                (None, _) => memory.cast::<u32>().write_volatile(value),
            }
        }
    }

    /// The port that leads to the register, unless that is in memory.
    fn select(self) -> Option<u16> {
        let address = self.0.address as u32;
        match self.0.space {
            Space::Memory => None,
            Space::Port => Some(address as u16),
            Space::Config => {
                // SAFETY: this is the host bridge's address register, which has no effect by itself.
                unsafe { Port::new(CONFIG_ADDRESS_PORT).write(CONFIG_ENABLE | address & !3) };
                Some(CONFIG_DATA_PORT + address as u16 % 4)
            }
        }
    }
}
