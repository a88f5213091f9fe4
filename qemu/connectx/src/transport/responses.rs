//! What a requester does with its peer's responses, and when they fail to come (IBA 9.7.6).

use std::time::Duration;

use bareib_infiniband::Psn;
use bareib_infiniband::wire::packet::{Opcode, Packet};

use super::context::State;
use super::qp::Qp;
use super::requester::{Message, Requester};
use super::responder::syndrome;
use crate::Bus;
use crate::device::Device;
use crate::queue::completion::Syndrome;
use crate::queue::operation::Control;
use crate::violation::Checked;

/// The RNR retry count that means "for ever".
const ENDLESS_RETRIES: u8 = 7;
/// After a timeout the peer gets this much more time, from when the card noticed. The whole
/// fabric may have been descheduled, and then the answer is already on its way.
const GRACE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Wait {
    #[default]
    Acknowledgement,
    Grace,
    ReceiverNotReady,
}

/// The counts are those since the last progress.
#[derive(Default)]
pub(super) struct Recovery {
    wait: Wait,
    retries: u8,
    rnr_retries: u8,
}

impl Recovery {
    pub(super) fn is_paused(&self) -> bool {
        self.wait == Wait::ReceiverNotReady
    }
}

impl Requester {
    /// The first packet of a result that has not arrived, if it lies before `end`.
    #[inline]
    fn missing_before(&self, end: Psn) -> Option<Psn> {
        if self.awaited_replies == 0 {
            return None;
        }
        let position = self.messages.iter().position(|message| message.control.awaits_reply())?;
        let missing =
            if position == 0 { self.unacknowledged } else { self.messages[position].first_psn };
        (missing.since(self.unacknowledged) < end.since(self.unacknowledged)).then_some(missing)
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
    pub(super) fn restart_timer<B: Bus>(&mut self, device: &mut Device<B>) {
        let log = self.context.log_ack_timeout;
        let is_awaited = self.requester.unacknowledged != self.requester.next && log != 0;
        self.requester.recovery.wait = Wait::Acknowledgement;
        self.set_deadline(
            device,
            is_awaited.then(|| device.now + Duration::from_nanos(4096 << log)),
        );
    }

    #[inline]
    pub(super) fn receive_response<B: Bus>(&mut self, device: &mut Device<B>, packet: &Packet<'_>) {
        let (Requester { unacknowledged, unsent, .. }, psn) = (&self.requester, packet.bth.psn);
        if self.context.state != State::RTS
            || psn.since(*unacknowledged) >= unsent.since(*unacknowledged)
        {
            device.counters().dropped_out_of_sequence += 1;
            return;
        }
        let answer = packet.aeth.filter(|_| packet.bth.opcode == Opcode::RC_ACKNOWLEDGE);
        let kind = answer.map(|aeth| aeth.syndrome & syndrome::KIND_MASK);
        // A NAK or a result acknowledges all that came before the packet that it names.
        let end = if kind == Some(syndrome::ACK) { psn.advanced(1) } else { psn };
        if let Some(missing) = self.requester.missing_before(end) {
            return self.ask_again(device, missing);
        }
        self.acknowledge_before(device, end);
        let Some(aeth) = answer else { return self.receive_result(device, packet) };
        match aeth.syndrome {
            _ if kind == Some(syndrome::ACK) => self.restart_timer(device),
            _ if self.requester.recovery.is_paused() => {}
            code if kind == Some(syndrome::RNR) => {
                self.pause_for_receiver(device, rnr_pause(code & syndrome::VALUE_MASK));
            }
            syndrome::SEQUENCE_ERROR => self.retry(device),
            syndrome::INVALID_REQUEST => self.fail_send(device, Syndrome::REMOTE_INVALID_REQUEST),
            syndrome::ACCESS_ERROR => self.fail_send(device, Syndrome::REMOTE_ACCESS),
            _ => self.fail_send(device, Syndrome::REMOTE_OPERATION),
        }
        self.wake(device);
    }

    /// A response has come in place of the result at `missing`. Every response that was on its way
    /// shows the same gap, so only the first has the requester go back.
    #[cold]
    fn ask_again<B: Bus>(&mut self, device: &mut Device<B>, missing: Psn) {
        device.counters().dropped_out_of_sequence += 1;
        self.acknowledge_before(device, missing);
        if self.requester.recovery.retries == 0 {
            device.counters().response_gaps += 1;
            self.retry(device);
        }
    }

    /// Takes the next packet of the oldest request's result.
    #[inline]
    fn receive_result<B: Bus>(&mut self, device: &mut Device<B>, packet: &Packet<'_>) {
        let Some(&message) = self.requester.messages.front() else { return };
        let (psn, mtu) = (packet.bth.psn, self.context.mtu_bytes());
        let ordinal = psn.since(message.first_psn);
        let offset = ordinal as usize * mtu;
        // An atomic's result is a number, in the byte order of the host.
        let original = packet.original.map(u64::to_le_bytes);
        let result = original.as_ref().map_or(packet.payload, |bytes| bytes);
        let fits = message.control.awaits_reply()
            && original.is_none() == (message.control.opcode == Control::READ)
            && result.len() == mtu.min(message.bytes as usize - offset)
            && packet.bth.opcode.is_last() == (ordinal + 1 == message.packets);
        if !fits {
            return self.fail_send(device, Syndrome::BAD_RESPONSE);
        }
        if let Err(violation) = self.store_result(device, &message, offset, result) {
            return self.refuse(device, 0, violation);
        }
        self.acknowledge_before(device, psn.advanced(1));
        let was_paused = self.requester.recovery.is_paused();
        self.restart_timer(device);
        if was_paused {
            self.wake(device);
        }
    }

    #[inline]
    fn store_result<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        message: &Message,
        offset: usize,
        bytes: &[u8],
    ) -> Checked {
        let (number, domain) = (self.send_queue.oldest, self.domain());
        let request = &mut self.requester.answered;
        if request.number != Some(number) {
            self.send_queue.fetch(&mut device.memory, number, 0, request)?;
            message.check_unchanged(request)?;
        }
        request.scatter(&mut device.memory, domain, offset, bytes)
    }

    #[inline]
    fn acknowledge_before<B: Bus>(&mut self, device: &mut Device<B>, end: Psn) {
        let Requester { unacknowledged, next, recovery, .. } = &mut self.requester;
        let progress = end.since(*unacknowledged);
        if progress == 0 {
            return;
        }
        if next.since(*unacknowledged) < progress {
            *next = end;
        }
        (*unacknowledged, recovery.retries, recovery.rnr_retries) = (end, 0, 0);
        while let Some(Message { control, bytes, .. }) = self
            .requester
            .messages
            .pop_front_if(|message| end.since(message.first_psn) >= message.packets)
        {
            if control.awaits_reply() {
                self.requester.awaited_replies -= 1;
                // Even without a completion, a fenced request may now send what was read.
                device.memory.host.land_payloads();
            }
            self.complete_send(device, &control, if control.awaits_reply() { bytes } else { 0 });
            self.wake(device);
        }
    }

    fn pause_for_receiver<B: Bus>(&mut self, device: &mut Device<B>, pause: Duration) {
        if self.context.rnr_retry_count != ENDLESS_RETRIES {
            if self.requester.recovery.rnr_retries == self.context.rnr_retry_count {
                return self.fail_send(device, Syndrome::RNR_RETRIES_EXCEEDED);
            }
            self.requester.recovery.rnr_retries += 1;
        }
        self.requester.next = self.requester.unacknowledged;
        self.requester.recovery.wait = Wait::ReceiverNotReady;
        self.set_deadline(device, Some(device.now + pause));
    }

    /// Goes back to the first packet that has not been acknowledged.
    fn retry<B: Bus>(&mut self, device: &mut Device<B>) {
        if self.requester.recovery.retries == self.context.retry_count {
            return self.fail_send(device, Syndrome::RETRIES_EXCEEDED);
        }
        self.requester.recovery.retries += 1;
        self.requester.next = self.requester.unacknowledged;
        self.restart_timer(device);
        self.wake(device);
    }

    pub(super) fn wait_ended<B: Bus>(&mut self, device: &mut Device<B>) {
        match self.requester.recovery.wait {
            // A stall may have cut a message short, before the packet that asks for an answer.
            Wait::Acknowledgement if device.hca.is_stalled => self.restart_timer(device),
            Wait::Acknowledgement => {
                self.requester.recovery.wait = Wait::Grace;
                self.set_deadline(device, Some(device.now + GRACE));
            }
            Wait::Grace => {
                device.counters().ack_timeouts += 1;
                self.retry(device);
            }
            Wait::ReceiverNotReady => {
                self.requester.recovery.wait = Wait::Acknowledgement;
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
