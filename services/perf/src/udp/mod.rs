//! What UDP tests have in common in both protocols.

mod flows;
mod meter;
mod stamp;

use core::ops::RangeInclusive;

pub(crate) use flows::Flows;
pub(crate) use meter::Meter;
pub(crate) use stamp::{Layout, Stamp, to_bytes, word};

/// The sizes of datagram that hold `layout`'s header, and fit in an IPv4 packet.
pub(crate) fn sizes(layout: Layout) -> RangeInclusive<usize> {
    layout.bytes()..=65_507
}
