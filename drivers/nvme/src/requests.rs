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
use crate::timeout::Oldest;

/// The most requests at a time. A command's identifier has the slot in its low byte.
const SLOTS: usize = 256;
/// Twice as many, so that completion entries can be given back in batches.
const MAX_ENTRIES: usize = 2 * SLOTS;
/// The high byte counts a slot's commands. It stops short of FFh, since FFFFh means "no command".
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
    /// When it was last issued, and as which in order.
    issued_at: Instant,
    serial: u64,
}

#[derive(Default)]
struct Slot {
    job: Option<Job>,
    generation: u8,
}

pub(crate) struct Requests {
    pub(crate) queue: QueuePair,
    slots: &'static mut [Slot],
    composer: Composer,
    free: Fifo<u8>,
    over: Fifo<u8>,
    with_drive: usize,
    /// Whether a command has succeeded since this was last cleared.
    pub(crate) has_succeeded: bool,
    next_notice_at: Instant,
}

impl Requests {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let mut free = Fifo::new(arena, SLOTS)?;
        (0..SLOTS).for_each(|index| free.push(index as u8).expect("each slot has room"));
        Ok(Self {
            queue: QueuePair::new(arena, IO_QUEUE, MAX_ENTRIES)?,
            composer: Composer::new(arena, SLOTS)?,
            slots: arena.defaults(SLOTS)?,
            free,
            over: Fifo::new(arena, SLOTS)?,
            with_drive: 0,
            has_succeeded: false,
            next_notice_at: Instant::ZERO,
        })
    }

    pub(crate) fn reset_queue(&mut self, max_entries: usize) {
        self.queue.reset(max_entries.min(MAX_ENTRIES));
    }

    pub(crate) fn depth(&self) -> usize {
        SLOTS.min(self.queue.entries() - 1)
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        SLOTS - self.free.len() < self.depth() && self.composer.has_room()
    }

    #[inline]
    pub(crate) fn with_drive(&self) -> usize {
        self.with_drive
    }

    #[inline]
    pub(crate) fn has_ended_any(&self) -> bool {
        !self.over.is_empty()
    }

    pub(crate) fn oldest(&self) -> Option<Oldest> {
        let with_drive = (0..=u8::MAX).zip(&*self.slots).filter_map(|(index, slot)| {
            let job = slot.job.as_ref().filter(|job| job.stage == Stage::WithDrive)?;
            let id = u16::from_le_bytes([index, slot.generation]);
            Some(Oldest { serial: job.serial, id, issued_at: job.issued_at })
        });
        with_drive.min_by_key(|it| it.serial)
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
        let disk = disks.find(request.namespace);
        let command = disk.and_then(|disk| self.composer.compose(index, &request, disk));
        self.slots[usize::from(index)].job = Some(Job {
            request,
            stage: Stage::Recalled,
            command: command.unwrap_or_default(),
            attempts: 0,
            issued_at: now,
            serial: 0,
        });
        match command {
            Some(_) => self.issue(now, index, log),
            None => self.end(index, Err(BlockError::Device)),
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
        self.free.push(index).expect("each slot has room");
        let Some(Job { request, stage: Stage::Over(result), .. }) =
            self.slots[usize::from(index)].job.take()
        else {
            unreachable!("only jobs that are over are queued");
        };
        Some(BlockCompletion { tag: request.tag, buffer: request.buffer, result })
    }

    /// Takes back what the drive was given. It must no longer be able to reach memory.
    pub(crate) fn recall(&mut self, log: &mut Log) {
        self.with_drive = 0;
        let jobs = self.slots.iter_mut().filter_map(|slot| slot.job.as_mut());
        jobs.filter(|job| job.stage == Stage::WithDrive)
            .for_each(|job| job.stage = Stage::Recalled);
        self.abandon_if(log, |job| job.attempts >= MAX_ATTEMPTS);
    }

    /// Fails what has been recalled.
    pub(crate) fn abandon(&mut self, log: &mut Log) {
        self.abandon_if(log, |_| true);
    }

    /// Returns what has been recalled to its owner, who may submit it again later.
    pub(crate) fn defer(&mut self) {
        self.end_recalled(BlockError::NotReady, |_| true);
    }

    /// Gives a drive that has started again what was recalled, if it is what it was.
    pub(crate) fn resume(&mut self, now: Instant, is_unchanged: bool, log: &mut Log) {
        if !is_unchanged {
            self.abandon(log);
        }
        for index in 0..=u8::MAX {
            let job = self.slots[usize::from(index)].job.as_ref();
            if job.is_some_and(|job| job.stage == Stage::Recalled) && self.with_drive < self.depth()
            {
                self.issue(now, index, log);
            }
        }
        // Its queue has become shorter.
        self.abandon(log);
    }

    fn abandon_if(&mut self, log: &mut Log, is_lost: impl Fn(&Job) -> bool) {
        log.counters.nvme_requests_abandoned += self.end_recalled(BlockError::Unavailable, is_lost);
    }

    /// Returns how many it has ended.
    fn end_recalled(&mut self, error: BlockError, is_meant: impl Fn(&Job) -> bool) -> u64 {
        let mut count = 0;
        for index in 0..=u8::MAX {
            let job = self.slots[usize::from(index)].job.as_ref();
            if job.is_some_and(|job| job.stage == Stage::Recalled && is_meant(job)) {
                self.end(index, Err(error));
                count += 1;
            }
        }
        count
    }

    #[inline]
    fn take_in(&mut self, now: Instant, entry: Completion, log: &mut Log) -> Result<(), Fault> {
        let [index, generation] = entry.id().to_le_bytes();
        let slot = &self.slots[usize::from(index)];
        let job = (slot.job.as_ref())
            .filter(|job| job.stage == Stage::WithDrive && slot.generation == generation)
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
        let is_failed_flush =
            job.request.operation == BlockOperation::Flush && !status.was_aborted();
        if status.may_retry() && job.attempts < MAX_ATTEMPTS && !is_failed_flush {
            self.issue(now, index, log);
        } else {
            self.end(index, Err(status.error()));
        }
        Ok(())
    }

    #[inline]
    fn issue(&mut self, now: Instant, index: u8, log: &mut Log) {
        let slot = &mut self.slots[usize::from(index)];
        let job = slot.job.as_mut().expect("the slot is taken");
        slot.generation = (slot.generation + 1) % GENERATIONS;
        log.counters.nvme_commands += 1;
        log.counters.nvme_retries += u64::from(job.attempts > 0);
        (job.stage, job.attempts) = (Stage::WithDrive, job.attempts + 1);
        (job.issued_at, job.serial) = (now, log.counters.nvme_commands);
        self.with_drive += 1;
        self.queue.push(u16::from_le_bytes([index, slot.generation]), &job.command);
    }

    #[inline]
    fn end(&mut self, index: u8, result: Result<(), BlockError>) {
        let job = self.slots[usize::from(index)].job.as_mut().expect("the slot is taken");
        job.stage = Stage::Over(result);
        if let BlockOperation::Deallocate(_) = job.request.operation {
            self.composer.release_ranges(index);
        }
        self.over.push(index).expect("each slot has room");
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
