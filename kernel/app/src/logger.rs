//! Takes the lines of the `log` crate to the node's log.

use core::fmt::{self, Write};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::local::Local;

const BACKLOG_BYTES: usize = 4096;

/// Lines from code that runs outside any task, and so has no console at hand.
pub(crate) struct Backlog {
    lines: heapless::String<BACKLOG_BYTES>,
    lost: u32,
}

impl Backlog {
    pub(crate) const fn new() -> Self {
        Self { lines: heapless::String::new(), lost: 0 }
    }

    fn push(&mut self, line: fmt::Arguments<'_>) {
        let before = self.lines.len();
        if writeln!(self.lines, "{line}").is_err() {
            self.lines.truncate(before);
            self.lost = self.lost.saturating_add(1);
        }
    }

    #[cold]
    fn empty_into(&mut self, write: &mut dyn FnMut(fmt::Arguments<'_>)) {
        self.lines.lines().for_each(|line| write(format_args!("{line}")));
        if self.lost > 0 {
            write(format_args!("log: {} lines were lost", self.lost));
        }
        self.lines.clear();
        self.lost = 0;
    }
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let level = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            _ => "",
        };
        let line = format_args!("{}: {level}{}", record.target(), record.args());
        Local::with(|local| {
            let written = local.executor.get().and_then(|it| it.try_with(|node| node.log(line)));
            if let (None, Ok(mut backlog)) = (written, local.backlog.try_borrow_mut()) {
                backlog.push(line);
            }
        });
    }

    fn flush(&self) {}
}

/// Becomes the logger, unless there is one.
pub(crate) fn install() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// Gives `write` each line that waits.
#[inline]
pub(crate) fn drain(mut write: impl FnMut(fmt::Arguments<'_>)) {
    Local::with(|local| {
        if let Ok(mut backlog) = local.backlog.try_borrow_mut()
            && (!backlog.lines.is_empty() || backlog.lost > 0)
        {
            backlog.empty_into(&mut write);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_does_not_fit_is_counted_and_leaves_no_part() {
        let (mut backlog, mut seen) = (Backlog::new(), heapless::String::<64>::new());
        backlog.push(format_args!("first"));
        backlog.push(format_args!("{:1$}", "long", BACKLOG_BYTES));
        backlog.push(format_args!("last"));
        backlog.empty_into(&mut |line| write!(seen, "{line};").unwrap());
        assert_eq!(seen, "first;last;log: 1 lines were lost;");
    }
}
