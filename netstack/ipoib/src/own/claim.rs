//! Making an address known, and keeping it against a rival (RFC 5227; RFC 4861, section 7.2.6).

use core::net::IpAddr;
use core::time::Duration;

use bareib_infiniband::verbs::Verbs;
use bareib_platform::Instant;

use crate::control::Control;

/// More than one, as the switches may not yet forward a group that has only just been joined.
/// RFC 4861 allows no more than three.
const ANNOUNCEMENTS: u8 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// OpenSM may leave a group unrouted until its sweep ends, which a silent node delays by seconds.
const LAST_PAUSE: Duration = Duration::from_secs(4);
/// A rival is reported and contradicted at most this often, so that two never shout in turn.
const DEFENCE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Claim {
    announcements_left: u8,
    announce_at: Instant,
    defend_after: Instant,
}

impl Claim {
    /// Tells everyone afresh, as the address or its place on the subnet is new.
    pub(crate) fn renew(&mut self) {
        (self.announcements_left, self.announce_at) = (ANNOUNCEMENTS, Instant::ZERO);
    }

    /// Tells everyone once more, for the sake of a host that cannot be answered by itself.
    pub(crate) fn repeat(&mut self) {
        (self.announcements_left, self.announce_at) =
            (self.announcements_left.max(1), Instant::ZERO);
    }

    /// Contradicts a rival, unless one was contradicted lately. Returns whether it does.
    pub(crate) fn defend(&mut self, now: Instant) -> bool {
        let is_due = now >= self.defend_after;
        if is_due {
            self.defend_after = now + DEFENCE_INTERVAL;
            self.repeat();
        }
        is_due
    }

    pub(super) fn advance(
        &mut self,
        address: IpAddr,
        control: &mut Control<'_, impl Verbs>,
    ) -> Option<Instant> {
        let now = control.means.now;
        if self.announcements_left > 0 && now >= self.announce_at {
            control.announce(address);
            self.announcements_left -= 1;
            self.announce_at =
                now + if self.announcements_left > 1 { FIRST_PAUSE } else { LAST_PAUSE };
        }
        (self.announcements_left > 0).then_some(self.announce_at)
    }
}
