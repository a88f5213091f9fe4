//! Delivery of wired interrupts.

use bareib_platform::Registers;

use super::LocalApic;
use crate::Mmio;
use crate::firmware::{IsaRoute, Madt};
use crate::paging::MapError;

const SELECT_OFFSET: usize = 0x00;
const WINDOW_OFFSET: usize = 0x10;
const SIZE_BYTES: usize = 0x20;

const VERSION_REGISTER: u32 = 0x01;
/// Each pin has two: how it is delivered, then to which CPU.
const FIRST_PIN_REGISTER: u32 = 0x10;
const ACTIVE_LOW: u32 = 1 << 13;
const LEVEL_TRIGGERED: u32 = 1 << 15;
const MASKED: u32 = 1 << 16;

/// Delivers these ISA interrupts to this CPU as `vector`, and masks their I/O APICs' other pins.
pub(crate) fn route(irqs: &[u8], madt: Madt<'_>, vector: u8) -> Result<(), MapError> {
    for &irq in irqs {
        let io_apic = IoApic::at(madt.isa_route(irq).io_apic_address)?;
        (0..=io_apic.last_pin())
            .for_each(|pin| io_apic.write(FIRST_PIN_REGISTER + 2 * pin, MASKED));
    }
    for &irq in irqs {
        let IsaRoute { io_apic_address, pin, active_low, level_triggered } = madt.isa_route(irq);
        let io_apic = IoApic::at(io_apic_address)?;
        if pin <= io_apic.last_pin() {
            let register = FIRST_PIN_REGISTER + 2 * pin;
            let polarity = if active_low { ACTIVE_LOW } else { 0 };
            let trigger = if level_triggered { LEVEL_TRIGGERED } else { 0 };
            io_apic.write(register + 1, u32::from(LocalApic::get().id()) << 24);
            io_apic.write(register, polarity | trigger | u32::from(vector));
        }
    }
    Ok(())
}

struct IoApic(Mmio);

impl IoApic {
    fn at(address: u64) -> Result<Self, MapError> {
        // SAFETY: the firmware, or else the PC's custom, puts an I/O APIC there.
        unsafe { Mmio::map(address, SIZE_BYTES) }.map(Self)
    }

    fn last_pin(&self) -> u32 {
        self.0.write32(SELECT_OFFSET, VERSION_REGISTER);
        self.0.read32(WINDOW_OFFSET) >> 16 & 0x7f
    }

    fn write(&self, register: u32, value: u32) {
        self.0.write32(SELECT_OFFSET, register);
        self.0.write32(WINDOW_OFFSET, value);
    }
}
