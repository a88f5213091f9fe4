//! Sums in 64-bit words, which any CPU can run.

use crate::Sum;

const WORD_BYTES: usize = 8;
const STRIDE_BYTES: usize = 16 * WORD_BYTES;

/// What is left of `bytes` after its whole words, padded with zeroes.
#[inline(always)]
fn partial_word(bytes: &[u8]) -> Sum {
    Sum(match bytes.last_chunk() {
        // In two steps, since all 64 bits go if nothing is left.
        Some(last) => u64::from_le_bytes(*last) >> 8 >> (56 - 8 * (bytes.len() % WORD_BYTES)),
        None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    })
}

/// Right for any length, and small enough to inline.
#[inline(always)]
pub(crate) fn sum_short(bytes: &[u8]) -> Sum {
    let words = bytes.as_chunks().0.iter();
    words.fold(partial_word(bytes), |total, word| total + Sum(u64::from_le_bytes(*word)))
}

#[inline(always)]
pub(crate) fn copy_and_sum_short(target: &mut [u8], source: &[u8]) -> Sum {
    target.copy_from_slice(source);
    sum_short(source)
}

pub(crate) fn sum(bytes: &[u8]) -> Sum {
    let (strides, rest) = bytes.as_chunks::<STRIDE_BYTES>();
    let (mut even, mut odd) = (0_u128, 0_u128);
    for stride in strides {
        for [first, second] in stride.as_chunks().0.as_chunks().0 {
            even += u128::from(u64::from_le_bytes(*first));
            odd += u128::from(u64::from_le_bytes(*second));
        }
    }
    let total = even + odd;
    Sum(total as u64) + Sum((total >> 64) as u64) + sum_short(rest)
}

pub(crate) fn copy_and_sum(target: &mut [u8], source: &[u8]) -> Sum {
    target.copy_from_slice(source);
    sum(source)
}
