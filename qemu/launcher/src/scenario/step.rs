//! A `[[step]]` table.

use std::time::Duration;

use regex_lite::{Regex, RegexBuilder};

use super::Manager;
use super::document::{Field, Parsed};
use super::fault::Fault;
use super::node::{self, Node, Os};
use crate::units;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The image's line editor holds no more.
const MAX_CONSOLE_COMMAND_BYTES: usize = 255;

/// The agent reads a script a byte at a time. Longer ones belong in `files`.
const MAX_SCRIPT_BYTES: usize = 16 << 10;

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
    Run { node: usize, command: String, expect: Option<Regex> },
    Expect { node: usize, pattern: Regex },
    AwaitLink { node: usize, up: bool },
    Fault { fault: Fault, words: String },
}

impl Step {
    pub(super) fn parse(
        table: &Field,
        line: usize,
        nodes: &[Node],
        manager: Manager,
    ) -> Parsed<Self> {
        let [on, run, expect, link, timeout, fault] =
            table.fields(["on", "run", "expect", "link", "timeout", "fault"])?;
        let node = || match &on {
            Some(on) => on.read(|name| node::find(nodes, name)),
            None if nodes.len() == 1 => Ok(0),
            None => Err(table.mistake("the step needs `on`, to say which node it is for")),
        };
        let action = match (&fault, &link, &run, &expect) {
            (Some(fault), ..) => {
                refuse_beside(fault, &[&on, &run, &expect, &link])?;
                let words = fault.text()?.split_whitespace().collect::<Vec<_>>().join(" ");
                let fault = fault.read(|words| Fault::parse(words, nodes, manager))?;
                Action::Fault { fault, words }
            }
            (None, Some(link), ..) => {
                refuse_beside(link, &[&run, &expect])?;
                let node = node()?;
                if matches!(nodes[node].os, Os::Custom { .. }) {
                    return Err(link.mistake("a custom node does not report its link"));
                }
                Action::AwaitLink { node, up: link.choice(&[("up", true), ("down", false)])? }
            }
            (None, None, Some(run), _) => {
                let node = node()?;
                let command = command(run, &nodes[node].os)?;
                Action::Run { node, command, expect: expect.as_ref().map(pattern).transpose()? }
            }
            (None, None, None, Some(expect)) => {
                Action::Expect { node: node()?, pattern: pattern(expect)? }
            }
            _ => return Err(table.mistake("the step needs `run`, `expect`, `link` or `fault`")),
        };
        let timeout = timeout.map_or(Ok(DEFAULT_TIMEOUT), |time| time.read(units::duration))?;
        Ok(Self { line: Some(line), action, timeout })
    }
}

fn refuse_beside(field: &Field, others: &[&Option<Field>]) -> Parsed<()> {
    others.iter().copied().flatten().next().map_or(Ok(()), |other| {
        Err(other.mistake(format!("a step with `{}` takes no `{}`", field.key, other.key)))
    })
}

fn command(field: &Field, os: &Os) -> Parsed<String> {
    let (text, trimmed) = (field.text()?, field.text()?.trim());
    let problem = match os {
        _ if trimmed.is_empty() => "`run` is empty".to_owned(),
        Os::Custom { .. } => "a custom node takes no commands: use `expect` alone".to_owned(),
        Os::Linux(_) if text.len() <= MAX_SCRIPT_BYTES => return Ok(text.to_owned()),
        Os::Linux(_) => format!("`run` is {MAX_SCRIPT_BYTES} bytes at most: put it in `files`"),
        Os::Bareib { .. } => {
            let line = trimmed.replace('\t', " ");
            let printable = line.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
            if printable && line.len() <= MAX_CONSOLE_COMMAND_BYTES {
                return Ok(line);
            }
            format!(
                "a console command is one line of up to {MAX_CONSOLE_COMMAND_BYTES} ASCII characters"
            )
        }
    };
    Err(field.mistake(problem))
}

fn pattern(field: &Field) -> Parsed<Regex> {
    RegexBuilder::new(field.text()?)
        .multi_line(true)
        .build()
        .map_err(|cause| field.mistake(format!("`expect` is not a regular expression: {cause}")))
}
