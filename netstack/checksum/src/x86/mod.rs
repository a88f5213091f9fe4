//! Long inputs on x86_64.
//!
//! Vectors have no carry flag. So each routine keeps two totals in 64-bit lanes: of the words,
//! which wraps, and of their upper halves, which does not and so tells what the first has lost.

mod avx2;
mod choice;
pub(crate) mod sse2;

use crate::{Sum, words};

/// From here it pays to start at a boundary, so that no access spans two cache lines or pages.
const ALIGNED_FROM_BYTES: usize = 4096;
const ALIGNMENT_BYTES: usize = 32;
/// The most that a routine is given at once. Its totals would hold 16 GiB.
const PIECE_BYTES: usize = 1 << 20;

#[inline]
pub(crate) fn sum(bytes: &[u8]) -> Sum {
    if bytes.len() < ALIGNED_FROM_BYTES { sum_piece(bytes) } else { sum_aligned(bytes) }
}

#[inline]
pub(crate) fn copy_and_sum(target: &mut [u8], source: &[u8]) -> Sum {
    if source.len() < ALIGNED_FROM_BYTES {
        copy_and_sum_piece(target, source)
    } else {
        copy_and_sum_aligned(target, source)
    }
}

#[inline(never)]
fn sum_aligned(bytes: &[u8]) -> Sum {
    let (head, body) = bytes.split_at(bytes_to_boundary(bytes));
    join(words::sum_short(head), head.len(), body.chunks(PIECE_BYTES).map(sum_piece))
}

#[inline(never)]
fn copy_and_sum_aligned(target: &mut [u8], source: &[u8]) -> Sum {
    let skew = bytes_to_boundary(target);
    let ((head_target, target), (head, body)) = (target.split_at_mut(skew), source.split_at(skew));
    let pieces = target.chunks_mut(PIECE_BYTES).zip(body.chunks(PIECE_BYTES));
    let sums = pieces.map(|(target, source)| copy_and_sum_piece(target, source));
    join(words::copy_and_sum_short(head_target, head), skew, sums)
}

fn bytes_to_boundary(bytes: &[u8]) -> usize {
    bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT_BYTES
}

#[inline(always)]
fn join(head: Sum, head_len: usize, pieces: impl Iterator<Item = Sum>) -> Sum {
    let body = pieces.fold(Sum::default(), |total, piece| total + piece);
    head + if head_len.is_multiple_of(2) { body } else { body.swapped() }
}

#[inline(always)]
fn sum_piece(bytes: &[u8]) -> Sum {
    // SAFETY: AVX2 is preferred only where it can be used.
    if choice::prefers_avx2() { unsafe { avx2::sum(bytes) } } else { sse2::sum(bytes) }
}

#[inline(always)]
fn copy_and_sum_piece(target: &mut [u8], source: &[u8]) -> Sum {
    if choice::prefers_avx2() {
        // SAFETY: as in `sum_piece`.
        unsafe { avx2::copy_and_sum(target, source) }
    } else {
        sse2::copy_and_sum(target, source)
    }
}

/// The sum of all the words' halves, from the two totals.
#[inline(always)]
fn sum_of_halves(wrapping: u64, upper: u64) -> Sum {
    Sum(wrapping.wrapping_sub(upper << 32) + upper)
}
