//! The host memory in which the firmware keeps its own state.

use crate::Bus;
use crate::host::Host;
use crate::icm::{Icm, PAGE_BYTES};
use crate::violation::{Checked, violation};

/// Pages that only the firmware may touch. They are filled with a pattern, so that writes show.
pub(crate) struct PrivateArea {
    pages: Vec<u64>,
    poison: Box<[u8; PAGE_BYTES as usize]>,
    next_to_check: usize,
}

impl PrivateArea {
    pub(crate) fn new<B: Bus>(host: &mut Host<B>) -> Self {
        Self { pages: Vec::new(), poison: Box::new(host.junk()), next_to_check: 0 }
    }

    pub(crate) fn page_count(&self) -> u64 {
        self.pages.len() as u64
    }

    pub(crate) fn add<B: Bus>(&mut self, host: &mut Host<B>, icm: &mut Icm, page: u64) -> Checked {
        host.write(page, &*self.poison)?;
        icm.hold(page)?;
        self.pages.push(page);
        Ok(())
    }

    pub(crate) fn release(&mut self, icm: &mut Icm) {
        for page in self.pages.drain(..) {
            icm.let_go(page);
        }
    }

    /// Checks up to `count` pages, going on from where the last check ended.
    pub(crate) fn audit<B: Bus>(&mut self, host: &mut Host<B>, count: u64) -> Checked {
        let mut found = [0; PAGE_BYTES as usize];
        for _ in 0..count.min(self.page_count()) {
            self.next_to_check = (self.next_to_check + 1) % self.pages.len();
            let page = self.pages[self.next_to_check];
            host.read(page, &mut found)?;
            if found != *self.poison {
                // Restored, so that one stray write is reported once.
                host.write(page, &*self.poison)?;
                return Err(violation!(
                    FirmwareMemory,
                    "the firmware's page {page:#x} was written"
                ));
            }
        }
        Ok(())
    }
}
