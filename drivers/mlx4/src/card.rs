//! The driver as a machine's runtime sees it.

use core::fmt::Display;
use core::task::Poll;

use bareib_infiniband::{Card, Check};
use bareib_platform::{Arena, Counter, Instant, PciAddress, PciFunction, Report};

use crate::{Mlx4, ProbeError};

impl<P: PciFunction> Card for Mlx4<P> {
    type Function = P;
    type Error = ProbeError;

    const FAMILY: &str = "ConnectX-2 or ConnectX-3";
    /// About 6 MiB for the firmware itself, and up to 10 MiB for its tables.
    const FIRMWARE_BYTES: usize = 18 << 20;

    fn is_supported(function: &P) -> bool {
        crate::is_supported(function)
    }

    fn cut_off(function: P) {
        crate::cut_off(function);
    }

    fn probe(function: P, arena: &mut Arena) -> Result<Self, ProbeError> {
        Self::new(function, arena)
    }

    fn add_alternative(&mut self, function: P) -> Result<(), ProbeError> {
        Mlx4::add_alternative(self, function)
    }

    fn set_relaxed_ordering(&mut self, is_allowed: bool) -> Result<(), ProbeError> {
        Mlx4::set_relaxed_ordering(self, is_allowed)
    }

    fn tune(&mut self, tuning: bareib_infiniband::CardTuning) {
        self.queues.tuning = tuning;
    }

    fn vary_qpns(&mut self, seed: u32) {
        Mlx4::vary_qpns(self, seed);
    }

    fn power_on(&mut self, rest_of_memory: Arena) {
        Mlx4::power_on(self, rest_of_memory);
    }

    fn poll_stop(&mut self, now: Instant) -> Poll<Result<(), Report>> {
        Mlx4::poll_stop(self, now)
    }

    #[inline]
    fn has_pending(&self) -> bool {
        Mlx4::has_pending(self)
    }

    #[inline]
    fn must_be_polled(&self) -> bool {
        Mlx4::must_be_polled(self)
    }

    fn address(&self) -> PciAddress {
        Mlx4::address(self)
    }

    fn alternatives(&self) -> impl Iterator<Item = PciAddress> {
        Mlx4::alternatives(self)
    }

    fn info(&self) -> Option<impl Display> {
        Mlx4::info(self)
    }

    fn attachment(&self) -> impl Display {
        Mlx4::attachment(self)
    }

    fn counters(&self) -> impl Iterator<Item = Counter> {
        self.counters.described()
    }

    fn interrupts(&self) -> Option<u32> {
        Mlx4::interrupts(self)
    }

    fn begin_check(&mut self, check: Check) {
        Mlx4::begin_check(self, check);
    }

    fn poll_check(&mut self) -> Poll<Result<Report, Report>> {
        Mlx4::poll_check(self)
    }
}
