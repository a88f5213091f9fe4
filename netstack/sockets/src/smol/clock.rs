//! The clock that smoltcp runs on.

use bareib_platform::Instant;

/// How much faster than ours smoltcp's clock runs. Its shortest retransmission timeout (RTO) is a
/// fixed second, which this turns into the 200 ms that Linux has.
const CLOCK_RATE: u64 = 5;
const NANOS_PER_TICK: u64 = 1000 / CLOCK_RATE;

pub(super) fn to_smoltcp(now: Instant) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((now.as_nanos() / NANOS_PER_TICK) as i64)
}

pub(super) fn from_smoltcp(at: smoltcp::time::Instant) -> Instant {
    Instant::from_nanos((at.total_micros().max(0) as u64).saturating_mul(NANOS_PER_TICK))
}

pub(super) fn smoltcp_duration(duration: core::time::Duration) -> smoltcp::time::Duration {
    (duration * CLOCK_RATE as u32).into()
}
