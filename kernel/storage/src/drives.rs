//! The stages of the poll loop that move requests to and from the drives.

use bareib_platform::{
    BlockCompletion, BlockDevice, BlockError, BlockOperation, DriveState, Instant,
};

use crate::{Export, IoError, Storage, binding};

/// The most completions that one pass takes from a drive.
const COMPLETION_BUDGET: usize = 256;
/// What one pass may spend on one export, in bytes that the CPU copies or zeroes for a RAM disk.
const EXPORT_BUDGET_BYTES: usize = 1 << 20;
/// What each piece counts for beside those.
const PIECE_COST_BYTES: usize = 4 << 10;

impl Storage {
    /// Advances the drives, and takes in what they have finished. They must be the same, in the same
    /// order, at every call.
    pub fn collect(&mut self, now: Instant, drives: &mut [impl BlockDevice]) {
        let mut summary = 0_u64;
        for drive in &mut *drives {
            drive.poll(now);
            for _ in 0..COMPLETION_BUDGET {
                let Some(piece) = drive.next_completion() else { break };
                self.finish_piece(now, piece);
            }
            // Every change makes this larger, so no two can cancel out.
            summary += 3 * drive.starts()
                + match drive.state() {
                    DriveState::Ready => 0,
                    DriveState::Starting => 1,
                    _ => 2,
                };
        }
        if self.drives_seen.replace(summary) != Some(summary) {
            binding::bind(self.exports, drives, self.node.as_deref());
            self.has_progress = true;
        }
    }

    /// Hands the drives what has been submitted, with one doorbell each.
    ///
    /// Returns whether transports should be polled again at once, because operations have ended or
    /// buffers have become free since the last call.
    pub fn dispatch(&mut self, now: Instant, drives: &mut [impl BlockDevice]) -> bool {
        // Exports of one drive take turns at its queue.
        self.turn = (self.turn + 1) % self.exports.len().max(1);
        for export in (self.turn..self.exports.len()).chain(0..self.turn) {
            let mut spent_bytes = 0;
            while let Some(bytes) = self.start_piece(now, export, drives) {
                spent_bytes += PIECE_COST_BYTES + bytes;
                if spent_bytes >= EXPORT_BUDGET_BYTES {
                    self.has_progress = true;
                    break;
                }
            }
        }
        drives.iter_mut().for_each(BlockDevice::ring);
        core::mem::take(&mut self.has_progress)
    }

    /// An export whose [`summary`](Export::summary) has changed since it was last returned.
    pub fn next_changed(&mut self) -> Option<&Export> {
        let export = self.exports.iter_mut().find(|export| export.has_news)?;
        export.has_news = false;
        Some(export)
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
        if job.is_exclusive() && export.pieces_in_flight > 0 {
            return None;
        }
        let is_doomed = export.obstacle.is_some() || self.places[job.client].is_detached();
        let drive = disk.drive.map(|drive| &mut drives[drive]);
        let must_wait = drive.as_ref().is_some_and(|drive| !drive.has_room())
            || (job.needs_spare(&disk.info) && export.spare.is_none());
        if must_wait && !is_doomed {
            return None;
        }
        if export.exclusive.is_none() {
            export.waiting.pop();
            export.exclusive = job.is_exclusive().then_some(index);
        }
        if is_doomed {
            job.result = Some(Err(BlockError::Unavailable.into()));
            self.end(now, index);
            return Some(0);
        }
        let request = job.next_piece(index, &disk.info, &mut export.spare);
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

    fn finish_piece(&mut self, now: Instant, piece: BlockCompletion) {
        let index = piece.tag;
        let job =
            self.jobs[index as usize].as_mut().expect("a drive returns only what it was given");
        let export = &mut self.exports[self.places[job.client].export.expect("it has a job").0];
        export.pieces_in_flight -= 1;
        job.finish_piece(
            piece,
            &export.disk.as_ref().expect("it has a job").info,
            &mut export.spare,
        );
        if job.result.is_some() {
            self.end(now, index);
        } else if !job.is_exclusive() {
            // At the back, so that a long job holds nobody up.
            export.waiting.push(index).expect("the queue has room for every job");
        }
    }

    fn end(&mut self, now: Instant, index: u32) {
        let job = self.jobs[index as usize].as_ref().expect("the job exists");
        let place = &self.places[job.client];
        let export = &mut self.exports[place.export.expect("it has a job").0];
        export.exclusive.take_if(|&mut holder| holder == index);
        let block_bytes = export.disk().map_or(0, |disk| disk.block_bytes as u64);
        let bytes = match job.result {
            Some(Ok(())) => Some(job.operation.extent().blocks * block_bytes),
            Some(Err(IoError::Miscompare(_))) => Some(0),
            _ => None,
        };
        // Giving up the rest of a departed client's work is no error of the drive's.
        if bytes.is_some() || !place.is_detached() {
            export.statistics.record(job.operation, bytes, now - job.submitted_at);
        }
        self.hand_over(index);
    }
}
