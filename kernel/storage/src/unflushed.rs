//! Which clients have writes in a drive's volatile cache, and which of them have lost some.
//!
//! A client is known by its host, which outlasts a session: Linux sends a flush again on a new
//! connection, or on another path, and that flush must fail too.

use core::net::IpAddr;

use bareib_platform::{Arena, OutOfMemory};

use crate::{Cache, digest};

/// Beyond this many hosts with sessions, unflushed writes or losses, a new one is written through.
pub(crate) const MAX_WRITERS: usize = 256;

/// A digest of a host's address, or of its initiator name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct HostId(pub(crate) u64);

impl HostId {
    pub(crate) fn of(address: IpAddr) -> Self {
        let text =
            heapless::format!(48; "{address}").expect("an address has at most 45 characters");
        Self(digest([text.as_str()]))
    }
}

/// A host's entry, which it keeps until it has [left](Unflushed::leave).
#[derive(Clone, Copy, Debug)]
pub(crate) struct WriterId(usize);

#[derive(Clone, Copy, Default)]
struct Writer {
    host: HostId,
    sessions: usize,
    /// The number of its last write that went only to the cache.
    last_write: u64,
    has_lost_writes: bool,
    /// Whether a session that was told of that has left in good order.
    knows_of_loss: bool,
    /// The mode that it has been told, of a volume, whose mode can change.
    told: Option<Cache>,
}

impl Writer {
    /// Returns whether that is new.
    fn lose_writes(&mut self) -> bool {
        self.knows_of_loss = false;
        !core::mem::replace(&mut self.has_lost_writes, true)
    }
}

/// How things stood when a request went to the drive.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    writes: u64,
    failed_flushes: u64,
    /// Those, and the times that the drive has lost its cache.
    losses: u64,
}

impl Mark {
    pub(crate) fn has_loss_since(self, earlier: Self) -> bool {
        self.losses != earlier.losses
    }
}

pub(crate) struct Unflushed {
    writers: &'static mut [Writer],
    now: Mark,
    /// Writes up to this number are durable, or known to be lost.
    settled: u64,
}

impl Unflushed {
    pub(crate) fn new(arena: &mut Arena, writers: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { writers: arena.defaults(writers)?, now: Mark::default(), settled: 0 })
    }

    /// Gives `None` if there is no entry for it, and so none of its writes may stay in the cache.
    pub(crate) fn join(&mut self, host: HostId) -> Option<WriterId> {
        let is_free = |it: &Writer| {
            it.sessions == 0
                && it.last_write <= self.settled
                && !it.has_lost_writes
                && it.told.is_none()
        };
        let own = self.writers.iter().position(|it| it.host == host);
        let index = own.or_else(|| self.writers.iter().position(is_free))?;
        self.writers[index].host = host;
        self.writers[index].sessions += 1;
        Some(WriterId(index))
    }

    /// Forgets every host, for another disk.
    pub(crate) fn clear(&mut self) {
        self.writers.fill(Writer::default());
    }

    /// The mode that a host believes in, which is `cache` unless it has been told another.
    pub(crate) fn tell(&mut self, writer: WriterId, cache: Cache) -> Cache {
        *self.writers[writer.0].told.get_or_insert(cache)
    }

    pub(crate) fn leave(&mut self, writer: WriterId) {
        self.writers[writer.0].sessions -= 1;
    }

    #[inline]
    pub(crate) fn mark(&self) -> Mark {
        self.now
    }

    /// Takes in a write without FUA that has succeeded.
    #[inline]
    pub(crate) fn wrote(&mut self, writer: WriterId, began: Mark) {
        self.now.writes += 1;
        let writer = &mut self.writers[writer.0];
        writer.last_write = self.now.writes;
        // It may have been in the cache when a flush failed.
        if began.failed_flushes != self.now.failed_flushes {
            writer.lose_writes();
        }
    }

    pub(crate) fn flushed(&mut self, began: Mark) {
        self.settled = self.settled.max(began.writes);
    }

    /// A drive may drop what it could not write, so a later flush that succeeds proves nothing.
    /// Returns as [`lose`](Self::lose) does.
    pub(crate) fn flush_failed(&mut self) -> usize {
        self.now.failed_flushes += 1;
        self.lose()
    }

    /// Takes all that is in the cache for lost. Returns for how many hosts that is new.
    pub(crate) fn lose(&mut self) -> usize {
        self.now.losses += 1;
        let settled = core::mem::replace(&mut self.settled, self.now.writes);
        let losers = self.writers.iter_mut().filter(|it| it.last_write > settled);
        losers.map(|it| usize::from(it.lose_writes())).sum()
    }

    #[inline]
    pub(crate) fn has_lost_writes(&self, writer: WriterId) -> bool {
        self.writers[writer.0].has_lost_writes
    }

    pub(crate) fn doubt(&mut self, writer: WriterId) {
        self.writers[writer.0].lose_writes();
    }

    /// A session is leaving in good order. The loss stays for as long as the host has others: they
    /// may belong to other programs, which have not heard of it.
    pub(crate) fn part(&mut self, writer: WriterId, knows_of_loss: bool) {
        let writer = &mut self.writers[writer.0];
        writer.knows_of_loss |= knows_of_loss;
        writer.has_lost_writes &= !(writer.knows_of_loss && writer.sessions == 1);
        writer.told.take_if(|_| writer.sessions == 1);
    }
}
