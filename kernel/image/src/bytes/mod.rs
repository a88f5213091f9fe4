//! The routines behind `memcpy`, `memmove`, `memset` and `memcmp`.
//!
//! Long runs use the CPU's string instructions if it says that they are fast, and unrolled 64-bit
//! moves otherwise. The bodies of the loops are assembly, or the compiler would turn them into vector
//! moves, which emulators run at half the speed, or into calls to the very functions they define.

use core::arch::asm;
use core::cmp::Ordering;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::cpu::Features;

const WORD_BYTES: usize = 8;
/// What fits in registers at once.
const BLOCK_BYTES: usize = 8 * WORD_BYTES;
/// What one turn of the main loop moves.
const STRIDE_BYTES: usize = 4 * BLOCK_BYTES;

static STRING_THRESHOLD_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Chooses the routines that suit this CPU.
pub(crate) fn tune(features: Features) {
    STRING_THRESHOLD_BYTES.store(threshold_for(features), Relaxed);
}

/// The length from which string instructions are used.
#[inline(always)]
pub(crate) fn string_threshold() -> usize {
    STRING_THRESHOLD_BYTES.load(Relaxed)
}

fn threshold_for(features: Features) -> usize {
    if features.contains(Features::FAST_SHORT_STRINGS) {
        2 * BLOCK_BYTES
    } else if features.contains(Features::FAST_STRINGS) {
        // They take some tens of cycles to start, in which the plain loop moves about this much.
        2 * STRIDE_BYTES
    } else {
        usize::MAX
    }
}

/// Stands in for `read_unaligned` and `write_unaligned`, which may call `memcpy`.
#[repr(C, packed)]
struct Unaligned<T>(T);

/// # Safety
///
/// `source + offset` must be readable as a `T`.
#[inline(always)]
unsafe fn load<T: Copy>(source: *const u8, offset: usize) -> T {
    // SAFETY: the caller vouches for the bytes, and the wrapper needs no alignment.
    unsafe { (*source.add(offset).cast::<Unaligned<T>>()).0 }
}

/// # Safety
///
/// `target + offset` must be writable as a `T`.
#[inline(always)]
unsafe fn store<T: Copy>(target: *mut u8, offset: usize, value: T) {
    // SAFETY: as in `load`.
    unsafe { (*target.add(offset).cast::<Unaligned<T>>()).0 = value }
}

/// Moves one value of a type at each offset. All are loaded before any is stored, so the source
/// and the target may overlap.
macro_rules! move_at {
    ($target:expr, $source:expr, $width:ty: $($name:ident = $offset:expr),+) => {{
        $(let $name = load::<$width>($source, $offset);)+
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
            move_at!(target, source, u64: a = 0, b = 8, c = 16, d = 24,
                e = len - 32, f = len - 24, g = len - 16, h = len - 8);
        } else if len > 16 {
            move_at!(target, source, u64: a = 0, b = 8, c = len - 16, d = len - 8);
        } else if len >= 8 {
            move_at!(target, source, u64: a = 0, b = len - 8);
        } else if len >= 4 {
            move_at!(target, source, u32: a = 0, b = len - 4);
        } else if len > 0 {
            move_at!(target, source, u8: a = 0, b = len / 2, c = len - 1);
        }
    }
}

/// Copies `COUNT` blocks upwards, each loaded whole before any of it is stored.
///
/// # Safety
///
/// That many blocks must be readable at `source` and writable at `target`.
#[inline(always)]
unsafe fn copy_blocks<const COUNT: usize>(target: *mut u8, source: *const u8) {
    // SAFETY: the caller vouches for the blocks.
    unsafe {
        asm!(
            ".set .Lblock, 0",
            ".rept {count}",
            ".set .Lword, .Lblock",
            ".irp register, rax, rcx, rdx, r8, r9, r10, r11, r12",
            "movq .Lword({source}), %\\register",
            ".set .Lword, .Lword + 8",
            ".endr",
            ".irp register, rax, rcx, rdx, r8, r9, r10, r11, r12",
            "movq %\\register, .Lblock({target})",
            ".set .Lblock, .Lblock + 8",
            ".endr",
            ".endr",
            count = const COUNT, source = in(reg) source, target = in(reg) target,
            out("rax") _, out("rcx") _, out("rdx") _, out("r8") _,
            out("r9") _, out("r10") _, out("r11") _, out("r12") _,
            options(att_syntax, nostack, preserves_flags),
        );
    }
}

/// # Safety
///
/// `COUNT` words must be writable at `target`.
#[inline(always)]
unsafe fn fill_words<const COUNT: usize>(target: *mut u8, word: u64) {
    // SAFETY: the caller vouches for the words.
    unsafe {
        asm!(
            ".set .Lword, 0",
            ".rept {count}",
            "movq {word}, .Lword({target})",
            ".set .Lword, .Lword + 8",
            ".endr",
            count = const COUNT, word = in(reg) word, target = in(reg) target,
            options(att_syntax, nostack, preserves_flags),
        );
    }
}

/// # Safety
///
/// As for [`copy_overlapping`], and `target` does not start within the source.
#[inline(never)]
unsafe fn copy_upwards(target: *mut u8, source: *const u8, len: usize) {
    // SAFETY: each step covers bytes from `done` up to at most `len`. None overwrites source bytes
    // that a later step reads, since the target is below the source or clear of it.
    unsafe {
        let mut done = 0;
        if len >= STRIDE_BYTES {
            done = target.addr().wrapping_neg() % WORD_BYTES;
            copy_short(target, source, done);
        }
        while len - done >= STRIDE_BYTES {
            copy_blocks::<{ STRIDE_BYTES / BLOCK_BYTES }>(target.add(done), source.add(done));
            done += STRIDE_BYTES;
        }
        while len - done > BLOCK_BYTES {
            copy_blocks::<1>(target.add(done), source.add(done));
            done += BLOCK_BYTES;
        }
        copy_short(target.add(done), source.add(done), len - done);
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
            copy_blocks::<1>(target.add(len), source.add(len));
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
pub(crate) unsafe fn copy(target: *mut u8, source: *const u8, len: usize, threshold: usize) {
    // SAFETY: the caller vouches for both ranges, and the ABI keeps the direction flag clear.
    unsafe {
        if len <= BLOCK_BYTES {
            copy_short(target, source, len);
        } else if len < threshold {
            copy_upwards(target, source, len);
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
    threshold: usize,
) {
    // SAFETY: each branch tests what its routine asks for. A short copy is safe for any overlap.
    unsafe {
        if len <= BLOCK_BYTES || target.addr().abs_diff(source.addr()) >= len {
            copy(target, source, len, threshold);
        } else if target.addr() < source.addr() {
            copy_upwards(target, source, len);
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
pub(crate) unsafe fn fill(target: *mut u8, value: u8, len: usize, threshold: usize) {
    let word = u64::from(value) * 0x0101_0101_0101_0101;
    // SAFETY: in each branch every access ends at or before `len`.
    unsafe {
        if len >= threshold {
            asm!(
                "rep stosb",
                inout("rdi") target => _, inout("rcx") len => _, in("al") value,
                options(nostack, preserves_flags),
            );
        } else if len >= WORD_BYTES {
            let mut done = 0;
            while len - done >= BLOCK_BYTES {
                fill_words::<{ BLOCK_BYTES / WORD_BYTES }>(target.add(done), word);
                done += BLOCK_BYTES;
            }
            while len - done > WORD_BYTES {
                fill_words::<1>(target.add(done), word);
                done += WORD_BYTES;
            }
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
/// `len` bytes must be readable at both `left` and `right`.
#[inline(always)]
pub(crate) unsafe fn compare(left: *const u8, right: *const u8, len: usize) -> Ordering {
    let mut done = 0;
    while len - done >= WORD_BYTES {
        // SAFETY: a whole word is left.
        let (a, b) = unsafe { (load::<u64>(left, done), load::<u64>(right, done)) };
        if a != b {
            return a.to_be().cmp(&b.to_be());
        }
        done += WORD_BYTES;
    }
    // SAFETY: each offset is below `len`.
    let orders = (done..len).map(|at| unsafe { load::<u8>(left, at).cmp(&load(right, at)) });
    orders.fold(Ordering::Equal, Ordering::then)
}

#[cfg(test)]
mod tests;
