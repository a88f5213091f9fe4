//! The requests that the driver holds, from their submission until they are collected.

use core::time::Duration;

use bareib_platform::{
    Arena, BlockCompletion, BlockError, BlockOperation, BlockRequest, Fifo, Instant, OutOfMemory,
};

use crate::command::{Command, Completion};
use crate::composer::Composer;
use crate::error::Fault;
use crate::identify::Disks;
use crate::log::Log;
use crate::queue::{IO_QUEUE, QueuePair};

/// The most requests at a time. A command's identifier has the place in its low byte.
const PLACES: usize = 256;
/// Twice as many, so that completion entries can be given back in batches.
const MAX_ENTRIES: usize = 2 * PLACES;
/// The high byte counts a place's commands. It stops short of FFh, since FFFFh means "no command".
const GENERATIONS: u8 = 0xff;
const MAX_ATTEMPTS: u8 = 2;
/// The shortest time between two notices of failed commands.
const NOTICE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    WithDrive,
    /// The drive has been reset, and will be given it again.
    Recalled,
    Over(Result<(), BlockError>),
}

struct Job {
    request: BlockRequest,
    stage: Stage,
    command: Command,
    attempts: u8,
    since: Instant,
    /// The bit of its disk.
    disk: u32,
    /// For a flush: that bit, if there were writes to flush.
    flushes: u32,
}

#[derive(Default)]
struct Place {
    job: Option<Job>,
    generation: u8,
}

pub(crate) struct Requests {
    pub(crate) queue: QueuePair,
    places: &'static mut [Place],
    composer: Composer,
    free: Fifo<u8>,
    over: Fifo<u8>,
    with_drive: usize,
    /// The disks with writes that have completed and that no flush covers.
    unflushed: u32,
    /// The disks that may have lost such writes. The next flush of each says so.
    in_doubt: u32,
    /// Whether a command has succeeded since this was last cleared.
    pub(crate) has_succeeded: bool,
    next_notice_at: Instant,
}

impl Requests {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let mut free = Fifo::new(arena, PLACES)?;
        (0..PLACES).for_each(|index| free.push(index as u8).expect("each place has room"));
        Ok(Self {
            queue: QueuePair::new(arena, IO_QUEUE, MAX_ENTRIES)?,
            composer: Composer::new(arena, PLACES)?,
            places: arena.defaults(PLACES)?,
            free,
            over: Fifo::new(arena, PLACES)?,
            with_drive: 0,
            unflushed: 0,
            in_doubt: 0,
            has_succeeded: false,
            next_notice_at: Instant::ZERO,
        })
    }

    pub(crate) fn reset_queue(&mut self, max_entries: usize) {
        self.queue.reset(max_entries.min(MAX_ENTRIES));
    }

    pub(crate) fn depth(&self) -> usize {
        PLACES.min(self.queue.entries() - 1)
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        PLACES - self.free.len() < self.depth()
    }

    #[inline]
    pub(crate) fn with_drive(&self) -> usize {
        self.with_drive
    }

    #[inline]
    pub(crate) fn has_ended_any(&self) -> bool {
        !self.over.is_empty()
    }

    /// When the drive was given the request that it has had longest.
    pub(crate) fn oldest(&self) -> Option<Instant> {
        let jobs = self.places.iter().filter_map(|place| place.job.as_ref());
        jobs.filter(|job| job.stage == Stage::WithDrive).map(|job| job.since).min()
    }

    #[inline]
    pub(crate) fn submit(
        &mut self,
        now: Instant,
        request: BlockRequest,
        disks: &Disks,
        log: &mut Log,
    ) {
        let index = self.free.pop_newest().expect("the caller has checked for room");
        let found = disks.find(request.namespace);
        let disk = found.map_or(0, |(position, _)| 1 << position);
        let can_deallocate = disks.zeroes_can_deallocate & disk != 0;
        let command = found
            .and_then(|(_, info)| self.composer.compose(index, &request, info, can_deallocate));
        let is_flush = request.operation == BlockOperation::Flush;
        let flushes = if is_flush { self.unflushed & disk } else { 0 };
        self.unflushed &= !flushes;
        self.places[usize::from(index)].job = Some(Job {
            request,
            stage: Stage::Recalled,
            command: command.unwrap_or_default(),
            attempts: 0,
            since: now,
            disk,
            flushes,
        });
        if command.is_none() {
            self.end(index, Err(BlockError::Device));
        } else if is_flush && self.in_doubt & disk != 0 {
            self.in_doubt &= !disk;
            log.counters.nvme_flushes_in_doubt += 1;
            self.end(index, Err(BlockError::Device));
        } else {
            self.issue(index, log);
        }
    }

    /// Takes in one completion entry. Returns whether there was one.
    #[inline]
    pub(crate) fn reap(&mut self, now: Instant, log: &mut Log) -> Result<bool, Fault> {
        let taken = self.queue.pop().and_then(|entry| match entry {
            Some(completion) => self.take_in(now, completion, log).map(|()| true),
            None => Ok(false),
        });
        taken.inspect_err(|_| log.counters.nvme_impossible_completions += 1)
    }

    #[inline]
    pub(crate) fn collect(&mut self) -> Option<BlockCompletion> {
        let index = self.over.pop()?;
        self.free.push(index).expect("each place has room");
        let Some(Job { request, stage: Stage::Over(result), .. }) =
            self.places[usize::from(index)].job.take()
        else {
            unreachable!("only jobs that are over are queued");
        };
        Some(BlockCompletion { tag: request.tag, buffer: request.buffer, result })
    }

    /// Takes back what the drive was given. It must no longer be able to reach memory.
    pub(crate) fn recall(&mut self, log: &mut Log) {
        self.with_drive = 0;
        let jobs = self.places.iter_mut().filter_map(|place| place.job.as_mut());
        jobs.filter(|job| job.stage == Stage::WithDrive)
            .for_each(|job| job.stage = Stage::Recalled);
        self.abandon_if(log, |job| job.attempts >= MAX_ATTEMPTS);
    }

    /// Fails what has been recalled.
    pub(crate) fn abandon(&mut self, log: &mut Log) {
        self.abandon_if(log, |_| true);
    }

    /// Notes that the drive's cache may have been lost. Flushes that were waiting fail.
    pub(crate) fn doubt_cache(&mut self, log: &mut Log) {
        self.abandon_if(log, |job| job.request.operation == BlockOperation::Flush);
        self.in_doubt |= core::mem::take(&mut self.unflushed);
    }

    /// Gives a drive that has started again what was recalled, if it is what it was.
    pub(crate) fn resume(&mut self, now: Instant, is_unchanged: bool, log: &mut Log) {
        if !is_unchanged {
            self.abandon(log);
            // The disks' bits may have moved.
            for set in [&mut self.unflushed, &mut self.in_doubt] {
                *set = if *set == 0 { 0 } else { u32::MAX };
            }
        }
        for index in 0..=u8::MAX {
            let job = self.places[usize::from(index)].job.as_mut();
            let Some(job) = job.filter(|job| job.stage == Stage::Recalled) else { continue };
            job.since = now;
            if self.with_drive < self.depth() {
                self.issue(index, log);
            }
        }
        // Its queue has become shorter.
        self.abandon(log);
    }

    fn abandon_if(&mut self, log: &mut Log, is_lost: impl Fn(&Job) -> bool) {
        for index in 0..=u8::MAX {
            let job = self.places[usize::from(index)].job.as_ref();
            if job.is_some_and(|job| job.stage == Stage::Recalled && is_lost(job)) {
                log.counters.nvme_requests_abandoned += 1;
                self.end(index, Err(BlockError::Unavailable));
            }
        }
    }

    #[inline]
    fn take_in(&mut self, now: Instant, entry: Completion, log: &mut Log) -> Result<(), Fault> {
        let [index, generation] = entry.id().to_le_bytes();
        let place = &self.places[usize::from(index)];
        let job = (place.job.as_ref())
            .filter(|job| job.stage == Stage::WithDrive && place.generation == generation)
            .ok_or(Fault::Impossible("completion"))?;
        self.with_drive -= 1;
        let Err(status) = entry.result() else {
            self.has_succeeded = true;
            self.end(index, Ok(()));
            return Ok(());
        };
        log.counters.nvme_command_errors += 1;
        if now >= self.next_notice_at {
            self.next_notice_at = now + NOTICE_INTERVAL;
            let BlockRequest { namespace, operation, .. } = job.request;
            let name = name(operation);
            log.say(format_args!("{name} failed on namespace {namespace}: {status}"));
        }
        // A second flush could succeed only because the first has dropped what it could not write.
        let is_flush = job.request.operation == BlockOperation::Flush;
        if status.may_retry() && job.attempts < MAX_ATTEMPTS && !is_flush {
            self.issue(index, log);
        } else {
            self.end(index, Err(status.error()));
        }
        Ok(())
    }

    #[inline]
    fn issue(&mut self, index: u8, log: &mut Log) {
        let place = &mut self.places[usize::from(index)];
        let job = place.job.as_mut().expect("the place is taken");
        place.generation = (place.generation + 1) % GENERATIONS;
        log.counters.nvme_commands += 1;
        log.counters.nvme_retries += u64::from(job.attempts > 0);
        (job.stage, job.attempts) = (Stage::WithDrive, job.attempts + 1);
        self.with_drive += 1;
        self.queue.push(u16::from_le_bytes([index, place.generation]), &job.command);
    }

    #[inline]
    fn end(&mut self, index: u8, result: Result<(), BlockError>) {
        let job = self.places[usize::from(index)].job.as_mut().expect("the place is taken");
        job.stage = Stage::Over(result);
        self.unflushed |= match (job.request.operation, result) {
            (BlockOperation::Flush, Err(_)) => job.flushes,
            (BlockOperation::Write { forced: false, .. }, Ok(()))
            | (BlockOperation::WriteZeroes { forced: false, .. }, Ok(())) => job.disk,
            _ => 0,
        };
        self.over.push(index).expect("each place has room");
    }
}

fn name(operation: BlockOperation) -> &'static str {
    match operation {
        BlockOperation::Read(_) => "Read",
        BlockOperation::Flush => "Flush",
        BlockOperation::Deallocate(_) => "Deallocate",
        BlockOperation::WriteZeroes { .. } => "Write Zeroes",
        _ => "Write",
    }
}
