//! Accepting and making TCP connections.

mod stream;

use core::cell::RefCell;
use core::net::SocketAddr;
use core::task::Poll;

use bareib_runtime::{Context, StartError};
use bareib_sockets::{BufferSize, Connection, OpenError, PollSet};

use self::stream::Streams;
pub use self::stream::TcpStream;
use super::executor::Source;
use super::waking::WaitQueue;
use super::{Builder, Error};

struct Listening {
    streams: Streams,
    poll_set: RefCell<PollSet>,
    /// A client for which a task has been woken.
    arrived: RefCell<Option<Connection>>,
    acceptors: WaitQueue,
}

impl Source for Listening {
    fn collect(&self, context: &mut Context<'_>) {
        self.streams.close_dropped(context);
        let (sockets, mut poll_set) = (&mut *context.sockets, self.poll_set.borrow_mut());
        poll_set.begin_pass(context.now, sockets);
        while let Some(index) = poll_set.next_ready(None) {
            poll_set.clear(index);
            self.streams.slots[index].wake(sockets);
        }
        if !self.streams.has_room() {
            sockets.make_room(poll_set.listener());
        } else if !self.acceptors.is_empty() {
            let mut arrived = self.arrived.borrow_mut();
            *arrived = arrived.take().or_else(|| sockets.accept(poll_set.listener()));
            if arrived.is_some() {
                self.acceptors.wake_one();
            }
        }
    }
}

struct Connecting {
    streams: Streams,
    size: BufferSize,
}

impl Source for Connecting {
    fn collect(&self, context: &mut Context<'_>) {
        self.streams.close_dropped(context);
        self.streams.slots.iter().for_each(|slot| slot.wake(context.sockets));
    }
}

impl Builder<'_, '_> {
    /// Listens on a TCP port, for up to `clients` streams at once. Their connections come from the
    /// pool of that `size`, which [`Service::needs`](crate::Service::needs) can enlarge.
    pub fn listen(
        &mut self,
        port: u16,
        size: BufferSize,
        clients: usize,
    ) -> Result<TcpListener, StartError> {
        let streams = Streams::new(self, size, clients)?;
        let listener = self.setup.sockets.listen(port, size, clients)?;
        let poll_set = PollSet::new(self.setup.arena, listener, clients)?.into();
        let acceptors = WaitQueue::new(self.handle(), self.setup.arena)?;
        let listening = Listening { streams, poll_set, arrived: None.into(), acceptors };
        self.add_source(listening).map(TcpListener)
    }

    /// Spawns a task for each client that `listener` can have, which calls `session` for one after
    /// another. The stream is then closed, or is reset if `session` has failed.
    pub fn serve(
        &mut self,
        name: &'static str,
        listener: TcpListener,
        session: impl AsyncFn(&TcpStream) -> Result<(), Error> + 'static,
    ) -> Result<(), StartError> {
        let session = self.share(session)?;
        listener.0.streams.slots.iter().try_for_each(|_| {
            self.spawn(name, async move {
                loop {
                    let stream = listener.accept().await;
                    if session(&stream).await.is_err() {
                        stream.abort();
                    }
                }
            })
        })
    }

    /// Makes room for `count` outgoing streams at once, from the pool of that `size`.
    pub fn connector(
        &mut self,
        size: BufferSize,
        count: usize,
    ) -> Result<TcpConnector, StartError> {
        let streams = Streams::new(self, size, count)?;
        self.add_source(Connecting { streams, size }).map(TcpConnector)
    }
}

/// A TCP port. Any number of tasks can wait on it, and each client wakes one of them.
#[derive(Clone, Copy)]
pub struct TcpListener(&'static Listening);

impl TcpListener {
    /// Waits for a client, and for room for it.
    pub async fn accept(&self) -> TcpStream {
        let Listening { streams, poll_set, arrived, acceptors } = self.0;
        let attempt = streams.handle.until(|Context { sockets, .. }, waker| {
            let mut poll_set = poll_set.borrow_mut();
            if streams.has_room()
                && let Some(client) = arrived.take().or_else(|| sockets.accept(poll_set.listener()))
            {
                let stream = streams.insert(sockets, client);
                if let Some(client) = &*stream.slot().connection.borrow() {
                    poll_set.watch(sockets, client, stream.index);
                }
                // More may wait, for another task or for room to be made.
                streams.handle.poll_again();
                return Poll::Ready(stream);
            }
            acceptors.register(waker);
            Poll::Pending
        });
        attempt.await
    }
}

/// Makes outgoing TCP connections.
#[derive(Clone, Copy)]
pub struct TcpConnector(&'static Connecting);

impl TcpConnector {
    /// Connects to `peer`. It fails at once if the node has no address yet, or no room.
    pub async fn connect(&self, peer: SocketAddr) -> Result<TcpStream, Error> {
        let Connecting { streams, size } = self.0;
        let stream = streams.handle.with_context(|context| {
            streams.close_dropped(context);
            streams.has_room().then_some(()).ok_or(OpenError::Exhausted)?;
            let connection = context.sockets.connect(context.now, peer, *size)?;
            Ok::<_, Error>(streams.insert(context.sockets, connection))
        })?;
        stream.until_sent(false, |sockets, connection| sockets.handshake(connection)).await?;
        Ok(stream)
    }
}
