//! The target as a service of a node.

use bareib_runtime::{
    Admission, Context, Key, Metrics, Needs, Next, NodeSettings, Portal, Service, Setup, StartError,
};
use bareib_sockets::{BufferSize, Port};
use bareib_storage::Transports;

use crate::tcp::DISCOVERY_CONNECTIONS;
use crate::{DISCOVERY_PORT, Machine, PORT, Server};

const ADMISSION: Admission = Admission {
    service: "nvme-tcp",
    ports: &[Port::Tcp(PORT), Port::Tcp(DISCOVERY_PORT)],
    key: "export.NAME.allow",
};
/// Enough for two hosts, however little memory is left.
const MIN_RDMA_QUEUES: usize = 6;

/// Serves a node's exports over NVMe over Fabrics, if it has any.
pub struct Nvmf(Server);

impl Service for Nvmf {
    type Settings = Portal;

    const KEYS: &'static [Key<Portal>] = &[Key {
        name: "nvme-portal",
        expected: "ADDRESS:PORT or none, and then perhaps a comma and the subnets that it is for",
        set: |portal, value| Portal::parse(value, PORT).map(|it| *portal = it),
    }];
    const USES_DISKS: bool = true;

    fn is_enabled(_: &Portal, node: &NodeSettings) -> bool {
        node.has_exports()
    }

    fn needs(_: &Portal, needs: &mut Needs) {
        needs.connections(BufferSize::Small, DISCOVERY_CONNECTIONS);
    }

    fn start(portal: &Portal, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        setup.admit_export_clients(&ADMISSION)?;
        let (storage, seed) = (setup.storage.expect("it uses disks"), setup.seed);
        let has_rdma = storage.may_serve(Transports::NVME_RDMA);
        // Half of the memory that is to spare, and no more than the exports' clients are likely to use.
        let queues = (setup.spare_bytes() / 2 / Server::RDMA_QUEUE_BYTES)
            .min(3 * storage.max_clients())
            .max(MIN_RDMA_QUEUES);
        let (mut rdma, arena, sockets) = setup.transports();
        let transports = (sockets, has_rdma.then_some((&mut rdma, queues)));
        Server::new(arena, transports, storage, portal.clone(), seed).map(Self)
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let now = context.now;
        let machine = Machine {
            sockets: context.sockets,
            rdma: Some(context.interface.rdma(now)),
            storage: context.storage.as_mut().expect("it uses disks"),
            entropy: context.entropy,
            log: &mut context.console.log_writer(),
        };
        if self.0.poll(now, machine) { Next::Again } else { self.0.poll_at().into() }
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        out.gauge("nvmf_queues", "NVMe queues, open or draining.", self.0.queues());
        out.counters(self.0.counters().described());
    }
}
