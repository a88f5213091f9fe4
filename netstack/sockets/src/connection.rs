//! One TCP socket with its buffers, and what this layer knows about it.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory};
use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::wire::{TcpControl, TcpRepr};

use crate::clock::{from_smoltcp, smoltcp_duration, to_smoltcp};
use crate::device::Sizes;
use crate::guard::Numbers;
use crate::pacing::Pacer;
use crate::thinning::Thinning;
use crate::{BufferSize, Pool, StreamError};

/// A peer that says nothing for this long is gone.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// How often an idle peer is asked whether it is still there.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(20);

/// The most that smoltcp waits before it retransmits, on its own clock.
const LONGEST_TIMEOUT: smoltcp::time::Duration = smoltcp::time::Duration::from_secs(60);

/// What tells the packets of one connection from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) peer: SocketAddr,
    pub(crate) local: SocketAddr,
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
    pub(crate) set: SocketSet<'static>,
    handle: SocketHandle,
    pub(crate) size: BufferSize,
    pub(crate) key: Key,
    pub(crate) owner: Owner,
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
    /// When smoltcp next wants to be called.
    pub(crate) wake_at: Option<Instant>,
    /// When this layer gives up on a handshake or a close.
    pub(crate) deadline: Option<Instant>,
    pub(crate) heard_at: Instant,
    pub(crate) numbers: Numbers,
    pub(crate) pacer: Pacer,
    pub(crate) thinning: Thinning,
    /// How far smoltcp's clock has been moved on, for this connection alone.
    skew: smoltcp::time::Duration,
    /// Those of the path when we last sent.
    pub(crate) sizes: Sizes,
    pub(crate) failure: Option<StreamError>,
}

impl Slot {
    pub(crate) fn new(
        arena: &mut Arena,
        size: BufferSize,
        pool: Pool,
    ) -> Result<Self, OutOfMemory> {
        let mut socket = Socket::new(
            SocketBuffer::new(arena.bytes(pool.receive_bytes())?),
            SocketBuffer::new(arena.bytes(pool.buffer_bytes)?),
        );
        // One acknowledgement for each batch of packets leaves anyway; a delay only adds stalls.
        socket.set_ack_delay(None);
        socket.set_keep_alive(Some(smoltcp_duration(KEEP_ALIVE_INTERVAL)));
        let mut set = SocketSet::new(arena.defaults::<SocketStorage<'static>>(1)?);
        let handle = set.add(socket);
        let nowhere = (Ipv4Addr::UNSPECIFIED, 0).into();
        Ok(Self {
            set,
            handle,
            size,
            key: Key { peer: nowhere, local: nowhere },
            owner: Owner::Pool,
            listener: None,
            is_protected: false,
            queued: false,
            established: false,
            peer_finished: false,
            wake_at: None,
            deadline: None,
            heard_at: Instant::ZERO,
            numbers: Numbers::default(),
            pacer: Pacer::default(),
            thinning: Thinning::default(),
            skew: smoltcp::time::Duration::ZERO,
            sizes: Sizes::WIDEST,
            failure: None,
        })
    }

    /// Forgets the connection before. The caller then makes the socket listen or connect.
    pub(crate) fn renew(&mut self, now: Instant, key: Key, owner: Owner, nodelay: bool) {
        (self.key, self.owner, self.heard_at) = (key, owner, now);
        self.listener = if let Owner::Listener(listener) = owner { Some(listener) } else { None };
        self.is_protected = false;
        (self.established, self.peer_finished, self.failure) = (false, false, None);
        (self.wake_at, self.deadline, self.numbers) = (None, None, Numbers::default());
        (self.pacer, self.thinning) = Default::default();
        let socket = self.socket_mut();
        socket.abort();
        socket.set_nagle_enabled(!nodelay);
    }

    #[inline]
    pub(crate) fn socket(&self) -> &Socket<'static> {
        self.set.get(self.handle)
    }

    #[inline]
    pub(crate) fn socket_mut(&mut self) -> &mut Socket<'static> {
        self.set.get_mut(self.handle)
    }

    /// When the connection is given up, unless something happens first.
    pub(crate) fn expires_at(&self) -> Option<Instant> {
        let silence = self.heard_at + SILENCE_LIMIT;
        self.socket().is_open().then(|| self.deadline.map_or(silence, |at| at.min(silence)))
    }

    /// The time as smoltcp is to see it. At the end of TIME-WAIT it throws away data that is
    /// still unread, so its clock stands still until the service has read that.
    #[inline]
    pub(crate) fn clock(&self, now: Instant) -> smoltcp::time::Instant {
        let socket = self.socket();
        let stands_still = socket.state() == State::TimeWait && socket.can_recv();
        self.clock_on_arrival(if stands_still { self.heard_at } else { now })
    }

    /// The same for a segment that arrives, for which it never stands still.
    #[inline]
    pub(crate) fn clock_on_arrival(&self, now: Instant) -> smoltcp::time::Instant {
        to_smoltcp(now) + self.skew
    }

    /// Our time when this connection's clock shows `at`.
    #[inline]
    pub(crate) fn time_of(&self, at: smoltcp::time::Instant) -> Instant {
        from_smoltcp(at - self.skew)
    }

    /// Makes smoltcp's retransmission timer expire.
    pub(crate) fn rewind(&mut self) {
        self.skew += LONGEST_TIMEOUT;
    }

    /// Whether there may be data in flight.
    #[inline]
    pub(crate) fn is_paced(&self) -> bool {
        self.socket().is_open() && self.socket().send_queue() > 0
    }

    /// Until when it has nothing to send but an acknowledgement that is held back.
    #[inline]
    pub(crate) fn holds_ack_until(&self) -> Option<Instant> {
        let socket = self.socket();
        let only_listens = socket.state() == State::Established && socket.send_queue() == 0;
        // The buffer of requests and replies is too small for a hold to save anything.
        let may_hold = only_listens && self.size == BufferSize::Bulk;
        self.thinning.holds_until(socket.recv_capacity()).filter(|_| may_hold)
    }

    /// Tells the pacer of a segment, and returns the window field that smoltcp is to see in it.
    #[inline]
    pub(crate) fn pace(&mut self, now: Instant, segment: &TcpRepr) -> u16 {
        match (segment.control, self.socket().state()) {
            (TcpControl::Syn, State::Listen | State::SynSent) => self.pacer.note_syn(segment),
            (TcpControl::Syn | TcpControl::Rst, _) => segment.window_len,
            _ => self.pacer.note_segment(now, segment, self.socket().send_queue()),
        }
    }

    /// Ends the connection for `cause`. The peer is sent a reset.
    pub(crate) fn fail(&mut self, cause: StreamError) {
        self.failure.get_or_insert(cause);
        self.socket_mut().abort();
    }

    /// Whether nothing is left to send or to wait for.
    pub(crate) fn is_over(&self) -> bool {
        self.socket().remote_endpoint().is_none()
    }

    /// Whether its service has let go and has nothing left to deliver, so that nobody misses it.
    pub(crate) fn is_spent(&self) -> bool {
        self.owner == Owner::Orphan
            && matches!(self.socket().state(), State::TimeWait | State::FinWait2 | State::Closed)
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
