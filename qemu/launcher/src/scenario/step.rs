//! A `[[step]]` table.

use std::time::Duration;

use regex_lite::{Regex, RegexBuilder};

use super::document::{Field, Parsed, refuse_reserved};
use super::node::{Node, Os};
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
    /// An index into the scenario's nodes.
    pub(crate) node: usize,
    pub(crate) run: Option<String>,
    pub(crate) expect: Option<Regex>,
    pub(crate) timeout: Duration,
}

impl Step {
    pub(super) fn parse(table: &Field, line: usize, nodes: &[Node]) -> Parsed<Self> {
        let [on, run, expect, timeout, fault] =
            table.fields(["on", "run", "expect", "timeout", "fault"])?;
        refuse_reserved(fault)?;

        let names: Vec<_> = nodes.iter().map(|node| node.name.as_str()).zip(0..).collect();
        let node = match on {
            Some(on) => on.choice(&names)?,
            None if nodes.len() == 1 => 0,
            None => return Err(table.mistake("the step needs `on`, to say which node it is for")),
        };
        if run.is_none() && expect.is_none() {
            return Err(table.mistake("the step needs `run`, `expect` or both"));
        }
        Ok(Self {
            line: Some(line),
            node,
            run: run.map(|run| command(&run, &nodes[node].os)).transpose()?,
            expect: expect.as_ref().map(pattern).transpose()?,
            timeout: timeout.map_or(Ok(DEFAULT_TIMEOUT), |time| time.read(units::duration))?,
        })
    }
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
