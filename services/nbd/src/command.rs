//! Whether a request can be carried out, and the error if it cannot.

use bareib_platform::BlockError;
use bareib_storage::{Client, IoError, Operation, Storage};

use crate::blocks::BlockShift;
use crate::transmission::Terms;
use crate::wire::{
    Command, Errno, FLAG_FAST_ZERO, FLAG_FUA, FLAG_NO_HOLE, FLAG_ONE_EXTENT, MAX_PAYLOAD_BYTES,
    RequestHeader,
};

/// Why a request gets an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the command is not supported")]
    UnknownCommand,
    #[error("the command does not take these flags")]
    UnknownFlags,
    #[error("a flush takes no offset or length")]
    FlushWithRange,
    #[error("the request is longer than 32 MiB")]
    TooLong,
    #[error("base:allocation was not selected")]
    NoContext,
    #[error("a block status request needs a length")]
    EmptyStatus,
    #[error("the drive cannot write these zeroes quickly")]
    NotFast,
    #[error("a SCSI initiator has reserved the disk")]
    Reserved,
    #[error("a SCSI initiator has write-protected the disk")]
    Protected,
    #[error("writes in the drive's cache may be lost")]
    WritesLost,
    #[error("the export is read-only")]
    ReadOnly,
    #[error("the request reaches past the end of the export")]
    OutOfRange,
    #[error("the write reaches past the end of the export")]
    WriteOutOfRange,
    #[error(transparent)]
    Drive(BlockError),
}

impl Failure {
    pub(crate) fn errno(self) -> Errno {
        match self {
            Self::ReadOnly | Self::Reserved | Self::Protected => Errno::NotPermitted,
            Self::NotFast => Errno::NotSupported,
            Self::WriteOutOfRange | Self::Drive(BlockError::NoSpace) => Errno::NoSpace,
            Self::Drive(_) | Self::WritesLost => Errno::Io,
            Self::UnknownCommand
            | Self::UnknownFlags
            | Self::FlushWithRange
            | Self::TooLong
            | Self::NoContext
            | Self::EmptyStatus
            | Self::OutOfRange => Errno::Invalid,
        }
    }
}

impl From<IoError> for Failure {
    fn from(error: IoError) -> Self {
        match error {
            IoError::ReadOnly => Self::ReadOnly,
            IoError::OutOfRange => Self::OutOfRange,
            IoError::Reserved => Self::Reserved,
            IoError::Protected => Self::Protected,
            IoError::WritesLost => Self::WritesLost,
            IoError::Drive(cause) => Self::Drive(cause),
            // No piece is too large for its buffer, and nothing here compares.
            _ => Self::Drive(BlockError::Device),
        }
    }
}

/// Whether all of a request is allowed. A refusal is counted.
#[inline]
pub(crate) fn admit(
    storage: &mut Storage,
    client: &Client,
    (shift, terms): (BlockShift, Terms),
    header: &RequestHeader,
) -> Result<(), Failure> {
    let operation = decode(shift, terms, header).inspect_err(|_| storage.count_refusal(client))?;
    storage.check(client, operation).map_err(|error| match (error, header.command) {
        (IoError::OutOfRange, Command::WRITE | Command::WRITE_ZEROES) => Failure::WriteOutOfRange,
        _ => error.into(),
    })?;
    if header.flags & FLAG_FAST_ZERO != 0 {
        // A drive that really writes its zeroes takes as long as the data would that follows them.
        let export = storage.export(client.export());
        let deallocates = header.flags & FLAG_NO_HOLE == 0
            && export.disk().is_some_and(|disk| disk.zeroes_can_deallocate);
        return (deallocates || export.is_volatile()).then_some(()).ok_or(Failure::NotFast);
    }
    Ok(())
}

/// An operation that is allowed exactly if the request is.
#[inline]
fn decode(shift: BlockShift, terms: Terms, header: &RequestHeader) -> Result<Operation, Failure> {
    let RequestHeader { command, flags, offset, bytes, .. } = *header;
    let extent = shift.covering(offset, bytes as usize);
    let change = Operation::Write { extent, fua: false };
    let (operation, own_flags) = match command {
        Command::READ | Command::WRITE if bytes > MAX_PAYLOAD_BYTES => {
            return Err(Failure::TooLong);
        }
        Command::FLUSH if (offset, bytes) != (0, 0) => return Err(Failure::FlushWithRange),
        Command::BLOCK_STATUS if !terms.has_allocation => return Err(Failure::NoContext),
        Command::BLOCK_STATUS if bytes == 0 => return Err(Failure::EmptyStatus),
        Command::READ => (Operation::Read(extent), 0),
        Command::BLOCK_STATUS => (Operation::Read(extent), FLAG_ONE_EXTENT),
        Command::WRITE | Command::TRIM => (change, 0),
        Command::WRITE_ZEROES => (change, FLAG_NO_HOLE | FLAG_FAST_ZERO),
        Command::FLUSH => (Operation::Flush, 0),
        _ => return Err(Failure::UnknownCommand),
    };
    // The protocol allows FUA on every command, even where it means nothing.
    (flags & !(FLAG_FUA | own_flags) == 0).then_some(operation).ok_or(Failure::UnknownFlags)
}
