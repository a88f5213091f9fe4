//! An x86_64 machine with no operating system, as the image's binaries see it.
//!
//! Everything compiles on the host, where the parts that touch no hardware are tested. The
//! `runtime` feature adds the symbols that only a bare-metal binary may define.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(not(feature = "runtime"), allow(dead_code, reason = "the runtime is the only caller"))]

mod bytes;
mod clock;
mod console;
mod cpu;
mod firmware;
mod idle;
mod interrupts;
mod mmio;
mod paging;
mod pci;
mod platform;
mod power;
mod register;
mod report;
#[cfg(feature = "runtime")]
mod runtime;

pub use console::Console;
pub use cpu::hardware_random;
pub use mmio::Mmio;
pub use pci::Function;
pub use platform::Platform;
pub use report::fatal;
