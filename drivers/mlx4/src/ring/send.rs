//! A queue pair's send ring.

use core::sync::atomic::{Ordering, fence};

use bareib_infiniband::Qpn;
use bareib_platform::{Arena, OutOfMemory};

use super::Shared;
use super::request::{BLOCK_BYTES, Control, Flags, MAX_BLOCKS, Request, SEGMENT_BYTES};

/// How far beyond its current request the card may have fetched.
const PREFETCH_BYTES: usize = 2048;
const OWNER: u32 = 1 << 31;
const SIZE_OFFSET: usize = 4;
const FLAGS_OFFSET: usize = 8;
const ARGUMENT_OFFSET: usize = 12;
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
    /// For each entry, how many of its later blocks have lost their stamps.
    unstamped: &'static mut [u8],
    /// How many requests have been posted, wrapping, and how many had at the end of the last batch.
    posted: u32,
    announced: u32,
    /// What the request that is held back still lacks.
    held: Option<Control>,
}

impl SendRing {
    /// At the start of a request's later block, tells the card that it fetched the block too early.
    pub(super) const STAMP: [u8; 4] = [0xff; 4];

    pub(crate) fn new(arena: &mut Arena, depth: usize, stride: usize) -> Result<Self, OutOfMemory> {
        let entries = (depth + headroom(stride)).next_power_of_two();
        let unstamped = arena.defaults(entries)?;
        let memory = Shared::pages(arena, entries * stride)?;
        Ok(Self { memory, entries, stride, unstamped, posted: 0, announced: 0, held: None })
    }

    pub(crate) fn memory(&self) -> &Shared {
        &self.memory
    }

    pub(crate) fn entries(&self) -> usize {
        self.entries
    }

    #[inline]
    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    pub(crate) fn posted(&self) -> u32 {
        self.posted
    }

    /// Makes the ring as the card expects it of a new queue pair.
    pub(crate) fn restart(&mut self) {
        (self.posted, self.announced, self.held) = (0, 0, None);
        self.unstamped.fill((self.stride / BLOCK_BYTES - 1) as u8);
        for index in 0..self.entries as u32 {
            let offset = self.offset(index);
            self.memory.store(offset, OWNER);
            self.memory.store(offset + SIZE_OFFSET, (self.stride / SEGMENT_BYTES) as u32);
            self.stamp(index);
        }
    }

    /// Begins the next request, in an entry that the headroom keeps free even on a full ring.
    #[inline(always)]
    pub(crate) fn request(&mut self) -> Request<'_> {
        let start = self.offset(self.posted);
        Request::new(self, start)
    }

    #[inline(always)]
    pub(super) fn write(&mut self, offset: usize, segment: [u8; SEGMENT_BYTES]) {
        self.memory.write_wide(offset, segment);
    }

    #[inline(always)]
    pub(super) fn post(&mut self, start: usize, control: Control, first: &[[u8; 4]; MAX_BLOCKS]) {
        if let Some(earlier) = self.held.replace(control) {
            self.hand_over(earlier, self.posted.is_multiple_of(SIGNAL_EVERY), None);
        }
        if self.stride > BLOCK_BYTES {
            let later_blocks = (control.bytes - 1) / BLOCK_BYTES;
            // A block that has lost its stamp must be whole.
            fence(Ordering::Release);
            for (block, word) in first.iter().enumerate().skip(1).take(later_blocks) {
                self.memory.write(start + block * BLOCK_BYTES, word);
            }
            self.unstamped[self.posted as usize & (self.entries - 1)] = later_blocks as u8;
            self.stamp(self.posted.wrapping_add(headroom(self.stride) as u32));
        }
        self.posted = self.posted.wrapping_add(1);
    }

    /// The size of the batch in whole blocks, if it is one request that holds all the card needs.
    #[inline]
    pub(crate) fn lone_request_bytes(&self) -> Option<usize> {
        let is_lone = self.posted.wrapping_sub(self.announced) == 1;
        let control = self.held.as_ref().filter(|it| is_lone && !it.needs_fetch)?;
        Some(control.bytes.next_multiple_of(BLOCK_BYTES))
    }

    /// Ends the batch with a signalled request. Returns whether there was a batch.
    ///
    /// With `blueflame_qpn`, that request names its queue and its place, as its copy must.
    #[inline]
    pub(crate) fn end_batch(&mut self, blueflame_qpn: Option<Qpn>) -> bool {
        let Some(last) = self.held.take() else { return false };
        self.hand_over(last, true, blueflame_qpn);
        self.announced = self.posted;
        true
    }

    /// Reads the start of the newest request.
    #[inline]
    pub(crate) fn read_newest(&self, into: &mut [u64]) {
        self.memory.read_wide(self.offset(self.posted.wrapping_sub(1)), into);
    }

    /// How many `outstanding` requests a completion of `wqe_index` ends, if the card has that one.
    #[inline]
    pub(crate) fn completed_by(&self, wqe_index: u16, outstanding: usize) -> Option<usize> {
        let oldest = self.posted.wrapping_sub(outstanding as u32) as u16;
        let count = usize::from(wqe_index.wrapping_sub(oldest)) + 1;
        (count + usize::from(self.held.is_some()) <= outstanding).then_some(count)
    }

    #[inline]
    fn hand_over(&mut self, control: Control, signalled: bool, blueflame_qpn: Option<Qpn>) {
        let index = self.posted.wrapping_sub(1);
        let offset = self.offset(index);
        let (place, queue) = blueflame_qpn.map_or((0, 0), |qpn| (index & 0xffff, qpn.0));
        let signal = if signalled { Flags::SIGNALLED } else { Flags::empty() };
        self.memory.store(offset + ARGUMENT_OFFSET, control.argument);
        self.memory.store(offset + FLAGS_OFFSET, control.flags | signal.bits());
        self.memory
            .store(offset + SIZE_OFFSET, queue << 8 | (control.bytes / SEGMENT_BYTES) as u32);
        fence(Ordering::Release);
        let lap = if index as usize & self.entries == 0 { 0 } else { OWNER };
        self.memory.store(offset, lap | place << 8 | control.opcode);
    }

    #[inline]
    fn stamp(&mut self, index: u32) {
        let blocks = core::mem::take(&mut self.unstamped[index as usize & (self.entries - 1)]);
        for block in 1..=usize::from(blocks) {
            self.memory.write(self.offset(index) + block * BLOCK_BYTES, &Self::STAMP);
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

    fn post(ring: &mut SendRing, write: impl FnOnce(&mut Request<'_>)) {
        let mut request = ring.request();
        write(&mut request);
        request.post();
    }

    #[test]
    fn inline_data_starts_anew_in_each_block_and_a_blueflame_copy_names_its_place() {
        let mut ring = SendRing::new(&mut test_arena(), 4, 256).unwrap();
        ring.restart();
        post(&mut ring, |it| it.gather(DATA));
        assert!(ring.lone_request_bytes().is_none() && ring.end_batch(None));
        let data: Vec<u8> = (1..=107).collect();
        post(&mut ring, |it| {
            assert_eq!(it.inline_room(), 224);
            it.inline(&data);
        });
        assert_eq!(ring.lone_request_bytes(), Some(192));
        assert!(ring.end_batch(Some(Qpn(0xabcdef))));

        let entry = ring.memory.read::<256>(256);
        assert_eq!(
            entry[..20],
            dwords::<20>(&[(0, 0x10a), (4, 0xabcd_ef09), (8, 12), (16, 0x8000_002c)])
        );
        assert_eq!([&entry[20..64], &entry[68..128], &entry[132..135]].concat(), data);
        let first_words = [64, 128, 192].map(|at| u32::from_be_bytes(ring.memory.read(256 + at)));
        assert_eq!(first_words, [0x8000_003c, 0x8000_0003, u32::MAX]);
    }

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
        let mut ring = SendRing::new(&mut arena, 4, 128).unwrap();
        ring.restart();
        let mut request = ring.request();
        request.raw(&packet, DATA);
        request.post();
        assert!(ring.end_batch(None));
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
        let mut ring = SendRing::new(&mut test_arena(), 4, 64).unwrap();
        ring.restart();
        for operation in [Operation::Read(remote), Operation::SendAndInvalidate(key)] {
            post(&mut ring, |it| {
                assert!(it.operation(&operation, None));
                it.gather(DATA)
            });
        }
        post(&mut ring, |it| assert!(it.operation(&Operation::Write(remote), None)));
        assert!(ring.end_batch(None));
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
        let mut ring = SendRing::new(&mut arena, 15, 128).unwrap();
        let datagram = |it: &mut Request<'_>| {
            it.address(&DatagramSegment::default());
            it.gather(DATA);
        };
        let word = |ring: &SendRing, index, offset| {
            u32::from_be_bytes(ring.memory.read(ring.offset(index) + offset))
        };
        let is_the_cards =
            |ring: &SendRing, index: u32| word(ring, index, 0) >> 31 == index / 32 % 2;
        ring.restart();
        for batch in (0..200).step_by(2) {
            (0..2).for_each(|_| post(&mut ring, datagram));
            assert!(is_the_cards(&ring, batch) && !is_the_cards(&ring, batch + 1));
            assert_eq!(ring.completed_by(batch as u16 + 1, 2), None);
            assert!(ring.end_batch(None) && !ring.end_batch(None));
            assert_eq!([0, 1].map(|at| word(&ring, batch + at, FLAGS_OFFSET)), [0, 0xc]);
            for ahead in batch + 2..batch + 2 + 17 {
                assert!(!is_the_cards(&ring, ahead) && word(&ring, ahead, BLOCK_BYTES) == u32::MAX);
            }
            assert_eq!(ring.completed_by(batch as u16 + 1, 2), Some(2));
        }
    }
}
