//! The TCP transport. Bulk data is copied once, between a packet and a storage buffer.

mod pdu;
mod receiver;
mod sender;

use core::time::Duration;

use bareib_platform::{Arena, Instant, Next, OutOfMemory, earliest};
use bareib_sockets::{
    BufferSize, Connection, ConnectionTable, OpenError, Sockets, StreamError, Turn,
};
use bareib_storage::Transports;

use self::receiver::Receiver;
use self::sender::Sender;
use crate::context::{Context, Origin};
use crate::queue::{End, Phase, Queue};
use crate::queues::{Carrier, Queues};
use crate::{DISCOVERY_PORT, PORT};

/// How many hosts the discovery port serves at once.
pub(crate) const DISCOVERY_CONNECTIONS: usize = 4;
/// Bulk connections that no queue is promised, so that logins and discovery always find one.
const RESERVED_CONNECTIONS: usize = 2;
const BACKLOG: usize = 64;
/// What one connection may take in during a pass.
const BUDGET_BYTES: usize = 1 << 20;
/// How long a host may take over a PDU that it has begun, or over one that we send.
const STALL_LIMIT: Duration = Duration::from_secs(30);

/// How many queues its connections can need.
pub(crate) fn queues(sockets: &Sockets) -> usize {
    sockets.max_connections(BufferSize::Bulk) + DISCOVERY_CONNECTIONS
}

pub(crate) struct Transport {
    /// For [`PORT`] and for [`DISCOVERY_PORT`].
    listeners: [ConnectionTable<Option<Link>>; 2],
}

impl Transport {
    pub(crate) fn new<E: From<OutOfMemory> + From<OpenError>>(
        arena: &mut Arena,
        sockets: &mut Sockets,
    ) -> Result<Self, E> {
        let slots = sockets.max_connections(BufferSize::Bulk);
        let main =
            ConnectionTable::new(arena, sockets.listen(PORT, BufferSize::Bulk, BACKLOG)?, slots)?;
        let discovery = sockets.listen(DISCOVERY_PORT, BufferSize::Small, DISCOVERY_CONNECTIONS)?;
        Ok(Self {
            listeners: [main, ConnectionTable::new(arena, discovery, DISCOVERY_CONNECTIONS)?],
        })
    }

    #[inline]
    pub(crate) fn wake(&mut self, listener: usize, slot: usize) {
        self.listeners[listener].wake(slot);
    }

    #[inline]
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        earliest(self.listeners.iter().map(ConnectionTable::poll_at))
    }

    /// Gives a turn to each connection that is ready, due or woken. Returns whether there is more to do at once.
    #[inline]
    pub(crate) fn serve(
        &mut self,
        context: &mut Context<'_>,
        sockets: &mut Sockets,
        queues: &mut Queues,
    ) -> bool {
        let mut has_more = false;
        for (listener, table) in self.listeners.iter_mut().enumerate() {
            let next = table.serve(context.now, sockets, |sockets, client| {
                let (carrier, connection) =
                    (Carrier::Tcp(listener, client.slot()), &client.connection);
                if client.state.is_none() {
                    client.state = Link::open(context, (sockets, connection), queues, carrier);
                }
                let Some(link) = &mut client.state else { return Ok(Turn::Abort) };
                let queue = &mut queues.slots[link.queue];
                let outcome = link.exchange(context, (sockets, connection), queue);
                if let (Ok(has_more), true) = (outcome, queue.phase != Phase::Ended) {
                    client.deadline = earliest([link.receive_due, link.send_due, queue.poll_at()]);
                    return Ok(if has_more { Turn::Again } else { Turn::Wait });
                }
                if let Some(fault) = link.receiver.fault {
                    link.sender.terminate(sockets, connection, fault, link.receiver.common());
                }
                link.sender.abandon(context, queue);
                queues.close(context, link.queue);
                // Unless it has to hear why, a host that may be gone is not worth its connection's wait.
                let is_orderly =
                    link.receiver.fault.is_some() || sockets.unacknowledged(connection) == 0;
                Ok(if is_orderly { Turn::Close } else { Turn::Abort })
            });
            has_more |= next == Next::Again;
        }
        has_more
    }
}

/// How far a connection's PDUs have got.
struct Link {
    queue: usize,
    receiver: Receiver,
    sender: Sender,
    /// Each is for a whole PDU, so that a trickle does not extend it.
    receive_due: Option<Instant>,
    send_due: Option<Instant>,
    is_protected: bool,
}

impl Link {
    #[cold]
    fn open(
        context: &mut Context<'_>,
        (sockets, connection): (&mut Sockets, &Connection),
        queues: &mut Queues,
        carrier: Carrier,
    ) -> Option<Self> {
        let local = sockets.local_address(connection);
        let origin = Origin {
            transport: Transports::NVME_TCP,
            peer: sockets.peer_address(connection).ip(),
            local,
            other_address: sockets.other_addresses(local.ip()).next(),
        };
        let queue = queues.open(context, origin, carrier)?;
        let usage = context.target.usage(origin.transport);
        usage.capacity =
            usage.in_use + sockets.vacancies(BufferSize::Bulk).saturating_sub(RESERVED_CONNECTIONS);
        sockets.set_nodelay(connection);

        let (receiver, sender) = (Receiver::new(), Sender::new());
        Some(Self {
            queue,
            receiver,
            sender,
            receive_due: None,
            send_due: None,
            is_protected: false,
        })
    }

    /// Moves what can be moved. Returns whether there is more to do at once.
    #[inline]
    fn exchange(
        &mut self,
        context: &mut Context<'_>,
        (sockets, connection): (&mut Sockets, &Connection),
        queue: &mut Queue,
    ) -> Result<bool, StreamError> {
        // What is sent frees buffers, and commands that have waited get those before a new write can.
        self.send(context, (sockets, connection), queue)?;
        queue.start_pieces(context);
        let (mut budget, mut is_held_up) = (BUDGET_BYTES, false);
        while !is_held_up {
            let taken = sockets.receive_with(connection, |bytes| {
                let taken = self.receiver.feed(context, queue, bytes, &mut budget);
                is_held_up = taken < bytes.len();
                taken
            })?;
            if taken == 0 {
                break;
            }
        }
        queue.advance(context);
        self.send(context, (sockets, connection), queue)?;
        // A connection that failed while we were not reading gives no other sign.
        if is_held_up {
            sockets.send_room(connection)?;
        }
        if !self.is_protected && queue.has_export(context) {
            sockets.protect(connection);
            self.is_protected = true;
        }

        let now = context.now;
        let renew = |due: &mut Option<Instant>, is_waiting: bool, has_advanced: bool| {
            *due = is_waiting.then(|| due.filter(|_| !has_advanced).unwrap_or(now + STALL_LIMIT));
            due.is_some_and(|due| due <= now)
        };
        // It is no fault of the host's that we have no buffer for its data.
        let is_owed = self.receiver.is_within_pdu() && !is_held_up;
        if renew(&mut self.receive_due, is_owed, core::mem::take(&mut self.receiver.has_advanced)) {
            queue.end(context, End::TooSlow("finish a PDU"));
        }
        if renew(
            &mut self.send_due,
            self.sender.is_within_pdu(),
            core::mem::take(&mut self.sender.has_advanced),
        ) {
            queue.end(context, End::TooSlow("take a PDU"));
        }
        Ok(budget == 0)
    }

    #[inline]
    fn send(
        &mut self,
        context: &mut Context<'_>,
        (sockets, connection): (&mut Sockets, &Connection),
        queue: &mut Queue,
    ) -> Result<(), StreamError> {
        match self.receiver.terms.filter(|_| queue.phase != Phase::Ended) {
            Some(terms) => self.sender.send(context, (sockets, connection), queue, terms),
            None => Ok(()),
        }
    }
}
