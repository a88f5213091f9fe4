//! The consoles: the machine's own with its prompt and the log, and any remote ones.

mod editor;
mod job;
mod local;
mod remote;

use core::fmt::{self, Display, Write};

use bareib_platform::Instant;

pub use self::editor::MAX_LINE_BYTES;
pub(crate) use self::job::{Job, Stage};
use self::local::Local;
pub use self::remote::{RemoteConsole, Stream};
use crate::{Clock, LogBook, Severity, TimeOfDay, TimeSource, exit};

/// A serial port, or something like it. Neither call may block.
pub trait Terminal {
    /// The next byte that was typed.
    fn read(&mut self) -> Option<u8>;
    /// Shows `bytes`, in which lines end in CRLF.
    fn write(&mut self, bytes: &[u8]);
}

/// The number of the machine's own console. The remote ones follow.
pub(crate) const LOCAL: usize = 0;

/// All consoles, and who is to hear of what happens on them.
#[derive(Default)]
pub(crate) struct Consoles {
    pub(crate) local: Local,
    pub(crate) remotes: &'static mut [RemoteConsole],
    /// The tag of the service that offers those, and the tags of the services that read the log.
    pub(crate) remote_owner: u32,
    pub(crate) log_readers: u32,
    /// Those of them that are to be polled.
    pub(crate) wakes: u32,
    /// Whether a command may be ready to start, or to be interrupted.
    pub(crate) has_jobs: bool,
    /// The console whose command is being started or interrupted.
    pub(crate) active: Option<usize>,
}

impl Consoles {
    /// Whether something waits that the next pass will act on.
    #[inline]
    pub(crate) fn has_input(&self) -> bool {
        self.local.has_input() || self.has_jobs || self.wakes != 0
    }

    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Job> {
        [&self.local.job].into_iter().chain(self.remotes.iter().map(|remote| &remote.job))
    }

    pub(crate) fn job(&mut self, number: usize) -> &mut Job {
        match number.checked_sub(1) {
            Some(index) => &mut self.remotes[index].job,
            None => &mut self.local.job,
        }
    }
}

/// The console, for one pass. Writing to it shows a command's output, in which lines end in `\n`,
/// to whoever has given that command.
pub struct Console<'a> {
    pub(crate) all: &'a mut Consoles,
    pub(crate) book: &'a LogBook,
    pub(crate) terminal: &'a mut dyn Terminal,
    pub(crate) now: Instant,
    /// The tag of the service that it is lent to, or zero.
    pub(crate) user: u32,
}

/// Writing to this adds to the log. Lines end in `\n`.
struct Log<'a, 'b> {
    console: &'a mut Console<'b>,
    severity: Severity,
    is_mid_entry: bool,
}

struct Remarks<'a, 'b>(&'a mut Console<'b>);

impl<'b> Console<'b> {
    #[inline]
    pub(crate) fn new(
        (all, book): (&'b mut Consoles, &'b LogBook),
        terminal: &'b mut dyn Terminal,
        now: Instant,
    ) -> Self {
        Self { all, book, terminal, now, user: 0 }
    }

    /// Ends the caller's pending command with this [exit status](crate::exit). If the caller has
    /// none, it does nothing.
    pub fn finish(&mut self, status: u8) {
        let pending = self.all.jobs().position(|job| job.is_with(self.user));
        pending.into_iter().for_each(|number| self.end_job(number, status));
    }

    /// Says why `command` has failed, and passes `status` on.
    pub fn complain(&mut self, command: &str, cause: impl Display, status: u8) -> u8 {
        self.remark(format_args!("{command}: {cause}\n"));
        status
    }

    /// The exit status of a command that has ended with `result`. An error is printed.
    pub fn judge(&mut self, command: &str, result: Result<(), impl Display>) -> u8 {
        result.map_or_else(|error| self.complain(command, error, exit::FAILURE), |()| exit::SUCCESS)
    }

    /// Shows a command's output.
    pub fn print(&mut self, text: fmt::Arguments<'_>) {
        // Only a value's own `Display` can fail, and there is nobody to tell.
        _ = self.write_fmt(text);
    }

    /// Shows what is no part of a command's results, and goes to standard error over SSH.
    pub fn remark(&mut self, text: fmt::Arguments<'_>) {
        _ = Remarks(self).write_fmt(text);
    }

    /// Who has given the command that is running, for the log.
    pub fn caller(&self) -> &dyn Display {
        match self.addressee().checked_sub(1) {
            Some(index) => &self.all.remotes[index].caller,
            None => &"the console",
        }
    }

    /// Adds a line to the log.
    pub fn log(&mut self, entry: fmt::Arguments<'_>) {
        self.log_as(Severity::Info, entry);
    }

    /// The same, for a line that a syslog server and the page should rank higher.
    pub fn log_as(&mut self, severity: Severity, entry: fmt::Arguments<'_>) {
        _ = writeln!(Log { console: self, severity, is_mid_entry: false }, "{entry}");
    }

    /// Each line that is written to this is added to the log.
    #[inline]
    pub fn log_writer(&mut self) -> impl Write + use<'_, 'b> {
        Log { console: self, severity: Severity::Info, is_mid_entry: false }
    }

    /// The log's recent lines, and the time of day.
    pub fn log_book(&self) -> &'b LogBook {
        self.book
    }

    /// Says what the time of day is in this pass.
    pub fn set_time_of_day(&mut self, time: TimeOfDay, source: TimeSource) {
        self.book.clock.set(Clock::set(self.now, time, source));
    }

    /// One of the consoles that the caller has [reserved](crate::Setup::remote_consoles).
    pub fn remote(&mut self, index: usize) -> &mut RemoteConsole {
        self.all.has_jobs = true;
        &mut self.all.remotes[index]
    }

    pub(crate) fn end_job(&mut self, number: usize, status: u8) {
        let stage = &mut self.all.job(number).stage;
        let is_unwanted = number == LOCAL || matches!(stage, Stage::Abandoned(_));
        *stage = if is_unwanted { Stage::Idle } else { Stage::Ended(status) };
        if number == LOCAL {
            self.all.local.prompt(self.terminal, status);
        } else {
            self.all.wakes |= self.all.remote_owner;
        }
        let is_any_waiting = self.all.jobs().any(|job| job.stage == Stage::Entered);
        self.all.has_jobs |= is_any_waiting;
    }

    /// The console that output goes to.
    fn addressee(&self) -> usize {
        let pending = || self.all.jobs().position(|job| job.is_with(self.user));
        self.all.active.or_else(pending).unwrap_or(LOCAL)
    }

    fn write_to(&mut self, stream: Stream, text: &str) {
        match self.addressee().checked_sub(1) {
            Some(index) => {
                self.all.remotes[index].write(stream, text);
                self.all.wakes |= self.all.remote_owner;
            }
            None => self.all.local.write(self.terminal, text),
        }
    }
}

impl Write for Console<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write_to(Stream::Output, text);
        Ok(())
    }
}

impl Write for Remarks<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write_to(Stream::Remarks, text);
        Ok(())
    }
}

impl Write for Log<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let Console { all, book, terminal, now, .. } = &mut *self.console;
        for piece in text.split_inclusive('\n') {
            if !self.is_mid_entry {
                all.local.begin_log_line(*terminal, *now);
                book.begin(*now, self.severity);
                all.wakes |= all.log_readers;
            }
            all.local.write(*terminal, piece);
            book.append(piece.trim_end_matches('\n'));
            self.is_mid_entry = !piece.ends_with('\n');
            if !self.is_mid_entry {
                all.local.restore_prompt(*terminal);
            }
        }
        Ok(())
    }
}
