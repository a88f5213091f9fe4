//! Which of a service's clients need a turn, so that the idle ones cost nothing.

use bareib_platform::{Arena, IndexSet, Instant, OutOfMemory, Timers};

use crate::table::Watcher;
use crate::{Connection, Listener, Sockets};

/// A listener, and the seats of the clients that its service has accepted.
///
/// A seat is awake from when it is taken, its connection has news or its deadline comes, until the
/// service lets it [`rest`](Self::rest).
#[derive(Debug)]
pub struct Agenda {
    listener: Listener,
    awake: IndexSet,
    deadlines: Timers,
}

impl Agenda {
    /// An agenda for the seats below `seats`.
    ///
    /// # Panics
    ///
    /// If there are more than 1024.
    pub fn new(arena: &mut Arena, listener: Listener, seats: usize) -> Result<Self, OutOfMemory> {
        assert!(seats <= IndexSet::CAPACITY, "there cannot be so many connections");
        Ok(Self { listener, awake: IndexSet::default(), deadlines: Timers::new(arena, seats)? })
    }

    /// Where its clients come from.
    #[inline]
    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// Notes that `connection` has taken `seat`.
    pub fn seat(&mut self, sockets: &mut Sockets, connection: &Connection, seat: usize) {
        sockets.table.watch(connection.0, Watcher { listener: self.listener.0, seat });
        self.awake.insert(seat);
    }

    /// Wakes a seat whose news does not come over TCP.
    #[inline]
    pub fn wake(&mut self, seat: usize) {
        self.awake.insert(seat);
    }

    /// Wakes the seats that have news, or whose deadline has come.
    #[inline]
    pub fn begin_pass(&mut self, now: Instant, sockets: &mut Sockets) {
        while let Some(seat) =
            sockets.table.news[self.listener.0].pop().or_else(|| self.deadlines.pop_due(now))
        {
            self.awake.insert(seat);
        }
    }

    /// The first seat that is awake, of those after `previous`. It may be vacant.
    #[inline]
    pub fn next_turn(&self, previous: Option<usize>) -> Option<usize> {
        self.awake.first_from(previous.map_or(0, |seat| seat + 1))
    }

    /// Ends the turns of a seat that is vacant, or that waits only for its peer or its deadline.
    #[inline]
    pub fn rest(&mut self, seat: usize) {
        self.awake.remove(seat);
    }

    /// Replaces a seat's deadline.
    #[inline]
    pub fn set_deadline(&mut self, seat: usize, deadline: Option<Instant>) {
        self.deadlines.set(seat, deadline);
    }

    /// The first deadline.
    #[inline]
    pub fn poll_at(&self) -> Option<Instant> {
        self.deadlines.first()
    }
}
