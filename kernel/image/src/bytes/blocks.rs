//! The bodies of the loops.
//!
//! They are assembly, or the compiler would choose the loads itself, or turn the loops into calls
//! to the very functions they define.

use core::arch::asm;
use core::arch::x86_64::__m128i;
use core::mem::MaybeUninit;

pub(super) const VECTOR_BYTES: usize = 16;
pub(super) const BLOCK_BYTES: usize = 4 * VECTOR_BYTES;

/// # Safety
///
/// A vector must be readable at `source + offset`.
#[inline(always)]
pub(super) unsafe fn load_halves(source: *const u8, offset: usize) -> MaybeUninit<__m128i> {
    let vector;
    // SAFETY: the caller vouches for the bytes.
    unsafe {
        asm!(
            "movq ({source}), {vector}",
            "movhps 8({source}), {vector}",
            source = in(reg) source.add(offset), vector = out(xmm_reg) vector,
            options(att_syntax, pure, readonly, nostack, preserves_flags),
        );
    }
    vector
}

/// Copies `COUNT` blocks upwards, a vector at a time.
///
/// # Safety
///
/// That many blocks must be readable at `source` and writable at `target`.
#[inline(always)]
pub(super) unsafe fn copy_blocks<const COUNT: usize, const IN_HALVES: bool>(
    target: *mut u8,
    source: *const u8,
) {
    // SAFETY: the caller vouches for the blocks.
    unsafe {
        asm!(
            ".set .Lblock, 0",
            ".rept {count}",
            ".irp n, 0, 1, 2, 3",
            ".if {in_halves}",
            "movq .Lblock + 16 * \\n({source}), %xmm\\n",
            "movhps .Lblock + 16 * \\n + 8({source}), %xmm\\n",
            ".else",
            "movups .Lblock + 16 * \\n({source}), %xmm\\n",
            ".endif",
            "movups %xmm\\n, .Lblock + 16 * \\n({target})",
            ".endr",
            ".set .Lblock, .Lblock + 64",
            ".endr",
            count = const COUNT, in_halves = const IN_HALVES as u8,
            source = in(reg) source, target = in(reg) target,
            out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
            options(att_syntax, nostack, preserves_flags),
        );
    }
}

/// # Safety
///
/// `COUNT` blocks must be writable at `target`.
#[inline(always)]
pub(super) unsafe fn fill_blocks<const COUNT: usize>(target: *mut u8, vector: __m128i) {
    // SAFETY: the caller vouches for the blocks.
    unsafe {
        asm!(
            ".set .Lvector, 0",
            ".rept 4 * {count}",
            "movups {vector}, .Lvector({target})",
            ".set .Lvector, .Lvector + 16",
            ".endr",
            count = const COUNT, vector = in(xmm_reg) vector, target = in(reg) target,
            options(att_syntax, nostack, preserves_flags),
        );
    }
}
