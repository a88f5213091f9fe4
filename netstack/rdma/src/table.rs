//! The life cycle of a service's connections: open, perhaps lingering, closing, released.

use bareib_platform::{Arena, IndexSet, Instant, OutOfMemory, Timers, earliest};

use crate::{Connection, Declarations, DeclareError, PoolConfig, PoolId, Rdma, State};

/// A pool's connections, each kept until the card has given back all of its work.
///
/// Each slot has a `T`, such as its buffers, which outlasts its connections. Several methods take a
/// `collect`, which must take all of a connection's [finished work](Rdma::next_finished).
pub struct ConnectionTable<T: 'static> {
    pool: PoolId,
    slots: &'static mut [Slot<T>],
    /// No connection's lingering ends before this.
    linger_due: Option<Instant>,
    deadlines: Timers,
    /// The slots that are owed a turn in this poll, and in the next.
    woken: IndexSet,
    watched: IndexSet,
    is_within_poll: bool,
}

struct Slot<T> {
    held: Option<(Connection, Phase)>,
    state: T,
}

#[derive(Clone, Copy)]
enum Phase {
    Open,
    /// The service has let go of it. It is closed at this time, unless the peer closes it first.
    Lingering(Instant),
    Closing,
}

impl<T> ConnectionTable<T> {
    /// Reserves a pool, and has `make` build the `T` of each of its slots.
    pub fn new(
        rdma: &mut Declarations<'_>,
        arena: &mut Arena,
        config: PoolConfig,
        mut make: impl FnMut(&mut Arena) -> Result<T, OutOfMemory>,
    ) -> Result<Self, DeclareError> {
        let pool = rdma.pool(arena, config)?;
        let slot = |arena: &mut Arena, _| make(arena).map(|state| Slot { held: None, state });
        Ok(Self {
            pool,
            slots: arena.table(config.connections, slot)?,
            linger_due: None,
            deadlines: Timers::new(arena, config.connections)?,
            woken: IndexSet::default(),
            watched: IndexSet::default(),
            is_within_poll: false,
        })
    }

    /// Where its connections come from.
    #[inline]
    pub fn pool(&self) -> PoolId {
        self.pool
    }

    /// Takes a connection of its pool, which counts as open. Its slot is its
    /// [index](Connection::index).
    ///
    /// # Panics
    ///
    /// If it is of another pool.
    pub fn insert(&mut self, connection: Connection) -> (&Connection, &mut T) {
        assert_eq!(connection.pool, self.pool, "the connection is of another pool");
        let Slot { held, state } = &mut self.slots[connection.index()];
        (&held.insert((connection, Phase::Open)).0, state)
    }

    /// The connection in `slot`, unless the service has closed it.
    #[inline]
    pub fn get_mut(&mut self, slot: usize) -> Option<(&Connection, &mut T)> {
        match self.slots.get_mut(slot)? {
            Slot { held: Some((connection, Phase::Open)), state } => Some((connection, state)),
            _ => None,
        }
    }

    /// The slot of the next open connection that is ready, due or watched, whose work has been
    /// collected. On the way it releases those that have closed. Call it until it gives `None`, in
    /// every poll.
    #[inline]
    pub fn next_ready(
        &mut self,
        rdma: &mut Rdma<'_>,
        mut collect: impl FnMut(&mut Rdma<'_>, &Connection, &mut T),
    ) -> Option<usize> {
        if !core::mem::replace(&mut self.is_within_poll, true) {
            if self.linger_due.is_some_and(|due| due <= rdma.now) {
                self.end_lingering(rdma, |_| false, &mut collect);
            }
            while let Some(slot) = self.watched.pop().or_else(|| self.deadlines.pop_due(rdma.now)) {
                self.woken.insert(slot);
            }
        }
        while let Some(slot) = rdma.next_ready(self.pool).or_else(|| self.woken.pop()) {
            self.woken.remove(slot);
            if self.advance(rdma, slot, &mut collect) {
                return Some(slot);
            }
        }
        self.is_within_poll = false;
        None
    }

    /// Gives an open connection a turn in the next poll, as when it waits for a disk.
    #[inline]
    pub fn watch(&mut self, slot: usize) {
        self.watched.insert(slot);
    }

    /// Replaces the time at which an open connection gets a turn even if it is not ready.
    #[inline]
    pub fn set_deadline(&mut self, slot: usize, deadline: Option<Instant>) {
        self.deadlines.set(slot, deadline);
    }

    /// Refuses or ends the connection in `slot`: at once, or when it has lingered until `linger`,
    /// which gives the peer time to take the last message and to hang up first.
    pub fn close(
        &mut self,
        rdma: &mut Rdma<'_>,
        slot: usize,
        linger: Option<Instant>,
        mut collect: impl FnMut(&mut Rdma<'_>, &Connection, &mut T),
    ) {
        let Some(Slot { held: Some((_, phase)), .. }) = self.slots.get_mut(slot) else { return };
        *phase = linger.map_or(Phase::Closing, Phase::Lingering);
        self.linger_due = earliest([self.linger_due, linger]);
        self.deadlines.set(slot, None);
        self.advance(rdma, slot, &mut collect);
    }

    /// Closes each lingering connection whose time is up, or whose `T` is done.
    #[cold]
    pub fn end_lingering(
        &mut self,
        rdma: &mut Rdma<'_>,
        is_done: impl Fn(&T) -> bool,
        mut collect: impl FnMut(&mut Rdma<'_>, &Connection, &mut T),
    ) {
        self.linger_due = None;
        for slot in 0..self.slots.len() {
            let Slot { held: Some((_, Phase::Lingering(until))), ref state } = self.slots[slot]
            else {
                continue;
            };
            if until <= rdma.now || is_done(state) {
                self.close(rdma, slot, None, &mut collect);
            } else {
                self.linger_due = earliest([self.linger_due, Some(until)]);
            }
        }
    }

    /// When [`next_ready`](Self::next_ready) is due even if no connection is ready.
    #[inline]
    pub fn poll_at(&self) -> Option<Instant> {
        earliest([self.linger_due, self.deadlines.first()])
    }

    /// Collects a connection's work, and returns whether it is open. If not, it tries to release it.
    fn advance(
        &mut self,
        rdma: &mut Rdma<'_>,
        slot: usize,
        collect: &mut impl FnMut(&mut Rdma<'_>, &Connection, &mut T),
    ) -> bool {
        let Slot { held, state } = &mut self.slots[slot];
        let Some((connection, phase)) = held else { return false };
        collect(rdma, connection, state);
        match phase {
            Phase::Open => return true,
            Phase::Lingering(_) if rdma.state(connection) == State::Established => return false,
            _ => {}
        }
        let refused = held.take().and_then(|(connection, _)| rdma.release(connection).err());
        *held = refused.map(|connection| (connection, Phase::Closing));
        false
    }
}
