//! Keeping a host from before a restart from taking the disk for the one that it knew.
//!
//! A RAM disk has lost all its data, and a write-back export may have lost unflushed writes. Such a
//! namespace has an EUI-64 that differs from boot to boot, so a host that reconnects drops it, and
//! fails its I/O. But Linux sends that I/O while it is still comparing identifiers. So a host gets no
//! I/O done until it has had the time to compare, or has shown that it is satisfied.

use core::time::Duration;

use bareib_platform::Instant;
use bareib_storage::{Cache, Export, Storage, digest};

use super::Controller;

const COMPARISON_TIME: Duration = Duration::from_secs(1);
/// The oldest is forgotten, and then has to probe again when it reconnects.
const MAX_KNOWN_HOSTS: usize = 256;

/// Whether a restart can lose writes that the export has acknowledged to a host that knows it in this mode.
pub(crate) fn is_lost_at_restart(export: &Export, cache: Cache) -> bool {
    let has_cache = export.disk().is_some_and(|disk| disk.has_volatile_cache);
    // A volume's `ro` can change under a host, and its identifiers must not.
    let may_be_written = !export.is_read_only() || export.volume().is_some();
    export.is_volatile() || (cache == Cache::WriteBack && has_cache && may_be_written)
}

/// How far a host has got with finding out what its namespace is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Probe {
    #[default]
    NotBegun,
    Comparing {
        until: Instant,
    },
    /// It has identified the namespace a second time, which Linux does only if it keeps it.
    Satisfied,
    /// It has done I/O.
    Done,
}

/// A digest for each host that has done I/O on such an export during this boot.
#[derive(Default)]
pub(crate) struct KnownHosts(heapless::HistoryBuf<u64, MAX_KNOWN_HOSTS>);

impl Controller {
    /// Takes note of an Identify Namespace.
    pub(crate) fn note_identify(&mut self, now: Instant) {
        self.probe = match self.probe {
            Probe::NotBegun => Probe::Comparing { until: now + COMPARISON_TIME },
            Probe::Comparing { .. } => Probe::Satisfied,
            later => later,
        };
    }

    #[inline]
    pub(crate) fn may_do_io(
        &mut self,
        now: Instant,
        storage: &Storage,
        known: &mut KnownHosts,
    ) -> bool {
        self.probe == Probe::Done || self.end_probe(now, storage, known)
    }

    #[cold]
    fn end_probe(
        &mut self,
        now: Instant,
        storage: &Storage,
        KnownHosts(known): &mut KnownHosts,
    ) -> bool {
        let export = storage.export(self.client().export());
        let host = digest([&self.names.host, export.name()]);
        if is_lost_at_restart(export, storage.cache_of(self.client())) && !known.contains(&host) {
            match self.probe {
                Probe::NotBegun => return false,
                Probe::Comparing { until } if now < until => return false,
                _ => known.write(host),
            }
        }
        self.probe = Probe::Done;
        true
    }
}
