//! iperf2 and iperf3 over TCP and UDP, as servers and as clients, without an operating system.
//!
//! Every TCP figure counts bytes that were received or acknowledged, never bytes that were only
//! buffered. A test lasts at most a day. It is given up if a peer takes
//! 10 s to connect, or delivers nothing for 30 s.
//!
//! ```
//! use bareib_perf::Servers;
//! use bareib_platform::{Arena, Instant};
//! use bareib_sockets::{Config, Sockets};
//!
//! let mut arena = Arena::without_devices(vec![0; 128 << 20].leak());
//! let mut sockets = Sockets::new(&mut arena, &Config::default(), 1)?;
//! let mut servers = Servers::new(&mut sockets)?;
//!
//! // In each pass, between `Sockets::receive` and `Sockets::transmit`:
//! let mut log = String::new();
//! servers.poll(Instant::ZERO, &mut sockets, &mut log);
//! assert_eq!(servers.poll_at(), None, "nothing is due until a client comes");
//! # Ok::<(), Box<dyn core::error::Error>>(())
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod client;
mod error;
mod figures;
pub mod framing;
mod iperf2;
mod iperf3;
mod options;
mod output;
mod plan;
mod progress;
mod report;
mod service;
pub mod statistics;
mod streams;
mod udp;

use core::fmt::Write;
use core::time::Duration;

use bareib_platform::{Instant, earliest};
pub use bareib_runtime::options::UsageError;
use bareib_sockets::{OpenError, Sockets, StreamError};
pub use client::Client;
pub use error::Error;
pub use service::{Iperf, IperfSettings};

/// The most streams of a client's test, and of one that the iperf3 server runs.
const MAX_STREAMS: usize = 128;
/// How long a test may last, which is iperf3's own limit.
pub const MAX_SECONDS: u32 = 86_400;
/// How long a peer may take to connect, or to introduce itself.
pub const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const NO_ANSWER: Error = Error::Connect(StreamError::TimedOut);
/// How long a test may go without progress.
pub const STALL_LIMIT: Duration = Duration::from_secs(30);

/// The iperf2 server on port 5001, and the iperf3 server on port 5201.
pub struct Servers {
    iperf2: iperf2::Server,
    iperf2_udp: iperf2::UdpServer,
    iperf3: iperf3::Server,
    asleep: Duration,
}

impl Servers {
    /// Listens on both ports.
    pub fn new(sockets: &mut Sockets) -> Result<Self, OpenError> {
        let mut iperf3 = iperf3::Server::default();
        iperf3.listen(sockets, iperf3::PORT)?;
        Ok(Self {
            iperf2: iperf2::Server::new(sockets)?,
            iperf2_udp: iperf2::UdpServer::new(sockets)?,
            iperf3,
            asleep: Duration::ZERO,
        })
    }

    /// Serves every client as far as it can, and logs a line for each test that ends.
    ///
    /// Call it after packets have arrived, and at [`poll_at`](Self::poll_at).
    pub fn poll(&mut self, now: Instant, sockets: &mut Sockets, log: &mut dyn Write) {
        self.iperf2.poll(now, sockets, log);
        self.iperf2_udp.poll(now, sockets, log);
        _ = self.iperf3.poll((now, self.asleep), sockets, log);
    }

    /// When [`poll`](Self::poll) has work even if no packet arrives. `None` with no client.
    pub fn poll_at(&self) -> Option<Instant> {
        earliest([self.iperf2.poll_at(), self.iperf2_udp.poll_at(), self.iperf3.poll_at()])
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases: 2000,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
