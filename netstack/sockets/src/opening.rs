//! Listening, accepting and connecting.

use core::net::{IpAddr, SocketAddr};
use core::ops::RangeInclusive;
use core::task::Poll;
use core::time::Duration;

use bareib_platform::Instant;

use crate::connection::{Key, Owner, Slot};
use crate::table::longest_silent;
use crate::{BufferSize, Connection, OpenError, Sockets, StreamError};

/// How long a handshake may take.
pub(crate) const HANDSHAKE_LIMIT: Duration = Duration::from_secs(15);
/// The dynamic range of RFC 6335.
pub(crate) const EPHEMERAL_PORTS: RangeInclusive<u16> = 49152..=65535;

/// The port of an entry that has been given up.
pub(crate) const UNUSED: u16 = 0;

/// A port that a service listens on.
#[derive(Debug)]
pub struct Listener(pub(crate) usize);

pub(crate) struct Listening {
    pub(crate) port: u16,
    pub(crate) size: BufferSize,
    pub(crate) backlog: usize,
    tag: u32,
}

impl Sockets {
    /// Listens on `port`, on all our addresses. While `backlog` connections of one peer's address
    /// wait to be accepted, it can start no new handshake; those under way may still finish.
    ///
    /// A connection that arrives here may be [evicted](StreamError::Evicted), unless it is
    /// [protected](Self::protect).
    pub fn listen(
        &mut self,
        port: u16,
        size: BufferSize,
        backlog: usize,
    ) -> Result<Listener, OpenError> {
        if port == 0 || self.listeners.iter().any(|listening| listening.port == port) {
            return Err(OpenError::PortInUse);
        }
        let listening = Listening { port, size, backlog, tag: self.table.readiness.caller };
        if let Some(index) = self.listeners.iter().position(|it| it.port == UNUSED) {
            self.listeners[index] = listening;
            return Ok(Listener(index));
        }
        self.listeners.push(listening).map_err(|_| OpenError::Exhausted)?;
        Ok(Listener(self.listeners.len() - 1))
    }

    /// Frees the port, and resets the connections that have not been accepted.
    pub fn unlisten(&mut self, listener: Listener) {
        self.listeners[listener.0].port = UNUSED;
        for index in 0..self.table.slots.len() {
            if self.table.slots[index].owner == Owner::Listener(listener.0) {
                self.table.arrivals[listener.0].remove(index);
                self.abort(Connection(index));
            }
        }
    }

    /// Has the connections that arrive from now on take their buffers from another pool.
    pub fn resize_listener(&mut self, listener: &Listener, size: BufferSize) {
        self.listeners[listener.0].size = size;
    }

    /// Listens on `port` instead. Connections that have arrived, or are on their way, stay.
    pub fn move_listener(&mut self, listener: &Listener, port: u16) -> Result<(), OpenError> {
        let holder = self.listeners.iter().position(|listening| listening.port == port);
        if port == 0 || holder.is_some_and(|holder| holder != listener.0) {
            return Err(OpenError::PortInUse);
        }
        self.listeners[listener.0].port = port;
        Ok(())
    }

    /// A connection that has finished its handshake, from the address of which the service has the
    /// fewest. The longest silent comes first.
    #[inline]
    pub fn accept(&mut self, listener: &Listener) -> Option<Connection> {
        if self.table.arrivals[listener.0].is_empty() {
            return None;
        }
        let index = self.next_arrival(listener.0)?;
        self.table.arrivals[listener.0].remove(index);
        self.table.slots[index].owner = Owner::Service;
        Some(Connection(index))
    }

    /// Starts to connect to `peer`; see [`handshake`](Self::handshake).
    pub fn connect(
        &mut self,
        now: Instant,
        peer: SocketAddr,
        size: BufferSize,
    ) -> Result<Connection, OpenError> {
        let own = self.source_towards_host(peer.ip())?;
        // Packets carry no scope, so the key must not.
        let peer = SocketAddr::new(peer.ip(), peer.port());
        if peer.port() == 0 {
            return Err(OpenError::BadDestination);
        }
        // There are far more ports than connections, so this ends almost at once.
        let key = loop {
            let key = Key { peer, local: (own, self.random.u16(EPHEMERAL_PORTS)).into() };
            if self.table.find(&key).is_none() {
                break key;
            }
        };
        let half_open = self.table.slots_of(size).filter(|(_, slot)| slot.is_half_open());
        let index = self.table.vacancy(size).or_else(|| longest_silent(half_open));
        let index = index.ok_or(OpenError::Exhausted)?;
        self.open_slot(now, index, key, Owner::Service);
        self.table.slots[index].socket.connect(&mut self.engine, peer, key.local);
        self.touch(index);
        Ok(Connection(index))
    }

    /// Whether the connection has been established, or why it never will be.
    pub fn handshake(&self, connection: &Connection) -> Poll<Result<(), StreamError>> {
        match self.slot(connection) {
            Slot { established: true, .. } => Poll::Ready(Ok(())),
            Slot { failure: Some(cause), .. } => Poll::Ready(Err(*cause)),
            _ => Poll::Pending,
        }
    }

    pub(crate) fn open_slot(&mut self, now: Instant, index: usize, key: Key, owner: Owner) {
        self.counters.tcp_evictions += u64::from(self.table.claim(index, key));
        self.table.tags[index] = match owner {
            Owner::Listener(listener) => self.listeners[listener].tag,
            _ => self.table.readiness.caller,
        };
        let slot = &mut self.table.slots[index];
        slot.renew(now, key, owner, self.nodelay);
        slot.socket.settle_direct(&mut self.engine);
        slot.interface = self.addresses.interface_of(key.local.ip()).unwrap_or(0);
        slot.deadline = Some(now + HANDSHAKE_LIMIT);
    }

    /// The address from which we talk to `peer`, if that is a host that we can talk to.
    pub fn source_towards_host(&self, peer: IpAddr) -> Result<IpAddr, OpenError> {
        let source = self.addresses.source_for(peer).ok_or(OpenError::NoAddress)?;
        self.addresses.is_other_host(peer).then_some(source).ok_or(OpenError::BadDestination)
    }
}
