//! Send queues and their work requests.

use std::ops::Range;

use bareib_infiniband::wire_struct;

use crate::Bus;
use crate::memory::{Domain, Memory, Ring, Segment};
use crate::offload::large_send::LargeSend;
use crate::violation::{Checked, require};

pub(crate) const MAX_SEND_WQE_BYTES: usize = 1008;
/// How far the card reads ahead of the entry that it is working on.
const PREFETCH_BYTES: usize = 2048;
/// The card fetches entries in blocks of this size.
pub(crate) const BLOCK_BYTES: usize = 64;
const INLINE: u32 = 1 << 31;

wire_struct! {
    /// The segment that starts every send work request.
    pub(crate) struct Control[16] {
        /// "BLH": the LSO segment is longer than a block.
        has_long_headers: bool = (3, 1, 1),
        opcode: u8 = (3, 3, 5),
        size_segments: u8 = (7, 2, 6),
        /// Only on QP0 and QP1, as is the next.
        uses_management_lane: bool = (9, 6, 1),
        keeps_source_lid: bool = (9, 7, 1),
        sums_segment: bool = (11, 2, 1),
        sums_ip_header: bool = (11, 3, 1),
        completion: u8 = (11, 4, 2),
        solicited: bool = (11, 6, 1),
        forces_loopback: bool = (11, 7, 1),
        /// On QP0 and QP1 the upper half repeats the destination LID.
        immediate: u32 = (12, 0, 32),
    }
}

impl Control {
    const SEND: u8 = 0x0a;
    const SEND_IMMEDIATE: u8 = 0x0b;
    const LARGE_SEND: u8 = 0x0e;

    pub(crate) fn immediate(&self) -> Option<u32> {
        (self.opcode == Self::SEND_IMMEDIATE).then_some(self.immediate)
    }

    pub(crate) fn wants_checksums(&self) -> bool {
        self.sums_ip_header || self.sums_segment
    }

    pub(crate) fn is_signalled(&self) -> bool {
        self.completion != 0
    }
}

enum Piece {
    Inline(Range<usize>),
    Pointer(Segment),
}

/// The work request that the card is working on.
#[derive(Default)]
pub(crate) struct SendRequest {
    /// Its number in the queue, while the other fields are valid.
    pub(crate) number: Option<u32>,
    pub(crate) control: Control,
    /// The headers of a large send do not count.
    pub(crate) message_bytes: u64,
    pub(crate) large_send: Option<LargeSend>,
    wqe: Vec<u8>,
    pieces: Vec<Piece>,
}

pub(crate) struct SendQueue {
    ring: Ring,
    headroom: u32,
    /// The number of the first request that has not completed.
    pub(crate) oldest: u32,
}

impl SendQueue {
    pub(crate) fn new<B: Bus>(
        memory: &mut Memory<B>,
        ring: Ring,
        prefetches: bool,
    ) -> Checked<Self> {
        let headroom = if prefetches { (PREFETCH_BYTES / ring.stride()) as u32 + 1 } else { 0 };
        let entries = ring.entries();
        require!(
            entries > headroom,
            SendHeadroom,
            "{entries} send entries, of which {headroom} must stay unused"
        );
        let mut queue = Self { ring, headroom, oldest: 0 };
        for number in 0..entries {
            let is_posted = queue.is_posted(memory, number)?;
            require!(
                !is_posted,
                SendOwnership,
                "send entry {number} does not start with its owner bit set"
            );
        }
        Ok(queue)
    }

    pub(crate) fn entries(&self) -> u32 {
        self.ring.entries()
    }

    /// Only the owner bit says whether a request may start. Doorbells merely wake the queue.
    #[inline]
    pub(crate) fn is_posted<B: Bus>(
        &mut self,
        memory: &mut Memory<B>,
        number: u32,
    ) -> Checked<bool> {
        let mut dword = [0; 4];
        self.ring.read(memory, number, 0, &mut dword)?;
        Ok((dword[0] >> 7 != 0) == self.ring.lap_parity(number))
    }

    pub(crate) fn check_headroom<B: Bus>(&mut self, memory: &mut Memory<B>) -> Checked {
        let usable = self.entries() - self.headroom;
        let is_overfull = self.is_posted(memory, self.oldest.wrapping_add(usable))?;
        require!(
            !is_overfull,
            SendHeadroom,
            "more than {usable} sends are posted to a ring of {}",
            self.entries()
        );
        Ok(())
    }

    /// Reads a posted request. Only that of a UD queue pair has `header_bytes` of addressing.
    #[inline]
    pub(crate) fn fetch<B: Bus>(
        &mut self,
        memory: &mut Memory<B>,
        number: u32,
        header_bytes: usize,
        request: &mut SendRequest,
    ) -> Checked {
        let SendRequest { wqe, pieces, .. } = request;
        request.number = None;
        let mut control = [0; Control::BYTES];
        self.ring.read(memory, number, 0, &mut control)?;
        let control = Control::from_bytes(&control);
        let Control { opcode, size_segments, .. } = control;
        let is_large = opcode == Control::LARGE_SEND;
        let is_send = is_large || matches!(opcode, Control::SEND | Control::SEND_IMMEDIATE);
        require!(is_send, WorkRequest, "opcode {opcode:#x} is not offered");
        let is_datagram = header_bytes > 0;
        require!(is_datagram || !is_large, LargeSend, "only a UD queue pair cuts sends up");
        require!(is_large || !control.has_long_headers, LargeSend, "a plain send has the BLH bit");
        require!(
            is_datagram || !control.wants_checksums(),
            ChecksumOffload,
            "only a UD queue pair fills in checksums"
        );
        let (mut offset, size) = (Control::BYTES + header_bytes, usize::from(size_segments) * 16);
        let stride = self.ring.stride();
        require!(
            (offset..=stride).contains(&size),
            WorkRequest,
            "the size is {size} bytes, not {offset} to {stride}"
        );
        wqe.resize(size, 0);
        self.ring.read(memory, number, Control::BYTES, &mut wqe[Control::BYTES..])?;

        request.large_send =
            is_large.then(|| LargeSend::parse(&control, wqe, offset)).transpose()?;
        if let Some(large_send) = &request.large_send {
            offset = large_send.headers.end.next_multiple_of(16);
        }
        pieces.clear();
        request.message_bytes = 0;
        while let Some(segment) = wqe.get(offset..).and_then(Segment::parse) {
            let bytes = (segment.bytes & !INLINE) as usize;
            request.message_bytes += bytes as u64;
            if segment.bytes & INLINE == 0 {
                pieces.push(Piece::Pointer(segment));
                offset += Segment::BYTES;
                continue;
            }
            let data = offset + 4..offset + 4 + bytes;
            require!(
                data.end <= size,
                WorkRequest,
                "{bytes} inline bytes pass the end of the request"
            );
            let is_in_one_block = offset / BLOCK_BYTES == (data.end - 1) / BLOCK_BYTES;
            require!(
                is_in_one_block,
                InlineBoundary,
                "inline data spans bytes {data:?} of the request"
            );
            offset = data.end.next_multiple_of(16);
            pieces.push(Piece::Inline(data));
        }
        (request.number, request.control) = (Some(number), control);
        Ok(())
    }
}

impl SendRequest {
    /// What follows the control segment.
    pub(crate) fn addressing(&self) -> &[u8] {
        &self.wqe[Control::BYTES..]
    }

    /// What every packet of a large send starts with. Other requests have no such headers.
    pub(crate) fn repeated_headers(&self) -> &[u8] {
        self.large_send.as_ref().map_or(&[], |large_send| &self.wqe[large_send.headers.clone()])
    }

    /// The part of the message that the next datagram carries.
    pub(crate) fn next_part(&self) -> Range<usize> {
        let end = self.message_bytes as usize;
        self.large_send.as_ref().map_or(0..end, |&LargeSend { sent_bytes, mss, .. }| {
            sent_bytes..end.min(sent_bytes + mss)
        })
    }

    /// Whether this is request `number`, of which some packets have left and others have not.
    pub(crate) fn is_partly_sent(&self, number: u32) -> bool {
        let is_partial = |large_send: &LargeSend| {
            (1..self.message_bytes).contains(&(large_send.sent_bytes as u64))
        };
        self.number == Some(number) && self.large_send.as_ref().is_some_and(is_partial)
    }

    /// Appends `bytes` of the message, from `offset` on, to `packet`.
    #[inline]
    pub(crate) fn gather<B: Bus>(
        &self,
        memory: &mut Memory<B>,
        domain: Domain,
        mut offset: usize,
        bytes: usize,
        packet: &mut Vec<u8>,
    ) -> Checked {
        let start = packet.len();
        packet.resize(start + bytes, 0);
        let mut rest = &mut packet[start..];
        for piece in &self.pieces {
            let piece_bytes = match piece {
                Piece::Inline(data) => data.len(),
                Piece::Pointer(segment) => segment.bytes as usize,
            };
            if offset >= piece_bytes {
                offset -= piece_bytes;
                continue;
            }
            if rest.is_empty() {
                break;
            }
            let (into, after) = rest.split_at_mut(rest.len().min(piece_bytes - offset));
            match piece {
                Piece::Inline(data) => {
                    into.copy_from_slice(&self.wqe[data.start + offset..][..into.len()])
                }
                Piece::Pointer(segment) => memory.gather(domain, *segment, offset, into)?,
            }
            (offset, rest) = (0, after);
        }
        Ok(())
    }
}
