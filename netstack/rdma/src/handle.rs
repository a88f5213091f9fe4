//! What a service does with its connections.

use core::net::{IpAddr, SocketAddr};

use bareib_infiniband::QKey;
use bareib_infiniband::cm::{Closure, Endpoint, Progress};
use bareib_infiniband::verbs::{
    Access, ControlError, Finished, Operation, RdmaVerbs, RegionId, RegionState, RemoteMemory,
    Work, WorkError,
};
use bareib_infiniband::wire::mad::padded;
use bareib_platform::Instant;

use crate::endpoints::LOCATE_TIMEOUT;
use crate::pool::{Errand, NO_PEER, Pool, Slot};
use crate::{Endpoints, PoolId, PrivateData, State, addressing};

/// A connection. It keeps its slot in its pool until it is [released](Rdma::release).
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a connection keeps its slot until it is released"]
pub struct Connection {
    pub(crate) pool: PoolId,
    index: u16,
}

impl Connection {
    /// Its slot in its pool, which is below the pool's number of connections.
    pub fn index(&self) -> usize {
        self.index.into()
    }
}

/// A node's RDMA, for one pass of the poll loop.
pub struct Rdma<'a> {
    pub(crate) now: Instant,
    pub(crate) endpoints: &'a mut Endpoints,
    pub(crate) verbs: &'a mut dyn RdmaVerbs,
}

/// Opening and ending connections.
impl Rdma<'_> {
    /// The next connection that a peer has asked for. It is [`State::Requested`], unless the peer
    /// has given up since.
    ///
    /// The link has confirmed that the address of its [`peer`](Self::peer) is the requester's.
    pub fn next_request(&mut self, pool: PoolId) -> Option<Connection> {
        self.pool(pool).requests.pop().map(|index| Connection { pool, index: index as u16 })
    }

    /// Has a pool listen on `port` instead. Returns whether no other pool does.
    pub fn move_listener(&mut self, pool: PoolId, port: u16) -> bool {
        let holder = self.endpoints.pools.iter().position(|it| it.config.listen == Some(port));
        let is_free = holder.is_none_or(|holder| holder == usize::from(pool.0));
        if is_free {
            self.pool(pool).config.listen = Some(port);
        }
        is_free
    }

    /// Grants a request. Receives that are posted in this pass are there before the peer can send.
    pub fn accept(&mut self, connection: &Connection, private_data: &PrivateData) {
        let Pool { manager, slots, .. } = self.change(connection.pool);
        let slot = &mut slots[connection.index()];
        if let (Some(held), State::Requested) = (&slot.held, slot.state) {
            manager.accept(held, padded(*private_data));
            slot.state = State::Connecting;
        }
    }

    /// Refuses a request, and gives the peer these bytes as the reason. Like any connection, it is
    /// then to be [released](Self::release).
    pub fn refuse(&mut self, connection: &Connection, private_data: [u8; 8]) {
        let Pool { manager, slots, .. } = self.change(connection.pool);
        if let Slot { held: Some(held), state: State::Requested, .. } = &slots[connection.index()] {
            manager.set_refusal(held, private_data);
        }
        self.close(connection);
    }

    /// Asks for a connection to a port of a host on this link. `None` if the pool is full.
    pub fn connect(
        &mut self,
        pool: PoolId,
        peer: SocketAddr,
        private_data: &PrivateData,
    ) -> Option<Connection> {
        let connection = self.reserve(pool)?;
        self.send_on_errand(&connection, peer, Errand::Request(*private_data));
        Some(connection)
    }

    /// Takes a connection whose ends the two programs will tell each other, with
    /// [`own_end`](Self::own_end) and [`join`](Self::join). `None` if the pool is full.
    pub fn reserve(&mut self, pool: PoolId) -> Option<Connection> {
        let now = self.now;
        let place = self.change(pool);
        let held = place.manager.reserve(now)?;
        Some(Connection { pool, index: place.insert(held, State::Connecting, NO_PEER) as u16 })
    }

    /// On a node with two interfaces, puts a connection on the one that has `own_address`. Call it
    /// in the pass of [`connect`](Self::connect) or [`reserve`](Self::reserve).
    pub fn bind(&mut self, connection: &Connection, own_address: IpAddr) {
        self.pool(connection.pool).slots[connection.index()].own_address = own_address;
    }

    /// What to tell the peer of a connection. Known from the next pass on, with the link up.
    pub fn own_end(&self, connection: &Connection) -> Option<Endpoint> {
        self.slot(connection).own_end
    }

    /// Connects a reserved connection to `theirs`, unless that is not on the port that has the
    /// address `peer`. `theirs.mtu` and `theirs.transport` are what both have agreed on.
    ///
    /// Neither side learns when the other closes such a connection.
    pub fn join(&mut self, connection: &Connection, peer: IpAddr, theirs: Endpoint) {
        self.send_on_errand(connection, SocketAddr::new(peer, 0), Errand::Join(theirs));
    }

    /// Starts a reserved connection for datagrams that carry `key`, with no peer of its own: it takes
    /// them from anyone, and each send names its [`peer`](Work::peer).
    pub fn open_for_datagrams(&mut self, connection: &Connection, key: QKey) {
        let slot = &mut self.change(connection.pool).slots[connection.index()];
        if slot.state == State::Connecting && slot.peer == NO_PEER && !slot.has_started {
            slot.datagram_key = Some(key);
        }
    }

    /// Makes a connection that was [joined](Self::join) and is [`State::Closed`] a reserved one
    /// again, with the same [end](Self::own_end). Returns whether it has: all its work must have
    /// been collected.
    pub fn renew(&mut self, connection: &Connection) -> bool {
        let pool = self.change(connection.pool);
        let slot = &mut pool.slots[connection.index()];
        let is_idle = matches!(slot.state, State::Closed(_)) && slot.finished.is_empty();
        let (own_address, own_end) = (slot.own_address, slot.own_end);
        // Only the connection manager has ports, and it may still be talking to the peer.
        let was_joined = slot.peer.port() == 0;
        let Some(held) = slot.held.take_if(|_| is_idle && was_joined) else { return false };
        pool.manager.renew(&held);
        let index = pool.insert(held, State::Connecting, NO_PEER);
        (pool.slots[index].own_address, pool.slots[index].own_end) = (own_address, own_end);
        true
    }

    /// Where `connection` is in its life.
    #[inline]
    pub fn state(&self, connection: &Connection) -> State {
        self.slot(connection).state
    }

    /// The other end's address.
    pub fn peer(&self, connection: &Connection) -> SocketAddr {
        self.slot(connection).peer
    }

    /// The address that we have towards the peer. It is unspecified until the peer has been found.
    pub fn own_address(&self, connection: &Connection) -> IpAddr {
        self.slot(connection).own_address
    }

    /// What the peer said: in its request until that is answered, or in its reply to ours.
    pub fn private_data(&self, connection: &Connection) -> Option<&PrivateData> {
        let manager = &self.endpoints.pools[usize::from(connection.pool.0)].manager;
        match manager.progress(self.slot(connection).held.as_ref()?) {
            Progress::Offered { private_data } => addressing::own_words(private_data),
            Progress::Established { private_data, .. } => private_data.first_chunk(),
            _ => None,
        }
    }

    /// The [index](Connection::index) of a connection that has finished work, has changed its state
    /// or has a region that did. A service need not look at any other.
    #[inline]
    pub fn next_ready(&mut self, pool: PoolId) -> Option<usize> {
        self.pool(pool).ready.pop()
    }

    /// Refuses or ends a connection. Work that has not finished comes back flushed.
    pub fn close(&mut self, connection: &Connection) {
        if matches!(self.state(connection), State::Closing | State::Closed(_)) {
            return;
        }
        let Pool { manager, slots, .. } = self.change(connection.pool);
        let slot = &mut slots[connection.index()];
        slot.held.iter().for_each(|held| manager.close(held, Closure::Disconnected));
        (slot.state, slot.errand, slot.datagram_key) = (State::Closing, None, None);
    }

    /// [Closes](Self::close) a connection, and gives up its slot once it is [`State::Closed`] and
    /// all its work has been collected. Until then it is given back, to be tried again when it is
    /// next ready.
    pub fn release(&mut self, connection: Connection) -> Result<(), Connection> {
        self.close(&connection);
        let slot = self.slot(&connection);
        if !matches!(slot.state, State::Closed(_)) || !slot.finished.is_empty() {
            return Err(connection);
        }
        let Pool { manager, slots, ready, .. } = self.change(connection.pool);
        slots[connection.index()].held.take().into_iter().for_each(|held| manager.release(held));
        ready.remove(connection.index());
        Ok(())
    }

    fn send_on_errand(&mut self, connection: &Connection, peer: SocketAddr, errand: Errand) {
        let deadline = self.now + LOCATE_TIMEOUT;
        let slot = &mut self.change(connection.pool).slots[connection.index()];
        if slot.state == State::Connecting && slot.peer == NO_PEER {
            (slot.peer, slot.errand) = (peer, Some((errand, deadline)));
        }
    }

    #[inline]
    fn pool(&mut self, pool: PoolId) -> &mut Pool {
        &mut self.endpoints.pools[usize::from(pool.0)]
    }

    /// A pool, for a change that the next pass has to carry out.
    fn change(&mut self, pool: PoolId) -> &mut Pool {
        self.endpoints.review_soon();
        self.pool(pool)
    }

    #[inline]
    fn slot(&self, connection: &Connection) -> &Slot {
        &self.endpoints.pools[usize::from(connection.pool.0)].slots[connection.index()]
    }
}

/// Work.
impl Rdma<'_> {
    /// How many more sends, writes and reads `connection` takes now.
    #[inline]
    pub fn send_room(&self, connection: &Connection) -> usize {
        let depth = self.endpoints.pools[usize::from(connection.pool.0)].config.send_depth;
        let slot = self.slot(connection);
        if slot.state == State::Established { depth - slot.sends } else { 0 }
    }

    /// Hands work to the card, which learns of it at the end of the pass. It comes back, once, from
    /// [`next_finished`](Self::next_finished).
    ///
    /// It is given back at once if there is no room, the connection is in the wrong [`State`] or has
    /// just broken, its range lies outside its memory, or the transport or the peer does not offer it.
    #[inline(never)]
    pub fn post(&mut self, connection: &Connection, work: Work) -> Result<(), Work> {
        let has_send_room = self.send_room(connection) > 0;
        let pool = &mut self.endpoints.pools[usize::from(connection.pool.0)];
        let slot = &mut pool.slots[connection.index()];
        if !matches!(work.operation, Operation::Receive) {
            return match has_send_room {
                true => self.verbs.post_work(slot.qp, work).map(|()| slot.sends += 1),
                false => Err(work),
            };
        }
        let is_over = matches!(slot.state, State::Closing | State::Closed(_));
        if is_over || slot.receives == pool.config.receive_depth {
            return Err(work);
        }
        match slot.has_started {
            true => self.verbs.post_work(slot.qp, work)?,
            false => slot.finish(Finished { work, result: Err(WorkError::Flushed) }),
        }
        slot.receives += 1;
        Ok(())
    }

    /// Posts one send, write or read whose bytes are those of all `pieces`, in order: a gather or a
    /// scatter list. The first piece says what is done. Each takes room and comes back as any other
    /// work, and the pool's [`request_size`](crate::PoolConfig::request_size) bounds their number.
    pub fn post_list<const N: usize>(
        &mut self,
        connection: &Connection,
        pieces: [Work; N],
    ) -> Result<(), [Work; N]> {
        let Some(operation) = pieces.first().map(|first| first.operation) else {
            return Err(pieces);
        };
        if self.send_room(connection) < N || operation == Operation::Receive {
            return Err(pieces);
        }
        let mut list = pieces.map(|mut piece| {
            piece.operation = operation;
            Some(piece)
        });
        if !self.verbs.post_list(self.slot(connection).qp, &mut list) {
            return Err(list.map(|piece| piece.expect("the card has taken none")));
        }
        self.pool(connection.pool).slots[connection.index()].sends += N;
        Ok(())
    }

    /// Tells the card of all posts now, for a service that has more to do in this pass and wants its
    /// message on the way first. Each call may cost a register write.
    #[inline]
    pub fn flush(&mut self) {
        self.verbs.flush_work();
    }

    /// The next work to come back. Receives do so in the order they were posted, and so does the
    /// rest. Any error ends the connection.
    #[inline(never)]
    pub fn next_finished(&mut self, connection: &Connection) -> Option<Finished> {
        let slot = &mut self.pool(connection.pool).slots[connection.index()];
        if !slot.has_started && !matches!(slot.state, State::Closed(_)) {
            return None;
        }
        let finished = slot.finished.pop()?;
        match finished.work.operation {
            Operation::Receive => slot.receives -= 1,
            _ => slot.sends -= 1,
        }
        Some(finished)
    }
}

/// Regions.
impl Rdma<'_> {
    /// Opens the first `bytes` of a closed region to the peer of `connection` alone, under a new key.
    ///
    /// Tell the peer once it is [`RegionState::Open`]. It closes when the connection does.
    pub fn open_region(
        &mut self,
        region: RegionId,
        connection: &Connection,
        bytes: usize,
        access: Access,
    ) -> Result<RemoteMemory, ControlError> {
        match self.slot(connection) {
            Slot { state: State::Closing | State::Closed(_), .. } => Err(ControlError::Invalid),
            &Slot { qp, .. } => self.verbs.open_region(region, qp, bytes, access),
        }
    }

    /// Closes a region. A peer that goes on using it breaks its connection.
    pub fn close_region(&mut self, region: RegionId) {
        self.verbs.close_region(region);
    }

    /// Whether a peer can reach `region`.
    pub fn region_state(&self, region: RegionId) -> RegionState {
        self.verbs.region_state(region)
    }

    /// The bytes of a region that is closed, and that no unfinished work uses.
    pub fn region_mut(&mut self, region: RegionId) -> Option<&mut [u8]> {
        self.verbs.region_mut(region)
    }

    /// Copies bytes of a region in any state, as they are at this moment. Returns whether it has them.
    pub fn read_region(&self, region: RegionId, offset: usize, into: &mut [u8]) -> bool {
        self.verbs.read_region(region, offset, into)
    }

    /// Changes bytes of a region in any state. A peer, or work that uses them, may see half of the
    /// change. Returns whether it has them.
    pub fn write_region(&mut self, region: RegionId, offset: usize, bytes: &[u8]) -> bool {
        self.verbs.write_region(region, offset, bytes)
    }

    /// One byte of a region in any state, as it is at this moment.
    ///
    /// A peer's write raises no interrupt, so a service that watches for one must keep the loop busy.
    pub fn peek_region(&self, region: RegionId, offset: usize) -> Option<u8> {
        self.verbs.peek_region(region, offset)
    }
}
