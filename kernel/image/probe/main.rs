//! A test binary that runs the image's platform code with no node on top.
//!
//! Its command line is any number of conditions, and then one exercise. Most end in a `panic:` or
//! `fatal:` report, which the tests in `tests/launcher/platform` read.

#![no_std]
#![no_main]

mod bytes;
mod devices;

use core::arch::asm;
use core::fmt::{self, Write};
use core::hint::black_box;
use core::time::Duration;

use bareib_boot::{BootError, Layout, Machine};
use bareib_image::{Event, Options, Platform, fatal, lock_x2apic};
use bareib_platform::Arena;
use x86_64::instructions::interrupts;
use x86_64::instructions::port::Port;
use x86_64::registers::model_specific::Msr;

bareib_boot::entry!(main);

fn main(machine: Result<Machine, BootError>) -> ! {
    let line = machine.as_ref().map_or(&[][..], Machine::command_line);
    let mut words = line.split(|&byte| byte == b' ');
    let (exercise, mut options) = (words.next_back().unwrap_or_default(), Options::default());
    for condition in words {
        match condition {
            b"x2apic" => enter_x2apic(),
            b"locked" => lock_x2apic(),
            b"9600-baud" => set_com1_to_9600_baud(),
            b"iommu" => block_dma(),
            b"watched" => options.watchdog_seconds = 3,
            b"restarting" => options.reboot_seconds = 1,
            _ => {}
        }
    }
    let (mut platform, arena) = Platform::start(machine);
    platform.configure(&options);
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
        b"sleep" => sleep(platform, 1000),
        b"sleep-long" => sleep(platform, 7000),
        b"hang" => hang(),
        b"hang-deaf" => interrupts::without_interrupts(|| hang()),
        b"reboot" => platform.reboot(),
        b"power-off" => platform.power_off(),
        b"echo" => echo(platform),
        b"button" => {
            platform.take_power_button();
            echo(platform)
        }
        b"interrupt" => devices::interrupt(platform),
        b"high-bar" => devices::high_bar(&platform),
        b"dma" => devices::dma(&platform, arena),
        b"extended-config" => devices::extended_config(&platform),
        b"pci-twice" => fatal(platform.pci_functions().chain(platform.pci_functions()).count()),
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

/// Leaves COM1 as firmware does whose console runs at that rate.
fn set_com1_to_9600_baud() {
    const DIVISOR_LOW: u16 = 0x3f8;
    const DIVISOR_HIGH: u16 = 0x3f9;
    const LINE_CONTROL: u16 = 0x3fb;
    for (port, value) in
        [(LINE_CONTROL, 0x83), (DIVISOR_LOW, 12), (DIVISOR_HIGH, 0), (LINE_CONTROL, 3)]
    {
        // SAFETY: nothing uses the port yet.
        unsafe { Port::<u8>::new(port).write(value) };
    }
}

/// Leaves QEMU's Intel IOMMU as firmware with DMA protection does: on, and with nothing mapped.
fn block_dma() {
    #[repr(align(4096))]
    struct Table([u8; 4096]);
    static EMPTY: Table = Table([0; _]);
    const COMMAND: usize = 0xfed9_0018;
    const ROOT_TABLE: usize = 0xfed9_0020;
    const TAKE_ROOT_TABLE: u32 = 1 << 30;
    const TRANSLATE: u32 = 1 << 31;

    let table = EMPTY.0.as_ptr().addr() as u32;
    for (register, value) in [(ROOT_TABLE, table), (COMMAND, TAKE_ROOT_TABLE), (COMMAND, TRANSLATE)]
    {
        // SAFETY: the entry stub's tables map the first 4 GiB, and no device is at work.
        unsafe { core::ptr::with_exposed_provenance_mut::<u32>(register).write_volatile(value) };
    }
}

/// It halts, and does not spin, so that many can run at once.
fn hang() -> ! {
    loop {
        x86_64::instructions::hlt();
    }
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

/// Sleeps, and counts the passes that took.
fn sleep(mut platform: Platform, millis: u64) -> ! {
    let (deadline, mut passes) = (platform.begin_pass() + Duration::from_millis(millis), 0);
    while platform.begin_pass() < deadline {
        platform.halt_until(Some(deadline));
        passes += 1;
    }
    fatal(format_args!("woke after {passes} passes"))
}

/// Echoes input up to a full stop, with no timer to wake it. It starts late, so input piles up.
/// It shows each event too, and obeys the power button.
fn echo(mut platform: Platform) -> ! {
    write!(platform.console(), "listening\r\n").unwrap();
    let start = platform.begin_pass() + Duration::from_millis(300);
    while platform.begin_pass() < start {
        platform.halt_until(Some(start));
    }
    loop {
        let now = platform.begin_pass();
        if let Some(event) = platform.next_event(now) {
            write!(platform.console(), "{event}\r\n").unwrap();
            if event == Event::PowerButton {
                platform.power_off();
            }
        }
        match platform.console().read() {
            Some(b'.') => fatal("end of input"),
            Some(byte) => platform.console().write(&[byte]),
            None => platform.halt_until(None),
        }
    }
}
