//! All connections: finding one, claiming a free one, and who gets to send next.

use core::iter;
use core::ops::Range;

use bareib_platform::{Arena, Fifo, IndexSet, Instant, OutOfMemory, Timers, earliest};
use heapless::index_map::FnvIndexMap;

use crate::connection::{Key, Owner, Slot};
use crate::readiness::Readiness;
use crate::sockets::MAX_LISTENERS;
use crate::{BufferSize, Config, StreamError};

/// The most connections in all pools together.
pub(crate) const MAX_CONNECTIONS: usize = IndexSet::CAPACITY;

/// The slot of a [`PollSet`](crate::PollSet) that is woken when a connection is ready.
#[derive(Clone, Copy)]
pub(crate) struct Watcher {
    pub(crate) listener: usize,
    pub(crate) slot: usize,
}

pub(crate) struct Table {
    pub(crate) slots: &'static mut [Slot],
    by_key: FnvIndexMap<Key, u16, MAX_CONNECTIONS>,
    /// The slot last found. Packets come in runs, so this saves most of the hashing.
    recent: usize,
    /// Connections that may have something to send. Each is in here at most once.
    pub(crate) queue: Fifo<usize>,
    /// No connection's timer is due before this.
    pub(crate) next_timer: Option<Instant>,
    /// For each slot, a time by which it is looked at. A deadline that moves later, as most do with
    /// each packet, leaves it alone.
    timers: Timers,
    free: IndexSet,
    /// For each listener, the slots that have finished their handshake and wait to be accepted.
    pub(crate) arrivals: [IndexSet; MAX_LISTENERS],
    /// For each listener, the slots of its poll set that are ready.
    pub(crate) ready: [IndexSet; MAX_LISTENERS],
    watchers: &'static mut [Option<Watcher>],
    /// For each slot, the tag of its user.
    pub(crate) tags: &'static mut [u32],
    pub(crate) readiness: Readiness,
    /// Bulk slots come first, then small ones, then tiny ones.
    first_small: usize,
    first_tiny: usize,
    pub(crate) visits: u64,
}

impl Table {
    pub(crate) fn new(arena: &mut Arena, config: &Config) -> Result<Self, OutOfMemory> {
        // A connection takes the first free slot of its size, so the wide ones come before the rest.
        let pools = [
            (BufferSize::Bulk, config.wide),
            (BufferSize::Bulk, config.bulk),
            (BufferSize::Small, config.small),
            (BufferSize::Tiny, config.tiny),
        ];
        let count = pools.iter().map(|(_, pool)| pool.connections).sum();
        assert!(count <= MAX_CONNECTIONS, "at most {MAX_CONNECTIONS} connections");
        let mut kinds = pools.into_iter().flat_map(|kind| iter::repeat_n(kind, kind.1.connections));
        let first_small = config.wide.connections + config.bulk.connections;
        let first_tiny = first_small + config.small.connections;
        let mut free = IndexSet::default();
        (0..count).for_each(|index| free.insert(index));
        Ok(Self {
            slots: arena.table(count, |arena, _| {
                let (size, pool) = kinds.next().expect("the count is that of the kinds");
                Slot::new(arena, size, pool)
            })?,
            by_key: FnvIndexMap::new(),
            recent: 0,
            queue: Fifo::new(arena, count)?,
            next_timer: None,
            timers: Timers::new(arena, count)?,
            free,
            arrivals: Default::default(),
            ready: Default::default(),
            watchers: arena.defaults(count)?,
            tags: arena.defaults(count)?,
            readiness: Readiness::default(),
            first_small,
            first_tiny,
            visits: 0,
        })
    }

    pub(crate) fn in_use(&self) -> usize {
        self.by_key.len()
    }

    #[inline]
    pub(crate) fn find(&mut self, key: &Key) -> Option<usize> {
        let recent = self.slots.get(self.recent)?;
        if recent.key != *key || recent.owner == Owner::Pool {
            self.recent = usize::from(*self.by_key.get(key)?);
        }
        Some(self.recent)
    }

    /// The indices of the slots of one size.
    pub(crate) fn pool(&self, size: BufferSize) -> Range<usize> {
        match size {
            BufferSize::Bulk => 0..self.first_small,
            BufferSize::Small => self.first_small..self.first_tiny,
            BufferSize::Tiny => self.first_tiny..self.slots.len(),
        }
    }

    /// The slots of one size, each with its index.
    pub(crate) fn slots_of(
        &self,
        size: BufferSize,
    ) -> impl Iterator<Item = (usize, &Slot)> + Clone {
        self.pool(size).map(|index| (index, &self.slots[index]))
    }

    /// A slot that is free, or else the one that has been spent the longest.
    pub(crate) fn vacancy(&self, size: BufferSize) -> Option<usize> {
        let pool = self.pool(size);
        let free = self.free.first_from(pool.start).filter(|index| pool.contains(index));
        free.or_else(|| longest_silent(self.slots_of(size).filter(|(_, slot)| slot.is_spent())))
    }

    /// Gives a slot to the new connection `key`. Returns whether another had to leave it.
    pub(crate) fn claim(&mut self, index: usize, key: Key) -> bool {
        let was_taken = self.slots[index].owner != Owner::Pool;
        if was_taken {
            self.release(index);
        }
        self.free.remove(index);
        self.by_key.insert(key, index as u16).expect("the map has room for every slot");
        was_taken
    }

    pub(crate) fn release(&mut self, index: usize) {
        let owner = core::mem::replace(&mut self.slots[index].owner, Owner::Pool);
        if let Owner::Listener(listener) = owner {
            self.arrivals[listener].remove(index);
        }
        self.by_key.swap_remove(&self.slots[index].key);
        self.free.insert(index);
        self.watchers[index] = None;
        self.timers.set(index, None);
        self.next_timer = self.timers.first();
    }

    pub(crate) fn watch(&mut self, index: usize, watcher: Watcher) {
        self.watchers[index] = Some(watcher);
    }

    /// Notes that a connection may have something to send, and may be ready for its service.
    #[inline]
    pub(crate) fn enqueue(&mut self, index: usize) {
        self.readiness.ready |= self.tags[index];
        if let Some(Watcher { listener, slot }) = self.watchers[index] {
            self.ready[listener].insert(slot);
        }
        if !core::mem::replace(&mut self.slots[index].queued, true) {
            self.queue.push(index).expect("the queue has room for every slot");
        }
    }

    /// Makes sure that `run_timers` looks at this slot in time.
    #[inline]
    pub(crate) fn note_timers(&mut self, index: usize) {
        self.visits += 1;
        let slot = &self.slots[index];
        if let Some(at) = earliest([slot.wake_at, slot.expires_at()])
            && self.timers.get(index).is_none_or(|set_for| at < set_for)
        {
            self.timers.set(index, Some(at));
            self.next_timer = self.timers.first();
        }
    }

    /// Queues every connection whose time has come, and returns how many were given up.
    #[inline]
    pub(crate) fn run_timers(&mut self, now: Instant) -> u64 {
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        let mut expired = 0;
        while let Some(index) = self.timers.pop_due(now) {
            let slot = &mut self.slots[index];
            if is_due(slot.expires_at()) {
                slot.fail(StreamError::TimedOut);
                slot.wake_at = Some(now);
                expired += 1;
            }
            if is_due(slot.wake_at) {
                slot.wake_at = None;
                self.enqueue(index);
            }
            // What was due has been cleared, so this is for later.
            self.note_timers(index);
            self.next_timer = self.timers.first();
        }
        expired
    }
}

/// The index of the slot whose peer was heard from first.
pub(crate) fn longest_silent<'a>(slots: impl Iterator<Item = (usize, &'a Slot)>) -> Option<usize> {
    slots.min_by_key(|(_, slot)| slot.socket.heard_at()).map(|(index, _)| index)
}
