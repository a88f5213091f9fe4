//! What passes between a transport and the target.

use crate::{Chunk, Sense};

/// The most tasks that a nexus can have.
pub const QUEUE_DEPTH: usize = 128;
/// The most chunks of one task that are being read or received at once.
pub const TASK_WINDOW: usize = 4;
/// The most task management functions that a nexus can have unanswered.
pub const MAX_FUNCTIONS: usize = 4;
/// The most data that one command can read, write or verify.
pub const MAX_TRANSFER_BYTES: u32 = 32 << 20;

/// A logical unit's address: its eight bytes, read as a big-endian number. Only zero has a disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lun(pub u64);

/// A task of one nexus. It may name another as soon as the task has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId(pub(crate) u8);

impl TaskId {
    /// Less than [`QUEUE_DEPTH`], for a table with an entry for each task.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// When a task may run, among those of its nexus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Attribute {
    /// After all older tasks that are not simple. Untagged commands are simple too.
    #[default]
    Simple,
    /// After all older tasks.
    Ordered,
    /// At once.
    HeadOfQueue,
    /// ACA, or a reserved value. The command is refused.
    Unsupported,
}

/// The data that the initiator expects to move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transfer {
    /// No data.
    #[default]
    None,
    /// Up to this many bytes, to the initiator.
    In(u32),
    /// Up to this many bytes, from the initiator.
    Out(u32),
}

impl Transfer {
    #[inline]
    pub(crate) fn in_bytes(self) -> u32 {
        if let Self::In(bytes) = self { bytes } else { 0 }
    }

    #[inline]
    pub(crate) fn out_bytes(self) -> u32 {
        if let Self::Out(bytes) = self { bytes } else { 0 }
    }
}

/// A command, as it arrived. Nothing in it need have been checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Command {
    /// The initiator's name for the task.
    pub tag: u32,
    /// The logical unit.
    pub lun: Lun,
    /// The start of the CDB, padded with anything. No longer one is supported.
    pub cdb: [u8; 16],
    /// Its data.
    pub transfer: Transfer,
    /// Its place in the queue.
    pub attribute: Attribute,
    /// The most data that will come unasked, at most `BUFFER_BYTES`. Unless this is zero, the task
    /// waits for [`Scsi::end_unsolicited`](crate::Scsi::end_unsolicited).
    pub unsolicited_bytes: u32,
}

impl Command {
    /// A simple command without unsolicited data.
    #[inline]
    pub fn new(tag: u32, lun: Lun, cdb: [u8; 16], transfer: Transfer) -> Self {
        Self { tag, lun, cdb, transfer, attribute: Attribute::Simple, unsolicited_bytes: 0 }
    }
}

/// What to do with a task's unsolicited data.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub enum Unsolicited {
    /// Put it here. The chunk starts at offset zero, and has [`Command::unsolicited_bytes`].
    Fill(Chunk),
    /// Leave it in the stream, go on sending, and ask again in the next pass. A buffer will come
    /// free without any more input from the initiator.
    Wait,
    /// Throw it away: the task has failed or has been aborted.
    Discard,
}

/// Why data did not arrive. The task ends with ABORTED COMMAND, and the chunk is not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeliveryFailure {
    /// A digest was wrong, or a part is missing as if it had been.
    Checksum,
    /// It came unasked, although that was not agreed.
    UnexpectedData,
    /// There was too much or too little of it.
    WrongAmount,
    /// Anything else, such as a part out of sequence, or a chunk that was recalled.
    Other,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It was done.
    Good,
    /// It failed for this reason.
    CheckCondition(Sense),
    /// Another initiator's reservation forbids it.
    ReservationConflict,
    /// There was no buffer for its unsolicited data. Nothing was done.
    TaskSetFull,
}

impl Status {
    /// The status byte (SAM-5, 5.3.1).
    #[inline]
    pub fn code(&self) -> u8 {
        match self {
            Self::Good => 0x00,
            Self::CheckCondition(_) => 0x02,
            Self::ReservationConflict => 0x18,
            Self::TaskSetFull => 0x28,
        }
    }
}

/// How a command's data differed from its [`Transfer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Residual {
    /// Not at all.
    None,
    /// This many of the expected bytes were not moved.
    Underflow(u32),
    /// The command had this many bytes more than were expected.
    Overflow(u32),
}

/// The end of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// The task.
    pub task: TaskId,
    /// Its [`Command::tag`].
    pub tag: u32,
    /// How it ended.
    pub status: Status,
    /// What was left over.
    pub residual: Residual,
}

/// A task management function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Function {
    /// Aborts the task of this nexus that has this [`Command::tag`].
    AbortTask(u32),
    /// Aborts the tasks of this nexus.
    AbortTaskSet,
    /// The same, since each nexus has a task set of its own.
    ClearTaskSet,
    /// Aborts the tasks of every nexus, ends a RESERVE, and restores the mode pages.
    LogicalUnitReset,
    /// The same, for any LUN. For a cold reset, the transport then closes the target's sessions.
    TargetReset,
}

/// How a task management function ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FunctionResponse {
    /// It was done, and the drive has finished with every task that it aborted.
    Complete,
    /// No task has that tag.
    NoSuchTask,
    /// There is no such logical unit.
    NoSuchUnit,
    /// The nexus has [`MAX_FUNCTIONS`] unanswered already, or the tag to abort is that of one.
    Rejected,
}

/// What a transport is to do next. Each task ends in one [`Response`] or one [`Event::Aborted`].
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub enum Event {
    /// Send this data, and give the chunk to [`Scsi::sent`](crate::Scsi::sent). A task's chunks come
    /// in order, without gaps.
    Send {
        /// The data.
        chunk: Chunk,
        /// With the last chunk of a task whose status is [`Status::Good`]. The task has then ended.
        response: Option<Response>,
    },
    /// Ask the initiator for this data, and give the chunk to
    /// [`Scsi::received`](crate::Scsi::received). A task's chunks come in order, without gaps, and
    /// may be given back in any order.
    Receive(Chunk),
    /// Send this response. Every chunk that was to be filled has been given back.
    Respond(Response),
    /// The task is being aborted. Give back the chunks that were to be filled for it, as failed, as
    /// soon as nothing can write to them.
    Recall(TaskId),
    /// The task has ended, and gets no response. Unsolicited data for it may still arrive.
    Aborted(TaskId),
    /// Answer a task management function. The tasks of this nexus that it aborted have ended.
    Managed {
        /// As given to [`Scsi::manage`](crate::Scsi::manage).
        tag: u32,
        /// The answer.
        response: FunctionResponse,
    },
}
