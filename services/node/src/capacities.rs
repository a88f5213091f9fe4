//! How a machine's memory is shared out.

use bareib_ipoib::{Config, Mode};
use bareib_sockets::Pool;

use crate::{Settings, StartError};

/// What the card's firmware takes: about 6 MiB for itself and up to 10 MiB for its tables.
const FIRMWARE_BYTES: usize = 18 << 20;
/// A generous share of the work rings, the completion queue and the driver's records.
const REQUEST_BYTES: usize = 384;
/// The part of that which is the completion queue, whose size is rounded up to a power of two.
const COMPLETION_BYTES: usize = 64;
/// The memory that is enough for the default settings.
const MACHINE_BYTES: usize = 128 << 20;
/// How many fragmented packets can be on their way in, and as many on their way out.
pub(crate) const LARGE_DATAGRAMS: usize = 4;
/// For the discard service. It takes under 1 MiB.
pub(crate) const TINY_POOL: Pool = Pool { connections: 256, buffer_bytes: 1 << 10 };
/// With this much free beside its RAM disks, an appliance is [`Capacities::LARGE_APPLIANCE`].
const LARGE_APPLIANCE_BYTES: u64 = 180 << 20;

/// The sizes that depend on what a node is for.
#[derive(Clone, Copy)]
pub(crate) struct Capacities {
    /// A window of several passes' budgets keeps the sender busy while the receiver works through
    /// a batch. A wider one pushes both out of the CPU's caches.
    pub(crate) wide: Pool,
    pub(crate) bulk: Pool,
    pub(crate) storage: bareib_storage::Capacities,
    /// How much more memory the settings ask for than the defaults would.
    extra_bytes: usize,
}

impl Capacities {
    const NO_EXPORTS: Self = Self {
        wide: Pool { connections: 4, buffer_bytes: 2 << 20 },
        // Room for `iperf -P 32`, whose client does not notice streams that are refused.
        bulk: Pool { connections: 32, buffer_bytes: 256 << 10 },
        storage: bareib_storage::Capacities::new(0, 0, 0),
        extra_bytes: 0,
    };
    /// Connections cannot overrun a receive ring, and a window this wide rides out a peer's pauses.
    const NO_EXPORTS_CONNECTED: Self =
        Self { wide: Pool { connections: 4, buffer_bytes: 4 << 20 }, ..Self::NO_EXPORTS };
    /// More connections than an appliance has clients.
    const RELAY: Self =
        Self { bulk: Pool { connections: 92, buffer_bytes: 512 << 10 }, ..Self::NO_EXPORTS };
    /// Fits in 128 MiB.
    const SMALL_APPLIANCE: Self = Self {
        wide: Pool { connections: 4, buffer_bytes: 2 << 20 },
        bulk: Pool { connections: 28, buffer_bytes: 256 << 10 },
        storage: bareib_storage::Capacities::new(24, 64, 256),
        extra_bytes: 0,
    };
    /// Fits in 192 MiB. In both, connections outnumber clients, to leave some for logins and iperf.
    const LARGE_APPLIANCE: Self = Self {
        wide: Pool { connections: 4, buffer_bytes: 2 << 20 },
        bulk: Pool { connections: 76, buffer_bytes: 256 << 10 },
        storage: bareib_storage::Capacities::new(64, 128, 512),
        extra_bytes: 0,
    };

    pub(crate) fn choose(settings: &Settings, free_bytes: usize) -> Self {
        let large = Self::LARGE_APPLIANCE.tuned(settings);
        let spare_bytes = free_bytes.saturating_sub(large.extra_bytes) as u64;
        match spare_bytes.saturating_sub(settings.storage.ram_bytes()) {
            _ if settings.is_relay => Self::RELAY.tuned(settings),
            _ if settings.storage.exports().is_empty() => match settings.link.mode {
                Mode::Connected => Self::NO_EXPORTS_CONNECTED.tuned(settings),
                _ => Self::NO_EXPORTS.tuned(settings),
            },
            LARGE_APPLIANCE_BYTES.. => large,
            _ => Self::SMALL_APPLIANCE.tuned(settings),
        }
    }

    /// Puts a shortage of memory down to the settings, if they ask for more than the defaults.
    pub(crate) fn explain(
        &self,
        error: StartError,
        settings: &Settings,
        free_bytes: usize,
    ) -> StartError {
        let mib = |bytes: usize| bytes.div_ceil(1 << 20);
        match error {
            StartError::Memory(_) if self.extra_bytes > 0 => StartError::SettingsTooLarge {
                rings_mib: mib(ring_bytes(&settings.link)),
                sockets_mib: mib(self.socket_bytes()),
                needed_mib: mib(MACHINE_BYTES + self.extra_bytes),
                free_mib: free_bytes >> 20,
            },
            error => error,
        }
    }

    fn tuned(self, settings: &Settings) -> Self {
        let wide = Pool {
            connections: settings.tuning.wide_sockets.unwrap_or(self.wide.connections),
            buffer_bytes: settings.tuning.socket_buffer_bytes.unwrap_or(self.wide.buffer_bytes),
        };
        let connections = self.wide.connections + self.bulk.connections;
        let bulk = Pool {
            connections: connections.saturating_sub(wide.connections),
            buffer_bytes: self.bulk.buffer_bytes.min(wide.buffer_bytes),
        };
        let (tuned, mut link) = (Self { wide, bulk, ..self }, Config::default());
        link.mode = settings.link.mode;
        let extra_bytes = (tuned.socket_bytes() + ring_bytes(&settings.link))
            .saturating_sub(self.socket_bytes() + ring_bytes(&link));
        let bench_bytes = if settings.rdma_bench { bareib_perftest::MEMORY_BYTES } else { 0 };
        Self { extra_bytes: extra_bytes + bench_bytes, ..tuned }
    }

    fn socket_bytes(&self) -> usize {
        self.wide.memory_bytes() + self.bulk.memory_bytes()
    }
}

/// What must be left for the card once all else has its memory.
pub(crate) fn card_bytes(link: &Config) -> usize {
    FIRMWARE_BYTES + link.requests().saturating_sub(Config::default().requests()) * COMPLETION_BYTES
}

fn ring_bytes(link: &Config) -> usize {
    link.buffer_bytes() + link.requests() * REQUEST_BYTES
}
