//! Which disk each export stands for.

use bareib_platform::{BlockDevice, DiskInfo, DriveState, Lba, NamespaceId};

use crate::export::Disk;
use crate::{Export, ExportId, Identity, Source};

/// Why an export is not served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// It has no `allow=`.
    #[error("no client is allowed; set allow=")]
    NobodyAllowed,
    /// Its drive, or one that may be it, has not finished starting.
    #[error("the drive is starting")]
    Starting,
    /// No drive has that position or serial number.
    #[error("there is no such drive")]
    NoDrive,
    /// Several drives have that serial number.
    #[error("more than one drive has that serial number")]
    Ambiguous,
    /// The drive lacks that namespace, or it has a format that cannot be used.
    #[error("the drive has no such namespace that can be used")]
    NoNamespace,
    /// It is writable, and names its drive by a position that another drive could take.
    #[error("a writable export must name its drive by serial number")]
    NeedsSerial,
    /// It is writable, and does not say which of its drive's namespaces it means.
    #[error("the drive has several namespaces, and a writable export must name one")]
    NeedsNamespace,
    /// Another writable export names the same namespace.
    #[error("another export could write to the same namespace; add `,ro` to one")]
    TwoWriters,
    /// The drive does not start.
    #[error("the drive has failed")]
    Failed,
    /// After a reset, the drive's serial number or the namespace's size was not the same.
    #[error("the drive has come back as another disk")]
    Changed,
    /// Its namespace holds a pool, whose records and volumes no client may reach as raw blocks.
    #[error("its namespace is a pool's")]
    IsPool,
    /// A pool's namespace has no room for a volume.
    #[error("the namespace is smaller than 11 MiB")]
    TooSmall,
    /// A volume has the name of an export, or of another pool's volume.
    #[error("an export or another pool's volume has the same name")]
    NameTaken,
    /// A volume's settings do not go with those of this node.
    #[error("its settings contradict the node's; `volume set` names the conflict")]
    Contradictory,
    /// The volume is being deleted, or has been.
    #[error("it has been deleted")]
    Deleted,
}

/// The drives, as exports look for them.
pub(crate) struct Drives<'a, D> {
    pub(crate) all: &'a [D],
    /// Whether a serial number is looked up only once every drive has started. That is so for the
    /// first seconds, so that two drives with one number are noticed before either is written.
    pub(crate) awaits_all: bool,
}

/// Gives each export that has no disk the one that it names, and checks those that have one. Those
/// that are not listed are the namespaces of pools.
pub(crate) fn bind(
    exports: &mut [Export],
    drives: &Drives<'_, impl BlockDevice>,
    node: Option<&str>,
) {
    for index in 0..exports.len() {
        let outcome = match (&exports[index].disk, &exports[index].ram) {
            _ if exports[index].is_listed && exports[index].access.allow.is_none() => {
                Err(Unavailable::NobodyAllowed)
            }
            (Some(disk), _) => drives.verify(&exports[index].source, disk),
            (None, Some(_)) => bind_ram(&mut exports[index], node),
            (None, None) => bind_drive(exports, index, drives),
        };
        let (export, obstacle) = (&mut exports[index], outcome.err());
        export.has_changed |= core::mem::replace(&mut export.obstacle, obstacle) != obstacle;
    }
}

fn bind_ram(export: &mut Export, node: Option<&str>) -> Result<(), Unavailable> {
    let (ram, node) = export.ram.as_ref().zip(node).ok_or(Unavailable::Starting)?;
    let info = ram.info(node, export.name());
    let identity = Identity::of(&info, None);
    export.disk = Some(Disk {
        info,
        identity,
        drive: None,
        start: Lba(0),
        is_numbered: false,
        cache_losses: 0,
    });
    Ok(())
}

fn bind_drive(
    exports: &mut [Export],
    index: usize,
    drives: &Drives<'_, impl BlockDevice>,
) -> Result<(), Unavailable> {
    exports[index].proper_source = None;
    // Or a twin could be bound before the export that it is the twin of can be told.
    if drives.is_waiting() && exports.iter().any(|it| matches!(it.source, Source::Serial { .. })) {
        return Err(Unavailable::Starting);
    }
    let (drive, info) = drives.find(&exports[index].source)?;
    let disks = drives.all[drive].disks();
    // By its name, so that it holds even while the pool cannot tell which drive it has.
    let is_meant = |pool: &Export| {
        matches!(&pool.source, Source::Serial { serial, namespace }
            if serial.eq_ignore_ascii_case(&info.serial)
                && namespace.is_none_or(|id| id == info.namespace))
    };
    if exports[index].is_listed && exports.iter().any(|it| !it.is_listed && is_meant(it)) {
        return Err(Unavailable::IsPool);
    }
    let is_writable = !exports[index].is_read_only;
    let vagueness = match exports[index].source {
        Source::Position { .. } => Some(Unavailable::NeedsSerial),
        Source::Serial { namespace: None, .. } if disks.len() > 1 => {
            Some(Unavailable::NeedsNamespace)
        }
        _ => None,
    };
    if let Some(obstacle) = vagueness.filter(|_| is_writable) {
        let proper =
            Source::Serial { serial: info.serial.clone(), namespace: Some(info.namespace) };
        exports[index].proper_source = (!info.serial.is_empty()).then_some(proper);
        return Err(obstacle);
    }
    let sharers = || {
        let alike = exports.iter().filter(|it| it.is_listed == exports[index].is_listed);
        alike.filter(|it| drives.position(it) == Some((drive, info.namespace)))
    };
    if is_writable && sharers().filter(|it| !it.is_read_only).count() > 1 {
        return Err(Unavailable::TwoWriters);
    }
    let principal: Option<ExportId> = sharers().min_by_key(|it| it.is_read_only).map(Export::id);
    let twin_of = principal.filter(|it| it.index() != index);
    let fence = twin_of.map(|it| exports[it.index()].fence.clone()).unwrap_or_default();
    let export = &mut exports[index];
    (export.twin_of, export.fence) = (twin_of, fence);
    export.disk = Some(Disk {
        identity: Identity::of(info, twin_of.map(|_| export.name())),
        info: info.clone(),
        drive: Some(drive),
        start: Lba(0),
        is_numbered: disks[0].namespace != info.namespace,
        cache_losses: drives.all[drive].cache_losses(),
    });
    Ok(())
}

impl<'a, D: BlockDevice> Drives<'a, D> {
    fn is_any_unknown(&self) -> bool {
        self.all.iter().any(|drive| drive.state() == DriveState::Starting && drive.starts() == 0)
    }

    fn is_waiting(&self) -> bool {
        self.awaits_all && self.is_any_unknown()
    }

    /// The namespace that an export has, or that it names.
    fn position(&self, export: &Export) -> Option<(usize, NamespaceId)> {
        match &export.disk {
            Some(disk) => Some((disk.drive?, disk.info.namespace)),
            None => self.find(&export.source).ok().map(|(drive, info)| (drive, info.namespace)),
        }
    }

    fn find(&self, source: &Source) -> Result<(usize, &'a DiskInfo), Unavailable> {
        let (index, namespace) = match source {
            Source::Position { drive, namespace } => (*drive, namespace),
            Source::Serial { serial, namespace } => (self.find_serial(serial)?, namespace),
            Source::Ram { .. } | Source::Pool(_) => return Err(Unavailable::NoDrive),
        };
        let drive = self.all.get(index).ok_or(Unavailable::NoDrive)?;
        match drive.state() {
            DriveState::Ready => {}
            DriveState::Starting => return Err(Unavailable::Starting),
            _ => return Err(Unavailable::Failed),
        }
        let disk = drive.disks().iter().find(|it| namespace.is_none_or(|id| id == it.namespace));
        Ok((index, disk.ok_or(Unavailable::NoNamespace)?))
    }

    fn find_serial(&self, serial: &str) -> Result<usize, Unavailable> {
        let mut matches = (0..self.all.len()).filter(|&index| {
            let first = self.all[index].disks().first();
            first.is_some_and(|disk| disk.serial.eq_ignore_ascii_case(serial))
        });
        match (matches.next(), matches.next()) {
            (Some(index), None) => Ok(index),
            (Some(_), Some(_)) => Err(Unavailable::Ambiguous),
            (None, _) if self.is_any_unknown() => Err(Unavailable::Starting),
            (None, _) => Err(Unavailable::NoDrive),
        }
    }

    /// Clients keep their idea of a disk through a reset, so it must come back as it was.
    fn verify(&self, source: &Source, disk: &Disk) -> Result<(), Unavailable> {
        match (disk.drive.map(|index| &self.all[index]), source) {
            (Some(drive), _) if drive.state() == DriveState::Failed => Err(Unavailable::Failed),
            (Some(drive), _) if !drive.disks().contains(&disk.info) => Err(Unavailable::Changed),
            // A slow drive may have turned out to have the same number.
            (_, Source::Serial { serial, .. }) => self.find_serial(serial).map(drop),
            _ => Ok(()),
        }
    }
}
