//! Fetching commands, running those that are due, and posting their completions.

use std::time::Duration;

use bareib_connectx::Bus;
use bareib_platform::Instant;

use crate::queue::{
    COMMAND_BYTES, COMPLETION_BYTES, Command, CompletionQueue, Outcome, SubmissionQueue,
};
use crate::{Drive, Status, Violation, transfer};

impl Drive {
    pub(crate) fn may_run(&self, command: &Command) -> bool {
        command.queue == 0 || !self.faults.is_stalled
    }

    pub(crate) fn may_raise(&self, queue: &CompletionQueue) -> bool {
        queue.needs_interrupt
            && !(queue.has_raised && self.profile.awaits_head)
            && queue.vector.is_some_and(|vector| self.config.can_raise(vector))
    }

    pub(crate) fn work(&mut self, now: Instant, bus: &mut impl Bus) -> Result<(), Violation> {
        self.fetch(now, bus)?;
        let commands = std::mem::take(&mut self.controller.commands).into_iter();
        let (mut due, later): (Vec<_>, _) =
            commands.partition(|it| it.due <= now && self.may_run(it));
        self.controller.commands = later;
        self.random.shuffle(&mut due);
        for command in due {
            let Some(status) = self.run(bus, &command)? else { continue };
            self.complete(Outcome { queue: command.queue, id: command.id(), status });
        }
        let mut queues = std::mem::take(&mut self.controller.completion_queues);
        let outcome = queues.values_mut().try_for_each(|queue| self.post(bus, queue));
        self.controller.completion_queues = queues;
        outcome
    }

    pub(crate) fn complete(&mut self, outcome: Outcome) {
        let into = self.controller.submission_queues[&outcome.queue].completes_into;
        let queue = self.controller.completion_queues.get_mut(&into).expect("it was checked");
        let taken = queue.ring.len() as usize + queue.waiting.len();
        self.counters.full_completion_queues += u64::from(taken + 1 >= queue.ring.entries as usize);
        queue.waiting.push_back(outcome);
    }

    fn fetch(&mut self, now: Instant, bus: &mut impl Bus) -> Result<(), Violation> {
        let controller = &mut self.controller;
        for (&queue, SubmissionQueue { ring, .. }) in &mut controller.submission_queues {
            while ring.len() > 0 {
                let mut bytes = [0; COMMAND_BYTES];
                let offset = u64::from(ring.head) * COMMAND_BYTES as u64;
                transfer::read(bus, ring.base.wrapping_add(offset), &mut bytes)?;
                ring.head = (ring.head + 1) % ring.entries;
                let (shortest, longest) = self.profile.latency.clone().into_inner();
                let nanos = self.random.u64(shortest.as_nanos() as u64..=longest.as_nanos() as u64);
                let waits = self.profile.is_sequential && queue != 0;
                let start = if waits { controller.busy_until.max(now) } else { now };
                let command = Command {
                    queue,
                    dwords: std::array::from_fn(|at| u32::from_le_bytes(bytes.as_chunks().0[at])),
                    after: self.counters.changes,
                    due: start + Duration::from_nanos(nanos),
                };
                let is_twin = |other: &Command| other.queue == queue && other.id() == command.id();
                if command.id() == u16::MAX || controller.commands.iter().any(is_twin) {
                    return Err(Violation::CommandId(command.id()));
                }
                controller.busy_until = controller.busy_until.max(command.due);
                controller.commands.push(command);
            }
        }
        let depth = controller.commands.len() as u64;
        self.counters.deepest_queue = self.counters.deepest_queue.max(depth);
        Ok(())
    }

    /// Gives `None` for a command that is lost.
    fn run(&mut self, bus: &mut impl Bus, command: &Command) -> Result<Option<Status>, Violation> {
        if self.faults.sticking.take_if(|opcode| *opcode == command.opcode()).is_some() {
            self.controller.stuck = Some((command.queue, command.id()));
            return Ok(None);
        }
        let outcomes = &mut self.faults.outcomes;
        match outcomes.iter().position(|&(opcode, _)| opcode == command.opcode()) {
            Some(index) => Ok(outcomes.remove(index).1),
            None if command.opcode() == crate::Opcode::ASYNCHRONOUS_EVENT_REQUEST => {
                self.hold_event_request(command).map(|()| None)
            }
            None if command.queue == 0 => self.run_admin(bus, command).map(Some),
            None => self.run_io(bus, command).map(Some),
        }
    }

    fn post(&mut self, bus: &mut impl Bus, queue: &mut CompletionQueue) -> Result<(), Violation> {
        while !queue.ring.is_full()
            && let Some(Outcome { queue: from, id, status }) = queue.waiting.pop_front()
        {
            let head = self.controller.submission_queues[&from].ring.head as u16;
            let halves = [0, 0, 0, 0, head, from, id, status.0 << 1 | u16::from(queue.phase)];
            let mut entry = halves.iter().rev().fold(0, |sum, &half| sum << 16 | u128::from(half));
            if from != 0 {
                entry ^= u128::from(std::mem::take(&mut self.faults.garble)) << 64;
            }
            let ring = &mut queue.ring;
            let offset = u64::from(ring.tail) * COMPLETION_BYTES as u64;
            transfer::write(bus, ring.base.wrapping_add(offset), &entry.to_le_bytes())?;
            ring.tail = (ring.tail + 1) % ring.entries;
            queue.phase ^= ring.tail == 0;
            queue.needs_interrupt = true;
        }
        if self.may_raise(queue) {
            queue.vector.into_iter().for_each(|vector| bus.interrupt(vector));
            (queue.needs_interrupt, queue.has_raised) = (false, true);
        }
        Ok(())
    }
}
