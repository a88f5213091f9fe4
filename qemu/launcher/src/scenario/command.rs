//! What a step runs, and what it expects of that: `run`, `expect` and `status`.

use regex_lite::{Regex, RegexBuilder};

use super::document::{Field, Parsed};
use super::node::{Node, Os};

/// The image's line editor holds no more.
const MAX_CONSOLE_COMMAND_BYTES: usize = bareib_runtime::MAX_LINE_BYTES;

/// The agent reads a script a byte at a time. Longer ones belong in `files`.
const MAX_SCRIPT_BYTES: usize = 16 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Command {
    /// An index into the scenario's nodes.
    pub(crate) node: usize,
    pub(crate) text: String,
    pub(super) expect: Option<Regex>,
    /// The exit statuses that pass, if the step says.
    statuses: Option<Vec<Status>>,
}

#[derive(Clone, Copy, Debug)]
enum Status {
    Exactly(u8),
    Nonzero,
}

impl Command {
    /// One that must end with status 0.
    pub(crate) fn new(node: usize, text: impl Into<String>) -> Self {
        Self { node, text: text.into(), expect: None, statuses: None }
    }

    pub(super) fn parse(
        node: usize,
        nodes: &[Node],
        run: &Field,
        expect: &Option<Field>,
        status: &Option<Field>,
    ) -> Parsed<Self> {
        Ok(Self {
            node,
            text: text(run, &nodes[node].os)?,
            expect: expect.as_ref().map(pattern).transpose()?,
            statuses: status.as_ref().map(statuses).transpose()?,
        })
    }

    /// Whether its step says how it is to end. A server's does not.
    pub(crate) fn must_end(&self) -> bool {
        self.expect.is_some() || self.statuses.is_some()
    }

    /// What is wrong with the way in which it has ended, if anything is.
    pub(crate) fn judge(&self, status: u32, output: &[u8]) -> Option<String> {
        let passes = |wanted: &Status| match *wanted {
            Status::Exactly(wanted) => status == u32::from(wanted),
            Status::Nonzero => status != 0,
        };
        match &self.statuses {
            None if status != 0 => Some(format!("exit status {status}")),
            Some(statuses) if !statuses.iter().any(passes) => {
                Some(format!("exit status {status}, which `status` does not allow"))
            }
            _ => {
                let output = String::from_utf8_lossy(output);
                let unmet = self.expect.as_ref().filter(|pattern| !pattern.is_match(&output));
                unmet.map(|pattern| format!("its output does not match `{pattern}`"))
            }
        }
    }
}

fn statuses(field: &Field) -> Parsed<Vec<Status>> {
    let status = |word: &str| match word {
        "nonzero" | "non-zero" => Ok(Status::Nonzero),
        _ => word
            .parse()
            .map(Status::Exactly)
            .map_err(|_| format!("{word:?} is neither a number from 0 to 255 nor \"nonzero\"")),
    };
    match field.items() {
        items if items.is_empty() => Err(field.mistake("`status` is empty")),
        items => items.iter().map(|item| item.read(status)).collect(),
    }
}

fn text(field: &Field, os: &Os) -> Parsed<String> {
    let (text, trimmed) = (field.text()?, field.text()?.trim());
    let problem = match os {
        _ if trimmed.is_empty() => "`run` is empty".to_owned(),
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
        _ => "a custom node takes no commands: use `expect` alone".to_owned(),
    };
    Err(field.mistake(problem))
}

pub(super) fn pattern(field: &Field) -> Parsed<Regex> {
    RegexBuilder::new(field.text()?).multi_line(true).build().map_err(|cause| {
        field.mistake(format!("`{}` is not a regular expression: {cause}", field.key))
    })
}
