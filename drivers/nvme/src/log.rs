//! What the driver tells people.

use core::fmt::Display;

use bareib_platform::{Arena, Fifo, OutOfMemory, Report};

use crate::Counters;
use crate::identify::{Disks, Identity};

/// Enough for what one call can say: the drive, and a line for each of its namespaces.
const NOTICES: usize = crate::MAX_DISKS + 4;

pub(crate) struct Log {
    pub(crate) counters: Counters,
    pub(crate) notices: Fifo<Report>,
}

impl Log {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { counters: Counters::default(), notices: Fifo::new(arena, NOTICES)? })
    }

    pub(crate) fn describe(&mut self, identity: &Identity, disks: &Disks, depth: usize) {
        let (model, serial, firmware) = (&identity.model, &identity.serial, &identity.firmware);
        let cache = if identity.has_volatile_cache { "a" } else { "no" };
        self.say(format_args!(
            "{model}, serial {serial}, firmware {firmware}, {cache} volatile write cache, queue depth {depth}"
        ));
        for disk in &disks.infos {
            let (id, blocks, bytes) = (disk.namespace, disk.blocks, disk.block_bytes);
            let protection = if disk.is_write_protected { ", write-protected" } else { "" };
            self.say(format_args!("namespace {id}: {blocks} blocks of {bytes} bytes{protection}"));
        }
    }

    pub(crate) fn say(&mut self, message: impl Display) {
        let is_dropped = self.notices.push(Report::new(message)).is_err();
        self.counters.nvme_notices_dropped += u64::from(is_dropped);
    }
}
