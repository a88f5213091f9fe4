//! The stages of the poll loop that move requests to and from the drives.

use core::time::Duration;

use bareib_platform::{
    BlockCompletion, BlockDevice, BlockError, BlockOperation, BlockRequest, DriveState, Instant,
    earliest,
};

use crate::binding::{self, Drives};
use crate::job::shifted;
use crate::pool::{Pool, Saved};
use crate::{Export, IoError, Operation, Storage};

/// The most completions that one pass takes from a drive.
const COMPLETION_BUDGET: usize = 256;
/// What one pass may spend on one export, in bytes that the CPU copies or zeroes for a RAM disk.
const EXPORT_BUDGET_BYTES: usize = 1 << 20;
/// What each piece counts for beside those.
const PIECE_COST_BYTES: usize = 4 << 10;
/// How long after the start exports wait for every drive. Most take under two seconds.
const START_GRACE: Duration = Duration::from_secs(3);
/// How long a SCSI or NVMe command waits for a drive's reset before it is answered as not ready. That is
/// well within an initiator's timeout, and the initiator sends it again. NBD has no such answer.
const HOLD_LIMIT: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

impl Storage {
    /// Advances the drives, and takes in what they have finished. They must be the same, in the same
    /// order, at every call.
    pub fn collect(&mut self, now: Instant, drives: &mut [impl BlockDevice]) {
        let (mut summary, mut is_any_starting) = (0_u64, false);
        self.now = now;
        for drive in &mut *drives {
            drive.poll(now);
        }
        // A loss counts before any flush that followed it.
        let losses = drives.iter().map(BlockDevice::cache_losses).sum();
        if core::mem::replace(&mut self.cache_losses_seen, losses) != losses {
            self.note_cache_losses(now, drives);
        }
        for drive in &mut *drives {
            for _ in 0..COMPLETION_BUDGET {
                let Some(piece) = drive.next_completion() else { break };
                if let Some(piece) = self.mirror_piece(now, piece, drive) {
                    self.finish_piece(now, piece);
                }
            }
            is_any_starting |= drive.state() == DriveState::Starting;
            // Every change makes this larger, so no two can cancel out.
            summary += 3 * drive.starts()
                + match drive.state() {
                    DriveState::Ready => 0,
                    DriveState::Starting => 1,
                    _ => 2,
                };
        }
        let awaits_all = now < *self.awaits_drives.get_or_insert(now + START_GRACE);
        summary += u64::from(!awaits_all);
        if self.drives_seen.replace(summary) != Some(summary) {
            let (fixed, node) = (&mut self.exports[..self.fixed_exports], self.node.as_deref());
            binding::bind(fixed, &Drives { all: drives, awaits_all }, node);
            self.review_drives(drives);
            self.review_volumes();
        }
        self.poll_health(now, drives);
        self.poll_pools(now);
        // The last sweep notes that the resets are over.
        if self.sweep_at.map_or(is_any_starting, |at| now >= at || !is_any_starting) {
            self.sweep_at = is_any_starting.then_some(now + SWEEP_INTERVAL);
            self.sweep(now, drives);
        }
    }

    /// When [`collect`](Self::collect) or [`next_notice`](Self::next_notice) is due, even if no
    /// drive is.
    #[inline]
    pub fn poll_at(&self) -> Option<Instant> {
        let retry_at = earliest(self.pools.iter().map(Pool::retry_at));
        earliest([self.sweep_at, self.journal.fences_due, self.health_due, retry_at])
    }

    /// Ends the jobs that are not to wait any longer for a drive's reset.
    #[cold]
    fn sweep(&mut self, now: Instant, drives: &[impl BlockDevice]) {
        for export in 0..self.exports.len() {
            let drive = self.exports[export].disk.as_ref().and_then(|disk| disk.drive);
            if drive.is_none_or(|drive| drives[drive].state() != DriveState::Starting) {
                self.exports[export].resetting_since = None;
                continue;
            }
            let since = *self.exports[export].resetting_since.get_or_insert(now);
            // Once it has begun to write, a second try would compare against its own data.
            let Export { exclusive, pieces_in_flight, .. } = self.exports[export];
            let is_idle = |index: &u32| {
                pieces_in_flight == 0
                    && self.jobs[*index as usize].as_ref().is_some_and(|it| !it.is_writing())
            };
            if exclusive.filter(is_idle).is_some_and(|index| self.defer_if_due(now, since, index)) {
                self.exports[export].exclusive = None;
            }
            for _ in 0..self.exports[export].waiting.len() {
                let index = self.exports[export].waiting.pop().expect("it has been counted");
                if !self.defer_if_due(now, since, index) {
                    self.exports[export].waiting.push(index).expect("it has just left");
                }
            }
        }
    }

    /// Returns whether it has ended the job.
    fn defer_if_due(&mut self, now: Instant, resetting_since: Instant, index: u32) -> bool {
        let job = self.jobs[index as usize].as_mut().expect("the job exists");
        let slot = &self.slots[job.client];
        let is_late = now - job.submitted_at.max(resetting_since) >= HOLD_LIMIT;
        let is_due = slot.is_cancelled || (slot.can_retry() && is_late);
        if is_due {
            job.result = Some(Err(BlockError::NotReady.into()));
            self.counters.storage_requests_deferred += u64::from(!slot.is_cancelled);
            self.hand_over(index);
        }
        is_due
    }

    /// Hands the drives what has been submitted, with one doorbell each.
    ///
    /// Returns whether transports should be polled again at once, because operations have ended or
    /// buffers have become free since the last call.
    pub fn dispatch(&mut self, now: Instant, drives: &mut [impl BlockDevice]) -> bool {
        // Exports of one drive take turns at its queue.
        let first = self.busy.first_from(self.turn + 1).or_else(|| self.busy.first_from(0));
        self.turn = first.unwrap_or(self.turn);
        for range in [self.turn..self.exports.len(), 0..self.turn] {
            let mut from = range.start;
            while let Some(export) = self.busy.first_from(from).filter(|&it| it < range.end) {
                self.start_pieces(now, export, drives);
                from = export + 1;
            }
        }
        drives.iter_mut().for_each(BlockDevice::ring);
        core::mem::take(&mut self.has_progress)
    }

    /// An export whose [`summary`](Export::summary) has changed since it was last returned, or the
    /// namespace of [a pool](Self::pool_on) whose status has.
    #[inline]
    pub fn next_changed(&mut self) -> Option<&Export> {
        core::mem::take(&mut self.has_changed_export).then_some(())?;
        let export = self.exports.iter_mut().find(|export| export.has_changed)?;
        (export.has_changed, self.has_changed_export) = (false, true);
        Some(export)
    }

    #[inline]
    fn start_pieces(&mut self, now: Instant, export: usize, drives: &mut [impl BlockDevice]) {
        let mut spent_bytes = 0;
        while let Some(bytes) = self.start_piece(now, export, drives) {
            spent_bytes += PIECE_COST_BYTES + bytes;
            if spent_bytes >= EXPORT_BUDGET_BYTES {
                self.has_progress = true;
                return;
            }
        }
        if self.exports[export].waiting.is_empty() && self.exports[export].exclusive.is_none() {
            self.busy.remove(export);
        }
    }

    /// Gives a piece back, unless it is a write to a volume that is being moved. That goes to the new
    /// place at once, so that nothing can come between the two.
    #[inline]
    fn mirror_piece(
        &mut self,
        now: Instant,
        piece: BlockCompletion,
        drive: &mut impl BlockDevice,
    ) -> Option<BlockCompletion> {
        let job =
            self.jobs[piece.tag as usize].as_mut().expect("a drive returns only what it was given");
        let Some((operation, buffer_offset)) = job.mirror.take().filter(|_| piece.result.is_ok())
        else {
            return Some(piece);
        };
        if !drive.has_room() {
            return Some(BlockCompletion { result: Err(BlockError::NotReady), ..piece });
        }
        let export = &self.exports[self.slots[job.client].export.expect("it has a job").0];
        let (namespace, BlockCompletion { tag, buffer, .. }) = (export.disk()?.namespace, piece);
        drive.submit(now, BlockRequest { tag, namespace, operation, buffer, buffer_offset });
        None
    }

    /// Moves the export's next job on, if it can be. Returns how many bytes the CPU has touched.
    fn start_piece(
        &mut self,
        now: Instant,
        export: usize,
        drives: &mut [impl BlockDevice],
    ) -> Option<usize> {
        let export = &mut self.exports[export];
        let index = export.exclusive.or_else(|| export.waiting.front().copied())?;
        let (job, disk) = (self.jobs[index as usize].as_mut()?, export.disk.as_ref()?);
        if export.is_held || (job.is_exclusive() && export.pieces_in_flight > 0) {
            return None;
        }
        let slot = &self.slots[job.client];
        // A reservation stops what was submitted before it, too.
        let refusal = match export.obstacle.is_some() || slot.is_cancelled {
            true => Err(BlockError::Unavailable.into()),
            false if job.operation != Operation::Drain => export.check_fence(job.operation, slot),
            false => match export.saved {
                Saved::Yes => Ok(()),
                Saved::Failed => Err(BlockError::Device.into()),
                Saved::No | Saved::UnderWay => return None,
            },
        };
        let is_over = refusal.is_err() || job.operation == Operation::Drain;
        let drive = disk.drive.map(|drive| &mut drives[drive]);
        let must_wait = drive.as_ref().is_some_and(|drive| !drive.has_room())
            || (job.needs_spare(&disk.info) && export.spare.is_none());
        if must_wait && !is_over {
            return None;
        }
        if export.exclusive.is_none() {
            export.waiting.pop();
            export.exclusive = job.is_exclusive().then_some(index);
        }
        if is_over {
            job.result = Some(refusal);
            self.end(now, index);
            return Some(0);
        }
        let mut request = job.next_piece(index, &disk.info, &mut export.spare);
        if let Some(start) = export.mirror
            && !matches!(request.operation, BlockOperation::Read(_) | BlockOperation::Flush)
        {
            job.mirror = Some((shifted(request.operation, start), request.buffer_offset));
            (job.is_mirrored, self.mirrored_pieces) = (true, self.mirrored_pieces + 1);
        }
        request.operation = shifted(request.operation, disk.start);
        job.mark = export.unflushed.mark();
        job.first_mark.get_or_insert(job.mark);
        export.pieces_in_flight += 1;
        if let Some(drive) = drive {
            drive.submit(now, request);
            return Some(0);
        }
        let bytes = match request.operation {
            BlockOperation::Read(extent)
            | BlockOperation::Deallocate(extent)
            | BlockOperation::Write { extent, .. }
            | BlockOperation::WriteZeroes { extent, .. } => {
                extent.blocks as usize * disk.info.block_bytes
            }
            _ => 0,
        };
        let piece = export.ram.as_mut()?.perform(request);
        self.finish_piece(now, piece);
        Some(bytes)
    }

    fn finish_piece(&mut self, now: Instant, mut piece: BlockCompletion) {
        let index = piece.tag;
        let job =
            self.jobs[index as usize].as_mut().expect("a drive returns only what it was given");
        let export = &mut self.exports[self.slots[job.client].export.expect("it has a job").0];
        export.pieces_in_flight -= 1;
        self.mirrored_pieces -= usize::from(core::mem::take(&mut job.is_mirrored));
        if piece.result == Err(BlockError::Medium)
            && export.access.write_fault_is_no_space == Some(true)
            && job.is_writing()
        {
            piece.result = Err(BlockError::NoSpace);
        }
        let (outcome, was_flush) = (piece.result, job.is_flushing());
        job.finish_piece(
            piece,
            &export.disk.as_ref().expect("it has a job").info,
            &mut export.spare,
        );
        let is_over = job.result.is_some();
        if !is_over && !job.is_exclusive() {
            // At the back, so that a long job holds nobody up.
            export.waiting.push(index).expect("the queue has room for every job");
            self.busy.insert(export.id().0);
        }
        self.note_piece(now, index, was_flush, outcome);
        if is_over {
            self.end(now, index);
        }
    }

    fn end(&mut self, now: Instant, index: u32) {
        let job = self.jobs[index as usize].as_ref().expect("the job exists");
        let slot = &mut self.slots[job.client];
        let export = &mut self.exports[slot.export.expect("it has a job").0];
        export.exclusive.take_if(|&mut holder| holder == index);
        let block_bytes = export.disk().map_or(0, |disk| disk.block_bytes as u64);
        let bytes = match job.result {
            Some(Ok(())) => Some(match job.operation.part() {
                Some(part) => part.bytes.into(),
                None => job.operation.extent().blocks * block_bytes,
            }),
            Some(Err(IoError::Miscompare(_) | IoError::Reserved | IoError::Protected)) => Some(0),
            _ => None,
        };
        if let (Some(bytes), Some(Ok(()))) = (bytes, job.result) {
            slot.traffic.record(job.operation, bytes);
        }
        // Giving up the rest of a departed client's work is no error of the drive's.
        if bytes.is_some() || !slot.is_cancelled {
            export.statistics.record(job.operation, bytes, now - job.submitted_at);
        }
        self.hand_over(index);
    }
}
