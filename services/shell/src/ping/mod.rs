//! The `ping` command.

mod options;

use core::fmt;
use core::task::Poll;
use core::time::Duration;

use bareib_platform::Instant;
use bareib_runtime::exit::{BAD_USAGE, FAILURE, SUCCESS};
use bareib_runtime::options::UsageError;
use bareib_runtime::{Arguments, Command, Console, Context, Next, Service, Setup, StartError};
use bareib_sockets::{EchoEvent, EchoRequest, OpenError, Sockets};

use self::options::Options;

const ICMP_HEADER_BYTES: usize = 8;
/// A reply counts only if fewer than this many requests have been sent since its own.
const WINDOW: usize = 256;

/// The command `ping`.
pub struct Ping(Option<Run>);

impl Service for Ping {
    type Settings = ();

    const COMMANDS: &'static [Command] = &[Command::new(
        "ping",
        "[-c COUNT] [-s BYTES] [-i SECONDS] [-W SECONDS] [-M do] [-q] ADDR",
        "send echo requests",
    )];

    fn start(_: &(), _: &mut Setup<'_>) -> Result<Self, StartError> {
        Ok(Self(None))
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let Some(run) = &mut self.0 else { return Next::Idle };
        let Poll::Ready(status) = run.poll(context.now, &mut context.console, context.sockets)
        else {
            return Next::At(run.wake_at);
        };
        self.0 = None;
        context.console.finish(status);
        Next::Idle
    }

    fn command(&mut self, name: &str, words: Arguments<'_>, context: &mut Context<'_>) -> Poll<u8> {
        match Run::new(words) {
            Ok(run) => self.0 = Some(run),
            Err(error) => return Poll::Ready(context.console.complain(name, error, BAD_USAGE)),
        }
        Poll::Pending
    }

    fn interrupt(&mut self, context: &mut Context<'_>) -> u8 {
        self.0.take().map_or(SUCCESS, |run| run.finish(&mut context.console, context.sockets))
    }
}

struct Run {
    options: Options,
    /// When the next request is due, or after the last, when waiting ends.
    wake_at: Instant,
    /// The requests without an outcome yet, and when they were made.
    open: [Option<(u16, Instant)>; WINDOW],
    sent: u64,
    received: u64,
    errors: u64,
    shortest: Duration,
    longest: Duration,
    total: Duration,
}

impl Run {
    fn new<'a>(words: impl Iterator<Item = &'a str>) -> Result<Self, UsageError> {
        Ok(Self {
            options: Options::parse(words)?,
            wake_at: Instant::ZERO,
            open: [None; WINDOW],
            sent: 0,
            received: 0,
            errors: 0,
            shortest: Duration::MAX,
            longest: Duration::ZERO,
            total: Duration::ZERO,
        })
    }

    fn poll(&mut self, now: Instant, console: &mut Console<'_>, sockets: &mut Sockets) -> Poll<u8> {
        while let Some(event) = sockets.next_echo_event() {
            self.record(console, event);
        }
        let is_due = now >= self.wake_at;
        if self.options.count == Some(self.sent) {
            let is_over = is_due || self.received + self.errors == self.sent;
            return if is_over {
                Poll::Ready(self.finish(console, sockets))
            } else {
                Poll::Pending
            };
        }
        match is_due.then(|| self.send(now, console, sockets)) {
            Some(Err(error)) => Poll::Ready(console.complain("ping", error, FAILURE)),
            _ => Poll::Pending,
        }
    }

    /// Prints the summary. As with Linux's `ping`, any reply at all is a success.
    fn finish(&self, console: &mut Console<'_>, sockets: &mut Sockets) -> u8 {
        sockets.forget_echoes();
        let Self { sent, received, errors, .. } = *self;
        console.print(format_args!("--- {} ping statistics ---\n", self.options.peer));
        console.print(format_args!("{sent} packets transmitted, {received} received, "));
        if errors > 0 {
            console.print(format_args!("+{errors} errors, "));
        }
        // Rounded up, so that 0% means that nothing was lost.
        console.print(format_args!(
            "{}% packet loss\n",
            ((sent - received) * 100).div_ceil(sent.max(1))
        ));
        let Some(mean_nanos) = self.total.as_nanos().checked_div(received.into()) else {
            return FAILURE;
        };
        let mean = Duration::from_nanos(mean_nanos as u64);
        let [shortest, mean, longest] = [self.shortest, mean, self.longest].map(Millis);
        console.print(format_args!("rtt min/avg/max = {shortest}/{mean}/{longest} ms\n"));
        SUCCESS
    }

    fn send(
        &mut self,
        now: Instant,
        console: &mut Console<'_>,
        sockets: &mut Sockets,
    ) -> Result<(), OpenError> {
        let Options { peer, data_bytes, count, interval, linger, .. } = self.options;
        let sequence = (self.sent + 1) as u16;
        let mut request = EchoRequest::new(peer, sequence, data_bytes);
        request.dont_fragment = self.options.dont_fragment;
        match sockets.request_echo(request) {
            // Earlier requests are still waiting for the link, so this one counts as lost.
            Ok(()) | Err(OpenError::Exhausted) => {}
            Err(error) => return Err(error),
        }
        if self.sent == 0 {
            console.print(format_args!("PING {peer}: {data_bytes} bytes of data\n"));
        }
        self.open[usize::from(sequence) % WINDOW] = Some((sequence, now));
        self.sent += 1;
        self.wake_at = now + if count == Some(self.sent) { linger } else { interval };
        Ok(())
    }

    fn record(&mut self, console: &mut Console<'_>, event: EchoEvent) {
        let (EchoEvent::Reply { request, .. }
        | EchoEvent::TooLarge { request, .. }
        | EchoEvent::Unreachable(request)) = event
        else {
            return;
        };
        let EchoRequest { peer, sequence, data_bytes, .. } = request;
        let is_ours =
            |&mut (open, _): &mut (u16, Instant)| open == sequence && peer == self.options.peer;
        let Some((_, sent_at)) = self.open[usize::from(sequence) % WINDOW].take_if(is_ours) else {
            return;
        };
        let mut fail = |cause: fmt::Arguments<'_>| {
            self.errors += 1;
            console.print(format_args!("icmp_seq={sequence}: {cause}\n"));
        };
        match event {
            EchoEvent::Reply { intact: true, hop_limit, at, .. }
                if data_bytes == self.options.data_bytes =>
            {
                let time = at - sent_at;
                self.received += 1;
                self.total += time;
                (self.shortest, self.longest) = (self.shortest.min(time), self.longest.max(time));
                if !self.options.is_quiet {
                    let (bytes, time) = (usize::from(data_bytes) + ICMP_HEADER_BYTES, Millis(time));
                    console.print(format_args!(
                        "{bytes} bytes from {peer}: icmp_seq={sequence} ttl={hop_limit} time={time} ms\n"
                    ));
                }
            }
            EchoEvent::Reply { .. } => fail(format_args!("the reply holds the wrong data")),
            EchoEvent::TooLarge { mtu, .. } => fail(format_args!("message too long, mtu={mtu}")),
            _ => fail(format_args!("destination host unreachable")),
        }
    }
}

/// Prints as milliseconds, to the microsecond.
struct Millis(Duration);

impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.0.as_secs_f64() * 1e3)
    }
}
