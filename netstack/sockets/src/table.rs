//! All connections: finding one, the pools of free ones, and who gets to send next.

use bareib_platform::{Arena, Fifo, Instant, OutOfMemory, earliest};
use heapless::index_map::FnvIndexMap;

use crate::connection::{Key, Owner, Slot};
use crate::{BufferSize, Config, StreamError};

/// The most connections in both pools together.
const MAX_CONNECTIONS: usize = 1024;

pub(crate) struct Table {
    pub(crate) slots: &'static mut [Slot],
    by_key: FnvIndexMap<Key, u16, MAX_CONNECTIONS>,
    /// The slot last found. Packets come in runs, so this saves most of the hashing.
    recent: usize,
    free_small: Fifo<usize>,
    free_bulk: Fifo<usize>,
    /// Connections that may have something to send. Each is in here at most once.
    pub(crate) queue: Fifo<usize>,
    /// No connection's timer is due before this.
    pub(crate) next_timer: Option<Instant>,
}

impl Table {
    pub(crate) fn new(arena: &mut Arena, config: &Config) -> Result<Self, OutOfMemory> {
        let count = config.small.connections + config.bulk.connections;
        assert!(count <= MAX_CONNECTIONS, "at most {MAX_CONNECTIONS} connections");
        let mut table = Self {
            slots: arena.table(count, |arena, index| match index < config.small.connections {
                true => Slot::new(arena, BufferSize::Small, config.small),
                false => Slot::new(arena, BufferSize::Bulk, config.bulk),
            })?,
            by_key: FnvIndexMap::new(),
            recent: 0,
            free_small: Fifo::new(arena, config.small.connections)?,
            free_bulk: Fifo::new(arena, config.bulk.connections)?,
            queue: Fifo::new(arena, count)?,
            next_timer: None,
        };
        (0..count).for_each(|index| table.return_to_pool(index));
        Ok(table)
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

    /// A slot for the new connection `key`, taken from an expendable one if none is free.
    pub(crate) fn claim(
        &mut self,
        size: BufferSize,
        key: Key,
        evictions: &mut u64,
    ) -> Option<usize> {
        if self.pool(size).is_empty() {
            let (victim, _) = (self.slots.iter().enumerate())
                .filter(|(_, slot)| slot.size == size && slot.is_expendable())
                .min_by_key(|(_, slot)| (slot.owner != Owner::Orphan, slot.heard_at))?;
            self.release(victim);
            *evictions += 1;
        }
        let index = self.pool(size).pop_newest()?;
        self.by_key.insert(key, index as u16).expect("the map has room for every slot");
        Some(index)
    }

    pub(crate) fn release(&mut self, index: usize) {
        self.slots[index].owner = Owner::Pool;
        self.by_key.swap_remove(&self.slots[index].key);
        self.return_to_pool(index);
    }

    /// Notes that a connection may have something to send.
    #[inline]
    pub(crate) fn enqueue(&mut self, index: usize) {
        if !core::mem::replace(&mut self.slots[index].queued, true) {
            self.queue.push(index).expect("the queue has room for every slot");
        }
    }

    /// Makes sure that `run_timers` looks at this slot in time.
    #[inline]
    pub(crate) fn note_timers(&mut self, index: usize) {
        let slot = &self.slots[index];
        self.next_timer = earliest([self.next_timer, slot.wake_at, slot.expires_at()]);
    }

    /// Queues every connection whose time has come, and returns how many were given up.
    pub(crate) fn run_timers(&mut self, now: Instant) -> u64 {
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        if !is_due(self.next_timer) {
            return 0;
        }
        self.next_timer = None;
        let mut expired = 0;
        for index in 0..self.slots.len() {
            let slot = &mut self.slots[index];
            if slot.owner == Owner::Pool {
                continue;
            }
            if is_due(slot.expires_at()) {
                slot.fail(StreamError::TimedOut);
                slot.wake_at = Some(now);
                expired += 1;
            }
            if is_due(slot.wake_at) {
                slot.wake_at = None;
                self.enqueue(index);
            }
            self.note_timers(index);
        }
        expired
    }

    fn return_to_pool(&mut self, index: usize) {
        self.pool(self.slots[index].size).push(index).expect("a pool has room for its slots");
    }

    fn pool(&mut self, size: BufferSize) -> &mut Fifo<usize> {
        match size {
            BufferSize::Small => &mut self.free_small,
            BufferSize::Bulk => &mut self.free_bulk,
        }
    }
}
