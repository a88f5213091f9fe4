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
    has_new_commands: bool,
    /// Completions that were taken since the completion doorbell was last rung.
    unacknowledged: usize,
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
            has_new_commands: false,
            unacknowledged: 0,
        })
    }

    /// Empties it for a drive that has been reset. `entries` is at most what it was made with.
    pub(crate) fn reset(&mut self, entries: usize) {
        self.completions.clear();
        (self.entries, self.tail, self.head, self.unacknowledged) = (entries, 0, 0, 0);
        (self.phase, self.has_new_commands) = (true, false);
    }

    pub(crate) fn entries(&self) -> usize {
        self.entries
    }

    pub(crate) fn unacknowledged(&self) -> usize {
        self.unacknowledged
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
        self.has_new_commands = true;
    }

    /// Writes the submission queue's tail, if there are new commands. Returns whether there were.
    #[inline]
    pub(crate) fn ring_submission_doorbell(
        &mut self,
        controller: &Controller<impl PciFunction>,
    ) -> bool {
        if self.has_new_commands {
            controller.write_tail(self.id, self.tail);
        }
        core::mem::take(&mut self.has_new_commands)
    }

    /// Writes the completion queue's head, if entries were taken. Returns whether any were.
    #[inline]
    pub(crate) fn ring_completion_doorbell(
        &mut self,
        controller: &Controller<impl PciFunction>,
    ) -> bool {
        if self.unacknowledged > 0 {
            controller.write_head(self.id, self.head);
        }
        core::mem::take(&mut self.unacknowledged) > 0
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
        self.unacknowledged += 1;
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
