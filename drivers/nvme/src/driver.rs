//! The driver's life: reset, start, run, and after any fault the same again.

use core::task::Poll;
use core::time::Duration;

use bareib_platform::{Arena, DriveState, Instant, OutOfMemory, PciFunction};

use crate::bring_up::BringUp;
use crate::command::Command;
use crate::controller::Controller;
use crate::counters::Counters;
use crate::error::Fault;
use crate::function_reset::FunctionReset;
use crate::health::HealthLog;
use crate::identify::Disks;
use crate::log::Log;
use crate::queue::IO_QUEUE;
use crate::requests::Requests;
use crate::shutdown::Shutdown;
use crate::timeout::{IO_TIMEOUT, Remedy, Timeout};

/// How long requests stay with the driver during a reset. They then come back as not ready.
const HOLD_LIMIT: Duration = Duration::from_secs(10);
/// How long a drive may take to start before it counts as failed. One that has lost power may be
/// rebuilding its tables. It is within the 180 s for which Linux retries a SCSI disk that is not ready.
const START_LIMIT: Duration = Duration::from_secs(130);
/// How long a drive that is being reset may still reach memory, to end its transfers in order.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// The longest that a drive which finishes nothing keeps a request: two attempts with an abort
/// each, the reset between them, and the wait for the drive to let go.
pub const LONGEST_STALL: Duration = Duration::from_secs(
    4 * (IO_TIMEOUT.as_secs() + HEALTH_INTERVAL.as_secs())
        + HOLD_LIMIT.as_secs()
        + STOP_GRACE.as_secs(),
);
/// As long as a request has, with its abort.
const HEALTH_LOG_TIMEOUT: Duration = Duration::from_secs(60);

/// A failed drive raises no interrupt, so its status is read once a command has waited this long.
pub(crate) const HEALTH_INTERVAL: Duration = Duration::from_secs(1);
/// How often the status is read while the drive starts or stops.
const STATUS_INTERVAL: Duration = Duration::from_millis(10);
/// The pause after the second fault in a row. It doubles with each further one.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(32);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// The drive cannot reach memory, and is left alone until the next check.
    Resting,
    ResettingFunction(FunctionReset),
    /// Somebody else has just enabled it, and it may not be disabled before it is ready.
    Settling,
    /// After a fault, it is to let go of its requests.
    Aborting,
    Disabling,
    Enabling,
    Configuring,
    Running,
}

/// An NVMe drive, with its namespaces.
///
/// After a fault it resets the drive and starts it again, for as long as it is polled.
pub struct Nvme<P: PciFunction> {
    /// `None` if the function cannot be used.
    pub(crate) controller: Option<Controller<P>>,
    pub(crate) bring_up: BringUp,
    pub(crate) health: HealthLog,
    pub(crate) requests: Requests,
    pub(crate) disks: &'static mut Disks,
    pub(crate) log: Log,
    pub(crate) shutdown: Shutdown,
    pub(crate) state: DriveState,
    pub(crate) starts: u64,
    pub(crate) phase: Phase,
    /// When the phase began.
    since: Instant,
    /// When the registers are next looked at.
    pub(crate) check_at: Instant,
    /// The drive is not read before this, after a controller reset.
    quiet_until: Instant,
    /// When its state last became [`DriveState::Starting`]. Unset until the first poll.
    starting_since: Option<Instant>,
    timeout: Timeout,
    /// The time of the last poll.
    pub(crate) now: Instant,
    /// Counted since a request last succeeded.
    faults_in_a_row: u32,
    /// Since the last start.
    last_fault: Option<Fault>,
    may_have_lost_cache: bool,
    needs_function_reset: bool,
}

impl<P: PciFunction> Nvme<P> {
    /// Takes `function`, and stops it from reaching memory. Polling then starts the drive.
    ///
    /// A function that cannot be used gives a drive that stays failed, and a notice that says why.
    pub fn new(function: P, arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let controller = Controller::new(function);
        let mut log = Log::new(arena)?;
        if let Err(cause) = &controller {
            log.say(format_args!("the drive cannot be used: {cause}"));
        }
        Ok(Self {
            state: if controller.is_ok() { DriveState::Starting } else { DriveState::Failed },
            controller: controller.ok(),
            bring_up: BringUp::new(arena)?,
            health: HealthLog::new(arena)?,
            requests: Requests::new(arena)?,
            disks: &mut arena.defaults(1)?[0],
            log,
            shutdown: Shutdown::default(),
            starts: 0,
            phase: Phase::Resting,
            since: Instant::ZERO,
            check_at: Instant::ZERO,
            quiet_until: Instant::ZERO,
            starting_since: None,
            timeout: Timeout::default(),
            now: Instant::ZERO,
            faults_in_a_row: 0,
            last_fault: None,
            may_have_lost_cache: false,
            needs_function_reset: false,
        })
    }

    /// What the driver has done and met.
    pub fn counters(&self) -> &Counters {
        &self.log.counters
    }

    /// Does what is due, in any phase.
    pub(crate) fn advance(&mut self) {
        if self.state == DriveState::Starting
            && self.now >= *self.starting_since.get_or_insert(self.now) + START_LIMIT
        {
            self.log.say("the drive is slow to start; requests fail until it has");
            self.give_up();
        } else if self.is_slow_to_recover() {
            self.requests.defer();
        }
        if let Err(fault) = self.step() {
            self.fail(fault);
        }
    }

    /// Whether a reset has been going on for longer than requests are held.
    pub(crate) fn is_slow_to_recover(&self) -> bool {
        self.state == DriveState::Starting
            && self.starting_since.is_some_and(|since| self.now >= since + HOLD_LIMIT)
    }

    /// When a drive that is starting next passes one of its limits.
    pub(crate) fn next_start_limit(&self) -> Option<Instant> {
        let since = self.starting_since.filter(|_| self.state == DriveState::Starting)?;
        Some(since + if self.is_slow_to_recover() { START_LIMIT } else { HOLD_LIMIT })
    }

    fn step(&mut self) -> Result<(), Fault> {
        let Some(controller) = &mut self.controller else { return Ok(()) };
        let now = self.now;
        if self.phase == Phase::Configuring
            && self.bring_up.poll(now, controller, &self.requests.queue, &mut self.log)?
        {
            self.run();
            return Ok(());
        }
        if now < self.check_at {
            return Ok(());
        }
        self.check_at = now + STATUS_INTERVAL;
        let is_quiet = now < self.quiet_until;
        let is_late = now >= self.since.max(self.quiet_until) + controller.capabilities.timeout;
        match self.phase {
            Phase::Aborting => {
                let is_stopped = !is_quiet && !controller.condition().is_ok_and(|it| it.is_ready);
                self.check_at = self.check_at.min(self.since + STOP_GRACE);
                if is_stopped || now - self.since >= STOP_GRACE {
                    // What neither stops nor can be cut off keeps its buffers.
                    match controller.cut_off()
                        || (!is_quiet && controller.condition().is_ok_and(|it| !it.is_ready))
                    {
                        true => self.rest(),
                        false => self.check_at = now + HEALTH_INTERVAL,
                    }
                }
            }
            _ if is_quiet => self.check_at = self.quiet_until,
            Phase::ResettingFunction(ref mut reset) => {
                if let Poll::Ready(was_reset) = reset.poll(now, controller) {
                    self.may_have_lost_cache |= was_reset;
                    self.enter(Phase::Resting);
                }
            }
            Phase::Resting if !controller.pci.is_present() => return Err(Fault::Unreachable),
            Phase::Resting if self.needs_function_reset => {
                self.needs_function_reset = false;
                self.enter(Phase::ResettingFunction(FunctionReset::Wanted));
            }
            Phase::Resting => {
                // A drive that has lost power or reset itself has forgotten where its registers are.
                self.may_have_lost_cache |= !controller.condition().is_ok_and(|it| !it.is_fatal);
                controller.pci.restore();
                controller.read_capabilities()?;
                self.enter(Phase::Settling);
            }
            Phase::Settling => {
                let condition = controller.condition()?;
                if condition.is_ready
                    || condition.is_fatal
                    || is_late
                    || !controller.is_enabled()?
                {
                    self.quiet_until = controller.disable(now);
                    self.enter(Phase::Disabling);
                }
            }
            Phase::Disabling if !controller.condition()?.is_ready => {
                self.bring_up.reset();
                self.health.reset();
                self.requests.reset_queue(controller.capabilities.max_queue_entries);
                controller.enable(&self.bring_up.admin);
                self.enter(Phase::Enabling);
            }
            Phase::Disabling if is_late => return Err(Fault::NotStopping),
            Phase::Disabling => {}
            Phase::Enabling => match controller.check_health() {
                Ok(()) => {
                    self.bring_up.begin(now, controller, &self.requests.queue);
                    self.enter(Phase::Configuring);
                    self.check_at = now + HEALTH_INTERVAL;
                }
                Err(Fault::ResetItself) if is_late => return Err(Fault::NotStarting),
                Err(Fault::ResetItself) => {}
                Err(fault) => return Err(fault),
            },
            Phase::Configuring => {
                controller.check_health()?;
                self.check_at = now + HEALTH_INTERVAL;
            }
            Phase::Running => {
                // It may be we who are late.
                for _ in 0..self.requests.with_drive() {
                    self.requests.reap(now, &mut self.log)?;
                }
                self.check_at = now + HEALTH_INTERVAL;
                self.bring_up.take_answers(controller);
                // This is also how the death of an idle drive is noticed.
                if self.health.is_asked() && self.bring_up.is_outstanding() {
                    controller.check_health()?;
                    if now - self.health.asked_at >= HEALTH_LOG_TIMEOUT {
                        self.log.counters.nvme_timeouts += 1;
                        return Err(Fault::Timeout("the reading of its health"));
                    }
                }
                let Some(oldest) = self.requests.oldest() else { return Ok(()) };
                if now - oldest.issued_at >= HEALTH_INTERVAL {
                    controller.check_health()?;
                }
                match self.timeout.check(now, oldest) {
                    Some(Remedy::Reset) => {
                        self.log.counters.nvme_timeouts += 1;
                        return Err(Fault::Timeout("a request in time"));
                    }
                    // Every drive takes one Abort at a time, and not every one takes more.
                    Some(Remedy::Abort) if !self.bring_up.is_outstanding() => {
                        self.log.counters.nvme_aborts += 1;
                        self.log.say("a request has taken 30 s; the drive is asked to abort it");
                        self.health.forget_question();
                        self.bring_up.submit(&Command::abort(IO_QUEUE, oldest.id), controller);
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Whether the drive owes an answer, and so must be watched.
    #[inline]
    pub(crate) fn awaits_drive(&self) -> bool {
        self.requests.with_drive() > 0 || self.health.is_asked()
    }

    fn run(&mut self) {
        let is_unchanged = self.disks == self.bring_up.found;
        core::mem::swap(&mut self.disks, &mut self.bring_up.found);
        if core::mem::take(&mut self.may_have_lost_cache)
            && self.starts > 0
            && self.bring_up.identity.has_volatile_cache
        {
            self.log.counters.nvme_cache_losses += 1;
        }
        self.requests.resume(self.now, is_unchanged, &mut self.log);
        match self.starts > 0 && is_unchanged {
            true => self.log.say("the drive has started again"),
            false => self.log.describe(&self.bring_up.identity, self.disks, self.requests.depth()),
        }
        (self.state, self.starts, self.last_fault) = (DriveState::Ready, self.starts + 1, None);
        self.enter(Phase::Running);
    }

    pub(crate) fn fail(&mut self, fault: Fault) {
        let Some(controller) = &self.controller else { return };
        let (was_running, is_gone) = (self.phase == Phase::Running, !controller.pci.is_present());
        // A fault of another kind may have been seen first, and the reset clears this bit.
        self.may_have_lost_cache |=
            was_running && controller.condition().is_ok_and(|it| it.is_fatal);
        // To disable a drive that is not ready yet is undefined, and one that is absent is pointless.
        if was_running || self.phase == Phase::Configuring {
            self.quiet_until = controller.disable(self.now);
        }
        self.log.counters.nvme_failures += 1;
        if self.last_fault.replace(fault) != Some(fault) {
            self.log.say(fault);
        }
        if core::mem::take(&mut self.requests.has_succeeded) {
            self.faults_in_a_row = 0;
        }
        self.faults_in_a_row = self.faults_in_a_row.saturating_add(1);
        self.may_have_lost_cache |= fault.may_lose_cache();
        self.needs_function_reset = !was_running
            && matches!(
                fault,
                Fault::NotStopping | Fault::NotStarting | Fault::Fatal | Fault::Timeout(_)
            );
        let is_recovering = self.state == DriveState::Starting && self.starts > 0;
        if was_running && self.faults_in_a_row == 1 {
            (self.state, self.starting_since) = (DriveState::Starting, Some(self.now));
        } else if !is_recovering || is_gone {
            self.give_up();
        }
        self.enter(Phase::Aborting);
    }

    /// For a drive that can no longer reach memory.
    fn rest(&mut self) {
        self.requests.recall(&mut self.log);
        self.enter(Phase::Resting);
        if self.state == DriveState::Failed {
            self.requests.abandon(&mut self.log);
        }
        if self.state == DriveState::Failed || self.faults_in_a_row > 1 {
            let doublings = self.faults_in_a_row.saturating_sub(2).min(u32::BITS - 1);
            self.check_at = self.now + (FIRST_BACKOFF * (1 << doublings)).min(LONGEST_BACKOFF);
        }
    }

    fn give_up(&mut self) {
        self.state = DriveState::Failed;
        self.requests.abandon(&mut self.log);
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.since, self.check_at) = (phase, self.now, self.now);
    }
}
