//! Noticing that datagrams may be going nowhere.
//!
//! A peer that restarts with another queue pair or LID need not say so, and nothing acknowledges a
//! datagram. So a peer that stays silent while we send to it is asked whether it is still there.

use core::time::Duration;

use bareib_platform::Instant;

/// Packets that follow the peer's last one so closely are replies, which need no answer.
const REPLY_TIME: Duration = Duration::from_millis(500);
/// One-way traffic costs the peer one unicast question in a little more than this.
const SILENCE_LIMIT: Duration = Duration::from_secs(2);
const CHECK_INTERVAL_NANOS: u64 = 1_000_000_000;

#[derive(Default)]
pub(crate) struct Silence {
    pub(crate) sent_at: Instant,
    since: Option<Instant>,
}

impl Silence {
    /// Whether the peer, last heard at `heard_at`, has now left our packets unanswered for too long.
    pub(super) fn is_too_long(&mut self, now: Instant, heard_at: Instant) -> bool {
        self.since.take_if(|since| heard_at >= *since);
        if self.sent_at > heard_at + REPLY_TIME {
            self.since.get_or_insert(now);
        }
        self.since.take_if(|since| now >= *since + SILENCE_LIMIT).is_some()
    }

    /// The same for all neighbours, so that one pass over the table serves them all.
    pub(super) fn next_check(now: Instant) -> Instant {
        Instant::from_nanos((now.as_nanos() + 1).next_multiple_of(CHECK_INTERVAL_NANOS))
    }
}
