//! A queue pair as the firmware is told of it.

use bareib_infiniband::Mtu;
use bareib_infiniband::verbs::{Access, QpKind, QpParameters, Transport};

use super::Qp;
use crate::layout::{CardState, Optional, QpContext, Service};
use crate::plan::Numbers;
use crate::ring::{ReceiveRing, log2};

pub(super) const LOG_RAW_MESSAGE_BYTES: u8 = 11;
/// Twice the largest MTU, because a ConnectX-3 counts a datagram's headers too.
const LOG_DATAGRAM_BYTES: u8 = 13;
const LOG_PACKETS_PER_ACK: u8 = 8;
/// The card's send schedules, to which the port and the service level are added.
const SCHEDULE_QP0: u8 = 0x3f;
const SCHEDULE_DEFAULT: u8 = 0x83;

impl Qp {
    /// The whole context. Each transition takes the fields that it needs.
    pub(super) fn context(&self, state: CardState, numbers: &Numbers) -> QpContext {
        let QpParameters { port, pkey_index, qkey, peer, .. } = self.parameters;
        let schedule = if self.is_qp0() { SCHEDULE_QP0 } else { SCHEDULE_DEFAULT };
        let (service, qkey) = match (self.kind, self.transport()) {
            (QpKind::Datagram, _) => (Service::DATAGRAM, qkey),
            (_, Some(Transport::Datagram(qkey))) => (Service::DATAGRAM, qkey),
            (_, Some(Transport::Unreliable)) => (Service::UNRELIABLE_CONNECTION, qkey),
            (_, Some(_)) => (Service::RELIABLE_CONNECTION, qkey),
            (_, None) => (Service::RAW, qkey),
        };
        let peer = peer.filter(|_| service != Service::DATAGRAM);
        let mut context = QpContext {
            optional: Optional::towards(state, service).bits(),
            state,
            service,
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
            (QpKind::Rdma, None) => QpContext { log_message_bytes: LOG_DATAGRAM_BYTES, ..context },
            (QpKind::Rdma, Some(peer)) if service == Service::UNRELIABLE_CONNECTION => {
                QpContext { remote_write: peer.access.contains(Access::WRITE), ..context }
            }
            (QpKind::Rdma, Some(peer)) => QpContext {
                // Depths are powers of two: never more than the peer serves, or fewer than it issues.
                log_reads_issued: log2(peer.reads.issued.clamp(1, numbers.reads.issued).into()),
                log_reads_served: log2(
                    peer.reads.served.clamp(1, numbers.reads.served).next_power_of_two().into(),
                ),
                remote_read: peer.access.contains(Access::READ) && peer.reads.served > 0,
                remote_atomic: peer.access.contains(Access::ATOMIC)
                    && peer.reads.served > 0
                    && numbers.has_atomics,
                remote_write: peer.access.contains(Access::WRITE),
                ..context
            },
            (QpKind::Datagram, _) => QpContext {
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
}
