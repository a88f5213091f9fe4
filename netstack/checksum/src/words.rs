//! Sums in 64-bit words: of short inputs, of the ends of long ones, and on CPUs other than x86_64.

use core::slice;

use crate::{LONG_BYTES, Sum};

/// Runs `$step` on the offset and size of each power of two in a length below [`LONG_BYTES`].
/// That takes no loop, and a length known to the compiler leaves no branch either.
macro_rules! sum_of_steps {
    ($len:expr, |$at:ident, $bytes:ident| $step:expr) => {
        sum_of_steps!($len, $at, $bytes, $step, 64 32 16 8 4 2 1)
    };
    ($len:expr, $at:ident, $bytes:ident, $step:expr, $($size:literal)+) => {{
        debug_assert!($len < LONG_BYTES);
        let (mut total, mut done) = (0_u128, 0);
        $(if $len & $size != 0 {
            let ($at, $bytes) = (done, $size);
            total += $step;
            done += $size;
        })+
        let _ = done;
        Sum(total as u64) + Sum((total >> 64) as u64)
    }};
}

/// The plain sum of whole words, or the value of fewer bytes than one.
#[inline(always)]
fn add_up(bytes: &[u8]) -> u128 {
    let (words, rest) = bytes.as_chunks();
    let mut padded = [0; 8];
    padded[..rest.len()].copy_from_slice(rest);
    words.iter().chain([&padded]).map(|word| u128::from(u64::from_le_bytes(*word))).sum()
}

/// For fewer than [`LONG_BYTES`].
#[inline(always)]
pub(crate) fn sum_short(bytes: &[u8]) -> Sum {
    sum_of_steps!(bytes.len(), |at, size| {
        // SAFETY: the steps add up to no more than the length.
        add_up(unsafe { slice::from_raw_parts(bytes.as_ptr().add(at), size) })
    })
}

/// For fewer than [`LONG_BYTES`].
#[inline(always)]
pub(crate) fn copy_and_sum_short(target: &mut [u8], source: &[u8]) -> Sum {
    let target = &mut target[..source.len()];
    sum_of_steps!(source.len(), |at, size| {
        // SAFETY: the steps add up to no more than the length, which both have.
        let (to, from) = unsafe {
            let to = slice::from_raw_parts_mut(target.as_mut_ptr().add(at), size);
            (to, slice::from_raw_parts(source.as_ptr().add(at), size))
        };
        to.copy_from_slice(from);
        add_up(from)
    })
}

#[cfg(any(test, not(target_arch = "x86_64")))]
pub(crate) fn sum(bytes: &[u8]) -> Sum {
    let (blocks, rest) = bytes.as_chunks::<LONG_BYTES>();
    let total: u128 = blocks.iter().map(|block| add_up(block)).sum();
    Sum(total as u64) + Sum((total >> 64) as u64) + sum_short(rest)
}

#[cfg(any(test, not(target_arch = "x86_64")))]
pub(crate) fn copy_and_sum(target: &mut [u8], source: &[u8]) -> Sum {
    target.copy_from_slice(source);
    sum(source)
}
