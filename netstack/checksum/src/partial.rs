//! The arithmetic of partial sums.

use core::ops::{Add, AddAssign};

/// The one's-complement sum of some of the bytes that a checksum covers.
///
/// Sums of pieces that start at even offsets are combined with `+`. Equal sums can be held in
/// several ways, so compare what [`fold`](Self::fold) gives.
// It holds little-endian 64-bit words added with end-around carry. 2^64 - 1 is a multiple of
// 2^16 - 1, so the narrowing and the change of byte order can wait until the end.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Sum(pub(crate) u64);

impl Sum {
    /// The sum of two bytes, given as their big-endian value.
    #[inline]
    pub const fn of_word(word: u16) -> Self {
        Self(word.swap_bytes() as u64)
    }

    /// What the same bytes add when they start at an odd offset.
    #[inline]
    pub const fn swapped(self) -> Self {
        Self(self.0.rotate_left(8))
    }

    /// The 16-bit sum, not complemented, as a big-endian field would be read.
    ///
    /// It is `0xffff` over bytes that hold their right checksum, and zero only if all were zero.
    #[inline]
    pub const fn fold(self) -> u16 {
        // Adding a word to its own rotation leaves the end-around sum of its halves in the top half.
        let half = (self.0.wrapping_add(self.0.rotate_left(32)) >> 32) as u32;
        let quarter = (half.wrapping_add(half.rotate_left(16)) >> 16) as u16;
        quarter.swap_bytes()
    }
}

impl Add for Sum {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        let (total, carry) = self.0.overflowing_add(other.0);
        Self(total + u64::from(carry))
    }
}

impl AddAssign for Sum {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}
