//! How a machine's memory is shared out.

use bareib_ipoib::{Config, Mode};
use bareib_platform::IndexSet;
use bareib_sockets::{BufferSize, Direct, Pool};
use bareib_storage::BUFFER_BYTES;

use crate::{NodeSettings, StartError};

/// A generous share of the work rings, the completion queue and the driver's records.
const REQUEST_BYTES: usize = 384;
/// The part of that which is the completion queue, whose size is rounded up to a power of two.
const COMPLETION_BYTES: usize = 64;
/// The memory that is enough for the default settings.
const MACHINE_BYTES: usize = 128 << 20;
/// How many fragmented packets can be on their way in, and as many on their way out.
pub(crate) const LARGE_DATAGRAMS: usize = 4;
/// What a small appliance finds free in a machine of that size.
const SMALL_APPLIANCE_BYTES: u64 = 120 << 20;
/// With this much free beside its RAM disks, an appliance is [`Capacities::LARGE_APPLIANCE`].
const LARGE_APPLIANCE_BYTES: u64 = 180 << 20;
/// The same for [`Capacities::HUGE_APPLIANCE`].
const HUGE_APPLIANCE_BYTES: u64 = 700 << 20;
/// What a node without exports needs free with the windows of connected mode, and with the others.
const WIDE_NODE_BYTES: u64 = 113 << 20;
const NODE_BYTES: u64 = 97 << 20;
/// With less than this beyond what its size needs, an appliance halves its wide TCP buffers.
const COMFORT_BYTES: u64 = 16 << 20;

/// What services want beyond a node's defaults.
///
/// Without any, there are 256 tiny connections with buffers of 1 KiB, 8 small ones with 16 KiB, and
/// at least 32 bulk ones with at least 256 KiB. All services share those.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    tiny: Pool,
    small: Pool,
    bulk: Pool,
    spare_small: usize,
    memory_bytes: usize,
}

impl Needs {
    const NO_POOL: Pool = Pool { connections: 0, buffer_bytes: 0 };
    pub(crate) const NONE: Self = Self {
        tiny: Self::NO_POOL,
        small: Self::NO_POOL,
        bulk: Self::NO_POOL,
        spare_small: 0,
        memory_bytes: 0,
    };

    /// Adds `count` TCP connections to the pool of that size. All pools together can have 1024.
    pub fn connections(&mut self, size: BufferSize, count: usize) {
        let pool = self.pool(size);
        pool.connections = pool.connections.saturating_add(count).min(IndexSet::CAPACITY);
    }

    /// Adds up to `count` small connections that the service can do without. The node leaves them out
    /// where it is short of memory or of connections.
    pub fn spare_connections(&mut self, count: usize) {
        self.spare_small = self.spare_small.saturating_add(count);
    }

    /// Gives every connection of that pool at least `bytes` of buffer in each direction.
    pub fn buffer_bytes(&mut self, size: BufferSize, bytes: usize) {
        let pool = self.pool(size);
        pool.buffer_bytes = pool.buffer_bytes.max(bytes);
    }

    /// Announces memory that the service will take when it starts, if that is more than a MiB or
    /// so. The node leaves room for it, and can say how large a machine it needs.
    pub fn memory(&mut self, bytes: usize) {
        self.memory_bytes += bytes;
    }

    fn pool(&mut self, size: BufferSize) -> &mut Pool {
        match size {
            BufferSize::Tiny => &mut self.tiny,
            BufferSize::Small => &mut self.small,
            _ => &mut self.bulk,
        }
    }
}

/// The sizes that depend on what a node is for.
#[derive(Clone, Copy)]
pub(crate) struct Capacities {
    /// A window of several passes' budgets keeps the sender busy while the receiver works through
    /// a batch. A wider one pushes both out of the CPU's caches.
    pub(crate) wide: Pool,
    pub(crate) bulk: Pool,
    pub(crate) small: Pool,
    pub(crate) tiny: Pool,
    pub(crate) direct: Direct,
    pub(crate) storage: bareib_storage::Capacities,
    /// What services have said that they will take.
    pub(crate) announced_bytes: usize,
    /// How much more memory the settings and services ask for than the defaults would.
    extra_bytes: usize,
}

impl Capacities {
    const NO_EXPORTS: Self = Self {
        wide: Pool { connections: 4, buffer_bytes: 2 << 20 },
        // Room for `iperf -P 32`, whose client does not notice streams that are refused.
        bulk: Pool { connections: 32, buffer_bytes: 256 << 10 },
        small: Pool { connections: 8, buffer_bytes: 16 << 10 },
        tiny: Pool { connections: 256, buffer_bytes: 1 << 10 },
        direct: Direct { senders: 0, buffers: 0, buffer_bytes: 0 },
        storage: bareib_storage::Capacities::new(0, 0, 0),
        announced_bytes: 0,
        extra_bytes: 0,
    };
    /// Connections cannot overrun a receive ring, and a window this wide rides out a peer's pauses.
    const NO_EXPORTS_CONNECTED: Self =
        Self { wide: Pool { connections: 4, buffer_bytes: 4 << 20 }, ..Self::NO_EXPORTS };
    /// Fits in 128 MiB.
    const SMALL_APPLIANCE: Self = Self {
        wide: Pool { connections: 4, buffer_bytes: 2 << 20 },
        bulk: Pool { connections: 28, buffer_bytes: 256 << 10 },
        direct: Direct { senders: 4, buffers: 12, buffer_bytes: BUFFER_BYTES },
        storage: bareib_storage::Capacities::new(24, 64, 256),
        ..Self::NO_EXPORTS
    };
    /// Fits in 192 MiB. In both, connections outnumber clients, to leave some for logins and iperf.
    const LARGE_APPLIANCE: Self = Self {
        wide: Pool { connections: 4, buffer_bytes: 2 << 20 },
        bulk: Pool { connections: 76, buffer_bytes: 256 << 10 },
        direct: Direct { senders: 8, buffers: 24, buffer_bytes: BUFFER_BYTES },
        storage: bareib_storage::Capacities::new(64, 128, 512),
        ..Self::NO_EXPORTS
    };
    /// Fits in 768 MiB. It has connections for 64 NVMe hosts with four I/O queues each.
    const HUGE_APPLIANCE: Self = Self {
        wide: Pool { connections: 8, buffer_bytes: 2 << 20 },
        bulk: Pool { connections: 376, buffer_bytes: 256 << 10 },
        direct: Direct { senders: 32, buffers: 128, buffer_bytes: BUFFER_BYTES },
        storage: bareib_storage::Capacities::new(128, 256, 2048),
        ..Self::NO_EXPORTS
    };

    /// `ram_bytes` is what the RAM disks take.
    pub(crate) fn choose(
        settings: &NodeSettings,
        needs: &Needs,
        free_bytes: usize,
        ram_bytes: u64,
    ) -> Result<Self, StartError> {
        let large = Self::LARGE_APPLIANCE.tuned(settings, needs);
        let huge = Self::HUGE_APPLIANCE.tuned(settings, needs);
        let spare_bytes = free_bytes.saturating_sub(large.extra_bytes) as u64;
        let left_bytes = spare_bytes.saturating_sub(ram_bytes);
        let fitted = |mut size: Self, least_bytes: u64| {
            size.wide.buffer_bytes >>= u8::from(left_bytes < least_bytes + COMFORT_BYTES);
            (size.tuned(settings, needs), least_bytes + COMFORT_BYTES)
        };
        // Each with the memory from which on it has some to spare.
        let (mut chosen, ample_bytes) = match left_bytes {
            _ if !settings.has_exports() => match (first_mode(settings), left_bytes) {
                (Mode::Connected, WIDE_NODE_BYTES..) => {
                    (Self::NO_EXPORTS_CONNECTED.tuned(settings, needs), WIDE_NODE_BYTES)
                }
                _ => (Self::NO_EXPORTS.tuned(settings, needs), NODE_BYTES),
            },
            HUGE_APPLIANCE_BYTES.. if huge.fits(left_bytes, &large) => {
                (huge, HUGE_APPLIANCE_BYTES + COMFORT_BYTES)
            }
            LARGE_APPLIANCE_BYTES.. => fitted(Self::LARGE_APPLIANCE, LARGE_APPLIANCE_BYTES),
            _ => fitted(Self::SMALL_APPLIANCE, SMALL_APPLIANCE_BYTES),
        };
        let connections = chosen.pools().map(|pool| pool.connections).sum();
        let unused =
            IndexSet::CAPACITY.checked_sub(connections).ok_or(StartError::TooManyConnections)?;
        let spare = Pool { connections: needs.spare_small.min(unused), ..chosen.small };
        if left_bytes >= ample_bytes + spare.memory_bytes() as u64 {
            chosen.small.connections += spare.connections;
        }
        Ok(chosen)
    }

    /// Puts a shortage of memory down to the settings, if they ask for much more than the defaults.
    pub(crate) fn explain(
        &self,
        error: StartError,
        settings: &NodeSettings,
        free_bytes: usize,
    ) -> StartError {
        let mib = |bytes: usize| bytes.div_ceil(1 << 20);
        match error {
            StartError::Memory(_) if self.extra_bytes >= 1 << 20 => StartError::SettingsTooLarge {
                rings_mib: mib(all_ring_bytes(settings)),
                sockets_mib: mib(self.socket_bytes()),
                needed_mib: mib(MACHINE_BYTES + self.extra_bytes),
                free_mib: free_bytes >> 20,
            },
            error => error,
        }
    }

    fn tuned(self, settings: &NodeSettings, needs: &Needs) -> Self {
        let grown = |pool: Pool, need: Pool| Pool {
            connections: pool.connections + need.connections,
            buffer_bytes: pool.buffer_bytes.max(need.buffer_bytes),
        };
        let bulk = grown(self.bulk, needs.bulk);
        let wide_bytes = self.wide.buffer_bytes.max(bulk.buffer_bytes);
        let wide = Pool {
            connections: settings.tuning.wide_sockets.unwrap_or(self.wide.connections),
            buffer_bytes: settings.tuning.socket_buffer_bytes.unwrap_or(wide_bytes),
        };
        let bulk = Pool {
            connections: (self.wide.connections + bulk.connections)
                .saturating_sub(wide.connections),
            buffer_bytes: bulk.buffer_bytes.min(wide.buffer_bytes),
        };
        let (small, tiny) = (grown(self.small, needs.small), grown(self.tiny, needs.tiny));
        let (tuned, mut link) = (Self { wide, bulk, small, tiny, ..self }, Config::default());
        link.mode = first_mode(settings);
        let extra_bytes = (tuned.socket_bytes() + all_ring_bytes(settings))
            .saturating_sub(self.socket_bytes() + ring_bytes(&link));
        Self {
            extra_bytes: extra_bytes + needs.memory_bytes,
            announced_bytes: needs.memory_bytes,
            ..tuned
        }
    }

    /// Whether the settings and services leave room for it, where `spare_bytes` are left beside
    /// what they add to `smaller`.
    fn fits(&self, spare_bytes: u64, smaller: &Self) -> bool {
        let more_bytes = self.extra_bytes.saturating_sub(smaller.extra_bytes) as u64;
        self.pools().map(|pool| pool.connections).sum::<usize>() <= IndexSet::CAPACITY
            && spare_bytes >= HUGE_APPLIANCE_BYTES + more_bytes
    }

    fn pools(&self) -> impl Iterator<Item = Pool> {
        [self.wide, self.bulk, self.small, self.tiny].into_iter()
    }

    fn socket_bytes(&self) -> usize {
        self.pools().map(Pool::memory_bytes).sum()
    }
}

/// What must be left for the card once all else has its memory.
pub(crate) fn card_bytes(firmware_bytes: usize, settings: &NodeSettings) -> usize {
    let requests: usize = settings.links.interfaces().map(|link| link.config.requests()).sum();
    firmware_bytes + requests.saturating_sub(Config::default().requests()) * COMPLETION_BYTES
}

fn first_mode(settings: &NodeSettings) -> Mode {
    settings.links.interfaces().next().unwrap_or_default().config.mode
}

fn all_ring_bytes(settings: &NodeSettings) -> usize {
    settings.links.interfaces().map(|link| ring_bytes(&link.config)).sum()
}

fn ring_bytes(link: &Config) -> usize {
    link.buffer_bytes() + link.requests() * REQUEST_BYTES
}
