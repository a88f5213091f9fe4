//! The receiving half of a reliable connection (IBA 9.7).

use bareib_infiniband::Psn;
use bareib_infiniband::wire::packet::{Aeth, Bth, Opcode, Packet};

use super::context::State;
use super::qp::{Departure, Qp};
use crate::Bus;
use crate::device::Device;
use crate::offload::checksum::Findings;
use crate::queue::completion::Syndrome;
use crate::queue::event::{Event, kind};

/// Sequence numbers less than this far behind the expected one are duplicates.
const DUPLICATE_RANGE: u32 = 1 << 23;

/// The syndrome byte of an acknowledgement.
pub(super) mod syndrome {
    pub(crate) const KIND_MASK: u8 = 0x60;
    pub(crate) const VALUE_MASK: u8 = 0x1f;
    pub(crate) const ACK: u8 = 0x00;
    /// The rest of an ACK's syndrome: the responder does not count credits.
    pub(crate) const NO_CREDITS: u8 = 0x1f;
    /// The rest of its syndrome is the code of the pause.
    pub(crate) const RNR: u8 = 0x20;
    pub(crate) const SEQUENCE_ERROR: u8 = 0x60;
    pub(crate) const INVALID_REQUEST: u8 = 0x61;
    pub(crate) const ACCESS_ERROR: u8 = 0x62;
    pub(crate) const OPERATIONAL_ERROR: u8 = 0x63;
}

#[derive(Default)]
pub(crate) struct Responder {
    /// Whether the queue pair's buffer holds the start of a message.
    pub(crate) is_in_message: bool,
    /// The syndrome of the answer that is owed. One answer covers all packets so far.
    owed: Option<u8>,
    /// Whether the expected packet has been refused. Later ones are then dropped in silence.
    has_refused: bool,
    has_heard_peer: bool,
    messages: u32,
}

impl Qp {
    fn owe<B>(&mut self, device: &mut Device<B>, syndrome: u8) {
        self.responder.has_refused |= syndrome & syndrome::KIND_MASK != syndrome::ACK;
        if self.responder.owed.replace(syndrome).is_none() {
            device.hca.schedule.responding.push_back(self.index);
        }
    }

    /// Builds the answer that is owed. A queue pair that failed still sends its last one.
    pub(super) fn respond<B>(
        &mut self,
        device: &Device<B>,
        packet: &mut Vec<u8>,
    ) -> Option<Departure> {
        let syndrome = self.responder.owed.take()?;
        let expected = self.context.receive_psn;
        let is_ack = syndrome & syndrome::KIND_MASK == syndrome::ACK;
        let psn = if is_ack { Psn(expected.since(Psn(1))) } else { expected };
        let bth = Bth { opcode: Opcode::RC_ACKNOWLEDGE, psn, ..Bth::default() };
        let aeth = Some(Aeth { syndrome, message_sequence: self.responder.messages });
        Packet { aeth, ..self.connected_headers(device, bth) }.emit(packet);
        Some(Departure {
            destination: self.context.peer_lid,
            payload_bytes: 0,
            forces_loopback: false,
        })
    }

    /// Takes a packet of a send that has passed the checks of its port and partition.
    #[inline]
    pub(super) fn receive_segment<B: Bus>(&mut self, device: &mut Device<B>, packet: &Packet<'_>) {
        let Bth { opcode, psn, ack_request, .. } = packet.bth;
        if !std::mem::replace(&mut self.responder.has_heard_peer, true)
            && self.context.state == State::RTR
        {
            device.raise(Event::about_qp(kind::ESTABLISHED, self.context.qpn));
        }
        if psn != self.context.receive_psn {
            return self.receive_out_of_sequence(device, psn, ack_request);
        }
        let is_last = !matches!(opcode, Opcode::RC_SEND_FIRST | Opcode::RC_SEND_MIDDLE);
        let is_first = opcode == Opcode::RC_SEND_FIRST || opcode >= Opcode::RC_SEND_ONLY;
        let (bytes, mtu) = (packet.payload.len(), self.context.mtu_bytes());
        if is_first == self.responder.is_in_message || bytes > mtu || !is_last && bytes < mtu {
            self.owe(device, syndrome::INVALID_REQUEST);
            device.raise(Event::about_qp(kind::INVALID_REQUEST, self.context.qpn));
            return self.enter_error(device);
        }
        if is_first && !self.begin_message(device) {
            return;
        }
        if !self.buffer.has_room_for(bytes) {
            self.owe(device, syndrome::INVALID_REQUEST);
            return self.fail_receive(device, Syndrome::LOCAL_LENGTH);
        }
        if let Err(violation) = self.buffer.append(&mut device.memory, packet.payload) {
            self.report(device, violation);
            self.owe(device, syndrome::OPERATIONAL_ERROR);
            return self.fail_receive(device, Syndrome::LOCAL_PROTECTION);
        }
        self.context.receive_psn = psn.advanced(1);
        self.responder.is_in_message = !is_last;
        // A refusal that has not left yet no longer holds.
        let had_refused = std::mem::take(&mut self.responder.has_refused);
        if ack_request || had_refused && self.responder.owed.is_some() {
            self.owe(device, syndrome::ACK | syndrome::NO_CREDITS);
        }
        if is_last {
            self.responder.messages = self.responder.messages.wrapping_add(1);
            self.complete_receive(device, packet, self.context.pkey_index, Findings::default());
        }
    }

    /// Takes a buffer for a new message, or refuses the message.
    fn begin_message<B: Bus>(&mut self, device: &mut Device<B>) -> bool {
        match self.take_buffer(device, 0) {
            Ok(Some(_)) => return true,
            Ok(None) => {
                device.counters().rnr_naks_sent += 1;
                self.owe(device, syndrome::RNR | self.context.rnr_timer);
            }
            Err(violation) => {
                self.owe(device, syndrome::OPERATIONAL_ERROR);
                self.fail_fatally(device, violation);
            }
        }
        false
    }

    #[cold]
    fn receive_out_of_sequence<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        psn: Psn,
        ack_request: bool,
    ) {
        device.counters().dropped_out_of_sequence += 1;
        if self.context.receive_psn.since(psn) <= DUPLICATE_RANGE {
            if ack_request && self.responder.owed.is_none() {
                self.owe(device, syndrome::ACK | syndrome::NO_CREDITS);
            }
        } else if !self.responder.has_refused {
            device.counters().sequence_naks_sent += 1;
            self.owe(device, syndrome::SEQUENCE_ERROR);
        }
    }
}
