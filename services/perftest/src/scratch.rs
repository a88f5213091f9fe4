//! A service's connections and its region, and their way back after a test.

use bareib_platform::{Arena, Instant};
use bareib_rdma::{
    Access, Connection, Declarations, DeclareError, PoolConfig, PoolId, Rdma, RegionId,
};

/// One for the test. The others are being refused, or rest before their next use.
const CONNECTIONS: usize = 3;
/// How much one pass zeroes.
const ZEROING_BYTES: usize = 1 << 20;

pub(crate) struct Scratch {
    pub(crate) pool: PoolId,
    pub(crate) region: RegionId,
    /// Connections that have yet to close.
    retired: heapless::Vec<Connection, CONNECTIONS>,
    /// How much of the region the last test may have changed, and is still to be zeroed.
    dirty_bytes: usize,
    is_zeroing: bool,
}

impl Scratch {
    pub(crate) fn new(
        rdma: &mut Declarations<'_>,
        arena: &mut Arena,
        (send_depth, receive_depth): (usize, usize),
        listen: Option<u16>,
        bytes: usize,
    ) -> Result<Self, DeclareError> {
        let mut config = PoolConfig::new(CONNECTIONS, send_depth, receive_depth);
        (config.listen, config.access) = (listen, Access::READ | Access::WRITE);
        Ok(Self {
            pool: rdma.pool(arena, config)?,
            region: rdma.region(arena, bytes)?,
            retired: heapless::Vec::new(),
            dirty_bytes: 0,
            is_zeroing: false,
        })
    }

    /// Ends `connection`, and then has the first `dirty_bytes` of the region zeroed.
    pub(crate) fn retire(
        &mut self,
        rdma: &mut Rdma<'_>,
        connection: Connection,
        dirty_bytes: usize,
    ) {
        rdma.close(&connection);
        self.retired.extend([connection]);
        self.dirty_bytes = self.dirty_bytes.max(dirty_bytes);
    }

    /// Goes on clearing up, and returns whether the region is fit for the next test.
    pub(crate) fn tidy(&mut self, rdma: &mut Rdma<'_>) -> bool {
        for _ in 0..self.retired.len() {
            let connection = self.retired.remove(0);
            while rdma.next_finished(&connection).is_some() {}
            self.retired.extend(rdma.release(connection).err());
        }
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
