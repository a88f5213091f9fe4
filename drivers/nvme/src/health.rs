//! Reading the drive's SMART log.

use core::task::Poll;

use bareib_platform::{Arena, Health, OutOfMemory, PciFunction};

use crate::PAGE_BYTES;
use crate::bring_up::BringUp;
use crate::command::Command;
use crate::controller::Controller;
use crate::shared::Shared;

pub(crate) struct HealthLog {
    page: Shared,
    /// Whether the latest admin command is the one for it.
    pub(crate) is_asked: bool,
}

impl HealthLog {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { page: Shared::new(arena, PAGE_BYTES)?, is_asked: false })
    }

    /// For a drive that is running.
    pub(crate) fn poll(
        &mut self,
        admin: &mut BringUp,
        controller: &Controller<impl PciFunction>,
    ) -> Poll<Option<Health>> {
        if admin.is_outstanding() {
            admin.take_answers(controller);
        }
        if admin.is_outstanding() {
            return Poll::Pending;
        }
        if core::mem::take(&mut self.is_asked) {
            let page = self.page.copy_page();
            return Poll::Ready(
                page.first_chunk().filter(|_| admin.has_succeeded).map(Health::from_log),
            );
        }
        self.page.clear();
        admin.submit(&Command::health_log(self.page.address_of(0)), controller);
        self.is_asked = true;
        Poll::Pending
    }
}
