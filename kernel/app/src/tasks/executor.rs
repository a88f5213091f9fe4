//! Making a service's tasks, and polling those that have been woken.

use core::pin::Pin;
use core::task::Waker;

use bareib_runtime::{Context, Next, Setup, StartError};

use super::waking::Woken;
use super::{Handle, MAX_TASKS, place};
use crate::logger;

/// Something for which tasks wait.
pub(super) trait Source {
    /// Wakes the tasks that can go on, and clears up after what they have dropped.
    fn collect(&self, context: &mut Context<'_>);
}

struct Link {
    source: &'static dyn Source,
    next: Option<&'static Link>,
}

struct Task {
    name: &'static &'static str,
    waker: Waker,
    future: Pin<&'static mut dyn Future<Output = ()>>,
}

/// The tasks of one service.
pub struct Executor {
    handle: Handle,
    woken: &'static Woken,
    /// A task that has ended leaves its slot empty.
    tasks: &'static mut [Option<Task>],
    sources: Option<&'static Link>,
}

impl Executor {
    /// Polls each task that has been woken, once. [`Service::poll`](crate::Service::poll) calls it,
    /// and returns its result.
    #[inline]
    pub fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let Self { handle, woken, ref mut tasks, sources } = *self;
        logger::drain(|line| context.log(line));
        handle.set_now(context.now);
        handle.alarms().wake_due(context.now);
        for link in core::iter::successors(sources, |link| link.next) {
            link.source.collect(context);
        }
        if !woken.is_empty() {
            handle.lend(context, || {
                woken.drain(|index| {
                    handle.set_task(index);
                    tasks[index].take_if(Task::poll);
                });
            });
        }
        match handle.take_poll_again() || !woken.is_empty() {
            true => Next::Again,
            false => handle.alarms().first().into(),
        }
    }
}

impl Task {
    /// Returns whether it has ended.
    #[inline]
    fn poll(&mut self) -> bool {
        bareib_image::name_task(Some(self.name));
        let outcome = self.future.as_mut().poll(&mut core::task::Context::from_waker(&self.waker));
        bareib_image::name_task(None);
        outcome.is_ready()
    }
}

/// Makes an [`Executor`], its tasks and what they use, while a service starts.
pub struct Builder<'a, 'b> {
    /// What the service was lent.
    pub setup: &'a mut Setup<'b>,
    executor: Executor,
    spawned: usize,
}

impl<'a, 'b> Builder<'a, 'b> {
    /// One with no tasks yet.
    pub fn new(setup: &'a mut Setup<'b>) -> Result<Self, StartError> {
        logger::install();
        let executor = Executor {
            handle: Handle::new(setup.arena)?,
            woken: place(setup.arena, Woken::default())?,
            tasks: setup.arena.defaults(MAX_TASKS)?,
            sources: None,
        };
        Ok(Self { setup, executor, spawned: 0 })
    }

    /// The clock and timers, for a task to keep.
    pub fn handle(&self) -> Handle {
        self.executor.handle
    }

    /// Moves `value` to where the tasks and the service can all refer to it.
    pub fn share<T>(&mut self, value: T) -> Result<&'static T, StartError> {
        Ok(place(self.setup.arena, value)?)
    }

    /// Adds a task, which starts in the first pass. The watchdog's report gives its `name`.
    pub fn spawn(
        &mut self,
        name: &'static str,
        future: impl Future<Output = ()> + 'static,
    ) -> Result<(), StartError> {
        let (Executor { woken, tasks, .. }, arena) = (&mut self.executor, &mut *self.setup.arena);
        let slot = tasks.get_mut(self.spawned).ok_or_else(|| {
            StartError::other(format_args!("an executor can have {MAX_TASKS} tasks"))
        })?;
        let future: &'static mut dyn Future<Output = ()> = place(arena, future)?;
        let waker = woken.waker(arena, self.spawned)?;
        let task = Task { name: place(arena, name)?, waker, future: Pin::static_mut(future) };
        slot.insert(task).waker.wake_by_ref();
        self.spawned += 1;
        Ok(())
    }

    /// The executor, for the service to keep.
    pub fn build(self) -> Executor {
        self.executor
    }

    pub(super) fn add_source<S: Source>(&mut self, source: S) -> Result<&'static S, StartError> {
        let source = self.share(source)?;
        self.executor.sources = Some(self.share(Link { source, next: self.executor.sources })?);
        Ok(source)
    }
}
