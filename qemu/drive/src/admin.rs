//! The admin commands.

use bareib_connectx::Bus;

use crate::config::Config;
use crate::identify::{self, Page};
use crate::queue::{Command, CompletionQueue, Outcome, Ring, SubmissionQueue};
use crate::{Drive, Opcode, PAGE_BYTES, Status, Violation, transfer};

impl Drive {
    pub(crate) fn run_admin(
        &mut self,
        bus: &mut impl Bus,
        command: &Command,
    ) -> Result<Status, Violation> {
        if command.opcode() == Opcode::IDENTIFY {
            return self.identify(bus, command);
        }
        if command.opcode() == Opcode::GET_LOG_PAGE {
            return self.smart_log(bus, command);
        }
        command.require(command.namespace() == 0, "NSID")?;
        let argument = command.dwords[11];
        let controller = &self.controller;
        match command.opcode() {
            Opcode::SET_FEATURES if command.dwords[10] == 0x0b => {
                // OAES is zero, so only the critical warnings can be enabled.
                command.allow_only([0xff, 0x1f, 0])?;
                self.controller.enabled_warnings = argument as u8;
            }
            Opcode::SET_FEATURES => {
                command.allow_only([0xff, u32::MAX, 0])?;
                command.require(command.dwords[10] == 0x07, "feature")?;
                command
                    .require(controller.completion_queues.len() == 1, "place in the sequence")?;
                // The result is always zero, which grants one queue of each kind.
                self.controller.io_queues = 1;
            }
            Opcode::ABORT => {
                command.allow_only([u32::MAX, 0, 0])?;
                // ACL is zero, which allows one at a time.
                let is_alone = controller.commands.iter().all(|it| it.opcode() != Opcode::ABORT);
                command.require(is_alone, "place in the sequence")?;
                // An abort is a best effort, and any other command goes on.
                let victim = (command.dwords[10] as u16, (command.dwords[10] >> 16) as u16);
                if let Some((queue, id)) = self.controller.stuck.take_if(|stuck| *stuck == victim) {
                    self.complete(Outcome { queue, id, status: Status::ABORT_REQUESTED });
                }
            }
            Opcode::CREATE_COMPLETION_QUEUE => {
                command.allow_only([u32::MAX, 0xffff_0003, 0])?;
                let (id, ring) = self.new_ring(command)?;
                let vector = (argument >> 16) as u16;
                command.require(!controller.completion_queues.contains_key(&id), "QID")?;
                command.require(Config::has_vector(vector), "interrupt vector")?;
                let queue = CompletionQueue::new(ring, (argument & 2 != 0).then_some(vector));
                self.controller.completion_queues.insert(id, queue);
            }
            Opcode::CREATE_SUBMISSION_QUEUE => {
                command.allow_only([u32::MAX, 0xffff_0007, 0])?;
                let (id, ring) = self.new_ring(command)?;
                let completes_into = (argument >> 16) as u16;
                command.require(!controller.submission_queues.contains_key(&id), "QID")?;
                let exists = controller.completion_queues.contains_key(&completes_into);
                command.require(exists && completes_into != 0, "CQID")?;
                let queue = SubmissionQueue { ring, completes_into };
                self.controller.submission_queues.insert(id, queue);
            }
            Opcode::DELETE_SUBMISSION_QUEUE => {
                command.allow_only([0xffff, 0, 0])?;
                let id = command.dwords[10] as u16;
                let queue = self.controller.submission_queues.get(&id).filter(|_| id != 0);
                command.require(queue.is_some(), "QID")?;
                // A drive would abort them, and the data of a write would be half there.
                let is_idle = queue.is_some_and(|queue| queue.ring.len() == 0)
                    && self.controller.commands.iter().all(|other| other.queue != id);
                command.require(is_idle, "place in the sequence")?;
                self.controller.submission_queues.remove(&id);
            }
            Opcode::DELETE_COMPLETION_QUEUE => {
                command.allow_only([0xffff, 0, 0])?;
                let id = command.dwords[10] as u16;
                command
                    .require(id != 0 && controller.completion_queues.contains_key(&id), "QID")?;
                let mut users = controller.submission_queues.values();
                command
                    .require(users.all(|it| it.completes_into != id), "place in the sequence")?;
                self.controller.completion_queues.remove(&id);
            }
            other => return Err(Violation::Opcode(other.number())),
        }
        Ok(Status::SUCCESS)
    }

    pub(crate) fn hold_event_request(&mut self, command: &Command) -> Result<(), Violation> {
        command.allow_only([0, 0, 0])?;
        command.require(command.namespace() == 0, "NSID")?;
        // AERL is zero, which allows one at a time.
        let is_alone = self.controller.event_request.replace(command.id()).is_none();
        command.require(is_alone, "place in the sequence")?;
        self.report_event();
        Ok(())
    }

    pub(crate) fn report_event(&mut self) {
        let controller = &mut self.controller;
        let is_due = controller.has_event && !controller.is_event_masked;
        if let Some(id) = controller.event_request.take_if(|_| is_due) {
            (controller.has_event, controller.is_event_masked) = (false, true);
            self.complete(Outcome { queue: 0, id, status: Status::SUCCESS });
        }
    }

    fn new_ring(&self, command: &Command) -> Result<(u16, Ring), Violation> {
        let (id, entries) = (command.dwords[10] as u16, (command.dwords[10] >> 16) + 1);
        command.require((1..=self.controller.io_queues).contains(&id), "QID")?;
        command.require((2..=self.profile.max_queue_entries).contains(&entries), "QSIZE")?;
        command.require(command.dwords[11] & 1 != 0, "PC")?;
        if self.controller.configuration >> 16 & 0xff != 0x46 {
            return Err(Violation::Configuration("size of queue entries"));
        }
        Ok((id, Ring::new(transfer::aligned(command.pair(6), PAGE_BYTES as u64)?, entries)))
    }

    /// The drive is at 37 °C and has all its spare capacity. It counts its writes and its starts.
    fn smart_log(&mut self, bus: &mut impl Bus, command: &Command) -> Result<Status, Violation> {
        command.allow_only([0x007f_00ff, 0, 0])?;
        // LPA is zero, so the log is of the whole drive.
        command.require(command.namespace() == u32::MAX, "NSID")?;
        command.require(command.dwords[10] as u8 == 0x02, "LID")?;
        let mut page = [0; 512];
        (page[0], self.controller.is_event_masked) = (self.faults.critical_warnings, false);
        page[1..3].copy_from_slice(&310_u16.to_le_bytes());
        page[3..5].copy_from_slice(&[100, 10]);
        page[80..88].copy_from_slice(&self.counters.changes.to_le_bytes());
        page[112..120].copy_from_slice(&self.counters.starts.to_le_bytes());
        transfer::deliver(bus, command, &page[..4 * (command.dwords[10] as usize >> 16) + 4])?;
        Ok(Status::SUCCESS)
    }

    fn identify(&self, bus: &mut impl Bus, command: &Command) -> Result<Status, Violation> {
        let (profile, id) = (&self.profile, command.namespace());
        // CNS began as one bit, and grew.
        let subjects = match profile.version {
            (1, 0) => 0b1,
            (1, 1) => 0b11,
            _ => 0xff,
        };
        command.allow_only([subjects, 0, 0])?;
        let page = match (command.dwords[10], profile.limits) {
            (0, _) => {
                command.require((1..=profile.last_namespace()).contains(&id), "NSID")?;
                match profile.namespace(id) {
                    Some(namespace) => identify::namespace(profile, namespace),
                    None if profile.refuses_inactive => return Ok(Status::INVALID_NAMESPACE),
                    None => Page::EMPTY,
                }
            }
            (1 | 6, _) if id != 0 => return Err(command.wrong("NSID")),
            (1, _) => identify::controller(profile),
            (2, _) => identify::active_after(profile, id),
            (6, Some(limits)) => identify::limits(limits),
            _ => return Ok(Status::INVALID_FIELD),
        };
        transfer::deliver(bus, command, &page.0)?;
        Ok(Status::SUCCESS)
    }
}
