//! The ledger's errands as NVMe commands, over TCP and over RDMA.

use bareib_simulation::World;
use bareib_simulation::ledger::{Errand, nvme_answer};
use bareib_simulation::nvme::{Controller, TcpTerms, Terms, Transport};

use super::{Initiator, Site};

pub(super) struct Association<const IS_RDMA: bool>(Controller);

pub(super) type NvmeTcp = Association<false>;
pub(super) type NvmeRdma = Association<true>;

impl<const IS_RDMA: bool> Initiator for Association<IS_RDMA> {
    fn connect(site: &mut Site, export: &str) -> Self {
        // Data that is asked for comes in PDUs that end in mid-block.
        let tcp = TcpTerms { capsule_bytes: 8192, pdu_bytes: 30_000, digests: 0 };
        let transport = if IS_RDMA { Transport::Rdma } else { Transport::Tcp(tcp) };
        let terms = Terms::new(site.world[site.server].address, transport, export);
        Self(Controller::connect(&mut site.world, site.client, terms).unwrap())
    }

    fn begin(&mut self, errand: &Errand) -> u64 {
        let command = errand.for_nvme(0, self.0.block_bytes);
        self.0.io[0].submit(command).into()
    }

    fn answers(&mut self, world: &mut World) -> Vec<(u64, Option<Vec<u8>>)> {
        self.0.pump(world).unwrap();
        self.0.io[0].completions.drain(..).map(|it| (it.id.into(), nvme_answer(it))).collect()
    }

    fn abort(self, world: &mut World) {
        self.0.close(world);
    }
}
