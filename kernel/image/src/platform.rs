//! Bringing the machine up, and what a main loop needs from it afterwards.

use core::fmt::Write;
use core::ptr::{self, NonNull};

use bareib_boot::{BootError, Layout, Machine};
use bareib_platform::{Arena, BusAddress, Instant, earliest};

use crate::bytes::Tuning;
use crate::clock::Clock;
use crate::cpu::{self, Features};
use crate::firmware::Firmware;
use crate::idle::Alarm;
use crate::interrupts::{self, LocalApic};
use crate::paging::{self, Access};
use crate::report::{self, OrFatal, fatal};
use crate::{Console, Function, console, pci, power};

/// The running machine.
#[derive(Debug)]
pub struct Platform {
    machine: Machine,
    firmware: Firmware,
    console: Console,
    clock: Clock,
    alarm: Alarm,
}

impl Platform {
    /// Takes over the machine that the entry stub described, and returns it with its free memory.
    ///
    /// A machine that cannot run the image gets a `fatal:` report.
    pub fn start(machine: Result<Machine, BootError>) -> (Self, Arena) {
        let origin_ticks = cpu::tsc();
        let (features, image) = (Features::detect(), Layout::of_image());
        Tuning::current().suit(features);
        cpu::enable_avx(features);

        // First comes all that is needed to report a failure of the rest.
        let mut console = Console::open();
        // SAFETY: this is reached once: there is one `Machine`, and a call without it never returns.
        // The entry stub left interrupts off, and boot data is mapped again below before it is read.
        unsafe {
            interrupts::install();
            paging::start(&image, features).or_fatal("cannot map the image");
        }
        report::find_listener(pci::functions());

        let machine = machine.or_fatal("cannot boot");
        for range in machine.boot_data() {
            paging::map(range, Access::Read).or_fatal("cannot read the boot data");
        }
        let arena = claim_memory(&machine, &image, features);

        // SAFETY: the address is the boot loader's.
        let firmware = unsafe { Firmware::new(machine.rsdp_address()) };
        power::prepare(&firmware);
        let clock = Clock::calibrate(origin_ticks, &firmware).unwrap_or_else(|| {
            fatal("no clock: CPUID gives no TSC rate, and neither an ACPI PM timer nor a PIT runs")
        });
        let timer_hz = LocalApic::get().calibrate_timer(clock.tsc_hz());
        let timer_hz = timer_hz.unwrap_or_else(|| fatal("the local APIC's timer does not run"));

        interrupts::route(firmware.madt().isa_route(console::COM1_IRQ), interrupts::SERIAL_VECTOR)
            .or_fatal("cannot reach the I/O APIC");
        // A byte that came before the route existed has raised the line, and would hold it there.
        console::receive();
        x86_64::instructions::interrupts::enable();

        let (now, free_mib) = (clock.now(), arena.free_bytes() >> 20);
        write!(console, "[{now}] machine: {free_mib} MiB free, {clock}\r\n")
            .expect("the console takes any text");
        (Self { machine, firmware, console, clock, alarm: Alarm::new(timer_hz) }, arena)
    }

    /// What the boot loader passed.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Every PCI function, in address order.
    pub fn pci_functions(&self) -> impl Iterator<Item = Function> + use<> {
        pci::functions()
    }

    /// A seed that differs from boot to boot.
    pub fn random_seed(&self) -> u64 {
        cpu::random_seed()
    }

    /// The serial port.
    pub fn console(&mut self) -> &mut Console {
        &mut self.console
    }

    /// Starts a pass of the main loop: moves console output along, and returns the time.
    #[inline]
    pub fn begin_pass(&mut self) -> Instant {
        let now = self.clock.now();
        self.console.transmit(now);
        now
    }

    /// Halts until `deadline` or an interrupt, and may return earlier.
    ///
    /// An interrupt that has come since the last call counts, so none is lost between the
    /// caller's last look at its work and the halt.
    pub fn halt_until(&mut self, deadline: Option<Instant>) {
        self.alarm.halt_until(earliest([deadline, self.console.deadline()]), &self.clock);
    }

    /// Sends what the console holds, and resets the machine.
    pub fn reboot(&mut self) -> ! {
        report::fall_silent();
        power::reset()
    }

    /// Sends what the console holds, and switches the machine off, or says why it cannot.
    pub fn power_off(&mut self) -> ! {
        report::fall_silent();
        fatal(format_args!("cannot power off: {}", power::switch_off(&self.firmware)))
    }
}

/// Maps the largest free range without touching it.
fn claim_memory(machine: &Machine, image: &Layout, features: Features) -> Arena {
    let Some(free) = machine.largest_free_range(image.whole()) else {
        fatal("out of memory: no RAM is left beside the image")
    };
    let (start, bytes) = (free.start, (free.end - free.start).min(paging::max_ram_bytes(features)));
    paging::map(start..start + bytes, Access::ReadWrite).or_fatal("cannot map the memory");
    let first = NonNull::new(ptr::with_exposed_provenance_mut(start as usize));
    let first = first.expect("the null page cannot be mapped");
    // SAFETY: this is RAM that holds neither the image nor boot data, mapped for ever at the address
    // that devices use. Whatever it holds, it reads the same until it is written.
    unsafe { Arena::new(NonNull::slice_from_raw_parts(first, bytes as usize), BusAddress(start)) }
}
