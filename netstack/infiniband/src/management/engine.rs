//! Transactions on QP1: sends, repeats, and pairs responses with their requests.
//!
//! Path look-ups, multicast joins and the connection manager are all clients of this one engine.

use core::task::Poll;
use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory, earliest};

use super::description::is_ping;
use super::queue::MadQueue;
use super::{Counters, PortAttributes};
use crate::verbs::{Completion, Destination, Event, QpId, QpKind, Verbs};
use crate::wire::mad::{Class, Mad, Method, Status, TransactionId};
use crate::{PKey, PortNumber, QKey};

const MAX_TRANSACTIONS: usize = 256;
/// The most that wait for the subnet administrator, so that its silence stops nothing else.
const MAX_ADMINISTRATION_TRANSACTIONS: usize = 64;
/// The wait after each attempt. The first is short, because a manager that has only just made the
/// port active often cannot reach it yet.
const WAITS_MS: [u64; 7] = [100, 200, 400, 800, 1000, 1000, 1000];

/// An open request. It holds its slot until its outcome is taken or it is cancelled.
#[derive(Debug)]
#[must_use = "a transaction holds its slot until it is finished or cancelled"]
pub struct Transaction(usize);

/// Every attempt of a request went unanswered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no answer")]
pub struct NoAnswer;

/// A datagram that answers no request of ours.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Datagram {
    /// What arrived.
    pub mad: Mad,
    /// Where.
    pub port: PortNumber,
    /// The way back to its sender.
    pub reply_to: Destination,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Free,
    /// To be sent once, and then forgotten.
    Once,
    Open {
        attempts: usize,
        due: Instant,
    },
    /// The entry's datagram is now the response.
    Answered,
    Unanswered,
}

#[derive(Default)]
struct Entry {
    state: State,
    mad: Mad,
    destination: Destination,
}

/// The transactions of one port.
pub struct MadEngine {
    queue: MadQueue,
    entries: &'static mut [Entry],
    last_id: u64,
    due: Option<Instant>,
    /// Whether something is due that the send queue had no room for.
    is_backlogged: bool,
    has_changed: bool,
    dropped: u64,
}

impl MadEngine {
    pub(super) fn new(
        verbs: &mut impl Verbs,
        arena: &mut Arena,
        port: PortNumber,
        seed: u64,
    ) -> Result<Self, OutOfMemory> {
        let kind = QpKind::GeneralServices(port);
        Ok(Self {
            queue: MadQueue::new(verbs, arena, port, kind, QKey::GENERAL_SERVICES)?,
            entries: arena.defaults(MAX_TRANSACTIONS)?,
            last_id: seed,
            due: None,
            is_backlogged: false,
            has_changed: false,
            dropped: 0,
        })
    }

    /// An ID that no recent transaction has had.
    pub fn new_id(&mut self) -> TransactionId {
        self.last_id = self.last_id.wrapping_add(1);
        TransactionId(self.last_id)
    }

    /// Sends `mad` again and again, for about four seconds, until its response arrives.
    ///
    /// `None` if too many transactions are open.
    pub fn request(&mut self, mad: Mad, destination: Destination) -> Option<Transaction> {
        let is_administration = |mad: &Mad| mad.class == Class::SUBNET_ADMINISTRATION;
        let open =
            self.entries.iter().filter(|it| it.state != State::Free && is_administration(&it.mad));
        if is_administration(&mad) && open.count() >= MAX_ADMINISTRATION_TRANSACTIONS {
            return None;
        }
        self.insert(State::Open { attempts: 0, due: Instant::ZERO }, mad, destination)
            .map(Transaction)
    }

    /// Sends `mad` once. If there is no room it is dropped and counted, as the wire might drop it.
    pub fn send(&mut self, mad: Mad, destination: Destination) {
        self.dropped += u64::from(self.insert(State::Once, mad, destination).is_none());
    }

    /// The outcome of the transaction in `open`, which is taken out once there is one.
    pub fn finish(&mut self, open: &mut Option<Transaction>) -> Poll<Result<Mad, NoAnswer>> {
        let outcome = match open.as_ref().map(|transaction| &self.entries[transaction.0]) {
            Some(Entry { state: State::Answered, mad, .. }) => Ok(*mad),
            Some(Entry { state: State::Unanswered, .. }) => Err(NoAnswer),
            _ => return Poll::Pending,
        };
        self.cancel(open);
        Poll::Ready(outcome)
    }

    /// Ends the transaction in `open`, if there is one.
    pub fn cancel(&mut self, open: &mut Option<Transaction>) {
        if let Some(Transaction(index)) = open.take() {
            self.entries[index].state = State::Free;
        }
    }

    /// Makes no further attempt before `until`.
    pub(crate) fn postpone(&mut self, transaction: &Transaction, until: Instant) {
        if let State::Open { due, .. } = &mut self.entries[transaction.0].state {
            *due = until.max(*due);
        }
    }

    #[inline]
    pub(super) fn qp(&self) -> QpId {
        self.queue.qp
    }

    pub(super) fn open_transactions(&self) -> usize {
        self.entries.iter().filter(|entry| entry.state != State::Free).count()
    }

    pub(super) fn handle_event(&mut self, event: &Event) {
        if self.queue.handle_event(event) {
            self.due = Some(Instant::ZERO);
        }
    }

    pub(super) fn complete(
        &mut self,
        completion: Completion,
        attributes: Option<&PortAttributes>,
        counters: &mut Counters,
    ) -> Option<Datagram> {
        if self.is_backlogged {
            self.due = Some(Instant::ZERO);
        }
        let (bytes, arrival) = self.queue.complete(completion, counters)?;
        let mad = Mad::from_bytes(&bytes);
        let (lid, qpn) = (arrival.source_lid, arrival.source_qpn);
        let mut reply_to =
            Destination::new(lid, qpn, QKey::GENERAL_SERVICES, arrival.service_level);
        let pkey = attributes.and_then(|it| it.pkeys.get(usize::from(arrival.pkey_index)));
        reply_to.pkey = pkey.copied().unwrap_or(PKey::DEFAULT);

        if mad.base_version != Mad::BASE_VERSION || !lid.is_unicast() {
            counters.mad_malformed += 1;
        } else if mad.method.is_response() {
            counters.mad_unmatched += u64::from(!self.pair(&mad, &reply_to));
        } else if is_served(&mad) {
            return Some(Datagram { mad, port: self.queue.port, reply_to });
        } else {
            counters.mad_unsupported += 1;
            if matches!(mad.method, Method::GET | Method::SET) {
                self.send(mad.response(Status::UNSUPPORTED_ATTRIBUTE), reply_to);
            }
        }
        None
    }

    /// Returns whether a transaction has ended.
    #[inline]
    pub(super) fn poll(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        counters: &mut Counters,
    ) -> bool {
        self.queue.maintain(now, verbs);
        if self.due.take_if(|due| *due <= now).is_some() {
            self.send_due(now, verbs, counters);
        }
        counters.mad_no_room += core::mem::take(&mut self.dropped);
        core::mem::take(&mut self.has_changed)
    }

    pub(super) fn poll_at(&self) -> Option<Instant> {
        earliest([self.queue.maintain_at, self.due])
    }

    fn insert(&mut self, state: State, mad: Mad, destination: Destination) -> Option<usize> {
        let index = self.entries.iter().position(|entry| entry.state == State::Free)?;
        self.entries[index] = Entry { state, mad, destination };
        self.due = Some(Instant::ZERO);
        Some(index)
    }

    /// Returns whether `response` belongs to an open request.
    fn pair(&mut self, response: &Mad, sender: &Destination) -> bool {
        let Some(entry) = self.entries.iter_mut().find(|entry| {
            matches!(entry.state, State::Open { .. })
                && (entry.mad.transaction, entry.mad.class)
                    == (response.transaction, response.class)
                && entry.destination.lid == sender.lid
        }) else {
            return false;
        };
        // A busy responder is simply asked again when the wait is over.
        if response.status != Status::BUSY {
            (entry.state, entry.mad, self.has_changed) = (State::Answered, *response, true);
        }
        true
    }

    fn send_due(&mut self, now: Instant, verbs: &mut impl Verbs, counters: &mut Counters) {
        self.is_backlogged = false;
        for entry in self.entries.iter_mut() {
            let next = match entry.state {
                State::Once => State::Free,
                State::Open { attempts, due } if due <= now => match WAITS_MS.get(attempts) {
                    Some(&wait) => State::Open {
                        attempts: attempts + 1,
                        due: now + Duration::from_millis(wait),
                    },
                    None => State::Unanswered,
                },
                State::Open { due, .. } => {
                    self.due = earliest([self.due, Some(due)]);
                    continue;
                }
                State::Free | State::Answered | State::Unanswered => continue,
            };
            if next == State::Unanswered {
                counters.mad_timeouts += 1;
                self.has_changed = true;
            } else if !self.queue.send(verbs, &entry.mad.to_bytes(), &entry.destination)
                && self.queue.has_sends_out()
            {
                // A completion will make room. Without one to wait for, the attempt counts as lost.
                self.is_backlogged = true;
                continue;
            }
            entry.state = next;
            if let State::Open { attempts, due } = next {
                counters.mad_retries += u64::from(attempts > 1);
                self.due = earliest([self.due, Some(due)]);
            }
        }
    }
}

fn is_served(request: &Mad) -> bool {
    match request.class {
        Class::COMMUNICATION => {
            request.method == Method::SEND && request.class_version == request.class.version()
        }
        Class::PERFORMANCE => matches!(request.method, Method::GET | Method::SET),
        _ => is_ping(request),
    }
}
