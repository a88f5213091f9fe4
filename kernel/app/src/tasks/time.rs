//! Sleeping and time limits, for our own tasks and for crates that use `embassy-time`.

use core::cell::RefCell;
use core::future::poll_fn;
use core::pin::pin;
use core::task::{Poll, Waker};
use core::time::Duration;

use bareib_platform::{Arena, Fifo, Instant, OutOfMemory, Timers};
use embassy_time_driver::{Driver, TICK_HZ};

use super::waking::Waiter;
use super::{Error, Handle, MAX_TASKS};
use crate::local::Local;

/// `embassy-time` never cancels, so each task has one alarm for the first of those deadlines. The
/// rest are lent to sleepers.
const ALARMS: usize = 3 * MAX_TASKS;
const NANOS_PER_SECOND: u128 = 1_000_000_000;

pub(super) struct Alarms {
    deadlines: RefCell<Timers>,
    waiters: &'static [Waiter],
    free: RefCell<Fifo<usize>>,
}

impl Alarms {
    pub(super) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let mut free = Fifo::new(arena, ALARMS - MAX_TASKS)?;
        (MAX_TASKS..ALARMS).for_each(|alarm| free.push(alarm).expect("there is room for each"));
        let deadlines = Timers::new(arena, ALARMS)?.into();
        Ok(Self { deadlines, waiters: arena.defaults(ALARMS)?, free: free.into() })
    }

    #[inline]
    pub(super) fn wake_due(&self, now: Instant) {
        let next = || self.deadlines.borrow_mut().pop_due(now);
        core::iter::from_fn(next).for_each(|alarm| self.waiters[alarm].wake());
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Instant> {
        self.deadlines.borrow().first()
    }

    fn set_no_later(&self, alarm: usize, at: Instant, waker: &Waker) {
        self.waiters[alarm].register(waker);
        let mut deadlines = self.deadlines.borrow_mut();
        if deadlines.get(alarm).is_none_or(|set_for| at < set_for) {
            deadlines.set(alarm, Some(at));
        }
    }
}

/// A borrowed alarm, which is cancelled when it is dropped.
struct Alarm(&'static Alarms, usize);

impl Drop for Alarm {
    fn drop(&mut self) {
        let Self(alarms, alarm) = *self;
        alarms.deadlines.borrow_mut().set(alarm, None);
        alarms.waiters[alarm].clear();
        alarms.free.borrow_mut().push(alarm).expect("there is room for each");
    }
}

impl Handle {
    /// Waits for so long.
    pub async fn sleep(self, duration: Duration) {
        self.sleep_until(self.now() + duration).await;
    }

    /// Waits until `at`. It yields even if that has passed, since the clock stands still in a pass.
    pub async fn sleep_until(self, at: Instant) {
        let (alarms, mut alarm, mut has_yielded) = (self.alarms(), None, false);
        poll_fn(|task| {
            if core::mem::replace(&mut has_yielded, true) && self.now() >= at {
                return Poll::Ready(());
            }
            if alarm.is_none() {
                alarm = alarms.free.borrow_mut().pop().map(|index| Alarm(alarms, index));
            }
            // With none left, the task's own does too, though it cannot be cancelled.
            alarms.set_no_later(alarm.as_ref().map_or(self.task(), |it| it.1), at, task.waker());
            Poll::Pending
        })
        .await;
    }

    /// Drops `future` and gives [`Error::TimedOut`], unless it ends within `limit`.
    pub async fn timeout<F: Future>(self, limit: Duration, future: F) -> Result<F::Output, Error> {
        let (mut future, mut sleep) = (pin!(future), pin!(self.sleep(limit)));
        poll_fn(|task| match future.as_mut().poll(task) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => sleep.as_mut().poll(task).map(|()| Err(Error::TimedOut)),
        })
        .await
    }
}

struct EmbassyDriver;

impl Driver for EmbassyDriver {
    fn now(&self) -> u64 {
        let nanos = Local::with(|local| local.now.get().as_nanos());
        (u128::from(nanos) * u128::from(TICK_HZ) / NANOS_PER_SECOND) as u64
    }

    fn schedule_wake(&self, ticks: u64, waker: &Waker) {
        let nanos = (u128::from(ticks) * NANOS_PER_SECOND).div_ceil(TICK_HZ.into());
        let at = Instant::from_nanos(nanos.try_into().unwrap_or(u64::MAX));
        match Local::with(|local| local.executor.get()) {
            Some(handle) => handle.alarms().set_no_later(handle.task(), at, waker),
            None => waker.wake_by_ref(),
        }
    }
}

embassy_time_driver::time_driver_impl!(static DRIVER: EmbassyDriver = EmbassyDriver);
