//! Sums in 128-bit vectors, for a CPU that shows no sign of a wider data path.
//!
//! Each vector is loaded in halves, which is fast at any alignment on every CPU, however narrow.
//! That takes assembly, since the compiler would join the halves.

use core::arch::asm;
use core::arch::x86_64::__m128i;
use core::mem::transmute;
use core::ptr;

use super::sum_of_halves;
use crate::{Sum, words};

const VECTOR_BYTES: usize = 16;
/// What one turn of the main loop covers.
const STRIDE_BYTES: usize = 256;
/// What fits in registers at once.
const BLOCK_BYTES: usize = 8 * VECTOR_BYTES;

struct Totals {
    wrapping: __m128i,
    upper: __m128i,
}

impl Totals {
    /// Adds `BYTES`, and stores them too if `COPIES`. They are whole blocks, or part of one.
    ///
    /// # Safety
    ///
    /// That many bytes must be readable at `source` and, if `COPIES`, writable at `target`.
    #[inline(always)]
    unsafe fn add<const BYTES: usize, const COPIES: bool>(
        &mut self,
        target: *mut u8,
        source: *const u8,
    ) {
        // SAFETY: the caller vouches for the bytes, and the registers used are declared.
        unsafe {
            asm!(
                ".set .Lblock, 0",
                ".rept {blocks}",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
                ".if 16 * \\n < {bytes}",
                "movq .Lblock + 16 * \\n({source}), %xmm\\n",
                "movhps .Lblock + 16 * \\n + 8({source}), %xmm\\n",
                ".if {copies}",
                "movups %xmm\\n, .Lblock + 16 * \\n({target})",
                ".endif",
                ".endif",
                ".endr",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
                ".if 16 * \\n < {bytes}",
                "paddq %xmm\\n, {wrapping}",
                "psrlq $32, %xmm\\n",
                "paddq %xmm\\n, {upper}",
                ".endif",
                ".endr",
                ".set .Lblock, .Lblock + {block_bytes}",
                ".endr",
                bytes = const BYTES, copies = const COPIES as u8,
                blocks = const BYTES.div_ceil(BLOCK_BYTES), block_bytes = const BLOCK_BYTES,
                source = in(reg) source, target = in(reg) target,
                wrapping = inout(xmm_reg) self.wrapping, upper = inout(xmm_reg) self.upper,
                out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
                out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
                options(att_syntax, nostack, preserves_flags),
            );
        }
    }
}

/// Sums `len` bytes less their part of a last half block, and says how many that was.
///
/// # Safety
///
/// `len` bytes must be readable at `source` and, if `COPIES`, writable at `target`.
#[inline(always)]
unsafe fn run<const COPIES: bool>(target: *mut u8, source: *const u8, len: usize) -> (Sum, usize) {
    // SAFETY: any bits are a vector, and any vector is two words. Each step is taken only if the
    // length leaves room for it.
    unsafe {
        let zero = transmute::<[u64; 2], __m128i>([0; 2]);
        let (mut totals, mut done) = (Totals { wrapping: zero, upper: zero }, 0);
        while len - done >= STRIDE_BYTES {
            totals.add::<STRIDE_BYTES, COPIES>(target.wrapping_add(done), source.add(done));
            done += STRIDE_BYTES;
        }
        if len & BLOCK_BYTES != 0 {
            totals.add::<BLOCK_BYTES, COPIES>(target.wrapping_add(done), source.add(done));
            done += BLOCK_BYTES;
        }
        if len & (BLOCK_BYTES / 2) != 0 {
            totals.add::<{ BLOCK_BYTES / 2 }, COPIES>(target.wrapping_add(done), source.add(done));
            done += BLOCK_BYTES / 2;
        }
        let [wrapping, upper] = [totals.wrapping, totals.upper].map(|lanes| {
            let [low, high] = transmute::<__m128i, [u64; 2]>(lanes);
            low.wrapping_add(high)
        });
        (sum_of_halves(wrapping, upper), done)
    }
}

#[inline(never)]
pub(crate) fn sum(bytes: &[u8]) -> Sum {
    // SAFETY: the bytes are a slice's, and nothing is written.
    let (total, done) = unsafe { run::<false>(ptr::null_mut(), bytes.as_ptr(), bytes.len()) };
    total + words::sum_short(&bytes[done..][..bytes.len() % (BLOCK_BYTES / 2)])
}

#[inline(never)]
pub(crate) fn copy_and_sum(target: &mut [u8], source: &[u8]) -> Sum {
    let target = &mut target[..source.len()];
    // SAFETY: both slices are this long.
    let (total, done) = unsafe { run::<true>(target.as_mut_ptr(), source.as_ptr(), source.len()) };
    let rest = &source[done..][..source.len() % (BLOCK_BYTES / 2)];
    total + words::copy_and_sum_short(&mut target[done..], rest)
}
