//! The Internet checksum (RFC 1071), alone or fused with a copy.
//!
//! Long inputs use AVX2 if CPUID offers it and XCR0 shows its state enabled, which is asked once.
//! All else is summed in 64-bit words.
//!
//! ```
//! use bareib_checksum::{Sum, sum};
//!
//! let bytes = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
//! assert_eq!(sum(&bytes).fold(), 0xddf2);
//! let pieces = Sum::of_word(0x0001) + sum(&bytes[2..5]) + sum(&bytes[5..]).swapped();
//! assert_eq!(pieces.fold(), 0xddf2);
//! ```

#![cfg_attr(not(test), no_std)]

#[cfg(target_arch = "x86_64")]
mod avx2;
mod partial;
#[cfg(test)]
mod tests;
mod words;

pub use partial::Sum;

/// Below this, choosing a routine and starting it cost more than it saves.
const LONG_BYTES: usize = 128;

/// The sum of `bytes`, as if they started at an even offset and were padded with a zero.
#[inline]
pub fn sum(bytes: &[u8]) -> Sum {
    if bytes.len() < LONG_BYTES { words::sum_short(bytes) } else { sum_long(bytes) }
}

/// Copies `source` to `target`, and returns its [`sum`].
///
/// # Panics
///
/// If the two differ in length.
#[inline]
pub fn copy_and_sum(target: &mut [u8], source: &[u8]) -> Sum {
    assert!(target.len() == source.len(), "the target and the source differ in length");
    if source.len() < LONG_BYTES {
        words::copy_and_sum_short(target, source)
    } else {
        copy_and_sum_long(target, source)
    }
}

#[inline(never)]
fn sum_long(bytes: &[u8]) -> Sum {
    #[cfg(target_arch = "x86_64")]
    if avx2::suits(bytes.len()) {
        // SAFETY: `suits` has found the feature.
        return unsafe { avx2::sum(bytes) };
    }
    words::sum(bytes)
}

#[inline(never)]
fn copy_and_sum_long(target: &mut [u8], source: &[u8]) -> Sum {
    #[cfg(target_arch = "x86_64")]
    if avx2::suits(source.len()) {
        // SAFETY: `suits` has found the feature.
        return unsafe { avx2::copy_and_sum(target, source) };
    }
    words::copy_and_sum(target, source)
}
