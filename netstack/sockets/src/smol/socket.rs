//! One TCP socket: its buffers, its state and its clock.

use core::net::SocketAddr;
use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory};
use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{self, SocketBuffer, State};

use super::Engine;
use super::clock::{smoltcp_duration, to_smoltcp};
use super::congestion::CongestionControl;
use super::device::Sizes;
use super::direct::DirectQueue;
use super::guard::Numbers;
use super::skipping::Skipping;

/// How often an idle peer is asked whether it is still there.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(20);

/// The size of a receive buffer: at most `buffer_bytes`, and safe with smoltcp 0.14.
///
/// smoltcp applies its window scale to the unscaled window of its own SYN, and then believes that
/// much room to be free: a peer that fills it trips an assertion. At 65535 times a power of two,
/// that mistaken window is exactly the buffer.
pub(crate) fn receive_buffer_bytes(buffer_bytes: usize) -> usize {
    const UNSCALED_WINDOW: usize = u16::MAX as usize;
    const MAX_WINDOW_SCALE: u32 = 14;
    match (buffer_bytes / UNSCALED_WINDOW).checked_ilog2() {
        Some(scale) => UNSCALED_WINDOW << scale.min(MAX_WINDOW_SCALE),
        None => buffer_bytes,
    }
}

pub(crate) struct Socket {
    /// A set of one, since smoltcp looks at every socket of a set for each packet.
    pub(super) set: SocketSet<'static>,
    handle: SocketHandle,
    pub(super) numbers: Numbers,
    /// How many segments have been sent again.
    pub(crate) resent: u64,
    pub(super) congestion: CongestionControl,
    pub(super) skipping: Skipping,
    /// What is to be sent after all that smoltcp has.
    pub(super) direct: Option<&'static mut DirectQueue>,
    /// How far smoltcp's clock has been moved on, for this connection alone.
    pub(super) skew: smoltcp::time::Duration,
    /// Those of the path when we last sent.
    pub(super) sizes: Sizes,
    /// When the last segment arrived, or else when the connection was opened.
    pub(super) heard_at: Instant,
}

impl Socket {
    pub(crate) fn new(arena: &mut Arena, buffer_bytes: usize) -> Result<Self, OutOfMemory> {
        let mut socket = tcp::Socket::new(
            SocketBuffer::new(arena.bytes(receive_buffer_bytes(buffer_bytes))?),
            SocketBuffer::new(arena.bytes(buffer_bytes)?),
        );
        // One acknowledgement for each batch of packets leaves anyway; a delay only adds stalls.
        socket.set_ack_delay(None);
        socket.set_keep_alive(Some(smoltcp_duration(KEEP_ALIVE_INTERVAL)));
        let mut set = SocketSet::new(arena.defaults::<SocketStorage<'static>>(1)?);
        let handle = set.add(socket);
        Ok(Self {
            set,
            handle,
            numbers: Numbers::default(),
            resent: 0,
            congestion: CongestionControl::default(),
            skipping: Skipping::default(),
            direct: None,
            skew: smoltcp::time::Duration::ZERO,
            sizes: Sizes::WIDEST,
            heard_at: Instant::ZERO,
        })
    }

    /// Forgets the connection before. The caller then makes the socket listen or connect.
    pub(crate) fn renew(&mut self, now: Instant, nodelay: bool) {
        (self.numbers, self.congestion, self.skipping, self.resent) = Default::default();
        self.heard_at = now;
        self.abort();
        self.set_nodelay(nodelay);
    }

    pub(crate) fn listen(&mut self, port: u16) {
        self.inner_mut().listen(port).expect("the socket is closed and the port is not 0");
    }

    pub(crate) fn connect(&mut self, engine: &mut Engine, peer: SocketAddr, local: SocketAddr) {
        (self.inner_mut().connect(engine.interfaces.widest().context(), peer, local))
            .expect("the socket is closed and both endpoints are checked");
    }

    /// Sends a FIN after the data.
    pub(crate) fn close(&mut self) {
        match &mut self.direct {
            Some(queue) => queue.ends_stream = true,
            None => self.inner_mut().close(),
        }
    }

    /// Sends a reset.
    pub(crate) fn abort(&mut self) {
        self.inner_mut().abort();
    }

    pub(crate) fn set_nodelay(&mut self, nodelay: bool) {
        self.inner_mut().set_nagle_enabled(!nodelay);
    }

    /// Lends `read` the next stretch of received bytes, and drops as many as it returns.
    #[inline]
    pub(crate) fn read_with(&mut self, read: impl FnOnce(&[u8]) -> usize) -> usize {
        if self.unread_bytes() == 0 {
            return 0;
        }
        let taken = self.inner_mut().recv(|bytes| twice(read(bytes))).unwrap_or(0);
        self.skipping.first_unread += taken;
        taken
    }

    /// Lends `write` the next stretch of free buffer, and queues as many bytes as it returns.
    #[inline]
    pub(crate) fn write_with(&mut self, write: impl FnOnce(&mut [u8]) -> usize) -> usize {
        match &mut self.direct {
            Some(queue) => queue.copy_with(write),
            None => self.enqueue_with(write),
        }
    }

    /// The same, into smoltcp's own buffer.
    #[inline]
    pub(super) fn enqueue_with(&mut self, write: impl FnOnce(&mut [u8]) -> usize) -> usize {
        let count = self.inner_mut().send(|room| twice(write(room))).unwrap_or(0);
        self.numbers.queued_end += count;
        count
    }

    #[inline]
    pub(crate) fn unread_bytes(&self) -> usize {
        self.inner().recv_queue()
    }

    #[inline]
    pub(crate) fn receive_capacity(&self) -> usize {
        self.inner().recv_capacity()
    }

    /// What the send buffer holds, whether it has been sent or not.
    #[inline]
    pub(crate) fn unacknowledged_bytes(&self) -> usize {
        self.inner().send_queue() + self.direct.as_ref().map_or(0, |queue| queue.bytes())
    }

    #[inline]
    pub(crate) fn send_capacity(&self) -> usize {
        self.inner().send_capacity()
    }

    /// The free part of the send buffer. `None` before the handshake's end, and after our FIN.
    #[inline]
    pub(crate) fn send_room(&self) -> Option<usize> {
        let socket = self.inner();
        let room = socket.may_send().then(|| socket.send_capacity() - socket.send_queue())?;
        self.direct.as_ref().map_or(Some(room), |queue| queue.room(room))
    }

    #[inline]
    pub(crate) fn heard_at(&self) -> Instant {
        self.heard_at
    }

    /// Whether it is neither closed nor in TIME-WAIT.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.inner().is_open()
    }

    /// Whether it waits for the answer to its SYN.
    #[inline]
    pub(crate) fn is_connecting(&self) -> bool {
        self.inner().state() == State::SynSent
    }

    /// Whether it is established, and has no data to send.
    #[inline]
    pub(crate) fn only_receives(&self) -> bool {
        self.inner().state() == State::Established && self.unacknowledged_bytes() == 0
    }

    /// Whether our FIN has been acknowledged, or the connection was reset.
    pub(crate) fn is_done_sending(&self) -> bool {
        matches!(self.inner().state(), State::TimeWait | State::FinWait2 | State::Closed)
    }

    /// Whether nothing is left to send or to wait for.
    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.inner().remote_endpoint().is_none()
    }

    #[inline]
    pub(super) fn inner(&self) -> &tcp::Socket<'static> {
        self.set.get(self.handle)
    }

    #[inline]
    fn inner_mut(&mut self) -> &mut tcp::Socket<'static> {
        self.set.get_mut(self.handle)
    }

    /// The time as smoltcp is to see it. At the end of TIME-WAIT it throws away data that is
    /// still unread, so its clock stands still until the service has read that.
    #[inline]
    pub(super) fn clock(&self, now: Instant) -> smoltcp::time::Instant {
        let socket = self.inner();
        let stands_still = socket.state() == State::TimeWait && socket.can_recv();
        self.clock_on_arrival(if stands_still { self.heard_at } else { now })
    }

    /// The same for a segment that arrives, for which it never stands still.
    #[inline]
    pub(super) fn clock_on_arrival(&self, now: Instant) -> smoltcp::time::Instant {
        to_smoltcp(now) + self.skew
    }
}

/// smoltcp's closures return a count for the ring, and a value for the caller.
#[inline]
fn twice(count: usize) -> (usize, usize) {
    (count, count)
}
