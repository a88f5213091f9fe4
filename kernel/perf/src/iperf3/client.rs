//! The client's side of one test.

use core::fmt::Write;
use core::task::{Poll, ready};

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Sockets};

use super::Cookie;
use super::control::{Control, State};
use super::messages;
use crate::options::Options;
use crate::report::{HEADING, Progress, Transfer};
use crate::streams::{Flow, Streams};
use crate::{CONNECT_LIMIT, Error, PATIENCE, framing};

enum Phase {
    Connecting,
    AwaitingWelcome,
    AwaitingConsent,
    OpeningStreams,
    AwaitingStart,
    AwaitingRun,
    Running(Progress),
    Ending,
    AwaitingResults,
    AwaitingDismissal,
}

pub(crate) struct Client {
    options: Options,
    control: Control,
    cookie: Cookie,
    streams: Streams,
    phase: Phase,
    /// When the phase must be over, unless it is the run itself.
    deadline: Instant,
}

impl Client {
    pub(crate) fn new(
        now: Instant,
        sockets: &mut Sockets,
        options: Options,
    ) -> Result<Self, Error> {
        let connection =
            sockets.connect(now, options.server, BufferSize::Small).map_err(Error::Open)?;
        // The cookie tells tests apart, and guards nothing. The port is a random one.
        let port = sockets.local_address(&connection).port();
        let mut random = fastrand::Rng::with_seed(now.as_nanos() << 16 | u64::from(port));
        let mut cookie: Cookie = core::array::from_fn(|_| random.u8(b'a'..=b'z'));
        cookie[size_of::<Cookie>() - 1] = 0;
        Ok(Self {
            options,
            control: Control::new(connection),
            cookie,
            streams: Streams::default(),
            phase: Phase::Connecting,
            deadline: now + CONNECT_LIMIT,
        })
    }

    pub(crate) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        out: &mut dyn Write,
    ) -> Poll<Result<(), Error>> {
        while let Some(next) = ready!(self.finish_phase(now, sockets, out))? {
            (self.phase, self.deadline) = (next, now + PATIENCE);
        }
        Poll::Ready(Ok(()))
    }

    /// When the test has failed, if it has not gone on by then.
    pub(crate) fn deadline(&self) -> (Instant, Error) {
        match self.phase {
            Phase::Connecting => (self.deadline, crate::NO_ANSWER),
            Phase::Running(_) => (self.streams.stalls_at(), Error::TimedOut),
            _ => (self.deadline, Error::TimedOut),
        }
    }

    pub(crate) fn next_report(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Running(progress) => Some(progress.poll_at()),
            _ => None,
        }
    }

    pub(crate) fn close(mut self, now: Instant, sockets: &mut Sockets) {
        sockets.close(now, self.control.connection);
        self.streams.abort(sockets);
    }

    pub(crate) fn abort(mut self, sockets: &mut Sockets) {
        sockets.abort(self.control.connection);
        self.streams.abort(sockets);
    }

    /// The phase after this one, once this one is over.
    fn finish_phase(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        out: &mut dyn Write,
    ) -> Poll<Result<Option<Phase>, Error>> {
        let Self { options, control, streams, cookie, .. } = self;
        Poll::Ready(Ok(Some(match &mut self.phase {
            Phase::Connecting => {
                ready!(sockets.handshake(&control.connection)).map_err(Error::Connect)?;
                framing::send(sockets, &control.connection, cookie)?;
                Phase::AwaitingWelcome
            }
            Phase::AwaitingWelcome => {
                ready!(control.expect(sockets, Some(State::ExchangeParameters)))?;
                control.send_json(sockets, messages::request(options))?;
                Phase::AwaitingConsent
            }
            Phase::AwaitingConsent => {
                ready!(control.expect(sockets, Some(State::CreateStreams)))?;
                Phase::OpeningStreams
            }
            Phase::OpeningStreams => {
                ready!(streams.connect(now, sockets, (options.server, options.streams), cookie))?;
                Phase::AwaitingStart
            }
            Phase::AwaitingStart => {
                ready!(control.expect(sockets, Some(State::Start)))?;
                Phase::AwaitingRun
            }
            Phase::AwaitingRun => {
                ready!(control.expect(sockets, Some(State::Running)))?;
                _ = writeln!(out, "{HEADING}");
                // What overtook the announcement arrived before our clock started.
                streams.discard(sockets);
                streams.start_counting(now);
                Phase::Running(Progress::new(now, options.interval, options.duration))
            }
            Phase::Running(progress) => {
                // The server's own word explains more than the failure of a stream does.
                _ = control.expect(sockets, None)?;
                streams.pump(
                    now,
                    sockets,
                    if options.reverse { Flow::Receive } else { Flow::Send },
                )?;
                progress.poll(now, streams, out);
                if now < progress.end() {
                    return Poll::Pending;
                }
                control.announce(sockets, State::End)?;
                Phase::Ending
            }
            Phase::Ending => {
                // The server counts until it hears of the end, and may then reset the streams.
                match options.reverse {
                    true => streams.discard(sockets),
                    false => _ = streams.pump(now, sockets, Flow::Drain),
                }
                ready!(control.expect(sockets, Some(State::ExchangeResults)))?;
                control.send_json(sockets, messages::results(streams.transfers()))?;
                Phase::AwaitingResults
            }
            Phase::AwaitingResults => {
                streams.discard(sockets);
                let parse = |json: &[u8]| messages::parse_results(json, streams.transfers());
                let server_s = ready!(control.receive_json(sockets, parse))?;
                match options.reverse {
                    true => summarise(server_s.iter().copied(), streams.transfers(), out),
                    false => summarise(streams.transfers(), server_s.iter().copied(), out),
                }
                Phase::AwaitingDismissal
            }
            Phase::AwaitingDismissal => {
                ready!(control.expect(sockets, Some(State::DisplayResults)))?;
                control.announce(sockets, State::Done)?;
                _ = writeln!(out, "iperf Done.");
                return Poll::Ready(Ok(None));
            }
        })))
    }
}

fn summarise(
    sent: impl Iterator<Item = Transfer> + Clone,
    received: impl Iterator<Item = Transfer> + Clone,
    out: &mut dyn Write,
) {
    _ = writeln!(out, "- - - - - - - - - - - - - - - - - - - - - - - - -\n{HEADING}");
    let mut print = |stream, sent: Transfer, received: Transfer| {
        sent.print(out, stream, "  sender");
        received.print(out, stream, "  receiver");
    };
    for (index, (sent, received)) in sent.clone().zip(received.clone()).enumerate() {
        print(Some(index), sent, received);
    }
    if sent.clone().count() > 1 {
        print(None, Transfer::sum(sent), Transfer::sum(received));
    }
}
