//! All connections: finding one, claiming a free one, and who gets to send next.

use core::iter;

use bareib_platform::{Arena, Fifo, Instant, OutOfMemory, earliest};
use heapless::index_map::FnvIndexMap;

use crate::connection::{Key, Owner, Slot};
use crate::{BufferSize, Config, StreamError};

/// The most connections in all pools together.
const MAX_CONNECTIONS: usize = 1024;

pub(crate) struct Table {
    pub(crate) slots: &'static mut [Slot],
    by_key: FnvIndexMap<Key, u16, MAX_CONNECTIONS>,
    /// The slot last found. Packets come in runs, so this saves most of the hashing.
    recent: usize,
    /// Connections that may have something to send. Each is in here at most once.
    pub(crate) queue: Fifo<usize>,
    /// No connection's timer is due before this.
    pub(crate) next_timer: Option<Instant>,
}

impl Table {
    pub(crate) fn new(arena: &mut Arena, config: &Config) -> Result<Self, OutOfMemory> {
        // A connection takes the first free slot of its size, so the wide ones come before the rest.
        let pools = [
            (BufferSize::Bulk, config.wide),
            (BufferSize::Bulk, config.bulk),
            (BufferSize::Small, config.small),
        ];
        let count = pools.iter().map(|(_, pool)| pool.connections).sum();
        assert!(count <= MAX_CONNECTIONS, "at most {MAX_CONNECTIONS} connections");
        let mut kinds = pools.into_iter().flat_map(|kind| iter::repeat_n(kind, kind.1.connections));
        Ok(Self {
            slots: arena.table(count, |arena, _| {
                let (size, pool) = kinds.next().expect("the count is that of the kinds");
                Slot::new(arena, size, pool)
            })?,
            by_key: FnvIndexMap::new(),
            recent: 0,
            queue: Fifo::new(arena, count)?,
            next_timer: None,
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

    /// A slot for the new connection `key`, taken from an expendable one if none is free.
    pub(crate) fn claim(
        &mut self,
        size: BufferSize,
        key: Key,
        evictions: &mut u64,
    ) -> Option<usize> {
        let mut fitting = self.slots.iter().enumerate().filter(|(_, slot)| slot.size == size);
        let expendable = fitting.clone().filter(|(_, slot)| slot.is_expendable());
        let (index, slot) =
            (fitting.find(|(_, slot)| slot.owner == Owner::Pool)).or_else(|| {
                expendable.min_by_key(|(_, it)| (it.owner != Owner::Orphan, it.heard_at))
            })?;
        if slot.owner != Owner::Pool {
            self.release(index);
            *evictions += 1;
        }
        self.by_key.insert(key, index as u16).expect("the map has room for every slot");
        Some(index)
    }

    pub(crate) fn release(&mut self, index: usize) {
        self.slots[index].owner = Owner::Pool;
        self.by_key.swap_remove(&self.slots[index].key);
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
}
