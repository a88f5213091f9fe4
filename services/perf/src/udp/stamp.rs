//! The number and the time with which each datagram of a test starts, as big-endian words.

use bareib_platform::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// The number's low half, seconds, microseconds, its high half, and flags. Before release
    /// 2.0.10 there was no high half.
    Iperf2 { is_wide: bool },
    /// Seconds, microseconds, and the number.
    Iperf3 { is_wide: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Counts from 1. iperf2 ends a test with the negative of the next.
    pub(crate) number: i64,
    /// On the sender's clock.
    pub(crate) seconds: u32,
    pub(crate) micros: u32,
}

impl Layout {
    /// In iperf2's flags: the number has a high half.
    pub(crate) const WIDE: u32 = 0x0800_0000;

    /// How much of a datagram a sender writes.
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Iperf2 { .. } => 20,
            Self::Iperf3 { .. } => 16,
        }
    }
}

impl Stamp {
    pub(crate) fn new(number: i64, now: Instant) -> Self {
        let time = now - Instant::ZERO;
        Self { number, seconds: time.as_secs() as u32, micros: time.subsec_micros() }
    }

    #[inline]
    pub(crate) fn read(layout: Layout, data: &[u8]) -> Option<Self> {
        let [first, second, third] = [word(data, 0)?, word(data, 1)?, word(data, 2)?];
        let join = |high: u32, low: u32| i64::from(high) << 32 | i64::from(low);
        let (number, seconds, micros) = match layout {
            Layout::Iperf2 { is_wide: true } => (join(word(data, 3)?, first), second, third),
            Layout::Iperf2 { is_wide: false } => ((first as i32).into(), second, third),
            Layout::Iperf3 { is_wide: true } => (join(third, word(data, 3)?), first, second),
            Layout::Iperf3 { is_wide: false } => (third.into(), first, second),
        };
        Some(Self { number, seconds, micros })
    }

    #[inline]
    pub(crate) fn to_iperf2(self) -> [u8; 20] {
        let (high, low) = ((self.number >> 32) as u32, self.number as u32);
        to_bytes(&[low, self.seconds, self.micros, high, Layout::WIDE])
    }

    #[inline]
    pub(crate) fn to_iperf3(self, is_wide: bool) -> [u8; 16] {
        let (high, low) = ((self.number >> 32) as u32, self.number as u32);
        let [third, fourth] = if is_wide { [high, low] } else { [low, 0] };
        to_bytes(&[self.seconds, self.micros, third, fourth])
    }

    #[inline]
    pub(super) fn nanos(self) -> u64 {
        u64::from(self.seconds) * 1_000_000_000 + u64::from(self.micros) * 1000
    }
}

/// The big-endian word with that index.
#[inline]
pub(crate) fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_be_bytes)
}

/// Big-endian words, and then zeros.
#[inline]
pub(crate) fn to_bytes<const N: usize>(words: &[u32]) -> [u8; N] {
    let mut bytes = [0; N];
    for (place, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *place = word.to_be_bytes();
    }
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn fields_lie_where_the_stock_programs_have_them() {
        let stamp = Stamp::new(-3, Instant::from_nanos(5_000_007_999));
        let words = [0xffff_fffd_u32, 5, 7, 0xffff_ffff, 0x0800_0000];
        assert_eq!(stamp.to_iperf2(), words.map(u32::to_be_bytes).as_flattened());
        let stamp = Stamp { number: 9, ..stamp };
        assert_eq!(stamp.to_iperf3(false), [5, 7, 9, 0].map(u32::to_be_bytes).as_flattened());
        assert_eq!(stamp.to_iperf3(true), [5, 7, 0, 9].map(u32::to_be_bytes).as_flattened());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn stamps_survive_the_wire_unless_cut(number: i64, seconds: u32, micros: u32, cut in 0..12usize) {
            let wide = Stamp { number, seconds, micros };
            let signed = Stamp { number: (number as i32).into(), ..wide };
            let unsigned = Stamp { number: (number as u32).into(), ..wide };
            for (layout, stamp, bytes) in [
                (Layout::Iperf2 { is_wide: true }, wide, &wide.to_iperf2()[..]),
                (Layout::Iperf2 { is_wide: false }, signed, &signed.to_iperf2()[..12]),
                (Layout::Iperf3 { is_wide: true }, wide, &wide.to_iperf3(true)),
                (Layout::Iperf3 { is_wide: false }, unsigned, &unsigned.to_iperf3(false)),
            ] {
                prop_assert_eq!(Stamp::read(layout, bytes), Some(stamp));
                prop_assert_eq!(Stamp::read(layout, &bytes[..cut]), None);
            }
        }
    }
}
