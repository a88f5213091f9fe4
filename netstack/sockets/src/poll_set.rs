//! Which of a service's clients need a turn, so that the idle ones cost nothing.

use bareib_platform::{Arena, IndexSet, Instant, OutOfMemory, Timers};

use crate::table::Watcher;
use crate::{Connection, Listener, Sockets};

/// A listener, and the slots of the clients that its service has accepted. It is what a
/// [`ConnectionTable`](crate::ConnectionTable) is built on, and the listeners of `async` tasks.
///
/// A slot is ready from when it is taken, its connection changes or its deadline comes, until the
/// service [clears](Self::clear) it.
#[derive(Debug)]
pub struct PollSet {
    listener: Listener,
    ready: IndexSet,
    deadlines: Timers,
}

impl PollSet {
    /// A poll set for the slots below `slots`.
    ///
    /// # Panics
    ///
    /// If there are more than 1024.
    pub fn new(arena: &mut Arena, listener: Listener, slots: usize) -> Result<Self, OutOfMemory> {
        assert!(slots <= IndexSet::CAPACITY, "there cannot be so many connections");
        Ok(Self { listener, ready: IndexSet::default(), deadlines: Timers::new(arena, slots)? })
    }

    /// Where its clients come from.
    #[inline]
    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// Notes that `connection` has taken `slot`.
    pub fn watch(&mut self, sockets: &mut Sockets, connection: &Connection, slot: usize) {
        sockets.table.watch(connection.0, Watcher { listener: self.listener.0, slot });
        self.ready.insert(slot);
    }

    /// Wakes a slot for an event that does not come over TCP.
    #[inline]
    pub fn wake(&mut self, slot: usize) {
        self.ready.insert(slot);
    }

    /// Wakes the slots whose connections are ready, or whose deadline has come.
    #[inline]
    pub fn begin_pass(&mut self, now: Instant, sockets: &mut Sockets) {
        while let Some(slot) =
            sockets.table.ready[self.listener.0].pop().or_else(|| self.deadlines.pop_due(now))
        {
            self.ready.insert(slot);
        }
    }

    /// The first slot that is ready, of those after `previous`. It may be vacant.
    #[inline]
    pub fn next_ready(&self, previous: Option<usize>) -> Option<usize> {
        self.ready.first_from(previous.map_or(0, |slot| slot + 1))
    }

    /// Ends the turns of a slot that is vacant, or that waits only for its peer or its deadline.
    #[inline]
    pub fn clear(&mut self, slot: usize) {
        self.ready.remove(slot);
    }

    /// Replaces a slot's deadline.
    #[inline]
    pub fn set_deadline(&mut self, slot: usize, deadline: Option<Instant>) {
        self.deadlines.set(slot, deadline);
    }

    /// The first deadline.
    #[inline]
    pub fn poll_at(&self) -> Option<Instant> {
        self.deadlines.first()
    }
}
