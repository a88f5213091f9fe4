//! Bringing the machine up, and what a main loop needs from it afterwards.

use core::cell::Cell;
use core::fmt::{self, Write};
use core::ptr::{self, NonNull};

use bareib_boot::{BootError, Layout, Machine};
use bareib_platform::{Arena, BusAddress, Instant, PciAddress, PciFunction, RateLimit, earliest};

use crate::bytes::Tuning;
use crate::chipset::Chipset;
use crate::clock::Clock;
use crate::cpu::{self, Features};
use crate::firmware::Firmware;
use crate::idle::Alarm;
use crate::interrupts::{self, LocalApic, nmi};
use crate::paging::{self, Access};
use crate::power_button::PowerButton;
use crate::report::{self, OrFatal, fatal};
use crate::{Console, Function, console, iommu, p_state, pci, power, watchdog};

/// Start-up may have to fill all of the memory, and gets a second more for each 64 MiB.
const GRACE_SHIFT: u32 = 26;

/// What the settings say about the machine. The default is every console, no watchdog and no reset.
#[non_exhaustive]
pub struct Options<'a> {
    /// Whether to use the console with this name: `COM1`, `COM2`, `SPCR` or `screen`.
    pub uses_console: &'a dyn Fn(&str) -> bool,
    /// The rate of every serial port, in place of the firmware's or the usual one.
    pub baud: Option<u32>,
    /// How long the machine may hang, or zero for no watchdog.
    pub watchdog_seconds: u32,
    /// How long a `panic:` report stays before the machine is reset, or zero to halt.
    pub reboot_seconds: u32,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { uses_console: &|_| true, baud: None, watchdog_seconds: 0, reboot_seconds: 0 }
    }
}

/// Something that has happened to the machine. It displays as a line for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Event {
    /// The power button has been pressed.
    #[error("the power button was pressed")]
    PowerButton,
    /// A non-maskable interrupt has come for which the chipset names no cause.
    #[error("an NMI of unknown cause is ignored: RIP {rip:#x}, {count} since boot")]
    UnknownNmi {
        /// Where the last one interrupted the CPU.
        rip: u64,
        /// How many there have been, of which a flood gives only a few events.
        count: u32,
    },
}

/// The running machine.
#[derive(Debug)]
pub struct Platform {
    machine: Machine,
    firmware: Firmware,
    console: Console,
    clock: Clock,
    alarm: Alarm,
    timer_hz: u64,
    grace_seconds: u32,
    power_button: Option<PowerButton>,
    nmi_events: RateLimit<5, 10_000>,
    is_pci_taken: Cell<bool>,
}

impl Platform {
    /// Takes over the machine that the entry stub described, and returns it with its free memory.
    /// [`configure`](Self::configure) must follow.
    ///
    /// A machine that cannot run the image gets a `fatal:` report.
    pub fn start(machine: Result<Machine, BootError>) -> (Self, Arena) {
        let origin_ticks = cpu::tsc();
        let (features, image) = (Features::detect(), Layout::of_image());
        Tuning::current().suit(features);
        cpu::enable_avx(features);

        // First comes all that is needed to report a failure of the rest.
        console::open_customary_ports();
        // SAFETY: this is reached once: there is one `Machine`, and a call without it never returns.
        // The entry stub left interrupts off, and boot data is mapped again below before it is read.
        unsafe {
            interrupts::install();
            paging::start(&image, features).or_fatal("cannot map the image");
        }
        let mut chipset = Chipset::find();
        report::signal_to(chipset.pvpanic.take());
        let screen = machine.as_ref().ok().and_then(Machine::screen);
        if let Some(screen) = screen.or(chipset.has_vga.then_some(console::VGA_TEXT)) {
            // SAFETY: the loader has described it. Otherwise its memory is VGA's, or nothing.
            unsafe { console::open_screen(screen) };
        }

        let machine = machine.or_fatal("cannot boot");
        for range in machine.boot_data() {
            paging::map(range, Access::Read).or_fatal("cannot read the boot data");
        }
        let (arena, arena_address) = claim_memory(&machine, &image, features);

        // SAFETY: the address is the boot loader's.
        let firmware = unsafe { Firmware::new(machine.rsdp_address()) };
        firmware.serial_port().into_iter().for_each(console::add_firmware_port);
        let has_watchdog_fired = watchdog::take_over(&firmware, chipset);
        power::prepare(&firmware);
        pci::open_ecam(&firmware);

        let clock = Clock::calibrate(origin_ticks, &firmware).unwrap_or_else(|| {
            fatal("no clock: CPUID gives no TSC rate, and no ACPI PM timer, PIT or HPET runs")
        });
        // Before the APIC's first use, whose mode depends on interrupts not being remapped.
        let iommu = iommu::turn_off(&firmware);
        let timer_hz = LocalApic::get().calibrate_timer(clock.tsc_hz());
        let timer_hz = timer_hz.unwrap_or_else(|| fatal("the local APIC's timer does not run"));

        let mut console = Console::default();
        let mut log = |text: fmt::Arguments<'_>| log(&mut console, &clock, text);
        let (brand, signature, loader) = (cpu::brand(), cpu::leaf(1).eax, machine.loader());
        let (brand, maker) = (words(&brand), firmware.maker().map_or("none", words));
        log(format_args!("{brand} ({signature:#x}), {loader}, ACPI: {maker}"));
        log(format_args!("{} MiB free at {arena_address:#x}, {clock}", arena.free_bytes() >> 20));
        let pci = fmt::from_fn(pci::describe);
        log(format_args!("{}, {pci}, {iommu}", LocalApic::get()));
        if has_watchdog_fired {
            log(format_args!("the hardware watchdog caused the last reset"));
        }

        let (alarm, grace_seconds) =
            (Alarm::new(timer_hz), (arena.free_bytes() >> GRACE_SHIFT) as u32);
        let (power_button, nmi_events, is_pci_taken) = Default::default();
        let platform = Self {
            machine,
            firmware,
            console,
            clock,
            alarm,
            timer_hz,
            grace_seconds,
            power_button,
            nmi_events,
            is_pci_taken,
        };
        (platform, arena)
    }

    /// Chooses the consoles, starts the watchdog, and turns interrupts on. Call it once.
    pub fn configure(&mut self, options: &Options<'_>) {
        let irqs = self.console.choose(options);
        interrupts::route(&irqs, self.firmware.madt(), interrupts::CONSOLE_VECTOR)
            .or_fatal("cannot reach the I/O APIC");
        report::reboot_after(options.reboot_seconds);
        self.alarm.max_ticks =
            watchdog::start(options.watchdog_seconds, self.grace_seconds, self.timer_hz);
        let mut log = |text: fmt::Arguments<'_>| log(&mut self.console, &self.clock, text);
        log(format_args!("{}", fmt::from_fn(console::describe)));
        let watchdog = fmt::from_fn(watchdog::describe);
        match options.reboot_seconds {
            0 => log(format_args!("halt after a fault, {watchdog}")),
            seconds => log(format_args!("reset {seconds} s after a fault, {watchdog}")),
        }
        // The rest of start-up may take long, or never end.
        console::flush();
        // A byte that came before the route existed has raised the line, and would hold it there.
        console::receive();
        x86_64::instructions::interrupts::enable();
    }

    /// Asks the CPU to run as fast as it can. The log says how, if it has a way.
    pub fn ask_for_highest_p_state(&mut self) {
        let request = p_state::ask_for_highest();
        if request != p_state::Request::None {
            log(&mut self.console, &self.clock, format_args!("{request}"));
        }
    }

    /// Has `arena` begin with the memory on the NUMA node of the function at `address`, if the
    /// firmware says which that is. The log then says so.
    pub fn prefer_memory_near(&mut self, address: PciAddress, arena: &mut Arena) {
        let Some(node) = self.firmware.node_of(address) else { return };
        let (all, mut log) = (arena.addresses(), |text: fmt::Arguments<'_>| {
            log(&mut self.console, &self.clock, text)
        });
        let Some(near) = self.firmware.memory_of(node, &all) else {
            return log(format_args!(
                "{address} is on NUMA node {node}, which has none of the memory"
            ));
        };
        // From either end, the largest piece stays as large as it was.
        let is_last = near.end == all.end && near.start > all.start;
        arena.start_at(BusAddress(if is_last { near.end } else { near.start }));
        let (mib, start) = ((near.end - near.start) >> 20, near.start);
        log(format_args!(
            "{address} is on NUMA node {node}, whose {mib} MiB at {start:#x} come first"
        ));
    }

    /// The first function that `is_wanted`, which must only read its configuration.
    pub fn find_pci_function(
        &self,
        is_wanted: impl FnMut(&Function) -> bool,
    ) -> Option<PciAddress> {
        pci::functions().find(is_wanted).map(|function| function.address())
    }

    /// Has the power button give an [`Event`], where the firmware might cut the power at once. The
    /// log says whether it does.
    pub fn take_power_button(&mut self) {
        let button = PowerButton::take(&self.firmware);
        let mut log = |text: fmt::Arguments<'_>| log(&mut self.console, &self.clock, text);
        match button {
            Ok(_) => log(format_args!("the power button does an orderly poweroff")),
            Err(cause) => log(format_args!("the power button is left to the firmware: {cause}")),
        }
        self.power_button = button.ok();
    }

    /// What the boot loader passed.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Hands over the PCI functions in address order, but for those that the platform drives: the
    /// watchdog, the ISA bridge and `pvpanic`.
    ///
    /// # Panics
    ///
    /// On a second call. Two drivers of one device would each reuse memory that it still writes.
    #[track_caller]
    pub fn pci_functions(&self) -> impl Iterator<Item = Function> + use<> {
        assert!(!self.is_pci_taken.replace(true), "the PCI functions have been taken already");
        pci::functions().filter(|function| !Chipset::includes(function))
    }

    /// A seed that differs from boot to boot.
    pub fn random_seed(&self) -> u64 {
        cpu::random_seed()
    }

    /// The serial ports, the screen and the keyboard.
    pub fn console(&mut self) -> &mut Console {
        &mut self.console
    }

    /// Starts a pass of the main loop: serves the console, and returns the time.
    #[inline]
    pub fn begin_pass(&mut self) -> Instant {
        watchdog::note_pass();
        let now = self.clock.now();
        self.console.advance(now);
        now
    }

    /// The next thing that has happened. Ask in every pass.
    #[inline]
    pub fn next_event(&mut self, now: Instant) -> Option<Event> {
        if let Some(button) = &mut self.power_button
            && now >= button.poll_at
            && button.take_press(now)
        {
            return Some(Event::PowerButton);
        }
        let (rip, count) = nmi::take_unknown()?;
        self.nmi_events.admits(now).then_some(Event::UnknownNmi { rip, count })
    }

    /// Halts until `deadline` or an interrupt, and may return earlier.
    ///
    /// An interrupt that has come since the last call counts, so none is lost between the
    /// caller's last look at its work and the halt.
    pub fn halt_until(&mut self, deadline: Option<Instant>) {
        let button_at = self.power_button.as_ref().map(|button| button.poll_at);
        let deadline = earliest([deadline, self.console.deadline(), button_at]);
        self.alarm.halt_until(deadline, &self.clock);
    }

    /// Sends what the console holds, and resets the machine.
    pub fn reboot(&mut self) -> ! {
        leave();
        power::reset()
    }

    /// Sends what the console holds, and switches the machine off, or says why it cannot.
    pub fn power_off(&mut self) -> ! {
        leave();
        fatal(format_args!("cannot power off: {}", power::switch_off(&self.firmware)))
    }
}

fn leave() {
    report::leave_main_loop();
    watchdog::stop_device();
}

#[inline(never)]
fn log(console: &mut Console, clock: &Clock, text: fmt::Arguments<'_>) {
    write!(console, "[{}] machine: {text}\r\n", clock.now()).expect("the console takes any text");
}

/// A padded name, up to its first byte that cannot be printed.
fn words(name: &[u8]) -> &str {
    let text = name.split(|byte| !(b' '..=b'~').contains(byte)).next().unwrap_or_default();
    str::from_utf8(text.trim_ascii()).unwrap_or_default()
}

/// Maps the largest free range without touching it. Returns it, and where it is.
fn claim_memory(machine: &Machine, image: &Layout, features: Features) -> (Arena, u64) {
    let Some(free) = machine.largest_free_range(image.whole()) else {
        fatal("out of memory: no RAM is left beside the image")
    };
    let (start, bytes) = (free.start, (free.end - free.start).min(paging::max_ram_bytes(features)));
    paging::map(start..start + bytes, Access::ReadWrite).or_fatal("cannot map the memory");
    let first = NonNull::new(ptr::with_exposed_provenance_mut(start as usize));
    let first = first.expect("the null page cannot be mapped");
    let memory = NonNull::slice_from_raw_parts(first, bytes as usize);
    // SAFETY: this is RAM that holds neither the image nor boot data, mapped for ever at the address
    // that devices use. Whatever it holds, it reads the same until it is written.
    (unsafe { Arena::new(memory, BusAddress(start)) }, start)
}
