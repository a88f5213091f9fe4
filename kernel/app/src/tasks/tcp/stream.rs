//! TCP streams, and the tables that hold their connections.

use core::cell::{Cell, RefCell};
use core::net::SocketAddr;
use core::task::Poll;

use bareib_platform::IndexSet;
use bareib_runtime::{Context, StartError};
use bareib_sockets::{BufferSize, Connection, Sockets, StreamError};

use crate::tasks::waking::Waiter;
use crate::tasks::{Builder, Error, Handle};

#[derive(Default)]
pub(super) struct Slot {
    /// `None` once it has been aborted, and while the slot is free.
    pub(super) connection: RefCell<Option<Connection>>,
    reader: Waiter,
    writer: Waiter,
    is_flushing: Cell<bool>,
}

impl Slot {
    #[inline]
    pub(super) fn wake(&self, sockets: &mut Sockets) {
        let Some(connection) = &*self.connection.borrow() else { return };
        self.reader.wake_if(|| is_readable(sockets, connection));
        self.writer.wake_if(|| match self.is_flushing.get() {
            true => flushed(sockets, connection).is_ready(),
            false => sockets.send_room(connection) != Ok(0),
        });
    }
}

#[inline]
fn is_readable(sockets: &mut Sockets, connection: &Connection) -> bool {
    let mut has_data = false;
    let outcome = sockets.receive_with(connection, |_| {
        has_data = true;
        0
    });
    has_data || outcome.is_err()
}

fn flushed(sockets: &Sockets, connection: &Connection) -> Poll<Result<(), StreamError>> {
    match sockets.send_room(connection) {
        Err(cause) if cause != StreamError::Finished => Poll::Ready(Err(cause)),
        _ if sockets.unacknowledged(connection) == 0 => Poll::Ready(Ok(())),
        _ => Poll::Pending,
    }
}

/// The streams of one listener or connector.
pub(super) struct Streams {
    pub(super) handle: Handle,
    pub(super) slots: &'static [Slot],
    free: RefCell<IndexSet>,
    dropped: RefCell<IndexSet>,
}

impl Streams {
    pub(super) fn new(
        builder: &mut Builder<'_, '_>,
        size: BufferSize,
        count: usize,
    ) -> Result<Self, StartError> {
        let pool = builder.setup.sockets.max_connections(size);
        if count > pool {
            let cause = format_args!("{count} connections are wanted of a pool that has {pool}");
            return Err(StartError::other(cause));
        }
        let mut free = IndexSet::default();
        (0..count).for_each(|slot| free.insert(slot));
        let (handle, slots) = (builder.handle(), builder.setup.arena.defaults(count)?);
        Ok(Self { handle, slots, free: free.into(), dropped: RefCell::default() })
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        !self.free.borrow().is_empty()
    }

    pub(super) fn insert(&'static self, sockets: &Sockets, connection: Connection) -> TcpStream {
        let index = self.free.borrow_mut().pop().expect("the caller has seen room");
        let ends = [sockets.local_address(&connection), sockets.peer_address(&connection)];
        self.slots[index].connection.replace(Some(connection));
        TcpStream { streams: self, index, ends, has_stopped_reading: Cell::new(false) }
    }

    #[inline]
    pub(super) fn close_dropped(&self, context: &mut Context<'_>) {
        while let Some(index) = self.dropped.borrow_mut().pop() {
            let Slot { connection, reader, writer, .. } = &self.slots[index];
            if let Some(connection) = connection.take() {
                context.sockets.close(context.now, connection);
            }
            reader.clear();
            writer.clear();
            self.free.borrow_mut().insert(index);
        }
    }
}

/// A TCP connection. When it is dropped it closes, after what has been written.
///
/// One future can read while another writes.
pub struct TcpStream {
    streams: &'static Streams,
    pub(super) index: usize,
    ends: [SocketAddr; 2],
    has_stopped_reading: Cell<bool>,
}

impl TcpStream {
    /// Our end.
    pub fn local_address(&self) -> SocketAddr {
        self.ends[0]
    }

    /// The other end.
    pub fn peer_address(&self) -> SocketAddr {
        self.ends[1]
    }

    /// Waits until [`read`](Self::read) would not have to.
    pub async fn readable(&self) -> Result<(), Error> {
        let attempt = self.until(&self.slot().reader, |sockets, connection| {
            let is_ready = self.has_stopped_reading.get() || is_readable(sockets, connection);
            if is_ready { Poll::Ready(Ok(())) } else { Poll::Pending }
        });
        attempt.await
    }

    /// Waits for some bytes, and returns how many it has copied. Zero is the end of the stream.
    #[inline]
    pub fn read(&self, out: &mut [u8]) -> impl Future<Output = Result<usize, Error>> {
        self.until(&self.slot().reader, move |sockets, connection| {
            if out.is_empty() || self.has_stopped_reading.get() {
                return Poll::Ready(Ok(0));
            }
            match sockets.receive_slice(connection, out) {
                Ok(0) => Poll::Pending,
                Err(StreamError::Finished) => Poll::Ready(Ok(0)),
                outcome => Poll::Ready(outcome),
            }
        })
    }

    /// Waits for some room, and returns how many bytes it has taken.
    #[inline]
    pub fn write(&self, bytes: &[u8]) -> impl Future<Output = Result<usize, Error>> {
        self.until_sent(false, move |sockets, to| match sockets.send_slice(to, bytes) {
            Ok(0) if !bytes.is_empty() => Poll::Pending,
            outcome => Poll::Ready(outcome),
        })
    }

    /// Writes all of `bytes`.
    #[inline]
    pub async fn write_all(&self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write(bytes).await?..];
        }
        Ok(())
    }

    /// Waits until the peer has acknowledged all that was written. It is sent without this too.
    pub async fn flush(&self) -> Result<(), Error> {
        self.until_sent(true, |sockets, connection| flushed(sockets, connection)).await
    }

    /// Ends our direction after what has been written. Reading goes on.
    pub fn finish(&self) {
        if let Some(connection) = &*self.slot().connection.borrow() {
            self.streams.handle.with_context(|context| context.sockets.finish(connection));
        }
    }

    /// Resets the connection. Bytes not yet sent are lost.
    pub fn abort(&self) {
        let Slot { connection, reader, writer, .. } = self.slot();
        if let Some(connection) = connection.take() {
            self.streams.handle.with_context(|context| context.sockets.abort(connection));
        }
        reader.wake();
        writer.wake();
    }

    pub(crate) fn stop_reading(&self) {
        self.has_stopped_reading.set(true);
        self.slot().reader.wake();
    }

    #[inline]
    pub(super) fn slot(&self) -> &'static Slot {
        &self.streams.slots[self.index]
    }

    #[inline]
    pub(super) fn until_sent<T>(
        &self,
        is_flush: bool,
        mut attempt: impl FnMut(&mut Sockets, &Connection) -> Poll<Result<T, StreamError>>,
    ) -> impl Future<Output = Result<T, Error>> {
        let slot = self.slot();
        self.until(&slot.writer, move |sockets, connection| {
            slot.is_flushing.set(is_flush);
            attempt(sockets, connection)
        })
    }

    #[inline]
    fn until<T>(
        &self,
        waiter: &'static Waiter,
        mut attempt: impl FnMut(&mut Sockets, &Connection) -> Poll<Result<T, StreamError>>,
    ) -> impl Future<Output = Result<T, Error>> {
        let slot = self.slot();
        self.streams.handle.until(move |context, waker| {
            let outcome = match &*slot.connection.borrow() {
                Some(connection) => attempt(context.sockets, connection),
                None => Poll::Ready(Err(StreamError::Reset)),
            };
            if outcome.is_pending() {
                waiter.register(waker);
            }
            outcome.map_err(Error::from)
        })
    }
}

impl Drop for TcpStream {
    fn drop(&mut self) {
        self.streams.dropped.borrow_mut().insert(self.index);
        self.streams.handle.poll_again();
    }
}
