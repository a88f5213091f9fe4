//! One RDMA connection. Its buffers stay with its slot, so a future can be dropped at any time.

use core::cell::RefCell;
use core::net::SocketAddr;
use core::task::Poll;

use bareib_platform::{Arena, DmaBuffer, Fifo, OutOfMemory};
use bareib_rdma::{
    Access, Connection, ControlError, Finished, Operation, PRIVATE_DATA_BYTES, PoolConfig,
    PrivateData, Rdma, RegionId, RegionState, RemoteMemory, State, Work, WorkError,
};

use super::Pool;
use crate::tasks::requests::Requests;
use crate::tasks::waking::Waiter;
use crate::tasks::{Error, Handle};

const CACHE_LINE_BYTES: usize = 64;

struct Buffers(RefCell<Fifo<DmaBuffer>>);

impl Buffers {
    fn new(arena: &mut Arena, count: usize, bytes: usize) -> Result<Self, OutOfMemory> {
        let mut buffers = Fifo::new(arena, count)?;
        for _ in 0..count {
            buffers.push(arena.dma(bytes, CACHE_LINE_BYTES)?).expect("there is room for each");
        }
        Ok(Self(buffers.into()))
    }

    fn take(&self) -> Option<DmaBuffer> {
        self.0.borrow_mut().pop()
    }

    fn put(&self, buffer: DmaBuffer) {
        self.0.borrow_mut().push(buffer).expect("there is room for each");
    }
}

fn buffer_of(work: Work) -> DmaBuffer {
    work.memory.into_buffer().expect("it was posted with one")
}

/// A slot's buffers and waiters, which outlast its connections.
pub(super) struct Queues {
    buffer_bytes: usize,
    send_buffers: Buffers,
    sends: Requests<Finished>,
    /// Those that are not posted, because there is no connection.
    receive_buffers: Buffers,
    inbox: RefCell<Fifo<Finished>>,
    receiver: Waiter,
    /// Waits for room, or for a change in the state of the connection or a region.
    sender: Waiter,
}

impl Queues {
    pub(super) fn new(
        handle: Handle,
        arena: &mut Arena,
        config: PoolConfig,
        buffer_bytes: usize,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self {
            buffer_bytes,
            send_buffers: Buffers::new(arena, config.send_depth, buffer_bytes)?,
            sends: Requests::new(handle, arena, config.send_depth)?,
            receive_buffers: Buffers::new(arena, config.receive_depth, buffer_bytes)?,
            inbox: Fifo::new(arena, config.receive_depth)?.into(),
            receiver: Waiter::default(),
            sender: Waiter::default(),
        })
    }

    pub(super) fn collect(rdma: &mut Rdma<'_>, connection: &Connection, queues: &mut &Self) {
        while let Some(finished) = rdma.next_finished(connection) {
            match (finished.work.operation, finished.result) {
                (Operation::Receive, Err(WorkError::Flushed)) => {
                    queues.receive_buffers.put(buffer_of(finished.work));
                }
                (Operation::Receive, _) => {
                    queues.inbox.borrow_mut().push(finished).expect("there is room for each");
                }
                _ => queues.sends.complete(finished.work.tag, finished),
            }
        }
        queues.reclaim_orphans();
        let is_closed = matches!(rdma.state(connection), State::Closed(_));
        queues.receiver.wake_if(|| is_closed || !queues.inbox.borrow().is_empty());
        queues.sender.wake();
    }

    fn reclaim_orphans(&self) {
        while let Some(finished) = self.sends.next_orphan() {
            self.send_buffers.put(buffer_of(finished.work));
        }
    }

    /// Returns whether the connection has taken it.
    fn post_receive(
        &self,
        rdma: &mut Rdma<'_>,
        connection: &Connection,
        buffer: DmaBuffer,
    ) -> bool {
        let work = Work::new(Operation::Receive, buffer, 0..self.buffer_bytes);
        rdma.post(connection, work)
            .map_err(|work| self.receive_buffers.put(buffer_of(work)))
            .is_ok()
    }
}

/// A reliable connection, which closes when it is dropped. Its receives are always posted.
///
/// Data is copied through the pool's buffers, so each message or transfer must fit one. Several can
/// be under way at once, up to the send depth. It does not notice that an idle peer has gone, so
/// wait for a message with a [`timeout`](Handle::timeout).
pub struct RdmaConnection {
    pool: &'static Pool,
    slot: usize,
    queues: &'static Queues,
    peer: SocketAddr,
    private_data: PrivateData,
}

impl RdmaConnection {
    pub(super) fn new(
        pool: &'static Pool,
        rdma: &mut Rdma<'_>,
        connection: &Connection,
        queues: &'static Queues,
    ) -> Self {
        while let Some(unread) = queues.inbox.borrow_mut().pop() {
            queues.receive_buffers.put(buffer_of(unread.work));
        }
        while queues
            .receive_buffers
            .take()
            .is_some_and(|it| queues.post_receive(rdma, connection, it))
        {}
        let private_data = *rdma.private_data(connection).unwrap_or(&[0; PRIVATE_DATA_BYTES]);
        Self { pool, slot: connection.index(), queues, peer: rdma.peer(connection), private_data }
    }

    pub(super) async fn established(mut self) -> Result<Self, Error> {
        let reply = self.until(&self.queues.sender, |rdma, connection| {
            let is_up = rdma.state(connection) == State::Established;
            is_up.then(|| Ok(*rdma.private_data(connection).unwrap_or(&[0; PRIVATE_DATA_BYTES])))
        });
        self.private_data = reply.await?;
        Ok(self)
    }

    /// The other end.
    pub fn peer_address(&self) -> SocketAddr {
        self.peer
    }

    /// What the peer said in its request, or in its reply to ours.
    pub fn private_data(&self) -> &PrivateData {
        &self.private_data
    }

    /// Waits for a message, and returns its length. One that does not fit `out` is lost.
    pub async fn receive(&self, out: &mut [u8]) -> Result<usize, Error> {
        let attempt = self.until(&self.queues.receiver, |rdma, connection| {
            let Finished { work, result } = self.queues.inbox.borrow_mut().pop()?;
            let buffer = buffer_of(work);
            let outcome = result.map_err(Error::from).and_then(|bytes| {
                out.get_mut(..bytes).ok_or(Error::TooLarge)?.copy_from_slice(&buffer[..bytes]);
                Ok(bytes)
            });
            self.queues.post_receive(rdma, connection, buffer);
            Some(outcome)
        });
        attempt.await
    }

    /// Sends a message, and waits until the peer's card has it.
    pub async fn send(&self, message: &[u8]) -> Result<(), Error> {
        self.run(Operation::Send, message, &mut []).await
    }

    /// Writes `data` into the peer's memory.
    pub async fn write(&self, to: RemoteMemory, data: &[u8]) -> Result<(), Error> {
        self.run(Operation::Write(to), data, &mut []).await
    }

    /// Fills `out` from the peer's memory.
    pub async fn read(&self, from: RemoteMemory, out: &mut [u8]) -> Result<(), Error> {
        self.run(Operation::Read(from), &[], out).await
    }

    /// Opens the first `bytes` of a closed region to this peer, and returns what to tell it.
    pub async fn open_region(
        &self,
        region: RegionId,
        bytes: usize,
        access: Access,
    ) -> Result<RemoteMemory, Error> {
        let waiter = &self.queues.sender;
        let open = self.until(waiter, |rdma, connection| {
            let is_up = rdma.state(connection) == State::Established;
            is_up.then(|| Ok(rdma.open_region(region, connection, bytes, access)?))
        });
        let remote = open.await?;
        let opened = self.until(waiter, |rdma, _| match rdma.region_state(region) {
            RegionState::Opening => None,
            RegionState::Open => Some(Ok(remote)),
            _ => Some(Err(ControlError::Invalid.into())),
        });
        opened.await
    }

    /// Closes a region that is open to this peer. Its bytes are then the service's again.
    pub async fn close_region(&self, region: RegionId) -> Result<(), Error> {
        self.pool.handle.with_context(|context| context.rdma().close_region(region));
        let closed = self.until(&self.queues.sender, |rdma, _| {
            (rdma.region_state(region) == RegionState::Closed).then_some(Ok(()))
        });
        closed.await
    }

    /// One of `data` and `out` is empty.
    async fn run(&self, operation: Operation, data: &[u8], out: &mut [u8]) -> Result<(), Error> {
        let (queues, bytes) = (self.queues, data.len().max(out.len()));
        if bytes > queues.buffer_bytes {
            return Err(Error::TooLarge);
        }
        let post = self.until(&queues.sender, |rdma, connection| {
            queues.reclaim_orphans();
            let has_room = rdma.send_room(connection) > 0;
            let mut buffer = has_room.then(|| queues.send_buffers.take())??;
            buffer[..data.len()].copy_from_slice(data);
            let request = queues.sends.open();
            let work = Work::new(operation, buffer, 0..bytes).tagged(request.tag);
            let Err(work) = rdma.post(connection, work) else { return Some(Ok(request)) };
            queues.sends.complete(request.tag, Finished { work, result: Err(WorkError::Flushed) });
            Some(Err(Error::NotPosted))
        });
        let request = post.await?;
        // If this is dropped after its completion, no later one tells a waiter about the buffer.
        let _next_sender = queues.sender.wake_on_drop();
        let Finished { work, result } = request.await;
        let buffer = buffer_of(work);
        if result.is_ok() {
            out.copy_from_slice(&buffer[..out.len()]);
        }
        queues.send_buffers.put(buffer);
        Ok(result.map(drop)?)
    }

    /// Waits until `attempt` gives an outcome, or the connection has closed.
    fn until<T>(
        &self,
        waiter: &'static Waiter,
        mut attempt: impl FnMut(&mut Rdma<'_>, &Connection) -> Option<Result<T, Error>>,
    ) -> impl Future<Output = Result<T, Error>> {
        self.pool.handle.until(move |context, waker| {
            let (rdma, mut table) = (&mut context.rdma(), self.pool.table.borrow_mut());
            let (connection, _) = table.get_mut(self.slot).expect("it is open until it is dropped");
            match (attempt(rdma, connection), rdma.state(connection)) {
                (Some(outcome), _) => Poll::Ready(outcome),
                (None, State::Closed(closure)) => Poll::Ready(Err(Error::Closed(closure))),
                (None, _) => {
                    waiter.register(waker);
                    Poll::Pending
                }
            }
        })
    }
}

impl Drop for RdmaConnection {
    fn drop(&mut self) {
        self.queues.receiver.clear();
        self.queues.sender.clear();
        self.pool.dropped.borrow_mut().insert(self.slot);
        self.pool.handle.poll_again();
    }
}
