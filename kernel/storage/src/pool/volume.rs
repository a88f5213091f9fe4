//! Volumes as exports: taking them into service, and keeping their clients to their rules.

use bareib_platform::Lba;

use super::records::Record;
use crate::config::check_rules;
use crate::export::Disk;
use crate::{
    Access, Export, ExportId, Identity, Source, Statistics, Storage, Transports, Unavailable,
    VolumeSettings,
};

/// A volume's spare buffer. There are many, and few clients compare blocks or write parts of one.
pub(crate) const SPARE_BYTES: usize = 16 << 10;

/// Whether an export's reservations are as durable as they can be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Saved {
    Yes,
    No,
    UnderWay,
    Failed,
}

/// What an export has because it is a volume.
pub struct Volume {
    pub(super) pool: usize,
    pub(super) record: Record,
}

impl Volume {
    /// Its number in the pool's GPT, as in Linux's `/dev/nvme0n1p2`.
    pub fn partition(&self) -> u8 {
        self.record.partition
    }

    /// The settings in which it differs from the node.
    pub fn settings(&self) -> &VolumeSettings {
        &self.record.settings
    }
}

impl Export {
    pub(super) fn is_in_pool(&self, index: usize) -> bool {
        self.volume().is_some_and(|it| it.pool == index)
    }
}

impl Storage {
    /// Every volume of the pools that have been read, served or not.
    pub fn volumes(&self) -> impl Iterator<Item = &Export> + Clone {
        self.volume_slots().iter().filter(|it| it.volume().is_some())
    }

    /// A count that rises whenever a volume may have come or gone, or has got other rules.
    #[inline]
    pub fn volume_changes(&self) -> u64 {
        self.volume_changes
    }

    fn volume_slots(&self) -> &[Export] {
        &self.exports[self.fixed_exports..]
    }

    /// The places in the table of exports that a new volume can have.
    pub(super) fn vacancies(&self) -> impl Iterator<Item = ExportId> {
        let promised = self.change.as_ref().and_then(|it| it.volume);
        let unused = self.volume_slots().iter().filter(|it| it.volume().is_none()).map(Export::id);
        unused.filter(move |&id| {
            Some(id) != promised && self.slots.iter().all(|slot| slot.export != Some(id))
        })
    }

    /// Fills a vacancy, whose reservations have been set.
    pub(super) fn open_volume(&mut self, id: ExportId, pool: usize, record: Record) {
        let namespace = self.pool(pool).namespace();
        let whole = namespace.disk.clone().expect("it has been bound");
        let source = Source::Pool(namespace.name.clone());
        let export = &mut self.exports[id.0];
        export.disk = Some(Disk { identity: Identity::of_volume(record.guid), ..whole });
        (export.name, export.source, export.saved) = (record.name.clone(), source, Saved::Yes);
        (export.statistics, export.fence) = (Statistics::default(), Default::default());
        export.fence.reservation = export.reservations.for_strangers();
        (export.has_fence_changed, export.obstacle) =
            (export.fence.is_up(), Some(Unavailable::Starting));
        export.unflushed.clear();
        export.volume = Some(Volume { pool, record });
        self.journal.fences_due.get_or_insert_default();
        self.apply_record(id);
    }

    /// Makes a volume's export what its record says, and ends the sessions that it no longer allows.
    pub(super) fn apply_record(&mut self, id: ExportId) {
        let export = &mut self.exports[id.0];
        let record = &export.volume.as_ref().expect("it is a volume").record;
        let disk = export.disk.as_mut().expect("a volume has a disk");
        let block_bytes = disk.info.block_bytes as u64;
        (disk.start, disk.info.blocks) =
            (Lba(record.start_byte / block_bytes), record.bytes / block_bytes);
        let rules = record.settings.rules();
        let old = core::mem::replace(&mut export.access, rules.access.over(&self.common));
        export.via = rules.via.unwrap_or_else(|| export.access.safe_transports());
        (export.is_read_only, export.has_changed) = (rules.is_read_only, true);
        export.rules_version += 1;

        let unproven = newly_guarded(&old, &export.access);
        for slot in self.slots.iter_mut().filter(|it| it.export == Some(id)) {
            let Some(peer) = slot.peer.filter(|_| !slot.transport.is_empty()) else { continue };
            // NBD has no name to check, and is served beside `hosts=` only if `via=` says so.
            let host = if slot.host.is_empty() { Ok(()) } else { export.admits_host(&slot.host) };
            if export.admits(slot.transport, peer).and(host).is_err() {
                slot.revoke("its access to the volume has been taken away");
            } else if unproven.intersects(slot.transport) {
                slot.revoke("the volume has another secret");
            }
        }
    }

    /// Works out which volumes are served, and has the transports look at them again.
    pub(crate) fn review_volumes(&mut self) {
        for index in self.fixed_exports..self.exports.len() {
            let export = &self.exports[index];
            let obstacle = export
                .volume()
                .map_or(Some(Unavailable::Deleted), |volume| self.obstacle_of(export, volume));
            let export = &mut self.exports[index];
            export.is_listed = export.volume.is_some() && obstacle != Some(Unavailable::NameTaken);
            let has_changed = core::mem::replace(&mut export.obstacle, obstacle) != obstacle;
            export.has_changed =
                (export.has_changed || has_changed) && obstacle != Some(Unavailable::Deleted);
        }
        (self.changes, self.volume_changes) = (self.changes + 1, self.volume_changes + 1);
        (self.has_progress, self.has_changed_export, self.has_pool_work) = (true, true, true);
    }

    fn obstacle_of(&self, export: &Export, volume: &Volume) -> Option<Unavailable> {
        let (access, via) = (&export.access, Some(export.via));
        if self.change.as_ref().is_some_and(|it| it.deletes(export.id())) {
            Some(Unavailable::Deleted)
        } else if self.namesakes(&export.name).any(|it| it.id() != export.id()) {
            // Neither may win by being read first, or the name would be another disk at each boot.
            Some(Unavailable::NameTaken)
        } else if check_rules(&export.name, access, via, [access].into_iter()).is_err() {
            Some(Unavailable::Contradictory)
        } else if access.allow.is_none() {
            Some(Unavailable::NobodyAllowed)
        } else {
            self.pool(volume.pool).namespace().obstacle
        }
    }

    /// The exports and volumes that a client could not tell from one called `name`.
    pub(super) fn namesakes<'a>(
        &'a self,
        name: &'a crate::ExportName,
    ) -> impl Iterator<Item = &'a Export> {
        let raw = self.exports[..self.fixed_exports].iter().filter(|it| it.is_listed);
        raw.chain(self.volumes()).filter(|it| it.name.resembles(name))
    }
}

/// The transports whose clients have not proved the secret that they would have to now.
fn newly_guarded(old: &Access, new: &Access) -> Transports {
    let mut transports = Transports::empty();
    transports.set(Transports::SCSI, new.chap.is_some() && new.chap != old.chap);
    transports.set(Transports::NVME, new.dhchap.is_some() && new.dhchap != old.dhchap);
    transports
}
