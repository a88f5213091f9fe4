//! Noticing a hang.
//!
//! While the watchdog is on, the timer interrupts at least once a second. That beat reports a main
//! loop that has stopped, and feeds the hardware watchdog, which is left with the hangs in which
//! interrupts are off. Beats are counted and the clock is not asked, so a virtual machine that is
//! paused for an hour loses one beat.

mod device;
mod models;
pub(crate) mod task;

use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use spin::Once;

use self::device::{Action, Device};
use crate::chipset::Chipset;
use crate::clock;
use crate::firmware::Firmware;
use crate::interrupts::LocalApic;

/// The timer may expire thousands of times a second, and feeding takes slow writes.
const FEEDING_MILLIS: u64 = 400;

static DEVICE: Once<Device> = Once::new();
static IS_DEVICE_RUNNING: AtomicBool = AtomicBool::new(false);
static FED_AT_MILLIS: AtomicU64 = AtomicU64::new(0);
/// A second in the timer's ticks, or zero if there is no beat.
static BEAT_TICKS: AtomicU32 = AtomicU32::new(0);
static PASSES: Passes = Passes::new();

/// Counts the beats for which the main loop has made no pass.
struct Passes {
    has_passed: AtomicBool,
    /// Zero for no limit.
    limit_beats: AtomicU32,
    /// What start-up may take on top of the limit.
    grace_beats: AtomicU32,
    silent_beats: AtomicU32,
}

impl Passes {
    const fn new() -> Self {
        Self {
            has_passed: AtomicBool::new(false),
            limit_beats: AtomicU32::new(0),
            grace_beats: AtomicU32::new(0),
            silent_beats: AtomicU32::new(0),
        }
    }

    /// Returns the length of the silence, if that is too long.
    fn beat(&self) -> Option<u32> {
        if self.has_passed.swap(false, Relaxed) {
            self.silent_beats.store(0, Relaxed);
            self.grace_beats.store(0, Relaxed);
            return None;
        }
        let (silent, limit) =
            (self.silent_beats.fetch_add(1, Relaxed) + 1, self.limit_beats.load(Relaxed));
        (limit != 0 && silent >= limit + self.grace_beats.load(Relaxed)).then_some(silent)
    }
}

/// Finds the hardware watchdog, and stops it in case the firmware has left it running. Returns
/// whether it caused the last reset, as far as it can tell.
pub(crate) fn take_over(firmware: &Firmware, chipset: Chipset) -> bool {
    let Some(device) = models::find(firmware, chipset) else { return false };
    let device = DEVICE.call_once(|| device);
    let has_fired = device.run(Action::HasFired, 0) == Some(true);
    device.run(Action::ForgetFiring, 0);
    stop_device();
    has_fired
}

/// Starts to watch, unless `seconds` is zero. Returns the most ticks that the timer may be set to.
pub(crate) fn start(seconds: u32, grace_seconds: u32, timer_hz: u64) -> u32 {
    if let (Some(device), 1..) = (DEVICE.get(), seconds) {
        match device.start(seconds) {
            true => IS_DEVICE_RUNNING.store(true, Relaxed),
            false => _ = stop_device(),
        }
    }
    if seconds == 0 && !IS_DEVICE_RUNNING.load(Relaxed) {
        return u32::MAX;
    }
    PASSES.limit_beats.store(seconds, Relaxed);
    PASSES.grace_beats.store(grace_seconds, Relaxed);
    let beat_ticks = u32::try_from(timer_hz).unwrap_or(u32::MAX);
    BEAT_TICKS.store(beat_ticks, Relaxed);
    LocalApic::get().start_timer(beat_ticks);
    beat_ticks
}

#[inline]
pub(crate) fn note_pass() {
    PASSES.has_passed.store(true, Relaxed);
}

/// Call it when the timer expires. Returns for how many seconds the main loop has hung, if it has.
pub(crate) fn beat() -> Option<u32> {
    let ticks = Some(BEAT_TICKS.load(Relaxed)).filter(|&ticks| ticks != 0)?;
    LocalApic::get().start_timer(ticks);
    feed();
    PASSES.beat()
}

/// Keeps the hardware watchdog from firing. Interrupts must be off.
pub(crate) fn feed() {
    let now = clock::millis();
    if let (Some(device), true) = (DEVICE.get(), IS_DEVICE_RUNNING.load(Relaxed))
        && now.abs_diff(FED_AT_MILLIS.load(Relaxed)) >= FEEDING_MILLIS
    {
        FED_AT_MILLIS.store(now, Relaxed);
        device.run(Action::Feed, 0);
    }
}

/// Returns whether the hardware watchdog has stopped. One that is locked must still be fed.
pub(crate) fn stop_device() -> bool {
    let is_stopped = DEVICE.get().is_none_or(Device::stop);
    IS_DEVICE_RUNNING.store(!is_stopped, Relaxed);
    is_stopped
}

/// Says what is watching.
pub(crate) fn describe(f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let device = DEVICE.get().filter(|_| IS_DEVICE_RUNNING.load(Relaxed));
    let device = device.map_or("no hardware", |device| device.name);
    match PASSES.limit_beats.load(Relaxed) {
        0 => f.write_str("watchdog off"),
        seconds => write!(f, "watchdog of {seconds} s by the timer and {device}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beats_until_hang(passes: &Passes) -> Option<u32> {
        (1..100).find(|_| passes.beat().is_some())
    }

    #[test]
    fn start_up_has_longer_than_a_pass_and_any_pass_starts_the_count_again() {
        let passes = Passes::new();
        assert_eq!(beats_until_hang(&passes), None);

        let passes = Passes { limit_beats: 5.into(), grace_beats: 20.into(), ..Passes::new() };
        assert_eq!(beats_until_hang(&passes), Some(25));
        for _ in 0..3 {
            passes.has_passed.store(true, Relaxed);
            assert_eq!([(); 5].map(|()| passes.beat()), [None; 5]);
        }
        assert_eq!(passes.beat(), Some(5));
    }
}
