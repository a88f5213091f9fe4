//! The CPU time of the threads that do the work of the cards and the fabric.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Meter(Mutex<Threads>);

#[derive(Default)]
struct Threads {
    /// The scheduler's statistics of each thread that has been metered, until its work ends.
    running: Vec<Option<io::Result<File>>>,
    ended: Duration,
}

fn used(statistics: &io::Result<File>) -> io::Result<Duration> {
    let statistics = statistics.as_ref().map_err(|cause| io::Error::other(cause.to_string()))?;
    let mut line = [0; 64];
    let bytes = statistics.read_at(&mut line, 0)?;
    let line = String::from_utf8_lossy(&line[..bytes]);
    let nanoseconds = line.split(' ').next().unwrap_or_default().parse();
    nanoseconds.map(Duration::from_nanos).map_err(io::Error::other)
}

impl Meter {
    /// Does `work`, which is to be all that the calling thread ever does.
    pub(super) fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let place = {
            let running = &mut self.0.lock().running;
            running.push(Some(File::open("/proc/thread-self/schedstat")));
            running.len() - 1
        };
        let outcome = work();
        let threads = &mut *self.0.lock();
        // Statistics that cannot be read stay in the list, so that `total` says why.
        if let Some(Ok(time)) = threads.running[place].as_ref().map(used) {
            threads.ended += time;
            threads.running[place] = None;
        }
        outcome
    }

    pub(super) fn total(&self) -> io::Result<Duration> {
        let threads = self.0.lock();
        Ok(threads.ended + threads.running.iter().flatten().map(used).sum::<io::Result<_>>()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_counts_while_it_runs_and_after_it_has_ended() {
        const BUSY: Duration = Duration::from_millis(5);
        let meter = Meter::default();
        assert_eq!(meter.total().unwrap(), Duration::ZERO);
        std::thread::scope(|scope| {
            scope.spawn(|| meter.run(|| while meter.total().unwrap() < BUSY {}));
        });
        let total = meter.total().unwrap();
        assert!(total >= BUSY);
        assert_eq!(meter.total().unwrap(), total);
    }
}
