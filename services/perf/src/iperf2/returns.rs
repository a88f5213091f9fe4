//! What a server sends to our client: on the client's own connections, or on those that it opens.

use core::net::IpAddr;

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Connection, Listener, Sockets, StreamError};

use crate::figures::Transfer;
use crate::options::{Options, WayBack};
use crate::plan::Direction;
use crate::streams::Streams;
use crate::{Error, MAX_STREAMS, STALL_LIMIT};

#[derive(Clone, Copy)]
struct Count {
    bytes: u64,
    started: Instant,
    counted_at: Instant,
    has_ended: bool,
}

pub(super) struct Returns {
    server: IpAddr,
    expected: usize,
    listener: Option<Listener>,
    accepted: heapless::Vec<Connection, MAX_STREAMS>,
    counts: heapless::Vec<Count, MAX_STREAMS>,
    moved_at: Instant,
}

impl Returns {
    pub(super) fn new(
        now: Instant,
        sockets: &mut Sockets,
        options: &Options,
    ) -> Result<Self, Error> {
        let Options { server, plan, way_back, .. } = *options;
        let listener = match way_back {
            Some(WayBack::Own { port, .. }) => {
                Some(sockets.listen(port, BufferSize::Bulk, plan.parallel).map_err(Error::Listen)?)
            }
            _ => None,
        };
        Ok(Self {
            server: server.ip(),
            expected: if plan.direction == Direction::FromClient { 0 } else { plan.parallel },
            listener,
            accepted: heapless::Vec::new(),
            counts: heapless::Vec::new(),
            moved_at: now,
        })
    }

    /// Counts what has arrived, and returns whether the server has ended every stream.
    pub(super) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        own: &Streams,
    ) -> Result<bool, Error> {
        let available = match &self.listener {
            None => self.expected,
            Some(listener) => {
                // All that comes on our own connections is the server's answer to the header.
                own.discard(sockets);
                while let Some(connection) = sockets.accept(listener) {
                    match sockets.peer_address(&connection).ip() == self.server
                        && self.accepted.len() < self.expected
                    {
                        true => self.accepted.extend([connection]),
                        false => sockets.abort(connection),
                    }
                }
                self.accepted.len()
            }
        };
        let new = Count { bytes: 0, started: now, counted_at: now, has_ended: false };
        _ = self.counts.resize(available, new);
        let own = own.connections().filter(|_| self.listener.is_none());
        for (connection, count) in own.chain(&self.accepted).zip(&mut self.counts) {
            while !count.has_ended {
                count.counted_at = now;
                match sockets.receive_with(connection, <[u8]>::len) {
                    Ok(0) => break,
                    Ok(bytes) => (count.bytes, self.moved_at) = (count.bytes + bytes as u64, now),
                    Err(StreamError::Finished) => count.has_ended = true,
                    Err(failure) => return Err(failure.into()),
                }
            }
        }
        Ok(available == self.expected && self.counts.iter().all(|count| count.has_ended))
    }

    pub(super) fn transfer(&self, stream: usize) -> Transfer {
        let transfer = |it: &Count| Transfer::new(it.counted_at - it.started, it.bytes);
        self.counts.get(stream).map(transfer).unwrap_or_default()
    }

    /// When the test is to be given up, unless a byte comes first.
    pub(super) fn stalls_at(&self) -> Instant {
        self.moved_at + STALL_LIMIT
    }

    pub(super) fn end(
        &mut self,
        sockets: &mut Sockets,
        mut end: impl FnMut(&mut Sockets, Connection),
    ) {
        self.listener.take().into_iter().for_each(|listener| sockets.unlisten(listener));
        self.accepted.drain(..).for_each(|connection| end(sockets, connection));
    }
}
