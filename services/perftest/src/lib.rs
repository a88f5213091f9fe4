//! The perftest programs and `rping` as servers and as clients, and a qperf server, without an operating system.
//!
//! One perftest or qperf, and one `rping`, run at a time. A peer's key opens a scratch region and nothing
//! else, and that is zeroed before the next peer gets it.
//!
//! ```
//! use bareib_perf::UsageError;
//! use bareib_perftest::{Bench, Command};
//!
//! /// Starts a client. `Bench::poll` runs it, and `Bench::take_outcome` tells how it ended.
//! fn measure_writes(bench: &mut Bench, server: &str) -> Result<(), UsageError> {
//!     bench.start(Command::parse("ib_write_bw", &mut ["-s", "65536", server].into_iter())?);
//!     Ok(())
//! }
//!
//! assert!(Command::parse("ib_write_bw", &mut ["-s", "65536", "10.0.0.2"].into_iter()).is_ok());
//! assert!(Command::parse("ib_write_bw", &mut ["-s", "many"].into_iter()).is_err());
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod error;
mod host;
mod limits;
mod qperf;
mod rping;
mod scratch;
mod service;
mod verbs;

use core::time::Duration;

use bareib_perf::UsageError;
use bareib_platform::{Arena, Instant, OutOfMemory, counters, earliest};
use bareib_rdma::{Declarations, DeclareError, Rdma};
use bareib_sockets::{AllowList, OpenError, Sockets};
pub use error::Error;
pub use host::Output;
use host::{Desk, Host};
pub use limits::Limits;
use limits::{MAX_MESSAGE_BYTES, MAX_QUEUE_PAIRS};
use scratch::Scratch;
pub use service::{Perftest, PerftestSettings};
pub use verbs::PROGRAMS;
#[cfg(feature = "fuzzing")]
pub use verbs::check_message;

/// How long a latency test is busy-polled after its last exchange.
const BUSY_POLL_SPAN: Duration = Duration::from_millis(20);

counters! {
    /// How perftests and `rping` runs have ended.
    pub struct Counters {
        /// RDMA benchmarks that ran to their end.
        rdma_bench_tests: routine,
        /// RDMA benchmarks that failed or were interrupted.
        rdma_bench_failures,
        /// RDMA benchmark clients turned away, for their address or because a test was running.
        rdma_bench_refusals,
    }
}

/// A console command: a client, or a server for one test.
pub struct Command(Program);

enum Program {
    Verbs(verbs::Options),
    Rping(rping::Options),
}

impl Command {
    /// From the words after `name`, which is `rping` or one of [`PROGRAMS`].
    pub fn parse(name: &str, words: &mut dyn Iterator<Item = &str>) -> Result<Self, UsageError> {
        Ok(Self(match name {
            "rping" => Program::Rping(rping::Options::parse(words)?),
            _ => Program::Verbs(verbs::Options::parse(name, words)?),
        }))
    }
}

/// The servers on ports 18515, 19765 and 7174, and the console's command.
pub struct Bench {
    verbs: verbs::Service,
    qperf: qperf::Service,
    /// For both of those.
    scratch: Scratch,
    rping: rping::Service,
    desk: Desk,
    /// What the next pass is to do for the console: start a command, or with `None` stop it.
    order: Option<Option<Command>>,
}

impl Bench {
    /// Listens on its ports, for the clients in `allow`. Without that list, none is served.
    pub fn new<E: From<OutOfMemory> + From<OpenError> + From<DeclareError>>(
        allow: Option<AllowList>,
        limits: Limits,
        sockets: &mut Sockets,
        rdma: &mut Declarations<'_>,
        arena: &mut Arena,
    ) -> Result<Self, E> {
        Ok(Self {
            verbs: verbs::Service::new(sockets, limits)?,
            qperf: qperf::Service::new(sockets, limits)?,
            scratch: Scratch::new(rdma, arena, limits.pool(), limits.layout().outbox().end)?,
            rping: rping::Service::new(rdma, arena)?,
            desk: Desk::new(allow),
            order: None,
        })
    }

    /// Has the next pass start `command`, in place of any that is running.
    pub fn start(&mut self, command: Command) {
        (self.order, self.desk.outcome) = (Some(Some(command)), None);
    }

    /// Has the next pass stop the command, which then has no outcome.
    pub fn interrupt(&mut self) {
        (self.order, self.desk.outcome) = (Some(None), None);
    }

    /// How the command ended, once.
    pub fn take_outcome(&mut self) -> Option<Result<(), Error>> {
        self.desk.outcome.take()
    }

    /// Takes every test as far as it can go.
    ///
    /// Call it after packets or completions have arrived, and at [`poll_at`](Self::poll_at).
    pub fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        rdma: &mut Rdma<'_>,
        output: &mut dyn Output,
    ) {
        let host = &mut Host { now, sockets, rdma, output, desk: &mut self.desk };
        if let Some(order) = self.order.take() {
            self.verbs.interrupt(host, &mut self.scratch);
            self.rping.interrupt(host);
            let started = match order {
                Some(Command(Program::Verbs(options))) => {
                    self.verbs.start(host, &self.scratch, options)
                }
                Some(Command(Program::Rping(options))) => self.rping.start(host, options),
                None => Ok(()),
            };
            // An interrupted test has left an outcome that nobody waits for.
            host.desk.outcome = started.is_err().then_some(started);
        }
        self.qperf.poll(host, &mut self.scratch);
        self.verbs.poll(host, &mut self.scratch);
        // A perftest may just have given the region back.
        self.qperf.accept(host, &mut self.scratch);
        self.rping.poll(host);
    }

    /// Until when [`busy_poll`](Self::busy_poll) may stand in for [`poll`](Self::poll), and should be called
    /// without a pause. That is while a latency test is getting on.
    pub fn busy_polls_until(&mut self) -> Option<Instant> {
        self.verbs.last_exchange().map(|at| at + BUSY_POLL_SPAN)
    }

    /// Takes only the latency test's messages on.
    ///
    /// `has_completions` says whether RDMA work has finished since the last call.
    #[inline]
    pub fn busy_poll(&mut self, now: Instant, rdma: &mut Rdma<'_>, has_completions: bool) {
        self.verbs.busy_poll(now, rdma, has_completions);
    }

    /// When [`poll`](Self::poll) has work even if nothing arrives, which may be in the past.
    pub fn poll_at(&self) -> Option<Instant> {
        let at_once = self.order.is_some() || self.desk.outcome.is_some();
        earliest([
            at_once.then_some(Instant::ZERO),
            self.verbs.poll_at(),
            self.qperf.poll_at(),
            self.scratch.poll_at(),
            self.rping.poll_at(),
        ])
    }

    /// What has happened so far.
    pub fn counters(&self) -> &Counters {
        &self.desk.counters
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
