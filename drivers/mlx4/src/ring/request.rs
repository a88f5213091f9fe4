//! The work requests (WQEs) that go on a send ring, which are written in place.

use bareib_infiniband::Lid;
use bareib_infiniband::verbs::{Operation, RemoteMemory, RequestSize};
use bareib_infiniband::wire::packet::{ICRC_BYTES, MANAGEMENT_LANE, Packet};

use super::SendRing;
use crate::layout::{DataSegment, DatagramSegment, RemoteSegment};

/// The card fetches work requests in blocks of this size.
pub(super) const BLOCK_BYTES: usize = 64;
pub(super) const SEGMENT_BYTES: usize = 16;
/// The stride of the widest ring.
pub(crate) const MAX_REQUEST_BYTES: usize = RequestSize::Large.bytes();
pub(super) const MAX_BLOCKS: usize = MAX_REQUEST_BYTES / BLOCK_BYTES;
/// Inline data follows a word with this bit and its length, and ends with its block.
const INLINE: u32 = 1 << 31;
const WORD_BYTES: usize = 4;

const OPCODE_SEND_AND_INVALIDATE: u32 = 0x01;
const OPCODE_WRITE: u32 = 0x08;
const OPCODE_SEND: u32 = 0x0a;
const OPCODE_LARGE_SEND: u32 = 0x0e;
const OPCODE_READ: u32 = 0x10;
const OPCODE_COMPARE_SWAP: u32 = 0x11;
const OPCODE_FETCH_ADD: u32 = 0x12;
/// Turns a send or a write into one with immediate data.
const WITH_IMMEDIATE: u32 = 0x01;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(super) struct Flags: u32 {
        const SIGNALLED = 3 << 2;
        const FILL_CHECKSUMS = 3 << 4;
        const SOURCE_LID_FROM_HEADER = 1 << 16;
        const MANAGEMENT_LANE = 1 << 17;
    }
}

/// The control segment, which goes in only when the request is handed over.
#[derive(Clone, Copy)]
pub(super) struct Control {
    pub(super) opcode: u32,
    pub(super) flags: u32,
    /// Immediate data, a key to invalidate, or a raw packet's destination.
    pub(super) argument: u32,
    pub(super) bytes: usize,
    /// Whether the card must read more of the host's memory before it can send.
    pub(super) needs_fetch: bool,
}

/// A request that is being written. One that is dropped unposted leaves the ring as it was, for all
/// that the card may read of it.
#[must_use]
pub(crate) struct Request<'a> {
    ring: &'a mut SendRing,
    start: usize,
    control: Control,
    /// The first word of each block. Until it replaces the stamp, the card ignores the block.
    first_words: [[u8; WORD_BYTES]; MAX_BLOCKS],
}

impl<'a> Request<'a> {
    /// The most headers that a large send repeats.
    pub(crate) const MAX_HEADER_BYTES: usize = BLOCK_BYTES - SEGMENT_BYTES - WORD_BYTES;

    /// A send, at `start` in the ring's memory.
    #[inline(always)]
    pub(super) fn new(ring: &'a mut SendRing, start: usize) -> Self {
        let (opcode, bytes) = (OPCODE_SEND, SEGMENT_BYTES);
        let control = Control { opcode, flags: 0, argument: 0, bytes, needs_fetch: false };
        Self { ring, start, control, first_words: [[0; _]; _] }
    }

    /// Says what is done, unless that does not go on a send ring or takes no `immediate` data.
    #[inline(always)]
    pub(crate) fn operation(&mut self, operation: &Operation, immediate: Option<u32>) -> bool {
        let (opcode, remote, operands) = match *operation {
            Operation::Send => (OPCODE_SEND, None, None),
            Operation::Write(remote) => (OPCODE_WRITE, Some(remote), None),
            _ if immediate.is_some() => return false,
            Operation::SendAndInvalidate(key) => {
                self.control.argument = key.0;
                (OPCODE_SEND_AND_INVALIDATE, None, None)
            }
            Operation::Read(remote) => (OPCODE_READ, Some(remote), None),
            Operation::FetchAdd(remote, addend) => {
                (OPCODE_FETCH_ADD, Some(remote), Some((addend, 0)))
            }
            Operation::CompareSwap { address, key, expected, new } => {
                (OPCODE_COMPARE_SWAP, Some(RemoteMemory { address, key }), Some((new, expected)))
            }
            _ => return false,
        };
        self.control.opcode = opcode;
        if let Some(data) = immediate {
            (self.control.opcode, self.control.argument) = (opcode | WITH_IMMEDIATE, data);
        }
        if let Some(RemoteMemory { address, key }) = remote {
            self.put(RemoteSegment { address, key }.to_bytes());
        }
        if let Some((first, second)) = operands {
            self.put((u128::from(first) << 64 | u128::from(second)).to_be_bytes());
        }
        true
    }

    /// Makes it a datagram.
    #[inline(always)]
    pub(crate) fn address(&mut self, destination: &DatagramSegment) {
        destination.to_bytes().as_chunks().0.iter().for_each(|segment| self.put(*segment));
    }

    /// Has the card fill in the checksums of an IPoIB frame.
    #[inline]
    pub(crate) fn fill_checksums(&mut self) {
        self.control.flags |= Flags::FILL_CHECKSUMS.bits();
    }

    /// Has it cut its data into datagrams that each hold `headers` and `segment_bytes`.
    #[inline]
    pub(crate) fn cut_up(&mut self, headers: &[u8], segment_bytes: u16) {
        self.control.opcode = OPCODE_LARGE_SEND;
        self.put_bytes(u32::from(segment_bytes) << 16 | headers.len() as u32, headers);
    }

    /// For QP0 and QP1, whose headers software builds. `packet` has no global route header.
    pub(crate) fn raw(&mut self, packet: &Packet<'_>, data: DataSegment) {
        let lrh = packet.lrh;
        let mut flags = Flags::empty();
        flags.set(Flags::MANAGEMENT_LANE, lrh.virtual_lane == MANAGEMENT_LANE);
        flags.set(Flags::SOURCE_LID_FROM_HEADER, lrh.source == Lid::PERMISSIVE);
        self.control.flags = flags.bits() | u32::from(lrh.service_level.0 & 0xf) << 8;
        self.control.argument = u32::from(lrh.destination.0) << 16;
        let mut headers = heapless::Vec::<u8, { BLOCK_BYTES - SEGMENT_BYTES - WORD_BYTES }>::new();
        packet.emit_headers(data.bytes as usize, &mut headers);
        self.inline(&headers);
        self.gather(data);
        // The card puts the invariant CRC in place of the last four bytes.
        self.inline(&[0; ICRC_BYTES]);
    }

    /// Adds memory that the card is to read.
    #[inline(always)]
    pub(crate) fn gather(&mut self, data: DataSegment) {
        self.control.needs_fetch = true;
        self.put(data.to_bytes());
    }

    /// Adds memory that the card is to fill.
    #[inline(always)]
    pub(crate) fn scatter(&mut self, data: DataSegment) {
        self.put(data.to_bytes());
    }

    /// How many more bytes fit [inline](Self::inline).
    #[inline(always)]
    pub(crate) fn inline_room(&self) -> usize {
        let rest = self.ring.stride() - self.control.bytes;
        rest - rest.div_ceil(BLOCK_BYTES) * WORD_BYTES
    }

    /// Adds bytes within the request itself.
    #[inline]
    pub(crate) fn inline(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let room = BLOCK_BYTES - self.control.bytes % BLOCK_BYTES - WORD_BYTES;
            let part;
            (part, bytes) = bytes.split_at(room.min(bytes.len()));
            self.put_bytes(INLINE | part.len() as u32, part);
        }
    }

    /// Fewer requests than the ring's depth must be outstanding.
    #[inline(always)]
    pub(crate) fn post(self) {
        self.ring.post(self.start, self.control, &self.first_words);
    }

    /// A word and the bytes that it announces, padded to whole segments.
    #[inline(always)]
    fn put_bytes(&mut self, word: u32, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(SEGMENT_BYTES - WORD_BYTES));
        self.put((little_endian(head) << 32 | u128::from(word.swap_bytes())).to_le_bytes());
        let (whole, tail) = rest.as_chunks();
        whole.iter().for_each(|segment| self.put(*segment));
        if !tail.is_empty() {
            self.put(little_endian(tail).to_le_bytes());
        }
    }

    #[inline(always)]
    fn put(&mut self, mut segment: [u8; SEGMENT_BYTES]) {
        let at = self.control.bytes;
        assert!(at < self.ring.stride(), "a request fits its entry");
        if at.is_multiple_of(BLOCK_BYTES) {
            let first = segment.first_chunk_mut().expect("a segment has a word");
            self.first_words[at / BLOCK_BYTES % MAX_BLOCKS] =
                core::mem::replace(first, SendRing::STAMP);
        }
        self.ring.write(self.start + at, segment);
        self.control.bytes = at + SEGMENT_BYTES;
    }
}

/// Fewer than 16 bytes as a number, in a few loads: a copy of unknown length would be a call.
#[inline(always)]
fn little_endian(bytes: &[u8]) -> u128 {
    let (words, tail) = bytes.as_chunks();
    let number = tail.iter().rfold(0, |number, &byte| number << 8 | u128::from(byte));
    words.iter().rfold(number, |number, &word| number << 32 | u128::from(u32::from_le_bytes(word)))
}
