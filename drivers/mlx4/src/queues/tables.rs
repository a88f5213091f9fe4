//! Tables that grow while queues are declared, and never afterwards.

use core::mem;
use core::ops::{Index, IndexMut};

use bareib_infiniband::verbs::QpId;
use bareib_platform::{Arena, Fifo, OutOfMemory};

/// A list in arena memory. It moves when it doubles, and so wastes less than it holds room for.
pub(super) struct Table<T: 'static> {
    slots: &'static mut [Option<T>],
    len: usize,
}

impl<T> Table<T> {
    pub(super) fn new() -> Self {
        Self { slots: &mut [], len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn push(&mut self, arena: &mut Arena, value: T) -> Result<(), OutOfMemory> {
        if self.len == self.slots.len() {
            let slots = arena.defaults((self.len + 1).next_power_of_two())?;
            slots[..self.len].swap_with_slice(self.slots);
            self.slots = slots;
        }
        self.slots[self.len] = Some(value);
        self.len += 1;
        Ok(())
    }

    #[inline]
    pub(super) fn get(&self, index: u16) -> Option<&T> {
        self.slots.get(usize::from(index))?.as_ref()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: u16) -> Option<&mut T> {
        self.slots.get_mut(usize::from(index))?.as_mut()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten()
    }

    #[inline]
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (u16, &mut T)> {
        (0..=u16::MAX).zip(self.slots[..self.len].iter_mut().flatten())
    }
}

/// For IDs that the driver has checked or made itself.
impl<T> Index<QpId> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: QpId) -> &T {
        self.get(id.0).expect("a declared queue pair")
    }
}

impl<T> IndexMut<QpId> for Table<T> {
    #[inline]
    fn index_mut(&mut self, id: QpId) -> &mut T {
        self.get_mut(id.0).expect("a declared queue pair")
    }
}

/// Queue pairs that wait for something, each listed once, so that nothing scans them all.
pub(super) struct Line {
    order: Fifo<QpId>,
    is_listed: &'static mut [bool],
}

impl Line {
    pub(super) fn new(arena: &mut Arena, qps: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { order: Fifo::new(arena, qps)?, is_listed: arena.defaults(qps)? })
    }

    /// Makes room for `qps` queue pairs in a line that is still empty.
    pub(super) fn reserve(&mut self, arena: &mut Arena, qps: usize) -> Result<(), OutOfMemory> {
        if qps > self.is_listed.len() {
            *self = Self::new(arena, qps.next_power_of_two())?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn join(&mut self, id: QpId) {
        if !mem::replace(&mut self.is_listed[usize::from(id.0)], true) {
            self.order.push(id).expect("there is room for every queue pair");
        }
    }

    #[inline]
    pub(super) fn front(&self) -> Option<QpId> {
        self.order.front().copied()
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<QpId> {
        self.order.pop().inspect(|id| self.is_listed[usize::from(id.0)] = false)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub(super) fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}
