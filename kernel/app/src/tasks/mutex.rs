//! A lock that can be held across an `await`.

use core::cell::{RefCell, RefMut};
use core::future::poll_fn;
use core::ops::{Deref, DerefMut};
use core::task::Poll;

use bareib_runtime::{Context, StartError};

use super::executor::Source;
use super::waking::WaitQueue;
use super::{Builder, Handle};

/// A value that one task at a time can use, however long it waits meanwhile.
pub struct Mutex<T> {
    handle: Handle,
    value: RefCell<T>,
    waiters: WaitQueue,
}

/// The use of a [`Mutex`]'s value, until this is dropped.
pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    value: RefMut<'a, T>,
}

impl Builder<'_, '_> {
    /// Puts `value` behind a lock.
    pub fn mutex<T>(&mut self, value: T) -> Result<&'static Mutex<T>, StartError> {
        let handle = self.handle();
        let waiters = WaitQueue::new(handle, self.setup.arena)?;
        self.add_source(Mutex { handle, value: value.into(), waiters })
    }
}

impl<T> Mutex<T> {
    /// Waits until no other task has it. Those that wait take turns.
    pub async fn lock(&self) -> MutexGuard<'_, T> {
        // A newcomer does not overtake, or a task that locks in a loop would starve the others.
        let mut may_take = self.waiters.is_empty();
        poll_fn(|task| {
            if core::mem::replace(&mut may_take, true)
                && let Ok(value) = self.value.try_borrow_mut()
            {
                self.waiters.end_turn();
                return Poll::Ready(MutexGuard { mutex: self, value });
            }
            self.waiters.register(task.waker());
            Poll::Pending
        })
        .await
    }
}

impl<T> Source for Mutex<T> {
    fn collect(&self, _: &mut Context<'_>) {
        if self.value.try_borrow().is_ok() {
            self.waiters.wake_one();
        }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        if !self.mutex.waiters.is_empty() {
            self.mutex.handle.poll_again();
        }
    }
}
