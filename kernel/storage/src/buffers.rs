//! The buffers that data passes through, and each client's share of them.

use bareib_platform::{Arena, BufferPool, DmaBuffer, OutOfMemory};

use crate::Capacities;

/// The size of the largest buffer, and so of the largest read or write. Transports split longer ones.
pub const BUFFER_BYTES: usize = 128 << 10;
const SMALL_BYTES: usize = 8 << 10;
pub(crate) const PAGE_BYTES: usize = 4096;
/// Large buffers that a client can have whatever the others hold: one for data that it is waiting
/// for, and one for data that arrives first.
const OWN_BUFFERS: usize = 2;

/// What one client has borrowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Held {
    small: usize,
    large: usize,
}

impl Held {
    pub(crate) fn has_shared(self) -> bool {
        self.large > OWN_BUFFERS
    }
}

/// How often, up to some moment, a client has gone without because others had it all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shortages {
    pub(crate) slots: u64,
    pub(crate) buffers: u64,
}

pub(crate) struct Buffers {
    small: BufferPool,
    large: BufferPool,
    /// Idle large buffers that are no client's own.
    shared_idle: usize,
    /// How often a client has been refused its very first shared buffer.
    pub(crate) shortages: u64,
}

impl Buffers {
    pub(crate) fn new(arena: &mut Arena, capacities: Capacities) -> Result<Self, OutOfMemory> {
        let Capacities { clients, large_buffers, small_buffers } = capacities;
        let large_count = clients * OWN_BUFFERS + large_buffers;
        Ok(Self {
            small: BufferPool::aligned(arena, small_buffers, SMALL_BYTES, PAGE_BYTES)?,
            large: BufferPool::aligned(arena, large_count, BUFFER_BYTES, PAGE_BYTES)?,
            shared_idle: large_buffers,
            shortages: 0,
        })
    }

    pub(crate) fn lent(&self) -> usize {
        self.small.lent() + self.large.lent()
    }

    /// A client gets a shared buffer only while it holds fewer than are left. So one that is alone
    /// takes half, and however many stall, they leave some for the next.
    pub(crate) fn take(&mut self, held: &mut Held, bytes: usize) -> Option<DmaBuffer> {
        if bytes <= SMALL_BYTES && held.small < self.small.idle() {
            held.small += 1;
            return self.small.take();
        }
        if held.large >= OWN_BUFFERS {
            if held.large - OWN_BUFFERS >= self.shared_idle {
                self.shortages += u64::from(!held.has_shared());
                return None;
            }
            self.shared_idle -= 1;
        }
        held.large += 1;
        self.large.take()
    }

    pub(crate) fn put(&mut self, held: &mut Held, buffer: DmaBuffer) {
        if buffer.capacity() == SMALL_BYTES {
            held.small -= 1;
            self.small.put(buffer);
        } else {
            self.shared_idle += usize::from(held.large > OWN_BUFFERS);
            held.large -= 1;
            self.large.put(buffer);
        }
    }

    /// How many large buffers the client could take now, one after the other.
    pub(crate) fn large_room(&self, held: Held) -> usize {
        let shared = held.large.saturating_sub(OWN_BUFFERS);
        OWN_BUFFERS.saturating_sub(held.large) + self.shared_idle.saturating_sub(shared).div_ceil(2)
    }
}
