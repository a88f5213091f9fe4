//! How a machine's memory is shared out.

use bareib_sockets::Pool;

use crate::Settings;

/// What the card's firmware takes: about 6 MiB for itself and up to 10 MiB for its tables.
pub(crate) const FIRMWARE_BYTES: usize = 18 << 20;
/// How many fragmented packets can be on their way in, and as many on their way out.
pub(crate) const LARGE_DATAGRAMS: usize = 4;
/// With this much free beside its RAM disks, an appliance is [`Capacities::LARGE_APPLIANCE`].
const LARGE_APPLIANCE_BYTES: u64 = 180 << 20;

/// The sizes that depend on what a node is for.
pub(crate) struct Capacities {
    /// A window of several passes' budgets keeps the sender busy while the receiver works through
    /// a batch.
    pub(crate) wide: Pool,
    pub(crate) bulk: Pool,
    pub(crate) storage: bareib_storage::Capacities,
}

impl Capacities {
    const NO_EXPORTS: Self = Self {
        wide: Pool { connections: 4, buffer_bytes: 4 << 20 },
        bulk: Pool { connections: 16, buffer_bytes: 512 << 10 },
        storage: bareib_storage::Capacities::new(0, 0, 0),
    };
    /// More connections than an appliance has clients.
    const RELAY: Self =
        Self { bulk: Pool { connections: 92, buffer_bytes: 512 << 10 }, ..Self::NO_EXPORTS };
    /// Fits in 128 MiB.
    const SMALL_APPLIANCE: Self = Self {
        wide: Pool { connections: 4, buffer_bytes: 2 << 20 },
        bulk: Pool { connections: 28, buffer_bytes: 256 << 10 },
        storage: bareib_storage::Capacities::new(24, 64, 256),
    };
    /// Fits in 192 MiB. In both, connections outnumber clients, to leave some for logins and iperf.
    const LARGE_APPLIANCE: Self = Self {
        wide: Pool { connections: 4, buffer_bytes: 4 << 20 },
        bulk: Pool { connections: 76, buffer_bytes: 256 << 10 },
        storage: bareib_storage::Capacities::new(64, 128, 512),
    };

    pub(crate) fn choose(settings: &Settings, free_bytes: usize) -> Self {
        match (free_bytes as u64).saturating_sub(settings.storage.ram_bytes()) {
            _ if settings.is_relay => Self::RELAY,
            _ if settings.storage.exports().is_empty() => Self::NO_EXPORTS,
            LARGE_APPLIANCE_BYTES.. => Self::LARGE_APPLIANCE,
            _ => Self::SMALL_APPLIANCE,
        }
    }
}
