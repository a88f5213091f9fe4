//! A `[[step]]` table.

use std::time::Duration;

use regex_lite::Regex;

use super::Scenario;
use super::command::{Command, pattern};
use super::document::{Field, Parsed};
use super::fault::Fault;
use super::node::{self, Node, Os, check_name};
use crate::text::unknown;
use crate::units;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Step {
    /// Where the step starts in its file, if it is from one.
    pub(crate) line: Option<usize>,
    pub(crate) action: Action,
    pub(crate) timeout: Duration,
}

/// Each `node` is an index into the scenario's nodes.
#[derive(Debug)]
pub(crate) enum Action {
    Run(Command),
    /// Starts a command, and leaves it running in the background.
    Start {
        command: Command,
        name: Option<String>,
        ready: Option<Readiness>,
    },
    /// Waits for the end of the one with this name.
    Join {
        node: usize,
        name: String,
    },
    Expect {
        node: usize,
        pattern: Regex,
    },
    AwaitLink {
        node: usize,
        up: bool,
    },
    Fault {
        fault: Fault,
        words: String,
    },
}

/// What shows that a command in the background has come far enough for the next step.
#[derive(Debug)]
pub(crate) enum Readiness {
    Prints(Regex),
    Listens(u16),
}

impl Step {
    /// `scenario` has the steps before this one.
    pub(super) fn parse(table: &Field, line: usize, scenario: &Scenario) -> Parsed<Self> {
        let [on, run, expect, link, timeout, fault, background, wait_for, status] =
            table.fields([
                "on",
                "run",
                "expect",
                "link",
                "timeout",
                "fault",
                "background",
                "wait-for",
                "status",
            ])?;
        let nodes = &scenario.nodes;
        let node = || match &on {
            Some(on) => on.read(|name| node::find(nodes, name)),
            None if nodes.len() == 1 => Ok(0),
            None => Err(table.mistake("the step needs `on`, to say which node it is for")),
        };
        let guest = |field: &Field| {
            let index = node()?;
            field.read(|_| nodes[index].require_guest("a step").map(|()| index))
        };
        let action = if let Some(fault) = &fault {
            refuse_beside(fault, &[&on, &run, &expect, &link, &background, &wait_for, &status])?;
            let words = fault.text()?.split_whitespace().collect::<Vec<_>>().join(" ");
            Action::Fault { fault: fault.read(|words| Fault::parse(words, scenario))?, words }
        } else if let Some(link) = &link {
            refuse_beside(link, &[&run, &expect, &background, &wait_for, &status])?;
            let node = node()?;
            if matches!(nodes[node].os, Os::Custom { .. }) {
                return Err(link.mistake("a custom node does not report its link"));
            }
            Action::AwaitLink { node, up: link.choice(&[("up", true), ("down", false)])? }
        } else if let Some(run) = &run {
            let command = Command::parse(guest(run)?, nodes, run, &expect, &status)?;
            Action::of_command(command, &background, &wait_for, scenario)?
        } else if let Some(stray) = background.as_ref().or(status.as_ref()) {
            return Err(stray.mistake(format!("a step with `{}` needs `run`", stray.key)));
        } else if let Some(wait_for) = &wait_for {
            refuse_beside(wait_for, &[&on, &expect])?;
            wait_for.read(|name| Action::joining(name, scenario))?
        } else if let Some(expect) = &expect {
            Action::Expect { node: guest(expect)?, pattern: pattern(expect)? }
        } else {
            let wanted = "the step needs `run`, `expect`, `link`, `fault` or `wait-for`";
            return Err(table.mistake(wanted));
        };
        let timeout = timeout.map_or(Ok(DEFAULT_TIMEOUT), |time| time.read(units::duration))?;
        Ok(Self { line: Some(line), action, timeout })
    }
}

impl Action {
    fn of_command(
        command: Command,
        background: &Option<Field>,
        wait_for: &Option<Field>,
        scenario: &Scenario,
    ) -> Parsed<Self> {
        let name = match background {
            Some(field) if field.is_text() && field.flag().is_err() => {
                Some(field.read(|name| new_name(name, scenario))?)
            }
            Some(field) if field.flag()? => None,
            _ => {
                let misplaced = "beside `run`, `wait-for` needs `background`; to wait for the end \
                                 of a background step, give `wait-for` a step of its own";
                return wait_for
                    .as_ref()
                    .map_or(Ok(Self::Run(command)), |it| Err(it.mistake(misplaced)));
            }
        };
        let node = &scenario.nodes[command.node];
        let ready = wait_for.as_ref().map(|field| Readiness::parse(field, node)).transpose()?;
        Ok(Self::Start { command, name, ready })
    }

    fn joining(name: &str, scenario: &Scenario) -> Result<Self, String> {
        let started = named_steps(scenario);
        let found = started.iter().find(|(known, _)| *known == name);
        found.map(|&(_, node)| Self::Join { node, name: name.into() }).ok_or_else(|| {
            let names: Vec<_> = started.iter().map(|(name, _)| *name).collect();
            match names.is_empty() {
                true => format!("no earlier step has `background = {name:?}`"),
                false => unknown("background step", name, &names),
            }
        })
    }

    /// The node that it is about.
    pub(crate) fn node(&self) -> Option<usize> {
        match self {
            Self::Run(command) | Self::Start { command, .. } => Some(command.node),
            Self::Join { node, .. } | Self::Expect { node, .. } | Self::AwaitLink { node, .. } => {
                Some(*node)
            }
            Self::Fault { .. } => None,
        }
    }
}

/// The name and the node of each background step that has not been waited for.
fn named_steps(scenario: &Scenario) -> Vec<(&str, usize)> {
    let mut started = Vec::new();
    for step in &scenario.steps {
        match &step.action {
            Action::Start { command, name: Some(name), .. } => {
                started.push((&**name, command.node))
            }
            Action::Join { name, .. } => started.retain(|(known, _)| known != name),
            _ => {}
        }
    }
    started
}

fn new_name(name: &str, scenario: &Scenario) -> Result<String, String> {
    check_name(name)?;
    match named_steps(scenario).iter().any(|(known, _)| *known == name) {
        true => Err(format!("an earlier step is called {name}, and has not been waited for")),
        false => Ok(name.into()),
    }
}

impl Readiness {
    fn parse(field: &Field, node: &Node) -> Parsed<Self> {
        if field.is_text() {
            return pattern(field).map(Self::Prints);
        }
        field.read(|word| match word.parse() {
            Ok(port @ 1..) if node.is_linux() => Ok(Self::Listens(port)),
            Ok(1..) => Err("only a linux node's ports can be waited for".into()),
            _ => Err(format!("{word} is neither a port nor a regular expression in quotes")),
        })
    }
}

fn refuse_beside(field: &Field, others: &[&Option<Field>]) -> Parsed<()> {
    others.iter().copied().flatten().next().map_or(Ok(()), |other| {
        Err(other.mistake(format!("a step with `{}` takes no `{}`", field.key, other.key)))
    })
}
