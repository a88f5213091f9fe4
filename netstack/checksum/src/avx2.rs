//! Sums in 256-bit vectors.

use core::arch::x86_64::*;

use crate::{Sum, words};

const VECTOR_BYTES: usize = 32;
/// The lanes' totals cannot overflow up to here.
const LONGEST_BYTES: usize = u32::MAX as usize;

cpufeatures::new!(feature, "avx2");

/// Whether these routines can be used, on this CPU and for this many bytes.
#[inline]
pub(crate) fn suits(len: usize) -> bool {
    len <= LONGEST_BYTES && feature::get()
}

/// Vectors have no carry flag, so the upper halves of the words are also summed apart. That tells
/// what the wrapping sum lost.
struct Lanes {
    wrapping: __m256i,
    upper: __m256i,
}

impl Lanes {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn new() -> Self {
        Self { wrapping: _mm256_setzero_si256(), upper: _mm256_setzero_si256() }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn add(&mut self, bytes: &[u8; VECTOR_BYTES]) {
        // SAFETY: the array is one vector long, and the load needs no alignment.
        let vector = unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) };
        self.wrapping = _mm256_add_epi64(self.wrapping, vector);
        self.upper = _mm256_add_epi64(self.upper, _mm256_srli_epi64::<32>(vector));
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn total(self) -> Sum {
        let lower = _mm256_sub_epi64(self.wrapping, _mm256_slli_epi64::<32>(self.upper));
        let four = _mm256_add_epi64(lower, self.upper);
        let two = _mm_add_epi64(_mm256_castsi256_si128(four), _mm256_extracti128_si256::<1>(four));
        Sum((_mm_cvtsi128_si64(two) + _mm_extract_epi64::<1>(two)) as u64)
    }
}

#[target_feature(enable = "avx2")]
pub(crate) fn sum(bytes: &[u8]) -> Sum {
    let (vectors, rest) = bytes.as_chunks();
    let mut lanes = Lanes::new();
    for vector in vectors {
        lanes.add(vector);
    }
    lanes.total() + words::sum_short(rest)
}

#[target_feature(enable = "avx2")]
pub(crate) fn copy_and_sum(target: &mut [u8], source: &[u8]) -> Sum {
    let ((places, last_place), (vectors, rest)) = (target.as_chunks_mut(), source.as_chunks());
    let mut lanes = Lanes::new();
    for (place, vector) in places.iter_mut().zip(vectors) {
        lanes.add(vector);
        *place = *vector;
    }
    lanes.total() + words::copy_and_sum_short(last_place, rest)
}
