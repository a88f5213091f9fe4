//! A queue pair's send ring.

use core::sync::atomic::{Ordering, fence};

use bareib_platform::{Arena, OutOfMemory};

use super::Shared;
use super::request::{BLOCK_BYTES, Control, Flags, SEGMENT_BYTES, Wqe};

/// How far beyond its current request the card may have fetched.
const PREFETCH_BYTES: usize = 2048;
/// At the start of a request's later block, tells the card that it fetched the block too early.
const STAMP: u32 = u32::MAX;
const OWNER: u32 = 1 << 31;
const SIZE_OFFSET: usize = 4;
const FLAGS_OFFSET: usize = 8;
/// Within a long batch, so that buffers come back while the rest is being sent.
const SIGNAL_EVERY: u32 = 16;

/// A ring of send requests.
///
/// The card may start a request as soon as its owner bit flips, and from then on it cannot be made
/// signalled. So the newest request is held back until it is known whether it ends its batch.
pub(crate) struct SendRing {
    memory: Shared,
    entries: usize,
    stride: usize,
    /// How many requests have been posted, wrapping.
    posted: u32,
    /// What the request that is held back still lacks.
    held: Option<Control>,
}

impl SendRing {
    pub(crate) fn new(arena: &mut Arena, depth: usize, stride: usize) -> Result<Self, OutOfMemory> {
        let entries = (depth + headroom(stride)).next_power_of_two();
        let memory = Shared::pages(arena, entries * stride)?;
        Ok(Self { memory, entries, stride, posted: 0, held: None })
    }

    pub(crate) fn memory(&self) -> &Shared {
        &self.memory
    }

    pub(crate) fn entries(&self) -> usize {
        self.entries
    }

    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    pub(crate) fn posted(&self) -> u32 {
        self.posted
    }

    /// Makes the ring as the card expects it of a new queue pair.
    pub(crate) fn restart(&mut self) {
        self.posted = 0;
        self.held = None;
        for index in 0..self.entries as u32 {
            let offset = self.offset(index);
            self.memory.store(offset, OWNER);
            self.memory.store(offset + SIZE_OFFSET, (self.stride / SEGMENT_BYTES) as u32);
            self.stamp(index);
        }
    }

    /// Fewer requests than the ring's depth must be outstanding.
    #[inline(always)]
    pub(crate) fn post(&mut self, wqe: &Wqe) {
        self.hand_over(self.posted.is_multiple_of(SIGNAL_EVERY));

        let offset = self.offset(self.posted);
        let (first, second) = wqe.bytes[..wqe.len].split_at(wqe.len.min(BLOCK_BYTES));
        let segments = wqe.len / SEGMENT_BYTES - wqe.unused_segments;
        self.memory.store(offset + SIZE_OFFSET, segments as u32);
        self.memory.write(offset + FLAGS_OFFSET, &first[FLAGS_OFFSET..]);
        if let Some((stamped, rest)) = second.split_first_chunk::<4>() {
            // A block that has lost its stamp must be whole.
            self.memory.write(offset + BLOCK_BYTES + stamped.len(), rest);
            fence(Ordering::Release);
            self.memory.write(offset + BLOCK_BYTES, stamped);
        }
        self.stamp(self.posted.wrapping_add(headroom(self.stride) as u32));
        self.held = Some(wqe.control);
        self.posted = self.posted.wrapping_add(1);
    }

    /// Ends the batch with a signalled request. Returns whether there was a batch.
    #[inline]
    pub(crate) fn end_batch(&mut self) -> bool {
        self.hand_over(true)
    }

    /// How many `outstanding` requests a completion of `wqe_index` ends, if the card has that one.
    #[inline]
    pub(crate) fn completed_by(&self, wqe_index: u16, outstanding: usize) -> Option<usize> {
        let oldest = self.posted.wrapping_sub(outstanding as u32) as u16;
        let count = usize::from(wqe_index.wrapping_sub(oldest)) + 1;
        (count + usize::from(self.held.is_some()) <= outstanding).then_some(count)
    }

    #[inline]
    fn hand_over(&mut self, signalled: bool) -> bool {
        let Some(Control { opcode, flags }) = self.held.take() else { return false };
        let index = self.posted.wrapping_sub(1);
        let offset = self.offset(index);
        let signal = if signalled { Flags::SIGNALLED } else { Flags::empty() };
        self.memory.store(offset + FLAGS_OFFSET, flags | signal.bits());
        fence(Ordering::Release);
        let lap = if index as usize & self.entries == 0 { 0 } else { OWNER };
        self.memory.store(offset, lap | opcode);
        true
    }

    #[inline]
    fn stamp(&mut self, index: u32) {
        if self.stride > BLOCK_BYTES {
            self.memory.store(self.offset(index) + BLOCK_BYTES, STAMP);
        }
    }

    #[inline]
    fn offset(&self, index: u32) -> usize {
        (index as usize & (self.entries - 1)) * self.stride
    }
}

/// How many requests stay unused, so that the card never fetches one from the lap before.
#[inline]
fn headroom(stride: usize) -> usize {
    (PREFETCH_BYTES >> stride.trailing_zeros()) + 1
}

#[cfg(test)]
mod tests {
    use bareib_infiniband::verbs::{Operation, RemoteAddress, RemoteKey, RemoteMemory};
    use bareib_infiniband::wire::packet::{Bth, Deth, Lrh, MANAGEMENT_LANE, Opcode, Packet};
    use bareib_infiniband::{Lid, PKey, ServiceLevel};

    use super::*;
    use crate::layout::fixtures::dwords;
    use crate::layout::{DataSegment, DatagramSegment, LocalKey};
    use crate::test_arena;

    const DATA: DataSegment = DataSegment { bytes: 256, key: LocalKey(0x1_0000), address: 5 << 32 };

    #[test]
    fn a_directed_route_packet_as_the_card_reads_it() {
        let lrh = Lrh {
            virtual_lane: MANAGEMENT_LANE,
            service_level: ServiceLevel(2),
            destination: Lid::PERMISSIVE,
            source: Lid::PERMISSIVE,
            ..Lrh::default()
        };
        let bth = Bth { opcode: Opcode::UD_SEND_ONLY, pkey: PKey::DEFAULT, ..Bth::default() };
        let packet = Packet { lrh, bth, deth: Some(Deth::default()), ..Packet::default() };
        let mut arena = test_arena();
        let mut ring = SendRing::new(&mut arena, 4, Wqe::MAX_BYTES).unwrap();
        ring.restart();
        ring.post(&Wqe::raw(&packet, DATA));
        assert!(ring.end_batch());
        let expected = [
            (0, 0x0a),
            (4, 5),
            (8, 0x3_020c),
            (12, 0xffff_0000),
            (16, 0x8000_001c),
            (20, 0xf022_ffff),
            (24, 0x0048_ffff),
            (28, 0x6400_ffff),
            (48, 256),
            (52, 0x1_0000),
            (56, 5),
            (64, 0x8000_0004),
        ];
        assert_eq!(ring.memory.read::<80>(0), dwords(&expected));
    }

    #[test]
    fn rdma_requests_as_the_card_reads_them() {
        let key = RemoteKey(0xa1b2_c3d4);
        let remote = RemoteMemory { address: RemoteAddress(7 << 32 | 9), key };
        let mut ring = SendRing::new(&mut test_arena(), 4, Wqe::CONNECTED_BYTES).unwrap();
        ring.restart();
        for operation in [Operation::Read(remote), Operation::SendAndInvalidate(key)] {
            ring.post(&Wqe::rdma(operation, Some(DATA)).unwrap());
        }
        ring.post(&Wqe::rdma(Operation::Write(remote), None).unwrap());
        assert!(ring.end_batch());
        let peer = [(16, 7), (20, 9), (24, key.0)];
        let read = [(0, 0x10), (4, 3), (32, 256), (36, 0x1_0000), (40, 5)];
        assert_eq!(ring.memory.read::<48>(0), dwords(&[&read[..], &peer].concat()));
        assert_eq!(ring.memory.read::<20>(64), dwords(&[(0, 1), (4, 2), (12, key.0), (16, 256)]));
        assert_eq!(
            ring.memory.read::<32>(128),
            dwords(&[[(0, 8), (4, 2), (8, 0xc)], peer].concat())
        );
    }

    #[test]
    fn only_whole_requests_are_the_cards_and_the_headroom_is_stamped() {
        let mut arena = test_arena();
        let mut ring = SendRing::new(&mut arena, 15, Wqe::MAX_BYTES).unwrap();
        let wqe = Wqe::datagram(DatagramSegment::default(), Some(DATA));
        let word = |ring: &SendRing, index, offset| {
            u32::from_be_bytes(ring.memory.read(ring.offset(index) + offset))
        };
        let is_the_cards =
            |ring: &SendRing, index: u32| word(ring, index, 0) >> 31 == index / 32 % 2;
        ring.restart();
        for batch in (0..200).step_by(2) {
            (0..2).for_each(|_| ring.post(&wqe));
            assert!(is_the_cards(&ring, batch) && !is_the_cards(&ring, batch + 1));
            assert_eq!(ring.completed_by(batch as u16 + 1, 2), None);
            assert!(ring.end_batch() && !ring.end_batch());
            assert_eq!([0, 1].map(|at| word(&ring, batch + at, FLAGS_OFFSET)), [0, 0xc]);
            for ahead in batch + 2..batch + 2 + 17 {
                assert!(!is_the_cards(&ring, ahead) && word(&ring, ahead, BLOCK_BYTES) == STAMP);
            }
            assert_eq!(ring.completed_by(batch as u16 + 1, 2), Some(2));
        }
    }
}
