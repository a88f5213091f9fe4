//! Sums in 256-bit vectors.

use core::arch::x86_64::*;

use super::sum_of_halves;
use crate::{Sum, words};

const VECTOR_BYTES: usize = 32;

struct Totals {
    wrapping: __m256i,
    upper: __m256i,
}

impl Totals {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn new() -> Self {
        Self { wrapping: _mm256_setzero_si256(), upper: _mm256_setzero_si256() }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn add(&mut self, vector: __m256i) {
        self.wrapping = _mm256_add_epi64(self.wrapping, vector);
        self.upper = _mm256_add_epi64(self.upper, _mm256_srli_epi64::<32>(vector));
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn finish(self) -> Sum {
        let [wrapping, upper] = [self.wrapping, self.upper].map(|lanes| {
            let two =
                _mm_add_epi64(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256::<1>(lanes));
            _mm_cvtsi128_si64(two).wrapping_add(_mm_extract_epi64::<1>(two)) as u64
        });
        sum_of_halves(wrapping, upper)
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn load(bytes: &[u8; VECTOR_BYTES]) -> __m256i {
    // SAFETY: the array is one vector long, and the load needs no alignment.
    unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) }
}

#[target_feature(enable = "avx2")]
pub(super) fn sum(bytes: &[u8]) -> Sum {
    let (vectors, rest) = bytes.as_chunks();
    let mut totals = Totals::new();
    for vector in vectors {
        totals.add(load(vector));
    }
    totals.finish() + words::sum_short(rest)
}

#[target_feature(enable = "avx2")]
pub(super) fn copy_and_sum(target: &mut [u8], source: &[u8]) -> Sum {
    let (places, last_place) = target[..source.len()].as_chunks_mut::<VECTOR_BYTES>();
    let (vectors, rest) = source.as_chunks();
    let mut totals = Totals::new();
    for (place, vector) in places.iter_mut().zip(vectors) {
        let mut vector = load(vector);
        // SAFETY: this runs no instruction. It hides where the vector came from, or the compiler
        // would take the stores out of the loop and call `memcpy`.
        unsafe {
            core::arch::asm!("/* {} */", inout(ymm_reg) vector, options(pure, nomem, nostack));
        }
        // SAFETY: as in `load`.
        unsafe { _mm256_storeu_si256(place.as_mut_ptr().cast(), vector) };
        totals.add(vector);
    }
    totals.finish() + words::copy_and_sum_short(last_place, rest)
}
