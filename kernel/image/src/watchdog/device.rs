//! A hardware watchdog as ACPI's WDAT table sees one: for each action, some steps on registers.

use core::ops::RangeInclusive;

use heapless::Vec;

use crate::register::OpenRegister;

const MAX_STEPS: usize = 64;
/// A watchdog that cannot wait this long might fire between two beats.
const SHORTEST_MILLIS: u64 = 2500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Feed,
    SetCountdown,
    IsRunning,
    Start,
    Stop,
    /// Makes it reset the machine, and not switch it off or do nothing.
    ChooseReset,
    CanReset,
    HasFired,
    ForgetFiring,
}

/// What a step does with the bits of its mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    /// Gives the action's answer: whether they are the step's value.
    Compare,
    /// Writes the value, and zeroes to the other bits.
    Write,
    /// Writes the value, and keeps the other bits.
    Update,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub(super) action: Action,
    pub(super) operation: Operation,
    pub(super) register: OpenRegister,
    /// `None` stands for the countdown.
    pub(super) value: Option<u32>,
    pub(super) mask: u32,
    /// Applies to the value and the mask. It is below 32.
    pub(super) shift: u8,
}

pub(super) struct Device {
    pub(super) name: &'static str,
    /// What one count adds to the time until the reset.
    pub(super) period_millis: u32,
    pub(super) counts: RangeInclusive<u32>,
    pub(super) steps: Vec<Step, MAX_STEPS>,
}

impl Device {
    /// Returns the action's answer, or `None` if the device has no such action.
    pub(super) fn run(&self, action: Action, countdown: u32) -> Option<bool> {
        let mut answer = None;
        for step in self.steps.iter().filter(|step| step.action == action) {
            let mask = step.mask << step.shift;
            let bits = step.value.unwrap_or(countdown) << step.shift & mask;
            answer.get_or_insert(true);
            match step.operation {
                Operation::Compare => answer = Some(step.register.read() & mask == bits),
                Operation::Write => step.register.write(bits),
                Operation::Update => step.register.write(step.register.read() & !mask | bits),
            }
        }
        answer
    }

    /// Returns whether it now runs, and will reset the machine.
    pub(super) fn start(&self, seconds: u32) -> bool {
        let Some(count) = self.count_for(seconds) else { return false };
        // The countdown is loaded first, so that a stale one cannot fire.
        for action in [Action::SetCountdown, Action::Feed, Action::ChooseReset, Action::Start] {
            self.run(action, count);
        }
        self.run(Action::Feed, 0).is_some() && self.run(Action::CanReset, 0) != Some(false)
    }

    fn count_for(&self, seconds: u32) -> Option<u32> {
        let count = (seconds * 1000).div_ceil(self.period_millis.max(1));
        let count = count.max(*self.counts.start()).min(*self.counts.end());
        (u64::from(count) * u64::from(self.period_millis) >= SHORTEST_MILLIS).then_some(count)
    }

    /// Returns whether it has stopped.
    pub(super) fn stop(&self) -> bool {
        let can_stop = self.run(Action::Stop, 0).is_some();
        self.run(Action::IsRunning, 0).map_or(can_stop, |is_running| !is_running)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(period_millis: u32, counts: RangeInclusive<u32>) -> Device {
        Device { name: "", period_millis, counts, steps: Vec::new() }
    }

    #[test]
    fn the_countdown_is_rounded_up_within_the_limits_and_never_shorter_than_a_beat() {
        let counts = [1, 31, 3600].map(|seconds| device(1200, 4..=1023).count_for(seconds));
        assert_eq!(counts, [Some(4), Some(26), Some(1023)]);
        assert_eq!([device(1, 1..=1000), device(0, 0..=!0)].map(|it| it.count_for(30)), [None; 2]);
    }

    #[test]
    fn steps_touch_only_their_bits_and_a_locked_device_is_known_to_run() {
        let mut word = 0xffff_0001_u32;
        let register = OpenRegister::in_ram(&raw mut word);
        let step = |action, operation, value, mask, shift| Step {
            action,
            operation,
            register,
            value,
            mask,
            shift,
        };
        let mut device = device(1000, 1..=255);
        device.steps.extend([
            step(Action::SetCountdown, Operation::Update, None, 0xff, 4),
            step(Action::Feed, Operation::Update, Some(0), 1, 31),
            step(Action::IsRunning, Operation::Compare, Some(1), 1, 0),
        ]);
        assert!(device.start(0x12));
        assert_eq!(register.read(), 0x7fff_0121);
        assert!(!device.stop());
        device.steps.extend([step(Action::Stop, Operation::Write, Some(6), 3, 0)]);
        assert!(device.stop());
        assert_eq!(register.read(), 2);
    }
}
