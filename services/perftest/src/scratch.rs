//! A service's connections and its region, and their way back after a test.

use bareib_platform::{Arena, Instant};
use bareib_rdma::{
    Connection, ConnectionTable, Declarations, DeclareError, PoolConfig, PoolId, Rdma, RegionId,
};

/// Beside a test's own. They are being refused, or rest before their next use.
pub(crate) const SPARE_CONNECTIONS: usize = 2;
/// How much one pass zeroes.
const ZEROING_BYTES: usize = 1 << 20;

pub(crate) struct Scratch {
    pub(crate) pool: PoolId,
    pub(crate) region: RegionId,
    /// A test keeps its own connection. It comes here to be closed.
    retired: ConnectionTable<()>,
    /// How much of the region the last test may have changed, and is still to be zeroed.
    dirty_bytes: usize,
    is_zeroing: bool,
    /// Whether a test has the region.
    pub(crate) is_lent: bool,
}

impl Scratch {
    pub(crate) fn new(
        rdma: &mut Declarations<'_>,
        arena: &mut Arena,
        mut config: PoolConfig,
        bytes: usize,
    ) -> Result<Self, DeclareError> {
        config.connections += SPARE_CONNECTIONS;
        let retired = ConnectionTable::new(rdma, arena, config, |_| Ok(()))?;
        Ok(Self {
            pool: retired.pool(),
            region: rdma.region(arena, bytes)?,
            retired,
            dirty_bytes: 0,
            is_zeroing: false,
            is_lent: false,
        })
    }

    pub(crate) fn retire(&mut self, rdma: &mut Rdma<'_>, connection: Connection) {
        let slot = self.retired.insert(connection).0.index();
        self.retired.close(rdma, slot, None, discard_work);
    }

    /// Takes the region back from a test, which may have changed its first `dirty_bytes`.
    pub(crate) fn give_back(&mut self, dirty_bytes: usize) {
        (self.is_lent, self.dirty_bytes) = (false, self.dirty_bytes.max(dirty_bytes));
    }

    /// Goes on clearing up, and returns whether the region is fit for the next test.
    pub(crate) fn tidy(&mut self, rdma: &mut Rdma<'_>) -> bool {
        while self.retired.next_ready(rdma, discard_work).is_some() {}
        self.is_zeroing = false;
        // The driver lends the region only once the last peer and the card are done with it.
        if self.dirty_bytes > 0
            && let Some(bytes) = rdma.region_mut(self.region)
        {
            let rest = self.dirty_bytes.saturating_sub(ZEROING_BYTES);
            bytes[rest..self.dirty_bytes].fill(0);
            (self.dirty_bytes, self.is_zeroing) = (rest, rest > 0);
        }
        self.dirty_bytes == 0
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.is_zeroing.then_some(Instant::ZERO)
    }
}

fn discard_work(rdma: &mut Rdma<'_>, connection: &Connection, _: &mut ()) {
    while rdma.next_finished(connection).is_some() {}
}
