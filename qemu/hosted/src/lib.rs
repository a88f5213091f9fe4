//! Machines in the host process: memory and modelled devices for the real drivers.
//!
//! A [`Subnet`] is a fabric and a clock. Each [`Machine`] on it offers what the bare-metal image
//! offers a driver: an arena, PCI functions and an interrupt. Everything runs on one thread, and
//! time moves only when the caller moves it, so the same calls always give the same run.
//!
//! ```
//! use bareib_hosted::{MachineConfig, Subnet};
//! use bareib_platform::PciFunction;
//!
//! let subnet = Subnet::new();
//! let (machine, arena) = subnet.add_machine(MachineConfig::default())?;
//! assert_eq!(machine.function().read_config(0), 0x1003_15b3);
//! assert_eq!(arena.free_bytes(), 128 << 20);
//! # Ok::<(), bareib_hosted::MachineError>(())
//! ```

#![deny(unsafe_code)]

mod device;
mod drives;
mod function;
mod machine;
#[expect(unsafe_code, reason = "memory that both Rust and a modelled device use")]
mod ram;
mod subnet;

pub use device::{Device, DeviceBar};
pub use function::{Function, MappedBar, Slot};
pub use machine::{Machine, MachineBus, MachineConfig, MachineError};
pub use subnet::Subnet;
