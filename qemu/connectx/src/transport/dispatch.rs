//! Between the ports and the queue pairs: whose turn it is to send, and whom a packet is for.

use bareib_fabric::PortError;
use bareib_infiniband::wire::packet::{Lrh, MANAGEMENT_LANE, Packet};
use bareib_infiniband::{Lid, PortNumber, Qpn};

use super::context::Service;
use super::qp::{Departure, Qp};
use crate::blueflame::Head;
use crate::device::Device;
use crate::violation::{Checked, require, violation};
use crate::{Bus, Card};

/// How many packets may be looped back or dropped in one call, before the fabric gets control again.
const MAX_STEPS: usize = 64;

impl<B: Bus> Card<B> {
    pub(crate) fn ring_send_doorbell(&mut self, page: u32, qpn: Qpn) -> Checked {
        let device = &mut self.device;
        device.counters().send_doorbells += 1;
        let qp = self.qps.get_mut(&device.qp_index(qpn)).filter(|qp| qp.context.qpn == qpn);
        let qp = qp.ok_or_else(|| {
            violation!(DoorbellPage, "a doorbell for QP {qpn}, which is in reset")
        })?;
        let own_page = qp.context.doorbell_page;
        require!(
            page == own_page,
            DoorbellPage,
            "QP {qpn} of page {own_page} was rung on page {page}"
        );
        qp.wake(device);
        qp.send_queue
            .check_headroom(&mut device.memory)
            .map_err(|violation| violation.during(format_args!("QP {qpn}")))
    }

    /// A BlueFlame write is a doorbell too.
    pub(crate) fn take_blueflame(&mut self, page: u32, entry: Vec<u8>) -> Checked {
        let Head { number, qpn, .. } = Head::parse(&entry).unwrap_or_default();
        self.ring_send_doorbell(page, qpn)?;
        let Some(qp) = self.qps.get_mut(&self.device.qp_index(qpn)) else { return Ok(()) };
        let outcome = qp.send_queue.offer(&mut self.device.memory, number, entry);
        outcome.map_err(|violation| violation.during(format_args!("QP {qpn}")))
    }

    /// Builds the next packet that is to leave the card.
    #[inline]
    pub(crate) fn next_packet(&mut self, packet: &mut Vec<u8>) -> Option<PortNumber> {
        self.run_timers();
        self.deliver_traps();
        for _ in 0..MAX_STEPS {
            let leaves_by = if let Some((number, reply)) = self.device.hca.replies.pop_front() {
                packet.extend(reply);
                self.route_reply(number, packet)
            } else {
                let schedule = &mut self.device.hca.schedule;
                let responder = schedule.responding.pop_front();
                let index = responder.or_else(|| schedule.sending.pop_front())?;
                self.serve(index, responder.is_some(), packet)
            };
            if let Some(port) = leaves_by {
                let port = &mut self.device.ports[port];
                port.counters.count_sent(packet);
                return Some(port.number);
            }
            packet.clear();
        }
        None
    }

    #[inline]
    fn run_timers(&mut self) {
        let device = &mut self.device;
        for index in device.hca.schedule.take_waiting(device.now).into_iter().flatten() {
            let Some(qp) = self.qps.get_mut(&index) else { continue };
            match qp.deadline.take() {
                Some(deadline) if deadline <= device.now => qp.deadline_passed(device),
                deadline => qp.set_deadline(device, deadline),
            }
        }
    }

    /// Gives a queue pair a turn. Returns the port, if that yields a packet for a cable.
    #[inline]
    fn serve(&mut self, index: u32, responds: bool, packet: &mut Vec<u8>) -> Option<usize> {
        let (device, qp) = (&mut self.device, self.qps.get_mut(&index)?);
        let departure = if responds {
            qp.respond(device, packet)?
        } else {
            qp.is_scheduled = false;
            let departure = qp.take_turn(device, packet)?;
            qp.wake(device);
            departure
        };
        device.hca.flows.count_sent(qp.context.flow_counter, departure.payload_bytes);
        let (port, is_management) = (qp.port(), qp.is_subnet_management());
        self.route(port, is_management, departure, Some(index), packet)
    }

    fn route_reply(&mut self, number: PortNumber, packet: &[u8]) -> Option<usize> {
        let destination = Lrh::parse(packet)?.destination;
        let departure = Departure { destination, payload_bytes: 0, forces_loopback: false };
        self.route(self.device.port_index(number.0.into())?, true, departure, None, packet)
    }

    /// Hands a packet to the card's own queue pairs if it is for them. Returns the port if it is
    /// for the cable, as well or instead.
    #[inline]
    fn route(
        &mut self,
        index: usize,
        is_management: bool,
        departure: Departure,
        sender: Option<u32>,
        packet: &[u8],
    ) -> Option<usize> {
        let port = &mut self.device.ports[index];
        if !port.carries(is_management) {
            port.counters.count_error(PortError::Discarded);
            self.device.counters().dropped_not_active += 1;
            return None;
        }
        if departure.payload_bytes > port.mtu_bytes() {
            port.counters.count_error(PortError::Discarded);
            self.device.counters().dropped_oversize += 1;
            return None;
        }
        let stays = departure.forces_loopback || port.path_bits(departure.destination).is_some();
        if stays || departure.destination.is_multicast() {
            self.device.counters().packets_looped_back += 1;
            self.deliver(index, packet, sender);
        }
        (!stays).then_some(index)
    }

    /// A packet reaches a port, from its cable or from the queue pair with the index `sender`.
    #[inline]
    pub(crate) fn deliver(&mut self, index: usize, bytes: &[u8], sender: Option<u32>) {
        let device = &mut self.device;
        let Ok(packet) = Packet::parse(bytes) else {
            device.ports[index].counters.count_error(PortError::Malformed);
            return device.counters().dropped_malformed += 1;
        };
        let (port, lid, qpn) =
            (&device.ports[index], packet.lrh.destination, packet.bth.destination);
        let is_management = packet.lrh.virtual_lane == MANAGEMENT_LANE;
        if !port.carries(is_management) {
            return device.counters().dropped_not_active += 1;
        }
        if packet.payload.len() > port.mtu_bytes() {
            return device.counters().dropped_oversize += 1;
        }
        if is_management != (qpn == Qpn::SUBNET_MANAGEMENT)
            || is_management && packet.deth.is_none()
        {
            return device.counters().dropped_malformed += 1;
        }
        if lid.is_multicast() {
            return self.deliver_to_group(index, &packet, sender);
        }
        let has_own_lid = port.path_bits(lid).is_some() || is_management && lid == Lid::PERMISSIVE;
        if !has_own_lid
            || packet.grh.is_some_and(|grh| !port.guids.contains(&grh.destination.guid()))
        {
            return device.counters().dropped_wrong_address += 1;
        }
        if is_management && device.intercept(index, &packet) {
            return;
        }
        let qp = if qpn <= Qpn::GENERAL_SERVICES {
            let first = device.hca.first_special_qp;
            first.and_then(|first| self.qps.get_mut(&(first + 2 * qpn.0 + index as u32)))
        } else {
            self.qps
                .get_mut(&device.qp_index(qpn))
                .filter(|qp| qp.context.qpn == qpn && qp.special.is_none())
        };
        match qp {
            Some(qp) => qp.receive(device, index, &packet),
            None => device.counters().dropped_no_qp += 1,
        }
    }

    fn deliver_to_group(&mut self, port: usize, packet: &Packet<'_>, sender: Option<u32>) {
        let device = &mut self.device;
        let is_well_formed = packet.deth.is_some() && packet.bth.destination == Qpn::MULTICAST;
        let Some(grh) = packet.grh.filter(|_| is_well_formed) else {
            return device.counters().dropped_malformed += 1;
        };
        let members = device.members(grh.destination, &mut self.group_entry);
        let mut has_member = false;
        for member in device.memory.host.note(members).into_iter().flatten() {
            let index = device.qp_index(member.qpn);
            let qp = self
                .qps
                .get_mut(&index)
                .filter(|qp| qp.context.qpn == member.qpn && qp.port() == port);
            if let Some(qp) = qp.filter(|_| !(member.blocks_loopback && sender == Some(index))) {
                has_member = true;
                qp.receive(device, port, packet);
            }
        }
        if !has_member && sender.is_none() {
            device.counters().dropped_no_group += 1;
        }
    }
}

impl Qp {
    #[inline]
    fn receive<B: Bus>(&mut self, device: &mut Device<B>, index: usize, packet: &Packet<'_>) {
        let service = self.context.service;
        if !self.can_receive() || self.port() != index || !service.takes(packet) {
            return device.counters().dropped_no_qp += 1;
        }
        let port = &mut device.ports[index];
        let own_index = self.context.pkey_index;
        let pkey_index = match self.special {
            Some(_) if self.is_subnet_management() => Some(0),
            // QP1 serves every partition of its port.
            Some(_) => {
                port.pkeys.iter().position(|key| key.admits(packet.bth.pkey)).map(|at| at as u8)
            }
            None => port.pkeys[usize::from(own_index)].admits(packet.bth.pkey).then_some(own_index),
        };
        let Some(pkey_index) = pkey_index else {
            port.counters.count_error(PortError::WrongPartition);
            port.info.pkey_violations = port.info.pkey_violations.saturating_add(1);
            return device.counters().dropped_bad_pkey += 1;
        };
        device.hca.flows.count_received(self.context.flow_counter, packet.payload.len());
        if !service.is_connected() {
            self.receive_datagram(device, packet, pkey_index);
        } else if packet.lrh.source != self.context.peer_lid {
            device.counters().dropped_wrong_address += 1;
        } else if service == Service::UNRELIABLE {
            self.receive_unreliably(device, packet);
        } else if packet.bth.opcode.is_response() {
            self.receive_response(device, packet);
        } else {
            self.receive_request(device, packet);
        }
    }
}
