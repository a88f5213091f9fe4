//! One running bareib machine: settings, bring-up, poll loop and console.
//!
//! A [`Node`] takes its clock, memory, PCI functions and terminal from its caller, so the same code
//! runs on bare metal and in a host process.
//!
//! ```
//! use bareib_node::{Activity, Node, Settings, Terminal};
//! use bareib_platform::{Arena, Instant, PciFunction};
//!
//! /// Serves a RAM disk, until the console asks for a reboot or for power off.
//! fn serve(
//!     functions: impl Iterator<Item = impl PciFunction>,
//!     memory: Arena,
//!     terminal: &mut impl Terminal,
//!     clock: impl Fn() -> Instant,
//!     sleep: impl Fn(Option<Instant>),
//! ) -> Result<(), Box<dyn core::error::Error>> {
//!     let mut settings = Settings::for_bare_metal();
//!     settings.apply(b"ip=10.0.0.1/24 export.scratch=ram:64M allow=10.0.0.0/24")?;
//!     let mut node = Node::start(&settings, functions, memory, clock().as_nanos())?;
//!     loop {
//!         match node.poll(clock(), terminal) {
//!             Activity::Idle { until } => sleep(until),
//!             Activity::Reboot | Activity::PowerOff => return Ok(()),
//!             _ => {}
//!         }
//!     }
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod appliance;
mod capacities;
mod cards;
mod commands;
mod console;
mod ending;
mod error;
mod lease;
mod loopback;
mod network;
mod node;
mod report;
mod services;
mod settings;
mod spelling;
mod spin;

pub use bareib_iscsi::Entropy;
pub use console::Terminal;
pub use error::StartError;
pub use node::{Activity, Node};
pub use settings::{MachineSettings, Settings, SettingsError};
