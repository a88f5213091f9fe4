//! Unreliable connections: sends and writes in sequence, which nobody acknowledges (IBA 9.8.2).

use bareib_infiniband::wire::packet::{Bth, Packet};

use super::qp::{Departure, Qp};
use super::requester::Message;
use super::responder::Refusal;
use crate::Bus;
use crate::device::Device;
use crate::violation::Checked;

impl Qp {
    /// A message is complete as soon as its last packet has left.
    pub(super) fn send_unreliably<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &mut Vec<u8>,
    ) -> Option<Departure> {
        self.build_unreliable(device, packet).unwrap_or_else(|violation| {
            self.requester.messages.clear();
            self.refuse(device, 0, violation);
            None
        })
    }

    fn build_unreliable<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &mut Vec<u8>,
    ) -> Checked<Option<Departure>> {
        let (number, psn) = (self.send_queue.oldest, self.context.send_psn);
        if self.requester.messages.is_empty() {
            if !self.send_queue.is_posted(&mut device.memory, number)? {
                return Ok(None);
            }
            self.fetch(device, number, 0)?;
            if self.request.operation.is_local() {
                return self.change_key(device).map(|()| None);
            }
            let (bytes, control) = (self.request.message_bytes as u32, self.request.control);
            let packets = self.context.packets_for(bytes);
            self.requester.messages.push_back(Message { first_psn: psn, packets, bytes, control });
        }
        let message = self.requester.messages[0];
        let (_, bytes, _) = self.emit_segment(device, &message, psn, packet)?;
        self.context.send_psn = psn.advanced(1);
        if self.context.send_psn.since(message.first_psn) == message.packets {
            self.requester.messages.clear();
            self.complete_send(device, &message.control, 0);
        }
        Ok(Some(Departure::new(self.context.peer_lid, bytes, &message.control)))
    }

    /// A message that lacks a packet is lost whole, and the next that begins is taken.
    pub(super) fn receive_unreliably<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &Packet<'_>,
    ) {
        self.hear_peer(device);
        let bth = Bth { opcode: packet.bth.opcode.as_reliable(), ..packet.bth };
        let expected = std::mem::replace(&mut self.context.receive_psn, bth.psn.advanced(1));
        if bth.opcode.is_first() || bth.psn != expected {
            self.abandon_message();
        }
        let is_within_message = self.responder.is_in_message || self.responder.write.is_some();
        if !bth.opcode.is_first() && !is_within_message {
            return device.counters().dropped_out_of_sequence += 1;
        }
        match self.execute(device, &Packet { bth, ..*packet }) {
            Ok(_) => return,
            Err(Refusal::NotReady) => device.counters().dropped_no_buffer += 1,
            Err(Refusal::Invalid | Refusal::Access) => device.counters().dropped_refused += 1,
            Err(Refusal::Receive(_, syndrome)) => self.fail_receive(device, syndrome),
            Err(Refusal::Broken(violation)) => self.fail_fatally(device, violation),
        }
        self.abandon_message();
    }

    fn abandon_message(&mut self) {
        self.responder.has_spare_buffer |= std::mem::take(&mut self.responder.is_in_message);
        self.responder.write = None;
    }
}
