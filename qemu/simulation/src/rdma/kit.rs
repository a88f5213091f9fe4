//! What a host sets aside for its initiators, at every boot.

use bareib_hosted::MachineConfig;
use bareib_platform::{Arena, DmaBuffer};
use bareib_rdma::{Access, Connection, Declarations, Finished, PoolConfig, PoolId, Rdma, RegionId};

use crate::{Host, HostId, World};

/// The most memory that a batch of commands opens to the target.
pub const MEMORY_BYTES: usize = 2 << 20;
/// How many messages a connection can send, and receive, at once.
pub const DEPTH: usize = 32;
pub(super) const BUFFER_BYTES: usize = 9000;

/// A host's connections, their memory and their buffers.
pub struct Kit {
    pub(crate) size: (usize, usize),
    pub(super) pool: PoolId,
    pub(super) regions: Vec<RegionId>,
    pub(super) buffers: Vec<DmaBuffer>,
    pub(super) closing: Vec<Connection>,
}

impl World {
    /// Boots a host that can have initiators. `size` is their number, and the memory of each.
    pub fn add_initiator(
        &mut self,
        settings: &str,
        config: MachineConfig,
        size: (usize, usize),
    ) -> HostId {
        let (host, kit) =
            self.add_with(settings, config, |rdma, arena| Kit::declare(rdma, arena, size));
        self[host].kit = Some(kit);
        host
    }
}

impl Host {
    pub(super) fn kit_and_rdma(&mut self) -> (&mut Kit, Rdma<'_>) {
        let kit = self.kit.as_mut().expect("the host was added as an initiator");
        (kit, self.node.rdma(self.machine.subnet().now()))
    }
}

impl Kit {
    pub(crate) fn declare(
        rdma: &mut Declarations<'_>,
        arena: &mut Arena,
        size: (usize, usize),
    ) -> Self {
        let (connections, memory_bytes) = size;
        let mut config = PoolConfig::new(connections, DEPTH, DEPTH);
        config.access = Access::all();
        let buffers = 2 * DEPTH * connections;
        Self {
            size,
            pool: rdma.pool(arena, config).unwrap(),
            regions: (0..connections).map(|_| rdma.region(arena, memory_bytes).unwrap()).collect(),
            buffers: (0..buffers).map(|_| arena.dma(BUFFER_BYTES, 64).unwrap()).collect(),
            closing: Vec::new(),
        }
    }

    /// Releases the connections that have finished closing. Returns whether that is all of them.
    pub fn tidy(host: &mut Host) -> bool {
        let (kit, mut rdma) = host.kit_and_rdma();
        let count = kit.closing.len();
        for connection in std::mem::take(&mut kit.closing) {
            while let Some(Finished { work, .. }) = rdma.next_finished(&connection) {
                kit.buffers.extend(work.memory.into_buffer());
            }
            kit.closing.extend(rdma.release(connection).err());
        }
        let left = kit.closing.len();
        if left < count {
            host.wake();
        }
        left == 0
    }
}
