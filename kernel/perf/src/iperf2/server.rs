//! Receives and counts over TCP, or answers requests. iperf2 has no message for a refusal, so a
//! refused client is reset.

use core::fmt::Write;
use core::task::{Poll, ready};
use core::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Listener, OpenError, Sockets, StreamError};

use super::PORT;
use super::bounceback::Responder;
use super::header::{self, Verdict};
use crate::figures::Transfer;
use crate::report::Seconds;
use crate::streams::Stream;
use crate::{Error, MAX_SECONDS, MAX_STREAMS, PATIENCE, framing};

pub(crate) struct Server {
    listener: Listener,
    tests: heapless::Vec<Test, MAX_STREAMS>,
}

struct Test {
    stream: Stream,
    /// The first bytes, until they have been judged.
    header: Option<heapless::Vec<u8, { header::MAX_BYTES }>>,
    responder: Option<Responder>,
    started: Instant,
    moved_at: Instant,
}

impl Server {
    pub(crate) fn new(sockets: &mut Sockets) -> Result<Self, OpenError> {
        let listener = sockets.listen(PORT, BufferSize::Bulk, MAX_STREAMS)?;
        Ok(Self { listener, tests: heapless::Vec::new() })
    }

    pub(crate) fn poll(&mut self, now: Instant, sockets: &mut Sockets, log: &mut dyn Write) {
        for index in (0..self.tests.len()).rev() {
            if let Poll::Ready(outcome) = self.tests[index].poll(now, sockets) {
                self.tests.swap_remove(index).end(now, sockets, outcome, log);
            }
        }
        while let Some(connection) = sockets.accept(&self.listener) {
            let (stream, header) = (Stream::new(connection), Some(heapless::Vec::new()));
            let mut test = Test { stream, header, responder: None, started: now, moved_at: now };
            if self.tests.is_full() {
                test.end(now, sockets, Err(Error::TooManyStreams), log);
            } else if let Poll::Ready(outcome) = test.poll(now, sockets) {
                test.end(now, sockets, outcome, log);
            } else {
                self.tests.extend([test]);
            }
        }
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.tests.iter().map(Test::deadline).min()
    }
}

impl Test {
    fn deadline(&self) -> Instant {
        let longest = Duration::from_secs(MAX_SECONDS.into()) + PATIENCE;
        (self.moved_at + PATIENCE).min(self.started + longest)
    }

    fn poll(&mut self, now: Instant, sockets: &mut Sockets) -> Poll<Result<(), Error>> {
        match self.receive(now, sockets) {
            Poll::Ready(Err(Error::Lost(StreamError::Finished))) => Poll::Ready(Ok(())),
            Poll::Pending if now >= self.deadline() => Poll::Ready(Err(Error::TimedOut)),
            other => other,
        }
    }

    fn receive(&mut self, now: Instant, sockets: &mut Sockets) -> Poll<Result<(), Error>> {
        while let Some(start) = &mut self.header {
            let connection = &self.stream.connection;
            match header::examine(start)? {
                Verdict::Incomplete(wanted) => {
                    ready!(framing::fill(sockets, connection, start, wanted))?;
                }
                Verdict::Bounceback => {
                    sockets.set_nodelay(connection);
                    self.responder = Some(Responder::new(start));
                    self.header = None;
                }
                Verdict::Accept(reply) => {
                    framing::send(sockets, connection, reply)?;
                    self.stream.delivered = start.len() as u64;
                    self.header = None;
                }
            }
        }
        if let Some(responder) = &mut self.responder {
            let before = responder.answered();
            let outcome = responder.poll(now, sockets, &self.stream.connection);
            if responder.answered() != before {
                self.moved_at = now;
            }
            return outcome;
        }
        let before = self.stream.delivered;
        self.stream.receive(sockets)?;
        if self.stream.delivered != before {
            self.moved_at = now;
        }
        Poll::Pending
    }

    fn end(
        self,
        now: Instant,
        sockets: &mut Sockets,
        outcome: Result<(), Error>,
        log: &mut dyn Write,
    ) {
        let Stream { connection, delivered, .. } = self.stream;
        let peer = sockets.peer_address(&connection);
        match outcome {
            Ok(()) => {
                let time = now - self.started;
                _ = match self.responder.map(|responder| responder.answered()) {
                    Some(count) => {
                        writeln!(
                            log,
                            "iperf: {peer}: answered {count} requests in {} s",
                            Seconds(time)
                        )
                    }
                    None => {
                        writeln!(log, "iperf: {peer}: received {}", Transfer::new(time, delivered))
                    }
                };
                sockets.close(now, connection);
            }
            Err(error) => {
                _ = writeln!(log, "iperf: {peer}: {error}");
                sockets.abort(connection);
            }
        }
    }
}
