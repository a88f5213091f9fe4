//! The two ways to configuration space: I/O ports, and the memory windows of ECAM.
//!
//! The ports are used for all that they reach, as other systems use them, so that a wrong MCFG
//! table costs only the rest. What neither reaches reads as all ones.

use core::arch::asm;
use core::fmt;

use heapless::Vec;
use pci_types::{ConfigRegionAccess, PciAddress};
use spin::Once;

use crate::firmware::{Fields, Firmware};
use crate::paging::{self, Access};
use crate::register::{self, OpenRegister, Register, Space};

const MAX_WINDOWS: usize = 64;
const BUS_SHIFT: u32 = 20;
const FUNCTION_BYTES: u16 = 4096;

static ECAM: Once<Ecam> = Once::new();

struct Ecam {
    windows: Vec<Window, MAX_WINDOWS>,
    /// How many the firmware lists.
    listed: usize,
    has_ports: bool,
}

/// Some buses of one segment.
#[derive(Clone, Copy, Debug)]
struct Window {
    /// Where bus 0 is, or would be.
    base: u64,
    segment: u16,
    first_bus: u8,
    last_bus: u8,
}

impl Window {
    fn listed_as(entry: Fields<'_>) -> Option<Self> {
        let (base, segment) = (entry.number(0, 8), entry.number(8, 2) as u16);
        let (first_bus, last_bus) = (entry.byte(10), entry.byte(11));
        let is_sane = (1..1 << 52).contains(&base) && base.is_multiple_of(1 << BUS_SHIFT);
        (is_sane && first_bus <= last_bus).then_some(Self { base, segment, first_bus, last_bus })
    }

    fn locate(&self, address: PciAddress, offset: u16) -> Option<u64> {
        let is_within = address.segment() == self.segment
            && (self.first_bus..=self.last_bus).contains(&address.bus())
            && offset < FUNCTION_BYTES;
        is_within.then(|| self.base + (place(address) << 12 | u64::from(offset & !3)))
    }

    /// Maps the window, unless it shows something else than the ports do.
    fn open(self, has_ports: bool) -> Option<Self> {
        let bus_start = |bus: u64| self.base + (bus << BUS_SHIFT);
        let range = bus_start(self.first_bus.into())..bus_start(u64::from(self.last_bus) + 1);
        paging::map(range.clone(), Access::Device).ok()?;
        let first = PciAddress::new(self.segment, self.first_bus, 0, 0);
        let by_ports = port_register(first, 0, 4).filter(|_| has_ports);
        // SAFETY: the firmware says that this word, now mapped, is a function's identity.
        by_ports.is_none_or(|it| it.read() == unsafe { load(range.start) }).then_some(self)
    }
}

/// Starts to use the windows in the MCFG table. Until then there are only the ports.
pub(crate) fn open_ecam(firmware: &Firmware) {
    let mut ecam = Ecam { windows: Vec::new(), listed: 0, has_ports: register::has_config_ports() };
    for entry in firmware.table(b"MCFG").array(44, 16) {
        ecam.listed += 1;
        if let Some(window) = Window::listed_as(entry).and_then(|it| it.open(ecam.has_ports)) {
            // The log shows that some are left out.
            let _ = ecam.windows.push(window);
        }
    }
    ECAM.call_once(|| ecam);
}

/// Says how configuration space is reached.
pub(crate) fn describe(f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let Some(Ecam { windows, listed, has_ports }) = ECAM.get() else { return Ok(()) };
    let ports = if *has_ports { "ports and " } else { "" };
    write!(f, "PCI by {ports}{} of {listed} ECAM windows", windows.len())
}

fn windows() -> &'static [Window] {
    ECAM.get().map_or(&[], |ecam| &ecam.windows)
}

/// The lowest segment above `segment`.
pub(super) fn next_segment(segment: u16) -> Option<u16> {
    windows().iter().map(|window| window.segment).filter(|&next| next > segment).min()
}

fn place(address: PciAddress) -> u64 {
    u64::from(address.bus()) << 8 | u64::from(address.device() << 3 | address.function())
}

/// A register of a function, if the ports reach it.
pub(super) fn port_register(address: PciAddress, offset: u16, bytes: u8) -> Option<OpenRegister> {
    let offset = u8::try_from(offset).ok().filter(|_| address.segment() == 0)?;
    let register = Register::new(Space::Config, place(address) << 8 | u64::from(offset), bytes)?;
    // SAFETY: what a function is told to do is its driver's concern.
    unsafe { register.open() }.filter(|_| ECAM.get().is_none_or(|ecam| ecam.has_ports))
}

/// Some AMD processors decode an access to a window only if it goes through `eax`.
///
/// # Safety
///
/// The address must be in a mapped window.
unsafe fn load(address: u64) -> u32 {
    let value;
    // SAFETY: the caller vouches for the address.
    unsafe { asm!("mov eax, [{}]", in(reg) address, out("eax") value, options(nostack)) };
    value
}

/// All of configuration space. No handler that returns may use it.
#[derive(Clone, Copy)]
pub(super) struct Config;

impl Config {
    fn locate(address: PciAddress, offset: u16) -> Option<u64> {
        windows().iter().find_map(|window| window.locate(address, offset))
    }
}

impl ConfigRegionAccess for Config {
    #[inline(never)]
    unsafe fn read(&self, address: PciAddress, offset: u16) -> u32 {
        match port_register(address, offset & !3, 4) {
            Some(register) => register.read(),
            // SAFETY: the word is in a mapped window, and the caller answers for reading it.
            None => Self::locate(address, offset).map_or(u32::MAX, |word| unsafe { load(word) }),
        }
    }

    #[inline(never)]
    unsafe fn write(&self, address: PciAddress, offset: u16, value: u32) {
        if let Some(register) = port_register(address, offset & !3, 4) {
            register.write(value);
        } else if let Some(word) = Self::locate(address, offset) {
            // SAFETY: as in `read`.
            unsafe { asm!("mov [{}], eax", in(reg) word, in("eax") value, options(nostack)) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(base: u64, rest: [u8; 4]) -> Option<Window> {
        Window::listed_as(Fields(&[&base.to_le_bytes()[..], &rest].concat()))
    }

    #[test]
    fn a_window_holds_its_own_buses_at_their_distance_from_bus_0() {
        let window = window(0x38_0000_0000, [2, 0, 0x80, 0x9f]).unwrap();
        let locate =
            |segment, bus, offset| window.locate(PciAddress::new(segment, bus, 3, 5), offset);
        assert_eq!(locate(2, 0x81, 0xffc), Some(0x38_0811_dffc));
        let outside = [(0, 0x81, 0), (2, 0x7f, 0), (2, 0xa0, 0), (2, 0x81, 0x1000)];
        assert_eq!(outside.map(|(segment, bus, offset)| locate(segment, bus, offset)), [None; 4]);
    }

    #[test]
    fn an_impossible_window_is_left_out() {
        for (base, first_bus) in [(0, 0), (0xe000_1000, 0), (!0 << 20, 0), (0xe000_0000, 9)] {
            assert!(window(base, [0, 0, first_bus, 8]).is_none(), "{base:#x}");
        }
    }
}
