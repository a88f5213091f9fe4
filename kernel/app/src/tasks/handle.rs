//! How a task reaches the node, which its service has only for the length of a poll.

use core::cell::Cell;
use core::future::poll_fn;
use core::ptr::NonNull;
use core::task::{Poll, Waker};

use bareib_platform::{Arena, Instant, OutOfMemory};
use bareib_runtime::Context;

use super::place;
use super::time::Alarms;
use crate::local::Local;

/// A task's way to its executor's clock and timers, and to the node.
///
/// It, and all else that a [`Builder`](super::Builder) gives, is for the tasks of that executor.
#[derive(Clone, Copy)]
pub struct Handle(&'static Shared);

struct Shared {
    /// There is one only during a poll, and while nobody has borrowed it.
    context: Cell<Option<NonNull<Context<'static>>>>,
    now: Cell<Instant>,
    task: Cell<usize>,
    polls_again: Cell<bool>,
    alarms: Alarms,
}

/// Puts back what a cell held, even if a task panics in a test.
struct Restore<'a, T: Copy>(&'a Cell<T>, T);

impl<'a, T: Copy> Restore<'a, T> {
    #[inline]
    fn replace(cell: &'a Cell<T>, value: T) -> Self {
        Self(cell, cell.replace(value))
    }
}

impl<T: Copy> Drop for Restore<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

impl Handle {
    pub(super) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let shared = Shared {
            context: Cell::new(None),
            now: Cell::default(),
            task: Cell::new(0),
            polls_again: Cell::new(false),
            alarms: Alarms::new(arena)?,
        };
        Ok(Self(place(arena, shared)?))
    }

    /// When this pass of the loop began, counted from boot.
    #[inline]
    pub fn now(self) -> Instant {
        self.0.now.get()
    }

    /// Lends `visit` the service's context, for entropy, the console, RDMA regions or the link.
    ///
    /// # Panics
    ///
    /// If the caller is not a task of this executor, or is within another such call.
    #[inline]
    pub fn with_context<R>(self, visit: impl FnOnce(&mut Context<'_>) -> R) -> R {
        self.try_with(visit).expect("the node can be reached only from a task of the same executor")
    }

    #[inline]
    #[allow(unsafe_code)]
    pub(crate) fn try_with<R>(self, visit: impl FnOnce(&mut Context<'_>) -> R) -> Option<R> {
        let taken = Restore::replace(&self.0.context, None);
        // SAFETY: the pointer is in the cell only while `lend` holds its borrow, and it has been
        // taken out, so this is its one user. `visit` works for any lifetime, so it cannot keep or
        // store anything on the strength of the `'static`.
        Some(visit(unsafe { taken.1?.as_mut() }))
    }

    /// Lets the tasks that `run` polls reach `context`.
    #[inline]
    pub(super) fn lend(self, context: &mut Context<'_>, run: impl FnOnce()) {
        Local::with(|local| {
            local.now.set(context.now);
            let _current = Restore::replace(&local.executor, Some(self));
            let _lent = Restore::replace(&self.0.context, Some(NonNull::from(context).cast()));
            run();
        });
    }

    /// Waits until `attempt` is ready. When it is not, it has arranged for the waker to be woken.
    #[inline]
    pub(super) fn until<T>(
        self,
        mut attempt: impl FnMut(&mut Context<'_>, &Waker) -> Poll<T>,
    ) -> impl Future<Output = T> {
        poll_fn(move |task| self.with_context(|context| attempt(context, task.waker())))
    }

    #[inline]
    pub(super) fn set_now(self, now: Instant) {
        self.0.now.set(now);
    }

    /// The index of the task that is being polled.
    #[inline]
    pub(super) fn task(self) -> usize {
        self.0.task.get()
    }

    #[inline]
    pub(super) fn set_task(self, task: usize) {
        self.0.task.set(task);
    }

    /// Has the executor polled in the next pass, even if no task is woken.
    #[inline]
    pub(super) fn poll_again(self) {
        self.0.polls_again.set(true);
    }

    #[inline]
    pub(super) fn take_poll_again(self) -> bool {
        self.0.polls_again.take()
    }

    #[inline]
    pub(super) fn alarms(self) -> &'static Alarms {
        &self.0.alarms
    }
}

/// Lets the loop make a pass. A long computation must call it now and then.
pub async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|task| {
        if core::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
