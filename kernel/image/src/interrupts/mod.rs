//! Interrupts and CPU exceptions.
//!
//! Interrupts stay enabled while the node runs. Their handlers only note that something happened,
//! collect what was typed and serve the watchdog; the work is done by the main loop.

mod exception;
mod io_apic;
mod local_apic;
pub(crate) mod nmi;
mod tables;

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use x86_64::instructions::interrupts;

pub(crate) use self::io_apic::route;
pub(crate) use self::local_apic::LocalApic;
#[cfg(feature = "probe")]
pub use self::local_apic::lock_x2apic;
pub(crate) use self::tables::install;
use crate::backtrace::Backtrace;
use crate::{console, report, watchdog};

const NMI_VECTOR: u8 = 2;
/// Vectors below this are the CPU's exceptions.
const FIRST_INTERRUPT_VECTOR: u8 = 32;
const TIMER_VECTOR: u8 = 0x30;
pub(crate) const CONSOLE_VECTOR: u8 = 0x31;
/// PCI functions take turns at these, so that one's interrupts can be told from another's.
const FIRST_DEVICE_VECTOR: u8 = 0x40;
const DEVICE_VECTORS: usize = 0xa0;
const SPURIOUS_VECTOR: u8 = 0xff;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static TIMER_EXPIRED: AtomicBool = AtomicBool::new(false);
static ARRIVALS: [AtomicU32; 256] = [const { AtomicU32::new(0) }; _];

/// The top of the handler's stack, as the CPU and `stubs.s` leave it.
#[repr(C)]
struct Frame {
    rbp: u64,
    vector: u64,
    /// Zero for vectors that have none.
    error_code: u64,
    rip: u64,
    cs: u64,
    rflags: u64,
    rsp: u64,
}

impl Frame {
    fn origin(&self) -> Backtrace {
        Backtrace { rip: self.rip, rbp: self.rbp }
    }
}

extern "C" fn handle(frame: &Frame) {
    match frame.vector as u8 {
        // It does not come through the APIC's queue, so it is not acknowledged.
        NMI_VECTOR => {
            nmi::handle(frame);
            return INTERRUPTED.store(true, SeqCst);
        }
        ..FIRST_INTERRUPT_VECTOR => exception::report(frame),
        // The APIC expects no acknowledgement of this one.
        SPURIOUS_VECTOR => return,
        TIMER_VECTOR => {
            TIMER_EXPIRED.store(true, SeqCst);
            if let Some(seconds) = watchdog::beat() {
                let (Frame { rip, rsp, .. }, task) = (&frame, watchdog::task::in_task());
                report::panic(
                    frame.origin(),
                    format_args!("hang: stuck for {seconds} s{task}, RIP {rip:#x}, RSP {rsp:#x}"),
                );
            }
        }
        CONSOLE_VECTOR => _ = console::receive(),
        // A device's message, or a source that firmware left enabled.
        vector => _ = ARRIVALS[usize::from(vector)].fetch_add(1, SeqCst),
    }
    INTERRUPTED.store(true, SeqCst);
    LocalApic::get().acknowledge();
}

/// Halts until an interrupt, unless one has come since this function last returned.
pub(crate) fn wait() {
    interrupts::disable();
    if INTERRUPTED.load(SeqCst) {
        interrupts::enable();
    } else {
        // `sti` takes effect one instruction late, so nothing can slip in ahead of the `hlt`.
        interrupts::enable_and_hlt();
    }
    // An interrupt forgotten here came before the caller's next look at its work.
    INTERRUPTED.store(false, SeqCst);
}

/// The vector of the PCI function that the scan has found in this place.
pub(crate) fn device_vector(place: usize) -> u8 {
    FIRST_DEVICE_VECTOR + (place % DEVICE_VECTORS) as u8
}

/// How often a device has raised `vector`, wrapping.
pub(crate) fn arrivals(vector: u8) -> u32 {
    ARRIVALS[usize::from(vector)].load(SeqCst)
}

/// Whether the timer has expired since the last call.
pub(crate) fn take_timer_expiry() -> bool {
    TIMER_EXPIRED.swap(false, SeqCst)
}
