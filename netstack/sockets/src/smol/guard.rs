//! Keeps from smoltcp 0.14 the segments that would make it panic, stall or lose data.

use smoltcp::socket::tcp::State;
use smoltcp::wire::{TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

use super::Socket;
use crate::ip::Header;

/// No window is as large as this (RFC 7323).
const WINDOW_LIMIT_BYTES: u32 = 1 << 30;

/// What smoltcp knows of a connection but does not tell, as read from its segments.
#[derive(Clone, Copy, Default)]
pub(super) struct Numbers {
    /// The acknowledgement number that we last sent.
    pub(super) acknowledged: Option<TcpSeqNumber>,
    /// The window field that went with it.
    pub(super) window: u16,
    /// Where all that smoltcp has been given to send ends.
    pub(super) queued_end: TcpSeqNumber,
    /// Where the data that we have sent ends, probes aside. `None` until our SYN has left.
    data_end: Option<TcpSeqNumber>,
    /// Where the latest SYN or data ended, until congestion control has been told.
    pub(super) latest_end: Option<TcpSeqNumber>,
    /// Whether smoltcp was last shown a closed window, so that all it sends are probes.
    is_probing: bool,
}

impl Numbers {
    #[inline]
    pub(super) fn note_sent(&mut self, segment: &TcpPacket<&[u8]>) {
        if segment.rst() {
            return;
        }
        if segment.ack() {
            self.acknowledged = Some(segment.ack_number());
            self.window = segment.window_len();
        }
        if segment.syn() {
            self.queued_end = segment.seq_number() + 1;
            self.data_end = Some(self.queued_end);
            self.latest_end = self.data_end;
        } else if !segment.payload().is_empty() && !self.is_probing {
            let end = segment.seq_number() + segment.payload().len();
            self.data_end = self.data_end.map(|known| known.max(end));
            self.latest_end = Some(end);
        }
    }

    /// Whether a segment has data, and tells the peer nothing else that it has not been told.
    pub(super) fn is_only_data(&self, segment: &TcpPacket<&[u8]>) -> bool {
        !(segment.payload().is_empty() || segment.fin() || segment.rst())
            && (self.acknowledged, self.window)
                == (Some(segment.ack_number()), segment.window_len())
    }

    /// Data that ends at `end` has been sent without smoltcp.
    #[inline]
    pub(super) fn note_direct(&mut self, end: TcpSeqNumber) {
        self.data_end = Some(end);
    }
}

/// What must change in a segment before smoltcp sees it.
#[derive(Default)]
pub(crate) struct Repair {
    pub(super) sequence: Option<TcpSeqNumber>,
    /// How many bytes it acknowledges that were sent without smoltcp.
    pub(super) direct_bytes: usize,
    pub(super) window: Option<u16>,
    /// smoltcp cuts data to its window, yet takes a FIN behind what it cut off, and so ends the
    /// stream short. A FIN on its own is taken only at the right place.
    pub(super) detaches_fin: bool,
}

impl Repair {
    #[inline]
    pub(super) fn apply(&self, header: &Header, packet: &mut [u8]) {
        let mut segment = TcpPacket::new_unchecked(&mut packet[header.bytes()..]);
        if let Some(sequence) = self.sequence {
            segment.set_seq_number(sequence);
        }
        if let Some(window) = self.window {
            segment.set_window_len(window);
        }
        if self.detaches_fin {
            segment.set_fin(false);
        }
    }
}

/// Turns a packet of data into the FIN that follows that data.
pub(super) fn turn_into_fin<'a>(header: &Header, packet: &'a mut [u8]) -> &'a [u8] {
    let mut segment = TcpPacket::new_unchecked(&mut packet[header.bytes()..]);
    let data_bytes = segment.payload_mut().len();
    segment.set_seq_number(segment.seq_number() + data_bytes);
    segment.set_fin(true);
    let (fin, _) = packet.split_at_mut(packet.len() - data_bytes);
    header.write(fin, None);
    fin
}

/// Turns a packet into a bare acknowledgement with the sequence number `expected`.
pub(super) fn turn_into_ack<'a>(
    header: &Header,
    packet: &'a mut [u8],
    expected: TcpSeqNumber,
) -> &'a [u8] {
    let mut segment = TcpPacket::new_unchecked(&mut packet[header.bytes()..]);
    let data_bytes = segment.payload_mut().len();
    segment.set_seq_number(expected);
    segment.set_fin(false);
    let (ack, _) = packet.split_at_mut(packet.len() - data_bytes);
    header.write(ack, None);
    ack
}

/// Whether smoltcp's arithmetic on sequence numbers could underflow on this segment.
#[inline]
pub(super) fn is_unacceptable(socket: &Socket, is_established: bool, segment: &TcpRepr) -> bool {
    if !is_established {
        // Before its own SYN has left, smoltcp has no window to measure the peer's against.
        return socket.inner().state() == State::SynSent && socket.numbers.data_end.is_none();
    }
    // Half the number space away, "before" and "after" change places.
    socket.numbers.acknowledged.is_some_and(|expected| {
        segment.seq_number.0.wrapping_sub(expected.0).unsigned_abs() > WINDOW_LIMIT_BYTES
    })
}

/// The repair that a segment needs.
#[inline]
pub(super) fn inspect(socket: &mut Socket, is_established: bool, segment: &TcpRepr) -> Repair {
    if matches!(segment.control, TcpControl::Syn | TcpControl::Rst) {
        return Repair::default();
    }
    let repair = Repair {
        sequence: renumber_late_ack(socket, is_established, segment)
            .or_else(|| renumber_early_ack(socket, is_established, segment)),
        direct_bytes: 0,
        window: hides_closed_window(&socket.numbers, segment).then_some(1),
        detaches_fin: segment.control == TcpControl::Fin && !segment.payload.is_empty(),
    };
    socket.numbers.is_probing = segment.window_len == 0 && repair.window.is_none();
    repair
}

/// The expected sequence number, for a bare acknowledgement whose own lies behind us.
///
/// After a timeout smoltcp numbers its acknowledgements from where it has gone back to, and it
/// ignores acknowledgements numbered like that. Two such stacks that both lost acknowledgements
/// would repeat themselves to each other for ever.
#[inline]
fn renumber_late_ack(
    socket: &Socket,
    is_established: bool,
    segment: &TcpRepr,
) -> Option<TcpSeqNumber> {
    let expected = socket.numbers.acknowledged.filter(|_| segment.segment_len() == 0)?;
    // One byte behind is a keep-alive, which must draw an answer.
    let late_bytes = 2..=socket.inner().recv_capacity();
    let behind = expected.0.wrapping_sub(segment.seq_number.0) as usize;
    (is_established && late_bytes.contains(&behind)).then_some(expected)
}

/// The expected sequence number, for a bare acknowledgement whose own lies beyond our closed window.
///
/// smoltcp numbers its acknowledgements after data that a closed window has turned away, and
/// ignores acknowledgements numbered like that, against RFC 9293, 3.10.7.4. A service that must
/// send before it can read would never learn that the peer's window has opened.
#[inline]
fn renumber_early_ack(
    socket: &Socket,
    is_established: bool,
    segment: &TcpRepr,
) -> Option<TcpSeqNumber> {
    let applies = socket.numbers.window == 0 && is_established && segment.segment_len() == 0;
    let expected = socket.numbers.acknowledged.filter(|_| applies)?;
    let ahead = segment.seq_number.0.wrapping_sub(expected.0) as usize;
    (1..=socket.inner().recv_capacity()).contains(&ahead).then_some(expected)
}

/// Whether the window closes anywhere but at the end of what we have sent.
///
/// smoltcp has one timer for probing and for retransmitting. If the window closes on data in
/// flight, that data is never sent again; if it stays closed behind a probe that ended the stream,
/// probes leave without pause. With the smallest open window, retransmissions do the probing.
#[inline]
fn hides_closed_window(numbers: &Numbers, segment: &TcpRepr) -> bool {
    segment.window_len == 0 && segment.ack_number != numbers.data_end
}
