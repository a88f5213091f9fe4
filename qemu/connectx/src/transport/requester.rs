//! The sending half of a reliable connection (IBA 9.7).

use std::collections::VecDeque;
use std::time::Duration;

use bareib_infiniband::Psn;
use bareib_infiniband::wire::packet::{Aeth, Bth, Grh, Opcode, Packet};

use super::context::{QpContext, State};
use super::qp::{Departure, Qp, Route};
use super::responder::syndrome;
use crate::device::Device;
use crate::queue::completion::Syndrome;
use crate::queue::send::Control;
use crate::violation::{Checked, require};
use crate::{Bus, Violation};

/// No new request starts while this many packets are unacknowledged.
const WINDOW_PACKETS: u32 = 4096;
/// Within a long message, every so many packets ask for an acknowledgement.
const PACKETS_PER_ACK: u32 = 256;
/// The RNR retry count that means "for ever".
const ENDLESS_RETRIES: u8 = 7;
/// After a timeout the peer gets this much more time, from when the card noticed. The whole
/// fabric may have been descheduled, and then the answer is already on its way.
const GRACE: Duration = Duration::from_millis(1);

/// A request that has been given its packet sequence numbers, and has not completed.
#[derive(Clone, Copy)]
struct Message {
    first_psn: Psn,
    packets: u32,
    control: Control,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Wait {
    #[default]
    Acknowledgement,
    Grace,
    ReceiverNotReady,
}

#[derive(Default)]
pub(crate) struct Requester {
    /// Oldest first. The first is the send queue's oldest request.
    messages: VecDeque<Message>,
    /// The first packet that has not been acknowledged.
    unacknowledged: Psn,
    /// The packet to send next, which goes back after a loss.
    next: Psn,
    /// The first packet that has never been sent.
    unsent: Psn,
    wait: Wait,
    retries: u8,
    rnr_retries: u8,
}

impl Requester {
    pub(crate) fn start(&mut self, context: &QpContext) {
        let first = context.send_psn;
        *self = Self { unacknowledged: first, next: first, unsent: first, ..Self::default() };
    }
}

/// The pause that an RNR NAK asks for (IBA table 45).
fn rnr_pause(code: u8) -> Duration {
    let code = if code == 0 { 32 } else { u32::from(code) };
    let tens_of_microseconds = match code {
        1 => 1,
        _ => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens_of_microseconds)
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
        if self.requester.wait == Wait::ReceiverNotReady {
            return None;
        }
        let Requester { messages, next, .. } = &self.requester;
        let position =
            messages.iter().rposition(|message| next.since(message.first_psn) < message.packets);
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
    fn refuse<B: Bus>(&mut self, device: &mut Device<B>, position: usize, violation: Violation) {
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
        let packets = self.packets_of_request();
        self.requester.messages.push_back(Message {
            first_psn,
            packets,
            control: self.request.control,
        });
        self.context.send_psn = first_psn.advanced(packets);
        Ok(true)
    }

    fn packets_of_request(&self) -> u32 {
        self.request.message_bytes.div_ceil(self.context.mtu_bytes() as u64).max(1) as u32
    }

    /// Builds the next packet, which is part of the message at `position`.
    #[inline]
    fn build_segment<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        position: usize,
        packet: &mut Vec<u8>,
    ) -> Checked<Departure> {
        let Message { first_psn, packets, control } = self.requester.messages[position];
        let number = self.send_queue.oldest.wrapping_add(position as u32);
        if self.request.number != Some(number) {
            // A card keeps no copy: to send again, it reads the ring again.
            self.fetch(device, number, 0)?;
        }
        require!(
            self.packets_of_request() == packets,
            WorkRequest,
            "the request was changed before it completed"
        );
        let (psn, mtu) = (self.requester.next, self.context.mtu_bytes());
        let ordinal = psn.since(first_psn);
        let offset = ordinal as usize * mtu;
        let bytes = mtu.min(self.request.message_bytes as usize - offset);
        let is_last = ordinal + 1 == packets;
        let immediate = control.immediate().filter(|_| is_last);
        let opcode = match (ordinal == 0, is_last, immediate) {
            (true, false, _) => Opcode::RC_SEND_FIRST,
            (false, false, _) => Opcode::RC_SEND_MIDDLE,
            (false, true, None) => Opcode::RC_SEND_LAST,
            (false, true, Some(_)) => Opcode::RC_SEND_LAST_IMMEDIATE,
            (true, true, None) => Opcode::RC_SEND_ONLY,
            (true, true, Some(_)) => Opcode::RC_SEND_ONLY_IMMEDIATE,
        };
        let ack_request = is_last || (ordinal + 1).is_multiple_of(PACKETS_PER_ACK);
        let bth = Bth {
            opcode,
            solicited: is_last && control.solicited,
            ack_request,
            psn,
            ..Bth::default()
        };
        Packet { immediate, ..self.connected_headers(device, bth) }.emit_headers(bytes, packet);
        self.request.gather(&mut device.memory, self.domain(), offset, bytes, packet)?;
        Packet::emit_trailer(bytes, packet);

        self.requester.next = psn.advanced(1);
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

    fn restart_timer<B: Bus>(&mut self, device: &mut Device<B>) {
        let log = self.context.log_ack_timeout;
        let is_awaited = self.requester.unacknowledged != self.requester.next && log != 0;
        self.requester.wait = Wait::Acknowledgement;
        self.set_deadline(
            device,
            is_awaited.then(|| device.now + Duration::from_nanos(4096 << log)),
        );
    }

    pub(super) fn receive_acknowledgement<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        psn: Psn,
        aeth: Aeth,
    ) {
        let Requester { unacknowledged, unsent, wait, .. } = self.requester;
        if self.context.state != State::RTS
            || psn.since(unacknowledged) >= unsent.since(unacknowledged)
        {
            device.counters().dropped_out_of_sequence += 1;
            return;
        }
        let (kind, value) =
            (aeth.syndrome & syndrome::KIND_MASK, aeth.syndrome & syndrome::VALUE_MASK);
        // A NAK acknowledges all that came before the packet that it names.
        self.acknowledge_before(device, if kind == syndrome::ACK { psn.advanced(1) } else { psn });
        match aeth.syndrome {
            _ if kind == syndrome::ACK => self.restart_timer(device),
            _ if wait == Wait::ReceiverNotReady => {}
            _ if kind == syndrome::RNR => self.pause_for_receiver(device, rnr_pause(value)),
            syndrome::SEQUENCE_ERROR => self.retry(device),
            syndrome::INVALID_REQUEST => self.fail_send(device, Syndrome::REMOTE_INVALID_REQUEST),
            syndrome::ACCESS_ERROR => self.fail_send(device, Syndrome::REMOTE_ACCESS),
            _ => self.fail_send(device, Syndrome::REMOTE_OPERATION),
        }
        self.wake(device);
    }

    fn acknowledge_before<B: Bus>(&mut self, device: &mut Device<B>, end: Psn) {
        let requester = &mut self.requester;
        let progress = end.since(requester.unacknowledged);
        if progress == 0 {
            return;
        }
        if requester.next.since(requester.unacknowledged) < progress {
            requester.next = end;
        }
        (requester.unacknowledged, requester.retries, requester.rnr_retries) = (end, 0, 0);
        while let Some(message) = self
            .requester
            .messages
            .pop_front_if(|message| end.since(message.first_psn) >= message.packets)
        {
            self.complete_send(device, &message.control);
        }
    }

    fn pause_for_receiver<B: Bus>(&mut self, device: &mut Device<B>, pause: Duration) {
        if self.context.rnr_retry_count != ENDLESS_RETRIES {
            if self.requester.rnr_retries == self.context.rnr_retry_count {
                return self.fail_send(device, Syndrome::RNR_RETRIES_EXCEEDED);
            }
            self.requester.rnr_retries += 1;
        }
        self.requester.next = self.requester.unacknowledged;
        self.requester.wait = Wait::ReceiverNotReady;
        self.set_deadline(device, Some(device.now + pause));
    }

    /// Goes back to the first packet that has not been acknowledged.
    fn retry<B: Bus>(&mut self, device: &mut Device<B>) {
        if self.requester.retries == self.context.retry_count {
            return self.fail_send(device, Syndrome::RETRIES_EXCEEDED);
        }
        self.requester.retries += 1;
        self.requester.next = self.requester.unacknowledged;
        self.restart_timer(device);
        self.wake(device);
    }

    pub(super) fn wait_ended<B: Bus>(&mut self, device: &mut Device<B>) {
        match self.requester.wait {
            // A stall may have cut a message short, before the packet that asks for an answer.
            Wait::Acknowledgement if device.hca.is_stalled => self.restart_timer(device),
            Wait::Acknowledgement => {
                self.requester.wait = Wait::Grace;
                self.set_deadline(device, Some(device.now + GRACE));
            }
            Wait::Grace => {
                device.counters().ack_timeouts += 1;
                self.retry(device);
            }
            Wait::ReceiverNotReady => {
                self.requester.wait = Wait::Acknowledgement;
                self.wake(device);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_pauses_are_those_of_the_specification() {
        let microseconds = [0, 1, 2, 3, 4, 5, 12, 30, 31].map(|code| rnr_pause(code).as_micros());
        assert_eq!(microseconds, [655_360, 10, 20, 30, 40, 60, 640, 327_680, 491_520]);
    }
}
