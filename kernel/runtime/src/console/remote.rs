//! Consoles that a service offers over the network.

use core::fmt::Display;

use bareib_platform::{Arena, OutOfMemory, Report};

use super::job::{Job, Stage};
use crate::exit::FAILURE;

/// The longest listings, of every volume or of the whole log, take a good half of this.
const OUTPUT_BYTES: usize = 512 << 10;
const REMARK_BYTES: usize = 8 << 10;
const OVERFLOW: &[u8] = b"bareib: output was lost, because it was not read in time\n";

/// One of the two things that a command writes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Its results.
    Output,
    /// Its errors and its progress.
    Remarks,
}

/// What has been written and not read.
struct Pipe {
    bytes: &'static mut [u8],
    start: usize,
    end: usize,
}

impl Pipe {
    fn new(arena: &mut Arena, bytes: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { bytes: arena.bytes(bytes)?, start: 0, end: 0 })
    }

    /// Takes all of `text` or nothing, and returns which.
    fn write(&mut self, text: &[u8]) -> bool {
        if self.start > 0 && (self.start == self.end || self.end + text.len() > self.bytes.len()) {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let Some(room) = self.bytes.get_mut(self.end..self.end + text.len()) else { return false };
        room.copy_from_slice(text);
        self.end += text.len();
        true
    }
}

/// Runs one command at a time for a user elsewhere. Lines end in `\n`, and the log is not shown.
pub struct RemoteConsole {
    pub(crate) job: Job,
    pub(super) caller: Report,
    pipes: [Pipe; 2],
    has_overflowed: bool,
}

impl RemoteConsole {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let pipes = [Pipe::new(arena, OUTPUT_BYTES)?, Pipe::new(arena, REMARK_BYTES)?];
        Ok(Self { job: Job::default(), caller: Report::default(), pipes, has_overflowed: false })
    }

    /// Whether it can take a command.
    pub fn is_idle(&self) -> bool {
        self.job.stage == Stage::Idle
    }

    /// Has `line` run for `caller`, whom the log names for any change that it makes.
    ///
    /// # Panics
    ///
    /// Unless it [is idle](Self::is_idle).
    pub fn submit(&mut self, caller: impl Display, line: &[u8]) {
        assert!(self.is_idle(), "the console has a command already");
        self.pipes.iter_mut().for_each(|pipe| pipe.start = pipe.end);
        (self.caller, self.has_overflowed) = (Report::new(caller), false);
        self.job.enter(Some(line));
    }

    /// What the command has written and has not been consumed.
    pub fn unread(&self, stream: Stream) -> &[u8] {
        let pipe = &self.pipes[stream as usize];
        &pipe.bytes[pipe.start..pipe.end]
    }

    /// Drops the first `bytes` of that.
    pub fn consume(&mut self, stream: Stream, bytes: usize) {
        self.pipes[stream as usize].start += bytes.min(self.unread(stream).len());
    }

    /// The command's [exit status](crate::exit), once it has ended and all its text has been consumed.
    pub fn take_status(&mut self) -> Option<u8> {
        let Stage::Ended(status) = self.job.stage else { return None };
        if self.pipes.iter().any(|pipe| pipe.start < pipe.end) {
            return None;
        } else if core::mem::take(&mut self.has_overflowed) {
            self.pipes[Stream::Remarks as usize].write(OVERFLOW);
            self.job.stage = Stage::Ended(status.max(FAILURE));
            return None;
        }
        self.job.stage = Stage::Idle;
        Some(status)
    }

    /// Ends the command as Ctrl-C does, because its user has gone. The console is idle a pass later.
    pub fn abandon(&mut self) {
        self.job.stage = match self.job.stage {
            Stage::Running(tag) | Stage::Abandoned(tag) => Stage::Abandoned(tag),
            _ => Stage::Idle,
        };
    }

    pub(super) fn write(&mut self, stream: Stream, text: &str) {
        self.has_overflowed |= !self.pipes[stream as usize].write(text.as_bytes());
    }
}
