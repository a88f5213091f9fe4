//! An x86_64 machine with no operating system, as the image's binaries see it.
//!
//! Everything compiles on the host, where the parts that touch no hardware are tested. The
//! `runtime` feature adds the symbols that only a bare-metal binary may define.
//!
//! ```
//! use core::fmt::Write;
//!
//! use bareib_boot::{BootError, Machine};
//! use bareib_image::{Options, Platform};
//! use bareib_platform::PciFunction;
//!
//! /// For `bareib_boot::entry!`. It lists the PCI functions, and sleeps.
//! fn start(machine: Result<Machine, BootError>) -> ! {
//!     let (mut platform, _memory) = Platform::start(machine);
//!     platform.configure(&Options::default());
//!     for function in platform.pci_functions() {
//!         _ = writeln!(platform.console(), "{:08x}", function.read_config(0));
//!     }
//!     loop {
//!         platform.begin_pass();
//!         platform.halt_until(None);
//!     }
//! }
//! ```
//!
//! `probe` in this package is a whole binary, and `build.rs` has the arguments that link it.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(not(feature = "runtime"), allow(dead_code, reason = "the runtime is the only caller"))]

mod backtrace;
#[cfg(feature = "runtime")]
mod baseline;
mod bytes;
mod chipset;
mod clock;
mod console;
mod cpu;
mod firmware;
mod idle;
mod interrupts;
mod iommu;
mod mmio;
mod p_state;
mod paging;
mod pci;
mod platform;
mod power;
mod power_button;
mod register;
mod report;
mod rtc;
#[cfg(feature = "runtime")]
mod runtime;
mod watchdog;

pub use console::Console;
pub use cpu::hardware_random;
#[cfg(feature = "probe")]
pub use interrupts::lock_x2apic;
pub use mmio::Mmio;
pub use pci::Function;
pub use platform::{Event, Options, Platform};
pub use report::fatal;
pub use rtc::real_time;
pub use watchdog::task::name_task;
