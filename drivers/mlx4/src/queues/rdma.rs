//! Posting RDMA work, and getting each piece back exactly once.

use bareib_infiniband::verbs::{
    Completion, Finished, Memory, Operation, QpId, QpState, Work, WorkError,
};

use super::Queues;
use crate::layout::{Cqe, DataSegment};
use crate::ring::{Wqe, segment_in};

impl Queues {
    /// Kept out of its callers, which are built for size and would move work with `rep movs`.
    #[inline(never)]
    pub(crate) fn post_work(&mut self, id: QpId, work: Work) -> Result<(), Work> {
        let Some(data) = self.local_side(id, &work) else { return Err(work) };
        let region = match work.memory {
            Memory::Region(region) => self.regions.get_mut(region.0),
            _ => None,
        };
        let qp = &mut self.qps[id];
        let can_read = qp.parameters.peer.is_some_and(|peer| peer.reads.issued > 0);
        let (is_wanted, is_ready) = (qp.is_wanted(), qp.state == QpState::Ready);
        match (work.operation, data, &mut qp.receive) {
            (Operation::Receive, Some(data), Some(ring)) if is_wanted => {
                qp.offered.work.push(work)?;
                ring.post(data);
            }
            (Operation::Read(_), ..) if !can_read => return Err(work),
            (operation, ..) if is_ready && let Some(wqe) = Wqe::rdma(operation, data) => {
                qp.sent.work.push(work)?;
                qp.send.post(&wqe);
            }
            _ => return Err(work),
        }
        region.into_iter().for_each(|region| region.uses += 1);
        self.unflushed.join(id);
        Ok(())
    }

    /// The segment for the work's own memory, which empty work lacks. `None` if it has no such bytes.
    #[inline]
    fn local_side(&self, id: QpId, work: &Work) -> Option<Option<DataSegment>> {
        let key = self.numbers.key_in(self.qps.get(id.0)?.domain);
        let extent = match &work.memory {
            Memory::Buffer(buffer) => (buffer.address(), buffer.capacity()),
            Memory::Region(region) => {
                let memory = &self.regions.get(region.0)?.memory;
                (memory.address(), memory.size_bytes())
            }
            _ => return None,
        };
        match work.range.start == work.range.end {
            true => Some(None),
            false => segment_in(extent, &work.range, key).map(Some),
        }
    }

    /// The oldest work on the send ring, which the card must have finished with.
    #[inline]
    pub(super) fn finish_sent_work(
        &mut self,
        id: QpId,
        result: Result<(), WorkError>,
    ) -> Option<Completion> {
        let work = self.qps[id].sent.work.pop()?;
        let result = result.map(|()| work.range.len());
        Some(self.give_back(id, work, result))
    }

    /// The oldest receive, as `cqe` ends it or else flushed. `None` if the completion does not fit it.
    #[inline]
    pub(super) fn finish_received_work(
        &mut self,
        id: QpId,
        cqe: Option<&Cqe>,
    ) -> Option<Completion> {
        let result =
            cqe.map_or(Err(WorkError::Flushed), |cqe| cqe.result().map(|()| cqe.received_bytes()));
        let offered = &mut self.qps[id].offered.work;
        offered.front().filter(|work| result.unwrap_or(0) <= work.range.len())?;
        let work = offered.pop()?;
        Some(self.give_back(id, work, result))
    }

    #[inline]
    fn give_back(&mut self, qp: QpId, work: Work, result: Result<usize, WorkError>) -> Completion {
        if let Memory::Region(id) = work.memory
            && let Some(region) = self.regions.get_mut(id.0)
        {
            region.uses -= 1;
        }
        Completion::Rdma { qp, finished: Finished { work, result } }
    }
}
