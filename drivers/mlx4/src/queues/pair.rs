//! One queue pair: its rings, its context and its send requests.

use bareib_infiniband::verbs::{
    Access, Destination, QpConfig, QpKind, QpParameters, QpState, TxOffload,
};
use bareib_infiniband::wire::packet::{Bth, Deth, Lrh, MANAGEMENT_LANE, Opcode, Packet};
use bareib_infiniband::{Lid, Mtu, PortNumber, Psn, QKey, Qpn};
use bareib_platform::{Arena, DmaBuffer, OutOfMemory};

use super::lifecycle::Progress;
use super::outstanding::Outstanding;
use crate::layout::{
    CardState, DataSegment, DatagramSegment, MttOffset, Optional, QpContext, Service,
};
use crate::plan::{Domain, Numbers};
use crate::ports::Ports;
use crate::ring::{ReceiveRing, SendRing, Shared, Wqe, log2};

const LOG_RAW_MESSAGE_BYTES: u8 = 11;
/// Twice the largest MTU, because a ConnectX-3 counts a datagram's headers too.
const LOG_DATAGRAM_BYTES: u8 = 13;
const LOG_PACKETS_PER_ACK: u8 = 8;
/// The card's send schedules, to which the port and the service level are added.
const SCHEDULE_QP0: u8 = 0x3f;
const SCHEDULE_DEFAULT: u8 = 0x83;

pub(super) struct Qp {
    pub(super) kind: QpKind,
    pub(super) state: QpState,
    pub(super) progress: Progress,
    /// The card's number for it, which for QP0 and QP1 is not the one on the wire.
    pub(super) number: Qpn,
    pub(super) mtt: MttOffset,
    pub(super) parameters: QpParameters,
    pub(super) domain: Domain,
    /// Whether the card has its domain's key for all memory.
    pub(super) has_key: bool,
    pub(super) send: SendRing,
    pub(super) sent: Outstanding,
    pub(super) receive: Option<ReceiveRing>,
    pub(super) offered: Outstanding,
}

impl Qp {
    pub(super) fn new(
        arena: &mut Arena,
        config: QpConfig,
        domain: Domain,
    ) -> Result<Self, OutOfMemory> {
        let (stride, receive_depth) = match config.kind {
            QpKind::Connected(_) => (Wqe::CONNECTED_BYTES, None),
            QpKind::Rdma => (Wqe::CONNECTED_BYTES, Some(config.receive_depth)),
            _ => (Wqe::MAX_BYTES, Some(config.receive_depth)),
        };
        let is_rdma = config.kind == QpKind::Rdma;
        Ok(Self {
            kind: config.kind,
            state: QpState::Stopped,
            progress: Progress::default(),
            number: Qpn(0),
            mtt: MttOffset(0),
            parameters: QpParameters::datagram(PortNumber(0), 0, QKey(0)),
            domain,
            has_key: false,
            // These come first: a depth that they have room for cannot overflow a ring's size.
            sent: Outstanding::new(arena, config.send_depth, is_rdma)?,
            offered: Outstanding::new(arena, receive_depth.unwrap_or(0), is_rdma)?,
            send: SendRing::new(arena, config.send_depth, stride)?,
            receive: receive_depth.map(|depth| ReceiveRing::new(arena, depth)).transpose()?,
        })
    }

    /// The size and memory of each ring, in the order in which the card sees them as one buffer.
    ///
    /// The wider stride comes first. The send ring is whole pages, so no gap follows it.
    pub(super) fn rings(&self) -> impl Iterator<Item = (usize, &Shared)> {
        let receive = self.receive.as_ref().map(|ring| (ring.entries(), ring.memory()));
        [(self.send.entries(), self.send.memory())].into_iter().chain(receive)
    }

    pub(super) fn public_number(&self) -> Qpn {
        match self.kind {
            QpKind::SubnetManagement(_) => Qpn::SUBNET_MANAGEMENT,
            QpKind::GeneralServices(_) => Qpn::GENERAL_SERVICES,
            _ => self.number,
        }
    }

    #[inline]
    pub(super) fn is_connected(&self) -> bool {
        matches!(self.kind, QpKind::Connected(_) | QpKind::Rdma)
    }

    pub(super) fn is_qp0(&self) -> bool {
        matches!(self.kind, QpKind::SubnetManagement(_))
    }

    /// Whether it is in service or on its way there.
    #[inline]
    pub(super) fn is_wanted(&self) -> bool {
        matches!(self.state, QpState::Starting | QpState::Ready)
    }

    pub(super) fn holds_buffers(&self) -> bool {
        self.sent.len() + self.offered.len() > 0
    }

    #[inline]
    pub(super) fn send_room(&self) -> usize {
        let can_send = self.state == QpState::Ready && self.progress.send_halts == 0;
        if can_send { self.sent.buffer_room() } else { 0 }
    }

    #[inline]
    pub(super) fn post_send(&mut self, wqe: &Wqe, buffer: DmaBuffer) -> Result<(), DmaBuffer> {
        self.sent.buffers.push(buffer).map(|()| self.send.post(wqe))
    }

    /// The whole context. Each transition takes the fields that it needs.
    pub(super) fn context(&self, state: CardState, numbers: &Numbers) -> QpContext {
        let QpParameters { port, pkey_index, qkey, peer, .. } = self.parameters;
        let schedule = if self.is_qp0() { SCHEDULE_QP0 } else { SCHEDULE_DEFAULT };
        let mut context = QpContext {
            optional: Optional::towards(state, self.is_connected()).bits(),
            state,
            service: Service::RAW,
            migration: QpContext::MIGRATED,
            pd: numbers.pd_of(self.domain),
            mtu: Mtu::BYTES_4096,
            log_message_bytes: LOG_RAW_MESSAGE_BYTES,
            log_send_entries: log2(self.send.entries()),
            log_send_stride_16_bytes: log2(self.send.stride() / 16),
            uar: numbers.uar,
            local_qpn: self.number,
            pkey_index: pkey_index as u8,
            counter: QpContext::NO_COUNTER,
            schedule: schedule | (port.0 - 1) << 6,
            log_packets_per_ack: LOG_PACKETS_PER_ACK,
            send_cqn: numbers.cqn,
            receive_cqn: numbers.cqn,
            qkey,
            mtt: self.mtt,
            ..QpContext::default()
        };
        if let Some(ring) = &self.receive {
            context.log_receive_entries = log2(ring.entries());
            context.log_receive_stride_16_bytes = log2(ReceiveRing::STRIDE / 16);
            context.record_address = ring.record_address().0;
        }
        if let Some(peer) = peer {
            context = QpContext {
                service: Service::RELIABLE_CONNECTION,
                mtu: peer.mtu,
                log_message_bytes: numbers.log_message_bytes,
                remote_qpn: peer.qpn,
                remote_lid: peer.lid,
                ack_timeout: peer.ack_timeout.min(31),
                rate: numbers.rate_code(peer.rate),
                schedule: context.schedule | (peer.service_level.0 & 0xf) << 2,
                retry_count: peer.retry_count.min(7),
                rnr_retry_count: peer.rnr_retry_count.min(7),
                send_psn: peer.send_psn,
                rnr_timer: peer.rnr_timer,
                receive_psn: peer.receive_psn,
                ..context
            };
        }
        match (self.kind, peer) {
            (QpKind::Connected(srq), _) => QpContext {
                no_credits: true,
                has_srq: true,
                srqn: numbers.first_srqn + u32::from(srq.0),
                ..context
            },
            (QpKind::Rdma, Some(peer)) => QpContext {
                // Depths are powers of two: never more than the peer serves, or fewer than it issues.
                log_reads_issued: log2(peer.reads.issued.clamp(1, numbers.reads.issued).into()),
                log_reads_served: log2(
                    peer.reads.served.clamp(1, numbers.reads.served).next_power_of_two().into(),
                ),
                remote_read: peer.access.contains(Access::READ) && peer.reads.served > 0,
                remote_write: peer.access.contains(Access::WRITE),
                ..context
            },
            (QpKind::Datagram, _) => QpContext {
                service: Service::DATAGRAM,
                log_message_bytes: numbers
                    .ip_offloads
                    .large_send_bytes
                    .map_or(0, log2)
                    .max(LOG_DATAGRAM_BYTES),
                ..context
            },
            _ => context,
        }
    }

    /// The request that sends `data`, unless the arguments do not fit this kind of queue pair.
    #[inline]
    pub(super) fn request(
        &self,
        data: Option<DataSegment>,
        destination: Option<&Destination>,
        numbers: &Numbers,
        ports: &Ports,
    ) -> Option<Wqe> {
        match (self.kind, destination) {
            (QpKind::Connected(_), None) => Some(Wqe::connected(data)),
            (QpKind::Datagram, Some(to)) => Some(Wqe::datagram(self.address(to, numbers)?, data)),
            (QpKind::SubnetManagement(_), Some(to)) => self.raw_request(data?, to, MANAGEMENT_LANE),
            (QpKind::GeneralServices(port), Some(to)) => {
                // A subnet manager bars a service level by mapping it to the management lane.
                let lane = ports.lanes(port).of(to.service_level);
                self.raw_request(data?, to, lane).filter(|_| lane != MANAGEMENT_LANE)
            }
            _ => None,
        }
    }

    /// The request to send `frame`, which `data` describes, with `offload`, if the card has it.
    #[inline]
    pub(super) fn offloaded_request(
        &self,
        frame: &[u8],
        data: DataSegment,
        to: &Destination,
        offload: TxOffload,
        numbers: &Numbers,
    ) -> Option<Wqe> {
        let (address, offloads) = (self.address(to, numbers)?, numbers.ip_offloads);
        match offload {
            _ if self.kind != QpKind::Datagram => None,
            TxOffload::Checksums if offloads.checksums => Some(Wqe::with_checksums(address, data)),
            TxOffload::Segments { header_bytes, segment_bytes: segment_bytes @ 1.. }
                if frame.len() <= offloads.large_send_bytes?
                    && frame.len() > header_bytes.into() =>
            {
                let rest = DataSegment {
                    bytes: data.bytes - u32::from(header_bytes),
                    address: data.address + u64::from(header_bytes),
                    ..data
                };
                Wqe::large_send(address, &frame[..header_bytes.into()], segment_bytes, rest)
            }
            _ => None,
        }
    }

    /// `None` for a group without a global route.
    #[inline]
    fn address(&self, to: &Destination, numbers: &Numbers) -> Option<DatagramSegment> {
        let route = to.global.unwrap_or_default();
        (to.global.is_some() || !to.lid.is_multicast()).then(|| DatagramSegment {
            port: self.parameters.port,
            pd: numbers.pd,
            has_grh: to.global.is_some(),
            lid: to.lid,
            rate: numbers.rate_code(to.rate),
            hop_limit: route.hop_limit,
            service_level: to.service_level,
            traffic_class: route.traffic_class,
            flow_label: route.flow_label,
            gid: route.gid,
            qpn: to.qpn,
            qkey: to.qkey,
        })
    }

    fn raw_request(&self, data: DataSegment, to: &Destination, virtual_lane: u8) -> Option<Wqe> {
        let fits = data.bytes.is_multiple_of(4) && data.bytes <= 1 << LOG_RAW_MESSAGE_BYTES;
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
        (fits && to.global.is_none()).then(|| Wqe::raw(&packet, data))
    }
}
