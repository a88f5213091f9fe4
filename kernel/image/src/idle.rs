//! Halting until an interrupt or a deadline, with no periodic tick but the watchdog's.

use bareib_platform::Instant;

use crate::clock::{Clock, Scale};
use crate::interrupts::{self, LocalApic};

/// Decides when the one-shot timer has to be set.
///
/// A deadline usually moves later with every packet. Setting the timer each time would cost a
/// virtual machine an exit, so a timer that is due early is left to cause one needless pass.
#[derive(Debug)]
pub(crate) struct Alarm {
    nanos_to_ticks: Scale,
    /// The watchdog needs the timer to expire this often.
    pub(crate) max_ticks: u32,
    /// The timer is running, and expires no later than this.
    set_for: Option<Instant>,
}

impl Alarm {
    pub(crate) fn new(timer_hz: u64) -> Self {
        Self { nanos_to_ticks: Scale::nanos_to_ticks(timer_hz), max_ticks: u32::MAX, set_for: None }
    }

    /// Returns after an interrupt, by `deadline`, or earlier.
    pub(crate) fn halt_until(&mut self, deadline: Option<Instant>, clock: &Clock) {
        if let Some(deadline) = deadline {
            let now = clock.now();
            if deadline <= now {
                return;
            }
            if let Some(ticks) = self.plan(now, deadline, interrupts::take_timer_expiry()) {
                LocalApic::get().start_timer(ticks);
            }
        }
        interrupts::wait();
    }

    /// The count to start the timer with, unless it will expire in time as it is.
    fn plan(&mut self, now: Instant, deadline: Instant, has_expired: bool) -> Option<u32> {
        if !has_expired && self.set_for.is_some_and(|set_for| set_for <= deadline) {
            return None;
        }
        self.set_for = Some(deadline);
        // Rounded up, also because a count of zero would stop the timer.
        let ticks = self.nanos_to_ticks.apply(deadline.as_nanos() - now.as_nanos()) + 1;
        Some(ticks.min(self.max_ticks.into()) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(alarm: &mut Alarm, now: u64, deadline: u64, has_expired: bool) -> Option<u32> {
        alarm.plan(Instant::from_nanos(now), Instant::from_nanos(deadline), has_expired)
    }

    #[test]
    fn the_timer_is_set_only_for_an_earlier_deadline_or_once_it_has_expired() {
        let alarm = &mut Alarm::new(62_500_000);
        assert_eq!(plan(alarm, 0, 16_000, false), Some(1001));
        assert_eq!(plan(alarm, 100, 16_000, false), None);
        assert_eq!(plan(alarm, 200, 32_000, false), None);
        assert_eq!(plan(alarm, 1600, 3200, false), Some(101));
        assert_eq!(plan(alarm, 3200, 32_000, true), Some(1801));
    }

    #[test]
    fn the_count_is_never_zero_and_never_wraps() {
        let alarm = &mut Alarm::new(62_500_000);
        assert_eq!(plan(alarm, 0, u64::MAX, false), Some(u32::MAX));
        assert_eq!(plan(alarm, 0, 1, false), Some(1));
    }

    #[test]
    fn a_far_deadline_does_not_put_off_the_watchdog() {
        let alarm = &mut Alarm { max_ticks: 1000, ..Alarm::new(62_500_000) };
        assert_eq!(plan(alarm, 0, 1 << 40, false), Some(1000));
    }
}
