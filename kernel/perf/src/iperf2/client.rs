//! Sends zeros, which every release of the server reads as a test without a header.

use core::fmt::Write;
use core::task::{Poll, ready};

use bareib_platform::Instant;
use bareib_sockets::Sockets;

use crate::options::Options;
use crate::report::{HEADING, Progress};
use crate::streams::{Flow, Streams};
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
        Self { options, streams: Streams::default(), phase }
    }

    pub(crate) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        out: &mut dyn Write,
    ) -> Poll<Result<(), Error>> {
        let Options { server, streams, duration, interval, .. } = self.options;
        if let Phase::Connecting { .. } = self.phase {
            ready!(self.streams.connect(now, sockets, (server, streams), &[]))?;
            _ = writeln!(out, "{HEADING}");
            self.streams.start_counting(now);
            self.phase = Phase::Sending(Progress::new(now, interval, duration));
        }
        if let Phase::Sending(progress) = &mut self.phase {
            let flow = if now < progress.end() { Flow::Send } else { Flow::Drain };
            self.streams.pump(now, sockets, flow)?;
            progress.poll(now, &self.streams, out);
            if flow == Flow::Send {
                return Poll::Pending;
            }
            self.phase = Phase::Draining;
        }
        self.streams.pump(now, sockets, Flow::Drain)?;
        if !self.streams.is_drained() {
            return Poll::Pending;
        }
        for (index, transfer) in self.streams.transfers().enumerate() {
            transfer.print(out, Some(index), "");
        }
        if streams > 1 {
            self.streams.total().print(out, None, "");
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
