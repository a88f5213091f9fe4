//! Steps that run in the background.

use std::time::Duration;

use super::Session;
use super::steps::{Problem, failure};
use crate::error::Result;
use crate::guest::{Guest, Transcript};
use crate::scenario::{Command, Readiness, Step};
use crate::stdio::show_lines;

/// How many may run at once on a linux node.
pub(super) const MAX_JOBS: usize = 64;

/// How much of the output that no step has shown yet is kept for one that waits for the end.
const UNSHOWN_BYTES: usize = 1 << 20;

pub(super) struct Job {
    command: Command,
    name: Option<String>,
    /// What a message calls it, and the step in full.
    title: String,
    spelling: String,
    timeout: Duration,
    channel: usize,
    output: Transcript,
    unshown: Transcript,
    state: State,
    /// Whether a step waits for it, and will tell of its failure.
    is_awaited: bool,
}

#[derive(PartialEq)]
enum State {
    Running,
    Ended(Problem),
    /// Its node was restarted.
    Lost,
}

impl Job {
    fn problem(&self) -> Problem {
        match &self.state {
            State::Running => None,
            State::Ended(problem) => problem.clone(),
            State::Lost => (self.is_awaited || self.command.must_end())
                .then(|| "its node was restarted before it had ended".into()),
        }
    }

    fn show(&mut self, record: &mut dyn FnMut(&[u8])) {
        record(std::mem::replace(&mut self.unshown, Transcript::new(UNSHOWN_BYTES)).bytes());
    }
}

impl Session<'_> {
    pub(super) fn is_taken(&self, node: usize, channel: usize) -> bool {
        let mut running = self.jobs.iter().filter(|job| job.state == State::Running);
        running.any(|job| (job.command.node, job.channel) == (node, channel))
    }

    pub(super) fn start_job(
        &mut self,
        step: &Step,
        command: &Command,
        name: Option<&str>,
        ready: Option<&Readiness>,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        let (node, timeout) = (command.node, self.timeout(step.timeout));
        let mut channels = self.guests[node].background_channels();
        let first = channels.start;
        let channel = channels.find(|channel| !self.is_taken(node, *channel));
        if channel.is_none() && first != Guest::MAIN {
            return Ok(Some(format!("a node runs {MAX_JOBS} background steps at once at most")));
        }
        let channel = channel.unwrap_or(first);
        if let Some(problem) = self.send(command, channel, timeout)? {
            return Ok(Some(problem));
        }
        self.jobs.push(Job {
            command: command.clone(),
            name: name.map(str::to_owned),
            title: format!("the background step at line {}", step.line.unwrap_or_default()),
            spelling: self.scenario.spell_out(step),
            timeout,
            channel,
            output: Transcript::new(Transcript::EXPECT_BYTES),
            unshown: Transcript::new(UNSHOWN_BYTES),
            state: State::Running,
            is_awaited: false,
        });
        ready.map_or(Ok(None), |ready| self.await_readiness(ready, timeout, record))
    }

    /// For the job that was started last.
    fn await_readiness(
        &mut self,
        ready: &Readiness,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        let index = self.jobs.len() - 1;
        match ready {
            Readiness::Prints(pattern) => {
                let has_printed =
                    |job: &Job| pattern.is_match(&String::from_utf8_lossy(job.output.bytes()));
                let problem =
                    self.watch(index, &format!("`{pattern}`"), timeout, record, |session| {
                        let job = &session.jobs[index];
                        job.state != State::Running || has_printed(job)
                    })?;
                let early = || format!("it ended without printing `{pattern}`");
                Ok(problem.or((!has_printed(&self.jobs[index])).then(early)))
            }
            // A server that detaches ends well before it listens.
            Readiness::Listens(port) => {
                let (node, call) =
                    (self.jobs[index].command.node, format!("await_listener {port}"));
                self.guests[node].start_command(Guest::MAIN, &Guest::duty(&call));
                self.watch(
                    index,
                    &format!("a listener on port {port}"),
                    timeout,
                    record,
                    |session| session.guests[node].take_reply(Guest::MAIN).1.is_some(),
                )
            }
        }
    }

    pub(super) fn join(
        &mut self,
        name: &str,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        let index = self.jobs.iter().rposition(|job| job.name.as_deref() == Some(name));
        self.await_end(index.expect("the scenario's parser has seen it"), timeout, record)
    }

    fn await_end(
        &mut self,
        index: usize,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        let has_ended = |session: &mut Self| session.jobs[index].state != State::Running;
        self.watch(index, "its end", timeout, record, has_ended)
    }

    /// Shows a job's output until `has_happened`, or the job fails.
    fn watch(
        &mut self,
        index: usize,
        event: &str,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
        mut has_happened: impl FnMut(&mut Self) -> bool,
    ) -> Result<Problem> {
        self.jobs[index].is_awaited = true;
        let late = self.wait_until(event, timeout, |session| {
            session.jobs[index].show(record);
            session.jobs[index].problem().is_some() || has_happened(session)
        });
        let problem = self.jobs[index].problem();
        self.jobs[index].is_awaited = false;
        Ok(problem.or(late?))
    }

    /// After the last step: waits for each job whose step says how it is to end.
    pub(crate) fn finish_jobs(&mut self, show: &mut dyn FnMut(&[u8])) -> Result<()> {
        for index in 0..self.jobs.len() {
            let Job { command, timeout, .. } = &self.jobs[index];
            if command.must_end()
                && let Some(problem) = self.await_end(index, *timeout, show)?
            {
                self.jobs[index].state = State::Ended(Some(problem));
                break;
            }
        }
        self.check_jobs()?;
        for job in self.jobs.iter().filter(|job| job.state == State::Running) {
            self.note()(format!(
                "{} has no `expect` or `status`, and is not waited for",
                job.title
            ));
        }
        Ok(())
    }

    /// Takes in what the jobs have printed. A linux node's console gets it too; an image's has it.
    pub(super) fn poll_jobs(&mut self) {
        let note = self.note();
        for job in self.jobs.iter_mut().filter(|job| job.state == State::Running) {
            let guest = &mut self.guests[job.command.node];
            let (mut output, status) = guest.take_reply(job.channel);
            job.output.push(&output);
            if let Some(status) = status {
                job.state = State::Ended(job.command.judge(status, job.output.bytes()));
                output.extend(output.last().filter(|last| **last != b'\n').map(|_| b'\n'));
            }
            job.unshown.push(&output);
            if job.channel != Guest::MAIN {
                guest.console.record(&output);
                if self.options.verbose {
                    let lines = output.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec);
                    show_lines(&guest.name, &lines.collect::<Vec<_>>(), note);
                }
            }
        }
    }

    /// Fails if a job that no step is waiting for has failed.
    pub(super) fn check_jobs(&mut self) -> Result<()> {
        let mut unwatched = self.jobs.iter().filter(|job| !job.is_awaited);
        let Some((job, problem)) = unwatched.find_map(|job| Some((job, job.problem()?))) else {
            return Ok(());
        };
        self.culprit.get_or_insert(job.command.node);
        let place = &self.guests[job.command.node].name;
        let headline = format!("{} failed on {place}: {problem}", job.title);
        Err(failure(&headline, job.output.bytes(), &job.spelling))
    }

    /// A node has been stopped.
    pub(super) fn lose_jobs(&mut self, node: usize) {
        let running = self.jobs.iter_mut().filter(|job| job.state == State::Running);
        running.filter(|job| job.command.node == node).for_each(|job| job.state = State::Lost);
    }
}
