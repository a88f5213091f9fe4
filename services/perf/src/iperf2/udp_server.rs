//! Measures flows of datagrams, and answers the end of each with a report.
//!
//! Nothing proves a datagram's source. So a flow gets at most one report for each datagram that
//! ends it, and never more bytes than it has brought.

use core::fmt::Write;
use core::net::SocketAddr;
use core::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{Burst, Datagram, OpenError, Sockets, UdpSocket};

use super::{MAX_SESSIONS, PORT, header, udp_report};
use crate::udp::{Layout, Meter, Stamp, word};
use crate::{Error, STALL_LIMIT};

/// What comes before the header of the client's settings.
const STAMP_BYTES: usize = 16;
/// How long a flow is remembered after its end, for a client whose report was lost.
const LINGER: Duration = Duration::from_secs(2);

/// In one pass. A client that is not among them sends again.
const MAX_REFUSALS: usize = 8;

pub(crate) struct UdpServer {
    socket: UdpSocket,
    tests: heapless::Vec<Test, MAX_SESSIONS>,
}

struct Test {
    peer: SocketAddr,
    local: SocketAddr,
    layout: Layout,
    state: State,
    meter: Meter,
    started: Instant,
    heard_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    Over { time: Duration, credit_bytes: u64, owes_report: bool },
    Refused,
}

/// What becomes of a datagram.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Taken,
    Ignored,
    Refused,
}

impl UdpServer {
    pub(crate) fn new(sockets: &mut Sockets) -> Result<Self, OpenError> {
        let socket = sockets.bind_udp(PORT)?;
        sockets.truncate_datagrams(&socket, STAMP_BYTES + header::MAX_BYTES);
        Ok(Self { socket, tests: heapless::Vec::new() })
    }

    #[inline]
    pub(crate) fn poll(&mut self, now: Instant, sockets: &mut Sockets, log: &mut dyn Write) {
        let Self { socket, tests } = self;
        let mut refused = heapless::Vec::<Datagram, MAX_REFUSALS>::new();
        sockets.drain_datagrams(socket, |datagram, data| {
            let is_its = |it: &Test| it.peer == datagram.peer && it.local == datagram.destination;
            let outcome = match tests.iter().position(is_its) {
                Some(index) => tests[index].receive(now, datagram, data, log),
                None => admit(tests, now, datagram, data, log),
            };
            if outcome == Outcome::Refused {
                _ = refused.push(*datagram);
            }
            outcome == Outcome::Taken
        });
        // Nothing else ends a client that waits for datagrams.
        refused.iter().for_each(|datagram| sockets.refuse_datagram(now, datagram));
        tests.retain_mut(|test| {
            test.report(now, sockets);
            if now >= test.deadline() && test.state == State::Running {
                _ = writeln!(log, "iperf: {}: {}", test.peer, Error::TimedOut);
            }
            now < test.deadline()
        });
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.tests.iter().map(Test::deadline).min()
    }
}

/// Starts a test, if the datagram can be one's and there is room.
#[cold]
fn admit(
    tests: &mut heapless::VecView<Test>,
    now: Instant,
    datagram: &Datagram,
    data: &[u8],
    log: &mut dyn Write,
) -> Outcome {
    let Some(test) = Test::new(now, datagram, data) else { return Outcome::Ignored };
    let spent = tests.iter().enumerate().filter(|(_, test)| test.state != State::Running);
    if let Some((index, _)) =
        spent.min_by_key(|(_, test)| test.heard_at).filter(|_| tests.is_full())
    {
        tests.swap_remove(index);
    }
    match (tests.push(test), tests.last_mut()) {
        (Ok(()), Some(test)) => test.begin(now, datagram, data, log),
        (unplaced, _) => {
            let first = unplaced.err().and_then(|test| Stamp::read(test.layout, data));
            if first.is_some_and(|stamp| stamp.number == 1) {
                _ = writeln!(log, "iperf: {}: {}", datagram.peer, Error::Crowded);
            }
            Outcome::Refused
        }
    }
}

impl Test {
    fn new(now: Instant, datagram: &Datagram, data: &[u8]) -> Option<Self> {
        let flags = word(data, STAMP_BYTES / 4).unwrap_or(0);
        let layout = Layout::Iperf2 { is_wide: flags & Layout::WIDE != 0 };
        Stamp::read(layout, data).filter(|stamp| stamp.number > 0)?;
        let (peer, local, meter) = (datagram.peer, datagram.destination, Meter::default());
        Some(Self {
            peer,
            local,
            layout,
            state: State::Running,
            meter,
            started: now,
            heard_at: now,
        })
    }

    fn begin(
        &mut self,
        now: Instant,
        datagram: &Datagram,
        data: &[u8],
        log: &mut dyn Write,
    ) -> Outcome {
        if let Err(error) = header::examine_datagram(data.get(STAMP_BYTES..).unwrap_or(&[])) {
            _ = writeln!(log, "iperf: {}: {error}", self.peer);
            self.state = State::Refused;
            return Outcome::Refused;
        }
        self.receive(now, datagram, data, log)
    }

    #[inline]
    fn receive(
        &mut self,
        now: Instant,
        datagram: &Datagram,
        data: &[u8],
        log: &mut dyn Write,
    ) -> Outcome {
        let Some(stamp) = Stamp::read(self.layout, data) else { return Outcome::Ignored };
        self.heard_at = now;
        if (self.state, stamp.number > 0) == (State::Running, true) {
            self.meter.record(now, stamp, datagram.bytes);
            return Outcome::Taken;
        }
        self.receive_other(now, stamp, (datagram, data), log)
    }

    #[cold]
    fn receive_other(
        &mut self,
        now: Instant,
        stamp: Stamp,
        (datagram, data): (&Datagram, &[u8]),
        log: &mut dyn Write,
    ) -> Outcome {
        match (&mut self.state, stamp.number) {
            (State::Running, ..=-1) => {
                self.meter.expect(stamp.number.unsigned_abs() - 1);
                let time = now - self.started;
                _ = writeln!(log, "iperf: {}: received {}", self.peer, self.meter.transfer(time));
                let credit_bytes = self.meter.bytes() + datagram.bytes as u64;
                self.state = State::Over { time, credit_bytes, owes_report: true };
            }
            (State::Over { credit_bytes, owes_report, .. }, ..=-1) => {
                *credit_bytes += datagram.bytes as u64;
                *owes_report = true;
            }
            // A client that is bound to a port starts its next test.
            (State::Over { .. }, 1) => {
                let Some(next) = Self::new(now, datagram, data) else { return Outcome::Ignored };
                *self = next;
                return self.begin(now, datagram, data, log);
            }
            (State::Refused, _) => return Outcome::Refused,
            _ => return Outcome::Ignored,
        }
        Outcome::Taken
    }

    fn report(&mut self, now: Instant, sockets: &mut Sockets) {
        if let State::Over { time, credit_bytes, owes_report } = &mut self.state
            && core::mem::take(owes_report)
            && let Some(rest) = credit_bytes.checked_sub(udp_report::BYTES as u64)
        {
            *credit_bytes = rest;
            let burst = Burst::new(self.local, self.peer, udp_report::BYTES, 1);
            // A flow to a group has no address to answer from, and any other client asks again.
            _ = sockets.send_burst(now, burst, |_| udp_report::write(self.meter.transfer(*time)));
        }
    }

    fn deadline(&self) -> Instant {
        self.heard_at + if self.state == State::Running { STALL_LIMIT } else { LINGER }
    }
}
