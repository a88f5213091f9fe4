//! The driver as RDMA services see it.

use bareib_infiniband::verbs::{
    Access, ControlError, QpConfig, QpId, QpKind, RdmaVerbs, ReadDepths, RegionId, RegionState,
    RemoteMemory, Verbs, Work,
};
use bareib_platform::{Arena, OutOfMemory, PciFunction};

use crate::Mlx4;

impl<P: PciFunction> RdmaVerbs for Mlx4<P> {
    fn declare_rdma_qp(
        &mut self,
        arena: &mut Arena,
        send_depth: usize,
        receive_depth: usize,
    ) -> Result<QpId, OutOfMemory> {
        self.declare_qp(arena, QpConfig::new(QpKind::Rdma, send_depth, receive_depth))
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

    fn peek_region(&self, region: RegionId, offset: usize) -> Option<u8> {
        self.queues.peek_region(region, offset)
    }
}
