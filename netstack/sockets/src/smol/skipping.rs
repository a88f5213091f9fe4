//! Received bytes that smoltcp never sees, because their service has read them in place.
//!
//! smoltcp's sequence numbers for the peer's data fall behind the real ones by that many bytes.
//! Arriving segments are renumbered for it, and its acknowledgements are renumbered back.

use smoltcp::socket::tcp::State;
use smoltcp::wire::{TCP_HEADER_LEN, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

use super::{Segment, Socket};

/// A place in the peer's stream, by its real sequence number.
#[derive(Clone, Copy)]
pub(crate) struct Position(TcpSeqNumber);

impl Position {
    #[inline]
    pub(crate) fn is(self, sequence: u32) -> bool {
        self.0.0 as u32 == sequence
    }

    #[inline]
    pub(crate) fn after(self, bytes: usize) -> Self {
        Self(TcpSeqNumber(self.0.0.wrapping_add(bytes as i32)))
    }
}

/// The sequence numbers here are smoltcp's.
#[derive(Clone, Copy, Default)]
pub(super) struct Skipping {
    /// How many bytes have been skipped, wrapping.
    pub(super) bytes: i32,
    /// That of the first byte in the receive buffer.
    pub(super) first_unread: TcpSeqNumber,
    /// Where the furthest data that has arrived ends.
    furthest: TcpSeqNumber,
}

impl Skipping {
    /// Takes note of a segment that smoltcp is about to see in `state`.
    #[inline]
    pub(super) fn note(&mut self, state: State, segment: &TcpRepr) {
        if matches!(state, State::Listen | State::SynSent) {
            self.first_unread = segment.seq_number + 1;
            self.furthest = self.first_unread;
        } else if !segment.payload.is_empty() {
            self.furthest = self.furthest.max(segment.seq_number + segment.payload.len());
        }
    }
}

impl Segment<'_> {
    /// Where its data ends, if that starts at `start` and it neither opens nor ends its connection.
    #[inline]
    pub(crate) fn continues(&self, Position(start): Position) -> Option<Position> {
        let Self(segment) = self;
        let is_plain = matches!(segment.control, TcpControl::None | TcpControl::Psh)
            && segment.ack_number.is_some();
        (is_plain && segment.seq_number == start).then(|| Position(start + segment.payload.len()))
    }
}

impl Socket {
    /// Where the next data starts, if bytes from there can be skipped. They cannot while smoltcp has
    /// data out of order, which it counts from that place.
    #[inline]
    pub(crate) fn next_expected(&self) -> Option<Position> {
        let Skipping { bytes, first_unread, furthest } = self.skipping;
        let next = first_unread + self.unread_bytes();
        let is_possible = self.inner().state() == State::Established && furthest == next;
        is_possible.then_some(Position(TcpSeqNumber(next.0.wrapping_add(bytes))))
    }

    /// Takes the next `bytes` as received and read. The receive buffer is empty.
    #[inline]
    pub(crate) fn skip(&mut self, bytes: usize) {
        self.skipping.bytes = self.skipping.bytes.wrapping_add(bytes as i32);
        self.skipping.furthest = self.skipping.first_unread;
    }

    /// A segment that has arrived, as smoltcp is to number it.
    #[inline]
    pub(crate) fn translate<'a>(&self, Segment(mut segment): Segment<'a>) -> Segment<'a> {
        segment.seq_number.0 = segment.seq_number.0.wrapping_sub(self.skipping.bytes);
        Segment(segment)
    }
}

/// Gives a segment of smoltcp's the real numbers of what it acknowledges.
#[inline]
pub(super) fn translate_back(segment: &mut TcpPacket<&mut [u8]>, skipped_bytes: i32) {
    const SACK: u8 = 5;
    segment.set_ack_number(TcpSeqNumber(segment.ack_number().0.wrapping_add(skipped_bytes)));
    // After the handshake it has no other option.
    if usize::from(segment.header_len()) > TCP_HEADER_LEN
        && let [SACK, length, edges @ ..] = segment.options_mut()
    {
        for edge in edges[..usize::from(*length) - 2].as_chunks_mut().0 {
            *edge = i32::from_be_bytes(*edge).wrapping_add(skipped_bytes).to_be_bytes();
        }
    }
}
