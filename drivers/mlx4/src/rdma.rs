//! The driver as RDMA services see it.

use bareib_infiniband::verbs::{
    Access, ControlError, QpConfig, QpId, RdmaVerbs, ReadDepths, RegionId, RegionState,
    RemoteMemory, Verbs, Work,
};
use bareib_platform::{Arena, OutOfMemory, PciFunction};

use crate::Mlx4;

impl<P: PciFunction> RdmaVerbs for Mlx4<P> {
    fn declare_rdma_qp(
        &mut self,
        arena: &mut Arena,
        config: QpConfig,
    ) -> Result<QpId, OutOfMemory> {
        self.declare_qp(arena, config)
    }

    fn declare_region(&mut self, arena: &mut Arena, bytes: usize) -> Result<RegionId, OutOfMemory> {
        self.assert_off();
        self.queues.declare_region(arena, bytes)
    }

    fn read_depths(&self) -> ReadDepths {
        self.queues.numbers().reads
    }

    fn post_work(&mut self, qp: QpId, work: Work) -> Result<(), Work> {
        self.queues.post_work(qp, work)
    }

    fn post_list(&mut self, qp: QpId, pieces: &mut [Option<Work>]) -> bool {
        self.queues.post_list(qp, pieces)
    }

    fn flush_work(&mut self) {
        self.flush();
    }

    fn open_region(
        &mut self,
        region: RegionId,
        qp: QpId,
        bytes: usize,
        access: Access,
    ) -> Result<RemoteMemory, ControlError> {
        self.require_running()?;
        self.queues.open_region(region, qp, bytes, access)
    }

    fn close_region(&mut self, region: RegionId) {
        self.queues.close_regions(&|it, _| it == region);
    }

    fn region_state(&self, region: RegionId) -> RegionState {
        self.queues.region_state(region)
    }

    fn has_regions(&self, qp: QpId) -> bool {
        self.queues.has_regions(qp)
    }

    fn region_mut(&mut self, region: RegionId) -> Option<&mut [u8]> {
        self.queues.region_mut(region)
    }

    fn read_region(&self, region: RegionId, offset: usize, into: &mut [u8]) -> bool {
        self.queues.read_region(region, offset, into)
    }

    fn write_region(&mut self, region: RegionId, offset: usize, bytes: &[u8]) -> bool {
        self.queues.write_region(region, offset, bytes)
    }

    fn peek_region(&self, region: RegionId, offset: usize) -> Option<u8> {
        self.queues.peek_region(region, offset)
    }
}
