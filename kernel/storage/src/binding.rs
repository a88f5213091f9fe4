//! Which disk each export stands for.

use bareib_platform::{BlockDevice, DiskInfo, DriveState, NamespaceId};

use crate::export::Disk;
use crate::{Export, Identity, Source};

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
    /// No drive has that place or serial number.
    #[error("there is no such drive")]
    NoDrive,
    /// Several drives have that serial number.
    #[error("more than one drive has that serial number")]
    Ambiguous,
    /// The drive lacks that namespace, or it has a format that cannot be used.
    #[error("the drive has no such namespace that can be used")]
    NoNamespace,
    /// Another writable export names the same namespace.
    #[error("another export could write to the same namespace; add `,ro` to one")]
    TwoWriters,
    /// The drive does not start.
    #[error("the drive has failed")]
    Failed,
    /// After a reset, the drive's serial number or the namespace's size was not the same.
    #[error("the drive has come back as another disk")]
    Changed,
}

/// Gives each export that has no disk the one that it names, and checks those that have one.
pub(crate) fn bind(exports: &mut [Export], drives: &[impl BlockDevice], node: Option<&str>) {
    for index in 0..exports.len() {
        let export = &exports[index];
        let outcome = match (&export.disk, &export.ram) {
            _ if export.access.allow.is_none() => Err(Unavailable::NobodyAllowed),
            (Some(disk), _) => verify(disk, drives).map(|()| None),
            (None, Some(ram)) => node
                .map(|node| Some((None, ram.info(node, export.name()))))
                .ok_or(Unavailable::Starting),
            (None, None) => find(&export.source, drives).and_then(|(drive, info)| {
                let writes_it = |other: &&Export| {
                    !other.is_read_only && place(other, drives) == Some((drive, info.namespace))
                };
                match !export.is_read_only && exports.iter().filter(writes_it).count() > 1 {
                    true => Err(Unavailable::TwoWriters),
                    false => Ok(Some((Some(drive), info.clone()))),
                }
            }),
        };
        let export = &mut exports[index];
        let obstacle = outcome.as_ref().err().copied();
        export.has_news |= core::mem::replace(&mut export.obstacle, obstacle) != obstacle;
        if let Ok(Some((drive, info))) = outcome {
            export.disk = Some(Disk { identity: Identity::of(&info), info, drive });
        }
    }
}

/// The namespace that an export has, or would be given.
fn place(export: &Export, drives: &[impl BlockDevice]) -> Option<(usize, NamespaceId)> {
    match &export.disk {
        Some(disk) => Some((disk.drive?, disk.info.namespace)),
        None => find(&export.source, drives).ok().map(|(drive, info)| (drive, info.namespace)),
    }
}

fn find<'a>(
    source: &Source,
    drives: &'a [impl BlockDevice],
) -> Result<(usize, &'a DiskInfo), Unavailable> {
    let (index, namespace) = match source {
        Source::Position { drive, namespace } => (*drive, namespace),
        Source::Serial { serial, namespace } => (find_serial(serial, drives)?, namespace),
        Source::Ram { .. } => return Err(Unavailable::NoDrive),
    };
    let drive = drives.get(index).ok_or(Unavailable::NoDrive)?;
    match drive.state() {
        DriveState::Ready => {}
        DriveState::Starting => return Err(Unavailable::Starting),
        _ => return Err(Unavailable::Failed),
    }
    let disk = drive.disks().iter().find(|disk| namespace.is_none_or(|it| it == disk.namespace));
    Ok((index, disk.ok_or(Unavailable::NoNamespace)?))
}

/// Waits for every drive, since a twin that starts later would make the choice a matter of luck.
fn find_serial(serial: &str, drives: &[impl BlockDevice]) -> Result<usize, Unavailable> {
    if drives.iter().any(|drive| drive.state() == DriveState::Starting && drive.starts() == 0) {
        return Err(Unavailable::Starting);
    }
    let mut matches = (0..drives.len()).filter(|&index| {
        drives[index].disks().first().is_some_and(|disk| disk.serial.eq_ignore_ascii_case(serial))
    });
    let index = matches.next().ok_or(Unavailable::NoDrive)?;
    matches.next().map_or(Ok(index), |_| Err(Unavailable::Ambiguous))
}

/// Clients keep their idea of a disk through a reset, so it must come back as it was.
fn verify(disk: &Disk, drives: &[impl BlockDevice]) -> Result<(), Unavailable> {
    match disk.drive.map(|index| &drives[index]) {
        Some(drive) if drive.state() == DriveState::Failed => Err(Unavailable::Failed),
        Some(drive) if !drive.disks().contains(&disk.info) => Err(Unavailable::Changed),
        _ => Ok(()),
    }
}
