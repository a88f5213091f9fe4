//! Standard output and standard error, either of which may be closed or full.
//!
//! Neither failure stops a run, whose guests may be serving clients. Lost results change the exit
//! status; lost remarks do not.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::{Mutex, OnceLock};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::error::{Cannot, Result};

static OUTPUT_FAILURE: OnceLock<io::Error> = OnceLock::new();

/// Prints a result to standard output.
pub(crate) fn print(bytes: impl AsRef<[u8]>) {
    print_with(|| io::stdout().write_all(bytes.as_ref()));
}

/// The same, for a library that writes to standard output itself.
pub(crate) fn print_with(write: impl FnOnce() -> io::Result<()>) {
    // A reader that has gone away, as `head` does, has all that it wanted.
    if let Err(cause) = write().and_then(|()| io::stdout().flush())
        && cause.kind() != ErrorKind::BrokenPipe
    {
        OUTPUT_FAILURE.get_or_init(|| cause);
    }
}

/// Fails if something that was printed has been lost.
pub(crate) fn check_printed() -> Result<()> {
    OUTPUT_FAILURE.get().map_or(Ok(()), Err).cannot("write to standard output")
}

/// Writes a line to standard error.
pub(crate) fn note(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// The same, for a thread that must not wait: the line is dropped if its reader is not keeping up.
pub(crate) fn try_note(line: impl Display) {
    /// What a pipe that has any room is sure to take (`PIPE_BUF`).
    const MAX_BYTES: usize = 4096;
    /// Keeps another thread from taking the room that this one has seen.
    static TURN: Mutex<()> = Mutex::new(());

    let mut bytes = line.to_string().into_bytes();
    bytes.truncate(MAX_BYTES - 1);
    bytes.push(b'\n');
    let (stderr, _turn) = (io::stderr(), TURN.lock());
    let mut watched = [PollFd::new(&stderr, PollFlags::OUT)];
    if poll(&mut watched, Some(&Timespec::default())) == Ok(1) {
        // Not through the standard library's lock, which a thread that waits may hold.
        let _ = rustix::io::write(&stderr, &bytes);
    }
}

/// Copies lines of a node's console to standard error, with [`note`] or [`try_note`].
pub(crate) fn show_lines(node: &str, lines: &[Vec<u8>], write: fn(String)) {
    for line in lines {
        write(format!("{node}| {}", String::from_utf8_lossy(line).trim_end()));
    }
}
