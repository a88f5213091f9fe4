//! One queue pair, with its rings.

use bareib_infiniband::verbs::{
    Destination, QpConfig, QpKind, QpParameters, QpState, RequestSize, Transport,
};
use bareib_infiniband::{PortNumber, QKey, Qpn};
use bareib_platform::{Arena, OutOfMemory};

use super::lifecycle::Progress;
use super::outstanding::Outstanding;
use crate::layout::{DatagramSegment, MttOffset};
use crate::plan::{Domain, Numbers};
use crate::ring::{ReceiveRing, SendRing, Shared};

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
    pub(super) request_size: RequestSize,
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
        let (receive_depth, least_size) = match config.kind {
            QpKind::Connected(_) => (None, RequestSize::Small),
            QpKind::Rdma => (Some(config.receive_depth), RequestSize::Small),
            _ => (Some(config.receive_depth), RequestSize::Medium),
        };
        let request_size = config.request_size.max(least_size);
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
            request_size,
            send: SendRing::new(arena, config.send_depth, request_size.bytes())?,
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

    /// That of a queue pair which has a peer.
    #[inline]
    pub(super) fn transport(&self) -> Option<Transport> {
        self.parameters.peer.as_ref().map(|peer| peer.transport)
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
        self.sent.requests() + self.offered.requests() > 0
    }

    #[inline]
    pub(super) fn send_room(&self) -> usize {
        let can_send = self.state == QpState::Ready && self.progress.send_halts == 0;
        if can_send { self.sent.buffer_room() } else { 0 }
    }

    /// `None` for a group without a global route.
    #[inline(always)]
    pub(super) fn address(&self, to: &Destination, numbers: &Numbers) -> Option<DatagramSegment> {
        let route = to.global.unwrap_or_default();
        (to.global.is_some() || !to.lid.is_multicast()).then(|| DatagramSegment {
            port: self.parameters.port,
            pd: numbers.pd_of(self.domain),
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
}
