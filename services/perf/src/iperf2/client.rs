//! Sends zeros, which every release of the server reads as a test without a header.

use core::fmt::Write;
use core::task::{Poll, ready};

use bareib_platform::Instant;
use bareib_sockets::Sockets;

use crate::figures::Transfer;
use crate::options::Options;
use crate::progress::Progress;
use crate::report::{HEADING, Label};
use crate::streams::{Stage, Streams};
use crate::{CONNECT_LIMIT, Error};

enum Phase {
    Connecting {
        deadline: Instant,
    },
    Sending(Progress),
    /// The clock runs on until the last byte is acknowledged.
    Draining,
}

pub(crate) struct Client {
    options: Options,
    streams: Streams,
    phase: Phase,
}

impl Client {
    pub(crate) fn new(now: Instant, options: Options) -> Self {
        let phase = Phase::Connecting { deadline: now + CONNECT_LIMIT };
        Self { options, streams: Streams::new(options.plan), phase }
    }

    pub(crate) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        out: &mut dyn Write,
    ) -> Poll<Result<(), Error>> {
        let Options { server, plan, duration, interval, .. } = self.options;
        if let Phase::Connecting { .. } = self.phase {
            ready!(self.streams.connect(now, sockets, server, &[]))?;
            self.streams.check_window(sockets, out);
            _ = writeln!(out, "{HEADING}");
            self.streams.start_counting(now);
            self.phase = Phase::Sending(Progress::new(now, interval, duration));
        }
        if let Phase::Sending(progress) = &mut self.phase {
            let stage = if now < progress.end() { Stage::Send } else { Stage::Drain };
            self.streams.pump(now, sockets, stage)?;
            progress.poll(now, &plan, |index| self.streams.transfer(index), out);
            if stage == Stage::Send {
                return Poll::Pending;
            }
            self.phase = Phase::Draining;
        }
        self.streams.pump(now, sockets, Stage::Drain)?;
        if !self.streams.is_drained() {
            return Poll::Pending;
        }
        let (all, transfer) = (0..plan.streams(), |index| self.streams.transfer(index));
        for index in all.clone() {
            transfer(index).print(out, Label::new(&plan, index..index + 1), "");
        }
        if all.len() > 1 {
            Transfer::sum(all.clone().map(transfer)).print(out, Label::new(&plan, all), "");
        }
        self.streams.close(now, sockets);
        Poll::Ready(Ok(()))
    }

    /// When the test has failed, if it has not gone on by then.
    pub(crate) fn deadline(&self) -> (Instant, Error) {
        match self.phase {
            Phase::Connecting { deadline } => (deadline, crate::NO_ANSWER),
            Phase::Sending(_) | Phase::Draining => (self.streams.stalls_at(), Error::TimedOut),
        }
    }

    pub(crate) fn next_report(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Sending(progress) => Some(progress.poll_at()),
            Phase::Connecting { .. } | Phase::Draining => None,
        }
    }

    pub(crate) fn abort(&mut self, sockets: &mut Sockets) {
        self.streams.abort(sockets);
    }
}
