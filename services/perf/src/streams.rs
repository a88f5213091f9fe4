//! The connections that carry a test's data. No payload byte is ever copied here.

use core::fmt::Write;
use core::net::SocketAddr;
use core::task::{Poll, ready};

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Connection, Sockets, StreamError};

use crate::figures::Transfer;
use crate::plan::Plan;
use crate::{Error, MAX_STREAMS, STALL_LIMIT, framing};

/// The most writes to one stream in one pass, which tiny messages would otherwise make long.
const MAX_WRITES: usize = 4096;

/// What the sending streams are to do. Those that receive always discard what arrives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Keep the send buffer full.
    Send,
    /// Add nothing, and count what is still acknowledged.
    Drain,
}

pub(crate) struct Stream {
    pub(crate) connection: Connection,
    /// Bytes received, or sent and acknowledged.
    pub(crate) delivered: u64,
    written: u64,
}

impl Stream {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { connection, delivered: 0, written: 0 }
    }

    /// Counts and discards what has arrived.
    #[inline]
    pub(crate) fn receive(&mut self, sockets: &mut Sockets) -> Result<(), StreamError> {
        while let taken @ 1.. = sockets.receive_with(&self.connection, <[u8]>::len)? {
            self.delivered += taken as u64;
        }
        Ok(())
    }

    #[inline]
    fn send(
        &mut self,
        sockets: &mut Sockets,
        plan: &Plan,
        stage: Stage,
    ) -> Result<(), StreamError> {
        let in_flight = sockets.unacknowledged(&self.connection);
        self.delivered = self.written.saturating_sub(in_flight as u64);
        if stage == Stage::Drain {
            return match sockets.send_room(&self.connection) {
                Ok(_) | Err(StreamError::Finished) => Ok(()),
                Err(failure) => Err(failure),
            };
        }
        let window = plan.window_bytes.unwrap_or(usize::MAX).saturating_sub(in_flight);
        write_zeros(sockets, &self.connection, &mut self.written, plan.message_bytes, window)
    }
}

/// Sends up to `most` bytes in writes of `message_bytes`, and adds them to the connection's `written`.
#[inline]
pub(crate) fn write_zeros(
    sockets: &mut Sockets,
    connection: &Connection,
    written: &mut u64,
    message_bytes: usize,
    mut most: usize,
) -> Result<(), StreamError> {
    for _ in 0..MAX_WRITES {
        let offer = |room: &mut [u8]| {
            // The first stretch is all of the buffer that this connection has not written.
            // After this it holds nothing of an earlier one, and can be sent again as it is.
            if *written == 0 {
                room.fill(0);
            }
            room.len().min(message_bytes).min(most)
        };
        let added @ 1.. = sockets.send_with(connection, offer)? else { break };
        *written += added as u64;
        most -= added;
    }
    Ok(())
}

/// The streams of one test, and its clock.
#[derive(Default)]
pub(crate) struct Streams {
    plan: Plan,
    streams: heapless::Vec<Stream, MAX_STREAMS>,
    /// How many have been established and greeted.
    ready: usize,
    /// What each had delivered when counting began.
    uncounted: [u64; MAX_STREAMS],
    started: Instant,
    counted_at: Instant,
    moved_at: Instant,
}

impl Streams {
    pub(crate) fn new(plan: Plan) -> Self {
        Self { plan, ..Self::default() }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.streams.len() >= self.plan.streams()
    }

    /// Takes in a connection, or hands it back if the plan has no more.
    pub(crate) fn add(
        &mut self,
        sockets: &mut Sockets,
        connection: Connection,
    ) -> Result<(), Connection> {
        if self.is_complete() {
            return Err(connection);
        } else if self.plan.nodelay {
            sockets.set_nodelay(&connection);
        }
        self.streams.push(Stream::new(connection)).map_err(|stream| stream.connection)
    }

    /// Says so if a send buffer is smaller than the window that was asked for.
    pub(crate) fn check_window(&self, sockets: &Sockets, out: &mut dyn Write) {
        let senders = self.streams.iter().enumerate().filter(|&(index, _)| self.plan.sends(index));
        let smallest = senders.map(|(_, it)| sockets.send_capacity(&it.connection)).min();
        if let Some(bytes) = smallest.filter(|&bytes| Some(bytes) < self.plan.window_bytes) {
            _ = writeln!(out, "warning: a send buffer limits the window to {bytes} bytes");
        }
    }

    /// Opens the connections, and sends `greeting` on each.
    ///
    /// One follows the other, because both sides number the streams in the order of their arrival.
    pub(crate) fn connect(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        server: SocketAddr,
        greeting: &[u8],
    ) -> Poll<Result<(), Error>> {
        while self.ready < self.plan.streams() {
            if self.streams.len() == self.ready {
                let connection = sockets.connect(now, server, BufferSize::Bulk);
                if let Err(connection) = self.add(sockets, connection.map_err(Error::Open)?) {
                    sockets.abort(connection);
                    return Poll::Ready(Err(Error::TooManyStreams));
                }
            }
            let connection = &self.streams[self.ready].connection;
            ready!(sockets.handshake(connection)).map_err(Error::Connect)?;
            framing::send(sockets, connection, greeting)?;
            self.ready += 1;
        }
        Poll::Ready(Ok(()))
    }

    /// Counts from zero. What was delivered before is left out, as the time that it took is.
    pub(crate) fn start_counting(&mut self, now: Instant) {
        for (uncounted, stream) in self.uncounted.iter_mut().zip(&self.streams) {
            *uncounted = stream.delivered;
        }
        (self.started, self.counted_at, self.moved_at) = (now, now, now);
    }

    /// Pumps every stream, even those after one that fails.
    pub(crate) fn pump(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        stage: Stage,
    ) -> Result<(), StreamError> {
        let mut outcome = Ok(());
        for (index, stream) in self.streams.iter_mut().enumerate() {
            let before = stream.delivered;
            outcome = outcome.and(match self.plan.sends(index) {
                true => stream.send(sockets, &self.plan, stage),
                false => stream.receive(sockets),
            });
            if stream.delivered != before {
                self.moved_at = now;
            }
        }
        self.counted_at = now;
        outcome
    }

    /// Keeps the peer's sender from blocking once counting is over.
    pub(crate) fn discard(&self, sockets: &mut Sockets) {
        for stream in &self.streams {
            while let Ok(1..) = sockets.receive_with(&stream.connection, <[u8]>::len) {}
        }
    }

    /// When the test is to be given up, unless a byte is delivered first.
    pub(crate) fn stalls_at(&self) -> Instant {
        self.moved_at + STALL_LIMIT
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.streams.iter().all(|stream| stream.delivered == stream.written)
    }

    /// What a stream had delivered at the last [`pump`](Self::pump).
    pub(crate) fn transfer(&self, stream: usize) -> Transfer {
        let bytes = self.streams[stream].delivered.saturating_sub(self.uncounted[stream]);
        Transfer::new(self.counted_at - self.started, bytes)
    }

    /// Lets go of every connection in good order.
    pub(crate) fn close(&mut self, now: Instant, sockets: &mut Sockets) {
        self.streams.drain(..).for_each(|stream| sockets.close(now, stream.connection));
    }

    /// Resets every connection, so that what is still buffered takes no more of the link.
    pub(crate) fn abort(&mut self, sockets: &mut Sockets) {
        self.streams.drain(..).for_each(|stream| sockets.abort(stream.connection));
    }
}
