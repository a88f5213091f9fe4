//! The rings that the driver shares with the card.
//!
//! Each keeps its indices in private memory, and believes nothing that the card
//! could have altered.

mod cq_eq;
mod receive;
mod request;
mod send;
mod shared;

pub(crate) use cq_eq::{CompletionQueue, CqEq, EventQueue};
pub(crate) use receive::{ReceiveRing, SharedRing};
pub(crate) use request::{MAX_REQUEST_BYTES, Request};
pub(crate) use send::SendRing;
pub(crate) use shared::Shared;

use core::ops::Range;

use bareib_platform::{BusAddress, DmaBuffer};

use crate::layout::{DataSegment, LocalKey};

/// The most that one data segment can describe.
const MAX_SEGMENT_BYTES: usize = (1 << 31) - 1;

/// The segment for the first `bytes` of `buffer`, if one can describe them.
#[inline]
pub(crate) fn segment(buffer: &DmaBuffer, bytes: usize, key: LocalKey) -> Option<DataSegment> {
    let fits = (1..=buffer.capacity().min(MAX_SEGMENT_BYTES)).contains(&bytes);
    fits.then(|| DataSegment { bytes: bytes as u32, key, address: buffer.address().0 })
}

/// The same for a `range` that is not empty, of the `capacity` bytes at `start`.
pub(crate) fn segment_in(
    (start, capacity): (BusAddress, usize),
    range: &Range<usize>,
    key: LocalKey,
) -> Option<DataSegment> {
    let fits = !range.is_empty() && range.end <= capacity.min(MAX_SEGMENT_BYTES);
    fits.then(|| DataSegment {
        bytes: range.len() as u32,
        address: start.offset(range.start).0,
        key,
    })
}

/// A size as contexts hold it.
pub(crate) fn log2(power_of_two: usize) -> u8 {
    power_of_two.ilog2() as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_needs_only_the_address_and_size_of_its_memory() {
        let found = |range| segment_in((BusAddress(0x1000), 64), &range, LocalKey(7));
        assert_eq!(found(8..64).map(|it| (it.address, it.bytes)), Some((0x1008, 56)));
        assert!(found(8..65).is_none() && found(8..8).is_none());
    }
}
