//! Runs steps, and says why one failed.

use std::time::{Duration, Instant};

use bareib_infiniband::wire::smp::PortState;
use regex_lite::Regex;

use super::Session;
use crate::error::{Error, Result};
use crate::guest::{Guest, Link, Transcript};
use crate::scenario::{Action, Command, Os, Step};
use crate::text::last_lines;

const OUTPUT_LINES_IN_REPORT: usize = 20;

/// What went wrong with a step, if anything did.
pub(super) type Problem = Option<String>;

impl Session<'_> {
    /// Runs a step, showing its output as it comes, and returns the output.
    pub(crate) fn step(&mut self, step: &Step, show: &mut dyn FnMut(&[u8])) -> Result<String> {
        let mut output = Transcript::new(Transcript::EXPECT_BYTES);
        let record = &mut |bytes: &[u8]| {
            show(bytes);
            output.push(bytes);
        };
        let timeout = self.timeout(step.timeout);
        let outcome = match &step.action {
            Action::Run(command) => self.command(command, timeout, record),
            Action::Start { command, name, ready } => {
                self.start_job(step, command, name.as_deref(), ready.as_ref(), record)
            }
            Action::Join { name, .. } => self.join(name, timeout, record),
            Action::Expect { node, pattern } => self.await_console(*node, pattern, timeout, record),
            Action::AwaitLink { node, up } => self.await_link(*node, *up, timeout, record),
            Action::Fault { fault, .. } => self.inject(fault, timeout, record),
        };
        let which = step.line.map_or("a step".into(), |line| format!("the step at line {line}"));
        let node = step.action.node();
        let headline = match outcome {
            Ok(None) => return Ok(String::from_utf8_lossy(output.bytes()).into_owned()),
            Ok(Some(problem)) => {
                let place = node.map(|it| format!(" on {}", self.scenario.nodes[it].name));
                format!("{which} failed{}: {problem}", place.unwrap_or_default())
            }
            Err(Error::Failed(cause)) => format!("{which} was cut short: {cause}"),
            Err(error) => return Err(error),
        };
        self.culprit = self.culprit.or(node);
        Err(failure(&headline, output.bytes(), &self.scenario.spell_out(step)))
    }

    /// Has a linux node do one of the things in `duties.sh`.
    pub(super) fn duty(
        &mut self,
        node: usize,
        call: &str,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        self.command(&Command::new(node, Guest::duty(call)), timeout, record)
    }

    fn command(
        &mut self,
        command: &Command,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        match self.send(command, Guest::MAIN, timeout)? {
            None => self.await_reply(command, Guest::MAIN, timeout, record),
            problem => Ok(problem),
        }
    }

    /// Starts a command, once its channel is free: an image's background step has its only one.
    pub(super) fn send(
        &mut self,
        Command { node, text, .. }: &Command,
        channel: usize,
        timeout: Duration,
    ) -> Result<Problem> {
        let is_free = |session: &mut Self| !session.is_taken(*node, channel);
        let problem = self.wait_until("the node's background step to end", timeout, is_free)?;
        if self.guests[*node].farewell().is_some() {
            return Ok(Some("the node has been powered off".into()));
        }
        if problem.is_none() {
            self.guests[*node].start_command(channel, text);
        }
        Ok(problem)
    }

    /// Waits for the end of a command that has been sent, and judges it.
    pub(super) fn await_reply(
        &mut self,
        command: &Command,
        channel: usize,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        let deadline = Instant::now() + timeout;
        let mut all = Transcript::new(Transcript::EXPECT_BYTES);
        loop {
            let health = self.listen();
            let (output, status) = self.guests[command.node].take_reply(channel);
            record(&output);
            all.push(&output);
            health?;
            return Ok(match status {
                Some(status) => command.judge(status, all.bytes()),
                None if Instant::now() < deadline => continue,
                None => Some(format!("timed out after {timeout:?}")),
            });
        }
    }

    /// Waits until `has_happened`. `event` completes "waiting for ...".
    pub(super) fn wait_until(
        &mut self,
        event: &str,
        timeout: Duration,
        mut has_happened: impl FnMut(&mut Self) -> bool,
    ) -> Result<Problem> {
        let deadline = Instant::now() + timeout;
        while !has_happened(self) {
            if Instant::now() >= deadline {
                return Ok(Some(format!("timed out after {timeout:?} waiting for {event}")));
            }
            self.listen()?;
        }
        Ok(None)
    }

    /// The same, for something about a node that cannot happen once it has stopped.
    pub(super) fn await_guest(
        &mut self,
        node: usize,
        event: &str,
        timeout: Duration,
        mut has_happened: impl FnMut(&mut Guest) -> bool,
    ) -> Result<Problem> {
        let mut is_in_time = false;
        let problem = self.wait_until(event, timeout, |session| {
            is_in_time = has_happened(&mut session.guests[node]);
            is_in_time || session.guests[node].has_stopped()
        })?;
        let stopped = || format!("the node stopped while the step waited for {event}");
        Ok(problem.or((!is_in_time).then(stopped)))
    }

    fn await_console(
        &mut self,
        node: usize,
        pattern: &Regex,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        self.await_guest(node, &format!("`{pattern}`"), timeout, |guest| {
            let found = guest.console.take_match(pattern, guest.has_stopped());
            found.inspect(|lines| record(lines.as_bytes())).is_some()
        })
    }

    fn await_link(
        &mut self,
        node: usize,
        up: bool,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        let state = if up { "up" } else { "down" };
        let event = &format!("the link to be {state}");
        match self.scenario.nodes[node].os {
            // Linux reports nothing by itself, and to watch it all the time would cost CPU.
            Os::Linux(_) => self.duty(node, &format!("await_link {state}"), timeout, record),
            Os::External { .. } => {
                self.wait_until(event, timeout, |session| session.has_active_port(node) == up)
            }
            _ => self.await_guest(node, event, timeout, |guest| {
                let is_up = guest.console.link == Link::Up;
                if up { is_up } else { !is_up || guest.console.has_lost_link }
            }),
        }
    }

    fn has_active_port(&self, node: usize) -> bool {
        self.subnet.change(|fabric, _| {
            let card = fabric.adapter(self.card(node));
            let mut ports = card.profile().infiniband_ports().filter_map(|it| card.port_info(it));
            ports.any(|port| port.state == PortState::ACTIVE)
        })
    }
}

pub(super) fn failure(headline: &str, output: &[u8], step: &str) -> Error {
    let output = match last_lines(output, OUTPUT_LINES_IN_REPORT) {
        lines if lines.is_empty() => lines,
        lines => format!("\nlast lines of its output:{lines}"),
    };
    let step = last_lines(step.as_bytes(), usize::MAX);
    Error::Failed(format!("{headline}{output}\nthe step:{step}"))
}
