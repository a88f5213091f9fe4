//! The requests of a reliable connection, and the packets that they are cut into (IBA 9.7).

use std::collections::VecDeque;

use bareib_infiniband::Psn;
use bareib_infiniband::wire::packet::{Bth, Grh, Opcode, Packet, Reth};

use super::context::{QpContext, Service};
use super::qp::{Departure, Qp, Route};
use super::responses::Recovery;
use crate::device::Device;
use crate::queue::completion::Syndrome;
use crate::queue::operation::{Control, Operation, Remote};
use crate::queue::send::SendRequest;
use crate::violation::{Checked, require};
use crate::{Bus, Violation};

/// No new request starts while this many packets are unacknowledged.
const WINDOW_PACKETS: u32 = 4096;
/// Within a long message, every so many packets ask for an acknowledgement.
const PACKETS_PER_ACK: u32 = 256;

/// A request that has been given its packet sequence numbers, and has not completed.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub(super) first_psn: Psn,
    /// For a read, those of its response.
    pub(super) packets: u32,
    pub(super) bytes: u32,
    pub(super) control: Control,
}

impl Message {
    /// A card keeps no copy of a request: to go back to one, it reads the ring again.
    pub(super) fn check_unchanged(&self, request: &SendRequest) -> Checked {
        let is_same = request.message_bytes == self.bytes.into()
            && request.control.opcode == self.control.opcode;
        require!(is_same, WorkRequest, "the request was changed before it completed");
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Requester {
    /// Oldest first. The first is the send queue's oldest request.
    pub(super) messages: VecDeque<Message>,
    /// How many of them are reads and atomics.
    pub(super) awaited_replies: u32,
    /// The read or atomic whose result is arriving.
    pub(super) answered: SendRequest,
    /// The first packet that has not been acknowledged.
    pub(super) unacknowledged: Psn,
    /// The packet to send next, which goes back after a loss.
    pub(super) next: Psn,
    /// The first packet that has never been sent.
    pub(super) unsent: Psn,
    pub(super) recovery: Recovery,
}

impl Requester {
    pub(crate) fn start(&mut self, context: &QpContext) {
        let first = context.send_psn;
        *self = Self { unacknowledged: first, next: first, unsent: first, ..Self::default() };
    }
}

impl Qp {
    /// The headers of a packet to the peer.
    #[inline]
    pub(super) fn connected_headers<B>(&self, device: &Device<B>, bth: Bth) -> Packet<'static> {
        let QpContext { hop_limit, traffic_class, flow_label, peer_gid, .. } = self.context;
        let grh = || Grh {
            hop_limit,
            traffic_class,
            flow_label,
            destination: peer_gid,
            ..Grh::default()
        };
        let route = Route {
            destination: self.context.peer_lid,
            service_level: self.context.service_level,
            path_bits: self.context.path_bits,
            grh: self.context.has_grh.then(grh),
            gid_index: self.context.gid_index,
        };
        self.headers(
            &device.ports[self.port()],
            &route,
            Bth { destination: self.context.peer_qpn, ..bth },
        )
    }

    #[inline]
    pub(super) fn send_reliably<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &mut Vec<u8>,
    ) -> Option<Departure> {
        if self.requester.recovery.is_paused() {
            return None;
        }
        let Requester { messages, next, .. } = &self.requester;
        let holds_next = |message: &Message| next.since(message.first_psn) < message.packets;
        let position = if *next == self.context.send_psn {
            None
        } else {
            messages.iter().rposition(holds_next)
        };
        let (position, outcome) = match position {
            Some(position) => (position, Ok(true)),
            None => (messages.len(), self.start_message(device)),
        };
        let outcome = match outcome {
            Ok(false) => return None,
            Ok(true) => self.build_segment(device, position, packet),
            Err(violation) => Err(violation),
        };
        outcome.map_err(|violation| self.refuse(device, position, violation)).ok()
    }

    /// Requests complete in order, so a bad one waits until those before it have. Each
    /// acknowledgement wakes the queue, which then meets the same fault again.
    #[cold]
    pub(super) fn refuse<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        position: usize,
        violation: Violation,
    ) {
        if position == 0 {
            let syndrome = Syndrome::of(&violation);
            self.report(device, violation);
            self.fail_send(device, syndrome);
        }
    }

    /// Gives the next request its sequence numbers, if one is posted and may start.
    fn start_message<B: Bus>(&mut self, device: &mut Device<B>) -> Checked<bool> {
        let (first_psn, started) = (self.context.send_psn, self.requester.messages.len() as u32);
        let number = self.send_queue.oldest.wrapping_add(started);
        if first_psn.since(self.requester.unacknowledged) >= WINDOW_PACKETS
            || !self.send_queue.is_posted(&mut device.memory, number)?
        {
            return Ok(false);
        }
        self.fetch(device, number, 0)?;
        let SendRequest { control, operation, .. } = self.request;
        let awaited = self.requester.awaited_replies;
        let is_too_deep =
            control.awaits_reply() && awaited >> self.context.log_initiator_depth != 0;
        if is_too_deep || control.is_fenced && awaited > 0 {
            return Ok(false);
        }
        if operation.is_local() {
            // The requests before it may have to be sent again, with the keys that they had.
            if started == 0 {
                self.change_key(device)?;
            }
            return Ok(false);
        }
        let bytes = self.request.message_bytes as u32;
        let packets = self.context.packets_for(bytes);
        self.requester.messages.push_back(Message { first_psn, packets, bytes, control });
        self.requester.awaited_replies += u32::from(control.awaits_reply());
        self.context.send_psn = first_psn.advanced(packets);
        Ok(true)
    }

    /// Carries out the oldest request, which sends nothing.
    pub(super) fn change_key<B: Bus>(&mut self, device: &mut Device<B>) -> Checked {
        let (control, domain) = (self.request.control, self.domain());
        match &self.request.operation {
            Operation::Register(registration) => {
                let is_allowed = self.context.may_register;
                require!(is_allowed, Registration, "the context does not allow fast registration");
                device.memory.register(domain.pd, registration)?;
            }
            Operation::Bind(bind) => device.memory.bind(domain, bind)?,
            Operation::Invalidate(key) => device.memory.invalidate(domain, *key, false)?,
            _ => {}
        }
        self.complete_send(device, &control, 0);
        self.wake(device);
        Ok(())
    }

    /// Builds the next packet, which is part of the message at `position`.
    #[inline]
    fn build_segment<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        position: usize,
        packet: &mut Vec<u8>,
    ) -> Checked<Departure> {
        let message @ Message { control, .. } = self.requester.messages[position];
        let number = self.send_queue.oldest.wrapping_add(position as u32);
        if self.request.number != Some(number) {
            self.fetch(device, number, 0)?;
            message.check_unchanged(&self.request)?;
        }
        let psn = self.requester.next;
        let (packets, bytes, ack_request) = self.emit_segment(device, &message, psn, packet)?;
        self.requester.next = psn.advanced(packets);
        if psn == self.requester.unsent {
            self.requester.unsent = self.requester.next;
        } else {
            device.counters().retransmissions += 1;
        }
        // The timer runs for the oldest packet, or a steady sender would never notice a dead peer.
        if ack_request && self.deadline.is_none() {
            self.restart_timer(device);
        }
        Ok(Departure::new(self.context.peer_lid, bytes, &control))
    }

    /// Builds packet `psn` of the request that has been fetched. Returns how many sequence numbers
    /// it takes, the size of its payload, and whether it asks for an acknowledgement.
    #[inline]
    pub(super) fn emit_segment<B: Bus>(
        &self,
        device: &mut Device<B>,
        message @ Message { control, .. }: &Message,
        psn: Psn,
        packet: &mut Vec<u8>,
    ) -> Checked<(u32, usize, bool)> {
        let (mtu, is_reliable) =
            (self.context.mtu_bytes() as u32, self.context.service == Service::RELIABLE);
        let ordinal = psn.since(message.first_psn);
        let offset = ordinal * mtu;
        let rest = message.bytes - offset;
        // One packet asks for all of a result that has not arrived yet.
        let (packets, bytes) = match control.awaits_reply() {
            true => (message.packets - ordinal, 0),
            false => (1, mtu.min(rest) as usize),
        };
        let (is_first, is_last) = (ordinal == 0, ordinal + packets == message.packets);
        let ack_request = is_reliable && (is_last || (ordinal + 1).is_multiple_of(PACKETS_PER_ACK));
        let opcode = packet_opcode(&self.request, is_first, is_last);
        let bth = Bth {
            opcode: if is_reliable { opcode } else { opcode.as_unreliable_connected() },
            solicited: is_last && control.solicited,
            ack_request,
            psn,
            ..Bth::default()
        };
        let mut headers = self.connected_headers(device, bth);
        let reth = |Remote { address, key }| {
            Some(Reth { address: address.wrapping_add(offset.into()), key, bytes: rest })
        };
        match self.request.operation {
            Operation::Write(remote) if is_first => headers.reth = reth(remote),
            Operation::Read(remote) => headers.reth = reth(remote),
            Operation::Atomic(atomic) => headers.atomic = Some(atomic),
            _ => {}
        }
        if is_last {
            (headers.immediate, headers.invalidated_key) =
                (control.immediate(), control.invalidated_key());
        }
        headers.emit_headers(bytes, packet);
        self.request.gather(&mut device.memory, self.domain(), offset as usize, bytes, packet)?;
        Packet::emit_trailer(bytes, packet);
        Ok((packets, bytes, ack_request))
    }
}

#[inline]
fn packet_opcode(request: &SendRequest, is_first: bool, is_last: bool) -> Opcode {
    let control = &request.control;
    let (first, middle) = match request.operation {
        Operation::Read(_) => return Opcode::RC_READ_REQUEST,
        Operation::Atomic(_) if control.opcode == Control::COMPARE_SWAP => {
            return Opcode::RC_COMPARE_SWAP;
        }
        Operation::Atomic(_) => return Opcode::RC_FETCH_ADD,
        Operation::Write(_) => (Opcode::RC_WRITE_FIRST, Opcode::RC_WRITE_MIDDLE),
        _ => (Opcode::RC_SEND_FIRST, Opcode::RC_SEND_MIDDLE),
    };
    if !is_last {
        return if is_first { first } else { middle };
    }
    let (only, last) = match (first.is_write(), control.immediate(), control.invalidated_key()) {
        (true, None, _) => (Opcode::RC_WRITE_ONLY, Opcode::RC_WRITE_LAST),
        (true, Some(_), _) => (Opcode::RC_WRITE_ONLY_IMMEDIATE, Opcode::RC_WRITE_LAST_IMMEDIATE),
        (false, None, None) => (Opcode::RC_SEND_ONLY, Opcode::RC_SEND_LAST),
        (false, Some(_), _) => (Opcode::RC_SEND_ONLY_IMMEDIATE, Opcode::RC_SEND_LAST_IMMEDIATE),
        (false, None, Some(_)) => {
            (Opcode::RC_SEND_ONLY_INVALIDATE, Opcode::RC_SEND_LAST_INVALIDATE)
        }
    };
    if is_first { only } else { last }
}
