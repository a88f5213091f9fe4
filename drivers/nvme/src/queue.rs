//! A submission queue and its completion queue.
//!
//! The indices are private. The owner keeps fewer commands outstanding than there are entries, so
//! the submission queue cannot overflow, whatever head the drive reports.

use core::sync::atomic::{Ordering, fence};

use bareib_platform::{Arena, BusAddress, OutOfMemory, PciFunction};

use crate::command::{Command, Completion};
use crate::controller::Controller;
use crate::error::Fault;
use crate::shared::Shared;

pub(crate) const ADMIN_QUEUE: u16 = 0;
pub(crate) const IO_QUEUE: u16 = 1;

pub(crate) struct QueuePair {
    id: u16,
    submissions: Shared,
    completions: Shared,
    entries: usize,
    tail: usize,
    head: usize,
    /// The phase tag of a new completion.
    phase: bool,
    has_unannounced: bool,
    /// Completions that were taken, and that the drive still counts as waiting.
    unreleased: usize,
}

impl QueuePair {
    pub(crate) fn new(arena: &mut Arena, id: u16, entries: usize) -> Result<Self, OutOfMemory> {
        let mut ring = |words| Shared::new(arena, entries * words * size_of::<u64>());
        Ok(Self {
            id,
            submissions: ring(Command::WORDS)?,
            completions: ring(Completion::WORDS)?,
            entries,
            tail: 0,
            head: 0,
            phase: true,
            has_unannounced: false,
            unreleased: 0,
        })
    }

    /// Empties it for a drive that has been reset. `entries` is at most what it was made with.
    pub(crate) fn reset(&mut self, entries: usize) {
        self.completions.clear();
        (self.entries, self.tail, self.head, self.unreleased) = (entries, 0, 0, 0);
        (self.phase, self.has_unannounced) = (true, false);
    }

    pub(crate) fn entries(&self) -> usize {
        self.entries
    }

    pub(crate) fn unreleased(&self) -> usize {
        self.unreleased
    }

    pub(crate) fn submissions_at(&self) -> BusAddress {
        self.submissions.address_of(0)
    }

    pub(crate) fn completions_at(&self) -> BusAddress {
        self.completions.address_of(0)
    }

    #[inline]
    pub(crate) fn push(&mut self, id: u16, command: &Command) {
        for (index, word) in command.words(id).into_iter().enumerate() {
            self.submissions.write(self.tail * Command::WORDS + index, word);
        }
        self.tail = self.after(self.tail);
        self.has_unannounced = true;
    }

    /// Tells the drive of new commands. Returns whether there were any.
    #[inline]
    pub(crate) fn announce(&mut self, controller: &Controller<impl PciFunction>) -> bool {
        if self.has_unannounced {
            controller.write_tail(self.id, self.tail);
        }
        core::mem::take(&mut self.has_unannounced)
    }

    /// Gives the drive back the entries that were taken. Returns whether there were any.
    #[inline]
    pub(crate) fn release(&mut self, controller: &Controller<impl PciFunction>) -> bool {
        if self.unreleased > 0 {
            controller.write_head(self.id, self.head);
        }
        core::mem::take(&mut self.unreleased) > 0
    }

    #[inline]
    pub(crate) fn has_completion(&self) -> bool {
        self.front().phase() == self.phase
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Result<Option<Completion>, Fault> {
        if !self.has_completion() {
            return Ok(None);
        }
        // The rest of the entry, and the data, are valid only once the phase tag has been seen.
        fence(Ordering::Acquire);
        let completion = self.front();
        if completion.queue() != self.id || completion.submission_head() >= self.entries {
            return Err(Fault::Impossible("completion"));
        }
        self.head = self.after(self.head);
        self.phase ^= self.head == 0;
        self.unreleased += 1;
        Ok(Some(completion))
    }

    #[inline]
    fn front(&self) -> Completion {
        Completion(self.completions.read(self.head * Completion::WORDS + 1))
    }

    #[inline]
    fn after(&self, index: usize) -> usize {
        if index + 1 == self.entries { 0 } else { index + 1 }
    }
}
