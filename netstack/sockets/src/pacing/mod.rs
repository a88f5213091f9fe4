//! Decides how much a connection may have in flight, and what it sends again.
//!
//! smoltcp ignores selective acknowledgements, repairs one segment of a window and waits out a long
//! timeout for any other. So its congestion control is off, and this module steers it with two
//! levers. It sets the window that smoltcp is shown in each arriving segment. And it *rewinds*
//! smoltcp, by moving the connection's clock past the timeout, which makes it send that window
//! again from the first unacknowledged byte. With a window the size of a hole, just the hole is sent.

mod recovery;
mod round_trip;
mod window;

use core::time::Duration;

use bareib_platform::Instant;
use smoltcp::storage::Assembler;
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use self::recovery::Episode;
use self::round_trip::RoundTrip;
use self::window::CongestionWindow;

/// The segment size of a peer that states none (RFC 9293).
const DEFAULT_SEGMENT_BYTES: usize = 536;
/// This many later segments show that one is lost, and not merely overtaken (RFC 6675).
const LOSS_THRESHOLD: usize = 3;
/// The shortest wait for an acknowledgement. A peer's CPU is often away for a few milliseconds.
const MIN_PATIENCE: Duration = Duration::from_millis(10);
/// The same on a link that repairs its own losses, where silence nearly always means a busy peer.
const MIN_PATIENCE_IF_RELIABLE: Duration = Duration::from_millis(200);
const MAX_PATIENCE: Duration = Duration::from_secs(12);
/// A peer holds back the acknowledgement of a single segment: Linux for 40 ms.
const PEER_ACK_DELAY: Duration = Duration::from_millis(50);

/// How far `to` lies beyond `from`, or zero.
#[inline]
fn beyond(from: TcpSeqNumber, to: TcpSeqNumber) -> usize {
    to.0.wrapping_sub(from.0).max(0) as usize
}

/// What must happen before smoltcp next sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rewind {
    /// It is to send the window that it was last shown.
    Window,
    /// It is to send one segment, and then be left alone until the peer answers.
    Probe,
}

pub(crate) struct Pacer {
    peer_scale: u8,
    peer_segment_bytes: usize,
    peer_window_bytes: usize,
    /// The window field that smoltcp last saw.
    shown: u16,
    segment_bytes: usize,
    is_reliable: bool,
    /// The first byte that is not acknowledged. `None` until our SYN has left.
    oldest: Option<TcpSeqNumber>,
    /// Where all that we have sent ends, and where the latest segment did.
    highest: TcpSeqNumber,
    latest: TcpSeqNumber,
    /// What the peer holds out of order, counted from `oldest`.
    held: Assembler,
    duplicates: usize,
    /// Whether the last episode's needless copies may still be drawing duplicates (RFC 6582).
    expects_echoes: bool,
    congestion: CongestionWindow,
    round_trip: RoundTrip,
    episode: Option<Episode>,
    rewind: Option<Rewind>,
    is_awaiting_answer: bool,
    /// Since when we have waited for progress, and how often in vain.
    waiting_since: Instant,
    timeouts: u32,
}

impl Default for Pacer {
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
            held: Assembler::new(),
            duplicates: 0,
            expects_echoes: false,
            congestion: CongestionWindow::default(),
            round_trip: RoundTrip::default(),
            episode: None,
            rewind: None,
            is_awaiting_answer: false,
            waiting_since: Instant::ZERO,
            timeouts: 0,
        }
    }
}

impl Pacer {
    /// Takes the peer's terms from its SYN, and returns the window field to show in that.
    pub(crate) fn note_syn(&mut self, syn: &TcpRepr) -> u16 {
        self.peer_scale = syn.window_scale.unwrap_or(0);
        let stated = syn.max_seg_size.filter(|&bytes| bytes > 0);
        self.peer_segment_bytes = stated.map_or(DEFAULT_SEGMENT_BYTES, usize::from);
        self.peer_window_bytes = syn.window_len.into();
        self.segment_bytes = self.segment_bytes.min(self.peer_segment_bytes);
        self.peer_window_bytes.min(self.congestion.bytes(self.segment_bytes)) as u16
    }

    /// Takes note of the path, on which a segment can hold `room_bytes`.
    #[inline]
    pub(crate) fn note_path(&mut self, room_bytes: usize, is_reliable: bool, knows_peer: bool) {
        let limit = if knows_peer { self.peer_segment_bytes } else { usize::MAX };
        (self.segment_bytes, self.is_reliable) = (room_bytes.min(limit), is_reliable);
    }

    /// Our SYN or data has left. The last segment ended at `end`.
    #[inline]
    pub(crate) fn note_sent(&mut self, now: Instant, end: TcpSeqNumber) {
        self.latest = end;
        if self.oldest.is_none() {
            (self.oldest, self.highest) = (Some(end), end);
        } else if end > self.highest {
            if self.flight_bytes() == 0 {
                self.waiting_since = now;
            }
            self.highest = end;
            self.round_trip.start(now, end);
        }
    }

    /// Learns from a segment after the peer's SYN, and returns the window field to show in it.
    /// `queued_bytes` is what our send buffer holds.
    #[inline]
    pub(crate) fn note_segment(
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
        self.duplicates += usize::from(is_duplicate && !self.expects_echoes);
        (self.peer_window_bytes, self.is_awaiting_answer) = (window_bytes, false);
        if acknowledged > 0 {
            self.advance(now, ack, acknowledged);
        }
        if segment.sack_ranges[0].is_some() || self.duplicates > 0 {
            self.weigh_evidence(now, ack, &segment.sack_ranges);
        }
        let mut field = self.window_field(segment.window_len);
        // smoltcp would start a repair of its own on the third acknowledgement that is like the last.
        if is_repeat && field == self.shown && segment.window_len > 1 {
            field = if field < segment.window_len { field + 1 } else { field - 1 };
        }
        self.shown = field;
        field
    }

    /// When [`take_rewind`](Self::take_rewind) next has something, which may be in the past.
    #[inline]
    pub(crate) fn wake_at(&self) -> Option<Instant> {
        if self.rewind.is_some() {
            return Some(Instant::ZERO);
        }
        let flight_bytes = self.flight_bytes();
        // smoltcp probes a closed window by itself.
        if flight_bytes == 0 || (self.peer_window_bytes == 0 && !self.is_awaiting_answer) {
            return None;
        }
        let floor = if self.is_reliable { MIN_PATIENCE_IF_RELIABLE } else { MIN_PATIENCE };
        let mut patience = self.round_trip.patience().max(floor);
        if self.episode.is_none() && flight_bytes < 2 * self.segment_bytes && !self.is_reliable {
            patience += PEER_ACK_DELAY;
        }
        if self.timeouts > 0 {
            patience = patience.saturating_mul(1 << self.timeouts.min(16));
        }
        Some(self.waiting_since + patience.min(MAX_PATIENCE))
    }

    /// Whether smoltcp must be rewound now. The caller then does that.
    #[inline]
    pub(crate) fn take_rewind(&mut self, now: Instant) -> Option<Rewind> {
        if self.rewind.is_none() && self.wake_at().is_some_and(|at| at <= now) {
            self.time_out(now);
            return Some(Rewind::Probe);
        }
        self.rewind.take()
    }

    /// Whether smoltcp, which believes in a wide window, must be kept from sending.
    #[inline]
    pub(crate) fn is_awaiting_answer(&self) -> bool {
        self.is_awaiting_answer
    }

    /// While smoltcp is rewound, the sequence number that the peer expects on an acknowledgement.
    #[inline]
    pub(crate) fn frontier(&self) -> Option<TcpSeqNumber> {
        let oldest = self.episode.and(self.oldest)?;
        Some(oldest + self.flight_bytes().min(self.peer_window_bytes))
    }

    #[inline]
    fn flight_bytes(&self) -> usize {
        self.oldest.map_or(0, |oldest| beyond(oldest, self.highest))
    }

    #[inline]
    fn advance(&mut self, now: Instant, ack: TcpSeqNumber, acknowledged: usize) {
        let flight_bytes = self.flight_bytes();
        (self.oldest, self.highest) = (Some(ack), self.highest.max(ack));
        (self.waiting_since, self.timeouts, self.duplicates) = (now, 0, 0);
        self.round_trip.note_ack(now, ack);
        // A peer that holds the very next byte has dropped what it once reported.
        if !self.held.is_empty()
            && self.held.add_then_remove_front(0, acknowledged) != Ok(acknowledged)
        {
            self.held.clear();
        }
        self.expects_echoes = self.episode.is_some_and(|episode| ack == episode.end);
        match self.episode {
            None => self.congestion.grow(acknowledged, flight_bytes, self.segment_bytes),
            Some(episode) => self.advance_episode(episode, ack, acknowledged),
        }
    }

    fn held_bytes(&self) -> usize {
        self.held.iter_data().map(|(left, right)| right - left).sum()
    }

    /// As much of the peer's window field `offered` as may be in flight.
    #[inline]
    fn window_field(&self, offered: u16) -> u16 {
        let window_bytes = self.congestion.bytes(self.segment_bytes);
        let bytes = match self.episode {
            // Segments that have left the network make room for others (RFC 3042).
            None if self.held.is_empty() => {
                window_bytes + self.duplicates.min(LOSS_THRESHOLD) * self.segment_bytes
            }
            None => window_bytes + self.held_bytes(),
            Some(episode) => {
                let hole = self.held.iter_data().next().map(|(left, _)| left);
                hole.unwrap_or(episode.allowance_bytes).min(window_bytes)
            }
        };
        let field = (bytes + (1 << self.peer_scale) - 1) >> self.peer_scale;
        field.min(offered.into()) as u16
    }
}
