//! The receiving half of a reliable connection (IBA 9.7).

use bareib_infiniband::Psn;
use bareib_infiniband::wire::packet::{Aeth, Bth, Opcode, Packet};

use super::context::State;
use super::qp::{Departure, Qp};
use super::writes::Write;
use crate::device::Device;
use crate::offload::checksum::Findings;
use crate::queue::completion::Syndrome;
use crate::queue::event::{Event, kind};
use crate::{Bus, Rule, Violation};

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

/// Why a request is not carried out. All but the first stop the queue pair.
pub(super) enum Refusal {
    NotReady,
    Invalid,
    Access,
    /// With the syndrome of the NAK, and that of the receive request which it ends.
    Receive(u8, Syndrome),
    /// The fault is the driver's, not the peer's.
    Broken(Violation),
}

impl Refusal {
    /// The key, its bounds and its rights are the peer's choice. The pages behind them are not.
    pub(super) fn of_remote_access(violation: Violation) -> Self {
        match violation.rule {
            Rule::MemoryKey | Rule::ProtectionDomain | Rule::MemoryBounds | Rule::MemoryAccess => {
                Self::Access
            }
            _ => Self::Broken(violation),
        }
    }
}

#[derive(Default)]
pub(crate) struct Responder {
    /// Whether the queue pair's buffer is taken by a message that has not ended.
    pub(crate) is_in_message: bool,
    /// Whether it was taken by an unreliable message that was lost, and so serves the next.
    pub(super) has_spare_buffer: bool,
    pub(super) write: Option<Write>,
    /// The syndrome of the answer that is owed. One answer covers all packets so far.
    owed: Option<u8>,
    /// Whether the schedule knows of it.
    is_listed: bool,
    /// Whether the expected packet has been refused. Later ones are then dropped in silence.
    has_refused: bool,
    has_heard_peer: bool,
    pub(super) messages: u32,
}

impl Responder {
    pub(super) fn owes_failure(&self) -> bool {
        self.owed.is_some_and(|owed| owed > syndrome::SEQUENCE_ERROR)
    }
}

impl Qp {
    fn owe<B>(&mut self, device: &mut Device<B>, syndrome: u8) {
        self.responder.has_refused |= syndrome & syndrome::KIND_MASK != syndrome::ACK;
        self.responder.owed = Some(syndrome);
        self.list_answer(device);
    }

    /// Gives the answer that is owed a turn. It covers reads and atomics, so it follows their replies.
    pub(super) fn list_answer<B>(&mut self, device: &mut Device<B>) {
        if self.responder.owed.is_some()
            && !self.replies.are_due()
            && !std::mem::replace(&mut self.responder.is_listed, true)
        {
            device.hca.schedule.responding.push_back(self.index);
        }
    }

    /// Builds the answer that is owed. A queue pair that failed still sends its last one.
    pub(super) fn respond<B>(
        &mut self,
        device: &Device<B>,
        packet: &mut Vec<u8>,
    ) -> Option<Departure> {
        self.responder.is_listed = false;
        let syndrome = self.responder.owed.take_if(|_| !self.replies.are_due())?;
        let expected = self.context.receive_psn;
        let is_ack = syndrome & syndrome::KIND_MASK == syndrome::ACK;
        let psn = if is_ack { Psn(expected.since(Psn(1))) } else { expected };
        let bth = Bth { opcode: Opcode::RC_ACKNOWLEDGE, psn, ..Bth::default() };
        let aeth = Some(Aeth { syndrome, message_sequence: self.responder.messages });
        Packet { aeth, ..self.connected_headers(device, bth) }.emit(packet);
        Some(self.response_departure(0))
    }

    pub(super) fn response_departure(&self, payload_bytes: usize) -> Departure {
        Departure { destination: self.context.peer_lid, payload_bytes, forces_loopback: false }
    }

    /// Takes a packet of a request that has passed the checks of its port and partition.
    #[inline]
    pub(super) fn receive_request<B: Bus>(&mut self, device: &mut Device<B>, packet: &Packet<'_>) {
        let Bth { opcode, psn, ack_request, .. } = packet.bth;
        self.hear_peer(device);
        if psn != self.context.receive_psn {
            return self.receive_out_of_sequence(device, packet);
        }
        let packets = match self.execute(device, packet) {
            Ok(packets) => packets,
            Err(refusal) => return self.refuse_request(device, refusal),
        };
        self.context.receive_psn = psn.advanced(packets);
        self.responder.messages = self.responder.messages.wrapping_add(opcode.is_last().into());
        // A refusal that has not left yet no longer holds.
        let had_refused = std::mem::take(&mut self.responder.has_refused);
        if asks_for_reply(packet) {
            // The reply acknowledges all that came before.
            self.responder.owed = None;
        } else if ack_request || had_refused && self.responder.owed.is_some() {
            self.owe(device, syndrome::ACK | syndrome::NO_CREDITS);
        }
    }

    #[inline]
    pub(super) fn hear_peer<B: Bus>(&mut self, device: &mut Device<B>) {
        if !std::mem::replace(&mut self.responder.has_heard_peer, true)
            && self.context.state == State::RTR
        {
            device.raise(Event::about_qp(kind::ESTABLISHED, self.context.qpn));
        }
    }

    /// Returns how many sequence numbers the packet takes.
    #[inline]
    pub(super) fn execute<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &Packet<'_>,
    ) -> Result<u32, Refusal> {
        let (opcode, bytes, mtu) =
            (packet.bth.opcode, packet.payload.len(), self.context.mtu_bytes());
        let (is_sending, is_writing) =
            (self.responder.is_in_message, self.responder.write.is_some());
        let is_in_order = match (opcode.is_first(), opcode.is_write()) {
            (true, _) => !is_sending && !is_writing,
            (false, true) => is_writing,
            (false, false) => is_sending,
        };
        if !is_in_order || bytes > mtu || !opcode.is_last() && bytes < mtu {
            Err(Refusal::Invalid)
        } else if asks_for_reply(packet) {
            self.accept_reply(device, packet)
        } else if opcode.is_write() {
            self.receive_write(device, packet).map(|()| 1)
        } else {
            self.receive_send(device, packet).map(|()| 1)
        }
    }

    #[inline]
    fn receive_send<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &Packet<'_>,
    ) -> Result<(), Refusal> {
        if packet.bth.opcode.is_first() {
            self.begin_message(device)?;
        }
        if !self.buffer.has_room_for(packet.payload.len()) {
            return Err(Refusal::Receive(syndrome::INVALID_REQUEST, Syndrome::LOCAL_LENGTH));
        }
        if let Err(violation) = self.buffer.append(&mut device.memory, packet.payload) {
            self.report(device, violation);
            return Err(Refusal::Receive(syndrome::OPERATIONAL_ERROR, Syndrome::LOCAL_PROTECTION));
        }
        if let Some(key) = packet.invalidated_key
            && device.memory.invalidate(self.domain(), key, true).is_err()
        {
            return Err(Refusal::Receive(syndrome::ACCESS_ERROR, Syndrome::LOCAL_ACCESS));
        }
        if packet.bth.opcode.is_last() {
            self.end_message(device, packet);
        }
        Ok(())
    }

    /// Takes a buffer for a new message.
    #[inline]
    pub(super) fn begin_message<B: Bus>(&mut self, device: &mut Device<B>) -> Result<(), Refusal> {
        if std::mem::take(&mut self.responder.has_spare_buffer) {
            self.buffer.rewind();
        } else if !self.take_buffer(device).map_err(Refusal::Broken)? {
            return Err(Refusal::NotReady);
        }
        self.responder.is_in_message = true;
        Ok(())
    }

    #[inline]
    pub(super) fn end_message<B: Bus>(&mut self, device: &mut Device<B>, last: &Packet<'_>) {
        self.responder.is_in_message = false;
        self.complete_receive(device, last, self.context.pkey_index, Findings::default());
    }

    /// Answers the expected packet with a NAK.
    #[cold]
    pub(super) fn refuse_request<B: Bus>(&mut self, device: &mut Device<B>, refusal: Refusal) {
        let nak = match refusal {
            Refusal::NotReady => syndrome::RNR | self.context.rnr_timer,
            Refusal::Invalid => syndrome::INVALID_REQUEST,
            Refusal::Access => syndrome::ACCESS_ERROR,
            Refusal::Receive(nak, _) => nak,
            Refusal::Broken(_) => syndrome::OPERATIONAL_ERROR,
        };
        self.owe(device, nak);
        device.counters().invalid_request_naks_sent += u64::from(nak == syndrome::INVALID_REQUEST);
        device.counters().access_naks_sent += u64::from(nak == syndrome::ACCESS_ERROR);
        let event = match refusal {
            Refusal::NotReady => return device.counters().rnr_naks_sent += 1,
            Refusal::Receive(_, syndrome) => return self.fail_receive(device, syndrome),
            Refusal::Broken(violation) => return self.fail_fatally(device, violation),
            Refusal::Invalid => kind::INVALID_REQUEST,
            Refusal::Access => kind::ACCESS_ERROR,
        };
        device.raise(Event::about_qp(event, self.context.qpn));
        self.enter_error(device);
    }

    #[cold]
    fn receive_out_of_sequence<B: Bus>(&mut self, device: &mut Device<B>, packet: &Packet<'_>) {
        let is_duplicate = self.context.receive_psn.since(packet.bth.psn) <= DUPLICATE_RANGE;
        if is_duplicate && self.repeat_reply(device, packet) {
            return device.counters().replies_repeated += 1;
        }
        device.counters().dropped_out_of_sequence += 1;
        if is_duplicate {
            if packet.bth.ack_request && !asks_for_reply(packet) && self.responder.owed.is_none() {
                self.owe(device, syndrome::ACK | syndrome::NO_CREDITS);
            }
        } else if !self.responder.has_refused {
            device.counters().sequence_naks_sent += 1;
            self.owe(device, syndrome::SEQUENCE_ERROR);
        }
    }
}

#[inline]
fn asks_for_reply(packet: &Packet<'_>) -> bool {
    packet.bth.opcode == Opcode::RC_READ_REQUEST || packet.atomic.is_some()
}
