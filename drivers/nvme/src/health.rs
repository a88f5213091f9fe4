//! Reading the drive's SMART log, and hearing when that has a new warning.

use core::task::Poll;

use bareib_platform::{Arena, Health, Instant, OutOfMemory, PciFunction};

use crate::PAGE_BYTES;
use crate::bring_up::{BringUp, Event};
use crate::command::Command;
use crate::controller::Controller;
use crate::shared::Shared;

pub(crate) struct HealthLog {
    page: Shared,
    /// The latest admin command, if that is one of ours.
    asked: Option<Question>,
    pub(crate) asked_at: Instant,
    has_enabled_events: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Question {
    EnableEvents,
    Log,
}

impl HealthLog {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self {
            page: Shared::new(arena, PAGE_BYTES)?,
            asked: None,
            asked_at: Instant::ZERO,
            has_enabled_events: false,
        })
    }

    /// For a drive that has been reset.
    pub(crate) fn reset(&mut self) {
        (self.asked, self.has_enabled_events) = (None, false);
    }

    /// For when another admin command follows before the answer has been taken.
    pub(crate) fn forget_question(&mut self) {
        self.asked = None;
    }

    #[inline]
    pub(crate) fn is_asked(&self) -> bool {
        self.asked.is_some()
    }

    /// For a drive that is running.
    pub(crate) fn poll(
        &mut self,
        now: Instant,
        admin: &mut BringUp,
        controller: &Controller<impl PciFunction>,
    ) -> Poll<Option<Health>> {
        admin.take_answers(controller);
        if admin.is_outstanding() {
            return Poll::Pending;
        }
        if self.asked.take() == Some(Question::Log) {
            // Reading the log is what lets the drive report its next warning.
            if admin.event == Event::NotRequested {
                admin.request_event(controller);
            }
            let page = self.page.copy_page();
            return Poll::Ready(
                page.first_chunk().filter(|_| admin.has_succeeded).map(Health::from_log),
            );
        }
        self.asked_at = now;
        if core::mem::replace(&mut self.has_enabled_events, true) {
            if admin.event == Event::Reported {
                admin.event = Event::NotRequested;
            }
            self.page.clear();
            admin.submit(&Command::health_log(self.page.address_of(0)), controller);
            self.asked = Some(Question::Log);
        } else {
            admin.submit(&Command::enable_health_events(), controller);
            self.asked = Some(Question::EnableEvents);
        }
        Poll::Pending
    }
}
