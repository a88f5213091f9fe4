//! How each drive is: asking it regularly, on its own events, and for an NVMe host.

use core::task::Poll;
use core::time::Duration;

use bareib_platform::{BlockDevice, DiskInfo, DriveState, Health, Instant};

use crate::{ExportId, Storage};

/// The most drives of one machine.
pub const MAX_DRIVES: usize = 24;

/// Wear and temperature change slowly, and a drive announces what is urgent.
const READING_INTERVAL: Duration = Duration::from_secs(60);

/// What is known about one drive.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DriveReport {
    /// Whether it takes requests.
    pub state: DriveState,
    /// The first of its disks, which has its model and serial number, once it has started.
    pub disk: Option<DiskInfo>,
    /// How many disks it has.
    pub disks: usize,
    /// Their size together.
    pub bytes: u64,
    /// The last that it has said about its health.
    pub health: Option<Health>,
    is_wanted: bool,
    /// Whether `health` is the answer to the last question.
    has_answered: bool,
    /// Whether the log has yet to tell of other critical warnings.
    has_new_warnings: bool,
}

impl Storage {
    /// Every drive, in PCI order.
    pub fn drives(&self) -> &[DriveReport] {
        &self.drives
    }

    /// The next drive whose critical warnings have changed since it was last returned.
    #[inline]
    pub fn next_drive_warning(&mut self) -> Option<(usize, Health)> {
        let index = self.drives.iter().position(|it| it.has_new_warnings)?;
        self.drives[index].has_new_warnings = false;
        Some((index, self.drives[index].health?))
    }

    /// Has the export's drive asked for its health, unless it is being asked already.
    pub fn request_health(&mut self, id: ExportId) {
        if let Some(drive) = self.exports[id.0].drive() {
            self.drives[drive].is_wanted = true;
        }
        (self.wants_health, self.has_progress) = (true, true);
    }

    /// The answer to the last request. It is `None` for a RAM disk, and if the drive did not tell.
    /// A drive that hangs leaves it pending until it is reset.
    pub fn health(&self, id: ExportId) -> Poll<Option<Health>> {
        match self.exports[id.0].drive().map(|drive| &self.drives[drive]) {
            Some(report) if report.is_wanted => Poll::Pending,
            report => Poll::Ready(report.filter(|it| it.has_answered).and_then(|it| it.health)),
        }
    }

    /// For when a drive's state or its disks may have changed.
    #[cold]
    pub(crate) fn review_drives(&mut self, drives: &[impl BlockDevice]) {
        let unknown = DriveReport {
            state: DriveState::Starting,
            disk: None,
            disks: 0,
            bytes: 0,
            health: None,
            is_wanted: false,
            has_answered: false,
            has_new_warnings: false,
        };
        self.drives.resize(drives.len(), unknown).expect("there are no more drives than that");
        for (report, drive) in self.drives.iter_mut().zip(drives) {
            let was_ready =
                core::mem::replace(&mut report.state, drive.state()) == DriveState::Ready;
            report.is_wanted |= !was_ready && report.state == DriveState::Ready;
            self.wants_health |= report.is_wanted;
            if let disks @ [first, ..] = drive.disks() {
                (report.disk, report.disks) = (Some(first.clone()), disks.len());
                report.bytes = disks.iter().map(DiskInfo::bytes).fold(0, u64::saturating_add);
            }
        }
    }

    #[inline]
    pub(crate) fn poll_health(&mut self, now: Instant, drives: &mut [impl BlockDevice]) {
        let is_due = self.health_due.is_some_and(|at| at <= now);
        if is_due || self.wants_health || drives.iter().any(BlockDevice::has_health_event) {
            self.read_health(now, drives, is_due);
        }
    }

    #[cold]
    fn read_health(&mut self, now: Instant, drives: &mut [impl BlockDevice], is_due: bool) {
        self.wants_health = false;
        self.health_due.take_if(|_| is_due);
        for (report, drive) in self.drives.iter_mut().zip(drives) {
            report.is_wanted |= is_due || drive.has_health_event();
            if !report.is_wanted {
                continue;
            }
            let Poll::Ready(answer) = drive.poll_health() else {
                self.wants_health = true;
                continue;
            };
            let warnings = |health: Option<Health>| health.map_or(0, |it| it.critical_warnings);
            let health = answer.or(report.health);
            report.has_new_warnings |= warnings(health) != warnings(report.health);
            (report.health, report.has_answered, report.is_wanted) =
                (health, answer.is_some(), false);
            self.health_due.get_or_insert(now + READING_INTERVAL);
            self.has_progress = true;
        }
    }
}
