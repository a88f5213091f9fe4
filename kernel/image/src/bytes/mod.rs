//! The routines behind `memcpy`, `memmove`, `memset` and `memcmp`.
//!
//! Long runs use the CPU's string instructions if it says that they are fast, and unrolled 128-bit
//! moves otherwise. None uses AVX, whose registers the interrupt handlers do not save.

mod blocks;
mod tuning;

use core::arch::asm;
use core::arch::x86_64::_mm_set1_epi64x;
use core::cmp::Ordering;
use core::mem::MaybeUninit;

use self::blocks::{BLOCK_BYTES, VECTOR_BYTES, copy_blocks, fill_blocks, load_halves};
pub(crate) use self::tuning::Tuning;

const WORD_BYTES: usize = 8;
/// What one turn of the main loop moves.
const STRIDE_BLOCKS: usize = 4;
const STRIDE_BYTES: usize = STRIDE_BLOCKS * BLOCK_BYTES;

/// Stands in for `read_unaligned` and `write_unaligned`, which may call `memcpy`.
#[repr(C, packed)]
struct Unaligned<T>(T);

/// What is copied may be padding or part of a pointer, and neither is a valid integer.
///
/// # Safety
///
/// As many bytes as a `T` has must be readable at `source + offset`.
#[inline(always)]
unsafe fn load<T: Copy>(source: *const u8, offset: usize) -> MaybeUninit<T> {
    // SAFETY: the caller vouches for the range, any bytes will do, and the wrapper needs no alignment.
    unsafe { (*source.add(offset).cast::<Unaligned<MaybeUninit<T>>>()).0 }
}

/// # Safety
///
/// `target + offset` must be writable as a `T`.
#[inline(always)]
unsafe fn store<T: Copy>(target: *mut u8, offset: usize, value: T) {
    // SAFETY: as in `load`.
    unsafe { (*target.add(offset).cast::<Unaligned<T>>()).0 = value }
}

/// Moves one value at each offset. All are loaded before any is stored, so the source
/// and the target may overlap.
macro_rules! move_at {
    ($target:expr, $source:expr, $load:path: $($name:ident = $offset:expr),+) => {{
        $(let $name = $load($source, $offset);)+
        $(store($target, $offset, $name);)+
    }};
}

/// Copies up to a block without a loop, from both ends towards the middle.
///
/// # Safety
///
/// As for [`copy_overlapping`], and `len` is at most [`BLOCK_BYTES`].
#[inline(always)]
unsafe fn copy_short(target: *mut u8, source: *const u8, len: usize) {
    // SAFETY: in each branch every access ends at or before `len`.
    unsafe {
        if len > 32 {
            move_at!(target, source, load_halves: a = 0, b = 16, c = len - 32, d = len - 16);
        } else if len > 16 {
            move_at!(target, source, load_halves: a = 0, b = len - 16);
        } else if len >= 8 {
            move_at!(target, source, load::<u64>: a = 0, b = len - 8);
        } else if len >= 4 {
            move_at!(target, source, load::<u32>: a = 0, b = len - 4);
        } else if len > 0 {
            move_at!(target, source, load::<u8>: a = 0, b = len / 2, c = len - 1);
        }
    }
}

/// # Safety
///
/// As for [`copy_overlapping`], and `target` does not start within the source.
#[inline(always)]
unsafe fn copy_upwards<const IN_HALVES: bool>(target: *mut u8, source: *const u8, len: usize) {
    // SAFETY: each step covers bytes from `done` up to at most `len`. None overwrites source bytes
    // that a later step reads, since the target is below the source or clear of it.
    unsafe {
        let mut done = 0;
        if len >= 2 * STRIDE_BYTES {
            done = target.addr().wrapping_neg() % VECTOR_BYTES;
            copy_short(target, source, done);
        }
        while len - done >= STRIDE_BYTES {
            copy_blocks::<STRIDE_BLOCKS, IN_HALVES>(target.add(done), source.add(done));
            done += STRIDE_BYTES;
        }
        while len - done > BLOCK_BYTES {
            copy_blocks::<1, IN_HALVES>(target.add(done), source.add(done));
            done += BLOCK_BYTES;
        }
        copy_short(target.add(done), source.add(done), len - done);
    }
}

/// # Safety
///
/// As for [`copy_upwards`].
#[inline(always)]
unsafe fn copy_by_vectors(target: *mut u8, source: *const u8, len: usize, tuning: &Tuning) {
    // SAFETY: the caller vouches for the same.
    unsafe {
        if tuning.loads_halves() {
            copy_upwards::<true>(target, source, len);
        } else {
            copy_upwards::<false>(target, source, len);
        }
    }
}

/// # Safety
///
/// As for [`copy_overlapping`], and `source` does not start within the target.
#[inline(never)]
unsafe fn copy_downwards(target: *mut u8, source: *const u8, mut len: usize) {
    // SAFETY: the mirror image of `copy_upwards`.
    unsafe {
        while len > BLOCK_BYTES {
            len -= BLOCK_BYTES;
            copy_short(target.add(len), source.add(len), BLOCK_BYTES);
        }
        copy_short(target, source, len);
    }
}

/// Copies between ranges that are apart, or the same.
///
/// # Safety
///
/// As for [`copy_overlapping`], and the ranges do not partly overlap.
#[inline(always)]
pub(crate) unsafe fn copy(target: *mut u8, source: *const u8, len: usize, tuning: &Tuning) {
    // SAFETY: the caller vouches for both ranges, and the ABI keeps the direction flag clear.
    unsafe {
        if len <= BLOCK_BYTES {
            copy_short(target, source, len);
        } else if len < tuning.string_threshold() {
            copy_by_vectors(target, source, len, tuning);
        } else {
            asm!(
                "rep movsb",
                inout("rdi") target => _, inout("rsi") source => _, inout("rcx") len => _,
                options(nostack, preserves_flags),
            );
        }
    }
}

/// Copies between any two ranges.
///
/// # Safety
///
/// `len` bytes must be readable at `source` and writable at `target`.
#[inline(always)]
pub(crate) unsafe fn copy_overlapping(
    target: *mut u8,
    source: *const u8,
    len: usize,
    tuning: &Tuning,
) {
    // SAFETY: each branch tests what its routine asks for. A short copy is safe for any overlap.
    unsafe {
        if len <= BLOCK_BYTES || target.addr().abs_diff(source.addr()) >= len {
            copy(target, source, len, tuning);
        } else if target.addr() < source.addr() {
            copy_upwards::<true>(target, source, len);
        } else {
            copy_downwards(target, source, len);
        }
    }
}

/// Sets every byte of a range to `value`.
///
/// # Safety
///
/// `len` bytes must be writable at `target`.
#[inline(always)]
pub(crate) unsafe fn fill(target: *mut u8, value: u8, len: usize, tuning: &Tuning) {
    let word = u64::from(value) * 0x0101_0101_0101_0101;
    // SAFETY: every x86_64 CPU has SSE2. In each branch every access ends at or before `len`.
    unsafe {
        let vector = _mm_set1_epi64x(word as i64);
        if len >= tuning.string_threshold() {
            asm!(
                "rep stosb",
                inout("rdi") target => _, inout("rcx") len => _, in("al") value,
                options(nostack, preserves_flags),
            );
        } else if len >= BLOCK_BYTES {
            let mut done = 0;
            while len - done >= STRIDE_BYTES {
                fill_blocks::<STRIDE_BLOCKS>(target.add(done), vector);
                done += STRIDE_BYTES;
            }
            while len - done > BLOCK_BYTES {
                fill_blocks::<1>(target.add(done), vector);
                done += BLOCK_BYTES;
            }
            fill_blocks::<1>(target.add(len - BLOCK_BYTES), vector);
        } else if len >= 2 * VECTOR_BYTES {
            store(target, 0, vector);
            store(target, VECTOR_BYTES, vector);
            store(target, len - 2 * VECTOR_BYTES, vector);
            store(target, len - VECTOR_BYTES, vector);
        } else if len >= VECTOR_BYTES {
            store(target, 0, vector);
            store(target, len - VECTOR_BYTES, vector);
        } else if len >= WORD_BYTES {
            store(target, 0, word);
            store(target, len - WORD_BYTES, word);
        } else if len >= 4 {
            store(target, 0, word as u32);
            store(target, len - 4, word as u32);
        } else if len > 0 {
            store(target, 0, value);
            store(target, len / 2, value);
            store(target, len - 1, value);
        }
    }
}

/// Orders two ranges by their first differing byte.
///
/// # Safety
///
/// `len` initialised bytes must be readable at both `left` and `right`.
#[inline(always)]
pub(crate) unsafe fn compare(left: *const u8, right: *const u8, len: usize) -> Ordering {
    // SAFETY: each use is at an offset with a whole word after it.
    let word = |side, at| unsafe { load::<u64>(side, at).assume_init() };
    let words = |at| (word(left, at), word(right, at));
    let differ = |at| words(at).0 ^ words(at).1;
    let Some(last) = len.checked_sub(WORD_BYTES) else {
        // SAFETY: each offset is below `len`.
        let byte = |side, at| unsafe { load::<u8>(side, at).assume_init() };
        let orders = (0..len).map(|at| byte(left, at).cmp(&byte(right, at)));
        return orders.fold(Ordering::Equal, Ordering::then);
    };
    let mut done = 0;
    while len - done > 4 * WORD_BYTES
        && differ(done) | differ(done + 8) == 0
        && differ(done + 16) | differ(done + 24) == 0
    {
        done += 4 * WORD_BYTES;
    }
    while done < last && differ(done) == 0 {
        done += WORD_BYTES;
    }
    // The last word may reach back over bytes that are known to be equal.
    let (a, b) = words(done.min(last));
    a.to_be().cmp(&b.to_be())
}

#[cfg(test)]
mod tests;
