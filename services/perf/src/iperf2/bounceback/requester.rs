//! The client's side.

use core::fmt::Write;
use core::task::{Poll, ready};
use core::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Connection, Sockets};

use super::message::{Header, Incoming, Outgoing};
use crate::options::Options;
use crate::output::Output;
use crate::progress::Progress;
use crate::report::{Label, per_second};
use crate::statistics::{Histogram, Totals};
use crate::{CONNECT_LIMIT, Error, STALL_LIMIT};

pub(crate) struct Requester {
    pub(crate) connection: Connection,
    options: Options,
    /// From the end of the handshake on.
    progress: Option<Progress>,
    request: Outgoing,
    reply: Incoming,
    latencies: Histogram,
    started: Instant,
    asked_at: Instant,
    /// The time and the count at the last report.
    printed: (Duration, u64),
}

impl Requester {
    pub(crate) fn new(
        now: Instant,
        sockets: &mut Sockets,
        options: Options,
    ) -> Result<Self, Error> {
        let connection =
            sockets.connect(now, options.server, BufferSize::Bulk).map_err(Error::Open)?;
        sockets.set_nodelay(&connection);
        let bytes = options.plan.message_bytes;
        Ok(Self {
            connection,
            options,
            progress: None,
            request: Outgoing::new(Header::request(now, 1, bytes), bytes),
            reply: Incoming::default(),
            latencies: Histogram::default(),
            started: now,
            asked_at: now,
            printed: (Duration::ZERO, 0),
        })
    }

    /// Each request is written in the pass that reads the reply before it, so the round trips add
    /// up to the length of the test.
    pub(crate) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        out: &mut Output<'_>,
    ) -> Poll<Result<(), Error>> {
        let Options { duration, interval, plan, .. } = self.options;
        if self.progress.is_none() {
            ready!(sockets.handshake(&self.connection)).map_err(Error::Connect)?;
            self.progress = Some(Progress::new(now, interval, duration));
            (self.started, self.asked_at) = (now, now);
        }
        loop {
            ready!(self.request.poll(sockets, &self.connection))?;
            let number = self.number();
            let size = |reply: &Header| {
                (reply.number() == number).then_some(plan.message_bytes).ok_or(Error::Protocol)
            };
            ready!(self.reply.poll(sockets, &self.connection, size))?;
            self.latencies.record(now - self.asked_at);
            let (time, count) = (now - self.started, self.latencies.totals().count);
            if self.progress.as_mut().is_some_and(|progress| progress.take_turn(now)) {
                self.print(out, self.printed, time);
                _ = writeln!(out);
                out.interval_members(self.members(self.printed, time));
                self.printed = (time, count);
            }
            if time >= duration {
                self.print(out, (Duration::ZERO, 0), time);
                self.print_latencies(out, time);
                return Poll::Ready(Ok(()));
            }
            let header = Header::request(now, self.number(), plan.message_bytes);
            (self.request, self.asked_at) = (Outgoing::new(header, plan.message_bytes), now);
        }
    }

    /// When the test has failed, if it has not gone on by then.
    pub(crate) fn deadline(&self) -> (Instant, Error) {
        match self.progress {
            None => (self.started + CONNECT_LIMIT, crate::NO_ANSWER),
            Some(_) => (self.asked_at + STALL_LIMIT, Error::TimedOut),
        }
    }

    /// That of the request under way.
    fn number(&self) -> u32 {
        (self.latencies.totals().count + 1) as u32
    }

    fn print_latencies(&self, out: &mut Output<'_>, time: Duration) {
        let Totals { count, least, most: [most, _], .. } = self.latencies.totals();
        let rank =
            |permille: u64| self.latencies.ranked_nanos((count * permille).div_ceil(1000) - 1);
        let [least, median, p99, p999, most] =
            [least, rank(500), rank(990), rank(999), most].map(|nanos| nanos as f64 / 1e3);
        _ = write!(out, "  rtt min/median/p99/max = {least:.1}/{median:.1}/{p99:.1}/{most:.1} us");
        _ = writeln!(out, "  p99.9 = {p999:.1} us");
        out.end_members(format_args!(
        r#"{},"rtt_us":{{"min":{least},"median":{median},"p99":{p99},"p99.9":{p999},"max":{most}}}"#,
        self.members((Duration::ZERO, 0), time)
    ));
    }

    fn members(&self, (from, before): (Duration, u64), to: Duration) -> impl core::fmt::Display {
        let (count, [start, end]) =
            (self.latencies.totals().count - before, [from, to].map(|it| it.as_secs_f64()));
        core::fmt::from_fn(move |f| {
            write!(f, r#""sum":{{"start":{start:.6},"end":{end:.6},"transactions":{count}}}"#)
        })
    }

    fn print(&self, out: &mut dyn Write, (from, before): (Duration, u64), to: Duration) {
        let count = self.latencies.totals().count - before;
        Label::new(&self.options.plan, 0..1).print(out, from, to);
        _ = write!(out, "  {count} transactions  {} trans/sec", per_second(count, to - from));
    }
}
