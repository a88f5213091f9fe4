//! Shares the command register of a running card between ports, groups, regions and queue pairs.

use bareib_infiniband::verbs::{QpId, RegionId};
use bareib_platform::{Instant, PciFunction};

use crate::command::{Answer, Command};
use crate::driver::Mlx4;
use crate::error::Fault;
use crate::ports::Request;
use crate::queues::Action;
use crate::ring::CqEq;

/// Whom the command in progress is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Job {
    Port(Request),
    Group,
    Check,
    Region(RegionId),
    Qp(QpId, Action),
}

impl<P: PciFunction> Mlx4<P> {
    #[inline]
    pub(crate) fn has_control_work(&self) -> bool {
        self.ports.has_work()
            || self.groups.has_work()
            || self.queues.has_work()
            || self.check.has_work()
    }

    /// Takes in the answer to the command in progress, if it is there, and posts the next command.
    #[inline]
    pub(crate) fn advance_control(&mut self, now: Instant) -> Result<(), Fault> {
        let mut ports_first = true;
        if let Some(job) = self.job {
            let Some(answer) = self.poll_command(now)? else { return Ok(()) };
            self.job = None;
            self.finish_job(job, answer, now)?;
            // Taking turns, a flood of management datagrams and a burst of connections cannot
            // starve each other.
            ports_first = !matches!(job, Job::Port(_));
        }
        if self.has_control_work()
            && let Some((job, command)) = self.next_job(ports_first)
        {
            self.job = Some(job);
            self.post_command(command, now);
        }
        Ok(())
    }

    fn next_job(&mut self, ports_first: bool) -> Option<(Job, Command)> {
        let mailboxes = &mut self.hcr.mailboxes;
        if !(ports_first && self.ports.has_work()) {
            if let Some(command) = self.check.next_command() {
                return Some((Job::Check, command));
            }
            // Groups come first, so a queue pair has left all of its own before it is reset.
            if let Some(command) = self.groups.next_command(mailboxes) {
                return Some((Job::Group, command));
            }
            if let Some((region, command)) = self.queues.next_region_command(mailboxes) {
                return Some((Job::Region(region), command));
            }
            let completions = &CqEq::of(&mut self.cq_eq).completions;
            if let Some((qp, action, command)) = self.queues.next_command(mailboxes, completions) {
                return Some((Job::Qp(qp, action), command));
            }
        }
        let (request, command) = self.ports.next_command(mailboxes)?;
        Some((Job::Port(request), command))
    }

    fn finish_job(&mut self, job: Job, answer: Answer, now: Instant) -> Result<(), Fault> {
        match job {
            Job::Port(request) => self.ports.finish(request, answer, &self.hcr.mailboxes),
            Job::Group => self.groups.finish(answer)?,
            Job::Check => self.check.finish(answer, &self.hcr.mailboxes),
            Job::Region(region) => {
                if let Some(trouble) = self.queues.finish_region(region, answer)? {
                    self.outbox.notice(format_args!("region: {trouble}"), &mut self.counters);
                }
            }
            Job::Qp(qp, action) => {
                let trouble = self.queues.finish(qp, action, answer, &self.hcr.mailboxes, now)?;
                if let Some(trouble) = trouble {
                    let message = format_args!("queue pair {}: {trouble}", self.queues.qpn(qp));
                    self.outbox.notice(message, &mut self.counters);
                }
            }
        }
        Ok(())
    }
}
