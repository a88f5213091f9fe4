//! Scenarios and steps that a command makes for itself.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::scenario::{Action, Command, Scenario, Step};
use crate::session::Session;
use crate::text::last_lines;

pub(super) fn scenario(text: &str) -> Result<Scenario> {
    Scenario::parse("the built-in scenario", text.as_bytes(), Path::new(""))
}

/// Takes a step, and returns its output rather than printing it.
pub(super) fn step(session: &mut Session, action: Action, timeout: Duration) -> Result<String> {
    session.step(&Step { line: None, action, timeout }, &mut |_| {})
}

/// The same, for a command on a node.
pub(super) fn run(
    session: &mut Session,
    node: usize,
    command: &str,
    timeout: Duration,
) -> Result<String> {
    step(session, Action::Run(Command::new(node, command)), timeout)
}

/// For a command that passed, but whose output lacks the figure that it was run for.
pub(super) fn no_result(command: impl Display, output: &str) -> Error {
    Error::Failed(format!("{command} printed no result{}", last_lines(output.as_bytes(), 10)))
}
