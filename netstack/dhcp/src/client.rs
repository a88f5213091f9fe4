//! The client's state machine (RFC 2131, 4.4).

use core::net::Ipv4Addr;
use core::time::Duration;

use bareib_platform::{Instant, earliest};
use bareib_sockets::{OpenError, Sockets, UdpSocket};

use crate::identity::{self, HostName};
use crate::wire::{MAX_REPLY_BYTES, Query, Reply, kind};
use crate::{ClientId, Counters, Event, Lease, State};

const SERVER_PORT: u16 = 67;
const CLIENT_PORT: u16 = 68;
/// Waits double from the first to the longest, each longer by up to a quarter.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(64);
/// The shortest wait between attempts to extend a lease. The RFC's minute would leave a short
/// lease a single attempt.
const SHORTEST_RENEWAL_WAIT: Duration = Duration::from_secs(10);
/// The pause after declining an address, which a server may well offer again (RFC 2131, 3.1).
const DECLINE_PAUSE: Duration = Duration::from_secs(10);
/// A host that claims every address must not drain the server's pool (RFC 5227, 2.1.1).
const MANY_DECLINES: u64 = 10;
const LONG_DECLINE_PAUSE: Duration = Duration::from_secs(60);
/// How often an address is asked for before the search starts again.
const REQUEST_ATTEMPTS: u32 = 4;
const CONFIRM_ATTEMPTS: u32 = 2;
/// After this many unanswered searches, the log is told.
const QUIET_SEARCHES: u32 = 3;

/// A DHCP client. Its owner applies the [`lease`](Self::lease) after each [`Event`].
pub struct Dhcp {
    socket: UdpSocket,
    random: fastrand::Rng,
    id: Option<ClientId>,
    host_name: HostName,
    state: State,
    lease: Option<Lease>,
    /// The offer that is being requested, or else the last lease.
    wanted: Option<Lease>,
    transaction: u32,
    began_at: Instant,
    /// The age that the last message gave its exchange.
    seconds: u16,
    /// When the first message of this state left, and how many have.
    asked_at: Instant,
    attempts: u32,
    send_at: Option<Instant>,
    /// Refusals since the last lease.
    refusals: u32,
    counters: Counters,
}

impl Dhcp {
    /// Binds the client's port. `seed` picks transaction numbers and spreads retries.
    pub fn new(sockets: &mut Sockets, seed: u64) -> Result<Self, OpenError> {
        Self::on_interface(sockets, 0, seed)
    }

    /// The same, for one of a link's several interfaces.
    pub fn on_interface(
        sockets: &mut Sockets,
        interface: usize,
        seed: u64,
    ) -> Result<Self, OpenError> {
        Ok(Self {
            socket: sockets.bind_udp_on(interface, CLIENT_PORT)?,
            random: fastrand::Rng::with_seed(seed),
            id: None,
            host_name: HostName::new(),
            state: State::LinkDown,
            lease: None,
            wanted: None,
            transaction: 0,
            began_at: Instant::ZERO,
            seconds: 0,
            asked_at: Instant::ZERO,
            attempts: 0,
            send_at: None,
            refusals: 0,
            counters: Counters::default(),
        })
    }

    /// Servers are told the first label of `name`, as far as DNS allows its characters.
    pub fn set_host_name(&mut self, name: &str) {
        self.host_name = identity::host_name(name);
    }

    /// Starts anew, as `id`. A lease stays in use until a server refuses or replaces it.
    pub fn link_up(&mut self, now: Instant, id: ClientId) {
        // Machines that share a seed must still not share transaction numbers.
        for &byte in id.as_bytes() {
            self.random = fastrand::Rng::with_seed(self.random.u64(..) ^ u64::from(byte));
        }
        let is_known = self.id.replace(id) == Some(id) && self.lease.is_some();
        (self.wanted, self.refusals) = (self.lease.or(self.wanted), 0);
        self.begin(if is_known { State::Confirming } else { State::Selecting }, now);
    }

    /// Falls silent until the next [`link_up`](Self::link_up).
    pub fn link_down(&mut self) {
        (self.state, self.send_at) = (State::LinkDown, None);
    }

    /// Gives up the lease because another host has its address, tells the server, and searches anew.
    #[cold]
    pub fn decline(&mut self, now: Instant, sockets: &mut Sockets) {
        let Some((lease, id)) = self.lease.take().zip(self.id) else { return };
        let query = Query {
            kind: kind::DECLINE,
            transaction: self.transaction,
            seconds: 0,
            own_address: None,
            requested_address: Some(lease.address.address()),
            server: Some(lease.server),
            client_id: id.as_bytes(),
            host_name: &[],
        };
        let sent = sockets.broadcast_unaddressed(now, &self.socket, SERVER_PORT, &query.to_bytes());
        self.counters.dhcp_unsent += u64::from(sent.is_err());
        self.counters.dhcp_declines += 1;
        self.wanted = None;
        if self.state != State::LinkDown {
            let is_frequent = self.counters.dhcp_declines >= MANY_DECLINES;
            let pause = if is_frequent { LONG_DECLINE_PAUSE } else { DECLINE_PAUSE };
            self.begin(State::Selecting, now + pause);
        }
    }

    /// Takes replies and sends what is due. Call it before each [`Sockets::transmit`].
    pub fn poll(&mut self, now: Instant, sockets: &mut Sockets) -> Option<Event> {
        while sockets.has_datagram(&self.socket) {
            if let Some(event) = self.receive(now, sockets) {
                return Some(event);
            }
        }
        if let Some(lease) = self.lease.take_if(|lease| is_due(lease.expires_at, now)) {
            self.counters.dhcp_expiries += 1;
            if !matches!(self.state, State::LinkDown | State::Selecting | State::Requesting) {
                self.begin(State::Selecting, now);
            }
            return Some(Event::Expired(lease));
        }
        if is_due(self.send_at, now) { self.send(now, sockets) } else { None }
    }

    /// When [`poll`](Self::poll) next has work, other than for a reply.
    pub fn poll_at(&self) -> Option<Instant> {
        earliest([self.send_at, self.lease.and_then(|lease| lease.expires_at)])
    }

    /// The address and gateway to use now.
    pub fn lease(&self) -> Option<Lease> {
        self.lease
    }

    /// What the client is doing.
    pub fn state(&self) -> State {
        self.state
    }

    /// What has been done and dropped.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Starts a new transaction, whose first message leaves `at`.
    fn begin(&mut self, state: State, at: Instant) {
        (self.transaction, self.began_at) = (self.random.u32(..), at);
        self.enter(state, Some(at));
    }

    fn enter(&mut self, state: State, send_at: Option<Instant>) {
        (self.state, self.attempts, self.send_at) = (state, 0, send_at);
    }

    fn backoff(&mut self, failures: u32) -> Duration {
        let wait = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(failures)).min(LONGEST_WAIT);
        wait + wait * self.random.u32(..250) / 1000
    }

    #[cold]
    fn receive(&mut self, now: Instant, sockets: &mut Sockets) -> Option<Event> {
        let mut buffer = [0; MAX_REPLY_BYTES];
        let datagram = sockets.receive_datagram(&self.socket, &mut buffer)?;
        let Some(reply) = buffer.get(..datagram.bytes).and_then(Reply::parse) else {
            self.counters.dhcp_replies_unusable += 1;
            return None;
        };
        if !self.awaits(&reply) {
            self.counters.dhcp_replies_ignored += 1;
            return None;
        }
        if reply.kind == kind::NAK {
            return self.take_refusal(now);
        }
        let Some(lease) = Lease::from_reply(&reply, self.asked_at) else {
            self.counters.dhcp_replies_unusable += 1;
            return None;
        };
        self.wanted = Some(lease);
        if reply.kind == kind::OFFER {
            self.enter(State::Requesting, Some(now));
            return None;
        }
        self.counters.dhcp_leases += 1;
        self.refusals = 0;
        self.enter(State::Bound, lease.renew_at);
        let before = self.lease.replace(lease).map(|old| (old.address, old.gateway));
        let is_same = before == Some((lease.address, lease.gateway));
        Some(if is_same { Event::Renewed(lease) } else { Event::Leased(lease) })
    }

    fn awaits(&self, reply: &Reply) -> bool {
        // With no hardware address in it, only these tell our replies from others (RFC 6842).
        let is_ours = reply.transaction == self.transaction
            && self.attempts > 0
            && reply.client_id.is_none_or(|id| self.id.is_some_and(|own| own.as_bytes() == id));
        let is_verdict = matches!(reply.kind, kind::ACK | kind::NAK);
        is_ours
            && match self.state {
                State::LinkDown | State::Bound => false,
                State::Selecting => reply.kind == kind::OFFER,
                State::Requesting => {
                    let chosen = self.wanted.map(|offer| offer.server);
                    is_verdict && reply.server.is_none_or(|server| chosen == Some(server))
                }
                State::Confirming | State::Renewing | State::Rebinding => is_verdict,
            }
    }

    fn take_refusal(&mut self, now: Instant) -> Option<Event> {
        // A server that offers what it then refuses must not be asked at full speed.
        let pause = self.refusals.checked_sub(1).map(|earlier| self.backoff(earlier));
        self.refusals = self.refusals.saturating_add(1);
        self.counters.dhcp_refusals += 1;
        self.begin(State::Selecting, now + pause.unwrap_or_default());
        let refused = self.wanted.take()?.address.address();
        self.lease.take_if(|lease| lease.address.address() == refused);
        Some(Event::Refused(refused))
    }

    /// Moves on to the state that time, or silence, has led to.
    fn advance(&mut self, now: Instant) {
        let must_rebind = is_due(self.lease.and_then(|lease| lease.rebind_at), now);
        let next = match (self.state, self.attempts) {
            (State::Requesting, REQUEST_ATTEMPTS) | (State::Confirming, CONFIRM_ATTEMPTS) => {
                State::Selecting
            }
            (State::Bound | State::Renewing, _) if must_rebind => State::Rebinding,
            (State::Bound, _) => State::Renewing,
            // A lease counts from the request, so a late answer must be told from a prompt one.
            (State::Renewing | State::Rebinding, _) => self.state,
            _ => return,
        };
        let began_at = if matches!(self.state, State::Renewing | State::Rebinding) {
            self.began_at
        } else {
            now
        };
        self.begin(next, began_at);
    }

    #[cold]
    fn send(&mut self, now: Instant, sockets: &mut Sockets) -> Option<Event> {
        self.advance(now);
        let (id, state) = (self.id?, self.state);
        let held = self.lease.filter(|_| matches!(state, State::Renewing | State::Rebinding));
        let wanted = self.wanted.filter(|_| held.is_none());
        // A request must repeat the search's figure, so that relays pass it to the same servers.
        if state != State::Requesting {
            self.seconds = (now - self.began_at).as_secs().try_into().unwrap_or(u16::MAX);
        }
        let query = Query {
            kind: if state == State::Selecting { kind::DISCOVER } else { kind::REQUEST },
            transaction: self.transaction,
            seconds: self.seconds,
            own_address: held.map(|lease| lease.address.address()),
            requested_address: wanted.map(|lease| lease.address.address()),
            server: wanted.filter(|_| state == State::Requesting).map(|offer| offer.server),
            client_id: id.as_bytes(),
            host_name: &self.host_name,
        };
        let bytes = query.to_bytes();
        let (outcome, send_at) = if let Some(lease) = held {
            let (to, until) = match state {
                State::Renewing => (lease.server, lease.rebind_at),
                _ => (Ipv4Addr::BROADCAST, lease.expires_at),
            };
            let again =
                until.map(|end| end.min(now + ((end - now) / 2).max(SHORTEST_RENEWAL_WAIT)));
            (sockets.send_datagram(now, &self.socket, (to, SERVER_PORT).into(), &bytes), again)
        } else {
            let again = now + self.backoff(self.attempts);
            (sockets.broadcast_unaddressed(now, &self.socket, SERVER_PORT, &bytes), Some(again))
        };
        self.counters.dhcp_unsent += u64::from(outcome.is_err());
        if self.attempts == 0 {
            self.asked_at = now;
        }
        (self.attempts, self.send_at) = (self.attempts.saturating_add(1), send_at);
        (state == State::Selecting && self.attempts == QUIET_SEARCHES + 1)
            .then_some(Event::NoOffer(id))
    }
}

fn is_due(at: Option<Instant>, now: Instant) -> bool {
    at.is_some_and(|at| at <= now)
}
