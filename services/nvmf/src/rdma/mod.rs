//! The RDMA transport.
//!
//! The card moves data between the host's memory and the very buffers that the drive uses, and a
//! write that comes in its capsule goes to the drive from there. No memory of ours is ever opened to
//! a host.

mod link;
mod terms;

use bareib_platform::{Arena, Instant};
use bareib_rdma::{Connection, ConnectionTable, Declarations, DeclareError, PoolConfig, Rdma};
use bareib_sockets::Sockets;
use bareib_storage::Transports;

use self::link::{Link, SEND_DEPTH};
use self::terms::Rejection;
use crate::PORT;
use crate::context::{Context, Origin};
use crate::queue::{Phase, Queue, RDMA_DEPTH};
use crate::queues::{Carrier, Queues};

/// A queue with its buffers, and a generous share of the card's rings and records for each entry.
pub(crate) const QUEUE_BYTES: usize =
    size_of::<Queue>() + Queue::RDMA_BYTES + (SEND_DEPTH + RDMA_DEPTH) * 384;
/// Connections beyond the queues, so that a host which finds none is told why.
const SPARE_CONNECTIONS: usize = 4;

pub(crate) struct Transport {
    connections: ConnectionTable<Link>,
}

impl Transport {
    pub(crate) fn new(
        rdma: &mut Declarations<'_>,
        arena: &mut Arena,
        queues: usize,
    ) -> Result<Self, DeclareError> {
        let mut config = PoolConfig::new(queues + SPARE_CONNECTIONS, SEND_DEPTH, RDMA_DEPTH);
        (config.listen, config.rnr_retry_forever) = (Some(PORT), true);
        Ok(Self { connections: ConnectionTable::new(rdma, arena, config, Link::new)? })
    }

    #[inline]
    pub(crate) fn wake(&mut self, slot: usize) {
        self.connections.watch(slot);
    }

    #[inline]
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.connections.poll_at()
    }

    /// Gives a turn to each connection that is ready, due or woken, and answers new requests.
    #[inline]
    pub(crate) fn serve(
        &mut self,
        context: &mut Context<'_>,
        (rdma, sockets): (&mut Rdma<'_>, &Sockets),
        queues: &mut Queues,
    ) {
        while let Some(slot) = self.connections.next_ready(rdma, collector(context, queues)) {
            let Some((connection, link)) = self.connections.get_mut(slot) else { continue };
            let (index, queue) = (link.queue, &mut queues.slots[link.queue]);
            link.serve(context, (rdma, connection), queue);
            if queue.phase == Phase::Ended {
                queues.close(context, index);
                self.connections.close(rdma, slot, None, collector(context, queues));
            } else {
                self.connections.set_deadline(slot, queue.poll_at());
            }
        }
        while let Some(connection) = rdma.next_request(self.connections.pool()) {
            self.answer(context, (rdma, sockets), queues, connection);
        }
    }

    #[cold]
    fn answer(
        &mut self,
        context: &mut Context<'_>,
        (rdma, sockets): (&mut Rdma<'_>, &Sockets),
        queues: &mut Queues,
        connection: Connection,
    ) {
        let (slot, own) = (connection.index(), rdma.own_address(&connection));
        let origin = Origin {
            transport: Transports::NVME_RDMA,
            peer: rdma.peer(&connection).ip(),
            local: (own, PORT).into(),
            other_address: sockets.other_addresses(own).next(),
        };
        let (connection, link) = self.connections.insert(connection);
        // Without its words, the host has given up already.
        let granted = match rdma.private_data(connection).map(terms::reply) {
            Some(Ok(reply)) => queues
                .open(context, origin, Carrier::Rdma(slot))
                .map(|it| (it, reply))
                .ok_or(Rejection::NoResources),
            Some(Err(rejection)) => {
                context.target.counters.nvmf_connects_refused += 1;
                context.log(&origin, format_args!("refused: {rejection}"));
                Err(rejection)
            }
            None => Err(Rejection::NoResources),
        };
        match granted {
            Ok((index, reply)) => {
                rdma.accept(connection, &reply);
                link.open((rdma, connection), &mut queues.slots[index]);
                context.target.woken.insert(index);
            }
            Err(rejection) => {
                rdma.refuse(connection, rejection.to_bytes());
                self.connections.close(rdma, slot, None, collector(context, queues));
            }
        }
    }
}

#[inline]
fn collector(
    context: &mut Context<'_>,
    queues: &mut Queues,
) -> impl FnMut(&mut Rdma<'_>, &Connection, &mut Link) {
    |rdma, connection, link| {
        while let Some(finished) = rdma.next_finished(connection) {
            link.take_back(context, &mut queues.slots[link.queue], finished);
        }
    }
}
