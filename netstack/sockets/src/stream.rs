//! What services do with a connection that they have.

use core::net::SocketAddr;
use core::ops::Range;
use core::time::Duration;

use bareib_platform::{DmaBuffer, Instant};

use crate::connection::{Owner, Slot};
use crate::{Sockets, StreamError};

/// The least that [`Sockets::send_buffer`] takes. Less is cheaper to copy than to keep a buffer for.
pub const MIN_DIRECT_BYTES: usize = 16 << 10;
/// How long a peer has to take the rest of the data, and end its own, once a service has let go.
const CLOSE_LIMIT: Duration = Duration::from_secs(30);

/// A TCP connection. It keeps its buffers until it is passed to [`Sockets::close`] or
/// [`Sockets::abort`], even after it has failed.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a connection keeps its buffers until it is closed or aborted"]
pub struct Connection(pub(crate) usize);

impl Sockets {
    /// Our end of the connection.
    pub fn local_address(&self, connection: &Connection) -> SocketAddr {
        self.slot(connection).key.local
    }

    /// The other end of the connection.
    pub fn peer_address(&self, connection: &Connection) -> SocketAddr {
        self.slot(connection).key.peer
    }

    /// Lends `read` the next stretch of received bytes, and drops as many as it returns.
    ///
    /// `Ok(0)`, with no call, means that nothing is waiting. The stretch ends where the buffer
    /// wraps or a packet ends, so more may follow at once. What arrived before a failure is delivered first.
    #[inline]
    pub fn receive_with(
        &mut self,
        connection: &Connection,
        read: impl FnOnce(&[u8]) -> usize,
    ) -> Result<usize, StreamError> {
        self.table.visits += 1;
        let slot = &mut self.table.slots[connection.0];
        if slot.socket.unread_bytes() == 0 {
            if let Some(chain) = &mut slot.held {
                return Ok(self.held.read_with(chain, read).unwrap_or(0));
            }
            return match slot.peer_finished {
                true => Err(StreamError::Finished),
                false => slot.failure.map_or(Ok(0), Err),
            };
        }
        let taken = slot.socket.read_with(read);
        if taken > 0 {
            self.touch(connection.0);
        }
        Ok(taken)
    }

    /// Lends `write` the next stretch of free buffer, and sends as many bytes as it returns.
    ///
    /// `Ok(0)`, with no call, means that there is no room yet. The stretch holds stale bytes,
    /// perhaps of another connection. It ends where the buffer wraps, so more may follow at once.
    #[inline]
    pub fn send_with(
        &mut self,
        connection: &Connection,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<usize, StreamError> {
        if self.send_room(connection)? == 0 {
            return Ok(0);
        }
        let written = self.table.slots[connection.0].socket.write_with(write);
        if written > 0 {
            self.touch(connection.0);
        }
        Ok(written)
    }

    /// Sends `head` and then `range` of `buffer`, which is copied only into the link's packets. TCP
    /// keeps the buffer until the peer has acknowledged it, and leaves another in its place, of the
    /// same size and with stale contents.
    ///
    /// `Ok(false)` if nothing was done: there is no room, the data is too little to gain from it, or
    /// no such buffer is free. The caller then sends the bytes as any others.
    pub fn send_buffer(
        &mut self,
        connection: &Connection,
        head: &[u8],
        buffer: &mut DmaBuffer,
        range: Range<usize>,
    ) -> Result<bool, StreamError> {
        let has_room = self.send_room(connection)? > 0;
        let socket = &mut self.table.slots[connection.0].socket;
        let is_taken = has_room && socket.write_buffer(&mut self.engine, head, buffer, range);
        if is_taken {
            self.touch(connection.0);
        }
        Ok(is_taken)
    }

    /// Copies out as many received bytes as fit; see [`receive_with`](Self::receive_with).
    pub fn receive_slice(
        &mut self,
        connection: &Connection,
        out: &mut [u8],
    ) -> Result<usize, StreamError> {
        in_stretches(out.len(), |done| {
            self.receive_with(connection, |bytes| copy(bytes, &mut out[done..]))
        })
    }

    /// Sends as much of `bytes` as fits; see [`send_with`](Self::send_with).
    pub fn send_slice(
        &mut self,
        connection: &Connection,
        bytes: &[u8],
    ) -> Result<usize, StreamError> {
        in_stretches(bytes.len(), |done| {
            self.send_with(connection, |room| copy(&bytes[done..], room))
        })
    }

    /// How many bytes can be sent now. None can before the handshake is over.
    #[inline]
    pub fn send_room(&self, connection: &Connection) -> Result<usize, StreamError> {
        let slot = self.slot(connection);
        match (slot.failure, slot.socket.send_room()) {
            (Some(cause), _) => Err(cause),
            (None, Some(bytes)) => Ok(bytes),
            (None, None) if slot.established => Err(StreamError::Finished),
            (None, None) => Ok(0),
        }
    }

    /// Lets this connection's small segments leave at once, whatever the configuration says.
    pub fn set_nodelay(&mut self, connection: &Connection) {
        self.table.slots[connection.0].socket.set_nodelay(true);
    }

    /// The size of the send buffer.
    pub fn send_capacity(&self, connection: &Connection) -> usize {
        self.slot(connection).socket.send_capacity()
    }

    /// How many of the bytes given to send the peer has not acknowledged.
    pub fn unacknowledged(&self, connection: &Connection) -> usize {
        self.slot(connection).socket.unacknowledged_bytes()
    }

    /// Ends our direction after the bytes already given. Receiving goes on.
    ///
    /// A handshake that is not over yet fails, with [`StreamError::Finished`].
    pub fn finish(&mut self, connection: &Connection) {
        match &mut self.table.slots[connection.0] {
            slot if slot.established => slot.socket.close(),
            slot => slot.fail(StreamError::Finished),
        }
        self.touch(connection.0);
    }

    /// How many segments the connection has had to send again.
    pub fn retransmissions(&self, connection: &Connection) -> u64 {
        self.slot(connection).socket.resent
    }

    /// Lets go of a connection, which ends in good order by itself. Later data from the peer is
    /// discarded.
    pub fn close(&mut self, now: Instant, connection: Connection) {
        self.finish(&connection);
        let slot = &mut self.table.slots[connection.0];
        (slot.owner, slot.deadline) = (Owner::Orphan, Some(now + CLOSE_LIMIT));
        self.table.note_timers(connection.0);
    }

    /// Lets go of a connection and resets it. Bytes not yet sent are lost.
    pub fn abort(&mut self, connection: Connection) {
        let slot = &mut self.table.slots[connection.0];
        slot.socket.abort();
        slot.owner = Owner::Orphan;
        self.touch(connection.0);
    }

    #[inline]
    pub(crate) fn slot(&self, connection: &Connection) -> &Slot {
        &self.table.slots[connection.0]
    }
}

pub(crate) fn copy(from: &[u8], to: &mut [u8]) -> usize {
    let count = from.len().min(to.len());
    to[..count].copy_from_slice(&from[..count]);
    count
}

/// Runs `stretch` until it has moved `bytes`, or moves nothing. An error after the first is left for
/// the next call.
fn in_stretches(
    bytes: usize,
    mut stretch: impl FnMut(usize) -> Result<usize, StreamError>,
) -> Result<usize, StreamError> {
    let mut done = stretch(0)?;
    while (1..bytes).contains(&done)
        && let Ok(more @ 1..) = stretch(done)
    {
        done += more;
    }
    Ok(done)
}
