//! The driver's life: reset, start, run, and after any fault the same again.

use core::task::{Poll, ready};
use core::time::Duration;

use bareib_platform::{Arena, Instant, PciFunction, Report, earliest};

use crate::bring_up::{Setup, Step};
use crate::check::Checker;
use crate::choice::Choice;
use crate::command::{Answer, Command, Hcr};
use crate::control::Job;
use crate::error::{Fault, ProbeError};
use crate::events::Outbox;
use crate::groups::Groups;
use crate::info::Counters;
use crate::interrupt::InterruptTest;
use crate::pci::Pci;
use crate::ports::Ports;
use crate::queues::Queues;
use crate::reset::{self, Reset};
use crate::ring::CqEq;

/// Failed firmware raises no interrupt, so its error buffer is read this often.
const HEALTH_INTERVAL: Duration = Duration::from_secs(1);
/// The pause before the second restart in a row. It doubles with each further one.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(32);
/// After running this long, a card's earlier failures no longer delay its restart.
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);

enum Phase {
    /// Queues are being declared.
    Off,
    Resetting(Reset),
    /// Reset, and waiting for the backoff to pass and for the buffers to be collected.
    Resting {
        until: Instant,
    },
    Starting {
        step: Step,
        check_at: Instant,
    },
    Running {
        since: Instant,
        check_at: Instant,
    },
    /// The last reset.
    Stopping(Reset),
    /// Given up, and to be left alone for a while.
    Stopped {
        until: Instant,
    },
}

/// A ConnectX-2, ConnectX-3 or ConnectX-3 Pro.
///
/// After a fault it reports [`Event::Failed`](bareib_infiniband::verbs::Event::Failed), resets the
/// card and starts it again, for as long as it is polled.
pub struct Mlx4<P: PciFunction> {
    pub(crate) pci: Pci<P>,
    pub(crate) choice: Choice<P>,
    pub(crate) hcr: Hcr,
    pub(crate) setup: Setup,
    pub(crate) cq_eq: Option<CqEq>,
    pub(crate) queues: Queues,
    pub(crate) ports: Ports,
    pub(crate) groups: Groups,
    pub(crate) check: Checker,
    pub(crate) interrupt_test: Option<InterruptTest>,
    pub(crate) job: Option<Job>,
    pub(crate) outbox: Outbox,
    pub(crate) counters: Counters,
    phase: Phase,
    /// Whether the card's ownership flag is ours.
    owned: bool,
    failures_in_a_row: u32,
}

impl<P: PciFunction> Mlx4<P> {
    /// Takes `function`, and stops it from reaching memory. Queues are declared next.
    pub fn new(function: P, arena: &mut Arena) -> Result<Self, ProbeError> {
        Ok(Self {
            pci: Pci::new(function)?,
            choice: Choice::default(),
            hcr: Hcr::new(arena)?,
            setup: Setup::default(),
            cq_eq: None,
            queues: Queues::new(arena)?,
            ports: Ports::default(),
            groups: Groups::new(arena)?,
            check: Checker::default(),
            interrupt_test: None,
            job: None,
            outbox: Outbox::default(),
            counters: Counters::default(),
            phase: Phase::Off,
            owned: false,
            failures_in_a_row: 0,
        })
    }

    /// Ends the declarations. Polling then resets and starts the card.
    ///
    /// The firmware's memory comes from `rest_of_memory`: about 16 MiB on a real card.
    ///
    /// # Panics
    ///
    /// If it is called twice, or if a queue is declared afterwards.
    pub fn power_on(&mut self, rest_of_memory: Arena) {
        self.assert_off();
        self.setup.arena = Some(rest_of_memory);
        self.phase = Phase::Resetting(Reset::starting_at(Instant::ZERO));
    }

    /// Stops the card for good, by a reset, and gives it up to the next system.
    ///
    /// Call this in place of `poll` until it is ready, which takes two seconds. No buffer comes
    /// back. Even after an error, the card has been forbidden to reach memory.
    pub fn poll_stop(&mut self, now: Instant) -> Poll<Result<(), Report>> {
        if !matches!(self.phase, Phase::Stopping(_) | Phase::Stopped { .. }) {
            self.phase = Phase::Stopping(match core::mem::replace(&mut self.phase, Phase::Off) {
                // It may be in the second for which the card must be left alone.
                Phase::Resetting(reset) if reset.has_begun() => reset,
                _ => Reset::starting_at(now),
            });
        }
        if let Phase::Stopping(reset) = &mut self.phase {
            let outcome = ready!(reset.poll(&self.pci, &mut self.owned, now));
            self.pci.endpoint.cut_off();
            self.phase = Phase::Stopped { until: now };
            outcome.map_err(Report::new)?;
            self.phase = Phase::Stopped { until: now + reset::give_up_ownership(&self.pci) };
        }
        match self.phase {
            Phase::Stopped { until } if now < until => Poll::Pending,
            _ => Poll::Ready(Ok(())),
        }
    }

    pub(crate) fn assert_off(&self) {
        assert!(matches!(self.phase, Phase::Off), "the card is already powered on");
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    pub(crate) fn is_recovering(&self) -> bool {
        !self.is_running() && self.failures_in_a_row > 0
    }

    #[inline]
    pub(crate) fn advance(&mut self, now: Instant) -> Result<(), Fault> {
        match self.phase {
            Phase::Off | Phase::Stopping(_) | Phase::Stopped { .. } => {}
            Phase::Resetting(ref mut reset) => {
                if let Poll::Ready(outcome) = reset.poll(&self.pci, &mut self.owned, now) {
                    self.finish_reset(outcome, now);
                }
            }
            Phase::Resting { until } => {
                if now >= until && !self.queues.is_returning() {
                    let (step, command) = self.begin_bring_up();
                    self.start_step(step, command, now);
                }
            }
            Phase::Starting { step, check_at } => self.advance_start(step, check_at, now)?,
            Phase::Running { since, check_at } => {
                if now >= check_at {
                    self.phase = Phase::Running { since, check_at: now + HEALTH_INTERVAL };
                    self.check_error_buffer()?;
                    if now - since >= FORGIVEN_AFTER {
                        self.failures_in_a_row = 0;
                    }
                    self.judge_interrupt_test();
                    self.counters.drain_timeouts += self.queues.end_overdue_drains(now);
                }
                self.read_events()?;
                self.advance_control(now)?;
            }
        }
        Ok(())
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Off | Phase::Stopped { .. } => None,
            Phase::Resetting(ref reset) | Phase::Stopping(ref reset) => Some(reset.poll_at()),
            Phase::Resting { until } => (!self.queues.is_returning()).then_some(until),
            Phase::Starting { .. } => self.hcr.poll_at(),
            Phase::Running { check_at, .. } => {
                let at_once = || self.has_control_work().then_some(Instant::ZERO);
                earliest([Some(check_at), self.hcr.poll_at().or_else(at_once)])
            }
        }
    }

    /// Gives up on everything in progress. The buffers stay posted until the card is stopped.
    #[cold]
    pub(crate) fn fail(&mut self, fault: Fault) {
        self.counters.failures += 1;
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.outbox.failed(fault);
        self.begin_reset();
    }

    fn begin_reset(&mut self) {
        self.job = None;
        self.hcr.abandon();
        self.ports.abandon();
        self.groups.abandon();
        self.queues.abandon();
        self.phase = Phase::Resetting(Reset::starting_at(Instant::ZERO));
    }

    pub(crate) fn post_command(&mut self, command: Command, now: Instant) {
        self.counters.commands += 1;
        self.hcr.post(&self.pci.registers, command, now);
    }

    #[inline]
    pub(crate) fn poll_command(&mut self, now: Instant) -> Result<Option<Answer>, Fault> {
        let answer = self.hcr.poll(&self.pci.registers, now)?;
        self.counters.commands_refused += u64::from(answer.is_some_and(|it| it.result.is_err()));
        Ok(answer)
    }

    #[cold]
    fn advance_start(&mut self, step: Step, check_at: Instant, now: Instant) -> Result<(), Fault> {
        if matches!(step, Step::TestInterrupt) {
            self.read_events()?;
        }
        let Some(answer) = self.poll_command(now)? else {
            if now >= check_at {
                self.phase = Phase::Starting { step, check_at: now + HEALTH_INTERVAL };
                self.check_error_buffer()?;
            }
            return Ok(());
        };
        let next = self.continue_bring_up(step, answer)?;
        // The ports have just been described, or the firmware has had its last say on them.
        if matches!(next, Some((Step::SetIcmSize, _)) | None) && self.reject_unless_infiniband() {
            self.begin_reset();
        } else if let Some((step, command)) = next {
            self.start_step(step, command, now);
        } else {
            self.choice.is_made = true;
            self.phase = Phase::Running { since: now, check_at: now + HEALTH_INTERVAL };
            self.outbox.started();
        }
        Ok(())
    }

    fn start_step(&mut self, step: Step, command: Command, now: Instant) {
        // Nothing promises an empty error buffer before the firmware runs. So each start that fails
        // gives the next one's commands longer, until even the slowest ends before the first look.
        self.phase = Phase::Starting { step, check_at: now + self.backoff().max(HEALTH_INTERVAL) };
        self.post_command(command, now);
    }

    fn finish_reset(&mut self, outcome: Result<(), Fault>, now: Instant) {
        self.phase = match outcome {
            Ok(()) => Phase::Resting { until: now + self.backoff() },
            Err(fault) => {
                self.fail(fault);
                Phase::Resetting(Reset::starting_at(now + self.backoff().max(FIRST_BACKOFF)))
            }
        };
        // A card that neither resets nor answers may still write, so it keeps its buffers.
        if outcome.is_ok() || self.pci.endpoint.is_cut_off() {
            self.queues.return_everything();
            if self.try_next_card(self.failures_in_a_row, self.owned) {
                (self.owned, self.failures_in_a_row) = (false, 0);
                self.phase = Phase::Resetting(Reset::starting_at(now));
            }
        }
    }

    fn backoff(&self) -> Duration {
        self.failures_in_a_row.checked_sub(2).map_or(Duration::ZERO, |doublings| {
            FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_BACKOFF)
        })
    }

    fn check_error_buffer(&self) -> Result<(), Fault> {
        if let Some(firmware) = self.setup.firmware.filter(|firmware| firmware.error_dwords > 0) {
            let offset = firmware.error_offset;
            let bar = self.pci.bar_holding(2 * firmware.error_bar_pair, offset, size_of::<u32>());
            match bar.ok_or(Fault::Impossible("error buffer address"))?.read(offset as usize)? {
                0 => {}
                code => return Err(Fault::Fatal(code)),
            }
        }
        Ok(())
    }
}
