//! The round-trip time, and from it the retransmission timeout, or RTO (RFC 6298).

use core::time::Duration;

use bareib_platform::Instant;
use smoltcp::wire::TcpSeqNumber;

/// Before the first measurement.
const INITIAL_NANOS: u64 = 200_000_000;

#[derive(Clone, Copy, Default)]
pub(super) struct RttEstimator {
    /// SRTT and RTTVAR.
    estimate_nanos: Option<(u64, u64)>,
    /// The end of the segment that is being timed, and when it left.
    timed: Option<(TcpSeqNumber, Instant)>,
}

impl RttEstimator {
    /// New data up to `end` has left.
    #[inline]
    pub(super) fn start(&mut self, now: Instant, end: TcpSeqNumber) {
        self.timed.get_or_insert((end, now));
    }

    /// Karn's rule: after a retransmission, nobody knows which copy an ACK is for.
    pub(super) fn abandon(&mut self) {
        self.timed = None;
    }

    #[inline]
    pub(super) fn note_ack(&mut self, now: Instant, ack: TcpSeqNumber) {
        let Some((_, sent_at)) = self.timed.take_if(|(end, _)| ack >= *end) else { return };
        let sample = now.as_nanos().saturating_sub(sent_at.as_nanos());
        self.estimate_nanos = Some(match self.estimate_nanos {
            None => (sample, sample / 2),
            Some((mean, spread)) => {
                ((7 * mean + sample) / 8, (3 * spread + mean.abs_diff(sample)) / 4)
            }
        });
    }

    #[inline]
    pub(super) fn rto(&self) -> Duration {
        let nanos = self.estimate_nanos.map(|(mean, spread)| mean + mean.max(4 * spread));
        Duration::from_nanos(nanos.unwrap_or(INITIAL_NANOS))
    }
}
