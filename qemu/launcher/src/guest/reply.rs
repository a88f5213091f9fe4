//! Picks a command's output and exit status out of what a guest sends.

use super::transcript::Lines;

pub(super) struct Reply {
    lines: Lines,
    stage: Stage,
    output: Vec<u8>,
}

enum Stage {
    /// The image has yet to echo the command, on a line that ends in this.
    BeforeEcho(String),
    /// The image's next prompt ends the output.
    BeforePrompt,
    /// This, a status and a line feed end the agent's output.
    BeforeMark(String),
    Ended(u32),
}

impl Reply {
    /// `shown` is the console's unfinished line: the prompt, or as much of it as has come.
    pub(super) fn from_image(command: &str, shown: &[u8]) -> Self {
        let mut reply = Self::new(Stage::BeforeEcho(format!("> {command}\n")));
        reply.feed(shown);
        reply
    }

    pub(super) fn from_agent(mark: &str) -> Self {
        Self::new(Stage::BeforeMark(format!("{mark} ")))
    }

    fn new(stage: Stage) -> Self {
        Self { lines: Lines::default(), stage, output: Vec::new() }
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        for line in self.lines.feed(bytes) {
            let (output, next) = match &self.stage {
                Stage::BeforeEcho(echo) => {
                    (0, line.ends_with(echo.as_bytes()).then_some(Stage::BeforePrompt))
                }
                Stage::BeforePrompt => match prompt_status(&line) {
                    Some(status) => (0, Some(Stage::Ended(status))),
                    None => (line.len(), None),
                },
                Stage::BeforeMark(mark) => match marked_status(&line, mark) {
                    Some((length, status)) => (length, Some(Stage::Ended(status))),
                    None => (line.len(), None),
                },
                Stage::Ended(_) => return,
            };
            self.output.extend_from_slice(&line[..output]);
            if let Some(next) = next {
                self.stage = next;
            }
        }
        if let (Stage::BeforePrompt, Some(status)) =
            (&self.stage, prompt_status(self.lines.unfinished()))
        {
            self.stage = Stage::Ended(status);
        }
    }

    /// The output since the last call, and the status once the command has ended.
    pub(super) fn take(&mut self) -> (Vec<u8>, Option<u32>) {
        let status = match self.stage {
            Stage::Ended(status) => Some(status),
            _ => None,
        };
        (std::mem::take(&mut self.output), status)
    }
}

/// The status that the image's prompt shows, if `line` starts with one.
pub(super) fn prompt_status(line: &[u8]) -> Option<u32> {
    if line.starts_with(b"bareib> ") {
        return Some(0);
    }
    let rest = String::from_utf8_lossy(line.strip_prefix(b"bareib (exit ")?);
    rest.split_once(")> ")?.0.parse().ok()
}

/// How much output stands before the mark, and the status that follows it.
fn marked_status(line: &[u8], mark: &str) -> Option<(usize, u32)> {
    let at = line.windows(mark.len()).rposition(|window| window == mark.as_bytes())?;
    let status = str::from_utf8(&line[at + mark.len()..]).ok()?.strip_suffix('\n')?;
    Some((at, status.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn in_pieces(mut reply: Reply, stream: &[u8], size: usize) -> (Vec<u8>, Option<u32>) {
        stream.chunks(size).for_each(|piece| reply.feed(piece));
        reply.take()
    }

    #[test]
    fn a_log_line_may_cut_into_the_echo() {
        let stream = b"pi\n[1.000] link up: x\nbareib> ping x\nno bareib> here\nbareib (exit 2)> ";
        for size in 1..stream.len() {
            let reply = in_pieces(Reply::from_image("ping x", b"bareib> "), stream, size);
            assert_eq!(reply, (b"no bareib> here\n".to_vec(), Some(2)));
        }
    }

    #[test]
    fn the_echo_follows_a_prompt_that_came_earlier() {
        let reply = in_pieces(Reply::from_image("status", b"bareib> "), b"status\nup\nbareib> ", 3);
        assert_eq!(reply, (b"up\n".to_vec(), Some(0)));
    }

    #[test]
    fn a_prompt_before_the_echo_ends_nothing() {
        assert_eq!(
            in_pieces(Reply::from_image("status", b""), b"\nbareib> ", 1),
            (Vec::new(), None)
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_agents_output_arrives_unchanged(output: Vec<u8>, status: u8, size in 1..40_usize) {
            let stream = [&output[..], format!("step-4f2a {status}\n").as_bytes()].concat();
            let reply = in_pieces(Reply::from_agent("step-4f2a"), &stream, size);
            prop_assert_eq!(reply, (output, Some(status.into())));
        }
    }
}
