//! What queue pairs of every service share: their queues, their turns and their completions.

use std::time::Duration;

use bareib_infiniband::wire::packet::{Bth, Grh, Lrh, Packet};
use bareib_infiniband::{Gid, Lid, Qpn, ServiceLevel};
use bareib_platform::Instant;

use super::context::{QpContext, Service, State};
use super::failure::FIRST_FLUSH_PAUSE;
use super::replies::Replies;
use super::requester::Requester;
use super::responder::Responder;
use crate::command::capabilities::MAX_LOG_MESSAGE_BYTES;
use crate::device::Device;
use crate::icm::Table;
use crate::memory::Domain;
use crate::offload::checksum::Findings;
use crate::port::Port;
use crate::queue::completion::Cqe;
use crate::queue::event::{Event, kind};
use crate::queue::operation::Control;
use crate::queue::receive::{ReceiveBuffer, ReceiveQueue};
use crate::queue::send::{SendQueue, SendRequest};
use crate::violation::{Checked, require};
use crate::{Bus, Offloads, Violation};

/// The size of the range of special QPs: QP0 of both ports, QP1 of both, and four unused.
pub(crate) const SPECIAL_QPS: u32 = 8;

/// QP0 or QP1 of a port.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Special {
    pub(crate) port: usize,
    pub(super) wire_qpn: Qpn,
}

/// Where a packet goes.
pub(super) struct Route {
    pub(super) destination: Lid,
    pub(super) service_level: ServiceLevel,
    pub(super) path_bits: u8,
    /// The source is filled in from `gid_index`.
    pub(super) grh: Option<Grh>,
    pub(super) gid_index: u8,
}

/// A packet that a queue pair has built.
#[derive(Clone, Copy)]
pub(super) struct Departure {
    pub(super) destination: Lid,
    pub(super) payload_bytes: usize,
    pub(super) forces_loopback: bool,
}

impl Departure {
    pub(super) fn new(destination: Lid, payload_bytes: usize, control: &Control) -> Self {
        Self { destination, payload_bytes, forces_loopback: control.forces_loopback }
    }
}

pub(crate) struct Qp {
    pub(super) index: u32,
    pub(crate) context: QpContext,
    pub(crate) special: Option<Special>,
    /// Whether the last error state was entered by the card, not by a command.
    pub(crate) failed_by_itself: bool,
    pub(super) send_queue: SendQueue,
    pub(super) request: SendRequest,
    /// Absent beside a shared receive queue.
    pub(crate) receive_queue: Option<ReceiveQueue>,
    pub(super) buffer: ReceiveBuffer,
    pub(crate) requester: Requester,
    pub(crate) responder: Responder,
    pub(super) replies: Replies,
    /// Whether its share of the RDMARC table is in use.
    pub(crate) occupies_replies: bool,
    pub(super) is_scheduled: bool,
    pub(super) deadline: Option<Instant>,
    pub(super) flush_pause: Duration,
}

impl<B: Bus> Device<B> {
    /// A QPN may have bits beyond those that index the table.
    #[inline]
    pub(crate) fn qp_index(&self, qpn: Qpn) -> u32 {
        qpn.0 & (self.memory.icm.table(Table::Qp).entries as u32).wrapping_sub(1)
    }

    pub(crate) fn special_qp(&self, index: u32) -> Checked<Option<Special>> {
        let offset = self.hca.first_special_qp.map(|first| index.wrapping_sub(first));
        let Some(offset) = offset.filter(|&offset| offset < SPECIAL_QPS) else { return Ok(None) };
        let special = Special { port: offset as usize % 2, wire_qpn: Qpn(offset / 2) };
        let is_used = special.port < self.ports.len() && special.wire_qpn <= Qpn::GENERAL_SERVICES;
        require!(
            is_used,
            ReservedIndex,
            "QP {index:#x} is in the special range, but is no port's QP0 or QP1"
        );
        Ok(Some(special))
    }
}

impl Qp {
    pub(crate) fn new(
        index: u32,
        context: QpContext,
        special: Option<Special>,
        send_queue: SendQueue,
        receive_queue: Option<ReceiveQueue>,
    ) -> Self {
        Self {
            index,
            context,
            special,
            failed_by_itself: false,
            send_queue,
            request: SendRequest::default(),
            receive_queue,
            buffer: ReceiveBuffer::default(),
            requester: Requester::default(),
            responder: Responder::default(),
            replies: Replies::default(),
            occupies_replies: false,
            is_scheduled: false,
            deadline: None,
            flush_pause: FIRST_FLUSH_PAUSE,
        }
    }

    pub(super) fn port(&self) -> usize {
        self.context.port_index.into()
    }

    pub(super) fn domain(&self) -> Domain {
        let QpContext { pd, qpn, may_use_reserved_key, .. } = self.context;
        Domain { pd, qpn, may_use_reserved_key }
    }

    pub(super) fn is_subnet_management(&self) -> bool {
        self.special.is_some_and(|special| special.wire_qpn == Qpn::SUBNET_MANAGEMENT)
    }

    pub(super) fn can_receive(&self) -> bool {
        [State::RTR, State::RTS, State::SEND_ERROR].contains(&self.context.state)
    }

    pub(super) fn report<B: Bus>(&self, device: &mut Device<B>, violation: Violation) {
        device.memory.host.report(violation.during(format_args!("QP {}", self.context.qpn)));
    }

    /// Gives the send queue a turn.
    #[inline]
    pub(crate) fn wake<B>(&mut self, device: &mut Device<B>) {
        if !std::mem::replace(&mut self.is_scheduled, true) {
            device.hca.schedule.sending.push_back(self.index);
        }
    }

    #[inline]
    pub(super) fn set_deadline<B>(&mut self, device: &mut Device<B>, deadline: Option<Instant>) {
        let was_waiting = std::mem::replace(&mut self.deadline, deadline).is_some();
        match deadline {
            Some(deadline) => device.hca.schedule.wait(self.index, deadline, was_waiting),
            None if was_waiting => device.hca.schedule.stop_waiting(self.index),
            None => {}
        }
    }

    pub(super) fn deadline_passed<B: Bus>(&mut self, device: &mut Device<B>) {
        if self.context.state == State::ERROR {
            self.flush_receives(device);
        } else {
            self.wait_ended(device);
        }
    }

    /// Builds the send queue's next packet, if it has one.
    #[inline]
    pub(super) fn transmit<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &mut Vec<u8>,
    ) -> Option<Departure> {
        match self.context.state {
            State::RTS if device.hca.is_stalled => None,
            State::RTS if self.context.service == Service::RELIABLE => {
                self.send_reliably(device, packet)
            }
            State::RTS if self.context.service == Service::UNRELIABLE => {
                self.send_unreliably(device, packet)
            }
            State::RTS => self.send_datagram(device, packet),
            State::SEND_ERROR | State::ERROR => {
                self.flush_sends(device);
                None
            }
            _ => None,
        }
    }

    /// Reads a posted request into `self.request`.
    #[inline]
    pub(super) fn fetch<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        number: u32,
        header_bytes: usize,
    ) -> Checked {
        self.send_queue.fetch(&mut device.memory, number, header_bytes, &mut self.request)?;
        let control = &self.request.control;
        require!(
            self.context.service.is_connected() || !control.needs_connection(),
            WorkRequest,
            "opcode {:#x} needs a connection",
            control.opcode
        );
        require!(
            self.context.service == Service::RELIABLE || !control.needs_reliability(),
            WorkRequest,
            "opcode {:#x} needs a reliable connection",
            control.opcode
        );
        let bytes = self.request.message_bytes + self.request.repeated_headers().len() as u64;
        let limit = 1 << self.context.log_message_bytes.min(MAX_LOG_MESSAGE_BYTES);
        require!(
            bytes <= limit,
            WorkRequest,
            "a message of {bytes} bytes, where the context allows {limit}"
        );
        Ok(())
    }

    /// The headers of a packet along `route`, in the queue pair's partition.
    #[inline]
    pub(super) fn headers(&self, port: &Port, route: &Route, bth: Bth) -> Packet<'static> {
        let source_gid =
            || Gid::new(port.info.gid_prefix, port.guids[usize::from(route.gid_index)]);
        Packet {
            lrh: Lrh {
                virtual_lane: port.lane(route.service_level),
                service_level: route.service_level,
                destination: route.destination,
                source: port.source_lid(route.path_bits),
                ..Lrh::default()
            },
            grh: route.grh.map(|grh| Grh { source: source_gid(), ..grh }),
            bth: Bth {
                pkey: port.pkeys[usize::from(self.context.pkey_index)],
                migrated: true,
                ..bth
            },
            ..Packet::default()
        }
    }

    /// Ends the oldest send request, with success. It brought `bytes` from the peer.
    #[inline]
    pub(super) fn complete_send<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        control: &Control,
        bytes: u32,
    ) {
        let wqe_index = self.send_queue.oldest as u16;
        self.send_queue.oldest = self.send_queue.oldest.wrapping_add(1);
        if control.is_signalled() {
            let cqe = Cqe {
                qpn: self.context.qpn,
                bytes,
                wqe_index,
                is_send: true,
                opcode: control.opcode,
                ..Cqe::default()
            };
            device.complete(self.context.send_cq, cqe, false);
        }
    }

    /// Takes the next receive request into `self.buffer`. Returns whether one was posted.
    #[inline]
    pub(super) fn take_buffer<B: Bus>(&mut self, device: &mut Device<B>) -> Checked<bool> {
        let srqn = self.context.srq;
        let (queue, limit) = match &mut self.receive_queue {
            Some(queue) => (queue, &mut 0),
            None => match device.hca.srqs.get_mut(&srqn) {
                Some(srq) => (&mut srq.queue, &mut srq.context.limit),
                None => return Ok(false),
            },
        };
        let posted = queue.posted(&mut device.memory)?;
        if posted == 0 {
            return Ok(false);
        }
        queue.take(&mut device.memory, self.context.may_use_reserved_key, &mut self.buffer)?;
        if posted <= *limit {
            *limit = 0;
            device.raise(Event::about(kind::SRQ_LIMIT, srqn));
        }
        Ok(true)
    }

    /// Ends the receive request in `self.buffer`, whose last packet is `packet`.
    #[inline]
    pub(super) fn complete_receive<B: Bus>(
        &self,
        device: &mut Device<B>,
        packet: &Packet<'_>,
        pkey_index: u8,
        findings: Findings,
    ) {
        let has_verdict = device.profile.offloads == Offloads::WithVerdict;
        let (opcode, dword) = match (packet.immediate, packet.invalidated_key) {
            (Some(data), _) if packet.bth.opcode.is_write() => (Cqe::WRITTEN_IMMEDIATE, data),
            (Some(data), _) => (Cqe::RECEIVED_IMMEDIATE, data),
            (None, Some(key)) => (Cqe::RECEIVED_INVALIDATE, key),
            (None, None) => (Cqe::RECEIVED, pkey_index.into()),
        };
        let cqe = Cqe {
            qpn: self.context.qpn,
            immediate_or_pkey_index: dword,
            has_grh: packet.grh.is_some() && packet.deth.is_some(),
            path_bits: device.ports[self.port()].path_bits(packet.lrh.destination).unwrap_or(0),
            source_qpn: packet.deth.map_or(self.context.peer_qpn, |deth| deth.source),
            service_level: packet.lrh.service_level,
            source_lid: packet.lrh.source,
            ip_status: findings.status,
            has_good_checksums: has_verdict && findings.is_good(),
            segment_sum: findings.sum,
            bytes: self.buffer.filled_bytes as u32,
            wqe_index: self.buffer.wqe_index,
            is_send: false,
            opcode,
        };
        device.complete(self.context.receive_cq, cqe, packet.bth.solicited);
    }
}
