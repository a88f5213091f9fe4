//! One line of `bareib doctor`, and the commands that cure it.

use std::fmt;

const VERDICT_COLUMNS: usize = 7;
const TOPIC_COLUMNS: usize = 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Ok,
    /// Worth knowing, but no obstacle.
    Note,
    Lacks,
}

#[derive(Debug)]
pub(crate) struct Finding {
    verdict: Verdict,
    topic: &'static str,
    text: String,
    cure: Vec<String>,
}

impl Verdict {
    pub(crate) fn on(self, topic: &'static str, text: impl fmt::Display) -> Finding {
        Finding { verdict: self, topic, text: text.to_string(), cure: Vec::new() }
    }
}

impl Finding {
    pub(crate) fn cured_by(self, commands: impl IntoIterator<Item = String>) -> Self {
        Self { cure: commands.into_iter().collect(), ..self }
    }

    pub(crate) fn is_lack(&self) -> bool {
        self.verdict == Verdict::Lacks
    }
}

/// Each command has a line with nothing else on it, so that the lines can be pasted.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Note => "note",
            Verdict::Lacks => "lacks",
        };
        write!(f, "{verdict:<VERDICT_COLUMNS$}{:<TOPIC_COLUMNS$}{}", self.topic, self.text)?;
        let indent = " ".repeat(VERDICT_COLUMNS + TOPIC_COLUMNS);
        self.cure.iter().try_for_each(|command| write!(f, "\n{indent}{command}"))
    }
}
