//! Where wired interrupts arrive (ACPI 6.5, 5.2.12).

use super::Fields;

const CUSTOMARY_IO_APIC_ADDRESS: u64 = 0xfec0_0000;
const IO_APIC: u8 = 1;
const SOURCE_OVERRIDE: u8 = 2;
const ACTIVE_LOW: u8 = 0b0011;
const LEVEL_TRIGGERED: u8 = 0b1100;

/// Where an ISA interrupt arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IsaRoute {
    pub(crate) io_apic_address: u64,
    pub(crate) pin: u32,
    pub(crate) active_low: bool,
    pub(crate) level_triggered: bool,
}

/// The table with the signature `APIC`. An absent one gives a PC's customary routes.
#[derive(Clone, Copy)]
pub(crate) struct Madt<'a>(pub(super) Fields<'a>);

impl<'a> Madt<'a> {
    pub(crate) fn isa_route(self, irq: u8) -> IsaRoute {
        let moved = self.entries(SOURCE_OVERRIDE).find(|source| source.byte(3) == irq);
        let (global_number, flags) =
            moved.map_or((irq.into(), 0), |source| (source.number(4, 4), source.byte(8)));
        let pins = self.entries(IO_APIC).filter_map(|io_apic| {
            Some((global_number.checked_sub(io_apic.number(8, 4))?, io_apic.number(4, 4)))
        });
        let (pin, io_apic_address) =
            pins.min().unwrap_or((global_number, CUSTOMARY_IO_APIC_ADDRESS));
        IsaRoute {
            io_apic_address,
            pin: pin as u32,
            active_low: flags & ACTIVE_LOW == ACTIVE_LOW,
            level_triggered: flags & LEVEL_TRIGGERED == LEVEL_TRIGGERED,
        }
    }

    fn entries(self, kind: u8) -> impl Iterator<Item = Fields<'a>> {
        self.0.list(44, 1).filter(move |entry| entry.byte(0) == kind)
    }
}
