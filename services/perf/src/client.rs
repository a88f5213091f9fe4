//! A client of either protocol, from its command line to its last line of output.

use core::fmt::Write;
use core::mem;
use core::task::Poll;

use bareib_platform::{Instant, earliest};
use bareib_sockets::Sockets;

use crate::options::{Options, Program};
use crate::output::{Form, Output};
use crate::{Error, UsageError, iperf2, iperf3};

/// One run of `iperf -c` or `iperf3 -c`.
///
/// It holds connections from its first [`poll`](Self::poll) until that returns `Ready`, or until
/// [`abort`](Self::abort).
#[must_use = "a client does nothing until it is polled"]
pub struct Client {
    run: Run,
    form: Form,
    has_told_failure: bool,
}

#[expect(clippy::large_enum_variant, reason = "there is no heap to move a variant to")]
enum Run {
    New(Program, Options),
    Iperf2(iperf2::Client),
    Iperf2Udp(iperf2::UdpClient),
    Bounceback(iperf2::Requester),
    Iperf3(iperf3::Client),
    Over(Result<(), Error>),
}

impl Client {
    /// From the words after `iperf`.
    pub fn iperf2<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<Self, UsageError> {
        Ok(Self::new(Program::Iperf2, Options::parse(Program::Iperf2, arguments)?))
    }

    /// From the words after `iperf3`.
    pub fn iperf3<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<Self, UsageError> {
        Ok(Self::new(Program::Iperf3, Options::parse(Program::Iperf3, arguments)?))
    }

    fn new(program: Program, options: Options) -> Self {
        let form = if options.is_json { Form::Json { has_intervals: false } } else { Form::Text };
        Self { run: Run::New(program, options), form, has_told_failure: false }
    }

    /// Whether the cause of a failure is in the output already, as it is with `--json`.
    pub fn has_told_failure(&self) -> bool {
        self.has_told_failure
    }

    /// Runs the test as far as it can go, and prints to `out`. The last line that holds
    /// `Mbits/sec` is the total, for iperf3 and for UDP as the receiver measured it.
    ///
    /// Call it after packets have arrived, and at [`poll_at`](Self::poll_at).
    pub fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        out: &mut dyn Write,
    ) -> Poll<Result<(), Error>> {
        let progress =
            self.run.advance(now, sockets, &mut Output { form: &mut self.form, sink: out });
        let outcome = match (progress, self.deadline()) {
            (Poll::Ready(outcome), _) => outcome,
            (Poll::Pending, Some((deadline, cause))) if now >= deadline => Err(cause),
            (Poll::Pending, _) => return Poll::Pending,
        };
        if let Err(error) = outcome {
            self.has_told_failure |= Output { form: &mut self.form, sink: out }.failure(error);
            self.abort(sockets);
        }
        match mem::replace(&mut self.run, Run::Over(outcome)) {
            Run::Iperf2Udp(client) => client.close(sockets),
            Run::Bounceback(client) => sockets.close(now, client.connection),
            Run::Iperf3(client) => client.close(now, sockets),
            Run::New(..) | Run::Iperf2(_) | Run::Over(_) => {}
        }
        Poll::Ready(outcome)
    }

    /// When [`poll`](Self::poll) has work even if no packet arrives, which may be in the past.
    pub fn poll_at(&self) -> Option<Instant> {
        let next_report = match &self.run {
            Run::New(..) => Some(Instant::ZERO),
            Run::Iperf2(client) => client.poll_at(),
            Run::Iperf2Udp(client) => client.poll_at(),
            Run::Iperf3(client) => client.poll_at(),
            Run::Bounceback(_) | Run::Over(_) => None,
        };
        earliest([next_report, self.deadline().map(|(deadline, _)| deadline)])
    }

    /// Stops the test, and resets its connections.
    pub fn abort(&mut self, sockets: &mut Sockets) {
        match mem::replace(&mut self.run, Run::Over(Err(Error::Interrupted))) {
            Run::Iperf2(mut client) => client.abort(sockets),
            Run::Iperf2Udp(client) => client.close(sockets),
            Run::Bounceback(client) => sockets.abort(client.connection),
            Run::Iperf3(client) => client.abort(sockets),
            Run::New(..) | Run::Over(_) => {}
        }
    }

    fn deadline(&self) -> Option<(Instant, Error)> {
        match &self.run {
            Run::Iperf2(client) => Some(client.deadline()),
            Run::Iperf2Udp(client) => Some(client.deadline()),
            Run::Bounceback(client) => Some(client.deadline()),
            Run::Iperf3(client) => Some(client.deadline()),
            Run::New(..) | Run::Over(_) => None,
        }
    }
}

impl Run {
    fn advance(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        out: &mut Output<'_>,
    ) -> Poll<Result<(), Error>> {
        match self {
            &mut Run::New(program, options) => {
                out.start(&options);
                *self = match program {
                    Program::Iperf2 if options.bounceback => {
                        Run::Bounceback(iperf2::Requester::new(now, sockets, options)?)
                    }
                    Program::Iperf2 if options.plan.udp => {
                        Run::Iperf2Udp(iperf2::UdpClient::new(now, sockets, options)?)
                    }
                    Program::Iperf2 => Run::Iperf2(iperf2::Client::new(now, sockets, options)?),
                    Program::Iperf3 => Run::Iperf3(iperf3::Client::new(now, sockets, options)?),
                };
                self.advance(now, sockets, out)
            }
            Run::Iperf2(client) => client.poll(now, sockets, out),
            Run::Iperf2Udp(client) => client.poll(now, sockets, out),
            Run::Bounceback(client) => client.poll(now, sockets, out),
            Run::Iperf3(client) => client.poll(now, sockets, out),
            Run::Over(outcome) => Poll::Ready(*outcome),
        }
    }
}
