//! The admin commands that take an enabled drive to where it accepts I/O.

use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory, PciFunction};

use crate::command::{Command, Status, Subject};
use crate::controller::Controller;
use crate::error::Fault;
use crate::identify::{Disks, Identity};
use crate::log::Log;
use crate::queue::{ADMIN_QUEUE, IO_QUEUE, QueuePair};
use crate::shared::Shared;
use crate::{MAX_DISKS, PAGE_BYTES};

/// One command and one event request are outstanding at a time, but the smallest legal queue is not one that drives expect.
const ADMIN_ENTRIES: usize = 32;
/// Beyond the identifiers of all other admin commands.
const EVENT_REQUEST_ID: u16 = 0x8000;
const ADMIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How many namespaces are looked at: what one list holds.
const MAX_CANDIDATES: usize = PAGE_BYTES / size_of::<u32>();
/// Older drives read too few bits of CNS, and would answer another question.
const FIRST_VERSION_WITH_LIST: (u16, u8) = (1, 1);
const FIRST_VERSION_WITH_LIMITS: (u16, u8) = (1, 3);

#[derive(Clone, Copy)]
enum Step {
    Controller,
    Limits,
    NumberOfQueues,
    CompletionQueue,
    SubmissionQueue,
    List,
    Namespace { position: usize, id: u32 },
}

impl Step {
    fn name(self) -> &'static str {
        match self {
            Self::Controller | Self::Limits | Self::List | Self::Namespace { .. } => "Identify",
            Self::NumberOfQueues => "Set Features",
            Self::CompletionQueue => "Create I/O Completion Queue",
            Self::SubmissionQueue => "Create I/O Submission Queue",
        }
    }
}

/// What has become of the request for an asynchronous event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    NotRequested,
    Awaited,
    Reported,
    Refused,
}

pub(crate) struct BringUp {
    pub(crate) admin: QueuePair,
    pub(crate) identity: Identity,
    /// What this start has found so far.
    pub(crate) found: &'static mut Disks,
    answer: Shared,
    list: Shared,
    has_list: bool,
    step: Step,
    command_id: u16,
    /// Whether the command with that identifier has not been answered.
    is_outstanding: bool,
    /// Whether it has succeeded.
    pub(crate) has_succeeded: bool,
    pub(crate) event: Event,
    deadline: Instant,
}

impl BringUp {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self {
            admin: QueuePair::new(arena, ADMIN_QUEUE, ADMIN_ENTRIES)?,
            identity: Identity::default(),
            found: &mut arena.defaults(1)?[0],
            answer: Shared::new(arena, PAGE_BYTES)?,
            list: Shared::new(arena, PAGE_BYTES)?,
            has_list: false,
            step: Step::Controller,
            command_id: 0,
            is_outstanding: false,
            has_succeeded: false,
            event: Event::NotRequested,
            deadline: Instant::ZERO,
        })
    }

    /// Forgets the last start. The drive must have been reset.
    pub(crate) fn reset(&mut self) {
        self.admin.reset(ADMIN_ENTRIES);
        self.list.clear();
        (self.is_outstanding, self.event) = (false, Event::NotRequested);
        (*self.found, self.has_list) = (Disks::default(), false);
    }

    pub(crate) fn begin(
        &mut self,
        now: Instant,
        controller: &Controller<impl PciFunction>,
        io: &QueuePair,
    ) {
        self.post(now, Step::Controller, controller, io);
    }

    /// Takes in the drive's answer, if it has come. Returns whether that was the last.
    pub(crate) fn poll(
        &mut self,
        now: Instant,
        controller: &Controller<impl PciFunction>,
        io: &QueuePair,
        log: &mut Log,
    ) -> Result<bool, Fault> {
        let Some(completion) = self.admin.pop()? else {
            let is_late = now >= self.deadline;
            return if is_late { Err(Fault::Timeout(self.step.name())) } else { Ok(false) };
        };
        if completion.id() != self.command_id {
            return Err(Fault::Impossible("completion"));
        }
        self.is_outstanding = false;
        self.admin.ring_completion_doorbell(controller);
        let next = self.digest(completion.result(), controller, log)?;
        next.into_iter().for_each(|step| self.post(now, step, controller, io));
        Ok(next.is_none())
    }

    fn post(
        &mut self,
        now: Instant,
        step: Step,
        controller: &Controller<impl PciFunction>,
        io: &QueuePair,
    ) {
        self.answer.clear();
        let (answer, entries) = (self.answer.address_of(0), io.entries());
        let command = match step {
            Step::Controller => Command::identify(Subject::Controller, 0, answer),
            Step::Limits => Command::identify(Subject::CommandSetLimits, 0, answer),
            Step::NumberOfQueues => Command::set_number_of_queues(),
            Step::CompletionQueue => {
                Command::create_completion_queue(IO_QUEUE, entries, io.completions_at())
            }
            Step::SubmissionQueue => {
                Command::create_submission_queue(IO_QUEUE, entries, io.submissions_at())
            }
            Step::List => Command::identify(Subject::ActiveNamespaces, 0, self.list.address_of(0)),
            Step::Namespace { id, .. } => Command::identify(Subject::Namespace, id, answer),
        };
        (self.step, self.deadline) = (step, now + ADMIN_TIMEOUT);
        self.submit(&command, controller);
    }

    pub(crate) fn submit(&mut self, command: &Command, controller: &Controller<impl PciFunction>) {
        // The identifier FFFFh stands for "no command" in a drive's error log.
        self.command_id = (self.command_id + 1) % EVENT_REQUEST_ID;
        self.admin.push(self.command_id, command);
        self.admin.ring_submission_doorbell(controller);
        self.is_outstanding = true;
    }

    pub(crate) fn request_event(&mut self, controller: &Controller<impl PciFunction>) {
        self.admin.push(EVENT_REQUEST_ID, &Command::request_event());
        self.admin.ring_submission_doorbell(controller);
        self.event = Event::Awaited;
    }

    #[inline]
    pub(crate) fn is_outstanding(&self) -> bool {
        self.is_outstanding
    }

    /// Takes in the answers to commands that were submitted after the start.
    pub(crate) fn take_answers(&mut self, controller: &Controller<impl PciFunction>) {
        while let Ok(Some(completion)) = self.admin.pop() {
            if completion.id() == self.command_id {
                (self.is_outstanding, self.has_succeeded) = (false, completion.result().is_ok());
            } else if completion.id() == EVENT_REQUEST_ID && self.event == Event::Awaited {
                self.event =
                    if completion.result().is_ok() { Event::Reported } else { Event::Refused };
            }
        }
        self.admin.ring_completion_doorbell(controller);
    }

    /// Returns the step that follows.
    fn digest(
        &mut self,
        result: Result<(), Status>,
        controller: &Controller<impl PciFunction>,
        log: &mut Log,
    ) -> Result<Option<Step>, Fault> {
        let version = controller.capabilities.version;
        Ok(match (self.step, result) {
            (Step::Controller, Ok(())) => {
                self.identity = Identity::parse(&self.answer.copy_page(), controller.quirks)?;
                let has_limits = version >= FIRST_VERSION_WITH_LIMITS;
                Some(if has_limits { Step::Limits } else { Step::NumberOfQueues })
            }
            (Step::Limits, Ok(())) => {
                self.identity.apply_limits(&self.answer.copy_page());
                Some(Step::NumberOfQueues)
            }
            // That page is optional before NVMe 2.0.
            (Step::Limits, Err(_)) => Some(Step::NumberOfQueues),
            (Step::NumberOfQueues, Ok(())) => Some(Step::CompletionQueue),
            (Step::CompletionQueue, Ok(())) => Some(Step::SubmissionQueue),
            (Step::SubmissionQueue, Ok(())) if version >= FIRST_VERSION_WITH_LIST => {
                Some(Step::List)
            }
            (Step::SubmissionQueue, Ok(())) | (Step::List, Err(_)) => self.candidate(0, 0)?,
            (Step::List, Ok(())) => {
                self.has_list = true;
                self.candidate(0, 0)?
            }
            (Step::Namespace { position, id }, Ok(())) => match self.adopt(id, log) {
                true => self.candidate(position + 1, id)?,
                false => None,
            },
            // That is how some drives say that a namespace is inactive. An error that may pass must
            // not be taken so, or the next namespace would become the drive's first.
            (Step::Namespace { position, id }, Err(status))
                if !self.has_list && status.is_about_a_field() =>
            {
                self.candidate(position + 1, id)?
            }
            (step, Err(status)) => return Err(Fault::Refused(step.name(), status)),
        })
    }

    /// The step for the namespace at `position`, which follows the one numbered `previous`.
    fn candidate(&self, position: usize, previous: u32) -> Result<Option<Step>, Fault> {
        let id = match self.has_list {
            _ if position == MAX_CANDIDATES => 0,
            true => (self.list.read(position / 2) >> (position % 2 * 32)) as u32,
            false if previous < self.identity.last_namespace => previous + 1,
            false => 0,
        };
        match id {
            0 => Ok(None),
            // The highest number stands for all namespaces at once.
            _ if id <= previous || id == u32::MAX => Err(Fault::Impossible("list of namespaces")),
            _ => Ok(Some(Step::Namespace { position, id })),
        }
    }

    /// Takes in a namespace's description. Returns whether to look for more.
    fn adopt(&mut self, id: u32, log: &mut Log) -> bool {
        match self.identity.namespace(id, &self.answer.copy_page()) {
            Ok(None) => {}
            Ok(Some(info)) => {
                if self.found.infos.push(info).is_err() {
                    log.say(format_args!(
                        "namespaces from {id} on are not used: the limit is {MAX_DISKS} a drive"
                    ));
                    return false;
                }
            }
            Err(cause) => log.say(format_args!("namespace {id} is not used: {cause}")),
        }
        true
    }
}
