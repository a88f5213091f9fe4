//! Runs services on one InfiniBand card: the [`Service`] trait, the loop, the link, settings, the
//! console, the log and metrics.
//!
//! A [`Runtime`] takes its clock, memory, PCI functions and terminal from its caller, so the same
//! service runs on bare metal, in a host process and on virtual time. It has no global state.
//!
//! ```
//! use bareib_runtime::{Context, Next, Service, Setup, StartError};
//! use bareib_sockets::{BufferSize, ConnectionTable, Turn};
//!
//! /// Greets each client and hangs up.
//! struct Hello(ConnectionTable<()>);
//!
//! impl Service for Hello {
//!     type Settings = ();
//!
//!     fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
//!         Ok(Self(setup.listen(17, BufferSize::Small, 4)?))
//!     }
//!
//!     fn poll(&mut self, context: &mut Context<'_>) -> Next {
//!         self.0.serve(context.now, context.sockets, |sockets, client| {
//!             sockets.send_slice(&client.connection, b"hello\n")?;
//!             Ok(Turn::Close)
//!         })
//!     }
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod admission;
mod capacities;
mod card_test;
mod cards;
mod clock;
mod commands;
mod console;
mod context;
mod disks;
mod error;
pub mod exit;
mod interface;
mod lease;
mod list;
mod log;
mod loopback;
mod metrics;
mod nap;
mod network;
pub mod options;
mod parts;
mod portal;
mod ports;
mod runtime;
mod scheduler;
mod server_address;
mod service;
mod settings;
mod setup;
mod shutdown;
mod spelling;
mod spin;
mod start;
mod status;

pub use admission::Admission;
pub use bareib_platform::Next;
pub use bareib_storage::parse_size;
pub use capacities::Needs;
pub use card_test::{CardTest, Verdict};
pub use clock::{Clock, TimeOfDay, TimeSource};
pub use console::{Console, MAX_LINE_BYTES, RemoteConsole, Stream, Terminal};
pub use context::{Context, Entropy};
pub use error::{Cause, StartError};
pub use interface::Interface;
pub use list::Services;
pub use log::{LogBook, LogEntry, Severity};
pub use metrics::{Gauge, Metric, Metrics};
pub use portal::Portal;
pub use ports::{PortCondition, PortStatus};
pub use runtime::{Activity, Runtime};
pub use server_address::parse_server;
pub use service::{Arguments, Command, Service};
pub use settings::{
    Key, MachineSettings, NodeSettings, Settings, SettingsError, apply_to_volume, parse_switch,
};
pub use setup::Setup;
pub use spelling::Excerpt;
pub use status::Status;
