//! The driver as a machine's runtime sees it.

use core::task::Poll;

use bareib_platform::{Arena, Counter, Drive, Instant, OutOfMemory, PciFunction, Report};

use crate::Nvme;

impl<P: PciFunction> Drive for Nvme<P> {
    type Function = P;

    const NAME: &str = "nvme";

    fn is_supported(function: &P) -> bool {
        crate::is_supported(function)
    }

    fn cut_off(function: P) {
        crate::cut_off(function);
    }

    fn probe(function: P, arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Self::new(function, arena)
    }

    fn poll_shutdown(&mut self, now: Instant) -> Poll<Result<(), Report>> {
        Nvme::poll_shutdown(self, now)
    }

    fn total_counters(drives: &[Self]) -> impl Iterator<Item = Counter> {
        crate::total_counters(drives)
    }
}
