//! The reads and atomics that a peer asks for, and their replies (IBA 9.4.4 and 9.4.5).

use std::collections::VecDeque;

use bareib_infiniband::Psn;
use bareib_infiniband::wire::packet::{Aeth, AtomicEth, Bth, Opcode, Packet};

use super::qp::{Departure, Qp};
use super::responder::{Refusal, syndrome};
use super::writes::named_memory;
use crate::Bus;
use crate::device::Device;
use crate::memory::Segment;
use crate::queue::send::ATOMIC_BYTES;
use crate::region::Access;
use crate::violation::Checked;

#[derive(Clone, Copy)]
enum Content {
    /// Memory is read as each packet leaves.
    Read(Segment),
    /// What the memory held. An atomic is carried out once, however often it is asked for.
    Atomic(u64),
}

/// A responder resource: one request, kept until a later one needs its slot.
#[derive(Clone, Copy)]
struct Reply {
    /// A repeated read may ask for less, and then these two are those of its rest.
    first_psn: Psn,
    content: Content,
    packets: u32,
    sent_packets: u32,
    /// Whether its last packet has ever left, so that the peer may have all of it.
    was_finished: bool,
    message_sequence: u32,
}

impl Reply {
    fn is_due(&self) -> bool {
        self.sent_packets < self.packets
    }
}

#[derive(Default)]
pub(super) struct Replies {
    /// Oldest first.
    kept: VecDeque<Reply>,
    /// The index of the first that is due.
    next: Option<usize>,
    /// Replies and the queue pair's own requests take turns.
    went_last: bool,
}

impl Replies {
    #[inline]
    pub(super) fn are_due(&self) -> bool {
        self.next.is_some()
    }

    fn find_next(&mut self) {
        self.next = self.kept.iter().position(Reply::is_due);
    }
}

impl Qp {
    /// Takes a new read or atomic, and returns how many packets its reply has.
    pub(super) fn accept_reply<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &Packet<'_>,
    ) -> Result<u32, Refusal> {
        let kept = &self.replies.kept;
        let is_full = kept.len() >> self.context.log_responder_resources != 0;
        if is_full && !kept[0].was_finished || !packet.payload.is_empty() {
            return Err(Refusal::Invalid);
        }
        let (content, packets) = match packet.atomic {
            Some(atomic) => {
                (Content::Atomic(self.swap_or_add(device, packet.bth.opcode, atomic)?), 1)
            }
            None => {
                let source = self.check_read(device, packet)?;
                device.counters().reads_served += 1;
                (Content::Read(source), self.context.packets_for(source.bytes))
            }
        };
        self.replies.kept.pop_front_if(|_| is_full);
        self.replies.kept.push_back(Reply {
            first_psn: packet.bth.psn,
            content,
            packets,
            sent_packets: 0,
            was_finished: false,
            message_sequence: self.responder.messages.wrapping_add(1),
        });
        self.replies.find_next();
        self.wake(device);
        Ok(packets)
    }

    fn check_read<B: Bus>(
        &self,
        device: &Device<B>,
        packet: &Packet<'_>,
    ) -> Result<Segment, Refusal> {
        let reth = packet.reth.filter(|_| self.context.serves_reads);
        let source = named_memory(reth.ok_or(Refusal::Invalid)?)?;
        // An empty read reaches no memory, and so needs no key.
        if source.bytes > 0 {
            let outcome = device.memory.open(self.domain(), Access::RemoteRead, source);
            outcome.map_err(Refusal::of_remote_access)?;
        }
        Ok(source)
    }

    /// Returns what the memory held, which is a number in the byte order of the host.
    fn swap_or_add<B: Bus>(
        &self,
        device: &mut Device<B>,
        opcode: Opcode,
        AtomicEth { address, key, swap_or_add, compare }: AtomicEth,
    ) -> Result<u64, Refusal> {
        if !self.context.serves_atomics || !address.is_multiple_of(ATOMIC_BYTES.into()) {
            return Err(Refusal::Invalid);
        }
        let target = (self.domain(), Access::Atomic, Segment { bytes: ATOMIC_BYTES, key, address });
        let mut bytes = [0; _];
        device.memory.gather(target, 0, &mut bytes[..]).map_err(Refusal::of_remote_access)?;
        let original = u64::from_le_bytes(bytes);
        let new = match opcode {
            Opcode::RC_FETCH_ADD => Some(original.wrapping_add(swap_or_add)),
            _ => (original == compare).then_some(swap_or_add),
        };
        if let Some(new) = new {
            device
                .memory
                .scatter(target, 0, &new.to_le_bytes())
                .map_err(Refusal::of_remote_access)?;
        }
        device.counters().atomics_served += 1;
        Ok(original)
    }

    /// Answers a duplicate, if it repeats a kept atomic or the rest of a kept read. A duplicate may
    /// be older than the end of its key, so a bad one does no harm to the connection.
    pub(super) fn repeat_reply<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &Packet<'_>,
    ) -> bool {
        let psn = packet.bth.psn;
        let holds = |reply: &Reply| psn.since(reply.first_psn) < reply.packets;
        let Some(index) = self.replies.kept.iter().position(holds) else { return false };
        let old = self.replies.kept[index];
        let packets = old.packets - psn.since(old.first_psn);
        let content = match old.content {
            Content::Atomic(_) if packet.atomic.is_some() => old.content,
            Content::Read(_) if packet.bth.opcode == Opcode::RC_READ_REQUEST => {
                match self.check_read(device, packet) {
                    Ok(rest) if self.context.packets_for(rest.bytes) == packets => {
                        Content::Read(rest)
                    }
                    _ => return false,
                }
            }
            _ => return false,
        };
        self.replies.kept[index] =
            Reply { first_psn: psn, content, packets, sent_packets: 0, ..old };
        self.replies.find_next();
        self.wake(device);
        true
    }

    /// Ends all access to memory on the peer's behalf.
    pub(crate) fn abandon_replies<B>(&mut self, device: &mut Device<B>) {
        self.replies = Replies::default();
        self.list_answer(device);
    }

    /// Builds the queue pair's next packet, if it has one.
    #[inline]
    pub(super) fn take_turn<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &mut Vec<u8>,
    ) -> Option<Departure> {
        if !self.replies.are_due() || std::mem::take(&mut self.replies.went_last) {
            let departure = self.transmit(device, packet);
            if departure.is_some() {
                return departure;
            }
            packet.clear();
        }
        let index = self.replies.next?;
        self.replies.went_last = true;
        self.send_reply(device, index, packet)
    }

    fn send_reply<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        index: usize,
        packet: &mut Vec<u8>,
    ) -> Option<Departure> {
        let outcome = self.build_reply(device, &self.replies.kept[index], packet);
        let reply = &mut self.replies.kept[index];
        let (departure, refusal) = match outcome {
            Ok(departure) => (Some(departure), None),
            Err(violation) => (None, Some(Refusal::of_remote_access(violation))),
        };
        match refusal {
            None => reply.sent_packets += 1,
            Some(Refusal::Access) if reply.was_finished => reply.sent_packets = reply.packets,
            Some(refusal) => {
                // The NAK names the packet that could not be made.
                self.context.receive_psn = reply.first_psn.advanced(reply.sent_packets);
                self.abandon_replies(device);
                self.refuse_request(device, refusal);
                return None;
            }
        }
        if !reply.is_due() {
            reply.was_finished = true;
            self.replies.find_next();
            self.list_answer(device);
            self.wake(device);
        }
        departure
    }

    #[inline]
    fn build_reply<B: Bus>(
        &self,
        device: &mut Device<B>,
        reply: &Reply,
        packet: &mut Vec<u8>,
    ) -> Checked<Departure> {
        let Reply { content, packets, sent_packets, message_sequence, .. } = *reply;
        let opcode = match (content, sent_packets == 0, sent_packets + 1 == packets) {
            (Content::Atomic(_), ..) => Opcode::RC_ATOMIC_ACKNOWLEDGE,
            (_, true, false) => Opcode::RC_READ_RESPONSE_FIRST,
            (_, false, false) => Opcode::RC_READ_RESPONSE_MIDDLE,
            (_, false, true) => Opcode::RC_READ_RESPONSE_LAST,
            (_, true, true) => Opcode::RC_READ_RESPONSE_ONLY,
        };
        let bth = Bth { opcode, psn: reply.first_psn.advanced(sent_packets), ..Bth::default() };
        let aeth = Some(Aeth { syndrome: syndrome::ACK | syndrome::NO_CREDITS, message_sequence })
            .filter(|_| opcode != Opcode::RC_READ_RESPONSE_MIDDLE);
        let headers = Packet { aeth, ..self.connected_headers(device, bth) };
        let source = match content {
            Content::Read(source) => source,
            Content::Atomic(original) => {
                Packet { original: Some(original), ..headers }.emit(packet);
                return Ok(self.response_departure(0));
            }
        };
        let mtu = self.context.mtu_bytes();
        let offset = sent_packets as usize * mtu;
        let bytes = mtu.min(source.bytes as usize - offset);
        headers.emit_headers(bytes, packet);
        let start = packet.len();
        packet.resize(start + bytes, 0);
        if bytes > 0 {
            let source = (self.domain(), Access::RemoteRead, source);
            device.memory.gather(source, offset, &mut packet[start..])?;
        }
        Packet::emit_trailer(bytes, packet);
        Ok(self.response_departure(bytes))
    }
}
