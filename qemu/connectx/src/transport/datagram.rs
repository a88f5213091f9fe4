//! Unreliable datagrams, including those of QP0 and QP1, whose headers software builds.

use bareib_infiniband::wire::mad::MAD_BYTES;
use bareib_infiniband::wire::packet::{
    Bth, Deth, Grh, ICRC_BYTES, Lrh, MANAGEMENT_LANE, Opcode, Packet, VCRC_BYTES,
};
use bareib_infiniband::{Gid, Lid, QKey, Qpn, ServiceLevel, wire_struct};

use super::context::Service;
use super::qp::{Departure, Qp, Route};
use crate::Bus;
use crate::device::Device;
use crate::offload::checksum::{self, Findings};
use crate::offload::large_send::LOG_MAX_LARGE_SEND_BYTES;
use crate::port::GUIDS;
use crate::queue::completion::Syndrome;
use crate::violation::{Checked, require, violation};

/// A Q_Key with this bit, in a work request, stands for the queue pair's own.
const OWN_QKEY: u32 = 1 << 31;
/// Longer than a management datagram with every header.
const MAX_MLX_BYTES: u64 = 512;

wire_struct! {
    /// The segment of a UD work request that says where it goes.
    struct Address[48] {
        port: u8 = (0, 6, 2),
        pd: u32 = (1, 0, 24),
        has_grh: bool = (5, 0, 1),
        path_bits: u8 = (5, 1, 7),
        lid: Lid = (6, 0, 16),
        gid_index: u8 = (9, 1, 7),
        hop_limit: u8 = (11, 0, 8),
        service_level: ServiceLevel = (12, 0, 4),
        traffic_class: u8 = (12, 4, 8),
        flow_label: u32 = (13, 4, 20),
        gid: Gid = (16, 0, 128),
        qpn: Qpn = (33, 0, 24),
        qkey: QKey = (36, 0, 32),
    }
}

impl Qp {
    /// A datagram is complete as soon as it has been read, whether or not it arrives.
    #[inline]
    pub(super) fn send_datagram<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &mut Vec<u8>,
    ) -> Option<Departure> {
        match self.send_queue.is_posted(&mut device.memory, self.send_queue.oldest) {
            Ok(true) => {}
            Ok(false) => return None,
            Err(violation) => {
                self.fail_fatally(device, violation);
                return None;
            }
        }
        let outcome = match self.context.service {
            Service::MANAGEMENT => self.build_management_packet(device, packet),
            _ if std::mem::take(&mut device.hca.fails_next_datagram) => {
                self.fail_send(device, Syndrome::LOCAL_OPERATION);
                return None;
            }
            _ => self.build_datagram(device, packet),
        };
        match outcome {
            Ok(departure) => {
                if !self.request.is_partly_sent(self.send_queue.oldest) {
                    self.complete_send(device, &self.request.control.clone(), 0);
                }
                Some(departure)
            }
            Err(violation) => {
                let syndrome = Syndrome::of(&violation);
                self.report(device, violation);
                self.fail_send(device, syndrome);
                None
            }
        }
    }

    /// Reads the oldest request, and checks all but its data.
    #[inline]
    fn fetch_datagram<B: Bus>(&mut self, device: &mut Device<B>) -> Checked {
        self.fetch(device, self.send_queue.oldest, Address::BYTES)?;
        let address = Address::parse(self.request.addressing()).unwrap_or_default();
        let Address { port, pd, gid_index, .. } = address;
        require!(
            device.hca.handles_checksums || !self.request.control.wants_checksums(),
            ChecksumOffload,
            "INIT_HCA did not turn checksum offload on"
        );
        let (header_bytes, mtu) = (self.request.repeated_headers().len(), self.context.mtu_bytes());
        let bytes = header_bytes + self.request.message_bytes as usize;
        if let Some(mss) = self.request.large_send.as_ref().map(|large_send| large_send.mss) {
            require!(device.profile.revision != 0xa0, LargeSend, "revision A0 cannot cut it up");
            require!(
                header_bytes + mss <= mtu,
                LargeSend,
                "{header_bytes} bytes of headers and an MSS of {mss}, where the MTU is {mtu}"
            );
            require!(bytes > header_bytes, LargeSend, "the request has no payload");
            require!(
                bytes <= 1 << LOG_MAX_LARGE_SEND_BYTES,
                LargeSend,
                "{bytes} bytes are more than the card offers to cut up"
            );
        } else {
            require!(
                bytes <= mtu,
                WorkRequest,
                "a datagram of {bytes} bytes, where the MTU is {mtu}"
            );
            let limit = 1_u64 << self.context.log_message_bytes;
            require!(
                (Lrh::BYTES + Bth::BYTES + Deth::BYTES + bytes) as u64 <= limit,
                WorkRequest,
                "{bytes} bytes and their headers, where the context allows {limit} in all"
            );
        }
        require!(
            usize::from(port) == self.port() + 1,
            WorkRequest,
            "the address names port {port}, which is not the QP's"
        );
        require!(
            pd == self.context.pd,
            ProtectionDomain,
            "the address is of PD {pd}, not {}",
            self.context.pd
        );
        require!(
            !address.has_grh || usize::from(gid_index) < GUIDS,
            WorkRequest,
            "the GID index is {gid_index}"
        );
        Ok(())
    }

    #[inline]
    fn build_datagram<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &mut Vec<u8>,
    ) -> Checked<Departure> {
        if !self.request.is_partly_sent(self.send_queue.oldest) {
            self.fetch_datagram(device)?;
        }
        let address = Address::parse(self.request.addressing()).unwrap_or_default();
        let Address { gid_index, hop_limit, traffic_class, flow_label, .. } = address;
        let part = self.request.next_part();
        let bytes = self.request.repeated_headers().len() + part.len();
        let is_last = part.end as u64 == self.request.message_bytes;
        let grh = Grh {
            hop_limit,
            traffic_class,
            flow_label,
            destination: address.gid,
            ..Grh::default()
        };
        let route = Route {
            destination: address.lid,
            service_level: address.service_level,
            path_bits: address.path_bits,
            grh: address.has_grh.then_some(grh),
            gid_index,
        };
        let control = self.request.control;
        let immediate = control.immediate();
        let bth = Bth {
            opcode: immediate.map_or(Opcode::UD_SEND_ONLY, |_| Opcode::UD_SEND_ONLY_IMMEDIATE),
            solicited: control.solicited && is_last,
            destination: address.qpn,
            psn: self.context.send_psn,
            ..Bth::default()
        };
        self.context.send_psn = bth.psn.advanced(1);
        let qkey = if address.qkey.0 & OWN_QKEY == 0 { address.qkey } else { self.context.qkey };
        let deth = Some(Deth { qkey, source: self.context.qpn });
        Packet { deth, immediate, ..self.headers(&device.ports[self.port()], &route, bth) }
            .emit_headers(bytes, packet);
        let start = packet.len();
        packet.extend_from_slice(self.request.repeated_headers());
        self.request.gather(&mut device.memory, self.domain(), part.start, part.len(), packet)?;
        if let Some(large_send) = &mut self.request.large_send {
            large_send.finish_packet(&mut packet[start..], is_last);
            device.counters().large_send_packets += 1;
            device.counters().large_sends += u64::from(is_last);
        }
        if control.wants_checksums() {
            checksum::insert(&control, &mut packet[start..])?;
            device.counters().checksums_inserted += 1;
        }
        Packet::emit_trailer(bytes, packet);
        Ok(Departure::new(address.lid, bytes, &control))
    }

    fn build_management_packet<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &mut Vec<u8>,
    ) -> Checked<Departure> {
        self.fetch(device, self.send_queue.oldest, 0)?;
        let (bytes, control) = (self.request.message_bytes, self.request.control);
        require!(bytes <= MAX_MLX_BYTES, MlxHeader, "a packet of {bytes} bytes");
        self.request.gather(&mut device.memory, self.domain(), 0, bytes as usize, packet)?;
        packet.truncate(packet.len().saturating_sub(ICRC_BYTES));
        packet.extend([0; ICRC_BYTES + VCRC_BYTES]);

        let parsed = Packet::parse(packet).map_err(|error| {
            violation!(
                MlxHeader,
                "{error}; {bytes} bytes were gathered, and the last 4 are the ICRC"
            )
        })?;
        let (mut lrh, payload_bytes) = (parsed.lrh, parsed.payload.len());
        require!(
            parsed.deth.is_some() && payload_bytes == MAD_BYTES,
            MlxHeader,
            "{payload_bytes} bytes are left for the datagram once the last 4 become the ICRC"
        );
        let repeated = Lid((control.immediate >> 16) as u16);
        require!(
            lrh.destination == repeated,
            MlxHeader,
            "the LRH names LID {}, the control segment {repeated}",
            lrh.destination
        );
        let is_qp0 = self.is_subnet_management();
        require!(
            control.uses_management_lane == is_qp0
                && (lrh.virtual_lane == MANAGEMENT_LANE) == is_qp0,
            MlxHeader,
            "QP0, and only QP0, must ask for VL15 in both the LRH and the control segment"
        );
        if !control.keeps_source_lid {
            lrh.source = device.ports[self.port()].source_lid(lrh.source.0 as u8);
            packet[..Lrh::BYTES].copy_from_slice(&lrh.to_bytes());
        }
        Ok(Departure::new(lrh.destination, payload_bytes, &control))
    }

    /// Takes a datagram that has passed the checks of its port and partition.
    #[inline]
    pub(super) fn receive_datagram<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &Packet<'_>,
        pkey_index: u8,
    ) {
        if !self.is_subnet_management()
            && packet.deth.is_none_or(|deth| deth.qkey != self.context.qkey)
        {
            let violations = &mut device.ports[self.port()].info.qkey_violations;
            *violations = violations.saturating_add(1);
            device.counters().dropped_bad_qkey += 1;
            return;
        }
        if self.special.is_some() && packet.payload.len() > MAD_BYTES {
            return device.counters().dropped_oversize += 1;
        }
        match self.take_buffer(device) {
            Ok(true) => {}
            Ok(false) => return device.counters().dropped_no_buffer += 1,
            Err(violation) => return self.fail_fatally(device, violation),
        }
        if !self.buffer.has_room_for(Grh::BYTES + packet.payload.len()) {
            return self.fail_receive(device, Syndrome::LOCAL_LENGTH);
        }
        // The room for a GRH is always used up, and holds nothing useful if there was none.
        let grh = packet.grh.map_or_else(|| device.memory.host.junk(), Grh::to_bytes);
        let memory = &mut device.memory;
        match self
            .buffer
            .append(memory, &grh)
            .and_then(|()| self.buffer.append(memory, packet.payload))
        {
            Ok(()) => {
                let is_checked = device.hca.handles_checksums && self.special.is_none();
                let findings =
                    if is_checked { Findings::of(packet.payload) } else { Findings::default() };
                device.counters().checksums_good += u64::from(findings.is_good());
                device.counters().checksums_bad += u64::from(findings.is_bad());
                self.complete_receive(device, packet, pkey_index, findings);
            }
            Err(violation) => {
                self.report(device, violation);
                self.fail_receive(device, Syndrome::LOCAL_PROTECTION);
            }
        }
    }
}
