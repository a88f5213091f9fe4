//! The image's last words, and what follows them.

use core::fmt::{self, Display, Write};
use core::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use bareib_platform::PciFunction;
use spin::Once;
use x86_64::instructions::{hlt, interrupts};

use crate::backtrace::Backtrace;
use crate::{Function, Mmio, clock, console, pci, power, power_button, watchdog};

const PVPANIC_PANICKED: u8 = 1;
/// A hypervisor that has been told of the failure ends the machine within this, with its devices
/// as they were.
const SIGNAL_SECONDS: u32 = 1;

static PVPANIC: Once<Mmio> = Once::new();
/// How long a `panic:` report stays before the reset. Zero halts, as the image does until it has
/// read its settings: they could not end that loop.
static REBOOT_SECONDS: AtomicU32 = AtomicU32::new(0);

/// Has failures signalled to a `pvpanic-pci` device.
pub(crate) fn signal_to(pvpanic: Option<Function>) {
    if let Some(registers) = pvpanic.and_then(|mut device| device.map_bar(0)) {
        PVPANIC.call_once(|| registers);
    }
}

/// Has a `panic:` report followed by a reset after so long, unless that is zero.
pub(crate) fn reboot_after(seconds: u32) {
    REBOOT_SECONDS.store(seconds, Relaxed);
}

/// Reports that the image cannot run with this machine or these settings, and halts. After a reset
/// they would be the same.
pub fn fatal(cause: impl Display) -> ! {
    reboot_after(0);
    stop("fatal", &cause, None)
}

/// Reports a bug or a hardware failure, and resets the machine or halts.
pub(crate) fn panic(origin: Backtrace, cause: impl Display) -> ! {
    stop("panic", &cause, Some(origin))
}

/// Turns a start-up error into a `fatal:` report.
pub(crate) trait OrFatal<T> {
    fn or_fatal(self, consequence: &str) -> T;
}

impl<T, E: Display> OrFatal<T> for Result<T, E> {
    fn or_fatal(self, consequence: &str) -> T {
        self.unwrap_or_else(|cause| fatal(format_args!("{consequence}: {cause}")))
    }
}

/// Turns interrupts off and sends the queued output. The caller must never return.
pub(crate) fn leave_main_loop() {
    interrupts::disable();
    // SAFETY: interrupts are off, and whatever was running is never resumed.
    unsafe { console::seize() };
    console::flush();
}

fn stop(kind: &str, cause: &dyn Display, origin: Option<Backtrace>) -> ! {
    static ENTRIES: AtomicU8 = AtomicU8::new(0);
    interrupts::disable();
    let reboot_seconds = REBOOT_SECONDS.load(Relaxed);
    // Making a report can fail in turn. That gets one report of its own, then only the signal and
    // the wait, and then only the end.
    let earlier_entries = ENTRIES.load(Relaxed);
    ENTRIES.store(earlier_entries.saturating_add(1), Relaxed);
    if earlier_entries < 2 {
        leave_main_loop();
        write_line(format_args!("{kind}: {cause}"));
        if reboot_seconds != 0 {
            write_line(format_args!("the machine restarts in {reboot_seconds} s"));
        }
        if let Some(origin) = origin {
            write_line(format_args!("backtrace: {origin}"));
        }
        console::queue(b"\r\n");
        console::flush();
    }
    if earlier_entries < 3 {
        PVPANIC.get().inspect(|pvpanic| pvpanic.write(0, PVPANIC_PANICKED));
        linger(SIGNAL_SECONDS);
        pci::stop_bus_masters();
        linger(reboot_seconds.saturating_sub(SIGNAL_SECONDS));
    }
    // One that outlasts a reset would fire while the firmware starts.
    let is_watchdog_stopped = watchdog::stop_device();
    if reboot_seconds != 0 {
        power::reset();
    }
    loop {
        // No interrupt could end a `hlt`, so the button is polled without rest.
        let has_button = power_button::obey_while_halted();
        match (is_watchdog_stopped, has_button) {
            (false, _) => watchdog::feed(),
            (true, true) => core::hint::spin_loop(),
            (true, false) => hlt(),
        }
    }
}

fn linger(seconds: u32) {
    clock::wait_for(1000 * seconds, &mut || {
        watchdog::feed();
        false
    });
}

/// Starts a new line with `text`.
fn write_line(text: fmt::Arguments<'_>) {
    console::queue(b"\r\n");
    // An error can come only from a cause, and what that wrote until then is still worth having.
    let _ = OneLine.write_fmt(text);
}

/// Keeps a report on the line that starts with its prefix, which is the line that a controller reads.
struct OneLine;

impl Write for OneLine {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            console::queue(&[if byte.is_ascii_control() { b' ' } else { byte }]);
        }
        Ok(())
    }
}
