//! Congestion control and loss recovery: how much may be in flight, and what is retransmitted.
//!
//! smoltcp ignores SACK, fast-retransmits one segment of a window and waits out a long RTO for any
//! other. So its congestion control is off, and this module steers it in two ways. It sets the
//! window that smoltcp is shown in each arriving segment. And it *rewinds* smoltcp, by moving the
//! connection's clock past smoltcp's RTO, which makes it retransmit that window from the first
//! unacknowledged byte. That window reaches to the end of the last hole, and what the peer has
//! SACKed within it is [dropped](Sacked) on its way to the link.

mod recovery;
mod rto;
mod window;

use core::time::Duration;

use bareib_platform::Instant;
use smoltcp::storage::Assembler;
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use self::recovery::Recovery;
pub(super) use self::recovery::Sacked;
use self::rto::RttEstimator;
use self::window::CongestionWindow;

/// The segment size of a peer that states none (RFC 9293).
const DEFAULT_SEGMENT_BYTES: usize = 536;
/// DupThresh (RFC 6675): this many later segments show that one is lost, not merely reordered.
const DUP_THRESH: usize = 3;
/// The shortest retransmission timeout (RTO). A peer's CPU is often away for a few milliseconds.
const MIN_RTO: Duration = Duration::from_millis(10);
/// The same on a link that repairs its own losses, where silence nearly always means a busy peer.
const MIN_RTO_IF_RELIABLE: Duration = Duration::from_millis(200);
const MAX_RTO: Duration = Duration::from_secs(12);
/// A peer delays the ACK of a single segment: Linux for 40 ms.
const PEER_ACK_DELAY: Duration = Duration::from_millis(50);

/// How far `to` lies beyond `from`, or zero.
#[inline]
fn beyond(from: TcpSeqNumber, to: TcpSeqNumber) -> usize {
    to.0.wrapping_sub(from.0).max(0) as usize
}

/// What must happen before smoltcp next sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rewind {
    /// It is to send the window that it was last shown.
    Window,
    /// It is to send one segment, and then be left alone until the peer answers.
    Probe,
}

pub(super) struct CongestionControl {
    peer_scale: u8,
    peer_segment_bytes: usize,
    peer_window_bytes: usize,
    /// The window field that smoltcp last saw.
    shown: u16,
    segment_bytes: usize,
    is_reliable: bool,
    /// SND.UNA: the first byte that is not acknowledged. `None` until our SYN has left.
    oldest: Option<TcpSeqNumber>,
    /// Where all that we have sent ends, and where the latest segment did.
    highest: TcpSeqNumber,
    latest: TcpSeqNumber,
    /// The SACK scoreboard: what the peer holds out of order, counted from `oldest`.
    sacked: Assembler,
    duplicate_acks: usize,
    /// Whether the last recovery's retransmissions may still be drawing duplicate ACKs (RFC 6582).
    expects_stale_duplicates: bool,
    cwnd: CongestionWindow,
    rtt: RttEstimator,
    recovery: Option<Recovery>,
    rewind: Option<Rewind>,
    is_awaiting_answer: bool,
    /// When the retransmission timer was started, and how often in a row it has expired.
    waiting_since: Instant,
    timeouts: u32,
}

impl Default for CongestionControl {
    fn default() -> Self {
        Self {
            peer_scale: 0,
            peer_segment_bytes: DEFAULT_SEGMENT_BYTES,
            peer_window_bytes: 0,
            shown: 0,
            segment_bytes: DEFAULT_SEGMENT_BYTES,
            is_reliable: false,
            oldest: None,
            highest: TcpSeqNumber(0),
            latest: TcpSeqNumber(0),
            sacked: Assembler::new(),
            duplicate_acks: 0,
            expects_stale_duplicates: false,
            cwnd: CongestionWindow::default(),
            rtt: RttEstimator::default(),
            recovery: None,
            rewind: None,
            is_awaiting_answer: false,
            waiting_since: Instant::ZERO,
            timeouts: 0,
        }
    }
}

impl CongestionControl {
    /// Takes the peer's terms from its SYN, and returns the window field to show in that.
    pub(super) fn note_syn(&mut self, syn: &TcpRepr) -> u16 {
        self.peer_scale = syn.window_scale.unwrap_or(0);
        let stated = syn.max_seg_size.filter(|&bytes| bytes > 0);
        self.peer_segment_bytes = stated.map_or(DEFAULT_SEGMENT_BYTES, usize::from);
        self.peer_window_bytes = syn.window_len.into();
        self.segment_bytes = self.segment_bytes.min(self.peer_segment_bytes);
        self.peer_window_bytes.min(self.cwnd.bytes(self.segment_bytes)) as u16
    }

    /// Takes note of the path, on which a segment can hold `room_bytes`.
    #[inline]
    pub(super) fn note_path(&mut self, room_bytes: usize, is_reliable: bool, knows_peer: bool) {
        let limit = if knows_peer { self.peer_segment_bytes } else { usize::MAX };
        (self.segment_bytes, self.is_reliable) = (room_bytes.min(limit), is_reliable);
    }

    /// Our SYN or data has left. The last segment ended at `end`.
    #[inline]
    pub(super) fn note_sent(&mut self, now: Instant, end: TcpSeqNumber) {
        self.latest = end;
        if self.oldest.is_none() {
            (self.oldest, self.highest) = (Some(end), end);
        } else if end > self.highest {
            if self.flight_bytes() == 0 {
                self.waiting_since = now;
            }
            self.highest = end;
            self.rtt.start(now, end);
        }
    }

    /// Learns from a segment after the peer's SYN, and returns the window field to show in it.
    /// `queued_bytes` is what our send buffer holds.
    #[inline]
    pub(super) fn note_segment(
        &mut self,
        now: Instant,
        segment: &TcpRepr,
        queued_bytes: usize,
    ) -> u16 {
        let (Some(oldest), Some(ack)) = (self.oldest, segment.ack_number) else {
            return segment.window_len;
        };
        let acknowledged = ack.0.wrapping_sub(oldest.0) as u32 as usize;
        let window_bytes = usize::from(segment.window_len) << self.peer_scale;
        let is_bare = segment.payload.is_empty() && segment.control != TcpControl::Fin;
        let is_repeat = is_bare && acknowledged == 0 && self.flight_bytes() > 0;
        // One more is our FIN. smoltcp drops a segment that acknowledges anything else.
        if acknowledged > queued_bytes + 1 {
            return self.window_field(segment.window_len);
        }
        let is_duplicate = is_repeat && window_bytes == self.peer_window_bytes;
        self.duplicate_acks += usize::from(is_duplicate && !self.expects_stale_duplicates);
        (self.peer_window_bytes, self.is_awaiting_answer) = (window_bytes, false);
        if acknowledged > 0 {
            self.advance(now, ack, acknowledged);
        }
        if segment.sack_ranges[0].is_some() || self.duplicate_acks > 0 {
            self.detect_loss(now, ack, &segment.sack_ranges);
        }
        let mut field = self.window_field(segment.window_len);
        // smoltcp would start a fast retransmit of its own on the third duplicate ACK.
        if is_repeat && field == self.shown && segment.window_len > 1 {
            field = if field < segment.window_len { field + 1 } else { field - 1 };
        }
        self.shown = field;
        field
    }

    /// When [`take_rewind`](Self::take_rewind) next has something, which may be in the past.
    #[inline]
    pub(super) fn wake_at(&self) -> Option<Instant> {
        if self.rewind.is_some() {
            return Some(Instant::ZERO);
        }
        let flight_bytes = self.flight_bytes();
        // smoltcp probes a closed window by itself.
        if flight_bytes == 0 || (self.peer_window_bytes == 0 && !self.is_awaiting_answer) {
            return None;
        }
        let floor = if self.is_reliable { MIN_RTO_IF_RELIABLE } else { MIN_RTO };
        let mut rto = self.rtt.rto().max(floor);
        if self.recovery.is_none() && flight_bytes < 2 * self.segment_bytes && !self.is_reliable {
            rto += PEER_ACK_DELAY;
        }
        if self.timeouts > 0 {
            rto = rto.saturating_mul(1 << self.timeouts.min(16));
        }
        Some(self.waiting_since + rto.min(MAX_RTO))
    }

    /// Whether smoltcp must be rewound now. The caller then does that.
    #[inline]
    pub(super) fn take_rewind(&mut self, now: Instant) -> Option<Rewind> {
        if self.rewind.is_none() && self.wake_at().is_some_and(|at| at <= now) {
            self.time_out(now);
            return Some(Rewind::Probe);
        }
        self.rewind.take()
    }

    /// Whether smoltcp, which believes in a wide window, must be kept from sending.
    #[inline]
    pub(super) fn is_awaiting_answer(&self) -> bool {
        self.is_awaiting_answer
    }

    /// The sequence number that the peer expects on an acknowledgement, while smoltcp is rewound or
    /// `is_bypassed`, and so does not know it.
    #[inline]
    pub(super) fn frontier(&self, is_bypassed: bool) -> Option<TcpSeqNumber> {
        let oldest = self.oldest.filter(|_| is_bypassed || self.is_recovering())?;
        Some(oldest + self.flight_bytes().min(self.peer_window_bytes))
    }

    #[inline]
    pub(super) fn is_recovering(&self) -> bool {
        self.recovery.is_some()
    }

    /// Where all that we have sent ends.
    #[inline]
    pub(super) fn highest(&self) -> TcpSeqNumber {
        self.highest
    }

    /// How much may be in flight.
    #[inline]
    pub(super) fn window_bytes(&self) -> usize {
        (usize::from(self.shown) << self.peer_scale).min(self.peer_window_bytes)
    }

    #[inline]
    pub(super) fn segment_bytes(&self) -> usize {
        self.segment_bytes
    }

    #[inline]
    pub(super) fn flight_bytes(&self) -> usize {
        self.oldest.map_or(0, |oldest| beyond(oldest, self.highest))
    }

    #[inline]
    fn advance(&mut self, now: Instant, ack: TcpSeqNumber, acknowledged: usize) {
        let flight_bytes = self.flight_bytes();
        (self.oldest, self.highest) = (Some(ack), self.highest.max(ack));
        (self.waiting_since, self.timeouts, self.duplicate_acks) = (now, 0, 0);
        self.rtt.note_ack(now, ack);
        // If the very next byte was SACKed, the peer has reneged and dropped it.
        if !self.sacked.is_empty()
            && self.sacked.add_then_remove_front(0, acknowledged) != Ok(acknowledged)
        {
            self.sacked.clear();
        }
        self.expects_stale_duplicates = self.recovery.is_some_and(|recovery| ack == recovery.end);
        match self.recovery {
            None => self.cwnd.grow(acknowledged, flight_bytes, self.segment_bytes),
            Some(recovery) => self.advance_recovery(recovery, ack, acknowledged),
        }
    }

    fn sacked_bytes(&self) -> usize {
        self.sacked.iter_data().map(|(left, right)| right - left).sum()
    }

    /// As much of the peer's window field `offered` as may be in flight.
    #[inline]
    fn window_field(&self, offered: u16) -> u16 {
        let window_bytes = self.cwnd.bytes(self.segment_bytes);
        let bytes = match self.recovery {
            // Segments that have left the network make room: limited transmit (RFC 3042).
            None if self.sacked.is_empty() => {
                window_bytes + self.duplicate_acks.min(DUP_THRESH) * self.segment_bytes
            }
            None => window_bytes + self.sacked_bytes(),
            Some(recovery) => self
                .end_of_holes(window_bytes)
                .unwrap_or(recovery.allowance_bytes.min(window_bytes)),
        };
        let field = (bytes + (1 << self.peer_scale) - 1) >> self.peer_scale;
        field.min(offered.into()) as u16
    }
}
