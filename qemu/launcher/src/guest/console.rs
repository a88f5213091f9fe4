//! What a node's console says about the node.

use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use regex_lite::Regex;

use super::reply::prompt_status;
use super::transcript::{Lines, Transcript};
use crate::scenario::Os;
use crate::text::last_lines;

const TAIL_BYTES: usize = 16 << 10;
/// A line that has no end after this long is a prompt, and not one that is still being written.
const LINE_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Bareib,
    Linux,
    Custom,
}

impl From<&Os> for Dialect {
    fn from(os: &Os) -> Self {
        match os {
            Os::Bareib { .. } => Self::Bareib,
            Os::Linux(_) => Self::Linux,
            Os::Custom { .. } | Os::External { .. } => Self::Custom,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Unreported,
    Down(String),
    /// Down, and waiting will not help.
    Failed(String),
    Up,
}

/// How an image has said that it is about to end, in good order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Farewell {
    Reboot,
    PowerOff,
}

pub(crate) struct Console {
    dialect: Dialect,
    serial: Lines,
    /// When the serial port's last line began.
    line_began_at: Instant,
    agent_log: Lines,
    /// What no `expect` has passed over yet.
    unmatched: Transcript,
    tail: Transcript,
    /// Where all of it is kept, or why that has stopped.
    log: io::Result<Option<File>>,
    pub(crate) answers: bool,
    pub(crate) link: Link,
    /// Whether the link has gone down since this was last cleared.
    pub(crate) has_lost_link: bool,
    /// The line with which the guest gave up.
    pub(crate) last_words: Option<String>,
    /// The addresses that an image printed after them.
    pub(super) backtrace: Vec<u64>,
    pub(super) farewell: Option<Farewell>,
}

impl Console {
    pub(crate) fn new(dialect: Dialect, log: Option<File>) -> Self {
        Self {
            dialect,
            serial: Lines::default(),
            line_began_at: Instant::now(),
            agent_log: Lines::default(),
            unmatched: Transcript::new(Transcript::EXPECT_BYTES),
            tail: Transcript::new(TAIL_BYTES),
            log: Ok(log),
            has_lost_link: false,
            answers: dialect == Dialect::Custom,
            link: Link::Unreported,
            last_words: None,
            backtrace: Vec::new(),
            farewell: None,
        }
    }

    /// Takes bytes from the serial port, and returns the lines that they complete.
    pub(crate) fn feed_serial(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        if self.serial.unfinished().is_empty() || bytes.contains(&b'\n') {
            self.line_began_at = Instant::now();
        }
        let mut lines = self.serial.feed(bytes);
        // Linux shares its console with the agent, so only whole lines can be put in order.
        self.record(&if self.dialect == Dialect::Linux { lines.concat() } else { bytes.to_vec() });
        for line in &lines {
            self.read_serial_line(String::from_utf8_lossy(line).trim_end_matches('\n'));
        }
        self.answers |=
            self.dialect == Dialect::Bareib && prompt_status(self.serial.unfinished()).is_some();
        lines.retain(|line| !is_bare_prompt(line));
        lines
    }

    /// Takes bytes from the agent's log, and returns the lines that they complete.
    pub(super) fn feed_agent_log(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let lines = self.agent_log.feed(bytes);
        for line in &lines {
            self.record(line);
            self.read_log_line(String::from_utf8_lossy(line).trim_end());
        }
        lines
    }

    /// Adds whole lines that say nothing about the node itself.
    pub(crate) fn record(&mut self, bytes: &[u8]) {
        self.unmatched.push(bytes);
        self.tail.push(bytes);
        if let Ok(Some(file)) = &mut self.log
            && let Err(cause) = file.write_all(bytes)
        {
            self.log = Err(cause);
        }
    }

    /// Completes the log's last line, closes it, and reports the first write that failed.
    pub(crate) fn finish_log(&mut self) -> io::Result<()> {
        if !self.serial.unfinished().is_empty() {
            self.feed_serial(b"\n");
        }
        std::mem::replace(&mut self.log, Ok(None)).map(drop)
    }

    fn read_serial_line(&mut self, line: &str) {
        let image_ends = line.starts_with("panic: ") || line.starts_with("fatal: ");
        let linux_ends = line.contains("Kernel panic - not syncing");
        let ends = match self.dialect {
            Dialect::Bareib => image_ends,
            Dialect::Linux => linux_ends,
            Dialect::Custom => image_ends || linux_ends,
        };
        if ends && self.last_words.is_none() {
            self.last_words = Some(line.replace(char::is_control, ""));
        }
        if let Some(words) = line.strip_prefix("backtrace: ")
            && self.last_words.is_some()
            && self.backtrace.is_empty()
        {
            let address = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
            self.backtrace = words.split(' ').map_while(address).collect();
        }
        if self.dialect == Dialect::Bareib {
            self.answers |= prompt_status(line.as_bytes()).is_some();
            self.read_log_line(line);
        }
    }

    /// Reads `[TIME] TOPIC: DETAIL`.
    fn read_log_line(&mut self, line: &str) {
        let text = line.strip_prefix('[').and_then(|rest| rest.split_once("] "));
        let Some((_, text)) = text else { return };
        let (topic, detail) = text.split_once(": ").unwrap_or((text, ""));
        let detail = detail.replace(char::is_control, "");
        match topic {
            "link up" => self.link = Link::Up,
            "link down" => {
                self.has_lost_link |= self.link == Link::Up;
                self.link = Link::Down(detail);
            }
            "link failed" => self.link = Link::Failed(detail),
            "rebooting" => self.farewell = Some(Farewell::Reboot),
            "powering off" => self.farewell = Some(Farewell::PowerOff),
            "agent" => self.answers = true,
            _ => {}
        }
    }

    /// Passes over the console up to the next match, and returns the lines that it is on.
    pub(crate) fn take_match(&mut self, pattern: &Regex, has_ended: bool) -> Option<String> {
        self.unmatched.take_match(pattern, has_ended || self.line_began_at.elapsed() >= LINE_TIME)
    }

    pub(crate) fn unfinished_line(&self) -> &[u8] {
        self.serial.unfinished()
    }

    pub(super) fn is_silent(&self) -> bool {
        self.tail.bytes().is_empty()
    }

    /// The link and the last lines of the node `name`, to follow a failure's first line.
    pub(crate) fn report(&self, name: &str) -> String {
        let link = match &self.link {
            Link::Down(why) | Link::Failed(why) => format!("\nthe link of {name} is down: {why}"),
            Link::Unreported | Link::Up => String::new(),
        };
        // Linux follows a panic with a long call trace.
        match self.last_lines(if self.last_words.is_some() { 50 } else { 15 }) {
            lines if lines.is_empty() => format!("{link}\n{name} has printed nothing"),
            lines => format!("{link}\nlast lines of {name}:{lines}"),
        }
    }

    fn last_lines(&self, count: usize) -> String {
        let lines = self.tail.bytes().split_inclusive(|byte| *byte == b'\n');
        last_lines(&lines.filter(|line| !is_bare_prompt(line)).collect::<Vec<_>>().concat(), count)
    }
}

/// The image leaves one of these above each log line.
fn is_bare_prompt(line: &[u8]) -> bool {
    prompt_status(line).is_some() && line.trim_ascii_end().ends_with(b">")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_image_reports_its_state() {
        let mut console = Console::new(Dialect::Bareib, None);
        console.feed_serial(b"[0.100] link down: no cable\nbareib");
        assert_eq!((console.answers, &console.link), (false, &Link::Down("no cable".into())));
        console.feed_serial(b"> \n[1.200] link up: LID 3\nbareib> echo panic: no\n");
        assert_eq!((console.answers, &console.link), (true, &Link::Up));
        assert_eq!(console.last_words, None);
        console.feed_serial(b"backtrace: 0x1\npanic: first\nbacktrace: 0x2 0xa\nfatal: second\n");
        assert_eq!(console.backtrace, [2, 10]);
        assert_eq!(console.last_words.as_deref(), Some("panic: first"));
    }

    #[test]
    fn a_line_is_matched_whole_and_a_prompt_after_a_while() {
        let mut console = Console::new(Dialect::Custom, None);
        let mut find = |bytes: &[u8], is_late: bool| {
            console.feed_serial(bytes);
            let now = Instant::now();
            console.line_began_at = if is_late { now - LINE_TIME } else { now + 100 * LINE_TIME };
            console.take_match(&Regex::new("(?m)^errors: 1$|^link|login: ").unwrap(), false)
        };
        assert_eq!(find(b"boot\nerrors: 1", false), None);
        assert_eq!(find(b"2\nlink u", false), None);
        assert_eq!(find(b"p\nlogin: ", false).as_deref(), Some("link up\n"));
        assert_eq!(find(b"", false), None);
        assert_eq!(find(b"", true).as_deref(), Some("login: \n"));
    }

    #[test]
    fn only_the_kernel_can_end_a_linux_node() {
        let mut console = Console::new(Dialect::Linux, None);
        console.feed_serial(b"fatal: not a git repository\n[ 2.0] Kernel panic - ");
        console.feed_agent_log(b"Kernel panic - not syncing, says a background job\n");
        assert_eq!(console.last_words, None);
        console.feed_serial(b"not syncing: oops\n");
        assert_eq!(console.last_words.as_deref(), Some("[ 2.0] Kernel panic - not syncing: oops"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_report_holds_no_terminal_control(pieces: Vec<Vec<u8>>) {
            let mut console = Console::new(Dialect::Bareib, None);
            for piece in &pieces {
                console.feed_serial(piece);
                console.take_match(&Regex::new("[a-c]\n?").unwrap(), true);
            }
            let report = console.last_lines(10);
            prop_assert!(!report.contains(|c: char| c.is_control() && !"\n\t".contains(c)));
        }
    }
}
