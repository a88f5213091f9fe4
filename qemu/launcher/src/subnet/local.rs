//! A card for a node that runs in this process.

use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use bareib_connectx::{Bar, MSIX_VECTORS};
use bareib_fabric::AdapterId;
use bareib_hosted::Slot;
use bareib_platform::{Arena, BusAddress, Instant};
use vm_memory::{FileOffset, MmapRegion};

use super::hub::Hub;

/// Where the card finds the node's memory.
const MEMORY_ADDRESS: BusAddress = BusAddress(1 << 20);

#[derive(Clone)]
pub(crate) struct LocalCard {
    pub(super) hub: Arc<Hub>,
    pub(super) card: AdapterId,
}

impl LocalCard {
    /// The time on the fabric's clock.
    pub(crate) fn now(&self) -> Instant {
        self.hub.now()
    }

    /// Makes memory that the card can reach. Like all of an arena's, it is never freed.
    pub(crate) fn install_memory(&self, file: File, bytes: usize) -> io::Result<Arena> {
        file.set_len(bytes as u64)?;
        let file = FileOffset::new(file, 0);
        let ours = MmapRegion::<()>::from_file(file.clone(), bytes).map_err(io::Error::other)?;
        let start = NonNull::new(Box::leak(Box::new(ours)).as_ptr());
        let memory = NonNull::slice_from_raw_parts(start.expect("a mapping is not at zero"), bytes);
        self.hub.inspect(self.card, |card, _| {
            card.bus_mut().map(MEMORY_ADDRESS.0, bytes as u64, file, true)
        })?;
        // SAFETY: the mapping is new, initialised, starts on a page and is never unmapped. The only
        // other user of its file is the card, which touches what its driver has lent it.
        Ok(unsafe { Arena::new(memory, MEMORY_ADDRESS) })
    }

    /// Has every interrupt of the card signal `eventfd`.
    pub(crate) fn route_interrupts(&self, eventfd: &File) -> io::Result<()> {
        self.hub.inspect(self.card, |card, _| {
            (0..MSIX_VECTORS.into()).try_for_each(|vector| {
                card.bus_mut().set_vector(vector, Some(eventfd.try_clone()?));
                Ok(())
            })
        })
    }
}

impl Slot for LocalCard {
    fn read_config(&self, offset: u64, into: &mut [u8]) {
        self.hub.inspect(self.card, |card, now| card.read_config(now, offset, into));
    }

    fn write_config(&self, offset: u64, bytes: &[u8]) {
        self.hub.change(self.card, |card, now| card.write_config(now, offset, bytes));
    }

    fn read_register(&self, bar: Bar, offset: usize, into: &mut [u8]) {
        self.hub.inspect(self.card, |card, now| card.read_bar(now, bar, offset as u64, into));
    }

    fn write_register(&self, bar: Bar, offset: usize, bytes: &[u8]) {
        self.hub.change(self.card, |card, now| card.write_bar(now, bar, offset as u64, bytes));
    }
}
