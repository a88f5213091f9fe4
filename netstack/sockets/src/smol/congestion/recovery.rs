//! Loss recovery, after SACK blocks, duplicate ACKs or an RTO.

use bareib_platform::Instant;
use smoltcp::storage::Assembler;
use smoltcp::wire::TcpSeqNumber;

use super::{CongestionControl, DUP_THRESH, Rewind, beyond};

/// One loss recovery. Nothing new is sent until all that was in flight is acknowledged.
#[derive(Clone, Copy)]
pub(super) struct Recovery {
    /// The recovery point.
    pub(super) end: TcpSeqNumber,
    /// Whether a loss is certain, and the congestion window has been halved.
    is_loss_certain: bool,
    /// How much may be retransmitted while no SACK block says where the hole ends.
    pub(super) allowance_bytes: usize,
}

/// What the peer holds beyond its holes, and need not be sent again.
#[derive(Clone, Copy)]
pub(in crate::smol) struct Sacked<'a> {
    oldest: TcpSeqNumber,
    ranges: &'a Assembler,
}

impl Sacked<'_> {
    pub(in crate::smol) fn covers(&self, start: TcpSeqNumber, bytes: usize) -> bool {
        let start = beyond(self.oldest, start);
        self.ranges.iter_data().any(|(left, right)| left <= start && start + bytes <= right)
    }
}

impl CongestionControl {
    /// `None` unless holes are being repaired.
    #[inline]
    pub(in crate::smol) fn sacked(&self) -> Option<Sacked<'_>> {
        let oldest = self.oldest.filter(|_| self.is_recovering() && !self.sacked.is_empty())?;
        Some(Sacked { oldest, ranges: &self.sacked })
    }

    /// Where the last hole ends, or the first `most_bytes` of all holes together.
    #[cold]
    pub(super) fn end_of_holes(&self, mut most_bytes: usize) -> Option<usize> {
        let (mut end, mut hole_start) = (None, 0);
        for (left, right) in self.sacked.iter_data() {
            let bytes = (left - hole_start).min(most_bytes);
            end = if bytes > 0 { Some(hole_start + bytes) } else { end };
            (most_bytes, hole_start) = (most_bytes - bytes, right);
        }
        end
    }
    #[cold]
    pub(super) fn advance_recovery(
        &mut self,
        recovery: Recovery,
        ack: TcpSeqNumber,
        acknowledged: usize,
    ) {
        // If more has arrived than was retransmitted, the originals were only late.
        let mut allowance_bytes = 1;
        if self.rewind.is_none() && ack <= self.latest {
            self.confirm_loss();
            self.cwnd.grow(acknowledged, usize::MAX / 2, self.segment_bytes);
            allowance_bytes = (recovery.allowance_bytes + acknowledged).max(self.segment_bytes);
        }
        self.recovery = self
            .recovery
            .filter(|_| ack < recovery.end)
            .map(|it| Recovery { allowance_bytes, ..it });
        self.rewind = self.rewind.filter(|_| self.recovery.is_some());
    }

    #[cold]
    pub(super) fn detect_loss(
        &mut self,
        now: Instant,
        ack: TcpSeqNumber,
        ranges: &[Option<(u32, u32)>],
    ) {
        let flight_bytes = self.flight_bytes();
        for &(left, right) in ranges.iter().flatten() {
            let [left, right] = [left, right].map(|it| beyond(ack, TcpSeqNumber(it as i32)));
            let right = right.min(flight_bytes);
            if 0 < left && left < right {
                // With too many holes to remember, later ones are found once these are filled.
                _ = self.sacked.add(left, right - left);
            }
        }
        // If our last byte has arrived, no further evidence will.
        let is_lost = self.sacked_bytes() > (DUP_THRESH - 1) * self.segment_bytes
            || self.sacked.iter_data().any(|(_, right)| right == flight_bytes)
            || (self.duplicate_acks >= DUP_THRESH && ranges[0].is_none());
        if is_lost && self.recovery.is_none() {
            self.begin_recovery(now);
            self.rewind = Some(Rewind::Window);
        }
        if is_lost {
            self.confirm_loss();
        }
    }

    #[cold]
    pub(super) fn time_out(&mut self, now: Instant) {
        // The first RTO may be spurious, so the window stays until the next ACK shows a loss.
        if self.recovery.is_some() {
            self.confirm_loss();
        }
        if self.timeouts > 0 {
            self.cwnd.collapse(self.segment_bytes);
            self.sacked.clear();
        }
        self.begin_recovery(now);
        self.timeouts += 1;
        self.is_awaiting_answer = true;
    }

    fn begin_recovery(&mut self, now: Instant) {
        let is_loss_certain = self.recovery.is_some_and(|it| it.is_loss_certain);
        let allowance_bytes = self.segment_bytes;
        self.recovery = Some(Recovery { end: self.highest, is_loss_certain, allowance_bytes });
        self.waiting_since = now;
        self.rtt.abandon();
    }

    fn confirm_loss(&mut self) {
        if let Some(recovery) = self.recovery.as_mut().filter(|it| !it.is_loss_certain) {
            recovery.is_loss_certain = true;
            self.cwnd.halve(self.segment_bytes);
        }
    }
}
