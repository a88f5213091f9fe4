//! The connections that carry a test's data. No payload byte is ever copied here.

use core::fmt::Write;
use core::net::SocketAddr;
use core::task::{Poll, ready};

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Connection, OpenError, Sockets, StreamError};

use crate::figures::Transfer;
use crate::plan::Plan;
use crate::{Error, MAX_STREAMS, STALL_LIMIT, framing};

/// The most writes to one stream in one pass, which tiny messages would otherwise make long.
const MAX_WRITES: usize = 4096;
pub(crate) const FEW_STREAMS: usize = 16;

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
    retransmits: u64,
}
impl Stream {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { connection, delivered: 0, written: 0, retransmits: 0 }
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
        due: u64,
    ) -> Result<(), StreamError> {
        let in_flight = sockets.unacknowledged(&self.connection);
        self.delivered = self.written.saturating_sub(in_flight as u64);
        self.retransmits = sockets.retransmissions(&self.connection);
        if stage == Stage::Drain {
            return match sockets.send_room(&self.connection) {
                Ok(_) | Err(StreamError::Finished) => Ok(()),
                Err(failure) => Err(failure),
            };
        }
        let window = plan.window_bytes.unwrap_or(usize::MAX).saturating_sub(in_flight);
        let owed = due.saturating_mul(plan.message_bytes as u64).saturating_sub(self.written);
        let most = window.min(owed.try_into().unwrap_or(usize::MAX));
        write_zeros(sockets, &self.connection, &mut self.written, plan.message_bytes, most)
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

/// The pool with room for all streams of a test, so that they compete as equals.
pub(crate) fn choose_pool(sockets: &Sockets, streams: usize) -> Option<BufferSize> {
    let has_room = |size: &BufferSize| sockets.vacancies(*size) >= streams;
    // A few can count on the fair share that the others must give up.
    [BufferSize::Bulk, BufferSize::Small]
        .into_iter()
        .find(|size| streams <= FEW_STREAMS || has_room(size))
}

/// The streams of one test, and its clock.
pub(crate) struct Streams {
    plan: Plan,
    streams: heapless::Vec<Stream, MAX_STREAMS>,
    /// How many have been established and greeted.
    ready: usize,
    pool: BufferSize,
    /// What each had delivered when counting began.
    uncounted: [u64; MAX_STREAMS],
    /// When the pace began, which an omitted start does not change.
    paced_from: Option<Instant>,
    due_at: Option<Instant>,
    started: Instant,
    counted_at: Instant,
    moved_at: Instant,
}

impl Streams {
    pub(crate) fn new(plan: Plan) -> Self {
        Self {
            plan,
            streams: heapless::Vec::new(),
            ready: 0,
            pool: BufferSize::Bulk,
            uncounted: [0; MAX_STREAMS],
            paced_from: None,
            due_at: None,
            started: Instant::ZERO,
            counted_at: Instant::ZERO,
            moved_at: Instant::ZERO,
        }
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
                if self.ready == 0 {
                    self.pool = choose_pool(sockets, self.plan.streams())
                        .ok_or(Error::Open(OpenError::Exhausted))?;
                }
                let connection = sockets.connect(now, server, self.pool);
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
        let paced_from = *self.paced_from.get_or_insert(now);
        let (mut outcome, due) = (Ok(()), self.plan.due(now - paced_from));
        let sends = stage == Stage::Send && self.plan.groups().any(|it| self.plan.sends(it.start));
        self.due_at = self.plan.next_after(due).filter(|_| sends).map(|time| paced_from + time);
        for (index, stream) in self.streams.iter_mut().enumerate() {
            let before = stream.delivered;
            outcome = outcome.and(match self.plan.sends(index) {
                true => stream.send(sockets, &self.plan, stage, due),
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
        self.moved_at + STALL_LIMIT + self.plan.time_for(1)
    }

    /// When a stream with a rate has more to send.
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.due_at
    }

    pub(crate) fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.streams.iter().map(|stream| &stream.connection)
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.streams.iter().all(|stream| stream.delivered == stream.written)
    }

    /// What a stream had delivered at the last [`pump`](Self::pump).
    pub(crate) fn transfer(&self, stream: usize) -> Transfer {
        let bytes = self.streams[stream].delivered.saturating_sub(self.uncounted[stream]);
        let retransmits = self.plan.sends(stream).then_some(self.streams[stream].retransmits);
        Transfer { retransmits, ..Transfer::new(self.counted_at - self.started, bytes) }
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
