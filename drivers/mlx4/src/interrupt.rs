//! The test of the card's interrupt, which is part of every start.
//!
//! A machine can lose MSI-X messages, for example if its firmware has left interrupt remapping on.
//! A caller that slept there would see each packet only at its next deadline.

use bareib_platform::PciFunction;

use crate::Mlx4;
use crate::command::Command;
use crate::ring::CqEq;

/// A test whose interrupt has not been seen to arrive.
pub(crate) struct InterruptTest {
    interrupts_before: u32,
    is_reported: bool,
}

impl<P: PciFunction> Mlx4<P> {
    /// Whether the interrupt that the last start asked for is still missing. The caller must then
    /// keep polling, whatever `arm` says.
    #[inline]
    pub fn must_be_polled(&self) -> bool {
        let test = self.interrupt_test.as_ref();
        test.is_some_and(|test| self.interrupts() == Some(test.interrupts_before))
    }

    /// Arms the event queue, and returns a command that ends in an event. A machine that does not
    /// count interrupts is trusted to deliver them.
    pub(crate) fn begin_interrupt_test(&mut self) -> Command {
        self.interrupt_test = self
            .interrupts()
            .map(|interrupts_before| InterruptTest { interrupts_before, is_reported: false });
        let has_rung = CqEq::of(&mut self.cq_eq).events.arm(&self.pci.doorbells);
        self.counters.arm_doorbells += u64::from(has_rung);
        Command::nop()
    }

    /// Logs the outcome if it has changed. The first call comes when the interrupt is long overdue.
    pub(crate) fn judge_interrupt_test(&mut self) {
        let is_missing = self.must_be_polled();
        let Some(test) = self.interrupt_test.take() else { return };
        if is_missing != test.is_reported {
            let message = match is_missing {
                true => "its interrupt does not arrive, so it is polled and the CPU never halts",
                false => "its interrupt has arrived after all, so polling ends",
            };
            self.outbox.notice(message, &mut self.counters);
        }
        self.interrupt_test = is_missing.then_some(InterruptTest { is_reported: true, ..test });
    }
}
