//! The console: a prompt, a line editor, and the log.

mod editor;

use core::fmt::{self, Write};

use bareib_platform::Instant;

use self::editor::{Edit, Editor};
pub(crate) use self::editor::{Line, MAX_LINE_BYTES};
use crate::exit;

const INTERRUPT: u8 = 0x03;
/// How much can be typed while a command runs.
const TYPE_AHEAD_BYTES: usize = 1024;

/// A serial port, or something like it. Neither call may block.
pub trait Terminal {
    /// The next byte that was typed.
    fn read(&mut self) -> Option<u8>;
    /// Shows `bytes`, in which lines end in CRLF.
    fn write(&mut self, bytes: &[u8]);
}

/// What the user has done.
#[expect(clippy::large_enum_variant, reason = "there is no heap, and one is made for each line")]
pub(crate) enum Input {
    Command(Line),
    /// A line that is longer than [`MAX_LINE_BYTES`], or of which bytes were lost.
    Overflow,
    /// Ctrl-C.
    Interrupt,
}

/// What is on the screen, and what has been typed.
#[derive(Default)]
pub(crate) struct ConsoleState {
    editor: Editor,
    typed: heapless::Deque<u8, TYPE_AHEAD_BYTES>,
    has_lost_input: bool,
    /// Whether input was left with the terminal, until the editor has made room for it.
    is_behind: bool,
    /// The status in the prompt, while that is showing.
    prompt: Option<u8>,
    is_mid_line: bool,
    /// The tag of the service whose command is pending, or zero.
    pub(crate) job: u32,
}

/// The console, for one pass. Writing to it shows a command's output, in which lines end in `\n`.
pub struct Console<'a> {
    pub(crate) state: &'a mut ConsoleState,
    pub(crate) terminal: &'a mut dyn Terminal,
    pub(crate) now: Instant,
    /// The tag of the service that it is lent to, or zero.
    pub(crate) user: u32,
}

/// Writing to this adds to the log. Lines end in `\n`.
struct Log<'a, 'b> {
    console: &'a mut Console<'b>,
    is_mid_entry: bool,
}

impl ConsoleState {
    /// Whether input is waiting that the next pass will act on.
    pub(crate) fn has_input(&self) -> bool {
        self.is_behind || (self.prompt.is_some() && !self.typed.is_empty())
    }

    #[inline]
    pub(crate) fn collect(&mut self, terminal: &mut impl Terminal) -> Option<Input> {
        loop {
            // A running command makes no room, and Ctrl-C must reach it, so then reading goes on.
            self.is_behind = self.prompt.is_some() && self.typed.is_full();
            if self.is_behind {
                return None;
            }
            let byte = terminal.read()?;
            if byte == INTERRUPT {
                (self.editor, self.has_lost_input) = (Editor::default(), false);
                self.typed.clear();
                return Some(Input::Interrupt);
            }
            self.has_lost_input |= self.typed.push_back(byte).is_err();
        }
    }
}

impl<'b> Console<'b> {
    #[inline]
    pub(crate) fn new(
        state: &'b mut ConsoleState,
        terminal: &'b mut dyn Terminal,
        now: Instant,
    ) -> Self {
        Self { state, terminal, now, user: 0 }
    }

    /// Feeds typed bytes to the editor while the prompt is showing, up to the end of a line.
    pub(crate) fn edit(&mut self) -> Option<Input> {
        self.state.prompt?;
        while let Some(byte) = self.state.typed.pop_front() {
            match self.state.editor.feed(byte) {
                Edit::Nothing => {}
                Edit::Echo => self.terminal.write(&[byte]),
                Edit::Erase(count) => (0..count).for_each(|_| self.terminal.write(b"\x08 \x08")),
                Edit::Entered(line) => {
                    self.leave_prompt();
                    // What was lost may have been part of any line that is still to come.
                    if core::mem::take(&mut self.state.has_lost_input) {
                        self.state.typed.clear();
                        return Some(Input::Overflow);
                    }
                    return Some(line.map_or(Input::Overflow, Input::Command));
                }
            }
        }
        None
    }

    pub(crate) fn leave_prompt(&mut self) {
        self.state.prompt = None;
        self.end_line();
    }

    /// Shows the prompt that follows a command with this status.
    pub(crate) fn prompt(&mut self, status: u8) {
        self.end_line();
        self.state.prompt = Some(status);
        match status {
            0 => self.print(format_args!("bareib> ")),
            _ => self.print(format_args!("bareib (exit {status})> ")),
        }
        self.terminal.write(self.state.editor.text());
    }

    /// Ends the caller's pending command with this [exit status](crate::exit). If the caller has
    /// none, it does nothing.
    pub fn finish(&mut self, status: u8) {
        if self.state.job & self.user != 0 {
            self.state.job = 0;
            self.prompt(status);
        }
    }

    /// Prints why `command` has failed, and passes `status` on.
    pub fn complain(&mut self, command: &str, cause: impl fmt::Display, status: u8) -> u8 {
        self.print(format_args!("{command}: {cause}\n"));
        status
    }

    /// The exit status of a command that has ended with `result`. An error is printed.
    pub fn judge(&mut self, command: &str, result: Result<(), impl fmt::Display>) -> u8 {
        result.map_or_else(|error| self.complain(command, error, exit::FAILURE), |()| exit::SUCCESS)
    }

    /// Shows a command's output.
    pub fn print(&mut self, text: fmt::Arguments<'_>) {
        // Only a value's own `Display` can fail, and there is nobody to tell.
        _ = self.write_fmt(text);
    }

    /// Adds a line to the log.
    pub fn log(&mut self, entry: fmt::Arguments<'_>) {
        _ = writeln!(self.log_writer(), "{entry}");
    }

    /// Each line that is written to this is added to the log.
    #[inline]
    pub fn log_writer(&mut self) -> impl Write + use<'_, 'b> {
        Log { console: self, is_mid_entry: false }
    }

    fn end_line(&mut self) {
        if self.state.is_mid_line {
            self.print(format_args!("\n"));
        }
    }
}

impl Write for Console<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for piece in text.split_inclusive('\n') {
            let line = piece.strip_suffix('\n');
            self.terminal.write(line.unwrap_or(piece).as_bytes());
            if line.is_some() {
                self.terminal.write(b"\r\n");
            }
            self.state.is_mid_line = line.is_none();
        }
        Ok(())
    }
}

impl Write for Log<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let console = &mut *self.console;
        for piece in text.split_inclusive('\n') {
            if !self.is_mid_entry {
                console.end_line();
                let now = console.now;
                write!(console, "[{now}] ")?;
            }
            console.write_str(piece)?;
            self.is_mid_entry = !piece.ends_with('\n');
            if let Some(status) = console.state.prompt.filter(|_| !self.is_mid_entry) {
                console.prompt(status);
            }
        }
        Ok(())
    }
}
