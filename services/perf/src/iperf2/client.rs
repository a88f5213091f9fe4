//! The client of a TCP test. Unless the server is to send, it sends nothing but zeros, which every
//! release of the server reads as a test without a header.

use core::fmt::Write;
use core::task::{Poll, ready};

use bareib_platform::{Instant, earliest};
use bareib_sockets::Sockets;

use super::header;
use super::returns::Returns;
use crate::figures::Transfer;
use crate::options::Options;
use crate::output::Output;
use crate::plan::{Direction, Plan};
use crate::progress::Progress;
use crate::report::HEADING;
use crate::streams::{Stage, Streams};
use crate::{CONNECT_LIMIT, Error};

#[expect(clippy::large_enum_variant, reason = "there is no heap to move a variant to")]
enum Phase {
    Connecting {
        deadline: Instant,
    },
    Running(Progress),
    /// The clock runs on until the last byte is acknowledged.
    Draining,
    /// Until the server has ended what it sends.
    Receiving,
}

pub(crate) struct Client {
    options: Options,
    streams: Streams,
    returns: Returns,
    phase: Phase,
}

impl Client {
    pub(crate) fn new(
        now: Instant,
        sockets: &mut Sockets,
        options: Options,
    ) -> Result<Self, Error> {
        Ok(Self {
            options,
            streams: Streams::new(Plan { direction: Direction::FromClient, ..options.plan }),
            returns: Returns::new(now, sockets, &options)?,
            phase: Phase::Connecting { deadline: now + CONNECT_LIMIT },
        })
    }

    pub(crate) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        out: &mut Output<'_>,
    ) -> Poll<Result<(), Error>> {
        let Self { options, streams, returns, phase } = self;
        let (plan, sends) = (&options.plan, options.plan.sends(0));
        if let Phase::Connecting { .. } = phase {
            ready!(streams.connect(now, sockets, options.server, &[]))?;
            // Only now, because the header says how many connections there are.
            if let Some(header) = header::order(options) {
                streams
                    .connections()
                    .try_for_each(|it| crate::framing::send(sockets, it, &header))?;
            }
            streams.check_window(sockets, out);
            _ = writeln!(out, "{HEADING}");
            streams.start_counting(now);
            *phase = Phase::Running(Progress::new(now, options.interval, options.duration));
        }
        let has_returned = returns.poll(now, sockets, streams)?;
        if let Phase::Running(progress) = phase {
            if sends {
                streams.pump(
                    now,
                    sockets,
                    if now < progress.end() { Stage::Send } else { Stage::Drain },
                )?;
            }
            let transfer = |index| transfer(plan, streams, returns, index);
            progress.poll(now, plan, transfer, out);
            let own = Plan { direction: Direction::FromClient, ..*plan };
            if !progress.is_over(now, &own, transfer) {
                return Poll::Pending;
            }
            *phase = if sends { Phase::Draining } else { Phase::Receiving };
        }
        if let Phase::Draining = phase {
            streams.pump(now, sockets, Stage::Drain)?;
            if !streams.is_drained() {
                return Poll::Pending;
            }
            streams.connections().for_each(|connection| sockets.finish(connection));
            *phase = Phase::Receiving;
        }
        if !has_returned {
            return Poll::Pending;
        }
        out.own_summary(plan, |index| transfer(plan, streams, returns, index));
        streams.close(now, sockets);
        returns.end(sockets, |sockets, connection| sockets.close(now, connection));
        Poll::Ready(Ok(()))
    }

    /// When the test has failed, if it has not gone on by then.
    pub(crate) fn deadline(&self) -> (Instant, Error) {
        let returns_stall_at = self.returns.stalls_at() + self.options.plan.time_for(1);
        match self.phase {
            Phase::Connecting { deadline } => (deadline, crate::NO_ANSWER),
            _ => (self.streams.stalls_at().max(returns_stall_at), Error::TimedOut),
        }
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Running(progress) => {
                earliest([Some(progress.poll_at()), self.streams.poll_at()])
            }
            _ => None,
        }
    }

    pub(crate) fn abort(&mut self, sockets: &mut Sockets) {
        self.streams.abort(sockets);
        self.returns.end(sockets, Sockets::abort);
    }
}

fn transfer(plan: &Plan, streams: &Streams, returns: &Returns, index: usize) -> Transfer {
    match plan.sends(index) {
        true => streams.transfer(index),
        false => returns.transfer(index % plan.parallel),
    }
}
