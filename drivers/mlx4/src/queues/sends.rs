//! Posting sends of whole buffers: IPoIB's frames, and management datagrams.

use bareib_infiniband::verbs::{Destination, QpId, QpKind, TxOffload};
use bareib_infiniband::wire::packet::{Bth, Deth, Lrh, MANAGEMENT_LANE, Opcode, Packet};
use bareib_infiniband::{Lid, Psn};
use bareib_platform::DmaBuffer;

use super::context::LOG_RAW_MESSAGE_BYTES;
use super::{Qp, Queues};
use crate::layout::DataSegment;
use crate::ports::Ports;
use crate::ring::{Request, segment};

impl Queues {
    #[inline]
    pub(crate) fn send_room(&self, id: QpId) -> usize {
        self.qps.get(id.0).map_or(0, Qp::send_room)
    }

    #[inline]
    pub(crate) fn post_send(
        &mut self,
        id: QpId,
        buffer: DmaBuffer,
        bytes: usize,
        destination: Option<&Destination>,
        ports: &Ports,
    ) -> Result<(), DmaBuffer> {
        let data = segment(&buffer, bytes, self.numbers.key());
        if self.send_room(id) == 0 || (data.is_none() && bytes > 0) {
            return Err(buffer);
        }
        let qp = &mut self.qps[id];
        let address = match (qp.kind, destination) {
            (QpKind::Connected(_), None) => None,
            (QpKind::Datagram, Some(to)) if let Some(it) = qp.address(to, &self.numbers) => {
                Some(it)
            }
            (_, Some(to)) if data.is_some_and(|data| qp.post_raw(data, to, ports)) => {
                return self.keep(id, buffer);
            }
            _ => return Err(buffer),
        };
        let mut request = qp.send.request();
        address.iter().for_each(|address| request.address(address));
        if let Some(data) = data {
            carry(&mut request, &buffer[..bytes], data, self.tuning.inline);
        }
        request.post();
        self.keep(id, buffer)
    }

    #[inline]
    pub(crate) fn post_offloaded(
        &mut self,
        id: QpId,
        buffer: DmaBuffer,
        bytes: usize,
        destination: &Destination,
        offload: TxOffload,
    ) -> Result<(), DmaBuffer> {
        let qp = self.qps.get_mut(id.0).filter(|qp| qp.kind == QpKind::Datagram);
        let (offloads, data) =
            (self.numbers.ip_offloads, segment(&buffer, bytes, self.numbers.key()));
        let Some((qp, data)) = qp.filter(|qp| qp.send_room() > 0).zip(data) else {
            return Err(buffer);
        };
        let Some(address) = qp.address(destination, &self.numbers) else { return Err(buffer) };
        let mut request = qp.send.request();
        request.address(&address);
        request.fill_checksums();
        match offload {
            TxOffload::Checksums if offloads.checksums => {
                carry(&mut request, &buffer[..bytes], data, self.tuning.inline);
            }
            TxOffload::Segments { header_bytes, segment_bytes: segment_bytes @ 1.. }
                if offloads.large_send_bytes.is_some_and(|most| bytes <= most)
                    && usize::from(header_bytes) < bytes.min(Request::MAX_HEADER_BYTES + 1) =>
            {
                request.cut_up(&buffer[..header_bytes.into()], segment_bytes);
                request.gather(DataSegment {
                    bytes: data.bytes - u32::from(header_bytes),
                    address: data.address + u64::from(header_bytes),
                    ..data
                });
            }
            _ => return Err(buffer),
        }
        request.post();
        self.keep(id, buffer)
    }

    /// Keeps the buffer of a send that has been posted. An inline one waits too, for its outcome.
    #[inline]
    fn keep(&mut self, id: QpId, buffer: DmaBuffer) -> Result<(), DmaBuffer> {
        self.unflushed.join(id);
        self.qps[id].sent.buffers.push(buffer)
    }
}

/// Adds `frame`, which `data` describes.
#[inline(always)]
fn carry(request: &mut Request<'_>, frame: &[u8], data: DataSegment, may_inline: bool) {
    match may_inline && frame.len() <= request.inline_room() {
        true => request.inline(frame),
        false => request.gather(data),
    }
}

impl Qp {
    /// Returns whether this is QP0 or QP1, and has taken the datagram.
    #[inline(never)]
    fn post_raw(&mut self, data: DataSegment, to: &Destination, ports: &Ports) -> bool {
        let virtual_lane = match self.kind {
            QpKind::SubnetManagement(_) => MANAGEMENT_LANE,
            QpKind::GeneralServices(port) => match ports.lanes(port).of(to.service_level) {
                // A subnet manager bars a service level by mapping it to the management lane.
                MANAGEMENT_LANE => return false,
                lane => lane,
            },
            _ => return false,
        };
        let fits = data.bytes.is_multiple_of(4) && data.bytes <= 1 << LOG_RAW_MESSAGE_BYTES;
        if !fits || to.global.is_some() {
            return false;
        }
        let packet = Packet {
            lrh: Lrh {
                virtual_lane,
                service_level: to.service_level,
                destination: to.lid,
                // Unless it is permissive, the card fills in the port's own.
                source: if to.lid == Lid::PERMISSIVE { Lid::PERMISSIVE } else { Lid::UNASSIGNED },
                ..Lrh::default()
            },
            bth: Bth {
                opcode: Opcode::UD_SEND_ONLY,
                pkey: to.pkey,
                destination: to.qpn,
                psn: Psn(0).advanced(self.send.posted()),
                ..Bth::default()
            },
            deth: Some(Deth { qkey: to.qkey, source: self.public_number() }),
            ..Packet::default()
        };
        let mut request = self.send.request();
        request.raw(&packet, data);
        request.post();
        true
    }
}
