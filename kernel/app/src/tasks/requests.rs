//! Requests that a device has. A task may give one up, but its buffer still comes back.

use core::cell::{Cell, RefCell};
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use bareib_platform::{Arena, Fifo, OutOfMemory};

use super::Handle;

#[derive(Default)]
enum State<T> {
    #[default]
    Free,
    Awaited(Waker),
    Abandoned,
    Done(T),
}

/// A slot for each tag. `T` is a completion.
pub(super) struct Requests<T: 'static> {
    handle: Handle,
    states: &'static [Cell<State<T>>],
    free: RefCell<Fifo<u32>>,
    /// Those that are done, and that nobody awaits.
    orphans: RefCell<Fifo<u32>>,
}

impl<T> Requests<T> {
    pub(super) fn new(
        handle: Handle,
        arena: &mut Arena,
        depth: usize,
    ) -> Result<Self, OutOfMemory> {
        let (free, orphans) = (Fifo::new(arena, depth)?.into(), Fifo::new(arena, depth)?.into());
        (0..depth as u32).for_each(|tag| push(&free, tag));
        Ok(Self { handle, states: arena.defaults(depth)?, free, orphans })
    }

    pub(super) fn has_room(&self) -> bool {
        !self.free.borrow().is_empty()
    }

    /// Takes a tag, under which the caller must submit a request. There must be room.
    pub(super) fn open(&self) -> Request<'_, T> {
        let tag = self.free.borrow_mut().pop().expect("the caller has seen room");
        self.states[tag as usize].set(State::Awaited(Waker::noop().clone()));
        Request { requests: self, tag, is_over: false }
    }

    pub(super) fn complete(&self, tag: u32, completion: T) {
        match self.states[tag as usize].replace(State::Done(completion)) {
            State::Awaited(waker) => waker.wake(),
            _ => push(&self.orphans, tag),
        }
    }

    /// The completion of a request that was given up.
    pub(super) fn next_orphan(&self) -> Option<T> {
        let tag = self.orphans.borrow_mut().pop()?;
        self.take(tag)
    }

    fn take(&self, tag: u32) -> Option<T> {
        let State::Done(completion) = self.states[tag as usize].take() else { return None };
        push(&self.free, tag);
        Some(completion)
    }
}

fn push(tags: &RefCell<Fifo<u32>>, tag: u32) {
    tags.borrow_mut().push(tag).expect("there is room for each");
}

/// Gives a request's completion.
pub(super) struct Request<'a, T: 'static> {
    requests: &'a Requests<T>,
    pub(super) tag: u32,
    is_over: bool,
}

impl<T> Future for Request<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<T> {
        if let Some(completion) = self.requests.take(self.tag) {
            self.is_over = true;
            return Poll::Ready(completion);
        }
        self.requests.states[self.tag as usize].set(State::Awaited(task.waker().clone()));
        Poll::Pending
    }
}

impl<T> Drop for Request<'_, T> {
    fn drop(&mut self) {
        let Requests { handle, states, orphans, .. } = self.requests;
        let state = &states[self.tag as usize];
        if !self.is_over
            && let done @ State::Done(_) = state.replace(State::Abandoned)
        {
            state.set(done);
            push(orphans, self.tag);
            handle.poll_again();
        }
    }
}
