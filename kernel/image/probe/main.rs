//! A test binary that runs the image's platform code with no node on top.
//!
//! Its command line names one exercise. Each ends in a `panic:` or `fatal:` report, which
//! `tests/launcher/image.rs` reads.

#![no_std]
#![no_main]

mod bytes;

use core::arch::asm;
use core::fmt::{self, Write};
use core::hint::black_box;
use core::time::Duration;

use bareib_boot::{BootError, Layout, Machine};
use bareib_image::{Function, Platform, fatal};
use bareib_platform::{Arena, PciFunction, Registers};
use x86_64::registers::model_specific::Msr;

bareib_boot::entry!(main);

fn main(machine: Result<Machine, BootError>) -> ! {
    let exercise = machine.as_ref().map_or(&[][..], Machine::command_line);
    let exercise =
        exercise.strip_prefix(b"x2apic ").inspect(|_| enter_x2apic()).unwrap_or(exercise);
    let (mut platform, arena) = Platform::start(machine);
    match exercise {
        b"panic" => {
            platform.console().write(b"an unfinished line");
            panic!("first line\nsecond line")
        }
        b"panic-in-report" => fatal(fmt::from_fn(|_| panic!("while reporting"))),
        b"write-null" => write_to(0),
        b"write-code" => write_to(Layout::of_image().code.start),
        b"write-non-canonical" => write_to(1 << 63),
        // SAFETY: the exception never returns.
        b"invalid-opcode" => unsafe { asm!("ud2", options(noreturn)) },
        b"overflow" => fatal(recurse(0)),
        b"memory" => memory(&platform, arena),
        b"sleep" => sleep(platform),
        b"echo" => echo(platform),
        b"interrupt" => interrupt(platform),
        b"high-bar" => high_bar(&platform),
        b"bytes" => bytes::check(arena),
        b"interrupt-avx" => bytes::interrupt_avx(platform),
        b"time-bytes" => bytes::time(platform, arena),
        _ => fatal("no such exercise"),
    }
}

/// Leaves the APIC as a large server's firmware does.
fn enter_x2apic() {
    let mut base = Msr::new(0x1b);
    // SAFETY: nothing uses the APIC yet.
    unsafe { base.write(base.read() | 0b11 << 10) };
}

fn write_to(address: u64) -> ! {
    // SAFETY: the write faults, and if it does not, the probe stops straight away.
    unsafe { asm!("mov byte ptr [{}], 0", in(reg) address) };
    fatal("the write succeeded")
}

/// Its frames are larger than the guard page.
#[expect(unconditional_recursion)]
fn recurse(depth: u8) -> u8 {
    let frame = black_box([depth; 20_000]);
    recurse(depth.wrapping_add(1)) ^ black_box(&frame)[0]
}

/// Overwrites both ends of the arena, then shows that the boot module is whole.
fn memory(platform: &Platform, mut arena: Arena) -> ! {
    const END_BYTES: usize = 1 << 20;
    let mut all = arena.dma(arena.free_bytes(), 1).unwrap();
    let (address, last) = (all.address().0, all.len() - END_BYTES);
    all[..END_BYTES].fill(0xa5);
    black_box(&mut *all).copy_within(..END_BYTES, last);
    assert!(black_box(&all[last..]).iter().all(|&byte| byte == 0xa5));
    let module = str::from_utf8(platform.machine().modules()[0]).unwrap();
    let seed = platform.random_seed();
    fatal(format_args!("{} MiB at {address:#x}, module {module}, seed {seed}", all.len() >> 20))
}

/// Sleeps for a second, and counts the passes that took.
fn sleep(mut platform: Platform) -> ! {
    // Lets the start-up line out first, since sending that takes passes too.
    let mut sleep_for = |millis| {
        let (deadline, mut passes) = (platform.begin_pass() + Duration::from_millis(millis), 0);
        while platform.begin_pass() < deadline {
            platform.halt_until(Some(deadline));
            passes += 1;
        }
        passes
    };
    sleep_for(50);
    fatal(format_args!("woke after {} passes", sleep_for(1000)))
}

/// Echoes input up to a full stop, with no timer to wake it. It starts late, so input piles up.
fn echo(mut platform: Platform) -> ! {
    write!(platform.console(), "listening\r\n").unwrap();
    let start = platform.begin_pass() + Duration::from_millis(300);
    while platform.begin_pass() < start {
        platform.halt_until(Some(start));
    }
    loop {
        platform.begin_pass();
        match platform.console().read() {
            Some(b'.') => fatal("end of input"),
            Some(byte) => platform.console().write(&[byte]),
            None => platform.halt_until(None),
        }
    }
}

fn find(platform: &Platform, id: u32) -> Function {
    platform.pci_functions().find(|function| function.read_config(0) == id).unwrap()
}

/// Has QEMU's `edu` device interrupt just before each halt. A lost interrupt halts for ever.
fn interrupt(mut platform: Platform) -> ! {
    const EDU_ID: u32 = 0x11e8_1234;
    const MSI_CAPABILITY: u16 = 0x40;
    const RAISE_OFFSET: usize = 0x60;
    const ROUNDS: u32 = 1000;

    let mut edu = find(&platform, EDU_ID);
    let (registers, message) = (edu.map_bar(0).unwrap(), edu.wake_message());
    edu.write_config(4, edu.read_config(4) | 0b100);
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
fn high_bar(platform: &Platform) -> ! {
    const IVSHMEM_ID: u32 = 0x1110_1af4;
    let bar = find(platform, IVSHMEM_ID).map_bar(2).unwrap();
    let size = bar.size_bytes();
    bar.write64(size - 8, 0x0123_4567_89ab_cdef);
    fatal(format_args!("a BAR of {} MiB ends in {:#x}", size >> 20, bar.read32(size - 4)))
}
