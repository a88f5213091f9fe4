//! Send queues and their work requests.

use std::ops::Range;

use super::operation::{Control, Operation};
use super::prefetch::{PREFETCH_BYTES, Prefetcher};
use crate::Bus;
use crate::memory::{Domain, Memory, Ring, Segment};
use crate::offload::large_send::LargeSend;
use crate::region::Access;
use crate::violation::{Checked, require};

pub(crate) const MAX_SEND_WQE_BYTES: usize = 1008;
/// The card fetches entries in blocks of this size.
pub(crate) const BLOCK_BYTES: usize = 64;
const INLINE: u32 = 1 << 31;
/// The size of what an atomic operation works on.
pub(crate) const ATOMIC_BYTES: u32 = 8;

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
    pub(crate) operation: Operation,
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
    /// The number of the first that has never been fetched.
    unfetched: u32,
    /// That one, if a BlueFlame write has brought it.
    offered: Option<Vec<u8>>,
    /// A real card keeps what it has prefetched for microseconds, and iPXE relies on that. A strict
    /// one keeps it for as long as it likes.
    prefetcher: Option<Prefetcher>,
}

impl SendQueue {
    pub(crate) fn new<B: Bus>(
        memory: &mut Memory<B>,
        ring: Ring,
        prefetches: bool,
        is_strict: bool,
    ) -> Checked<Self> {
        let headroom = if prefetches { (PREFETCH_BYTES / ring.stride()) as u32 + 1 } else { 0 };
        let entries = ring.entries();
        require!(
            entries > headroom,
            SendHeadroom,
            "{entries} send entries, of which {headroom} must stay unused"
        );
        let prefetcher = (prefetches && is_strict).then(Prefetcher::default);
        let mut queue = Self { ring, headroom, oldest: 0, unfetched: 0, offered: None, prefetcher };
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

    /// Takes an entry from a BlueFlame write. The card may use the ring's instead: when it has
    /// earlier work, or must send it again. So the two have to be the same.
    pub(crate) fn offer<B: Bus>(
        &mut self,
        memory: &mut Memory<B>,
        number: u16,
        entry: Vec<u8>,
    ) -> Checked {
        let next = self.unfetched;
        if number != next as u16 {
            return Ok(());
        }
        let is_posted = self.is_posted(memory, next)?;
        require!(is_posted, BlueFlame, "entry {number} is not posted in the ring");
        let mut in_ring = vec![0; entry.len().min(self.ring.stride())];
        self.ring.read(memory, next, 0, &mut in_ring)?;
        let is_same = Control::parse(&in_ring) == Control::parse(&entry)
            && in_ring[Control::BYTES..] == entry[Control::BYTES..];
        self.offered = Some(entry);
        require!(is_same, BlueFlame, "entry {number} differs from the one in the ring");
        Ok(())
    }

    /// Reads a whole entry, if its size lies between `least_bytes` and the stride.
    #[inline]
    fn read_entry<B: Bus>(
        &mut self,
        memory: &mut Memory<B>,
        number: u32,
        least_bytes: usize,
        wqe: &mut Vec<u8>,
    ) -> Checked<Control> {
        let is_new = number.wrapping_sub(self.unfetched) as i32 >= 0;
        // Entries that were flushed have never been fetched.
        let offered = self.offered.take_if(|_| is_new).filter(|_| number == self.unfetched);
        if is_new {
            self.unfetched = number.wrapping_add(1);
        }
        let mut control = [0; Control::BYTES];
        match &offered {
            Some(entry) => control.copy_from_slice(&entry[..Control::BYTES]),
            None => self.ring.read(memory, number, 0, &mut control)?,
        }
        let control = Control::from_bytes(&control);
        let (size, stride) = (usize::from(control.size_segments) * 16, self.ring.stride());
        require!(
            (least_bytes..=stride).contains(&size),
            WorkRequest,
            "the size is {size} bytes, not {least_bytes} to {stride}"
        );
        wqe.resize(size, 0);
        match &offered {
            Some(entry) => wqe.copy_from_slice(entry),
            None => self.ring.read(memory, number, Control::BYTES, &mut wqe[Control::BYTES..])?,
        }
        memory.host.counters.blueflame_sends += u64::from(offered.is_some());
        memory.host.counters.dma_reads += u64::from(offered.is_none());
        if is_new && let Some(prefetcher) = &mut self.prefetcher {
            let outcome = prefetcher.overlay(number, if offered.is_some() { &mut [] } else { wqe });
            memory.host.note(outcome);
            prefetcher.read_ahead(memory, &mut self.ring, number)?;
        }
        Ok(control)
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
        let mut offset = Control::BYTES + header_bytes;
        let control = self.read_entry(memory, number, offset, wqe)?;
        let (opcode, size) = (control.opcode, wqe.len());
        let is_large = opcode == Control::LARGE_SEND;
        let is_datagram = header_bytes > 0;
        require!(is_datagram || !is_large, LargeSend, "only a UD queue pair cuts sends up");
        require!(is_large || !control.has_long_headers, LargeSend, "a plain send has the BLH bit");
        require!(
            is_datagram || !control.wants_checksums(),
            ChecksumOffload,
            "only a UD queue pair fills in checksums"
        );
        let (operation, own_bytes) = Operation::parse(opcode, &wqe[offset..])?;
        offset += own_bytes;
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
            require!(
                bytes == 0 || !control.awaits_reply(),
                WorkRequest,
                "a read or an atomic has inline data"
            );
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
        let bytes = request.message_bytes;
        require!(
            !matches!(operation, Operation::Atomic(_)) || bytes == ATOMIC_BYTES.into(),
            WorkRequest,
            "the result of an atomic has a buffer of {bytes} bytes"
        );
        (request.number, request.control, request.operation) = (Some(number), control, operation);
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

    /// Cuts `bytes` of the message, from `offset` on, where its pieces meet: each part's piece, its
    /// offset in that, and its place among those bytes.
    #[inline]
    fn parts(
        &self,
        offset: usize,
        bytes: usize,
    ) -> impl Iterator<Item = (&Piece, usize, Range<usize>)> {
        let mut piece_end = 0;
        self.pieces.iter().filter_map(move |piece| {
            let piece_start = piece_end;
            piece_end += match piece {
                Piece::Inline(data) => data.len(),
                Piece::Pointer(segment) => segment.bytes as usize,
            };
            let (start, end) = (piece_start.max(offset), piece_end.min(offset + bytes));
            (start < end).then(|| (piece, start - piece_start, start - offset..end - offset))
        })
    }

    /// Appends `bytes` of the message, from `offset` on, to `packet`.
    #[inline]
    pub(crate) fn gather<B: Bus>(
        &self,
        memory: &mut Memory<B>,
        domain: Domain,
        offset: usize,
        bytes: usize,
        packet: &mut Vec<u8>,
    ) -> Checked {
        let start = packet.len();
        packet.resize(start + bytes, 0);
        for (piece, within, place) in self.parts(offset, bytes) {
            let into = &mut packet[start..][place];
            match piece {
                Piece::Inline(data) => {
                    into.copy_from_slice(&self.wqe[data.start + within..][..into.len()])
                }
                Piece::Pointer(segment) => {
                    memory.gather((domain, Access::LocalRead, *segment), within, into)?
                }
            }
        }
        Ok(())
    }

    /// Stores a part of the result of a read or an atomic.
    #[inline]
    pub(crate) fn scatter<B: Bus>(
        &self,
        memory: &mut Memory<B>,
        domain: Domain,
        offset: usize,
        bytes: &[u8],
    ) -> Checked {
        for (piece, within, place) in self.parts(offset, bytes.len()) {
            if let Piece::Pointer(segment) = piece {
                memory.scatter((domain, Access::LocalWrite, *segment), within, &bytes[place])?;
            }
        }
        Ok(())
    }
}
