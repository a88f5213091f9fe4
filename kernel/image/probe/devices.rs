//! Exercises on QEMU's test devices.

use core::hint::black_box;

use bareib_image::{Function, Platform, fatal};
use bareib_platform::{Arena, PciFunction, Registers};

const EDU_ID: u32 = 0x11e8_1234;

fn find(platform: &Platform, id: u32) -> Function {
    platform.pci_functions().find(|function| function.read_config(0) == id).unwrap()
}

fn bus_master(platform: &Platform) -> Function {
    let edu = find(platform, EDU_ID);
    edu.write_config(4, edu.read_config(4) | 0b100);
    edu
}

/// Has the `edu` device interrupt just before each halt. A lost interrupt halts for ever.
pub(crate) fn interrupt(mut platform: Platform) -> ! {
    const MSI_CAPABILITY: u16 = 0x40;
    const RAISE_OFFSET: usize = 0x60;
    const ROUNDS: u32 = 1000;

    let mut edu = bus_master(&platform);
    let (registers, message) = (edu.map_bar(0).unwrap(), edu.wake_message());
    edu.write_config(MSI_CAPABILITY + 4, message.address as u32);
    edu.write_config(MSI_CAPABILITY + 12, message.data);
    edu.write_config(MSI_CAPABILITY, 1 << 16);
    for _ in 0..ROUNDS {
        platform.begin_pass();
        registers.write32(RAISE_OFFSET, 1);
        platform.halt_until(None);
    }
    fatal(format_args!("woken {ROUNDS} times"))
}

/// Uses the last word of an `ivshmem` device's memory, a BAR too large to fit below 4 GiB.
pub(crate) fn high_bar(platform: &Platform) -> ! {
    const IVSHMEM_ID: u32 = 0x1110_1af4;
    let bar = find(platform, IVSHMEM_ID).map_bar(2).unwrap();
    let size = bar.size_bytes();
    bar.write64(size - 8, 0x0123_4567_89ab_cdef);
    fatal(format_args!("a BAR of {} MiB ends in {:#x}", size >> 20, bar.read32(size - 4)))
}

/// Has the `edu` device copy a word from memory to its own buffer, and from there to the next word.
pub(crate) fn dma(platform: &Platform, mut arena: Arena) -> ! {
    const OWN_BUFFER: u64 = 0x4_0000;
    const SOURCE_OFFSET: usize = 0x80;
    const COMMAND_OFFSET: usize = 0x98;
    const RUNNING: u64 = 1;
    const TO_MEMORY: u64 = 2;

    let registers = bus_master(platform).map_bar(0).unwrap();
    let mut words = arena.dma(8, 8).unwrap();
    words.copy_from_slice(b"word----");
    let address = black_box(&mut words).address().0;
    for request in
        [[address, OWN_BUFFER, 4, RUNNING], [OWN_BUFFER, address + 4, 4, RUNNING | TO_MEMORY]]
    {
        for (offset, value) in (SOURCE_OFFSET..).step_by(8).zip(request) {
            registers.write64(offset, value);
        }
        while u64::from(registers.read32(COMMAND_OFFSET)) & RUNNING != 0 {}
    }
    fatal(format_args!("the memory holds {}", black_box(&mut words).escape_ascii()))
}

/// Reads a root port's first extended capability, which the I/O ports cannot reach.
pub(crate) fn extended_config(platform: &Platform) -> ! {
    const ROOT_PORT_ID: u32 = 0x000c_1b36;
    let header = find(platform, ROOT_PORT_ID).read_config(0x100);
    fatal(format_args!("the first extended capability is {:#x}", header as u16))
}
