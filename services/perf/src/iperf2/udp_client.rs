//! Sends flows of datagrams, and then asks the server what became of them.

use core::fmt::Write;
use core::net::{IpAddr, SocketAddr};
use core::task::Poll;
use core::time::Duration;

use bareib_platform::{Instant, earliest};
use bareib_sockets::Sockets;

use super::udp_report;
use crate::figures::Transfer;
use crate::options::Options;
use crate::output::Output;
use crate::progress::Progress;
use crate::report::HEADING;
use crate::streams::Stage;
use crate::udp::{Flows, Layout, Stamp};
use crate::{CONNECT_LIMIT, Error, MAX_STREAMS};

/// The stock server turns its listening socket into a new flow's, and opens another. A second flow
/// that starts meanwhile is mixed up with the first.
const OPENING_GAP: Duration = Duration::from_millis(20);
/// The server's clock runs until it hears of the end, which a flood may well have pushed out.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

#[expect(clippy::large_enum_variant, reason = "there is no heap to move a variant to")]
enum Phase {
    Opening { next_at: Instant },
    Sending(Progress),
    Settling { ended: Instant },
    Asking { next_at: Instant, deadline: Instant },
}

pub(crate) struct UdpClient {
    options: Options,
    source: IpAddr,
    flows: Flows,
    /// When each flow's first datagram started the server's clock.
    opened_at: heapless::Vec<Instant, MAX_STREAMS>,
    reports: [Option<Transfer>; MAX_STREAMS],
    phase: Phase,
}

impl UdpClient {
    pub(crate) fn new(
        now: Instant,
        sockets: &mut Sockets,
        options: Options,
    ) -> Result<Self, Error> {
        let source = sockets.source_towards_host(options.server.ip()).map_err(Error::Open)?;
        let socket = sockets.bind_udp_block(options.plan.streams() as u8).map_err(Error::Open)?;
        sockets.truncate_datagrams(&socket, udp_report::BYTES);
        let mut flows = Flows::new(socket, options.plan, Layout::Iperf2 { is_wide: true });
        flows.start(now);
        let phase = Phase::Opening { next_at: now };
        let (opened_at, reports) = (heapless::Vec::new(), [None; MAX_STREAMS]);
        Ok(Self { options, source, flows, opened_at, reports, phase })
    }

    pub(crate) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        out: &mut Output<'_>,
    ) -> Poll<Result<(), Error>> {
        let Self {
            options: Options { server, duration, interval, plan, .. },
            flows,
            opened_at,
            reports,
            ..
        } = self;
        loop {
            self.phase = match &mut self.phase {
                Phase::Opening { next_at } if now < *next_at => return Poll::Pending,
                Phase::Opening { .. } => {
                    let index = flows.len();
                    let port = flows.socket().port() + index as u16;
                    flows.add(SocketAddr::new(self.source, port), *server);
                    flows.send_on(now, sockets, index, 1)?;
                    opened_at.extend([now]);
                    if flows.is_complete() {
                        _ = writeln!(out, "{HEADING}");
                        flows.start(now);
                        Phase::Sending(Progress::new(now, *interval, *duration))
                    } else {
                        Phase::Opening { next_at: now + OPENING_GAP }
                    }
                }
                Phase::Sending(progress) => {
                    let stage = if now < progress.end() { Stage::Send } else { Stage::Drain };
                    // The stock server acknowledges each new flow.
                    flows.receive(now, sockets, |stream, _, _| stream.is_some());
                    flows.pump(now, sockets, stage)?;
                    progress.poll(now, plan, |index| flows.transfer(index), out);
                    if !progress.is_over(now, plan, |index| flows.transfer(index)) {
                        return Poll::Pending;
                    }
                    Phase::Settling { ended: now }
                }
                Phase::Settling { ended } => match flows.settle(now, sockets, *ended) {
                    true => Phase::Asking { next_at: now, deadline: now + CONNECT_LIMIT },
                    false => return Poll::Pending,
                },
                Phase::Asking { next_at, .. } => {
                    let sent: heapless::Vec<u64, MAX_STREAMS> =
                        (0..flows.len()).map(|index| flows.sent(index)).collect();
                    flows.receive(now, sockets, |stream, _, data| {
                        let read =
                            |index: usize| Some((index, udp_report::read(data, sent[index])?));
                        stream.and_then(read).map(|(index, it)| reports[index] = Some(it)).is_some()
                    });
                    let mut unreported =
                        (0..flows.len()).filter(|&it| reports[it].is_none()).peekable();
                    if unreported.peek().is_none() {
                        // Each flow was idle until the last one had been opened.
                        let server_s = |index: usize| {
                            let report = reports[index].unwrap_or_default();
                            let idle = opened_at[opened_at.len() - 1] - opened_at[index];
                            Transfer { to: report.to.saturating_sub(idle), ..report }
                        };
                        out.summary(plan, |index| flows.transfer(index), server_s);
                        return Poll::Ready(Ok(()));
                    } else if now >= *next_at {
                        *next_at = now + RETRY_INTERVAL;
                        for index in unreported {
                            let end = Stamp::new(-1 - sent[index] as i64, now);
                            flows.say(now, sockets, index, end.to_iperf2())?;
                        }
                    }
                    return Poll::Pending;
                }
            };
        }
    }

    /// When the test has failed, if it has not gone on by then.
    pub(crate) fn deadline(&self) -> (Instant, Error) {
        match self.phase {
            Phase::Asking { deadline, .. } => (deadline, Error::NoReport),
            _ => (self.flows.stalls_at(), Error::TimedOut),
        }
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Opening { next_at } | Phase::Asking { next_at, .. } => Some(*next_at),
            Phase::Sending(progress) => earliest([Some(progress.poll_at()), self.flows.poll_at()]),
            Phase::Settling { .. } => self.flows.poll_at(),
        }
    }

    pub(crate) fn close(self, sockets: &mut Sockets) {
        self.flows.close(sockets);
    }
}
