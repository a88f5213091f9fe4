//! The work requests (WQEs) that go on a send ring.

use bareib_infiniband::Lid;
use bareib_infiniband::verbs::{Operation, RemoteMemory};
use bareib_infiniband::wire::packet::{ICRC_BYTES, MANAGEMENT_LANE, Packet};

use crate::layout::{DataSegment, DatagramSegment, RemoteSegment};

/// The card fetches work requests in blocks of this size.
pub(super) const BLOCK_BYTES: usize = 64;
pub(super) const SEGMENT_BYTES: usize = 16;
const INLINE: u32 = 1 << 31;
const OPCODE_SEND_AND_INVALIDATE: u32 = 0x01;
const OPCODE_WRITE: u32 = 0x08;
const OPCODE_SEND: u32 = 0x0a;
const OPCODE_LARGE_SEND: u32 = 0x0e;
const OPCODE_READ: u32 = 0x10;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(super) struct Flags: u32 {
        const SIGNALLED = 3 << 2;
        const FILL_CHECKSUMS = 3 << 4;
        const SOURCE_LID_FROM_HEADER = 1 << 16;
        const MANAGEMENT_LANE = 1 << 17;
    }
}

/// A send request, whose `control` words go in only when it is handed over.
pub(crate) struct Wqe {
    pub(super) bytes: [u8; Self::MAX_BYTES],
    pub(super) len: usize,
    /// At the end of `len`, and not announced to the card.
    pub(super) unused_segments: usize,
    pub(super) control: Control,
}

#[derive(Clone, Copy)]
pub(super) struct Control {
    pub(super) opcode: u32,
    pub(super) flags: u32,
}

impl Wqe {
    /// The stride of a ring for connections.
    pub(crate) const CONNECTED_BYTES: usize = BLOCK_BYTES;
    /// The stride of any other.
    pub(crate) const MAX_BYTES: usize = 2 * BLOCK_BYTES;

    #[inline]
    pub(crate) fn connected(data: Option<DataSegment>) -> Self {
        Self::control(0).with_data(data)
    }

    /// `None` for an operation that does not go on a send ring.
    #[inline(always)]
    pub(crate) fn rdma(operation: Operation, data: Option<DataSegment>) -> Option<Self> {
        const KEY_OFFSET: usize = 12;
        let mut wqe = Self::control(0);
        let (opcode, remote) = match operation {
            Operation::Send => (OPCODE_SEND, None),
            Operation::SendAndInvalidate(key) => {
                wqe.bytes[KEY_OFFSET..][..4].copy_from_slice(&key.0.to_be_bytes());
                (OPCODE_SEND_AND_INVALIDATE, None)
            }
            Operation::Write(remote) => (OPCODE_WRITE, Some(remote)),
            Operation::Read(remote) => (OPCODE_READ, Some(remote)),
            _ => return None,
        };
        wqe.control.opcode = opcode;
        // Segments of zeroes fill the gaps, so that the copy to the ring has one length and no loop.
        let local = data.map_or([0; _], |data| data.to_bytes());
        let [second, third] = match remote {
            Some(RemoteMemory { address, key }) => {
                [RemoteSegment { address, key }.to_bytes(), local]
            }
            None => [local, [0; _]],
        };
        wqe.unused_segments = usize::from(remote.is_none()) + usize::from(data.is_none());
        wqe.bytes[SEGMENT_BYTES..2 * SEGMENT_BYTES].copy_from_slice(&second);
        wqe.bytes[2 * SEGMENT_BYTES..3 * SEGMENT_BYTES].copy_from_slice(&third);
        wqe.len = 3 * SEGMENT_BYTES;
        Some(wqe)
    }

    #[inline]
    pub(crate) fn datagram(destination: DatagramSegment, data: Option<DataSegment>) -> Self {
        Self::control(0).with(&destination.to_bytes()).with_data(data)
    }

    /// An IPoIB frame whose checksums the card fills in.
    #[inline]
    pub(crate) fn with_checksums(destination: DatagramSegment, frame: DataSegment) -> Self {
        Self::control(Flags::FILL_CHECKSUMS.bits())
            .with(&destination.to_bytes())
            .with_data(Some(frame))
    }

    /// Datagrams that each hold `headers` and `segment_bytes` of `data`, if the headers fit.
    #[inline]
    pub(crate) fn large_send(
        destination: DatagramSegment,
        headers: &[u8],
        segment_bytes: u16,
        data: DataSegment,
    ) -> Option<Self> {
        const MAX_HEADER_BYTES: usize = BLOCK_BYTES - SEGMENT_BYTES - 4;
        if headers.len() > MAX_HEADER_BYTES {
            return None;
        }
        let sizes = u32::from(segment_bytes) << 16 | headers.len() as u32;
        let mut wqe = Self::control(Flags::FILL_CHECKSUMS.bits()).with(&destination.to_bytes());
        wqe.control.opcode = OPCODE_LARGE_SEND;
        Some(wqe.with_bytes(sizes, headers).with_data(Some(data)))
    }

    /// For QP0 and QP1, whose headers software builds. `packet` has no global route header.
    pub(crate) fn raw(packet: &Packet<'_>, data: DataSegment) -> Self {
        const DESTINATION_OFFSET: usize = 12;
        let lrh = packet.lrh;
        let mut flags = Flags::empty();
        flags.set(Flags::MANAGEMENT_LANE, lrh.virtual_lane == MANAGEMENT_LANE);
        flags.set(Flags::SOURCE_LID_FROM_HEADER, lrh.source == Lid::PERMISSIVE);
        let mut wqe = Self::control(flags.bits() | u32::from(lrh.service_level.0 & 0xf) << 8);
        wqe.bytes[DESTINATION_OFFSET..][..2].copy_from_slice(&lrh.destination.0.to_be_bytes());

        // Inline data may not cross into the next block.
        let mut headers = heapless::Vec::<u8, { BLOCK_BYTES - SEGMENT_BYTES - 4 }>::new();
        packet.emit_headers(data.bytes as usize, &mut headers);
        // The card puts the invariant CRC in place of the last four bytes.
        wqe.with_inline(&headers).with_data(Some(data)).with_inline(&[0; ICRC_BYTES])
    }

    #[inline]
    fn control(flags: u32) -> Self {
        let control = Control { opcode: OPCODE_SEND, flags };
        Self { bytes: [0; _], len: SEGMENT_BYTES, unused_segments: 0, control }
    }

    #[inline]
    fn with(mut self, bytes: &[u8]) -> Self {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
        self
    }

    #[inline]
    fn with_data(self, data: Option<DataSegment>) -> Self {
        match data {
            Some(data) => self.with(&data.to_bytes()),
            None => self,
        }
    }

    fn with_inline(self, bytes: &[u8]) -> Self {
        self.with_bytes(INLINE | bytes.len() as u32, bytes)
    }

    /// A word and the bytes that it announces, padded to whole segments.
    #[inline]
    fn with_bytes(self, word: u32, bytes: &[u8]) -> Self {
        let mut wqe = self.with(&word.to_be_bytes()).with(bytes);
        wqe.len = wqe.len.next_multiple_of(SEGMENT_BYTES);
        wqe
    }
}
