//! The drive's state, and what can be done to it from outside.

use std::collections::BTreeMap;

use bareib_connectx::Bus;
use bareib_platform::{Instant, counters, earliest};

use crate::config::Config;
use crate::fault::Faults;
use crate::medium::Medium;
use crate::queue::{Command, CompletionQueue, SubmissionQueue};
use crate::{Fault, Profile, Violation};

counters! {
    /// What a drive has seen.
    pub struct Counters {
        /// Reads of a BAR.
        register_reads: routine,
        /// Writes to a BAR.
        register_writes: routine,
        /// Times that the controller was enabled.
        starts: routine,
        /// Function level resets.
        function_resets,
        /// Commands that have changed blocks.
        changes: routine,
        /// Those of them that deallocated.
        deallocations: routine,
        /// Flushes carried out.
        flushes: routine,
        /// Normal shutdowns that were asked for.
        shutdowns: routine,
        /// The most commands that it has held at a time.
        deepest_queue: routine,
        /// Completions that found their queue full.
        full_completion_queues,
        /// Blocks that a loss of power has set back.
        blocks_lost,
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Stage {
    #[default]
    Off,
    Starting {
        since: Instant,
    },
    Ready,
    Stopping {
        since: Instant,
    },
}

/// All that a controller reset clears.
#[derive(Default)]
pub(crate) struct Controller {
    pub(crate) stage: Stage,
    pub(crate) is_fatal: bool,
    pub(crate) configuration: u32,
    pub(crate) shutdown_ends_at: Option<Instant>,
    pub(crate) admin_registers: [u32; 5],
    pub(crate) io_queues: u16,
    pub(crate) submission_queues: BTreeMap<u16, SubmissionQueue>,
    pub(crate) completion_queues: BTreeMap<u16, CompletionQueue>,
    pub(crate) commands: Vec<Command>,
    /// The queue and identifier of a command that only an Abort ends.
    pub(crate) stuck: Option<(u16, u16)>,
    /// The identifier of the Asynchronous Event Request that it holds.
    pub(crate) event_request: Option<u16>,
    /// The critical warnings for which events are enabled.
    pub(crate) enabled_warnings: u8,
    /// Whether one of those has been raised and not reported.
    pub(crate) has_event: bool,
    /// Whether one has been reported, and the SMART log not read since.
    pub(crate) is_event_masked: bool,
    /// When the last command ends, on a drive that runs one at a time.
    pub(crate) busy_until: Instant,
}

/// An NVMe drive with one controller.
pub struct Drive {
    /// What kind it is. A change shows at its next start.
    pub profile: Profile,
    pub(crate) config: Config,
    pub(crate) controller: Controller,
    pub(crate) faults: Faults,
    pub(crate) counters: Counters,
    pub(crate) violations: Vec<Violation>,
    /// The end of a function level reset.
    pub(crate) quiet_until: Instant,
    /// When it answers again after that reset.
    pub(crate) absent_until: Instant,
    /// When its last reads of memory end, after it has ceased to be a bus master.
    pub(crate) pending_until: Instant,
    /// The end of its [`Profile::reset_pause`].
    pub(crate) unreadable_until: Instant,
    media: BTreeMap<u32, Medium>,
    pub(crate) random: fastrand::Rng,
}

impl Drive {
    /// A drive full of zeroes. `seed` decides its latencies, and what its cache loses.
    pub fn new(profile: Profile, seed: u64) -> Self {
        Self {
            config: Config::new(&profile),
            profile,
            controller: Controller::default(),
            faults: Faults::default(),
            counters: Counters::default(),
            violations: Vec::new(),
            quiet_until: Instant::ZERO,
            absent_until: Instant::ZERO,
            pending_until: Instant::ZERO,
            unreadable_until: Instant::ZERO,
            media: BTreeMap::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// What it has seen.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The rules that have been broken since the last call.
    pub fn take_violations(&mut self) -> Vec<Violation> {
        std::mem::take(&mut self.violations)
    }

    /// Whole blocks of a namespace, as a read would find them.
    pub fn contents(&mut self, namespace: u32, offset: u64, bytes: usize) -> Vec<u8> {
        let block_bytes = self.profile.namespace(namespace).expect("it exists").block_bytes;
        let mut data = vec![0; bytes];
        self.medium(namespace).read(offset / block_bytes as u64, block_bytes, &mut data);
        data
    }

    /// Changes whole blocks behind its driver's back, as another machine would have.
    pub fn overwrite(&mut self, namespace: u32, offset: u64, data: &[u8]) {
        let block_bytes = self.profile.namespace(namespace).expect("it exists").block_bytes;
        for (number, block) in (offset / block_bytes as u64..).zip(data.chunks(block_bytes)) {
            self.medium(namespace).write(number, Some(block.into()), None);
        }
    }

    /// Whether it has been given commands that it has not finished, and could reach their buffers.
    pub fn could_touch_buffers(&self) -> bool {
        let has_work = !self.controller.commands.is_empty()
            || self.controller.submission_queues.values().any(|queue| queue.ring.len() > 0);
        has_work && self.config.is_bus_master()
    }

    /// Makes something go wrong.
    pub fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::Fail(opcode, status) => self.faults.outcomes.push((opcode, Some(status))),
            Fault::Lose(opcode) => self.faults.outcomes.push((opcode, None)),
            Fault::Stick(opcode) => self.faults.sticking = Some(opcode),
            Fault::Garble(bits) => self.faults.garble = bits,
            Fault::Hang => self.faults.is_hung = true,
            Fault::Stall => self.faults.is_stalled = true,
            Fault::Fatal => {
                self.controller.is_fatal = true;
                self.lose_cache();
            }
            Fault::Wedge => self.faults.is_wedged = true,
            Fault::NeverReady => self.faults.is_never_ready = true,
            Fault::Remove => {
                self.cut_power();
                self.faults.is_removed = true;
            }
            Fault::Warn(bits) => {
                let new = bits & !std::mem::replace(&mut self.faults.critical_warnings, bits);
                self.controller.has_event |= new & self.controller.enabled_warnings != 0;
                self.report_event();
            }
        }
    }

    /// Ends every fault but a fatal status, and puts the drive back if it was pulled out.
    pub fn repair(&mut self) {
        self.faults = Faults::default();
    }

    /// Takes its power away and gives it back. Some of what was in its cache is lost, and its BARs
    /// have no addresses.
    pub fn cut_power(&mut self) {
        self.reset_function();
        (self.quiet_until, self.absent_until) = Default::default();
        self.lose_cache();
    }

    fn lose_cache(&mut self) {
        for medium in self.media.values_mut() {
            self.counters.blocks_lost += medium.lose_cache(&mut self.random);
        }
    }

    /// When [`poll`](Self::poll) next has something to do, which may be in the past.
    pub fn poll_at(&self) -> Option<Instant> {
        let controller = &self.controller;
        let has_work = controller.submission_queues.values().any(|queue| queue.ring.len() > 0)
            || controller.completion_queues.values().any(|queue| {
                (!queue.waiting.is_empty() && !queue.ring.is_full()) || self.may_raise(queue)
            });
        let due = controller.commands.iter().filter(|it| self.may_run(it)).map(|it| it.due).min();
        let work_at = if has_work { Some(Instant::ZERO) } else { due };
        earliest([work_at.filter(|_| self.is_working()), self.stage_ends_at()])
    }

    /// Does what is due.
    pub fn poll(&mut self, now: Instant, bus: &mut impl Bus) {
        if self.stage_ends_at().is_some_and(|at| at <= now) {
            if let Stage::Starting { .. } = self.controller.stage {
                self.controller.stage = Stage::Ready;
            } else {
                let configuration = self.controller.configuration;
                self.controller = Controller { configuration, ..Controller::default() };
                self.faults.is_hung = false;
            }
        }
        if !self.is_working() || self.poll_at().is_none_or(|at| at > now) {
            return;
        }
        if !self.config.is_bus_master() {
            self.controller.is_fatal = true;
        } else if let Err(violation) = self.work(now, bus) {
            self.violations.push(violation);
            self.controller.is_fatal = true;
        }
    }

    pub(crate) fn medium(&mut self, namespace: u32) -> &mut Medium {
        self.media.entry(namespace).or_default()
    }

    pub(crate) fn reset_function(&mut self) {
        (self.config, self.controller) = (Config::new(&self.profile), Controller::default());
        (self.faults.is_hung, self.faults.is_wedged) = (false, false);
    }

    fn stage_ends_at(&self) -> Option<Instant> {
        match self.controller.stage {
            _ if self.faults.is_wedged => None,
            Stage::Starting { .. } if self.faults.is_never_ready || self.controller.is_fatal => {
                None
            }
            Stage::Starting { since } => Some(since + self.profile.start_time),
            Stage::Stopping { since } => Some(since + self.profile.stop_time),
            _ => None,
        }
    }

    fn is_working(&self) -> bool {
        matches!(self.controller.stage, Stage::Ready | Stage::Stopping { .. })
            && !(self.controller.is_fatal || self.faults.is_hung || self.faults.is_wedged)
    }
}
