//! The image's last words.

use core::fmt::{self, Display, Write};
use core::sync::atomic::{AtomicU8, Ordering};

use bareib_platform::PciFunction;
use spin::Once;
use x86_64::instructions::{hlt, interrupts};

use crate::console::LastWords;
use crate::{Function, Mmio};

/// Device and vendor, as the first word of configuration space has them.
const PVPANIC_ID: u32 = 0x0011_1b36;
const PVPANIC_PANICKED: u8 = 1;

static PVPANIC: Once<Mmio> = Once::new();

/// Looks for a `pvpanic-pci` device, through which a hypervisor learns that its guest has failed.
pub(crate) fn find_listener(mut functions: impl Iterator<Item = Function>) {
    let device = functions.find(|function| function.read_config(0) == PVPANIC_ID);
    if let Some(registers) = device.and_then(|mut device| device.map_bar(0)) {
        PVPANIC.call_once(|| registers);
    }
}

/// Reports that the image cannot run with this machine or these settings, and stops.
pub fn fatal(cause: impl Display) -> ! {
    stop("fatal", &cause)
}

/// Reports a bug or a hardware failure, and stops.
pub(crate) fn panic(cause: impl Display) -> ! {
    stop("panic", &cause)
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

/// Sends the queued output of an image that stops on request. The caller must never return.
pub(crate) fn fall_silent() {
    interrupts::disable();
    // SAFETY: interrupts are off, and the main loop is never resumed.
    unsafe { LastWords::begin() }.end();
}

fn stop(kind: &str, cause: &dyn Display) -> ! {
    static ENTRIES: AtomicU8 = AtomicU8::new(0);
    interrupts::disable();
    // Making a report can fail in turn. That gets one report of its own, and then only the signal.
    let earlier_entries = ENTRIES.fetch_add(1, Ordering::Relaxed);
    if earlier_entries < 2 {
        // SAFETY: interrupts are off, and whatever was running is never resumed.
        let mut port = unsafe { LastWords::begin() };
        // An error can come only from `cause`, and what it wrote until then is still worth having.
        let _ = write!(OneLine(|bytes: &[u8]| port.write(bytes)), "{kind}: {cause}");
        port.end();
    }
    if let (Some(pvpanic), 0..=2) = (PVPANIC.get(), earlier_entries) {
        pvpanic.write(0, PVPANIC_PANICKED);
    }
    loop {
        hlt();
    }
}

/// Keeps a report on the line that starts with its prefix, which is the line that a controller reads.
struct OneLine<F>(F);

impl<F: FnMut(&[u8])> Write for OneLine<F> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            self.0(&[if byte.is_ascii_control() { b' ' } else { byte }]);
        }
        Ok(())
    }
}
