//! Leaving a drive so that it can lose power: a flush of each namespace, then a normal shutdown.

use core::task::Poll;
use core::time::Duration;

use bareib_platform::{
    BlockDevice, BlockOperation, BlockRequest, DriveState, Instant, PciFunction, Report,
};

use crate::Nvme;
use crate::command::Command;
use crate::driver::Phase;
use crate::queue::IO_QUEUE;

/// No caller has this many requests.
const FLUSH_TAG: u32 = u32::MAX;
const DELETIONS: [fn(u16) -> Command; 2] =
    [Command::delete_submission_queue, Command::delete_completion_queue];
/// For a drive that is not running. It may have writes in its cache, or count an unsafe shutdown.
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// For a drive that does not delete a queue. It is shut down all the same.
const DELETE_TIMEOUT: Duration = Duration::from_secs(2);
/// The stock driver never waits longer, whatever a drive says that it needs.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(60);
const NOT_FLUSHED: &str = "the drive could not be flushed";

#[derive(Clone, Copy, Default)]
pub(crate) struct Shutdown {
    stage: Stage,
    /// How many flushes or deletions the stage has submitted.
    submitted: usize,
    /// For the start, the deletion or the shutdown that is under way.
    deadline: Instant,
    trouble: Option<&'static str>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Flushing,
    /// The drive gets one more attempt. It had failed so often before that.
    Starting {
        failures: u64,
    },
    DeletingQueues,
    Notified,
    Over,
}

impl<P: PciFunction> Nvme<P> {
    /// Makes every write that has completed durable, and stops the drive for good.
    ///
    /// Call this in place of all of [`BlockDevice`], every few milliseconds, until it is ready.
    /// Requests that are outstanding end first, and do not come back. An error says what has not
    /// been done.
    pub fn poll_shutdown(&mut self, now: Instant) -> Poll<Result<(), Report>> {
        match self.shutdown.stage {
            // Nothing has been written to a drive that has never started.
            Stage::Flushing if self.starts == 0 => self.begin_last_start(now),
            Stage::Flushing => self.flush_next(now),
            Stage::Starting { failures } => self.await_start(now, failures),
            Stage::DeletingQueues => self.delete_next(now),
            Stage::Notified => self.await_shutdown(now),
            Stage::Over => {
                self.controller.iter().for_each(|controller| _ = controller.cut_off());
                return Poll::Ready(self.shutdown.trouble.map(Report::new).map_or(Ok(()), Err));
            }
        }
        Poll::Pending
    }

    /// A fault is recovered from as at any other time, so this ends as surely as a request does.
    fn flush_next(&mut self, now: Instant) {
        let losses = self.cache_losses();
        self.poll(now);
        if self.cache_losses() != losses {
            self.shutdown.trouble = Some(NOT_FLUSHED);
        }
        while let Some(completion) = self.next_completion() {
            if completion.tag == FLUSH_TAG && completion.result.is_err() {
                self.shutdown.trouble = Some(NOT_FLUSHED);
            }
        }
        match self.disks.infos.get(self.shutdown.submitted) {
            _ if self.state == DriveState::Failed || self.is_slow_to_recover() => {
                self.shutdown.trouble = Some(NOT_FLUSHED);
                self.begin_last_start(now);
            }
            _ if !self.has_room() || self.requests.with_drive() > 0 => {}
            None => (self.shutdown.stage, self.shutdown.submitted) = (Stage::DeletingQueues, 0),
            Some(disk) => {
                let (tag, namespace, operation) =
                    (FLUSH_TAG, disk.namespace, BlockOperation::Flush);
                self.submit(
                    now,
                    BlockRequest { tag, namespace, operation, buffer: None, buffer_offset: 0 },
                );
                self.shutdown.submitted += 1;
            }
        }
        self.ring();
    }

    fn begin_last_start(&mut self, now: Instant) {
        self.shutdown.stage = Stage::Starting { failures: self.counters().nvme_failures };
        (self.shutdown.submitted, self.shutdown.deadline) = (0, now + START_TIMEOUT);
    }

    fn await_start(&mut self, now: Instant, failures: u64) {
        if self.phase == Phase::Resting {
            self.check_at = now;
        }
        self.poll(now);
        if self.phase == Phase::Running {
            self.shutdown.stage = Stage::DeletingQueues;
        } else if self.controller.is_none()
            || self.counters().nvme_failures > failures
            || now >= self.shutdown.deadline
        {
            self.shutdown.trouble.get_or_insert("the drive did not start, and was not shut down");
            self.shutdown.stage = Stage::Over;
        }
    }

    fn delete_next(&mut self, now: Instant) {
        let Self { controller: Some(controller), bring_up, shutdown, .. } = self else { return };
        bring_up.take_answers(controller);
        if shutdown.submitted > 0 && bring_up.is_outstanding() {
            if now < shutdown.deadline {
                return;
            }
            // A completion queue may not go before its submission queue.
            shutdown.submitted = DELETIONS.len();
        }
        if let Some(deletion) = DELETIONS.get(shutdown.submitted) {
            bring_up.submit(&deletion(IO_QUEUE), controller);
            (shutdown.submitted, shutdown.deadline) =
                (shutdown.submitted + 1, now + DELETE_TIMEOUT);
        } else {
            controller.notify_shutdown();
            (shutdown.stage, shutdown.deadline) = (Stage::Notified, now + SHUTDOWN_TIMEOUT);
        }
    }

    fn await_shutdown(&mut self, now: Instant) {
        let Self { controller: Some(controller), shutdown, .. } = self else { return };
        match controller.is_shut_down() {
            Ok(false) if now < shutdown.deadline => return,
            Ok(true) => {}
            _ => _ = shutdown.trouble.get_or_insert("the drive did not finish its shutdown"),
        }
        shutdown.stage = Stage::Over;
    }
}
