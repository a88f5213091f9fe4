//! Accepting and making RDMA connections.

mod connection;

use core::cell::RefCell;
use core::net::SocketAddr;
use core::task::Poll;

use bareib_platform::{Fifo, IndexSet};
use bareib_rdma::{ConnectionTable, PoolConfig, PrivateData, Rdma, State};
use bareib_runtime::{Context, StartError};
use bareib_sockets::{AllowList, OpenError};

use self::connection::Queues;
pub use self::connection::RdmaConnection;
use super::executor::Source;
use super::waking::WaitQueue;
use super::{Builder, Error, Handle, place};

struct Pool {
    handle: Handle,
    table: RefCell<ConnectionTable<&'static Queues>>,
    allow: Option<AllowList>,
    /// The slots of requests that no task has accepted yet.
    requests: RefCell<Fifo<usize>>,
    acceptors: WaitQueue,
    dropped: RefCell<IndexSet>,
}

impl Pool {
    fn close(&self, rdma: &mut Rdma<'_>, slot: usize) {
        self.table.borrow_mut().close(rdma, slot, None, Queues::collect);
    }
}

impl Source for Pool {
    fn collect(&self, context: &mut Context<'_>) {
        let rdma = &mut context.rdma();
        while let Some(slot) = self.dropped.borrow_mut().pop() {
            self.close(rdma, slot);
        }
        let mut table = self.table.borrow_mut();
        while let Some(request) = rdma.next_request(table.pool()) {
            let (slot, peer) = (request.index(), rdma.peer(&request).ip());
            table.insert(request);
            if self.allow.as_ref().is_none_or(|allow| allow.contains(peer)) {
                self.requests.borrow_mut().push(slot).expect("there is room for each");
            } else {
                table.close(rdma, slot, None, Queues::collect);
            }
        }
        while table.next_ready(rdma, Queues::collect).is_some() {}
        if !self.requests.borrow().is_empty() {
            self.acceptors.wake_one();
        }
    }
}

impl Builder<'_, '_> {
    /// Reserves RDMA connections, each with a buffer of `buffer_bytes` for every unit of its send
    /// and receive depths. If the pool listens, `allow=` governs who is accepted.
    pub fn rdma(
        &mut self,
        config: PoolConfig,
        buffer_bytes: usize,
    ) -> Result<RdmaPool, StartError> {
        let (handle, allow) = (self.handle(), self.setup.node.served_peers());
        let (mut rdma, arena) = self.setup.rdma();
        let table = ConnectionTable::new(&mut rdma, arena, config, |arena| {
            let queues = Queues::new(handle, arena, config, buffer_bytes)?;
            Ok(&*place(arena, queues)?)
        })?;
        let pool = Pool {
            handle,
            table: table.into(),
            allow,
            requests: Fifo::new(arena, config.connections)?.into(),
            acceptors: WaitQueue::new(handle, arena)?,
            dropped: RefCell::default(),
        };
        self.add_source(pool).map(RdmaPool)
    }
}

/// RDMA connections. Any number of tasks can wait on it, and each request wakes one of them.
#[derive(Clone, Copy)]
pub struct RdmaPool(&'static Pool);

impl RdmaPool {
    /// Waits for a request, and grants it with `private_data`.
    pub async fn accept(&self, private_data: &PrivateData) -> RdmaConnection {
        let pool = self.0;
        let attempt = pool.handle.until(|context, waker| {
            let rdma = &mut context.rdma();
            while let Some(slot) = pool.requests.borrow_mut().pop() {
                if let Some((request, queues)) = pool.table.borrow_mut().get_mut(slot)
                    && rdma.state(request) == State::Requested
                {
                    let connection = RdmaConnection::new(pool, rdma, request, queues);
                    rdma.accept(request, private_data);
                    return Poll::Ready(connection);
                }
                pool.close(rdma, slot);
            }
            pool.acceptors.register(waker);
            Poll::Pending
        });
        attempt.await
    }

    /// Connects to a port of a host on this link. It fails at once if the pool is full.
    pub async fn connect(
        &self,
        peer: SocketAddr,
        private_data: &PrivateData,
    ) -> Result<RdmaConnection, Error> {
        let pool = self.0;
        let connection = pool.handle.with_context(|context| {
            let (rdma, mut table) = (&mut context.rdma(), pool.table.borrow_mut());
            let connection = rdma.connect(table.pool(), peer, private_data)?;
            let (connection, queues) = table.insert(connection);
            Some(RdmaConnection::new(pool, rdma, connection, queues))
        });
        connection.ok_or(OpenError::Exhausted)?.established().await
    }
}
