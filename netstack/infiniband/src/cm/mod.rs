//! The connection manager: a table of reliable connections, and the messages that open and end them.

mod connection;
mod terms;

use core::time::Duration;

use bareib_platform::{Arena, Fifo, Instant, OutOfMemory, counters};

use self::connection::{Connection, Phase};
use crate::Psn;
use crate::management::{Datagram, Management, Port};
use crate::verbs::{QpConfig, QpId, QpKind, SrqId, Verbs};
use crate::wire::cm::{
    self, CommunicationId, Exchange, Reject, RejectReason, Request, ServiceId, Subject,
};
use crate::wire::mad::{AttributeId, Class, Mad, Method, leading};
use crate::wire::sa::PathRecord;

/// How long a connection must have been silent before it gives way to another. Without this, more
/// peers than places would only ever displace each other.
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

/// A connection that we asked for. It holds a queue pair until it is released.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a connection holds its queue pair until it is released"]
pub struct Outgoing(usize);

/// How far a connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// The handshake is under way.
    Connecting,
    /// It carries data.
    Established {
        /// Where to post sends.
        qp: QpId,
        /// What the peer said in its reply.
        private_data: &'a [u8; PRIVATE_DATA_BYTES],
    },
    /// It is over.
    Closed(Closure),
}

/// Why a connection is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Closure {
    /// The peer refused it.
    Rejected(RejectReason),
    /// The peer never answered.
    NoAnswer,
    /// One side ended it.
    Disconnected,
    /// Its queue pair failed.
    Broken,
}

/// A fixed number of reliable connections that receive into one shared queue.
///
/// Connections that peers open look after themselves: they end when the peer ends them, when they
/// break, or when they have been silent the longest and another needs their place.
pub struct ConnectionManager {
    connections: &'static mut [Connection],
    /// Reused oldest first: a peer refuses a queue pair that it still remembers as connected.
    free: Fifo<usize>,
    random: fastrand::Rng,
    counters: Counters,
}

impl ConnectionManager {
    /// Declares `count` queue pairs. `seed` picks IDs and sequence numbers.
    pub fn new(
        verbs: &mut impl Verbs,
        arena: &mut Arena,
        count: usize,
        send_depth: usize,
        srq: SrqId,
        seed: u64,
    ) -> Result<Self, OutOfMemory> {
        let config = QpConfig::new(QpKind::Connected(srq), send_depth, 0);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut free = Fifo::new(arena, count)?;
        // After a reboot, peers still remember the queue pairs that we used first last time.
        let first = random.usize(..count.max(1));
        (0..count).for_each(|index| _ = free.push((first + index) % count));
        Ok(Self {
            connections: arena
                .table(count, |arena, _| verbs.declare_qp(arena, config).map(Connection::new))?,
            free,
            random,
            counters: Counters::default(),
        })
    }

    /// What has happened so far.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// How many queue pairs are taken, including by connections that are opening or closing.
    pub fn in_use(&self) -> usize {
        self.connections.len() - self.free.len()
    }

    /// Asks `service` at the end of `path` for a connection. `None` if there is no room just now.
    pub fn connect(
        &mut self,
        now: Instant,
        verbs: &impl Verbs,
        port: &Port,
        path: &PathRecord,
        service: ServiceId,
        private_data: [u8; PRIVATE_DATA_BYTES],
    ) -> Option<Outgoing> {
        let attributes = port.attributes()?;
        let partition = attributes.find_pkey(path.pkey)?;
        let (index, id, psn) = self.claim(now)?;
        let connection = &mut self.connections[index];
        let request = Request {
            local_id: id,
            service,
            qpn: verbs.qpn(connection.qp),
            starting_psn: psn,
            private_data,
            ..terms::request(attributes, path)
        };
        connection.begin_outgoing(port.number(), partition, request);
        Some(Outgoing(index))
    }

    /// How far `connection` has come.
    #[inline]
    pub fn progress(&self, connection: &Outgoing) -> Progress<'_> {
        self.connections[connection.0].progress()
    }

    /// Ends `connection`, if it is not over yet, and gives up its place.
    pub fn release(&mut self, connection: Outgoing) {
        let connection = &mut self.connections[connection.0];
        (connection.is_held, connection.must_close) = (false, true);
    }

    /// Ends every connection that peers have opened.
    pub fn close_incoming(&mut self) {
        self.connections.iter_mut().for_each(|it| it.must_close |= !it.is_outgoing);
    }

    /// Notes that data arrived on `qp`, which also shows that our reply got through.
    #[inline]
    pub fn note_traffic(&mut self, now: Instant, qp: QpId) {
        let first = self.connections.first().map_or(0, |connection| connection.qp.0);
        if let Some(connection) = self.connections.get_mut(usize::from(qp.0.wrapping_sub(first))) {
            (connection.heard_at, connection.has_traffic) = (now, true);
        }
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
            let request = Request::from_bytes(&mad.data);
            if let Err(reason) = self.consider(now, verbs, management, datagram, &request, decide) {
                self.counters.cm_refused += 1;
                let ids = Exchange { remote_id: request.local_id, ..Exchange::default() };
                answer(management, datagram, rejection(ids, Subject::REQUEST, reason));
            }
            return;
        }
        let theirs = Exchange::from_bytes(&leading(&mad.data));
        if let Some(connection) =
            self.connections.iter_mut().find(|it| it.is_named(datagram, theirs))
        {
            return connection.receive(now, verbs, management, datagram);
        }
        self.counters.cm_unmatched += 1;
        // The peer would otherwise keep asking about a connection that we have forgotten.
        let ids = Exchange { local_id: theirs.remote_id, remote_id: theirs.local_id };
        let response = match mad.attribute {
            cm::DISCONNECT_REQUEST => message(cm::DISCONNECT_REPLY, ids.to_bytes()),
            cm::REPLY => rejection(ids, Subject::REPLY, RejectReason::INVALID_COMMUNICATION_ID),
            _ => return,
        };
        answer(management, datagram, response);
    }

    /// Advances every connection. Call it after any other call that takes `&mut self`, and
    /// whenever a queue pair has changed or `management` has news.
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

    fn consider(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        management: &Management,
        datagram: &Datagram,
        request: &Request,
        decide: impl FnOnce(&Request) -> Result<[u8; PRIVATE_DATA_BYTES], RejectReason>,
    ) -> Result<(), RejectReason> {
        // A request that we have seen needs no answer: our reply is repeated until it gets through.
        if self.connections.iter().any(|it| it.was_opened_by(request)) {
            return Ok(());
        }
        let attributes = management.port(datagram.port).attributes();
        let partition = terms::check(attributes, datagram, request)?;
        let private_data = decide(request)?;
        // A peer that uses a queue pair again has lost the connection that we have with it.
        for stale in self.connections.iter_mut().filter(|it| it.leads_to(request)) {
            stale.must_close = true;
        }
        let (index, id, psn) = self.claim(now).ok_or(RejectReason::NO_QUEUE_PAIR)?;
        let connection = &mut self.connections[index];
        connection.heard_at = now;
        connection.begin_incoming(verbs, datagram, partition, *request, (id, psn), private_data);
        Ok(())
    }

    /// A free place, with a fresh ID and first sequence number.
    fn claim(&mut self, now: Instant) -> Option<(usize, CommunicationId, Psn)> {
        // A place is free only once its queue pair has stopped, so make room for next time.
        if self.free.len() <= 1 && !self.connections.iter().any(Connection::is_leaving) {
            let incoming = self.connections.iter_mut().filter(|it| it.is_evictable());
            let quietest = incoming.min_by_key(|it| it.heard_at);
            if let Some(victim) = quietest.filter(|it| now - it.heard_at >= EVICTION_SILENCE) {
                victim.must_close = true;
                self.counters.cm_evicted += 1;
            }
        }
        let index = self.free.pop()?;
        let id = CommunicationId(u32::from(self.random.u16(1..)) << 16 | index as u32);
        Some((index, id, Psn(0).advanced(self.random.u32(..))))
    }
}

fn message<const N: usize>(attribute: AttributeId, body: [u8; N]) -> Mad {
    Mad::new(Class::COMMUNICATION, Method::SEND, attribute, body)
}

fn rejection(ids: Exchange, subject: Subject, reason: RejectReason) -> Mad {
    let Exchange { local_id, remote_id } = ids;
    message(cm::REJECT, Reject { local_id, remote_id, subject, reason }.to_bytes())
}

fn answer(management: &mut Management, datagram: &Datagram, response: Mad) {
    let response = Mad { transaction: datagram.mad.transaction, ..response };
    management.port_mut(datagram.port).engine.send(response, datagram.reply_to);
}
