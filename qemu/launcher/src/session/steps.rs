//! Runs steps, and says why one failed.

use std::time::{Duration, Instant};

use regex_lite::Regex;

use super::Session;
use crate::error::{Error, Result};
use crate::guest::{Guest, Link, Transcript};
use crate::scenario::{Action, Os, Step};
use crate::text::last_lines;

const OUTPUT_LINES_IN_REPORT: usize = 20;

/// What went wrong with a step, if anything did.
pub(super) type Problem = Option<String>;

impl Session<'_> {
    /// Runs a step, showing its output as it comes, and returns the output.
    pub(crate) fn step(&mut self, step: &Step, show: &mut dyn FnMut(&[u8])) -> Result<String> {
        let mut output = Transcript::new(Transcript::EXPECT_BYTES);
        let mut record = |bytes: &[u8]| {
            show(bytes);
            output.push(bytes);
        };
        let timeout = self.timeout(step.timeout);
        let outcome = match &step.action {
            Action::Run { node, command, .. } => self.command(*node, command, timeout, &mut record),
            Action::Expect { node, pattern } => {
                self.await_console(*node, pattern, timeout, &mut record)
            }
            Action::AwaitLink { node, up } => self.await_link(*node, *up, timeout, &mut record),
            Action::Fault { fault, .. } => self.inject(fault, timeout, &mut record),
        };
        let text = String::from_utf8_lossy(output.bytes()).into_owned();
        let which = step.line.map_or("a step".into(), |line| format!("the step at line {line}"));
        let headline = match (outcome, &step.action) {
            (Err(Error::Failed(cause)), _) => format!("{which} was cut short: {cause}"),
            (Err(error), _) => return Err(error),
            (Ok(Some(problem)), action) => self.blame(&which, action, &problem),
            (Ok(None), action @ Action::Run { expect: Some(pattern), .. })
                if !pattern.is_match(&text) =>
            {
                self.blame(&which, action, &format!("its output does not match `{pattern}`"))
            }
            (Ok(None), _) => return Ok(text),
        };
        let output = match last_lines(output.bytes(), OUTPUT_LINES_IN_REPORT) {
            lines if lines.is_empty() => lines,
            lines => format!("\nlast lines of its output:{lines}"),
        };
        let step = last_lines(self.scenario.spell_out(step).as_bytes(), usize::MAX);
        Err(Error::Failed(format!("{headline}{output}\nthe step:{step}")))
    }

    fn blame(&self, which: &str, action: &Action, problem: &str) -> String {
        match action {
            Action::Run { node, .. }
            | Action::Expect { node, .. }
            | Action::AwaitLink { node, .. } => {
                format!("{which} failed on {}: {problem}", self.guests[*node].name)
            }
            Action::Fault { .. } => format!("{which} failed: {problem}"),
        }
    }

    pub(super) fn command(
        &mut self,
        node: usize,
        command: &str,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        if self.guests[node].farewell().is_some() {
            return Ok(Some("the node has been powered off".into()));
        }
        self.guests[node].start_command(command);
        self.await_reply(node, timeout, record)
    }

    /// Waits for the end of the command that a node is running.
    pub(super) fn await_reply(
        &mut self,
        node: usize,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        let deadline = Instant::now() + timeout;
        loop {
            let health = self.listen();
            let (output, status) = self.guests[node].take_reply();
            record(&output);
            health?;
            return Ok(match status {
                Some(0) => None,
                Some(status) => Some(format!("exit status {status}")),
                None if Instant::now() < deadline => continue,
                None => Some(format!("timed out after {timeout:?}")),
            });
        }
    }

    /// Waits until `has_happened` holds of a node. `event` completes "waiting for ...".
    pub(super) fn await_guest(
        &mut self,
        node: usize,
        event: &str,
        timeout: Duration,
        mut has_happened: impl FnMut(&mut Guest) -> bool,
    ) -> Result<Problem> {
        let deadline = Instant::now() + timeout;
        while !has_happened(&mut self.guests[node]) {
            if self.guests[node].has_stopped() {
                return Ok(Some(format!("the node stopped while the step waited for {event}")));
            }
            if Instant::now() >= deadline {
                return Ok(Some(format!("timed out after {timeout:?} waiting for {event}")));
            }
            self.listen()?;
        }
        Ok(None)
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
        if matches!(self.scenario.nodes[node].os, Os::Linux(_)) {
            // Linux reports nothing by itself, and to watch it all the time would cost CPU.
            return self.command(
                node,
                &Guest::duty(&format!("await_link {state}")),
                timeout,
                record,
            );
        }
        self.await_guest(node, &format!("the link to be {state}"), timeout, |guest| {
            let is_up = guest.console.link == Link::Up;
            if up { is_up } else { !is_up || guest.console.has_lost_link }
        })
    }
}
