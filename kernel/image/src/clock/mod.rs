//! Time, from the time-stamp counter (TSC).

mod measure;
mod reference;

use core::arch::x86_64::CpuidResult;
use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bareib_platform::Instant;

pub(crate) use self::measure::{Counter, measure};
use crate::cpu;
use crate::firmware::Firmware;

const NANOS_PER_SECOND: u64 = 1_000_000_000;
const TSC_LEAF: u32 = 0x15;

/// Until the rate is known, a fast CPU's, so that no wait is too short.
static TICKS_PER_MILLI: AtomicU64 = AtomicU64::new(5_000_000);

/// A coarse time, for code that has no [`Clock`] at hand. It jumps when the clock is calibrated.
pub(crate) fn millis() -> u64 {
    cpu::tsc() / TICKS_PER_MILLI.load(Relaxed)
}

/// Spins until `is_done`, or for `limit_millis`. Returns whether it is done.
pub(crate) fn wait_for(limit_millis: u32, is_done: &mut dyn FnMut() -> bool) -> bool {
    let deadline = millis() + u64::from(limit_millis);
    loop {
        // In this order, a CPU that was taken away still gets a look after the deadline.
        let (is_late, is_done) = (millis() > deadline, is_done());
        if is_late || is_done {
            return is_done;
        }
    }
}

/// Spins for so long.
pub(crate) fn pause(millis: u32) {
    wait_for(millis, &mut || false);
}

/// Multiplies by a fixed ratio, with no division at the time of use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scale {
    /// The ratio, with 32 bits after the binary point.
    factor: u64,
}

impl Scale {
    pub(crate) fn new(numerator: u64, denominator: u64) -> Self {
        Self { factor: ((u128::from(numerator) << 32) / u128::from(denominator)) as u64 }
    }

    /// From nanoseconds to the ticks of a counter that runs at `hz`.
    pub(crate) fn nanos_to_ticks(hz: u64) -> Self {
        Self::new(hz, NANOS_PER_SECOND)
    }

    #[inline]
    pub(crate) fn apply(self, value: u64) -> u64 {
        ((u128::from(value) * u128::from(self.factor)) >> 32) as u64
    }
}

/// A monotonic clock.
#[derive(Debug)]
pub(crate) struct Clock {
    origin_ticks: u64,
    ticks_to_nanos: Scale,
    tsc_hz: u64,
    source: &'static str,
}

impl Clock {
    /// A clock that read zero when the TSC read `origin_ticks`, if the TSC's rate can be found.
    pub(crate) fn calibrate(origin_ticks: u64, firmware: &Firmware) -> Option<Self> {
        let (tsc_hz, source) = stated_tsc_hz(cpu::leaf(TSC_LEAF))
            .zip(Some("CPUID"))
            .or_else(|| reference::by_pm_timer(firmware).zip(Some("the PM timer")))
            .or_else(|| reference::by_pit().zip(Some("the PIT")))
            .or_else(|| reference::by_hpet(firmware).zip(Some("the HPET")))?;
        TICKS_PER_MILLI.store(tsc_hz / 1000, Relaxed);
        let ticks_to_nanos = Scale::new(NANOS_PER_SECOND, tsc_hz);
        Some(Self { origin_ticks, ticks_to_nanos, tsc_hz, source })
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        Instant::from_nanos(self.ticks_to_nanos.apply(cpu::tsc().saturating_sub(self.origin_ticks)))
    }

    pub(crate) fn tsc_hz(&self) -> u64 {
        self.tsc_hz
    }
}

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TSC at {} kHz by {}", self.tsc_hz / 1000, self.source)
    }
}

/// The leaf gives the crystal's rate and the TSC's ratio to it. Many CPUs leave a part out.
fn stated_tsc_hz(leaf: CpuidResult) -> Option<u64> {
    let [denominator, numerator, crystal_hz] = [leaf.eax, leaf.ebx, leaf.ecx].map(u64::from);
    (crystal_hz * numerator).checked_div(denominator).filter(|&hz| hz != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_century_of_ticks_converts_to_a_few_parts_in_a_billion() {
        const SECONDS: u64 = 100 * 365 * 86_400;
        for hz in [800_000_000, 2_445_406_123, 5_000_000_000] {
            let nanos = Scale::new(NANOS_PER_SECOND, hz).apply(SECONDS * hz);
            assert!(nanos.abs_diff(SECONDS * NANOS_PER_SECOND) < 2 * SECONDS, "{hz} Hz");
        }
    }

    #[test]
    fn the_stated_rate_needs_all_three_parts() {
        let stated = |eax, ebx, ecx| stated_tsc_hz(CpuidResult { eax, ebx, ecx, edx: 0 });
        assert_eq!(stated(2, 168, 25_000_000), Some(2_100_000_000));
        assert_eq!([stated(2, 168, 0), stated(2, 0, 1), stated(0, 168, 1)], [None; 3]);
    }
}
