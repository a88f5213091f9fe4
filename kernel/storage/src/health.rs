//! Asking the drive behind an export how it is.

use core::task::Poll;

use bareib_platform::{BlockDevice, Health};

use crate::{ExportId, Storage};

#[derive(Default)]
pub(crate) struct HealthReading {
    is_wanted: bool,
    last: Option<Health>,
}

impl Storage {
    /// Has the export's drive asked for its health, unless it is being asked already.
    pub fn request_health(&mut self, id: ExportId) {
        self.exports[id.0].health.is_wanted = true;
        (self.wants_health, self.has_progress) = (true, true);
    }

    /// The answer to the last request. It is `None` for a RAM disk, and if the drive did not tell.
    /// A drive that hangs leaves it pending.
    pub fn health(&self, id: ExportId) -> Poll<Option<Health>> {
        let HealthReading { is_wanted, last } = self.exports[id.0].health;
        if is_wanted { Poll::Pending } else { Poll::Ready(last) }
    }

    #[cold]
    pub(crate) fn read_health(&mut self, drives: &mut [impl BlockDevice]) {
        self.wants_health = false;
        for export in self.exports.iter_mut().filter(|it| it.health.is_wanted) {
            let drive = export.disk.as_ref().and_then(|disk| disk.drive);
            match drive.map_or(Poll::Ready(None), |drive| drives[drive].poll_health()) {
                Poll::Pending => self.wants_health = true,
                Poll::Ready(last) => {
                    export.health = HealthReading { is_wanted: false, last };
                    self.has_progress = true;
                }
            }
        }
    }
}
