//! The Internet checksum (RFC 1071), alone or fused with a copy, and CRC32C.
//!
//! Short inputs are summed in place, in 64-bit words. On x86_64, long ones go to AVX2 or SSE2
//! routines, between which CPUID decides once.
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

mod crc32c;
mod partial;
#[cfg(test)]
mod tests;
mod words;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use crc32c::Crc32c;
pub use partial::Sum;
#[cfg(not(target_arch = "x86_64"))]
use words as long;
#[cfg(target_arch = "x86_64")]
use x86 as long;

/// Below this, choosing a routine and starting it cost more than it saves.
const LONG_BYTES: usize = 128;

/// The sum of `bytes`, as if they started at an even offset and were padded with a zero.
#[inline]
pub fn sum(bytes: &[u8]) -> Sum {
    if bytes.len() < LONG_BYTES { words::sum_short(bytes) } else { long::sum(bytes) }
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
        long::copy_and_sum(target, source)
    }
}
