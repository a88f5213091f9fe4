//! What the CPU offers, by its own account.

use core::arch::x86_64::{__cpuid_count, _rdtsc, CpuidResult};

use x86_64::instructions::random::RdRand;
use x86_64::registers::control::{Cr4, Cr4Flags};
use x86_64::registers::xcontrol::{XCr0, XCr0Flags};

const EXTENDED_LEAVES: u32 = 0x8000_0000;
const AVX_AND_XSAVE: u32 = 1 << 28 | 1 << 26;

bitflags::bitflags! {
    /// The optional features that the image uses.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Features: u8 {
        /// ERMS: long `rep movsb` and `rep stosb` are fast.
        const FAST_STRINGS = 1 << 0;
        /// FSRM: short `rep movsb` is fast too.
        const FAST_SHORT_STRINGS = 1 << 1;
        /// Firmware can turn this off even where the CPU has it.
        const NO_EXECUTE = 1 << 2;
        const GIB_PAGES = 1 << 3;
        /// AMD's MOVU hint: one unaligned vector load is faster than two of its halves.
        const FAST_UNALIGNED_VECTORS = 1 << 4;
        /// With XSAVE, through which it is enabled.
        const AVX = 1 << 5;
    }
}

impl Features {
    pub(crate) fn detect() -> Self {
        let (structured, extended) = (leaf(7), leaf(EXTENDED_LEAVES + 1));
        let mut features = Self::empty();
        features.set(Self::FAST_STRINGS, structured.ebx & 1 << 9 != 0);
        features.set(Self::FAST_SHORT_STRINGS, structured.edx & 1 << 4 != 0);
        features.set(Self::NO_EXECUTE, extended.edx & 1 << 20 != 0);
        features.set(Self::GIB_PAGES, extended.edx & 1 << 26 != 0);
        features.set(Self::FAST_UNALIGNED_VECTORS, leaf(EXTENDED_LEAVES + 0x1a).eax & 1 << 1 != 0);
        features.set(Self::AVX, leaf(1).ecx & AVX_AND_XSAVE == AVX_AND_XSAVE);
        features
    }
}

/// Lets the checksum routines use 256-bit registers, if the CPU has them.
///
/// Interrupt handlers save only the lower halves. They run no AVX instruction, and SSE
/// instructions leave the upper halves alone.
pub(crate) fn enable_avx(features: Features) {
    if features.contains(Features::AVX) {
        // SAFETY: the CPU has these features, and turning them on changes no register in use.
        unsafe {
            Cr4::update(|flags| flags.insert(Cr4Flags::OSXSAVE));
            XCr0::write_raw((XCr0Flags::X87 | XCr0Flags::SSE | XCr0Flags::AVX).bits());
        }
    }
}

/// A CPUID leaf, or zeroes if the CPU lacks it, in which case it might answer with another.
pub(crate) fn leaf(number: u32) -> CpuidResult {
    if number <= __cpuid_count(number & EXTENDED_LEAVES, 0).eax {
        __cpuid_count(number, 0)
    } else {
        CpuidResult { eax: 0, ebx: 0, ecx: 0, edx: 0 }
    }
}

/// The CPU's name for itself, with its padding.
pub(crate) fn brand() -> [u8; 48] {
    let mut brand = [0; _];
    for (index, word) in brand.as_chunks_mut().0.iter_mut().enumerate() {
        let part = leaf(EXTENDED_LEAVES + 2 + index as u32 / 4);
        *word = [part.eax, part.ebx, part.ecx, part.edx][index % 4].to_le_bytes();
    }
    brand
}

/// The time-stamp counter.
#[inline]
pub(crate) fn tsc() -> u64 {
    // SAFETY: every x86_64 CPU has the instruction, and it changes nothing.
    unsafe { _rdtsc() }
}

/// A number from the CPU's random source, if it has one that works.
pub fn hardware_random() -> Option<u64> {
    /// RDRAND may be out of entropy for a moment; Intel advises this many tries.
    const TRIES: usize = 10;
    let source = RdRand::new()?;
    // Some AMD processors report success with all bits set, every time.
    (0..TRIES).find_map(|_| source.get_u64().filter(|&number| number != u64::MAX))
}

/// A number that differs from boot to boot. Without RDRAND it can be guessed.
pub(crate) fn random_seed() -> u64 {
    /// 2^64 over the golden ratio, which spreads the counter's low bits over the whole word.
    const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
    hardware_random().unwrap_or(0) ^ tsc().wrapping_mul(SPREAD)
}
