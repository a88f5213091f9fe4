//! What services do with connections.

use core::net::{IpAddr, SocketAddr};
use core::ops::RangeInclusive;
use core::task::Poll;
use core::time::Duration;

use bareib_platform::Instant;

use crate::connection::{Key, Owner, Slot};
use crate::{BufferSize, Sockets};

/// How long a handshake may take.
pub(crate) const HANDSHAKE_LIMIT: Duration = Duration::from_secs(15);
/// How long a peer has to take the rest of the data, and end its own, once a service has let go.
const CLOSE_LIMIT: Duration = Duration::from_secs(30);
/// The dynamic range of RFC 6335.
pub(crate) const EPHEMERAL_PORTS: RangeInclusive<u16> = 49152..=65535;

/// A port that a service listens on.
#[derive(Debug)]
pub struct Listener(pub(crate) usize);

pub(crate) struct Listening {
    pub(crate) port: u16,
    pub(crate) size: BufferSize,
    pub(crate) backlog: usize,
}

/// A TCP connection. It keeps its buffers until it is passed to [`Sockets::close`] or
/// [`Sockets::abort`], even after it has failed.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a connection keeps its buffers until it is closed or aborted"]
pub struct Connection(pub(crate) usize);

/// Why a port, a connection, a datagram or an echo request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The machine has no address of that family and scope.
    #[error("this machine has no IP address of that kind; set one with ip= or ip6=")]
    NoAddress,
    /// The peer is this machine, a group, or port 0.
    #[error("the destination is not another host")]
    BadDestination,
    /// The port is 0, or has a listener.
    #[error("the port is not free")]
    PortInUse,
    /// The pool, or the table of listeners, is used up.
    #[error("too many connections")]
    Exhausted,
    /// The data does not fit in one datagram.
    #[error("message too long")]
    TooLarge,
    /// Too many datagrams wait to be sent.
    #[error("the send queue is full")]
    QueueFull,
}

/// Why no more data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StreamError {
    /// This direction has ended in good order.
    #[error("the connection was closed")]
    Finished,
    /// Nothing listens on the peer's port.
    #[error("connection refused")]
    Refused,
    /// The peer aborted.
    #[error("connection reset by peer")]
    Reset,
    /// The peer fell silent.
    #[error("connection timed out")]
    TimedOut,
    /// The link found no way to the peer.
    #[error("no route to host")]
    Unreachable,
    /// Our end's address was taken away.
    #[error("this machine no longer has the connection's address")]
    AddressLost,
}

impl Sockets {
    /// Listens on `port`, on all our addresses. While `backlog` connections wait to be accepted, no
    /// new handshake starts; those under way may still finish.
    pub fn listen(
        &mut self,
        port: u16,
        size: BufferSize,
        backlog: usize,
    ) -> Result<Listener, OpenError> {
        if port == 0 || self.listeners.iter().any(|listening| listening.port == port) {
            return Err(OpenError::PortInUse);
        }
        let listening = Listening { port, size, backlog };
        self.listeners.push(listening).map_err(|_| OpenError::Exhausted)?;
        Ok(Listener(self.listeners.len() - 1))
    }

    /// Listens on `port` instead. Connections that have arrived, or are on their way, stay.
    pub fn move_listener(&mut self, listener: &Listener, port: u16) -> Result<(), OpenError> {
        let holder = self.listeners.iter().position(|listening| listening.port == port);
        if port == 0 || holder.is_some_and(|holder| holder != listener.0) {
            return Err(OpenError::PortInUse);
        }
        self.listeners[listener.0].port = port;
        Ok(())
    }

    /// A connection that has finished its handshake, the longest silent first.
    #[inline]
    pub fn accept(&mut self, listener: &Listener) -> Option<Connection> {
        let (arrivals, slots) = (&mut self.table.arrivals[listener.0], &mut *self.table.slots);
        if arrivals.is_empty() {
            return None;
        }
        let index = arrivals.iter().min_by_key(|&index| slots[index].heard_at)?;
        arrivals.remove(index);
        slots[index].owner = Owner::Service;
        Some(Connection(index))
    }

    /// Starts to connect to `peer`; see [`handshake`](Self::handshake).
    pub fn connect(
        &mut self,
        now: Instant,
        peer: SocketAddr,
        size: BufferSize,
    ) -> Result<Connection, OpenError> {
        let own = self.source_towards_host(peer.ip())?;
        // Packets carry no scope, so the key must not.
        let peer = SocketAddr::new(peer.ip(), peer.port());
        if peer.port() == 0 {
            return Err(OpenError::BadDestination);
        }
        // There are far more ports than connections, so this ends almost at once.
        let key = loop {
            let key = Key { peer, local: (own, self.random.u16(EPHEMERAL_PORTS)).into() };
            if self.table.find(&key).is_none() {
                break key;
            }
        };
        let index = self.open_slot(now, size, key, Owner::Service).ok_or(OpenError::Exhausted)?;
        let context = self.interfaces.widest().context();
        (self.table.slots[index].socket_mut())
            .connect(context, peer, key.local)
            .expect("the socket is closed and both endpoints are checked");
        self.touch(index);
        Ok(Connection(index))
    }

    /// Whether the connection has been established, or why it never will be.
    pub fn handshake(&self, connection: &Connection) -> Poll<Result<(), StreamError>> {
        match self.slot(connection) {
            Slot { established: true, .. } => Poll::Ready(Ok(())),
            Slot { failure: Some(cause), .. } => Poll::Ready(Err(*cause)),
            _ => Poll::Pending,
        }
    }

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
    /// wraps, so more may follow at once. What arrived before a failure is delivered first.
    #[inline]
    pub fn receive_with(
        &mut self,
        connection: &Connection,
        read: impl FnOnce(&[u8]) -> usize,
    ) -> Result<usize, StreamError> {
        self.table.visits += 1;
        let slot = &mut self.table.slots[connection.0];
        if !slot.socket().can_recv() {
            return match slot.peer_finished {
                true => Err(StreamError::Finished),
                false => slot.failure.map_or(Ok(0), Err),
            };
        }
        let taken = slot.socket_mut().recv(|bytes| twice(read(bytes))).unwrap_or(0);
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
        let socket = self.table.slots[connection.0].socket_mut();
        let written = socket.send(|room| twice(write(room))).unwrap_or(0);
        if written > 0 {
            self.touch(connection.0);
        }
        Ok(written)
    }

    /// Copies out as many received bytes as fit; see [`receive_with`](Self::receive_with).
    pub fn receive_slice(
        &mut self,
        connection: &Connection,
        out: &mut [u8],
    ) -> Result<usize, StreamError> {
        in_two_stretches(|done| {
            self.receive_with(connection, |bytes| copy(bytes, &mut out[done..]))
        })
    }

    /// Sends as much of `bytes` as fits; see [`send_with`](Self::send_with).
    pub fn send_slice(
        &mut self,
        connection: &Connection,
        bytes: &[u8],
    ) -> Result<usize, StreamError> {
        in_two_stretches(|done| self.send_with(connection, |room| copy(&bytes[done..], room)))
    }

    /// How many bytes can be sent now. None can before the handshake is over.
    #[inline]
    pub fn send_room(&self, connection: &Connection) -> Result<usize, StreamError> {
        let slot = self.slot(connection);
        let socket = slot.socket();
        match slot.failure {
            Some(cause) => Err(cause),
            None if socket.may_send() => Ok(socket.send_capacity() - socket.send_queue()),
            None if slot.established => Err(StreamError::Finished),
            None => Ok(0),
        }
    }

    /// Lets this connection's small segments leave at once, whatever the configuration says.
    pub fn set_nodelay(&mut self, connection: &Connection) {
        self.table.slots[connection.0].socket_mut().set_nagle_enabled(false);
    }

    /// The size of the send buffer.
    pub fn send_capacity(&self, connection: &Connection) -> usize {
        self.slot(connection).socket().send_capacity()
    }

    /// How many of the bytes given to send the peer has not acknowledged.
    pub fn unacknowledged(&self, connection: &Connection) -> usize {
        self.slot(connection).socket().send_queue()
    }

    /// Ends our direction after the bytes already given. Receiving goes on.
    ///
    /// A handshake that is not over yet fails, with [`StreamError::Finished`].
    pub fn finish(&mut self, connection: &Connection) {
        match &mut self.table.slots[connection.0] {
            slot if slot.established => slot.socket_mut().close(),
            slot => slot.fail(StreamError::Finished),
        }
        self.touch(connection.0);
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
        slot.socket_mut().abort();
        slot.owner = Owner::Orphan;
        self.touch(connection.0);
    }

    pub(crate) fn open_slot(
        &mut self,
        now: Instant,
        size: BufferSize,
        key: Key,
        owner: Owner,
    ) -> Option<usize> {
        let index = self.table.claim(size, key, &mut self.counters.tcp_evictions)?;
        let slot = &mut self.table.slots[index];
        slot.renew(now, key, owner, self.nodelay);
        slot.deadline = Some(now + HANDSHAKE_LIMIT);
        Some(index)
    }

    /// The address from which we talk to `peer`, if that is a host that we can talk to.
    pub fn source_towards_host(&self, peer: IpAddr) -> Result<IpAddr, OpenError> {
        let source = self.addresses.source_for(peer).ok_or(OpenError::NoAddress)?;
        self.addresses.is_other_host(peer).then_some(source).ok_or(OpenError::BadDestination)
    }

    #[inline]
    fn slot(&self, connection: &Connection) -> &Slot {
        &self.table.slots[connection.0]
    }
}

/// smoltcp's closures return a count for the ring, and a value for the caller.
fn twice(count: usize) -> (usize, usize) {
    (count, count)
}

pub(crate) fn copy(from: &[u8], to: &mut [u8]) -> usize {
    let count = from.len().min(to.len());
    to[..count].copy_from_slice(&from[..count]);
    count
}

/// Runs `stretch` on both sides of a ring's wrap. An error on the second is left for the next call.
fn in_two_stretches(
    mut stretch: impl FnMut(usize) -> Result<usize, StreamError>,
) -> Result<usize, StreamError> {
    let first = stretch(0)?;
    Ok(first + stretch(first).unwrap_or(0))
}
