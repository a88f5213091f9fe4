//! A TCP server's clients: accepting them, their slots and deadlines, and whose turn it is.

use bareib_platform::{Arena, Instant, Next, OutOfMemory};

use crate::{Connection, Listener, PollSet, Sockets, StreamError};

/// A listener and its clients, each with a `T` that starts as its default. Idle clients cost nothing.
///
/// While all slots are taken, further clients wait in the listener's backlog. If one of those has
/// an address with at least two slots fewer than another, a connection of the other is evicted.
pub struct ConnectionTable<T: 'static> {
    poll_set: PollSet,
    slots: &'static mut [Option<Session<T>>],
    clients: usize,
}

/// One client of a [`ConnectionTable`].
#[non_exhaustive]
pub struct Session<T> {
    /// Its connection, which the table closes.
    pub connection: Connection,
    /// What the service keeps for it.
    pub state: T,
    /// When it gets a turn even if its connection is not ready. A turn at or after that time
    /// should move or clear it.
    pub deadline: Option<Instant>,
    slot: usize,
    others_from_peer: usize,
}

/// What is to become of a client after its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Turn {
    /// Its next turn comes when its connection is ready, at its deadline, or when it is woken.
    Wait,
    /// It waits for something else too, such as a disk. It gets a turn whenever the table is served.
    Watch,
    /// It has work left, and gets a turn in the next pass.
    Again,
    /// Its connection is closed, after what has been sent.
    Close,
    /// Its connection is reset.
    Abort,
}

impl<T> Session<T> {
    /// Its index in the table, which no other client has at the same time.
    #[inline]
    pub fn slot(&self) -> usize {
        self.slot
    }

    /// How many clients of the table had its address when it was accepted.
    pub fn others_from_peer(&self) -> usize {
        self.others_from_peer
    }
}

impl<T: Default> ConnectionTable<T> {
    /// A table that serves up to `slots` clients of `listener` at once.
    ///
    /// # Panics
    ///
    /// If that is more than 1024.
    pub fn new(arena: &mut Arena, listener: Listener, slots: usize) -> Result<Self, OutOfMemory> {
        let poll_set = PollSet::new(arena, listener, slots)?;
        Ok(Self { poll_set, slots: arena.defaults(slots)?, clients: 0 })
    }

    /// Calls `turn` for each client that is ready or due, and then for each new one.
    ///
    /// [`StreamError::Finished`] from `turn` closes the connection, and any other error resets it.
    #[inline]
    pub fn serve(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        mut turn: impl FnMut(&mut Sockets, &mut Session<T>) -> Result<Turn, StreamError>,
    ) -> Next {
        let (mut has_more, mut previous) = (false, None);
        self.poll_set.begin_pass(now, sockets);
        // New clients come last, so that they find the slots of those that have just left.
        while let Some(slot) = self.poll_set.next_ready(previous).or_else(|| {
            previous = Some(self.slots.len());
            self.accept(sockets)
        }) {
            previous = previous.max(Some(slot));
            let Some(session) = &mut self.slots[slot] else {
                self.poll_set.clear(slot);
                continue;
            };
            let outcome = turn(sockets, session);
            self.poll_set.set_deadline(slot, session.deadline);
            match outcome {
                Ok(Turn::Wait) => self.poll_set.clear(slot),
                Ok(Turn::Watch) => {}
                Ok(Turn::Again) => has_more = true,
                Ok(Turn::Close) | Err(StreamError::Finished) => {
                    self.close(now, sockets, slot, true)
                }
                Ok(Turn::Abort) | Err(_) => self.close(now, sockets, slot, false),
            }
        }
        sockets.make_room(self.poll_set.listener());
        if has_more { Next::Again } else { self.poll_at().into() }
    }

    /// Gives the client in `slot` a turn when the table is next served.
    #[inline]
    pub fn wake(&mut self, slot: usize) {
        if slot < self.slots.len() {
            self.poll_set.wake(slot);
        }
    }

    /// Ends the client in `slot` between turns: after what has been sent, or else with a reset.
    #[cold]
    #[inline(never)]
    pub fn close(&mut self, now: Instant, sockets: &mut Sockets, slot: usize, is_orderly: bool) {
        let Some(Session { connection, .. }) = self.slots[slot].take() else { return };
        self.clients -= 1;
        self.poll_set.set_deadline(slot, None);
        self.poll_set.clear(slot);
        if is_orderly { sockets.close(now, connection) } else { sockets.abort(connection) }
    }

    /// The first deadline of any client.
    #[inline]
    pub fn poll_at(&self) -> Option<Instant> {
        self.poll_set.poll_at()
    }

    /// How many clients it has.
    pub fn clients(&self) -> usize {
        self.clients
    }

    #[inline]
    fn accept(&mut self, sockets: &mut Sockets) -> Option<usize> {
        let has_room = self.clients < self.slots.len();
        let connection = has_room.then(|| sockets.accept(self.poll_set.listener()))??;
        Some(self.insert(sockets, connection))
    }

    #[cold]
    #[inline(never)]
    fn insert(&mut self, sockets: &mut Sockets, connection: Connection) -> usize {
        let peer = sockets.peer_address(&connection).ip();
        let peers = self.slots.iter().flatten().map(|it| sockets.peer_address(&it.connection).ip());
        let others_from_peer = peers.filter(|&it| it == peer).count();
        let slot = self.slots.iter().position(Option::is_none).expect("the table is not full");
        self.poll_set.watch(sockets, &connection, slot);
        self.slots[slot] = Some(Session {
            connection,
            state: T::default(),
            deadline: None,
            slot,
            others_from_peer,
        });
        self.clients += 1;
        slot
    }
}
