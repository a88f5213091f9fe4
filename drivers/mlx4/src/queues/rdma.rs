//! Posting RDMA work, and getting each piece back exactly once.

use bareib_infiniband::verbs::{
    Completion, DatagramPeer, Destination, Finished, Memory, Operation, QpId, QpState, Transport,
    Work, WorkError,
};

use super::{Qp, Queues};
use crate::layout::{Cqe, DataSegment};
use crate::plan::Numbers;
use crate::ring::{MAX_REQUEST_BYTES, Request, segment_in};

const ATOMIC_BYTES: usize = 8;

impl Qp {
    /// Begins the request for `work`, unless it does not fit the transport or the peer.
    #[inline(always)]
    fn begin_request(&mut self, work: &Work, numbers: &Numbers) -> Option<Request<'_>> {
        let peer = self.parameters.peer.as_ref().filter(|_| self.state == QpState::Ready)?;
        let address = match (peer.transport, &work.operation) {
            (
                Transport::Reliable | Transport::Unreliable,
                Operation::Send | Operation::Write(_),
            )
            | (Transport::Reliable, Operation::SendAndInvalidate(_)) => None,
            (Transport::Reliable, Operation::Read(_)) if peer.reads.issued > 0 => None,
            (Transport::Reliable, Operation::FetchAdd(..) | Operation::CompareSwap { .. })
                if peer.reads.issued > 0
                    && numbers.has_atomics
                    && work.range.len() == ATOMIC_BYTES =>
            {
                None
            }
            (Transport::Datagram(qkey), Operation::Send)
                if work.range.len() <= peer.mtu.bytes()? =>
            {
                let own = (peer.lid, peer.qpn, peer.service_level);
                let (lid, qpn, level) =
                    work.peer.map_or(own, |it| (it.lid, it.qpn, it.service_level));
                let to = lid.is_unicast().then(|| Destination::new(lid, qpn, qkey, level))?;
                Some(self.address(&to, numbers)?)
            }
            _ => return None,
        };
        let mut request = self.send.request();
        address.iter().for_each(|address| request.address(address));
        request.operation(&work.operation, work.immediate).then_some(request)
    }
}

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
        if matches!(work.operation, Operation::Receive) {
            let has_room = qp.is_wanted() && qp.offered.work_room() > 0;
            let (true, Some(data), Some(ring)) = (has_room, data, &mut qp.receive) else {
                return Err(work);
            };
            ring.post(data);
            qp.offered.push_work(work, false);
        } else {
            let has_room = qp.sent.work_room() > 0;
            let request = if has_room { qp.begin_request(&work, &self.numbers) } else { None };
            let Some(mut request) = request else { return Err(work) };
            let is_inline = self.tuning.inline && work.range.len() <= request.inline_room();
            match (data, &work.memory, &region) {
                (None, ..) => {}
                (Some(data), ..) if work.operation.fills_memory() => request.scatter(data),
                (_, Memory::Buffer(buffer), _) if is_inline => {
                    request.inline(&buffer[work.range.clone()]);
                }
                (_, _, Some(region)) if is_inline => {
                    let mut copy = [0; MAX_REQUEST_BYTES];
                    region.memory.read_bytes(work.range.start, &mut copy[..work.range.len()]);
                    request.inline(&copy[..work.range.len()]);
                }
                (Some(data), ..) => request.gather(data),
            }
            request.post();
            qp.sent.push_work(work, false);
        }
        region.into_iter().for_each(|region| region.uses += 1);
        self.unflushed.join(id);
        Ok(())
    }

    pub(crate) fn post_list(&mut self, id: QpId, pieces: &mut [Option<Work>]) -> bool {
        if self.request_list(id, pieces).is_none() {
            return false;
        }
        let count = pieces.len();
        for (index, work) in pieces.iter_mut().filter_map(Option::take).enumerate() {
            if let Memory::Region(region) = work.memory
                && let Some(region) = self.regions.get_mut(region.0)
            {
                region.uses += 1;
            }
            self.qps[id].sent.push_work(work, index + 1 < count);
        }
        self.unflushed.join(id);
        true
    }

    /// Puts the request for a list on the ring, unless anything is wrong with it.
    fn request_list(&mut self, id: QpId, pieces: &[Option<Work>]) -> Option<()> {
        let mut segments = heapless::Vec::<DataSegment, { MAX_REQUEST_BYTES / 16 }>::new();
        for piece in pieces {
            // The card reads a length of zero as 2 GiB, so an empty piece is left out.
            if let Some(data) = self.local_side(id, piece.as_ref()?)? {
                segments.push(data).ok()?;
            }
        }
        let (first, qp) = (pieces.first()?.as_ref()?, &mut self.qps[id]);
        let bytes: u64 = segments.iter().map(|it| u64::from(it.bytes)).sum();
        let most_bytes = match (qp.parameters.peer?, first.operation) {
            (_, Operation::FetchAdd(..) | Operation::CompareSwap { .. }) => return None,
            (peer, _) if matches!(peer.transport, Transport::Datagram(_)) => {
                peer.mtu.bytes()? as u64
            }
            _ => 1_u64.unbounded_shl(self.numbers.log_message_bytes.into()),
        };
        if bytes > most_bytes || pieces.len() > qp.sent.work_room().min(qp.request_size.pieces()) {
            return None;
        }
        let mut request = qp.begin_request(first, &self.numbers)?;
        for data in segments {
            match first.operation.fills_memory() {
                true => request.scatter(data),
                false => request.gather(data),
            }
        }
        request.post();
        Some(())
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
        let work = self.qps[id].sent.pop_work()?;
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
        let qp = &mut self.qps[id];
        qp.offered.oldest_work().filter(|it| result.unwrap_or(0) <= it.work.range.len())?;
        let (mut work, cqe) = (qp.offered.pop_work()?, cqe.filter(|_| result.is_ok()));
        work.immediate = cqe.and_then(Cqe::immediate_data);
        let is_datagram = matches!(qp.transport(), Some(Transport::Datagram(_)));
        work.peer = cqe.filter(|_| is_datagram).map(|cqe| DatagramPeer {
            lid: cqe.source_lid,
            qpn: cqe.source_qpn,
            service_level: cqe.service_level,
        });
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
