//! The server's side of one TCP connection: it receives, sends, does both, or answers requests.

use core::fmt::Write;
use core::net::SocketAddr;
use core::task::{Poll, ready};
use core::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Connection, OpenError, Sockets, StreamError};

use super::bounceback::Responder;
use super::header::{self, Amount, Order, Request, Verdict, Way};
use super::sender::Sender;
use crate::figures::Transfer;
use crate::streams::Stream;
use crate::{CONNECT_LIMIT, Error, STALL_LIMIT, framing};

/// A client with `-d` may send its header before its own listener is ready.
const CONNECT_RETRIES: u8 = 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Session {
    pub(super) peer: SocketAddr,
    /// How many streams the client says that its test has. Zero if it has not said.
    pub(super) streams: usize,
    stream: Stream,
    /// The first bytes, until they have been judged.
    header: Option<heapless::Vec<u8, { header::MAX_BYTES }>>,
    receives: bool,
    /// Whether a reset would make the client hang.
    writes_bursts: bool,
    responder: Option<Responder>,
    sender: Option<Sender>,
    /// What is still to be sent on a connection of our own.
    way_back: Option<Order>,
    retries: u8,
    started: Instant,
    moved_at: Instant,
    /// Whether it is to be polled at once.
    is_due: bool,
}

impl Session {
    pub(super) fn new(now: Instant, sockets: &Sockets, connection: Connection) -> Self {
        Self {
            peer: sockets.peer_address(&connection),
            streams: 0,
            stream: Stream::new(connection),
            header: Some(heapless::Vec::new()),
            receives: true,
            writes_bursts: false,
            responder: None,
            sender: None,
            way_back: None,
            retries: 0,
            started: now,
            moved_at: now,
            is_due: true,
        }
    }

    /// The way back of `-d` or `-r`.
    pub(super) fn connect(
        now: Instant,
        sockets: &mut Sockets,
        client: SocketAddr,
        order: Order,
        streams: usize,
    ) -> Result<Self, OpenError> {
        let connection = sockets.connect(now, client, BufferSize::Bulk)?;
        let sender = Some(Sender::new(now, order));
        Ok(Self {
            header: None,
            receives: false,
            sender,
            streams,
            ..Self::new(now, sockets, connection)
        })
    }

    pub(super) fn has_begun(&self) -> bool {
        self.header.is_none()
    }

    /// The port to connect to and what to send there, once, when that is due.
    pub(super) fn take_way_back(
        &mut self,
        progress: Poll<Result<(), Error>>,
    ) -> Option<(u16, Order)> {
        let order = self.way_back?;
        let Way::Back { port, is_at_once } = order.way else { return None };
        self.way_back.take_if(|_| is_at_once || progress.is_ready()).map(|order| (port, order))
    }

    pub(super) fn poll(&mut self, now: Instant, sockets: &mut Sockets) -> Poll<Result<(), Error>> {
        let before = self.count();
        self.is_due = false;
        let progress = self.advance(now, sockets);
        if self.count() != before {
            self.moved_at = now;
        }
        match progress {
            Poll::Ready(Err(Error::Lost(StreamError::Finished))) => Poll::Ready(Ok(())),
            Poll::Pending if now >= self.deadline() => {
                Poll::Ready(Err(if self.has_begun() { Error::TimedOut } else { Error::Silent }))
            }
            other => other,
        }
    }

    pub(super) fn poll_at(&self) -> Instant {
        let sender_at = self.sender.as_ref().and_then(|sender| sender.wake_at);
        let wake_at = if self.is_due { Some(self.started) } else { sender_at };
        wake_at.map_or(self.deadline(), |at| at.min(self.deadline()))
    }

    /// Takes a refusal without being ended, if a reset would make its client hang. It then only receives.
    pub(super) fn outlasts(
        &mut self,
        sockets: &mut Sockets,
        error: Error,
        log: &mut dyn Write,
    ) -> bool {
        let is_refusal = matches!(error, Error::Unsupported(_) | Error::Crowded | Error::TooLong);
        if !(self.writes_bursts && is_refusal) {
            return false;
        } else if error != Error::Crowded {
            // The client may be waiting for a reply or for data.
            sockets.finish(&self.stream.connection);
        }
        _ = writeln!(log, "iperf: {}: {error}", self.peer);
        (self.header, self.sender, self.way_back, self.streams) = (None, None, None, 0);
        self.is_due = true;
        true
    }

    pub(super) fn end(
        self,
        now: Instant,
        sockets: &mut Sockets,
        outcome: Result<(), Error>,
        log: &mut dyn Write,
    ) {
        let (peer, time) = (self.peer, now - self.started);
        if let Err(error) = outcome {
            _ = writeln!(log, "iperf: {peer}: {error}");
            // iperf2 has no message for a refusal. A reset makes its client print an error, except
            // that one which awaits a reply then hangs.
            return match self.responder {
                Some(_) => sockets.close(now, self.stream.connection),
                None => sockets.abort(self.stream.connection),
            };
        }
        if let Some(count) = self.responder.map(|responder| responder.answered()) {
            _ = writeln!(
                log,
                "iperf: {peer}: answered {count} requests in {:.2} s",
                time.as_secs_f64()
            );
        } else if self.receives {
            _ = writeln!(
                log,
                "iperf: {peer}: received {}",
                Transfer::new(time, self.stream.delivered)
            );
        }
        if let Some(sender) = self.sender {
            _ = writeln!(log, "iperf: {peer}: sent {}", Transfer::new(time, sender.acknowledged));
        }
        sockets.close(now, self.stream.connection);
    }

    fn deadline(&self) -> Instant {
        match self.has_begun() {
            true => (self.moved_at + STALL_LIMIT).min(self.started + Amount::LONGEST + STALL_LIMIT),
            false => self.started + CONNECT_LIMIT,
        }
    }

    /// What grows while the test gets on.
    fn count(&self) -> u64 {
        let answered = self.responder.as_ref().map_or(0, Responder::answered);
        self.stream.delivered + answered + self.sender.as_ref().map_or(0, |it| it.acknowledged)
    }

    fn advance(&mut self, now: Instant, sockets: &mut Sockets) -> Poll<Result<(), Error>> {
        ready!(self.read_header(now, sockets))?;
        ready!(self.retry_if_refused(now, sockets)).map_err(Error::Open)?;
        if let Some(responder) = &mut self.responder {
            return responder.poll(now, sockets, &self.stream.connection);
        }
        let received = self.stream.receive(sockets);
        if let Some(sender) = &mut self.sender {
            ready!(sender.poll(now, sockets, &self.stream.connection))?;
            if !self.receives {
                return Poll::Ready(Ok(()));
            }
        }
        received?;
        Poll::Pending
    }

    fn retry_if_refused(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
    ) -> Poll<Result<(), OpenError>> {
        if let Some(sender) = &mut self.sender
            && sockets.handshake(&self.stream.connection) == Poll::Ready(Err(StreamError::Refused))
            && self.retries < CONNECT_RETRIES
        {
            let retry_at = self.started + RETRY_INTERVAL;
            if now < retry_at {
                sender.wake_at = Some(retry_at);
                return Poll::Pending;
            }
            let next = Self::connect(now, sockets, self.peer, sender.order, self.streams)?;
            let refused = core::mem::replace(self, Self { retries: self.retries + 1, ..next });
            sockets.abort(refused.stream.connection);
        }
        Poll::Ready(Ok(()))
    }

    fn read_header(&mut self, now: Instant, sockets: &mut Sockets) -> Poll<Result<(), Error>> {
        while let Some(start) = &mut self.header {
            let connection = &self.stream.connection;
            self.writes_bursts = header::writes_bursts(start);
            match header::examine(start)? {
                Verdict::Incomplete(wanted) => {
                    ready!(framing::fill(sockets, connection, start, wanted))?;
                    continue;
                }
                Verdict::Bounceback => {
                    sockets.set_nodelay(connection);
                    self.responder = Some(Responder::new(start));
                }
                Verdict::Accept(Request { reply, streams, order }) => {
                    framing::send(sockets, connection, reply)?;
                    (self.stream.delivered, self.streams) = (start.len() as u64, streams);
                    match order {
                        Some(Order { way: Way::Back { .. }, .. }) | None => self.way_back = order,
                        Some(order) => {
                            self.receives = order.way == Way::FullDuplex;
                            self.sender = Some(Sender::new(now, order));
                        }
                    }
                }
            }
            (self.header, self.started, self.moved_at) = (None, now, now);
        }
        Poll::Ready(Ok(()))
    }
}
