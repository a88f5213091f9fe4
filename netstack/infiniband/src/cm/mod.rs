//! The connection manager: a table of reliable connections, and the messages that open and end them.

mod connection;
mod held;
mod messages;
mod progress;
mod terms;

use core::time::Duration;

use bareib_platform::{Arena, Fifo, Instant, OutOfMemory, counters};

use self::connection::{Connection, Phase};
pub use self::held::{Endpoint, Held};
pub use self::messages::{Signature, refuse};
pub use self::progress::{Closure, Progress};
pub use self::terms::RdmaTerms;
use crate::Psn;
use crate::management::{Datagram, Management};
use crate::verbs::{QpId, Verbs};
use crate::wire::cm::{self, CommunicationId, Exchange, RejectReason, Request, Subject};

/// How long a connection must have been silent before it gives way to another. Without this, more
/// peers than slots would only ever displace each other.
const EVICTION_SILENCE: Duration = Duration::from_secs(5);

/// How much private data a connection sends and keeps: all that a request can hold.
pub const PRIVATE_DATA_BYTES: usize = 92;

counters! {
    /// What has happened to connections.
    pub struct Counters {
        /// Connections that we asked for and got.
        cm_connected: routine,
        /// Connections that we granted.
        cm_accepted: routine,
        /// Connection requests that we refused.
        cm_refused,
        /// Connection requests of ours that were refused or never answered.
        cm_failed,
        /// Connections whose queue pair failed.
        cm_broken,
        /// Granted connections that were ended to make room for another.
        cm_evicted,
        /// Messages about no connection that we know.
        cm_unmatched,
    }
}

/// A fixed number of reliable connections.
///
/// Unless they are [`Held`], those that peers open look after themselves: they end when the peer
/// ends them, when they break, or when they have been silent the longest and another needs their
/// slot.
pub struct ConnectionManager {
    connections: &'static mut [Connection],
    /// Reused oldest first: a peer refuses a queue pair that it still remembers as connected.
    free: Fifo<usize>,
    rdma: Option<RdmaTerms>,
    signature: Signature,
    random: fastrand::Rng,
    counters: Counters,
}

impl ConnectionManager {
    /// Has `declare` reserve `count` queue pairs in a row. `seed` picks IDs and sequence numbers.
    pub fn new(
        arena: &mut Arena,
        count: usize,
        seed: u64,
        declare: &mut dyn FnMut(&mut Arena) -> Result<QpId, OutOfMemory>,
    ) -> Result<Self, OutOfMemory> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut free = Fifo::new(arena, count)?;
        // After a reboot, peers still remember the queue pairs that we used first last time.
        let first = random.usize(..count.max(1));
        (0..count).for_each(|index| _ = free.push((first + index) % count));
        Ok(Self {
            connections: arena.table(count, |arena, _| declare(arena).map(Connection::new))?,
            free,
            rdma: None,
            signature: Signature::default(),
            random,
            counters: Counters::default(),
        })
    }

    /// Makes later connections ones for RDMA. Otherwise they receive into a shared queue.
    pub fn set_rdma_terms(&mut self, terms: RdmaTerms) {
        self.rdma = Some(terms);
    }

    /// Sets the private data of later refusals and confirmations. Otherwise it is zeros.
    pub fn set_signature(&mut self, signature: Signature) {
        self.signature = signature;
    }

    /// What has happened so far.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// How many queue pairs are taken, including by connections that are opening or closing.
    pub fn in_use(&self) -> usize {
        self.connections.len() - self.free.len()
    }

    /// Ends every connection that peers have opened, and that nobody holds.
    pub fn close_incoming(&mut self) {
        let incoming = self.connections.iter_mut().filter(|it| it.is_evictable());
        incoming.for_each(|it| it.wish_to_close(Closure::Disconnected));
    }

    /// Notes that data arrived on `qp`, which also shows that our reply got through.
    #[inline]
    pub fn note_traffic(&mut self, now: Instant, qp: QpId) {
        if let Some(connection) = self.index_of(qp).map(|index| &mut self.connections[index]) {
            (connection.heard_at, connection.has_traffic) = (now, true);
        }
    }

    /// The slot of the connection that uses `qp`, if it is one of these.
    #[inline]
    pub fn index_of(&self, qp: QpId) -> Option<usize> {
        let index = usize::from(qp.0.wrapping_sub(self.connections.first()?.qp.0));
        (index < self.connections.len()).then_some(index)
    }

    /// Takes in a message. For a new request, `decide` gives the reply's private data or refuses.
    ///
    /// Call [`poll`](Self::poll) afterwards.
    pub fn receive(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        management: &mut Management,
        datagram: &Datagram,
        decide: impl FnOnce(&Request) -> Result<[u8; PRIVATE_DATA_BYTES], RejectReason>,
    ) {
        let mad = &datagram.mad;
        if mad.attribute == cm::REQUEST {
            if let Some((index, private_data)) = self.admit(now, management, datagram, decide) {
                self.connections[index].accept(private_data);
            }
            return;
        }
        let theirs = messages::ids(datagram);
        if let Some(connection) = self.named(datagram, theirs) {
            return connection.receive(now, verbs, management, datagram);
        }
        self.counters.cm_unmatched += 1;
        // The peer would otherwise keep asking about a connection that we have forgotten.
        let ids = Exchange { local_id: theirs.remote_id, remote_id: theirs.local_id };
        let reason = RejectReason::INVALID_COMMUNICATION_ID;
        let response = match mad.attribute {
            cm::DISCONNECT_REQUEST => messages::new(cm::DISCONNECT_REPLY, ids.to_bytes()),
            cm::REPLY => messages::rejection(ids, Subject::REPLY, reason, self.signature),
            _ => return,
        };
        messages::answer(management, datagram, response);
    }

    /// Takes in a message other than a request, if it is about one of these connections.
    pub fn receive_known(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        management: &mut Management,
        datagram: &Datagram,
    ) -> bool {
        let named = self.named(datagram, messages::ids(datagram));
        named.map(|it| it.receive(now, verbs, management, datagram)).is_some()
    }

    /// Advances every connection. Call it after any other call that takes `&mut self`, and
    /// whenever a queue pair has changed or `management` has had an event.
    pub fn poll(&mut self, verbs: &mut impl Verbs, management: &mut Management) {
        for (index, connection) in self.connections.iter_mut().enumerate() {
            if connection.phase != Phase::Free {
                connection.advance(verbs, management, &mut self.counters);
                if connection.phase == Phase::Free {
                    self.free.push(index).expect("there is room for every connection");
                }
            }
        }
    }

    fn named(&mut self, datagram: &Datagram, theirs: Exchange) -> Option<&mut Connection> {
        self.connections.iter_mut().find(|it| it.is_named(datagram, theirs))
    }

    /// Gives a new request a slot, with what `decide` has made of it, or else refuses it.
    fn admit<T>(
        &mut self,
        now: Instant,
        management: &mut Management,
        datagram: &Datagram,
        decide: impl FnOnce(&Request) -> Result<T, RejectReason>,
    ) -> Option<(usize, T)> {
        let request = Request::from_bytes(&datagram.mad.data);
        // A request that we have seen needs no answer: our reply is repeated until it gets through.
        if self.connections.iter().any(|it| it.was_opened_by(&request)) {
            return None;
        }
        let attributes = management.port(datagram.port).attributes();
        let admitted = terms::check(attributes, datagram, &request).and_then(|(pkey_index, _)| {
            let decision = decide(&request)?;
            // A peer that uses a queue pair again has lost the connection that we have with it.
            let stale = self.connections.iter_mut().filter(|it| it.leads_to(&request));
            stale.for_each(|it| it.wish_to_close(Closure::Disconnected));
            let index = self.claim(now).ok_or(RejectReason::NO_QUEUE_PAIR)?;
            self.connections[index].begin_incoming(now, datagram, pkey_index, request);
            Ok((index, decision))
        });
        admitted
            .inspect_err(|&reason| {
                self.counters.cm_refused += 1;
                messages::refuse_as(self.signature, management, datagram, reason);
            })
            .ok()
    }

    /// A free slot, with a fresh ID and first sequence number.
    fn claim(&mut self, now: Instant) -> Option<usize> {
        // A slot is free only once its queue pair has stopped, so make room for next time.
        if self.free.len() <= 1 && !self.connections.iter().any(Connection::is_leaving) {
            let incoming = self.connections.iter_mut().filter(|it| it.is_evictable());
            let quietest = incoming.min_by_key(|it| it.heard_at);
            if let Some(victim) = quietest.filter(|it| now - it.heard_at >= EVICTION_SILENCE) {
                victim.wish_to_close(Closure::Disconnected);
                self.counters.cm_evicted += 1;
            }
        }
        let index = self.free.pop()?;
        let connection = &mut self.connections[index];
        let id =
            CommunicationId(u32::from(self.random.u16(1..)) << 16 | u32::from(connection.qp.0));
        connection.reserve(id, Psn(0).advanced(self.random.u32(..)), self.rdma, self.signature);
        Some(index)
    }
}
