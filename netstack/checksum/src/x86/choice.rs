//! Which vectors suit this CPU.

use core::arch::x86_64::{__cpuid, __cpuid_count};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

const UNKNOWN: u8 = 0;
const SSE2: u8 = 1;
const AVX2: u8 = 2;

const EXTENDED_LEAVES: u32 = 0x8000_0000;
const FEATURES_LEAF: u32 = 7;
const ERMS: u32 = 1 << 9;
/// AMD's hints for choosing instructions.
const HINTS_LEAF: u32 = 0x8000_001a;
const FP256: u32 = 1 << 2;

static CHOICE: AtomicU8 = AtomicU8::new(UNKNOWN);

// This also asks XCR0 whether the registers are enabled.
cpufeatures::new!(usable_avx2, "avx2");

#[inline(always)]
pub(super) fn prefers_avx2() -> bool {
    match CHOICE.load(Relaxed) {
        UNKNOWN => choose(),
        choice => choice == AVX2,
    }
}

#[cold]
fn choose() -> bool {
    let has_hints = __cpuid(EXTENDED_LEAVES).eax >= HINTS_LEAF;
    let hints = if has_hints { __cpuid(HINTS_LEAF).eax } else { 0 };
    let is_avx2 = usable_avx2::get() && is_wide(__cpuid_count(FEATURES_LEAF, 0).ebx, hints);
    CHOICE.store(if is_avx2 { AVX2 } else { SSE2 }, Relaxed);
    is_avx2
}

/// Whether a CPU with AVX2 moves 256 bits at once, and not in parts.
///
/// AMD says so with FP256, from Zen 2. Intel has no such bit, and hypervisors may hide it, but
/// every Intel core with AVX2 has ERMS, and no AMD core before Zen 3 does.
fn is_wide(features: u32, hints: u32) -> bool {
    features & ERMS != 0 || hints & FP256 != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_sign_of_a_wide_data_path_is_enough() {
        assert!(is_wide(1 << 9, 0) && is_wide(0, 0b110));
        assert!(!is_wide(!(1 << 9), 0b011));
    }

    #[test]
    fn the_choice_holds_and_is_avx2_on_a_host_with_erms_and_avx2() {
        let (first, has_avx2) = (prefers_avx2(), is_x86_feature_detected!("avx2"));
        assert_eq!(prefers_avx2(), first);
        assert_eq!(first && has_avx2, first);
        assert!(first || !(has_avx2 && is_x86_feature_detected!("ermsb")));
    }
}
