//! The client's side of one test.

use core::fmt::Write;
use core::task::{Poll, ready};

use bareib_platform::{Instant, earliest};
use bareib_sockets::{BufferSize, Sockets};

use super::Cookie;
use super::control::{Control, State};
use super::data::Data;
use super::greeting::Greeter;
use super::messages;
use crate::options::Options;
use crate::output::Output;
use crate::progress::Progress;
use crate::report::HEADING;
use crate::streams::{FEW_STREAMS, Stage};
use crate::{CONNECT_LIMIT, Error, STALL_LIMIT, framing};

#[expect(clippy::large_enum_variant, reason = "there is no heap to move a variant to")]
enum Phase {
    Connecting,
    AwaitingWelcome,
    AwaitingConsent,
    OpeningStreams(Greeter),
    AwaitingStart,
    AwaitingRun,
    Running(Progress),
    Settling { ended: Instant },
    Ending,
    AwaitingResults,
    AwaitingDismissal,
}

pub(crate) struct Client {
    options: Options,
    control: Control,
    cookie: Cookie,
    data: Data,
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
        // The results must fit in the send buffer.
        let size =
            if options.plan.streams() > FEW_STREAMS { BufferSize::Bulk } else { BufferSize::Small };
        let connection = sockets.connect(now, options.server, size).map_err(Error::Open)?;
        let data = match Data::for_client(sockets, options.plan) {
            Ok(data) => data,
            Err(error) => {
                sockets.abort(connection);
                return Err(error);
            }
        };
        // The cookie tells tests apart, and guards nothing. The port is a random one.
        let port = sockets.local_address(&connection).port();
        let mut random = fastrand::Rng::with_seed(now.as_nanos() << 16 | u64::from(port));
        let mut cookie: Cookie = core::array::from_fn(|_| random.u8(b'a'..=b'z'));
        cookie[size_of::<Cookie>() - 1] = 0;
        Ok(Self {
            options,
            control: Control::new(connection),
            cookie,
            data,
            phase: Phase::Connecting,
            deadline: now + CONNECT_LIMIT,
        })
    }

    pub(crate) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        out: &mut Output<'_>,
    ) -> Poll<Result<(), Error>> {
        while let Some(next) = ready!(self.finish_phase(now, sockets, out))? {
            (self.phase, self.deadline) = (next, now + STALL_LIMIT);
        }
        Poll::Ready(Ok(()))
    }

    /// When the test has failed, if it has not gone on by then.
    pub(crate) fn deadline(&self) -> (Instant, Error) {
        match self.phase {
            Phase::Connecting => (self.deadline, crate::NO_ANSWER),
            Phase::Running(_) => (self.data.stalls_at(), Error::TimedOut),
            _ => (self.deadline, Error::TimedOut),
        }
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        match &self.phase {
            Phase::OpeningStreams(greeter) => greeter.poll_at(),
            Phase::Running(progress) => earliest([Some(progress.poll_at()), self.data.poll_at()]),
            Phase::Settling { .. } => self.data.poll_at(),
            _ => None,
        }
    }

    pub(crate) fn close(self, now: Instant, sockets: &mut Sockets) {
        sockets.close(now, self.control.connection);
        self.data.abort(sockets);
    }

    pub(crate) fn abort(self, sockets: &mut Sockets) {
        sockets.abort(self.control.connection);
        self.data.abort(sockets);
    }

    /// The phase after this one, once this one is over.
    fn finish_phase(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        out: &mut Output<'_>,
    ) -> Poll<Result<Option<Phase>, Error>> {
        let Self { options, control, data, cookie, .. } = self;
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
                Phase::OpeningStreams(Greeter::default())
            }
            Phase::OpeningStreams(greeter) => {
                match data {
                    Data::Tcp(streams) => {
                        ready!(streams.connect(now, sockets, options.server, cookie))?;
                        streams.check_window(sockets, out);
                    }
                    Data::Udp(flows) => {
                        ready!(greeter.poll(now, sockets, flows, &control.connection))?
                    }
                }
                Phase::AwaitingStart
            }
            Phase::AwaitingStart => {
                ready!(control.expect(sockets, Some(State::Start)))?;
                Phase::AwaitingRun
            }
            Phase::AwaitingRun => {
                ready!(control.expect(sockets, Some(State::Running)))?;
                _ = writeln!(out, "{HEADING}");
                data.start(now, sockets, options.plan.messages.is_some());
                Phase::Running(Progress::new(now, options.interval, options.duration))
            }
            Phase::Running(progress) => {
                // The server's own word explains more than the failure of a stream does.
                _ = control.expect(sockets, None)?;
                let stage = if now < progress.end() { Stage::Send } else { Stage::Drain };
                data.pump(now, sockets, stage)?;
                progress.poll(now, &options.plan, |index| data.transfer(index), out);
                if !progress.is_over(now, &options.plan, |index| data.transfer(index)) {
                    return Poll::Pending;
                }
                Phase::Settling { ended: now }
            }
            Phase::Settling { ended } => {
                // The end must not overtake the datagrams that count as sent.
                if !data.settle(now, sockets, *ended) {
                    return Poll::Pending;
                }
                control.announce(sockets, State::End)?;
                Phase::Ending
            }
            Phase::Ending => {
                // The server counts until it hears of the end, and may then reset the streams.
                match data {
                    Data::Tcp(streams) if options.plan.sends(0) => {
                        _ = streams.pump(now, sockets, Stage::Drain);
                    }
                    _ => data.discard(sockets),
                }
                ready!(control.expect(sockets, Some(State::ExchangeResults)))?;
                let transfers = (0..options.plan.streams()).map(|index| data.transfer(index));
                control.send_json(sockets, messages::results(transfers, None, None::<&str>))?;
                Phase::AwaitingResults
            }
            Phase::AwaitingResults => {
                data.discard(sockets);
                let own = |index| data.transfer(index);
                let parse = |json: &[u8]| {
                    messages::parse_results(json, (0..options.plan.streams()).map(own))
                };
                let server_s = ready!(control.receive_json(sockets, parse))?;
                _ = writeln!(out, "- - - - - - - - - - - - - - - - - - - - - - - - -\n{HEADING}");
                out.summary(&options.plan, own, |index| server_s[index]);
                Phase::AwaitingDismissal
            }
            Phase::AwaitingDismissal => {
                ready!(control.expect(sockets, Some(State::DisplayResults)))?;
                control.announce(sockets, State::Done)?;
                if !options.is_json {
                    _ = writeln!(out, "iperf Done.");
                }
                return Poll::Ready(Ok(None));
            }
        })))
    }
}
