//! What lies where in the scratch region.

use core::ops::Range;

use super::wire::{MESSAGE_BYTES, PAGE_BYTES};

/// Sends land from here on, so that a change in the bytes before can only be a write.
pub(crate) const RECEIVE_START: usize = 64;
/// What comes before a datagram.
pub(crate) const GRH_BYTES: usize = 40;

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// The largest message.
    pub(crate) most_bytes: usize,
}

impl Layout {
    /// How much of the region a peer can change with messages of `bytes`.
    pub(crate) fn peer_bytes(bytes: usize) -> usize {
        2 * RECEIVE_START + bytes
    }

    /// A write latency test counts its rounds in each message's last byte. A message is made to end
    /// at the right place in these bytes, which count up, so that none has to be changed.
    #[inline]
    pub(crate) fn ramp(self) -> Range<usize> {
        Self::peer_bytes(self.most_bytes)..Self::peer_bytes(self.most_bytes) + 256
    }

    /// Ones: the first message of such a test, at whichever size the peer looks for it.
    pub(crate) fn opener(self) -> Range<usize> {
        self.ramp().end..self.ramp().end + PAGE_BYTES
    }

    /// Where the set-up's messages come in, if RDMA carries them.
    pub(crate) fn inbox(self) -> Range<usize> {
        self.opener().end..self.opener().end + MESSAGE_BYTES
    }

    pub(crate) fn outbox(self) -> Range<usize> {
        self.inbox().end..self.inbox().end + MESSAGE_BYTES
    }
}
