//! The rings that the driver shares with the card.
//!
//! Each keeps its indices in private memory, and believes nothing that the card
//! could have altered.

mod receive;
mod reports;
mod request;
mod send;
mod shared;

pub(crate) use receive::{ReceiveRing, SharedRing};
pub(crate) use reports::{CompletionQueue, EventQueue, Reports};
pub(crate) use request::Wqe;
pub(crate) use send::SendRing;
pub(crate) use shared::Shared;

use core::ops::Range;

use bareib_platform::DmaBuffer;

use crate::layout::{DataSegment, LocalKey};

/// The most that one data segment can describe.
const MAX_SEGMENT_BYTES: usize = (1 << 31) - 1;

/// The segment for the first `bytes` of `buffer`, if one can describe them.
#[inline]
pub(crate) fn segment(buffer: &DmaBuffer, bytes: usize, key: LocalKey) -> Option<DataSegment> {
    let fits = (1..=buffer.capacity().min(MAX_SEGMENT_BYTES)).contains(&bytes);
    fits.then(|| DataSegment { bytes: bytes as u32, key, address: buffer.address().0 })
}

/// The same for a `range` that is not empty.
pub(crate) fn segment_in(
    buffer: &DmaBuffer,
    range: &Range<usize>,
    key: LocalKey,
) -> Option<DataSegment> {
    let start = segment(buffer, range.end, key).filter(|_| !range.is_empty())?;
    Some(DataSegment {
        bytes: range.len() as u32,
        address: start.address + range.start as u64,
        key,
    })
}

/// A size as contexts hold it.
pub(crate) fn log2(power_of_two: usize) -> u8 {
    power_of_two.ilog2() as u8
}
