//! When a datagram last came from each peer, which shows that it is still where we think it is.

use bareib_infiniband::{Lid, Qpn};
use bareib_platform::{Arena, Instant, OutOfMemory};

/// Peers whose LIDs differ by a multiple of this share a slot, and are asked more often for it.
const SLOTS: usize = 1024;

pub(crate) struct Heard(&'static mut [(Lid, Qpn, Instant)]);

impl Heard {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        arena.defaults(SLOTS).map(Self)
    }

    #[inline]
    pub(crate) fn note(&mut self, now: Instant, lid: Lid, qpn: Qpn) {
        self.0[usize::from(lid.0) % SLOTS] = (lid, qpn, now);
    }

    pub(crate) fn last(&self, lid: Lid, qpn: Qpn) -> Instant {
        let (heard_lid, heard_qpn, at) = self.0[usize::from(lid.0) % SLOTS];
        if (heard_lid, heard_qpn) == (lid, qpn) { at } else { Instant::ZERO }
    }
}
