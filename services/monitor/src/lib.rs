//! A read-only HTTP service: status page, JSON and Prometheus metrics.
//!
//! A connection carries one request. Its response is written whole into a buffer of its own at one
//! moment, and sent from there, so it is consistent however slowly the client reads.
//!
//! ```
//! use bareib_monitor::{Monitor, Source};
//! use bareib_platform::Instant;
//! use bareib_sockets::Sockets;
//!
//! /// One pass, for a monitor from `Monitor::new`. Returns when it is due if no packet comes.
//! fn pass(
//!     now: Instant,
//!     monitor: &mut Monitor,
//!     sockets: &mut Sockets,
//!     machine: &impl Source,
//! ) -> Option<Instant> {
//!     // `machine` is asked for its addresses, neighbours and counters only when a client asks.
//!     monitor.poll(now, sockets, machine);
//!     monitor.poll_at()
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod appliance_metrics;
mod json;
mod json_values;
pub mod listings;
mod metrics;
mod request;
mod response;
mod server;
mod service;
mod source;
mod text;
pub mod verdict;
mod watch;

pub use server::{Counters, Monitor, PORT, StartError};
pub use service::{Http, HttpSettings};
pub use source::{Gauge, LinkUp, Neighbour, Source};
pub use watch::Watch;
