//! Delivery of wired interrupts.

use bareib_platform::Registers;

use super::LocalApic;
use crate::Mmio;
use crate::firmware::IsaRoute;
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

/// Delivers one ISA interrupt to this CPU as `vector`, and masks its I/O APIC's other pins.
pub(crate) fn route(route: IsaRoute, vector: u8) -> Result<(), MapError> {
    // SAFETY: the firmware, or else the PC's custom, puts an I/O APIC there.
    let io_apic = unsafe { Mmio::map(route.io_apic_address, SIZE_BYTES) }?;
    let write = |register, value| {
        io_apic.write32(SELECT_OFFSET, register);
        io_apic.write32(WINDOW_OFFSET, value);
    };

    io_apic.write32(SELECT_OFFSET, VERSION_REGISTER);
    let last_pin = io_apic.read32(WINDOW_OFFSET) >> 16 & 0x7f;
    for pin in 0..=last_pin {
        let register = FIRST_PIN_REGISTER + 2 * pin;
        write(register, MASKED);
        if pin == route.pin {
            let polarity = if route.active_low { ACTIVE_LOW } else { 0 };
            let trigger = if route.level_triggered { LEVEL_TRIGGERED } else { 0 };
            write(register + 1, u32::from(LocalApic::get().id()) << 24);
            write(register, polarity | trigger | u32::from(vector));
        }
    }
    Ok(())
}
