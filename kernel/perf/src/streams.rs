//! The connections that carry a test's data. No payload byte is ever copied here.

use core::net::SocketAddr;
use core::task::{Poll, ready};

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Connection, Sockets, StreamError};

use crate::report::Transfer;
use crate::{Error, MAX_STREAMS, PATIENCE, framing};

/// What a stream is to do with its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    /// Discard what arrives.
    Receive,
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
    /// Whether the send buffer has once been full. From then on it holds nothing of an earlier
    /// connection, and can be sent again as it is.
    scrubbed: bool,
}

impl Stream {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { connection, delivered: 0, written: 0, scrubbed: false }
    }

    /// Moves all that can move now.
    #[inline]
    pub(crate) fn pump(&mut self, sockets: &mut Sockets, flow: Flow) -> Result<(), StreamError> {
        if flow == Flow::Receive {
            while let taken @ 1.. = sockets.receive_with(&self.connection, <[u8]>::len)? {
                self.delivered += taken as u64;
            }
            return Ok(());
        }
        let in_flight = sockets.unacknowledged(&self.connection) as u64;
        self.delivered = self.written.saturating_sub(in_flight);
        if flow == Flow::Drain {
            return match sockets.send_room(&self.connection) {
                Ok(_) | Err(StreamError::Finished) => Ok(()),
                Err(failure) => Err(failure),
            };
        }
        let scrubbed = self.scrubbed;
        let offer = |room: &mut [u8]| {
            if !scrubbed {
                room.fill(0);
            }
            room.len()
        };
        while let added @ 1.. = sockets.send_with(&self.connection, offer)? {
            self.written += added as u64;
        }
        self.scrubbed |= self.written > 0;
        Ok(())
    }
}

/// The streams of one test, and its clock.
#[derive(Default)]
pub(crate) struct Streams {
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
    pub(crate) fn len(&self) -> usize {
        self.streams.len()
    }

    /// Takes in a connection, or hands it back if there are [`MAX_STREAMS`] already.
    pub(crate) fn add(&mut self, connection: Connection) -> Result<(), Connection> {
        self.streams.push(Stream::new(connection)).map_err(|stream| stream.connection)
    }

    /// Opens `count` connections, and sends `greeting` on each.
    ///
    /// One follows the other, because both sides number the streams in the order of their arrival.
    pub(crate) fn connect(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        (server, count): (SocketAddr, usize),
        greeting: &[u8],
    ) -> Poll<Result<(), Error>> {
        while self.ready < count {
            if self.streams.len() == self.ready {
                let connection = sockets.connect(now, server, BufferSize::Bulk);
                if let Err(connection) = self.add(connection.map_err(Error::Open)?) {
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
        flow: Flow,
    ) -> Result<(), StreamError> {
        let mut outcome = Ok(());
        for stream in &mut self.streams {
            let before = stream.delivered;
            outcome = outcome.and(stream.pump(sockets, flow));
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
        self.moved_at + PATIENCE
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.streams.iter().all(|stream| stream.delivered == stream.written)
    }

    /// What each stream had delivered at the last [`pump`](Self::pump).
    pub(crate) fn transfers(&self) -> impl Iterator<Item = Transfer> + Clone {
        let time = self.counted_at - self.started;
        (self.streams.iter().zip(self.uncounted))
            .map(move |(stream, uncounted)| Transfer::new(time, stream.delivered - uncounted))
    }

    pub(crate) fn total(&self) -> Transfer {
        Transfer::sum(self.transfers())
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
