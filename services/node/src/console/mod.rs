//! The console: a prompt, a line editor, and the log.

mod editor;

use core::fmt::{self, Write};

use bareib_platform::Instant;

use self::editor::{Edit, Editor};
pub(crate) use self::editor::{Line, MAX_LINE_BYTES};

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
pub(crate) struct Console {
    editor: Editor,
    typed: heapless::Deque<u8, TYPE_AHEAD_BYTES>,
    has_lost_input: bool,
    /// Whether input was left with the terminal, until the editor has made room for it.
    is_behind: bool,
    /// The status in the prompt, while that is showing.
    prompt: Option<u8>,
    is_mid_line: bool,
}

/// The console with its terminal, for one pass. Writing to it shows a command's output.
pub(crate) struct Screen<'a> {
    pub(crate) console: &'a mut Console,
    pub(crate) terminal: &'a mut dyn Terminal,
    pub(crate) now: Instant,
}

/// Writing to this adds to the log. Lines end in `\n`.
pub(crate) struct Log<'a, 'b> {
    screen: &'a mut Screen<'b>,
    is_mid_entry: bool,
}

impl Console {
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

impl<'b> Screen<'b> {
    /// Feeds typed bytes to the editor while the prompt is showing, up to the end of a line.
    pub(crate) fn edit(&mut self) -> Option<Input> {
        self.console.prompt?;
        while let Some(byte) = self.console.typed.pop_front() {
            match self.console.editor.feed(byte) {
                Edit::Nothing => {}
                Edit::Echo => self.terminal.write(&[byte]),
                Edit::Erase(count) => (0..count).for_each(|_| self.terminal.write(b"\x08 \x08")),
                Edit::Entered(line) => {
                    self.leave_prompt();
                    // What was lost may have been part of any line that is still to come.
                    if core::mem::take(&mut self.console.has_lost_input) {
                        self.console.typed.clear();
                        return Some(Input::Overflow);
                    }
                    return Some(line.map_or(Input::Overflow, Input::Command));
                }
            }
        }
        None
    }

    pub(crate) fn leave_prompt(&mut self) {
        self.console.prompt = None;
        self.end_line();
    }

    /// Shows the prompt that follows a command with this status.
    pub(crate) fn prompt(&mut self, status: u8) {
        self.end_line();
        self.console.prompt = Some(status);
        match status {
            0 => self.print(format_args!("bareib> ")),
            _ => self.print(format_args!("bareib (exit {status})> ")),
        }
        self.terminal.write(self.console.editor.text());
    }

    pub(crate) fn print(&mut self, text: fmt::Arguments<'_>) {
        // Only a value's own `Display` could fail, and ours do not.
        _ = self.write_fmt(text);
    }

    pub(crate) fn log(&mut self, entry: fmt::Arguments<'_>) {
        _ = writeln!(self.log_writer(), "{entry}");
    }

    pub(crate) fn log_writer(&mut self) -> Log<'_, 'b> {
        Log { screen: self, is_mid_entry: false }
    }

    fn end_line(&mut self) {
        if self.console.is_mid_line {
            self.print(format_args!("\n"));
        }
    }
}

impl bareib_perftest::Output for Screen<'_> {
    fn print(&mut self, text: fmt::Arguments<'_>) {
        Screen::print(self, text);
    }

    fn log(&mut self, entry: fmt::Arguments<'_>) {
        Screen::log(self, entry);
    }
}

impl Write for Screen<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for piece in text.split_inclusive('\n') {
            let line = piece.strip_suffix('\n');
            self.terminal.write(line.unwrap_or(piece).as_bytes());
            if line.is_some() {
                self.terminal.write(b"\r\n");
            }
            self.console.is_mid_line = line.is_none();
        }
        Ok(())
    }
}

impl Write for Log<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let screen = &mut *self.screen;
        for piece in text.split_inclusive('\n') {
            if !self.is_mid_entry {
                screen.end_line();
                let now = screen.now;
                write!(screen, "[{now}] ")?;
            }
            screen.write_str(piece)?;
            self.is_mid_entry = !piece.ends_with('\n');
            if let Some(status) = screen.console.prompt.filter(|_| !self.is_mid_entry) {
                screen.prompt(status);
            }
        }
        Ok(())
    }
}
