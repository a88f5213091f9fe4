//! Which instructions suit this CPU.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::cpu::Features;

static CURRENT: Tuning = Tuning::new();

/// The choices that the routines follow.
#[derive(Debug)]
pub(crate) struct Tuning {
    string_threshold: AtomicUsize,
    loads_halves: AtomicBool,
}

impl Tuning {
    /// What suits a CPU that promises nothing.
    pub(super) const fn new() -> Self {
        Self { string_threshold: AtomicUsize::new(usize::MAX), loads_halves: AtomicBool::new(true) }
    }

    /// The image's own.
    #[inline(always)]
    pub(crate) fn current() -> &'static Self {
        &CURRENT
    }

    pub(crate) fn suit(&self, features: Features) {
        let threshold = if features.contains(Features::FAST_SHORT_STRINGS) {
            256
        } else if features.contains(Features::FAST_STRINGS) {
            // They take some tens of cycles to start, in which the plain loop moves about this much.
            512
        } else {
            usize::MAX
        };
        self.string_threshold.store(threshold, Relaxed);
        // Intel has no hint for unaligned loads, but they were fast before its strings were.
        let loads_whole = Features::FAST_UNALIGNED_VECTORS | Features::FAST_STRINGS;
        self.loads_halves.store(!features.intersects(loads_whole), Relaxed);
    }

    /// The length from which string instructions are used.
    #[inline(always)]
    pub(super) fn string_threshold(&self) -> usize {
        self.string_threshold.load(Relaxed)
    }

    /// Whether a vector is loaded in two halves, which is fast at any alignment on every CPU.
    #[inline(always)]
    pub(super) fn loads_halves(&self) -> bool {
        self.loads_halves.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_and_whole_loads_are_used_only_where_the_cpu_says_they_are_fast() {
        let choices = |features| {
            let tuning = Tuning::new();
            tuning.suit(features);
            (tuning.string_threshold(), tuning.loads_halves())
        };
        assert_eq!(choices(Features::empty()), (usize::MAX, true));
        assert_eq!(choices(Features::FAST_UNALIGNED_VECTORS), (usize::MAX, false));
        assert_eq!(choices(Features::FAST_STRINGS), (512, false));
        assert_eq!(choices(Features::all()), (256, false));
    }
}
