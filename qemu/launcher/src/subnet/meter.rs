//! The CPU time of one thread, for other threads to read.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

/// Holds the thread's folder under `/proc`, once it has started.
#[derive(Default)]
pub(super) struct Meter(OnceLock<io::Result<PathBuf>>);

impl Meter {
    pub(super) fn attach_to_this_thread(&self) {
        self.0.get_or_init(|| Path::new("/proc/thread-self").canonicalize());
    }

    /// What the thread has used since it started. It must not have ended.
    pub(super) fn total(&self) -> io::Result<Duration> {
        let folder = self.0.wait().as_ref().map_err(io::Error::kind)?;
        let statistics = std::fs::read_to_string(folder.join("schedstat"))?;
        let nanoseconds = statistics.split(' ').next().unwrap_or_default().parse();
        nanoseconds.map(Duration::from_nanos).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn the_work_of_the_attached_thread_is_seen_from_another() {
        const BUSY: Duration = Duration::from_millis(20);
        let (meter, meeting) = (Meter::default(), Barrier::new(2));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                meter.attach_to_this_thread();
                while meter.total().is_ok_and(|total| total < BUSY) {}
                meeting.wait();
                meeting.wait();
            });
            meeting.wait();
            let total = meter.total();
            meeting.wait();
            assert!(total.unwrap() >= BUSY);
        });
    }
}
