//! What the image needs from the ACPI tables, with a PC's customary values where there are none.

use core::ptr::{self, NonNull};

use acpi::address::AddressSpace;
use acpi::fadt::Fadt;
use acpi::madt::{Madt, MadtEntry};
use acpi::{AcpiHandler, AcpiTables, PhysicalMapping};

use crate::paging::{self, Access};
use crate::report::OrFatal;

const CUSTOMARY_IO_APIC_ADDRESS: u64 = 0xfec0_0000;

/// Where an ISA interrupt arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IsaRoute {
    pub(crate) io_apic_address: u64,
    pub(crate) pin: u32,
    pub(crate) active_low: bool,
    pub(crate) level_triggered: bool,
}

impl IsaRoute {
    fn customary(irq: u8) -> Self {
        let io_apic_address = CUSTOMARY_IO_APIC_ADDRESS;
        Self { io_apic_address, pin: irq.into(), active_low: false, level_triggered: false }
    }
}

/// The firmware's tables, if it has any that pass their checksums.
pub(crate) struct Firmware(Option<AcpiTables<IdentityMapper>>);

impl Firmware {
    /// # Safety
    ///
    /// The address must be the one that the boot loader gave.
    pub(crate) unsafe fn new(rsdp_address: Option<u64>) -> Self {
        // SAFETY: the caller vouches for the address, and the crate checks what it finds there.
        let read = |address| unsafe { AcpiTables::from_rsdp(IdentityMapper, address as usize) };
        Self(rsdp_address.and_then(|address| read(address).ok()))
    }

    /// The I/O port of the power management timer.
    pub(crate) fn pm_timer_port(&self) -> Option<u16> {
        let timer = self.0.as_ref()?.find_table::<Fadt>().ok()?.pm_timer_block().ok()??;
        u16::try_from(timer.address).ok().filter(|_| timer.address_space == AddressSpace::SystemIo)
    }

    pub(crate) fn isa_route(&self, irq: u8) -> IsaRoute {
        match self.0.as_ref().and_then(|tables| tables.find_table::<Madt>().ok()) {
            Some(madt) => route_in(|| madt.get().entries(), irq),
            None => IsaRoute::customary(irq),
        }
    }
}

fn route_in<'a, I: Iterator<Item = MadtEntry<'a>>>(entries: impl Fn() -> I, irq: u8) -> IsaRoute {
    const ACTIVE_LOW: u16 = 0b0011;
    const LEVEL_TRIGGERED: u16 = 0b1100;

    let moved = entries().find_map(|entry| match entry {
        MadtEntry::InterruptSourceOverride(source) if source.irq == irq => {
            Some((source.global_system_interrupt, source.flags))
        }
        _ => None,
    });
    let (global_number, flags) = moved.unwrap_or((irq.into(), 0));
    let candidates = entries().filter_map(|entry| match entry {
        MadtEntry::IoApic(io_apic) => Some(IsaRoute {
            io_apic_address: io_apic.io_apic_address.into(),
            pin: global_number.checked_sub(io_apic.global_system_interrupt_base)?,
            active_low: flags & ACTIVE_LOW == ACTIVE_LOW,
            level_triggered: flags & LEVEL_TRIGGERED == LEVEL_TRIGGERED,
        }),
        _ => None,
    });
    candidates.min_by_key(|route| route.pin).unwrap_or(IsaRoute::customary(irq))
}

#[derive(Clone)]
struct IdentityMapper;

impl AcpiHandler for IdentityMapper {
    unsafe fn map_physical_region<T>(
        &self,
        address: usize,
        size: usize,
    ) -> PhysicalMapping<Self, T> {
        let range = address as u64..address.saturating_add(size.max(size_of::<T>())) as u64;
        paging::map(range, Access::Read).or_fatal("cannot read the ACPI tables");
        let start = NonNull::new(ptr::with_exposed_provenance_mut(address));
        let start = start.expect("the null page cannot be mapped");
        // SAFETY: the range is now mapped at its own address, for ever.
        unsafe { PhysicalMapping::new(address, start, size, size, Self) }
    }

    fn unmap_physical_region<T>(_: &PhysicalMapping<Self, T>) {}
}

#[cfg(test)]
mod tests {
    use core::pin::Pin;

    use super::*;

    #[test]
    fn an_override_moves_an_interrupt_to_the_io_apic_that_serves_it() {
        let mut table = vec![0; size_of::<Madt>()];
        table.extend([1, 12, 0, 0, 0x00, 0x10, 0xc0, 0xfe, 24, 0, 0, 0]);
        table.extend([1, 12, 1, 0, 0x00, 0x00, 0xc0, 0xfe, 0, 0, 0, 0]);
        table.extend([2, 10, 0, 4, 26, 0, 0, 0, 0x0f, 0]);
        table[4] = table.len() as u8;
        // SAFETY: the structure is packed, and its length field matches the buffer, which stays put.
        let madt = unsafe { Pin::new_unchecked(&*table.as_ptr().cast::<Madt>()) };

        assert_eq!(route_in(|| madt.entries(), 3), IsaRoute::customary(3));
        assert_eq!(
            route_in(|| madt.entries(), 4),
            IsaRoute {
                io_apic_address: 0xfec0_1000,
                pin: 2,
                active_low: true,
                level_triggered: true
            }
        );
    }
}
