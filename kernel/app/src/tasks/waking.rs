//! Wakers, and the places in which they wait.

use core::cell::{Cell, RefCell};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::task::{RawWaker, RawWakerVTable, Waker};

use bareib_platform::{Arena, IndexSet, OutOfMemory, set_bits};

use super::{Handle, MAX_TASKS, place};

const WORD_BITS: usize = u64::BITS as usize;

/// The tasks that have been woken. It is atomic because a `Waker` may be sent anywhere.
#[derive(Default)]
pub(super) struct Woken {
    words: [AtomicU64; MAX_TASKS / WORD_BITS],
    /// A bit for each word that may not be zero.
    occupied: AtomicU64,
}

struct Target {
    woken: &'static Woken,
    task: usize,
}

impl Woken {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.occupied.load(Relaxed) == 0
    }

    /// Takes out each task, at most once.
    #[inline]
    pub(super) fn drain(&self, mut visit: impl FnMut(usize)) {
        for word in set_bits(self.occupied.swap(0, Acquire)) {
            set_bits(self.words[word].swap(0, Acquire))
                .for_each(|bit| visit(word * WORD_BITS + bit));
        }
    }

    #[allow(unsafe_code)]
    pub(super) fn waker(
        &'static self,
        arena: &mut Arena,
        task: usize,
    ) -> Result<Waker, OutOfMemory> {
        static VTABLE: RawWakerVTable =
            RawWakerVTable::new(|target| RawWaker::new(target, &VTABLE), wake, wake, |_| {});

        unsafe fn wake(target: *const ()) {
            // SAFETY: each waker with this table was made from a `&'static Target`.
            let &Target { woken, task } = unsafe { &*target.cast::<Target>() };
            woken.words[task / WORD_BITS].fetch_or(1 << (task % WORD_BITS), Release);
            woken.occupied.fetch_or(1 << (task / WORD_BITS), Release);
        }

        let target: &'static Target = place(arena, Target { woken: self, task })?;
        // SAFETY: the target is `Sync`, and is never changed or freed.
        Ok(unsafe { Waker::new(core::ptr::from_ref(target).cast(), &VTABLE) })
    }
}

/// Room for one waker.
#[derive(Default)]
pub(super) struct Waiter(Cell<Option<Waker>>);

impl Waiter {
    /// A waker that loses its place is woken, so that it can ask again.
    #[inline]
    pub(super) fn register(&self, waker: &Waker) {
        if let Some(old) = self.0.replace(Some(waker.clone()))
            && !old.will_wake(waker)
        {
            old.wake();
        }
    }

    /// Asks `is_ready` only if something waits.
    #[inline]
    pub(super) fn wake_if(&self, is_ready: impl FnOnce() -> bool) {
        match self.0.take() {
            Some(waker) if is_ready() => waker.wake(),
            waker => self.0.set(waker),
        }
    }

    #[inline]
    pub(super) fn wake(&self) {
        self.wake_if(|| true);
    }

    pub(super) fn wake_on_drop(&self) -> WakeOnDrop<'_> {
        WakeOnDrop(self)
    }

    pub(super) fn clear(&self) {
        self.0.set(None);
    }
}

pub(super) struct WakeOnDrop<'a>(&'a Waiter);

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        self.0.wake();
    }
}

/// Room for a waker of each task.
pub(super) struct WaitQueue {
    handle: Handle,
    waiters: &'static [Waiter],
    waiting: RefCell<IndexSet>,
    /// The task from which the next search starts, so that none is starved.
    turn: Cell<usize>,
}

impl WaitQueue {
    pub(super) fn new(handle: Handle, arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let waiters = arena.defaults(MAX_TASKS)?;
        Ok(Self { handle, waiters, waiting: RefCell::default(), turn: Cell::new(0) })
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.borrow().is_empty()
    }

    pub(super) fn register(&self, waker: &Waker) {
        let task = self.handle.task();
        self.waiting.borrow_mut().insert(task);
        self.waiters[task].register(waker);
    }

    /// Puts the calling task last in line.
    pub(super) fn end_turn(&self) {
        self.turn.set(self.handle.task() + 1);
    }

    /// Wakes one task. That may have lost interest, so the caller gets another pass in which to
    /// see whether it has to wake the next.
    pub(super) fn wake_one(&self) {
        let mut waiting = self.waiting.borrow_mut();
        let next = waiting.first_from(self.turn.get()).or_else(|| waiting.first_from(0));
        let Some(task) = next else { return };
        waiting.remove(task);
        drop(waiting);
        self.turn.set(task + 1);
        self.waiters[task].wake();
        self.handle.poll_again();
    }

    /// Wakes every task.
    #[inline]
    pub(super) fn wake_all(&self) {
        if !self.is_empty() {
            self.waiting.take().iter().for_each(|task| self.waiters[task].wake());
        }
    }
}
