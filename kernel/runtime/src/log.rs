//! The log's recent lines, for the `log` command, the page and a syslog server.

use core::cell::{Cell, RefCell};
use core::ops::Range;

use bareib_platform::{Arena, Instant, OutOfMemory};

use crate::Clock;

/// Enough for all that an appliance with every volume says before its link is up.
const ENTRIES: usize = 512;
const MAX_TEXT_BYTES: usize = 320;

/// How much a line, or a trouble, matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing needs to be done.
    #[default]
    Info,
    /// All is served, but somebody should look.
    Warning,
    /// Something is not served, or data is at risk.
    Critical,
}

impl Severity {
    /// A lower-case word.
    pub fn name(self) -> &'static str {
        ["info", "warning", "critical"][self as usize]
    }
}

/// One line of the log.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LogEntry {
    /// When it was written.
    pub at: Instant,
    /// How much it matters.
    pub severity: Severity,
    /// Its first 320 bytes, with `?` for each control character.
    pub text: heapless::String<MAX_TEXT_BYTES>,
}

/// The last 512 lines, numbered from the first of this boot, and the clock that dates them.
///
/// It is written through a shared reference, so that a service can print what it reads here.
pub struct LogBook {
    entries: RefCell<&'static mut [LogEntry]>,
    count: Cell<u64>,
    pub(crate) clock: Cell<Clock>,
}

impl LogBook {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let (count, clock) = Default::default();
        Ok(Self { entries: RefCell::new(arena.defaults(ENTRIES)?), count, clock })
    }

    /// The numbers of the lines that it has.
    pub fn numbers(&self) -> Range<u64> {
        self.count.get().saturating_sub(ENTRIES as u64)..self.count.get()
    }

    /// The line with one of those numbers.
    pub fn entry(&self, number: u64) -> Option<LogEntry> {
        self.numbers().contains(&number).then(|| self.entries.borrow()[place(number)].clone())
    }

    /// The last `count` lines, oldest first.
    pub fn recent(&self, count: u64) -> impl Iterator<Item = LogEntry> + Clone {
        let Range { start, end } = self.numbers();
        (start.max(end.saturating_sub(count))..end).filter_map(|number| self.entry(number))
    }

    /// The time of day.
    pub fn clock(&self) -> Clock {
        self.clock.get()
    }

    pub(crate) fn begin(&self, at: Instant, severity: Severity) {
        let number = self.count.replace(self.count.get() + 1);
        self.entries.borrow_mut()[place(number)] = LogEntry { at, severity, ..Default::default() };
    }

    /// Adds to the line that was begun last.
    pub(crate) fn append(&self, text: &str) {
        let entry = &mut self.entries.borrow_mut()[place(self.count.get() - 1)];
        let mut printable = text.chars().map(|it| if it.is_control() { '?' } else { it });
        _ = printable.try_for_each(|character| entry.text.push(character));
    }
}

fn place(number: u64) -> usize {
    (number % ENTRIES as u64) as usize
}
