//! Telling every host whose writes a drive has lost.

use bareib_platform::{BlockDevice, BlockError, Instant};

use crate::unflushed::HostId;
use crate::{Cache, Client, ExportId, IoError, Operation, Storage, digest};

impl Storage {
    /// Says which host a client belongs to, if its transport knows better than its address does.
    /// Call it before the client's first operation.
    pub fn identify(&mut self, client: &Client, host: &str) {
        let slot = &mut self.slots[client.slot];
        let export = &mut self.exports[client.export.0];
        let unflushed = &mut export.unflushed;
        slot.host = host.try_into().unwrap_or_default();
        slot.writer.take().into_iter().for_each(|writer| unflushed.leave(writer));
        slot.writer = unflushed.join(HostId(digest([host])));
        if let (Some(writer), Some(_)) = (slot.writer, &export.volume) {
            slot.cache = unflushed.tell(writer, slot.cache);
        }
    }

    /// Says that a client was attached before the machine last started. Returns whether writes of
    /// its may have been lost in that, in which case its flushes now fail.
    pub fn doubt_earlier_writes(&mut self, client: &Client) -> bool {
        let export = &mut self.exports[client.export.0];
        let has_cache = export.disk().is_some_and(|disk| disk.has_volatile_cache)
            && export.cache() == Cache::WriteBack;
        let Some(writer) = self.slots[client.slot].writer.filter(|_| has_cache) else {
            return false;
        };
        export.unflushed.doubt(writer);
        self.counters.storage_write_losses += 1;
        true
    }

    /// Says that a client is leaving in good order, and so has had every answer. If one told of
    /// lost writes, its host's flushes succeed again once the last of its clients has left so.
    pub fn part_in_order(&mut self, client: &Client) {
        let slot = &self.slots[client.slot];
        if let Some(writer) = slot.writer {
            self.exports[client.export.0].unflushed.part(writer, slot.knows_of_loss);
        }
    }

    pub(crate) fn note_cache_losses(&mut self, now: Instant, drives: &[impl BlockDevice]) {
        for index in 0..self.exports.len() {
            let export = &mut self.exports[index];
            let Some(disk) = &mut export.disk else { continue };
            let losses = disk.drive.map_or(0, |drive| drives[drive].cache_losses());
            if core::mem::replace(&mut disk.cache_losses, losses) != losses {
                let hosts = export.unflushed.lose();
                self.report_loss(now, ExportId(index), hosts, "the drive may have lost its cache");
            }
        }
    }

    /// Takes in what a job's latest piece means for the cache, and corrects the result of a flush.
    #[inline]
    pub(crate) fn note_piece(
        &mut self,
        now: Instant,
        index: u32,
        was_flush: bool,
        outcome: Result<(), BlockError>,
    ) {
        let job = self.jobs[index as usize].as_mut().expect("the job exists");
        let slot = &mut self.slots[job.client];
        let id = slot.export.expect("it has a job");
        let unflushed = &mut self.exports[id.0].unflushed;
        match (was_flush, outcome, slot.writer) {
            // The drive may never have seen it. If it has lost its cache, it will say so.
            (_, Err(BlockError::NotReady | BlockError::Unavailable), _) => {}
            (true, Ok(()), writer) => {
                unflushed.flushed(job.mark);
                if job.operation != Operation::Flush {
                    // It stands in for the FUA of this job's own writes.
                    if job.first_mark.is_some_and(|first| unflushed.mark().has_loss_since(first)) {
                        job.result = Some(Err(IoError::WritesLost));
                    }
                } else if writer.is_some_and(|writer| unflushed.has_lost_writes(writer)) {
                    (job.result, slot.knows_of_loss) = (Some(Err(IoError::WritesLost)), true);
                }
            }
            (true, Err(error), _) => {
                // Linux would repeat a medium error, and the second flush has nothing left to write.
                if error != BlockError::NoSpace {
                    job.result = Some(Err(IoError::WritesLost));
                }
                slot.knows_of_loss = true;
                self.note_failed_flush(now, id);
            }
            (_, Ok(()), Some(writer)) if job.is_cached => unflushed.wrote(writer, job.mark),
            _ => {}
        }
    }

    /// The volumes of a pool share its namespace's cache.
    #[cold]
    fn note_failed_flush(&mut self, now: Instant, id: ExportId) {
        let place = |it: &crate::Export| Some((it.drive()?, it.disk()?.namespace));
        let own = place(&self.exports[id.0]);
        for index in 0..self.exports.len() {
            if index == id.0 || (own.is_some() && place(&self.exports[index]) == own) {
                let hosts = self.exports[index].unflushed.flush_failed();
                self.report_loss(now, ExportId(index), hosts, "a flush has failed");
            }
        }
    }

    #[cold]
    fn report_loss(&mut self, now: Instant, export: ExportId, hosts: usize, cause: &str) {
        if hosts > 0 {
            self.counters.storage_write_losses += hosts as u64;
            let effect = "had unflushed writes; their flushes fail until they attach anew";
            self.log(now, export, format_args!("{cause}: {hosts} hosts {effect}"));
        }
    }
}
