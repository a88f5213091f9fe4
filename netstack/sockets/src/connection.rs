//! One TCP socket with its buffers, and what this layer knows about it.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory};

use crate::held::Chain;
use crate::ip::Header;
use crate::smol::{Segment, Socket};
use crate::stretch_acks::StretchAcks;
use crate::{BufferSize, Pool, StreamError};

/// A peer that says nothing for this long is gone.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// What tells the packets of one connection from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) peer: SocketAddr,
    pub(crate) local: SocketAddr,
}

impl Key {
    /// That of a segment that has arrived.
    #[inline]
    pub(crate) fn of(header: &Header, segment: &Segment) -> Self {
        Self {
            peer: (header.source, segment.source_port()).into(),
            local: (header.destination, segment.destination_port()).into(),
        }
    }
}

/// Who answers for a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Pool,
    /// The listener with this index, until a service accepts the connection.
    Listener(usize),
    Service,
    /// Nobody: the service has let go, and the connection is ending.
    Orphan,
}

pub(crate) struct Slot {
    pub(crate) socket: Socket,
    pub(crate) size: BufferSize,
    pub(crate) key: Key,
    /// The interface that has its own address.
    pub(crate) interface: usize,
    pub(crate) owner: Owner,
    /// Its packets that TCP has yet to see.
    pub(crate) held: Option<Chain>,
    /// The listener at which it arrived. `None` for a connection that we opened.
    pub(crate) listener: Option<usize>,
    /// Whether its service has exempted it from eviction.
    pub(crate) is_protected: bool,
    /// Whether it is in the queue of connections that may have something to send.
    pub(crate) queued: bool,
    /// Whether the handshake has ever finished.
    pub(crate) established: bool,
    /// Whether the peer has ended its data in good order.
    pub(crate) peer_finished: bool,
    /// When the socket next wants to be called.
    pub(crate) wake_at: Option<Instant>,
    /// When this layer gives up on a handshake or a close.
    pub(crate) deadline: Option<Instant>,
    pub(crate) stretch_acks: StretchAcks,
    pub(crate) failure: Option<StreamError>,
}

impl Slot {
    pub(crate) fn new(
        arena: &mut Arena,
        size: BufferSize,
        pool: Pool,
    ) -> Result<Self, OutOfMemory> {
        let nowhere = (Ipv4Addr::UNSPECIFIED, 0).into();
        Ok(Self {
            socket: Socket::new(arena, pool.buffer_bytes)?,
            size,
            key: Key { peer: nowhere, local: nowhere },
            interface: 0,
            owner: Owner::Pool,

            held: None,
            listener: None,
            is_protected: false,
            queued: false,
            established: false,
            peer_finished: false,
            wake_at: None,
            deadline: None,
            stretch_acks: StretchAcks::default(),
            failure: None,
        })
    }

    /// Forgets the connection before. The caller then makes the socket listen or connect.
    pub(crate) fn renew(&mut self, now: Instant, key: Key, owner: Owner, nodelay: bool) {
        (self.key, self.owner) = (key, owner);
        self.listener = if let Owner::Listener(listener) = owner { Some(listener) } else { None };
        (self.is_protected, self.held) = (false, None);
        (self.established, self.peer_finished, self.failure) = (false, false, None);
        (self.wake_at, self.deadline, self.stretch_acks) = Default::default();
        self.socket.renew(now, nodelay);
    }

    /// When the connection is given up, unless something happens first.
    pub(crate) fn expires_at(&self) -> Option<Instant> {
        let silence = self.socket.heard_at() + SILENCE_LIMIT;
        self.socket.is_open().then(|| self.deadline.map_or(silence, |at| at.min(silence)))
    }

    /// Until when it has nothing to send but a delayed ACK.
    #[inline]
    pub(crate) fn delays_ack_until(&self) -> Option<Instant> {
        // The buffer of requests and replies is too small for a delay to save anything.
        let may_delay = self.socket.only_receives() && self.size == BufferSize::Bulk;
        self.stretch_acks.delays_until(self.socket.receive_capacity()).filter(|_| may_delay)
    }

    /// Ends the connection for `cause`. The peer is sent a reset.
    pub(crate) fn fail(&mut self, cause: StreamError) {
        self.failure.get_or_insert(cause);
        self.socket.abort();
    }

    /// Whether its service has let go and has nothing left to deliver, so that nobody misses it.
    pub(crate) fn is_spent(&self) -> bool {
        self.owner == Owner::Orphan && self.socket.is_done_sending()
    }

    /// Whether a peer has begun a handshake, and not finished it.
    pub(crate) fn is_half_open(&self) -> bool {
        matches!(self.owner, Owner::Listener(_)) && !self.established
    }

    /// Whether it counts towards its peer's share, and may be evicted for being over that.
    pub(crate) fn is_evictable(&self) -> bool {
        let is_protected = self.is_protected && self.owner == Owner::Service;
        self.owner != Owner::Pool
            && self.listener.is_some()
            && self.failure.is_none()
            && !is_protected
    }

    pub(crate) fn peer(&self) -> IpAddr {
        self.key.peer.ip()
    }
}
