//! The machine's own console: what is on its screen, and what has been typed.

use bareib_platform::Instant;

use super::editor::{Edit, Editor};
use super::{Job, Terminal};

const INTERRUPT: u8 = 0x03;
/// How much can be typed while a command runs.
const TYPE_AHEAD_BYTES: usize = 1024;

#[derive(Default)]
pub(crate) struct Local {
    typed: heapless::Deque<u8, TYPE_AHEAD_BYTES>,
    has_lost_input: bool,
    /// Whether input was left with the terminal, until the editor has made room for it.
    is_behind: bool,
    /// The status in the prompt, while that is showing.
    prompt: Option<u8>,
    is_mid_line: bool,
    editor: Editor,
    pub(crate) job: Job,
}

impl Local {
    #[inline]
    pub(super) fn has_input(&self) -> bool {
        self.is_behind || (self.prompt.is_some() && !self.typed.is_empty())
    }

    /// Takes in what has been typed. Returns whether that ends in Ctrl-C.
    #[inline]
    pub(crate) fn collect(&mut self, terminal: &mut impl Terminal) -> bool {
        loop {
            // A running command makes no room, and Ctrl-C must reach it, so then reading goes on.
            self.is_behind = self.prompt.is_some() && self.typed.is_full();
            if self.is_behind {
                return false;
            }
            let Some(byte) = terminal.read() else { return false };
            if byte == INTERRUPT {
                self.editor.clear();
                self.typed.clear();
                self.has_lost_input = false;
                return true;
            }
            self.has_lost_input |= self.typed.push_back(byte).is_err();
        }
    }

    /// Feeds typed bytes to the editor while the prompt is showing, up to the end of a line.
    /// Returns whether it has entered one.
    #[inline]
    pub(crate) fn edit(&mut self, terminal: &mut dyn Terminal) -> bool {
        while self.prompt.is_some()
            && let Some(byte) = self.typed.pop_front()
        {
            match self.editor.feed(byte) {
                Edit::Nothing => {}
                Edit::Echo => terminal.write(&[byte]),
                Edit::Erase(count) => (0..count).for_each(|_| terminal.write(b"\x08 \x08")),
                Edit::Entered => {
                    self.enter(terminal);
                    return true;
                }
            }
        }
        false
    }

    #[cold]
    fn enter(&mut self, terminal: &mut dyn Terminal) {
        self.leave_prompt(terminal);
        self.job.enter(self.editor.whole().filter(|_| !self.has_lost_input));
        self.editor.clear();
        // What was lost may have been part of any line that is still to come.
        if core::mem::take(&mut self.has_lost_input) {
            self.typed.clear();
        }
    }

    pub(crate) fn leave_prompt(&mut self, terminal: &mut dyn Terminal) {
        self.prompt = None;
        self.end_line(terminal);
    }

    /// Shows the prompt that follows a command with this status.
    pub(crate) fn prompt(&mut self, terminal: &mut dyn Terminal, status: u8) {
        self.end_line(terminal);
        self.prompt = Some(status);
        let failed = heapless::format!(24; "bareib (exit {status})> ").expect("it fits");
        self.write(terminal, if status == 0 { "bareib> " } else { &failed });
        terminal.write(self.editor.text());
    }

    pub(super) fn restore_prompt(&mut self, terminal: &mut dyn Terminal) {
        self.prompt.into_iter().for_each(|status| self.prompt(terminal, status));
    }

    pub(super) fn begin_log_line(&mut self, terminal: &mut dyn Terminal, now: Instant) {
        self.end_line(terminal);
        self.write(terminal, &heapless::format!(32; "[{now}] ").expect("it fits"));
    }

    pub(crate) fn write(&mut self, terminal: &mut dyn Terminal, text: &str) {
        for piece in text.split_inclusive('\n') {
            let line = piece.strip_suffix('\n');
            terminal.write(line.unwrap_or(piece).as_bytes());
            if line.is_some() {
                terminal.write(b"\r\n");
            }
            self.is_mid_line = line.is_none();
        }
    }

    fn end_line(&mut self, terminal: &mut dyn Terminal) {
        if self.is_mid_line {
            self.write(terminal, "\n");
        }
    }
}
